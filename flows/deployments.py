"""The deployments: default, sweep, promote, rollback and sync. They all run in the project's folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from prefect import flow, get_run_logger, serve
from prefect.runtime import flow_run
from prefect.task_runners import ThreadPoolTaskRunner
from prefect.types.entrypoint import EntrypointType
from pydantic import Field

from edgeship import cores
from edgeship.devices import copying, rollout
from edgeship.errors import UserError
from edgeship.flows import artifacts, cluster, results, tasks
from edgeship.flows.local import deploy_with_retries, finish_all
from edgeship.flows.project import Project
from edgeship.flows.server import FLOW, require_api
from edgeship.pipeline.config import Config, FlowSettings
from edgeship.pipeline.overrides import compose_without_code, refuse_indirection
from edgeship.pipeline.run import Executor, Pending
from edgeship.pipeline.store import Store
from edgeship.pipeline.work import Done, Work
from edgeship.report.terminal import run_text, sweep_text
from edgeship.results.api import SweepResult
from edgeship.results.device import Deployment
from edgeship.stages.deploy import raise_failures
from edgeship.stages.order import new_run

Overrides = Annotated[list[str] | None, Field(description="Settings as key=value texts, as `edgeship run` takes them.")]
ModelPath = Annotated[str | None, Field(description="The model's file, from the project's folder: model.path.")]
FramesPath = Annotated[str | None, Field(description="The sample frames' folder or file: frames.path.")]
TargetChoice = Annotated[str | None, Field(description="What to build for: a choice of target, such as onnxruntime.")]
ProductChoice = Annotated[str | None, Field(description="A file of conf/product/, without .yaml.")]
DeviceChoice = Annotated[str | None, Field(description="A file of conf/device/, without .yaml.")]


@flow(name=FLOW, persist_result=False)
def default(
    overrides: Overrides = None,
    model: ModelPath = None,
    frames: FramesPath = None,
    target: TargetChoice = None,
    product: ProductChoice = None,
) -> None:
    """Every stage of one config or product. What is left empty comes from the project's params.yaml and conf/."""
    project = _project()
    settings = _settings(overrides, {"model.path": model, "frames.path": frames, "target": target, "product": product})
    result = project.run(settings, tasks.run_as_tasks)
    get_run_logger().info("%s", run_text(result.summary))
    artifacts.publish(result.summary, result.out)


@flow(name=FLOW, persist_result=False)
def sweep(
    overrides: Overrides = None, model: ModelPath = None, frames: FramesPath = None, target: TargetChoice = None
) -> None:
    """A grid as one flow, with a task for each distinct stage that is not cached. Commas separate a key's values."""
    project = _project()
    settings = _settings(overrides, {"model.path": model, "frames.path": frames, "target": target})
    with results.leaving_failure(settings, project.folder):
        result = _sweep(settings, project)
    get_run_logger().info("%s", sweep_text(result.summary))
    artifacts.publish(result.summary, result.out)


@flow(name=FLOW, persist_result=False)
def promote(
    release: Annotated[str, Field(description="Its id, as `edgeship releases` lists it.")],
    source: Annotated[str, Field(description="The device that has verified it: a file of conf/device/.")],
    device: DeviceChoice = None,
    overrides: Overrides = None,
) -> None:
    """Put a release that one device has verified live on another, with no rebuild."""
    artifacts.label_flow_run(f"promote-{release}", [])
    project = _project()
    _report_hosts(project.promote(release, source, _settings(overrides, {"device": device})))


@flow(name=FLOW, persist_result=False)
def rollback(
    device: DeviceChoice = None,
    release: Annotated[str | None, Field(description="The release to return to; by default the previous one.")] = None,
    overrides: Overrides = None,
) -> None:
    """Return a device to an earlier release."""
    artifacts.label_flow_run("rollback", [])
    project = _project()
    config = project.device_config(_settings(overrides, {"device": device, "device.rollback_to": release}))
    _report_hosts(rollout.rollback(config.device, project.folder))


@flow(name=FLOW, persist_result=False)
def sync(device: DeviceChoice = None, overrides: Overrides = None) -> None:
    """Give each board the release that it missed. It suits a schedule."""
    artifacts.label_flow_run("sync", [])
    project = _project()
    config = project.device_config(_settings(overrides, {"device": device}))
    found, deployed = copying.sync(config.device, project.folder)
    _report_hosts(deployed)
    if silent := [f"{host['host']}: {host['error']}" for host in found if not host["ok"]]:
        raise UserError(f"Not every board could be asked. {' '.join(silent)}", "Run it again when they answer.")


def _project() -> Project:
    return Project(Path.cwd(), trusted=False, run_id=flow_run.id)


def _settings(overrides: list[str] | None, named: dict[str, str | None]) -> list[str]:
    """One layer, as on a command line: `target` must not drop the `target.release` that is among the overrides."""
    return [*(overrides or []), *(f"{key}={value}" for key, value in named.items() if value)]


def _report_hosts(hosts: list[Deployment]) -> None:
    for host in hosts:
        if host["ok"]:
            get_run_logger().info("%s: release %s is current", host["host"], host["release"])
    raise_failures(hosts)


def _sweep(overrides: list[str], project: Project) -> SweepResult:
    refuse_indirection(overrides)
    shared = compose_without_code(overrides, project.composer.shared)
    points = project.composer.grid(overrides)
    with project.sweeping(shared, overrides):
        _run_points(points, shared, project)
        return project.end_sweep(shared)


def _run_points(points: list[list[str]], shared: Config, project: Project) -> None:
    store, runs = project.store, []
    for number, point in enumerate(points):
        try:
            config = results.point_config(project.config(point), shared, number)
            runs.append(replace(new_run(config, point, trial=True), point=number))
        except UserError as error:
            results.leave_refused_point(results.point_out(shared, number), error, point)
    artifacts.label_flow_run("sweep", runs)
    with _task_runner(shared.flow, store) as submit:

        def start(work: Work) -> Pending:
            entry = store.find_or_adopt(work.recipe)
            return partial(Done, entry, cached=True, seconds=0.0) if entry else submit(work)

        finish_all(runs, store, start, deploy_with_retries, artifacts.Progress(runs).update)


@contextmanager
def _task_runner(settings: FlowSettings, store: Store) -> Iterator[Executor]:
    with cores.shared_between(settings.workers):
        if settings.task_runner == "dask":
            with cluster.on_dask(settings, store) as submit:
                yield submit
        else:
            with ThreadPoolTaskRunner[Any](settings.workers) as threads:
                yield tasks.StageTasks(store, threads).start


def serve_deployments() -> None:
    require_api()
    by_module = EntrypointType.MODULE_PATH
    flows: list[Any] = [default, sweep, promote, rollback, sync]
    serve(*(each.to_deployment(each.fn.__name__, entrypoint_type=by_module) for each in flows))
