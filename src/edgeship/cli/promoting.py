"""`edgeship promote`."""

from pathlib import Path

from edgeship.cli.output import report
from edgeship.flows.project import Project
from edgeship.report import wording
from edgeship.stages.deploy import raise_failures


def promote(release: str, source: str, overrides: list[str], as_json: bool) -> int:
    hosts = Project(Path.cwd()).promote(release, source, overrides)
    report(hosts, "\n".join(wording.now_current(hosts)), as_json)
    raise_failures(hosts)
    return 0
