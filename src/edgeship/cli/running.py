"""`edgeship run` and `edgeship check`."""

import sys
from pathlib import Path

import yaml

from edgeship.cli.output import report
from edgeship.errors import UserError
from edgeship.flows.project import Project
from edgeship.flows.results import REPORT
from edgeship.logs import printable
from edgeship.report import terminal
from edgeship.results.api import RunResult, SweepResult
from edgeship.results.summary import Summary


def run(
    overrides: list[str], multirun: bool, as_json: bool, cfg: str | None, resolve: bool, package: str | None, info: str
) -> int:
    project = Project(Path.cwd())
    if cfg:
        text = project.composer.as_yaml(overrides, cfg, package, resolve=resolve)
        report(yaml.safe_load(text), text.rstrip("\n"), as_json)
        return 0
    if info:
        if as_json:
            raise UserError(
                "--info prints Hydra's own tables, which are not JSON", "Drop --json, or use --cfg job --json."
            )
        project.composer.show_info(overrides, info)
        return 0
    if multirun:
        swept = project.sweep(overrides, None if as_json else _announce)
        report(swept.summary, terminal.sweep_text(swept.summary), as_json)
        return _exit_code(swept)
    return show(project.run(overrides), as_json)


def check(overrides: list[str], as_json: bool) -> int:
    result = Project(Path.cwd()).check(overrides)
    if result.imported and not as_json:
        print(terminal.import_text(result.imported))
    return show(result, as_json)


def show(result: RunResult, as_json: bool = False) -> int:
    """Print how a run ended, and return the command's exit code."""
    text = terminal.run_text(result.summary)
    if (page := result.out / REPORT).exists():
        text += printable(f"\nReport: {page}")
    report(result.summary, text, as_json)
    return _exit_code(result)


def _exit_code(result: RunResult | SweepResult) -> int:
    if result.status != "failed":
        return 0
    print(printable(f"error: {result.summary['error']}"), file=sys.stderr)
    return 1


def _announce(number: int, summary: Summary) -> None:
    print(printable(f"{number}: {summary['status']}  {summary['command']}"), flush=True)
