until: deploy # the last stage to run
retries: 2 # of a deployment that lost its connection
retry_delay_seconds: 5
time_limit_seconds: null # for each stage
task_runner: threads # or dask; runs the points of `prefect deployment run edgeship/sweep`
workers: 2
scheduler: null # a Dask scheduler's address; without one, Dask starts a local cluster
work_pool: edgeship # `edgeship init` writes it into prefect.yaml

# Stages of your own. Run `edgeship init` again to add them to dvc.yaml.
# stages:
#   weigh:
#     function: my_stages:weigh
#     inputs: [quantize]
#     params: {limit_mb: 20}
