"""Writing results into a folder that may hold the user's own files. summary.json lists what we wrote there."""

import fcntl
import hashlib
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from edgeship.errors import UserError
from edgeship.files import HashOf, as_json, link_or_copy, sha256
from edgeship.results.bundle import MANIFEST
from edgeship.results.record import RecordFile
from edgeship.results.summary import FORMAT, SUMMARY, AnySummary, FolderFields, Summary

# A copy, since scripts delete summary.json to be sure of a fresh one. While files are written, it only lists them.
SPARE = RecordFile[AnySummary](".edgeship.json")
PART = ".edgeship.part"
EDITED = "edited"


@dataclass(frozen=True)
class Stored:
    """A file on disk whose hash is known."""

    path: Path
    sha256: str


Files = dict[str, Stored | bytes]
Listed = dict[str, str | None]  # name: SHA-256, or None for a file that may be half written


class InputAtRisk(UserError):
    """Even the summary of this failure would cost the user the file that they named."""


def our_summary(out: Path, record: RecordFile[AnySummary] = SUMMARY) -> AnySummary | None:
    """The summary in `out`, unless there is none or another program wrote it."""
    with suppress(OSError, ValueError):
        summary = record.read(out)
        if isinstance(summary, dict) and "edgeship" in summary and isinstance(summary.get("files"), dict):
            return summary
    return None


def check_usable(out: Path, names: Iterable[str], inputs: Iterable[Path] = ()) -> None:
    """Refuse an `out` that cannot take `names`, before time is spent or a release goes live without its results."""
    for path in inputs:
        if path.is_file() and path.resolve().is_relative_to(out.resolve()) and _is_result(path.resolve()):
            cause = f"{path} is an earlier result, which this run would both read and replace"
            raise InputAtRisk(cause, "Copy it elsewhere, or set out= to another folder.")
    with locked(out):
        _refuse_others(out, set(names) - listed(out).keys())
        (out / PART).write_bytes(b"{}")
        (out / PART).unlink()


def write_results(
    out: Path, summary: FolderFields, files: Files, *, link: bool = False, hash_of: HashOf = sha256
) -> None:
    """Replace the earlier results, but for the summary's `earlier_files`, and complete the summary as it is written.

    With `link`, the files share their disk space with their sources.
    """
    with _writing(out):
        earlier = listed(out)
        _refuse_others(out, files.keys() - earlier.keys())
        spared = summary.get("earlier_files", {})
        wanted = {name: content_hash(files[name]) for name in sorted(files)}
        current = {name: sha for name, sha in wanted.items() if _holds(f"{out}/{name}", files[name], sha, hash_of)}
        (out / SUMMARY.name).unlink(missing_ok=True)  # from here on it is no longer true
        _remove(out, {name: sha for name, sha in earlier.items() if name not in current and name not in spared})
        # A bundle has no manifest until it is whole.
        missing = sorted(files.keys() - current.keys(), key=lambda name: name.endswith(MANIFEST.name))
        _record(out, {"files": {**spared, **current, **dict.fromkeys(missing)}}, SPARE)
        for name in missing:
            place(files[name], out / name, link=link)
        summary["edgeship"] = FORMAT
        summary["files"] = {**wanted}
        _record(out, summary, SPARE, SUMMARY)


def withdraw_summary(out: Path) -> None:
    """Leave only the spare copy, so that a run which is killed leaves no summary that would pass for its own."""
    if our_summary(out):
        with suppress(OSError, UserError), locked(out):  # a folder that cannot be written is reported with its remedy
            (out / SUMMARY.name).replace(out / SPARE.name)


def clear_results(out: Path) -> None:
    """Remove what we wrote in `out`, and the folder too if that leaves it empty."""
    with _writing(out):
        _remove(out, {SUMMARY.name: None, **listed(out), SPARE.name: None})
    with suppress(OSError):  # the user's files are there too
        out.rmdir()


def finished_summary(out: Path) -> AnySummary | None:
    """The summary of the results in `out`, even if summary.json was deleted, unless they are half written."""
    summary = our_summary(out) or our_summary(out, SPARE)
    return summary if summary and "status" in summary else None


def listed(out: Path) -> Listed:
    """The files in `out` that we wrote, and so may remove."""
    summary = our_summary(out) or our_summary(out, SPARE)
    files = summary.get("earlier_files", {}) | summary["files"] if summary else {}
    return {name: sha for name, sha in files.items() if not (Path(name).is_absolute() or ".." in Path(name).parts)}


def points_in(out: Path) -> dict[str, Summary]:
    """The summaries of a sweep's points, by their numbers and in their order."""
    numbers = sorted((path.name for path in out.iterdir() if path.name.isdecimal()), key=int)
    summaries = {number: our_summary(out / number) for number in numbers}
    return {number: cast(Summary, found) for number, found in summaries.items() if found and found.get("trial")}


def content_hash(content: Stored | bytes) -> str:
    return hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else content.sha256


def place(content: Stored | bytes, path: Path, *, link: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif link:
        link_or_copy(content.path, path)
    else:
        shutil.copy(content.path, path)


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """Let one run at a time change the results in `out`."""
    with _writing(out):
        folder = os.open(out, os.O_RDONLY)
        try:
            with suppress(OSError):  # NFS locks no folders
                fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)


@contextmanager
def _writing(out: Path) -> Iterator[None]:
    try:
        out.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        remedy = "Set out= to a folder that you can write to and that has free space."
        raise UserError(f"Cannot write results to {out}: {error.strerror}", remedy) from error


def _is_result(path: Path) -> bool:
    return any(path.relative_to(folder).as_posix() in listed(folder) for folder in path.parents)


def _refuse_others(out: Path, names: set[str]) -> None:
    for name in sorted(names if our_summary(out) else {*names, SUMMARY.name}):
        if os.path.lexists(out / name):
            cause = f"{out / name} is in the way, and edgeship did not write it"
            raise UserError(cause, "Move it, or set out= to another folder.")


def _holds(path: str, content: Stored | bytes, expected: str, hash_of: HashOf) -> bool:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return False
    linked = status.st_nlink > 1 and isinstance(content, Stored) and os.path.samestat(status, content.path.stat())
    return linked or (stat.S_ISREG(status.st_mode) and hash_of(path) == expected)


def _remove(out: Path, files: Listed) -> None:
    """Remove our files. One that was changed since we wrote it is the user's work, and is moved aside."""
    for name, written in files.items():
        path = out / name
        if written and path.is_file() and path.stat().st_nlink == 1 and (found := sha256(path)) != written:
            (out / EDITED).mkdir(exist_ok=True)
            path.replace(out / EDITED / f"{found[:8]}-{path.name}")
        path.unlink(missing_ok=True)
    for folder in sorted({parent for name in files for parent in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):  # not empty
            (out / folder).rmdir()


def _record(out: Path, record: FolderFields, *files: RecordFile[AnySummary]) -> None:
    content = as_json({"edgeship": FORMAT, **record})
    for file in files:
        (out / PART).write_bytes(content)
        (out / PART).replace(out / file.name)
