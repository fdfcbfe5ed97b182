"""Leaving a run's or a sweep's results in `out`."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from edgeship.errors import UserError
from edgeship.files import HashOf, sha256
from edgeship.flows import claims
from edgeship.pipeline import keeping
from edgeship.pipeline.compose import Composer
from edgeship.pipeline.config import Config, marked
from edgeship.pipeline.folder import (
    Files,
    InputAtRisk,
    check_usable,
    locked,
    points_in,
    withdraw_summary,
    write_results,
)
from edgeship.pipeline.layers import saved_overrides
from edgeship.pipeline.outcome import CONFIG, blank_summary, command, result_files, summarise
from edgeship.pipeline.product import Product, runs_of
from edgeship.pipeline.run import Run, explained
from edgeship.pipeline.store import Store
from edgeship.report import markdown, pages, ranking, sweep, wording
from edgeship.report.terminal import printable
from edgeship.results.summary import SUMMARY, Summary, SweepSummary, mark_failed
from edgeship.stages import demo

log = logging.getLogger(__name__)

REPORT = "report.html"
MARKDOWN = "summary.md"
TABLE = "sweep.csv"
KNOWN_EARLY = {"import": "float.onnx", "quantize": "quantized.onnx", "compile": "bundle/manifest.json"}


def begin(subject: Run | Product) -> None:
    """From now on the earlier results are not the latest run's."""
    for out in {subject.config.out, *(run.config.out for run in runs_of(subject))}:
        withdraw_summary(Path(out))


def check_out(run: Run) -> None:
    """Refuse, before any work, an `out` that cannot take the run's results."""
    names = [KNOWN_EARLY[stage.name] for stage in run.plan if stage.name in KNOWN_EARLY]
    check_usable(Path(run.config.out), [REPORT, MARKDOWN, CONFIG, *names], _named_paths(run.config))


def leave_results(run: Run, store: Store) -> Summary:
    """Write the run's results and return its summary, exactly as summary.json holds it."""
    summary = summarise(run)
    summary["labels"] = [[frame, label] for frame, label in demo.labels(run)]
    folders = {stage: entry.folder for stage, entry in run.entries.items()}
    place = f"{run.board}/{run.name}" if run.board else point_name(run.config.out, run.trial)
    page = partial(pages.run_page, summary, folders, run.config.report.private, place)
    out, checking = Path(run.config.out), run.verb == "check"
    leave_files(out, summary, result_files(run), page, link=run.trial, checking=checking, hash_of=store.hash_of)
    if keeping.is_good_build(summary) and run.board is None:  # a product pins its builds together
        store.pin({run.identity: run.entries.values()}, trial=run.trial)
    if run.failed_stage == "Ctrl-C":
        _tell_what_is_kept(summary)
    return summary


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
                with claims.claimed(out, Store(project)) as free:
                    if free:
                        _tell_what_is_kept(_leave_failure(out, explained(error, "the run"), overrides))
        raise


def begin_sweep(config: Config, overrides: list[str]) -> None:
    """Until its table is written a sweep counts as failed, which also clears the points of an earlier one."""
    check_usable(out := Path(config.out), [REPORT, MARKDOWN, TABLE], _named_paths(config))
    _leave_failure(out, UserError("The sweep is still running, or was stopped", "Wait, or run it again."), overrides)


def point_out(config: Config, number: int) -> Path:
    return Path(config.out) / str(number)


def point_name(out: str | Path, trial: bool) -> str:
    """The number of the sweep's point whose results are in `out`; empty for any other run."""
    return Path(out).name if trial else ""


def point_config(config: Config, shared: Config, number: int) -> Config:
    return replace(config, out=str(point_out(shared, number)))


def leave_refused_point(out: Path, error: UserError, overrides: list[str]) -> Summary:
    return _leave_failure(out, error, overrides, trial=True)


def end_sweep(config: Config) -> SweepSummary:
    """One table of the points that ran, whichever process ran them."""
    with locked(out := Path(config.out)):
        points = points_in(out)
        table = ranking.compare(points, **vars(config.sweep))
        keeping.set_aside(out, table, {})
        files: Files = {TABLE: sweep.as_csv(table), REPORT: pages.sweep_page(table, points, config.report.private)}
        write_results(out, table, files | {MARKDOWN: markdown.sweep_markdown(table).encode()})
        keeping.drop_superseded(out, table)
    return table


def _leave_failure(out: Path, error: UserError, overrides: list[str], *, trial: bool = False) -> Summary:
    summary = blank_summary(command(overrides), trial=trial)
    mark_failed(summary, error)
    leave_files(out, summary, {}, partial(pages.run_page, summary, {}, place=point_name(out, trial)))
    return summary


def leave_files(
    out: Path,
    summary: Summary,
    files: Files,
    page: Callable[[], bytes],
    *,
    link: bool = False,
    checking: bool = False,
    hash_of: HashOf = sha256,
) -> None:
    """Write a run's results. The page is made last, as it names the earlier results that were set aside."""
    with locked(out):
        try:
            keeping.set_aside(out, summary, files, spare_bundle=checking and summary["status"] != "failed")
        except UserError:
            (out / SUMMARY.name).unlink(missing_ok=True)  # the build stays, but no script must take it for this run's
            raise
        try:
            reports: Files = {REPORT: page(), MARKDOWN: markdown.run_markdown(summary).encode()}
            write_results(out, summary, files | reports, link=link, hash_of=hash_of)
        except UserError as failure:
            if summary["status"] != "failed":
                mark_failed(summary, failure)
            summary.pop("earlier_files", None)
            keeping.name_kept(out, summary)
            write_results(out, summary, {})
        keeping.drop_superseded(out, summary)
        if summary["status"] == "failed":  # an earlier sweep's bundles would lie beside it
            keeping.clear_points(out)


def _tell_what_is_kept(summary: Summary) -> None:
    """A run that ends by raising prints no summary, which would have said this."""
    for sentence in wording.kept(summary):
        log.warning("%s", printable(sentence))


def _named_paths(config: Config) -> list[Path]:
    return [Path(path) for _, section, name in marked(config, "path") if (path := getattr(section, name))]


def _intended_out(overrides: list[str], project: Path) -> Path | None:
    """Where the results of a config that does not compose were to go, if that can be told."""
    with suppress(UserError):
        overrides = [*saved_overrides(project), *overrides]
    typed = [text for key in ("hydra.run.dir=", "out=") for text in overrides if text.lstrip("+").startswith(key)]
    if any("${" in text for text in typed):
        return None
    try:
        return Path(Composer(project).compose(typed).out)
    except UserError:
        return project / Path(typed[-1].partition("=")[2].strip("'\"") if typed else "out").expanduser()
