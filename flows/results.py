"""Leaving a run's or a sweep's results in `out`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeship.errors import UserError
from edgeship.pipeline.compose import Composer
from edgeship.pipeline.config import Config, marked
from edgeship.pipeline.folder import Files, InputAtRisk, check_usable, clear_results, our_summary, write_results
from edgeship.pipeline.outcome import command, result_files, summarise
from edgeship.pipeline.run import Run, explained
from edgeship.report import pages, sweep
from edgeship.stages import demo

Summary = dict[str, Any]
REPORT = "report.html"
TABLE = "sweep.csv"
KNOWN_EARLY = {"import": "float.onnx", "quantize": "quantized.onnx", "compile": "bundle/manifest.json"}


def check_out(run: Run) -> None:
    names = [KNOWN_EARLY[stage.name] for stage in run.plan if stage.name in KNOWN_EARLY]
    check_usable(Path(run.config.out), [REPORT, *names], _named_paths(run.config))


def leave_results(run: Run) -> Summary:
    summary = summarise(run) | {"labels": demo.labels(run)}
    page = pages.run_page(summary, {stage: entry.folder for stage, entry in run.entries.items()})
    return _leave(Path(run.config.out), summary, result_files(run) | {REPORT: page}, link=run.trial)


@contextmanager
def leaving_failure(overrides: list[str], project: Path) -> Iterator[None]:
    """A run that cannot even start still replaces the earlier summary, which a script would take for this one's."""
    try:
        yield
    except InputAtRisk:
        raise
    except (UserError, OSError) as error:
        with suppress(UserError):
            if out := _intended_out(overrides, project):
                _leave_failure(out, explained(error, "the run"), overrides)
        raise


def begin_sweep(config: Config, overrides: list[str]) -> None:
    """Until its table is written a sweep counts as failed, which also clears the points of an earlier one."""
    check_usable(out := Path(config.out), [REPORT, TABLE], _named_paths(config))
    _leave_failure(out, UserError("The sweep is still running, or was stopped", "Wait, or run it again."), overrides)


def point_out(config: Config, number: int) -> Path:
    return Path(config.out) / str(number)


def point_config(config: Config, shared: Config, number: int) -> Config:
    return replace(config, out=str(point_out(shared, number)))


def leave_refused_point(out: Path, error: UserError, overrides: list[str]) -> Summary:
    return _leave_failure(out, error, overrides, trial=True)


def end_sweep(config: Config) -> Summary:
    """One table of the points that ran, whichever process ran them."""
    table = sweep.compare(_points(Path(config.out)), **vars(config.sweep))
    write_results(Path(config.out), table, {TABLE: sweep.as_csv(table), REPORT: pages.sweep_page(table)})
    return table


def _leave_failure(out: Path, error: UserError, overrides: list[str], *, trial: bool = False) -> Summary:
    summary: Summary = error.as_failure()
    summary |= {"command": command(overrides), "trial": trial, "stages": {}, "offload": None}
    return _leave(out, summary, {REPORT: pages.run_page(summary, {})})


def _leave(out: Path, summary: Summary, files: Files, *, link: bool = False) -> Summary:
    try:
        write_results(out, summary, files, link=link)
    except UserError as failure:
        summary = summary if summary["status"] == "failed" else summary | failure.as_failure()
        write_results(out, summary, {})
    if summary["status"] == "failed":  # an earlier sweep's bundles would lie beside it
        for number in _points(out):
            clear_results(out / number)
    return summary


def _points(out: Path) -> dict[str, Summary]:
    numbers = sorted((path.name for path in out.iterdir() if path.name.isdecimal()), key=int)
    return {number: summary for number in numbers if (summary := our_summary(out / number)) and summary.get("trial")}


def _named_paths(config: Config) -> list[Path]:
    return [Path(path) for _, section, name in marked(config, "path") if (path := getattr(section, name))]


def _intended_out(overrides: list[str], project: Path) -> Path | None:
    """Where the results of a config that does not compose were to go, if that can be told."""
    typed = [text for text in overrides if text.lstrip("+").startswith("out=")]
    if any("${" in text for text in typed):
        return None
    try:
        return Path(Composer(project).compose(typed).out)
    except UserError:
        return project / Path(typed[-1].partition("=")[2].strip("'\"") if typed else "out").expanduser()
