"""Setting a good build or a sweep aside before other results replace it.

out/last_good/ holds the last good build while `out` itself does not, and out/last_sweep/ likewise the last sweep. Each
is a results folder like any other, with its own summary. Callers hold the lock on `out`.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeGuard, cast

from edgeship.files import HashOf, sha256
from edgeship.pipeline.folder import (
    PART,
    Files,
    Stored,
    clear_results,
    content_hash,
    finished_summary,
    listed,
    place,
    points_in,
    write_results,
)
from edgeship.pipeline.hashes import once_for_all_links
from edgeship.results.summary import AnySummary, Summary

LAST_GOOD = "last_good"
LAST_SWEEP = "last_sweep"
BUNDLE = "bundle/"


def is_good_build(summary: AnySummary | None) -> TypeGuard[Summary]:
    """Whether the run made a bundle, took it through the evaluate stage, and failed nowhere."""
    if summary is None or summary["status"] in ("failed", "swept"):
        return False
    return "evaluate" in cast(Summary, summary)["stages"]


def set_aside(out: Path, coming: AnySummary, files: Files, *, spare_bundle: bool = False) -> None:
    """Keep what is worth keeping in `out` before the `coming` results replace it, and say so in their summary.

    With `spare_bundle`, the bundle in `out` also stays where it is.
    """
    earlier = finished_summary(out)
    incoming = {name: content_hash(content) for name, content in files.items()}
    if spare_bundle and (bundle := _bundle_part(listed(out))):
        coming["earlier_files"] = bundle

    if is_good_build(earlier):
        # Even a good build may fail to be written. Only one with the same bundle puts nothing at risk.
        if not is_good_build(coming) or _bundle_part(earlier["files"]) != _bundle_part(incoming):
            unchanged = {name for name, sha in incoming.items() if earlier["files"].get(name) == sha}
            _copy_results(out, out / LAST_GOOD, staying=unchanged | coming.get("earlier_files", {}).keys())
    elif earlier and (earlier["status"] == "swept" or earlier.get("best_by_model")):  # or a strict one that failed
        _clear(out / LAST_SWEEP)
        hash_of = once_for_all_links()  # the points share most of their files
        for number in points_in(out):
            _copy_results(out / number, out / LAST_SWEEP / number, staying=set(), hash_of=hash_of)
        _copy_results(out, out / LAST_SWEEP, staying=set())
    name_kept(out, coming)


def name_kept(out: Path, summary: AnySummary) -> None:
    """Add to the summary each kept folder that its own results do not supersede."""
    build = finished_summary(out / LAST_GOOD)
    if is_good_build(build) and not is_good_build(summary):
        summary["last_good"] = {"folder": str(out / LAST_GOOD), "status": build["status"], "command": build["command"]}
    if finished_summary(out / LAST_SWEEP) and summary["status"] != "swept":
        summary["last_sweep"] = str(out / LAST_SWEEP)


def drop_superseded(out: Path, written: AnySummary) -> None:
    """Remove the kept build once `out` holds a newer good one, and the kept sweep once it holds a newer sweep."""
    if is_good_build(written):
        _clear(out / LAST_GOOD)
    if written["status"] == "swept":
        _clear(out / LAST_SWEEP)


def clear_points(out: Path) -> None:
    for number in points_in(out):
        clear_results(out / number)


def _clear(folder: Path) -> None:
    if listed(folder):
        clear_points(folder)
        clear_results(folder)


def _bundle_part(files: Mapping[str, str | None]) -> dict[str, str | None]:
    return {name: sha for name, sha in files.items() if name.startswith(BUNDLE)}


def _copy_results(source: Path, destination: Path, *, staying: set[str], hash_of: HashOf = sha256) -> None:
    """Copy a results folder as it now is, with what the user changed in it or added to its bundle.

    Files that are about to leave `source` are linked, which needs no space on a full disk. Those that are `staying`,
    or are the user's work, get copies of their own, so that a later edit of one leaves the other whole.
    """
    summary = finished_summary(source)
    assert summary is not None
    written = summary["files"]
    names = set(listed(source))
    if _bundle_part(written):  # a vendor's compiler may have finished it in place
        names |= {path.relative_to(source).as_posix() for path in (source / BUNDLE).rglob("*")}
    files = {name: Stored(source / name, hash_of(source / name)) for name in sorted(names) if (source / name).is_file()}
    summary.pop("last_good", None)
    summary.pop("last_sweep", None)
    write_results(destination, summary, {**files}, link=True)
    for name, file in files.items():
        if name in staying or file.sha256 != written.get(name):
            _unlink_from_source(file, destination / name)


def _unlink_from_source(file: Stored, link: Path) -> None:
    """Replace the link by a copy, if there is room for one."""
    copy = link.with_name(PART)
    with suppress(OSError):
        place(file, copy, link=False)
        copy.replace(link)
    copy.unlink(missing_ok=True)
