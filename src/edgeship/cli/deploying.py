"""`edgeship deploy`."""

from pathlib import Path

from edgeship.devices import rollout
from edgeship.pipeline.config import Config
from edgeship.report import terminal, wording
from edgeship.stages.deploy import raise_failures


def deploy(bundle: Path, config: Config) -> int:
    results = rollout.deploy(bundle, config.device, project=Path.cwd(), activate=True)
    print(terminal.columns(wording.facts({"devices": results})))
    raise_failures(results)
    print(f"deployed: release {results[0]['release']} is current.")
    return 0
