"""Leaving a run's or a sweep's results in `out`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeship.stages import demo

from edgeship.errors import UserError
from edgeship.pipeline.config import Config
from edgeship.pipeline.folder import Files, check_usable, clear_results, our_summary, write_results
from edgeship.pipeline.outcome import command, result_files, summarise
from edgeship.pipeline.run import Run, explained
from edgeship.pipeline.store import Store, digest
from edgeship.report import pages, sweep

Summary = dict[str, Any]


def leave_results(run: Run, store: Store) -> Summary:
    summary = summarise(run) | {"labels": demo.labels(run)}
    page = pages.run_page(summary, {stage: entry.folder for stage, entry in run.entries.items()})
    return _leave(Path(run.config.out), summary, result_files(run) | {"report.html": page}, store, link=run.trial)


def leave_failure(out: Path, error: UserError, overrides: list[str], store: Store) -> Summary:
    """For a run that could not start."""
    summary: Summary = {**error.as_failure(), "command": command(overrides), "stages": {}, "offload": None}
    return _leave(out, summary, {"report.html": pages.run_page(summary, {})}, store)


def _leave(out: Path, summary: Summary, files: Files, store: Store, *, link: bool = False) -> Summary:
    with store.lock(f"out-{digest(str(out))[:32]}"):
        try:
            write_results(out, summary, files, link=link)
        except (OSError, UserError) as failure:
            summary |= explained(failure, "the results").as_failure()
            write_results(out, summary, {})
    return summary


def begin_sweep(out: Path) -> None:
    """The points of an earlier sweep would be taken for this one's."""
    check_usable(out)
    for folder in out.iterdir():
        if folder.name.isdecimal() and (our_summary(folder) or {}).get("trial"):
            clear_results(folder)


def point_config(config: Config, out: Path, number: int) -> Config:
    return replace(config, out=str(out / str(number)))


def end_sweep(config: Config, store: Store) -> Summary:
    """One table of the points that ran, whichever process ran them."""
    out = Path(config.out)
    folders = sorted((path for path in out.iterdir() if path.name.isdecimal()), key=lambda path: int(path.name))
    points = {folder.name: summary for folder in folders if (summary := our_summary(folder)) and summary.get("trial")}
    table = sweep.compare(points, **vars(config.sweep))
    return _leave(out, table, {"sweep.csv": sweep.as_csv(table), "report.html": pages.sweep_page(table)}, store)
