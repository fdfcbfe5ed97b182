"""`edgeship run` and `edgeship check`."""

import sys
from pathlib import Path
from typing import Any

from edgeship.flows import local
from edgeship.flows.results import REPORT, leaving_failure
from edgeship.pipeline.compose import Composer
from edgeship.pipeline.store import Store
from edgeship.report import terminal
from edgeship.stages.order import new_run


def run(overrides: list[str], multirun: bool) -> int:
    store = Store(Path.cwd())
    with leaving_failure(overrides, store.project):
        if multirun:
            from edgeship.flows.multirun import multirun as sweep

            table = sweep(overrides, store, _announce)
            return show(table, terminal.sweep_text(table))
        started = new_run(Composer(store.project).compose(overrides), overrides)
        store.begin_run()
        summary = local.complete(started, store)
    return show(summary, terminal.run_text(summary), started.config.out)


def check(overrides: list[str]) -> int:
    store = Store(Path.cwd())
    with leaving_failure(overrides, store.project):
        started = new_run(Composer(store.project).compose(overrides), overrides, verb="check")
        summary = local.complete_here(started, store)
    if imported := started.record("import", "import.json"):
        print(terminal.import_text(imported))
    return show(summary, terminal.run_text(summary), started.config.out)


def show(summary: dict[str, Any], text: str, out: str | None = None) -> int:
    print(text)
    if out and (report := Path(out) / REPORT).exists():
        print(terminal.printable(f"Report: {report}"), flush=True)
    if summary["status"] == "failed":
        print(terminal.printable(f"error: {summary['error']}"), file=sys.stderr)
    return int(summary["status"] == "failed")


def _announce(number: int, summary: dict[str, Any]) -> None:
    print(terminal.printable(f"{number}: {summary['status']}  {summary['command']}"), flush=True)
