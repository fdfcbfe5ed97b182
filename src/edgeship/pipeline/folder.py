"""Writing results into a folder that may hold the user's own files. summary.json lists what we wrote there."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeship.errors import UserError
from edgeship.files import read_json, sha256, write_json
from edgeship.pipeline.store import link_or_copy

SUMMARY = "summary.json"
SPARE = ".edgeship.json"  # the list again, since scripts delete summary.json to be sure of a fresh one
PART = ".edgeship.part"
EDITED = "edited"
FORMAT = 1


@dataclass(frozen=True)
class Stored:
    path: Path
    sha256: str


Files = dict[str, Stored | bytes]
Listed = dict[str, str | None]  # name: SHA-256, or None for a file that may be half written


class InputAtRisk(UserError):
    """Even the summary of this failure would cost the user the file that they named."""


def our_summary(out: Path, name: str = SUMMARY) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        summary = read_json(out / name)
        if isinstance(summary, dict) and "edgeship" in summary and isinstance(summary.get("files"), dict):
            return summary
    return None


def check_usable(out: Path, names: Iterable[str], inputs: Iterable[Path] = ()) -> None:
    """Asked before any work, so that a wrong `out` costs no time and no release goes live without its results."""
    for path in inputs:
        if path.is_file() and path.resolve().is_relative_to(out.resolve()) and _is_result(path.resolve()):
            cause = f"{path} is an earlier result, which this run would both read and replace"
            raise InputAtRisk(cause, "Copy it elsewhere, or set out= to another folder.")
    _refuse_others(out, set(names) - _listed(out).keys())
    with _writing(out):
        (out / PART).write_bytes(b"{}")
        (out / PART).unlink()


def write_results(out: Path, summary: dict[str, Any], files: Files, *, link: bool = False) -> None:
    """Replace the earlier results. With `link`, large files share their disk space with the store."""
    with _writing(out):
        earlier = _listed(out)
        _refuse_others(out, files.keys() - earlier.keys())
        wanted = {name: _hash(content) for name, content in files.items()}
        current = {name: sha for name, sha in wanted.items() if _holds(out / name, files[name], sha)}
        (out / SUMMARY).unlink(missing_ok=True)  # from here on it is no longer true
        _remove(out, {name: sha for name, sha in earlier.items() if name not in current})
        missing = sorted(files.keys() - current.keys(), key=lambda name: name.endswith("manifest.json"))
        _record(out / SPARE, {"files": current | dict.fromkeys(missing)})
        for name in missing:
            place(files[name], out / name, link=link)
        _record(out / SPARE, {"files": wanted})
        _record(out / SUMMARY, summary | {"files": wanted})


def clear_results(out: Path) -> None:
    with _writing(out):
        _remove(out, {SUMMARY: None, **_listed(out), SPARE: None})
    with suppress(OSError):  # the user's files are there too
        out.rmdir()


def place(content: Stored | bytes, path: Path, *, link: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif link:
        link_or_copy(content.path, path)
    else:
        shutil.copy(content.path, path)


@contextmanager
def _writing(out: Path) -> Iterator[None]:
    """One run at a time."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        folder = os.open(out, os.O_RDONLY)
        try:
            with suppress(OSError):  # NFS locks no folders
                fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)
    except OSError as error:
        remedy = "Set out= to a folder that you can write to and that has free space."
        raise UserError(f"Cannot write results to {out}: {error.strerror}", remedy) from error


def _listed(out: Path) -> Listed:
    listed = (our_summary(out) or our_summary(out, SPARE) or {}).get("files", {})
    return {name: sha for name, sha in listed.items() if not (Path(name).is_absolute() or ".." in Path(name).parts)}


def _is_result(path: Path) -> bool:
    return any(path.relative_to(folder).as_posix() in _listed(folder) for folder in path.parents)


def _refuse_others(out: Path, names: set[str]) -> None:
    for name in sorted(names if our_summary(out) else {*names, SUMMARY}):
        if os.path.lexists(out / name):
            cause = f"{out / name} is in the way, and edgeship did not write it"
            raise UserError(cause, "Move it, or set out= to another folder.")


def _hash(content: Stored | bytes) -> str:
    return hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else content.sha256


def _holds(path: Path, content: Stored | bytes, expected: str) -> bool:
    if not path.is_file():
        return False
    return (isinstance(content, Stored) and path.samefile(content.path)) or sha256(path) == expected


def _remove(out: Path, listed: Listed) -> None:
    """A file that was changed since we wrote it is the user's work, and is moved aside."""
    for name, written in listed.items():
        path = out / name
        if written and path.is_file() and path.stat().st_nlink == 1 and (found := sha256(path)) != written:
            (out / EDITED).mkdir(exist_ok=True)
            path.replace(out / EDITED / f"{found[:8]}-{path.name}")
        path.unlink(missing_ok=True)
    for folder in sorted({parent for name in listed for parent in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):  # not empty
            (out / folder).rmdir()


def _record(path: Path, record: dict[str, Any]) -> None:
    write_json(path.with_name(PART), {"edgeship": FORMAT} | record)
    path.with_name(PART).replace(path)
