"""A real Prefect server on loopback, with `edgeship serve`, a process worker and Dask."""

import json
import sys
import urllib.error
import urllib.request
from contextlib import ExitStack

import pytest

from support.project import GRID, GRID_BODIES, OWN, STAGES, Project, contents, small_model, wait_for
from support.system import free_port

pytestmark = pytest.mark.xdist_group("prefect")


class Server:
    def __init__(self, folder):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/api"
        self.env = {
            "PREFECT_HOME": str(folder / "home"),
            "PREFECT_API_URL": self.url,
            "PREFECT_RUNNER_POLL_FREQUENCY": "1",
            "PREFECT_WORKER_QUERY_SECONDS": "1",
        }

    def ask(self, path, **query):
        body = json.dumps(query).encode() if query else None
        request = urllib.request.Request(f"{self.url}/{path}", body, {"Content-Type": "application/json"})
        for tries_left in range(5, -1, -1):
            try:
                with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
                    return json.load(reply)
            except urllib.error.HTTPError as error:
                if error.code != 503 or not tries_left:  # its SQLite is busy; Prefect's own client tries again too
                    raise

    def up(self):
        try:
            return self.ask("health")
        except OSError:
            return False

    def latest(self):
        return self.ask("flow_runs/filter", sort="EXPECTED_START_TIME_DESC", limit=1)[0]

    def reaches(self, flow_run, wanted):
        def state():
            return self.ask(f"flow_runs/{flow_run}")["state"]

        wait_for(lambda: state()["type"] in (wanted, "COMPLETED", "FAILED", "CRASHED"))
        assert state()["type"] == wanted, state()["message"]

    def tasks(self, count):
        """The latest flow run's. The server records them a moment after the run has ended."""
        of_run = {"id": {"any_": [self.latest()["id"]]}}

        def ended():
            runs = self.ask("task_runs/filter", flow_runs=of_run)
            return [run for run in runs if run["state_type"] in ("COMPLETED", "FAILED")]

        wait_for(lambda: len(ended()) >= count, 60)
        return ended()

    def states(self, count):
        return sorted((run["name"].partition("-")[0], run["state_type"]) for run in self.tasks(count))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefect")
    server = Server(folder)
    command = ["prefect", "server", "start", "--host", "127.0.0.1", "--port", server.port, "--no-ui"]
    with Project(folder / "server", filled=False).background(*command, **server.env):
        wait_for(server.up)
        yield server


def trigger(project, server, name, *overrides, ok=True):
    parameter = f"overrides={json.dumps([*OWN, *overrides])}"
    watch = ["--watch", "--watch-interval", "1"]
    return project.sh("prefect", "deployment", "run", name, "--param", parameter, *watch, ok=ok, **server.env)


def serving(project, server):
    return project.background("edgeship", "serve", ready="being served", **server.env)


@pytest.mark.slow
def test_with_an_api_a_run_is_a_flow_run_and_a_failed_stage_fails_it(project, server):
    (project / "my_stages.py").write_text(
        r"import logging; note = lambda job: logging.getLogger('edgeship.note').info('kept a\x1b[2Jb')"
    )
    project.run("+flow.stages.note={function:'my_stages:note'}", **server.env)
    assert server.states(8) == sorted((stage, "COMPLETED") for stage in [*STAGES, "note", "deploy"])
    (quantize,) = [task for task in server.tasks(8) if task["name"].startswith("quantize")]
    assert len(quantize["task_inputs"]["wait_for"]) >= 2
    run = server.latest()
    assert run["state_type"] == "COMPLETED" and project.summary()["status"] == "deployed"
    assert run["name"].startswith("model-onnxruntime") and {"model:model", "target:onnxruntime"} <= set(run["tags"])
    (deploy,) = [task for task in server.tasks(8) if task["name"] == "deploy-model-onnxruntime"]
    assert len(deploy["task_inputs"]["wait_for"]) == 2 and "model:model" in deploy["tags"]
    shown = {one["key"]: one["data"] for one in server.ask("artifacts/filter", flow_runs={"id": {"any_": [run["id"]]}})}
    assert "deployed" in shown["edgeship-summary"] and "Accuracy" in shown["edgeship-table"]
    assert "out/report.html" in shown["edgeship-report"] and shown[None] == 100
    logged = server.ask("logs/filter", limit=200)
    assert any("Computed" in log["message"] for log in logged)
    assert any(log["message"] == r"note: kept a\x1b[2Jb" and log["task_run_id"] for log in logged)

    project.run("evaluate.min_sqnr_db=99", "evaluate.kinds={y:values}", ok=False, **server.env)
    assert server.latest()["state_type"] == "FAILED" and ("evaluate", "FAILED") in server.states(6)
    assert project.summary()["evaluation"]["passed"] is False
    (hit,) = [task for task in server.tasks(6) if task["name"].startswith("import")]
    assert hit["state_name"] == "Cached" and hit["tags"] == ["model:model", "target:onnxruntime"]

    server.ask("concurrency_limits/", tag="model:held", concurrency_limit=0)
    project.run("model.name=held", "device=none", **server.env)  # a hit needs no slot
    assert "limit" in project.run("model.name=held", "quantize=fast", ok=False, **server.env)


def test_a_shared_task_has_the_tags_of_all_its_builds_and_the_name_that_they_share():
    from edgeship.flows.artifacts import name_of, tags_of

    labels = [{"model": "read", "target": target, "board": target} for target in ("litert", "am68a")]
    assert name_of(labels, "frames") == "frames-read" and name_of(labels[:1], "compile") == "compile-read-litert"
    assert tags_of(labels) == ["model:read", "target:litert", "target:am68a", "board:litert", "board:am68a"]
    assert tags_of([{"model": "read", "point": str(point)} for point in range(500)]) == ["model:read"]


def test_approval_needs_prefect_and_is_never_skipped(project):
    assert "needs approval" in project.run("quantize=fast", "device.approval=true", ok=False)
    assert not (project / "data/device/current").exists()


@pytest.mark.slow
def test_a_run_waits_for_approval_each_time_and_another_leaves_its_results_alone(project, server):
    def start(**parameters):
        deployment = server.ask("deployments/name/edgeship/default")["id"]
        return server.ask(f"deployments/{deployment}/create_flow_run", parameters=parameters)["id"]

    (project / "conf/device").mkdir(parents=True)
    (project / "conf/device/guarded.yaml").write_text("{kind: local, approval: true}")
    (project / "conf/product").mkdir()
    model = "{model: {path: model.onnx}, frames: {path: frames}, preprocess: unit, quantize: fast}"
    (project / "conf/product/camera.yaml").write_text(f"models: {{a: {model}, b: {model}}}\nboards: {{gate: {{}}}}")
    guarded = {"model": "model.onnx", "frames": "frames", "overrides": [*OWN[2:], "quantize=fast", "device=guarded"]}
    with serving(project, server):
        server.reaches(first := start(**guarded), "PAUSED")
        server.reaches(second := start(product="camera", overrides=["device=none"]), "COMPLETED")
        assert len(project.summary(f"out/runs/{second}")["builds"]) == 2
        assert not (project / "data/device/current").exists()
        server.ask(f"flow_runs/{first}/resume", run_input={"approve": True})
        server.reaches(first, "COMPLETED")
        assert project.summary()["status"] == "deployed"
        server.reaches(again := start(**guarded), "PAUSED")
        server.ask(f"flow_runs/{again}/resume", run_input={"approve": False})
        server.reaches(again, "FAILED")
        assert "refused" in project.summary()["error"]


@pytest.mark.slow
def test_promotion_rollback_and_sync_are_flows(project, server):
    (project / "conf/device").mkdir(parents=True)
    (project / "conf/device/production.yaml").write_text("{kind: local, root: data/production}")
    project.params("quantize=fast")
    script = """if True:
        import json, os
        from edgeship.flows import deployments as flows
        for scheme in ("per_channel", "per_tensor"):
            flows.default([f"quantize.scheme={scheme}"])
            release = json.load(open("out/summary.json"))["devices"][0]["release"]
            flows.promote(release, "local", "production")
            assert os.readlink("data/production/current").endswith(release)
        flows.rollback("production")
        flows.sync("production")
        assert not os.readlink("data/production/current").endswith(release)
    """
    project.sh(sys.executable, "-c", script, **server.env)
    assert project.bodies()["compile"] == 2
    assert "fit:" in project.sh("edgeship", "diff", "out", "device=production")


@pytest.mark.slow
def test_a_time_limit_cuts_a_task_short(project, server):
    project.run("flow.time_limit_seconds=2", ok=False, HALT_IN="shapes", HALT_WITH="SIGCONT", **server.env)
    assert "time limit" in project.summary()["error"] and server.latest()["state_type"] == "FAILED"


def test_an_api_that_is_down_is_an_error_with_a_remedy(project):
    down = {"PREFECT_API_URL": f"http://127.0.0.1:{free_port()}/api"}
    running, serving = project.run(ok=False, **down), project.sh("edgeship", "serve", ok=False, **down)
    assert "prefect server start" in running and "without Prefect" in running
    assert "prefect server start" in serving and "without Prefect" not in serving


@pytest.mark.slow
def test_a_lost_connection_is_retried(project, server):
    unreachable = ["device=ssh", "device.host=127.0.0.1", f"device.port={free_port()}", "flow.retry_delay_seconds=0"]
    project.run(*unreachable, ok=False, **server.env)
    (deploy,) = [run for run in server.tasks(7) if run["name"].startswith("deploy")]
    assert (deploy["state_type"], deploy["run_count"]) == ("FAILED", 3)


@pytest.mark.slow
def test_what_any_entry_point_made_is_a_hit_for_the_other_three(project, server):
    def repro(setting):
        project.params(setting)
        project.sh("dvc", "repro")

    entry_points = [
        project.run,
        lambda setting: project.run("-m", setting),
        repro,
        lambda setting: trigger(project, server, "edgeship/default", setting),
    ]
    project.init()
    with serving(project, server):
        for count, first in enumerate(entry_points, start=3):
            first(f"frames.count={count}")
            assert project.bodies().keys() >= {"frames", "quantize", "compile", "evaluate"}
            for other in entry_points:
                if other is not first:
                    other(f"frames.count={count}")
                    assert project.summary()["status"] != "failed"
            assert project.bodies() == {}
        trigger(project, server, "edgeship/default", "evaluate.metric=my_metrics:score", ok=False)
        assert "not accepted" in server.latest()["state"]["message"] and project.summary()["status"] == "failed"


@pytest.mark.slow
def test_prefect_yaml_with_a_process_worker_and_a_sweep_on_threads(project, server):
    project.init()
    small_model(project / "other.onnx", seed=1)
    project.sh("prefect", "work-pool", "create", "edgeship", "--type", "process", **server.env)
    project.sh("prefect", "--no-prompt", "deploy", "--all", PWD=str(project.folder), **server.env)
    with project.background("prefect", "worker", "start", "--pool", "edgeship", ready="started", **server.env):
        trigger(project, server, "edgeship/default", "quantize=fast", "quantize.scheme=per_channel")
        assert project.summary()["status"] == "deployed"
        trigger(project, server, "edgeship/sweep", *GRID)
    assert project.bodies() == GRID_BODIES
    uncached = sum(GRID_BODIES.values()) - len(STAGES)
    assert len(server.tasks(uncached)) == uncached


@pytest.mark.slow
def test_a_local_dask_cluster_computes_each_stage_once(project, server):
    small_model(project / "other.onnx", seed=1)
    with serving(project, server):
        trigger(project, server, "edgeship/sweep", *GRID, "flow=dask")
    assert project.bodies() == GRID_BODIES


@pytest.mark.slow
def test_dask_workers_with_no_shared_disk_survive_a_kill_and_match_a_serial_run(project, server, tmp_path):
    grid = ["quantize.scheme=per_channel,per_tensor", "quantize=fast"]
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    project.init()
    project.sh("dvc", "remote", "add", "-d", "storage", tmp_path / "remote")
    (project / "conf/flow/cluster.yaml").write_text(f"task_runner: dask\nscheduler: {address}\n")
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    workers = [Project(tmp_path / name, filled=False) for name in ("doomed", "steady")]
    with ExitStack() as running:
        running.enter_context(project.background("dask", "scheduler", "--port", port, *loopback, ready="Scheduler at"))
        command = ["dask", "worker", address, "--nthreads", 1, "--no-nanny", *loopback]
        fates = [{"HALT_IN": "quantize", "HALT_WITH": "SIGKILL"}, {}]
        doomed, _ = [
            running.enter_context(worker.background(*command, ready="Registered to", **server.env | fate))
            for worker, fate in zip(workers, fates)
        ]
        running.enter_context(serving(project, server))
        trigger(project, server, "edgeship/sweep", *grid, "flow=cluster")
        assert doomed.poll() == -9
    assert project.bodies() == {"shapes": 1, "frames": 1}
    assert workers[0].bodies()["quantize"] == 1 and workers[1].bodies()["quantize"] == 2

    serial = Project(tmp_path / "serial")
    serial.run("-m", *grid)
    for point in "01":
        assert contents(project / f"out/{point}/bundle") == contents(serial / f"out/{point}/bundle") != {}


def test_a_worker_whose_code_differs_refuses_the_task(tmp_path):
    from dataclasses import replace

    from edgeship.errors import UserError
    from edgeship.flows.cluster import _on_worker
    from edgeship.pipeline.compose import Composer
    from edgeship.pipeline.work import prepare
    from edgeship.stages import shapes

    small_model(tmp_path / "model.onnx")
    config = Composer(tmp_path).compose(["model.path=model.onnx"])
    work = prepare(shapes.STAGE, config, shapes.needs(config), {})
    with pytest.raises(UserError, match="refused the shapes stage: its code"):
        _on_worker(replace(work, recipe=work.recipe | {"code": "another edgeship's"}), {}, None)
