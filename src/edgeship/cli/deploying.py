"""`edgeship deploy`."""

from pathlib import Path
from typing import Any

from edgeship.devices import rollout
from edgeship.pipeline.config import Config
from edgeship.report import terminal, wording
from edgeship.stages.deploy import raise_failures


def deploy(bundle: Path, config: Config) -> int:
    given = rollout.Bundle(bundle)
    given.check()  # even if the device has this release, and nothing would be uploaded
    results = rollout.deploy(bundle, config.device, project=Path.cwd(), activate=True)
    print(terminal.columns(wording.facts({"devices": results})))
    raise_failures(results)
    print(f"deployed: release {given.release} is current. {_gate(given.manifest)}")
    return 0


def _gate(manifest: dict[str, Any]) -> str:
    """A device proves that it reproduces the bundle, not that the bundle is accurate."""
    evaluation = manifest.get("evaluation")
    if not evaluation:
        return "Its accuracy was never measured: the bundle did not go through the accuracy gate."
    if evaluation.get("passed") is not True:
        return "The model misses the accuracy gate, and the bundle was made only because evaluate.gate=false."
    if evaluation.get("ran_on") != manifest["target"]:
        return "The accuracy gate passed edgeship's simulation, not the vendor compiler's result."
    return "It passed the accuracy gate."
