"""The commands that dvc.yaml calls. They fill DVC's outputs from the same store as every other entry point."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from edgeship.cli.running import show
from edgeship.errors import UserError
from edgeship.files import write_json
from edgeship.flows import claims, local
from edgeship.flows.project import Project
from edgeship.flows.results import begin, leaving_failure
from edgeship.pipeline import dvc, dvc_graph
from edgeship.pipeline.entry import digest
from edgeship.pipeline.product import Product, runs_of
from edgeship.pipeline.provenance import build_settings
from edgeship.pipeline.run import Run, walk
from edgeship.pipeline.work import own_recipe
from edgeship.results.bundle import COMPILE
from edgeship.results.evaluation import EVALUATION
from edgeship.results.model import IMPORT
from edgeship.stages.order import every_stage

log = logging.getLogger(__name__)

EXPORTS = Path(dvc_graph.EXPORTS)


def configure() -> int:
    project, subject = _start()
    store = project.store
    store.begin_run()
    # DVC deletes a stage's outputs before it runs the stage, so what `dvc pull` brought has to be kept now.
    with store.in_use():
        for folder in [*EXPORTS.glob("*/"), *EXPORTS.glob(f"{dvc_graph.BUILD}/*/")]:
            store.keep(folder)
    if not _failed(subject):
        _require_fitting_graph(project, subject, warn=True)
    keys = {f"{run.board}/{run.name}": _keys(run) for run in runs_of(subject)}
    if _failed(subject):
        return show(project.conclude(subject))
    by_stage = {dvc_graph.BUILD: digest(keys)[:32]} if isinstance(subject, Product) else next(iter(keys.values()))
    Path(dvc_graph.KEYS).mkdir(parents=True, exist_ok=True)
    for name, key in by_stage.items():
        Path(dvc_graph.KEYS, name).write_text(key)
    _write(dvc_graph.SETTINGS, subject, lambda run: build_settings(run.config, project.folder))
    return 0


def stage(name: str) -> int:
    project, subject = _start()
    if _failed(subject):
        return show(project.conclude(subject))
    if Path(dvc_graph.FILE).exists():  # `dvc repro --single-item` and `--downstream` leave `configure` out
        _require_fitting_graph(project, subject)
    if name == "deploy":
        result = project.conclude(subject)
        _write(dvc_graph.LATENCY, subject, _latency)
        return show(result)
    product = isinstance(subject, Product)
    if name not in ([dvc_graph.BUILD] if product else [stage.name for stage in every_stage(subject.config)]):
        raise UserError(f"dvc.yaml has a stage '{name}', and the config has not", "Run `edgeship init` to update it.")
    if isinstance(subject, Run):
        names = [stage.name for stage in subject.plan]
        subject.plan = subject.plan[: names.index(name) + 1] if name in names else []
    with claims.claimed(subject.config.out, project.store) as free:
        if free:
            begin(subject)
    with project.store.in_use():
        with local.executor_for(subject, project.store) as start:
            walk(runs_of(subject), start)
        if name in ("evaluate", dvc_graph.BUILD):
            _write(dvc_graph.METRICS, subject, _metrics)
        if name == "evaluate":
            _write(dvc_graph.LAYERS, subject, _layers)
        if _failed(subject):
            return show(project.conclude(subject))
        _export(name, subject)
    return 0


def _start() -> tuple[Project, Run | Product]:
    folder = Path.cwd()
    project = Project(folder, store_in=dvc.home_of(folder))
    with leaving_failure([], folder):
        return project, project.start([], trial=dvc.in_experiment())


def _failed(subject: Run | Product) -> bool:
    return any(run.error for run in runs_of(subject))


def _require_fitting_graph(project: Project, subject: Run | Product, *, warn: bool = False) -> None:
    """DVC has already ordered its stages by dvc.yaml, so one that lacks a file may be building from a stale copy."""
    with leaving_failure([], project.folder):
        graph = project.dvc_graph(subject)
        if not (reason := dvc_graph.misfit(graph, project.folder)):
            return
        stale = f"dvc.yaml does not fit the config: {reason}"
        # An experiment may try another file. It never goes live, and its keys do cover that file.
        if not dvc.in_experiment() or dvc_graph.misfit(replace(graph, files=[]), project.folder):
            raise UserError(stale, "Run `edgeship init`, which keeps your edits, and then `dvc repro` again.")
    if warn:
        log.warning("%s. Run `edgeship init` before you keep this experiment.", stale)


def _keys(run: Run) -> dict[str, str]:
    """For each stage, a digest of its settings, code and files."""
    keys = {}
    with run.attempting("configure"):
        if run.error is None:
            keys = {stage.name: "not run" for stage in every_stage(run.config)}
            keys |= {stage.name: digest(own_recipe(stage, stage.needs(run.config)))[:32] for stage in run.plan}
    return keys


def _export(name: str, subject: Run | Product) -> None:
    shutil.rmtree(EXPORTS / name, ignore_errors=True)
    if isinstance(subject, Product):
        for folder in {entry.folder for run in subject.runs for entry in run.entries.values()}:
            shutil.copytree(folder, EXPORTS / name / folder.name)
        computed = sum(not stage["cached"] for run in subject.runs for stage in run.stages.values())
        print(f"{name}: {computed} stages computed for {len(subject.runs)} builds")
    elif name in subject.entries:
        shutil.copytree(subject.entries[name].folder, EXPORTS / name)
        print(f"{name}: {'cached' if subject.stages[name]['cached'] else 'computed'}")
    else:
        (EXPORTS / name).mkdir(parents=True)
        write_json(EXPORTS / name / "entry.json", {"not run": f"flow.until is {subject.config.flow.until}"})


def _write(file: str, subject: Run | Product, content: Callable[[Run], object]) -> None:
    """Write a file that DVC shows. A product's has each build under its board and model."""
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(subject, Run):
        return write_json(Path(file), content(subject))
    by_board: dict[str, dict[str, object]] = {}
    for run in subject.runs:
        by_board.setdefault(str(run.board), {})[run.name] = content(run)
    write_json(Path(file), by_board)


def _metrics(run: Run) -> dict[str, object]:
    evaluation = run.read("evaluate", EVALUATION)
    compiled = run.read("compile", COMPILE)
    imported = run.read("import", IMPORT)
    metrics: dict[str, object] = {}
    if evaluation:
        metrics |= {name: round(value, 4) for name, value in evaluation["metrics"].items()}
    if compiled and imported:
        offload = compiled["offload"] or imported["offload"]
        metrics["size_mb"] = round(compiled["size_bytes"] / 1e6, 3)
        metrics["offloaded"] = round(offload["offloaded"] / max(offload["nodes"], 1), 4)
        if estimate := compiled.get("estimate"):
            metrics["estimate"] = estimate
    return metrics


def _layers(run: Run) -> list[object]:
    evaluation = run.read("evaluate", EVALUATION)
    return [{"layer": index, **layer} for index, layer in enumerate(evaluation["layers"] if evaluation else [])]


def _latency(run: Run) -> dict[str, float]:
    """The median on the slowest device. An emulator's goes by another name, as it is not a board's time."""
    medians: dict[str, float] = {}
    for device in run.devices:
        if latency := device["latency_ms"]:
            name = "emulated_latency_ms" if device["emulated"] else "latency_ms"
            medians[name] = max(medians.get(name, 0), latency["median"])
    return medians
