defaults: [default, _self_]
task_runner: dask
