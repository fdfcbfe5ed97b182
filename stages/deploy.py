"""deploy: an active release on a device. Proves that the device reproduces the reference outputs. Never cached."""

import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import cast

from edgeship.devices import rollout
from edgeship.devices.bundle import product_manifest
from edgeship.devices.settings import DeviceSettings
from edgeship.devices.speed_up import FloatModel
from edgeship.errors import UserError
from edgeship.pipeline.config import Config
from edgeship.pipeline.folder import Files, place
from edgeship.pipeline.outcome import bundle_files
from edgeship.pipeline.provenance import provenance_of
from edgeship.pipeline.run import Run
from edgeship.pipeline.store import Store
from edgeship.results.bundle import COMPILE, MANIFEST, REAL_FRAMES
from edgeship.results.device import Deployment
from edgeship.results.quantization import CAME_QUANTISED, QUANTIZATION
from edgeship.stages.versus import Challenger, Guard

log = logging.getLogger(__name__)


class LostDevice(UserError):
    """A failure that another try may mend."""


class OnlyOffline(LostDevice):
    """Every host that failed could not be reached at all."""


def wanted(run: Run) -> bool:
    """Whether the run goes on to a device. With `device=auto` it does if the bundle can run on this machine."""
    config = run.config
    if run.error or config.flow.until != "deploy" or config.device.kind == "none":
        return False
    if config.device.kind == "auto":
        build = COMPILE.read(run.entries["compile"].folder)
        runs_here = build["status"] == "compiled" and config.target.runs_here()
        if not runs_here:
            log.info("device=auto means no device: the bundle cannot run on this machine")
        return runs_here
    return True


def deploy(runs: list[Run], store: Store, hold: bool = False) -> None:
    """Deploy one run, or the runs of one of a product's boards. Those are one release, with a folder for each model.

    With `hold` the hosts that answer go through all but the switch.
    """
    for run in runs:
        if remaining := COMPILE.read(run.entries["compile"].folder)["remaining"]:
            raise UserError("This bundle is only prepared, so it cannot be deployed", remaining)
    start = time.perf_counter()
    first = runs[0]
    by_folder = {run.name if run.board else "": run for run in runs}
    with store.scratch() as release:
        for name, content in _release_files(by_folder).items():
            place(content, release / name, link=True)
        results = rollout.deploy(
            release,
            device_of(first.config),
            project=store.project,
            activate=not (first.trial or hold),
            hold=hold,
            provenance=[] if first.trial else [provenance_of(run, store) for run in runs],
            real_frames={folder: run.entries["compile"].folder / REAL_FRAMES for folder, run in by_folder.items()},
            floats={folder: model for folder, run in by_folder.items() if (model := _float_model(run))},
            guard=Guard({folder: _challenger(run, release / folder) for folder, run in by_folder.items()}),
        )
    results = list(map(_after, first.devices, results)) or results
    for folder, run in by_folder.items():
        run.devices = [_figures_of(folder, result) for result in results]
        seconds = time.perf_counter() - start + (run.stages["deploy"]["seconds"] if "deploy" in run.stages else 0)
        run.stages["deploy"] = {"cached": False, "seconds": round(seconds, 3)}
    raise_failures([result for result in results if not (hold and result["offline"])])


def is_live(runs: list[Run]) -> bool:
    return bool(runs[0].devices) and all(device["activated"] for device in runs[0].devices)


def undo(runs: list[Run], store: Store, held: list[Deployment]) -> list[Deployment]:
    """Return each host that `deploy` switched to what it had. There is a result for each of those.

    `held` is how the hosts were found before the switch began. One whose answer was lost may have switched too.
    """
    switched = [each for each in runs[0].devices if each["activated"] and each["replaced"] != each["release"]]
    hosts = {each["host"]: each for each in [*held, *switched] if each["ok"] or each["activated"]}
    undone = rollout.undo(list(hosts.values()), device_of(runs[0].config), store.project) if hosts else []
    returned = {result["host"] for result in undone if result["ok"]}
    for device in (device for run in runs for device in run.devices if device["host"] in returned):
        device["activated"] = False
    return undone


def _challenger(run: Run, bundle: Path) -> Challenger:
    return Challenger(bundle, MANIFEST.read(bundle), run.config, lambda: run.entries["frames"], run.outdone)


def _float_model(run: Run) -> FloatModel | None:
    """None if the bundle is in float itself, or its source came quantised."""
    quantization, imported = QUANTIZATION.read(run.entries["quantize"].folder), run.entries["import"]
    if quantization["scheme"] is None or quantization["method"] in CAME_QUANTISED:
        return None
    return FloatModel(imported.folder / "float.onnx", imported.files["float.onnx"], run.config.target.profiler())


def _after(earlier: Deployment, result: Deployment) -> Deployment:
    """A visit to a host, with what an earlier visit of the same run did there."""
    both = result.copy()
    both["uploaded"] |= earlier["uploaded"]
    both["cached"] &= earlier["cached"] or not earlier["ok"]
    if earlier["activated"]:
        both["activated"], both["replaced"] = True, earlier["replaced"]
    return both


def _release_files(by_folder: dict[str, Run]) -> Files:
    if "" in by_folder:
        return bundle_files(by_folder[""])
    files: Files = {}
    for folder, run in by_folder.items():
        files |= {f"{folder}/{name}": content for name, content in bundle_files(run).items()}
    manifests = {folder: cast(bytes, files[f"{folder}/{MANIFEST.name}"]) for folder in by_folder}
    return files | {MANIFEST.name: product_manifest(manifests)}


def _figures_of(folder: str, result: Deployment) -> Deployment:
    own = result.copy()
    if models := own.pop("models", None):
        own.update({**models[folder]})
    return own


def device_of(config: Config) -> DeviceSettings:
    """The device's settings. If it is this machine, they also get the variables that the target's runtime needs."""
    if config.device.kind not in ("auto", "local"):
        return config.device
    return replace(config.device, kind="local", env=config.target.environment() | config.device.env)


def raise_failures(results: list[Deployment]) -> None:
    """Raise one error for all the hosts that failed: LostDevice if another try may mend any of them."""
    if failures := [result for result in results if not result["ok"]]:
        causes = " ".join(f"{result['host']}: {result['error']}" for result in failures)
        if any(result["transient"] for result in failures):
            remedy = "Run it again when the device answers."
            if done := len(results) - len(failures):
                remedy = f"It succeeded on {done} of {len(results)}; when the others answer, run it again"
                remedy += " or use `edgeship sync`." if any(result["activated"] for result in results) else "."
            kind = OnlyOffline if all(result["offline"] for result in failures) else LostDevice
            raise kind(f"Deployment failed on {causes}", remedy)
        raise UserError(f"Deployment failed on {causes}", "The live release there was not changed.")
