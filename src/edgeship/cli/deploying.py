"""`edgeship deploy`."""

from pathlib import Path

from edgeship.cli.output import report
from edgeship.devices import rollout
from edgeship.devices.bundle import BundleFolder
from edgeship.flows import approval
from edgeship.pipeline.config import Config
from edgeship.pipeline.origin import compiled_entry
from edgeship.pipeline.store import Store
from edgeship.report import terminal, wording
from edgeship.results.bundle import REAL_FRAMES, Manifest
from edgeship.results.device import Deployment
from edgeship.results.evaluation import measured_what_ships
from edgeship.stages.deploy import raise_failures
from edgeship.stages.versus import guard_for


def deploy(bundle: Path, config: Config, as_json: bool) -> int:
    given = BundleFolder(bundle)
    given.check_hashes()  # even if the device has this release, and nothing would be uploaded
    approval.require(config.device, f"release {given.release}", Path.cwd())
    store = Store(Path.cwd())
    builds = {folder: compiled_entry(manifest, store) for folder, manifest in given.bundles.items()}
    real = {folder: build.folder / REAL_FRAMES for folder, build in builds.items() if build}
    guard = guard_for(bundle, config, store)
    results = rollout.deploy(bundle, config.device, project=store.project, activate=True, real_frames=real, guard=guard)
    gates = " ".join(dict.fromkeys(map(_gate, given.bundles.values())))
    return _show(results, f"deployed: release {given.release} is current. {gates}", as_json)


def _show(results: list[Deployment], success: str, as_json: bool) -> int:
    closing = [success] if all(result["ok"] for result in results) else []
    report(
        results,
        "\n".join([terminal.columns(wording.device_facts(results)), *wording.made_up_only(results), *closing]),
        as_json,
    )
    raise_failures(results)
    return 0


def _gate(manifest: Manifest) -> str:
    """Say what the accuracy gate found. A device proves that it reproduces the bundle, not that it is accurate."""
    evaluation = manifest.get("evaluation")
    if not evaluation:
        return "Its accuracy was never measured: the bundle did not go through the accuracy gate."
    if evaluation.get("passed") is not True:
        return "The model misses the accuracy gate, and the bundle was made only because evaluate.gate=false."
    if "ran_on" not in evaluation or not measured_what_ships(evaluation):
        return "The accuracy gate passed edgeship's simulation, not the vendor compiler's result."
    return "It passed the accuracy gate."
