"""deploy: an active release on a device. Proves that the device reproduces the reference outputs. Never cached."""

import logging
import threading
import time
from dataclasses import replace
from functools import partial
from typing import cast

from edgeship.devices import rollout
from edgeship.devices.bundle import product_manifest
from edgeship.devices.settings import DeviceSettings
from edgeship.errors import UserError
from edgeship.pipeline.config import Config
from edgeship.pipeline.folder import Files, place
from edgeship.pipeline.outcome import bundle_files
from edgeship.pipeline.provenance import provenance_of
from edgeship.pipeline.run import Run
from edgeship.pipeline.store import Store
from edgeship.results.bundle import COMPILE, MANIFEST, REAL_FRAMES, Manifest
from edgeship.results.device import Deployment, HeldModel, ReleaseContents
from edgeship.stages.versus import require_no_worse

log = logging.getLogger(__name__)


class LostDevice(UserError):
    """A failure that another try may mend."""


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


def deploy(runs: list[Run], store: Store) -> None:
    """Deploy one run, or the runs of one of a product's boards. Those are one release, with a folder for each model."""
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
            activate=not first.trial,
            provenance=[] if first.trial else [provenance_of(run, store.project) for run in runs],
            real_frames={folder: run.entries["compile"].folder / REAL_FRAMES for folder, run in by_folder.items()},
            guard=_Guard(by_folder),
        )
    for folder, run in by_folder.items():
        run.devices = [_figures_of(folder, result) for result in results]
        run.stages["deploy"] = {"cached": False, "seconds": round(time.perf_counter() - start, 3)}
    raise_failures(results)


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


class _Guard:
    """Compares each model that has been retrained with the live one, on the first board that has that live."""

    def __init__(self, by_folder: dict[str, Run]) -> None:
        self.by_folder = by_folder
        self.outdone: set[str] = set()
        self.lock = threading.Lock()

    def __call__(self, live: ReleaseContents, new: ReleaseContents, runs_live: rollout.RunsLive) -> None:
        successors = {model["folder"]: model["bundle"] for model in new["models"]}
        for model in live["models"]:
            run = self.by_folder[model["folder"]]
            if model["bundle"] == successors[model["folder"]] or _sources(live, run) == _sources(new, run):
                continue  # the gate has held both to one float model
            with self.lock:
                if model["bundle"] not in self.outdone:
                    self._compare(live["release"], model, runs_live, run)
                    self.outdone.add(model["bundle"])

    def _compare(self, release: str, model: HeldModel, runs_live: rollout.RunsLive, run: Run) -> None:
        from edgeship.devices.answers import DoesNotRun

        try:
            require_no_worse(run, cast(Manifest, model), partial(runs_live, release, model))
        except DoesNotRun:
            log.warning("The live release no longer runs, so %s was not compared with it", run.name)


def _sources(release: ReleaseContents, run: Run) -> list[str]:
    """The hashes of the files of the run's model, as a release records them."""
    hashes = next((origin["hashes"] for origin in release["provenance"] if origin["model"] == run.name), {})
    return sorted(digest for name, digest in hashes.items() if name != "frames")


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
            raise LostDevice(f"Deployment failed on {causes}", remedy)
        raise UserError(f"Deployment failed on {causes}", "The live release there was not changed.")
