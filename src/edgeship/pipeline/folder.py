"""Writing results into a folder that may hold the user's own files. summary.json lists what we wrote there."""

import hashlib
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeship.errors import UserError
from edgeship.files import read_json, sha256, write_json
from edgeship.pipeline.store import link_or_copy

SUMMARY = "summary.json"
FORMAT = 1


@dataclass(frozen=True)
class Stored:
    path: Path
    sha256: str


Files = dict[str, Stored | bytes]


def our_summary(out: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        summary = read_json(out / SUMMARY)
        if isinstance(summary, dict) and "edgeship" in summary and isinstance(summary.get("files"), dict):
            return summary
    return None


def check_usable(out: Path) -> None:
    """Asked before any work, so that a wrong `out` costs no time."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        (out / ".summary.part").write_bytes(b"{}")
        (out / ".summary.part").unlink(missing_ok=True)
    except OSError as error:
        remedy = "Set out= to a folder that you can write to and that has free space."
        raise UserError(f"Cannot write results to {out}: {error.strerror}", remedy) from error
    if (out / SUMMARY).exists() and our_summary(out) is None:
        raise _in_the_way(out / SUMMARY)


def write_results(out: Path, summary: dict[str, Any], files: Files, *, link: bool = False) -> None:
    """Replace the earlier results. With `link`, large files share their disk space with the store."""
    check_usable(out)
    earlier = _files_of(out)
    wanted = {name: _hash(content) for name, content in files.items()}
    current = {name for name, content in files.items() if _holds(out / name, content, wanted[name])}
    for name in files.keys() - current - earlier.keys():
        if (out / name).is_symlink() or (out / name).exists():
            raise _in_the_way(out / name)
    _remove(out, earlier.keys() - current)
    header = {"edgeship": FORMAT}
    if missing := sorted(files.keys() - current, key=lambda name: name.endswith("manifest.json")):
        error = "The run was stopped while it wrote its results. Run it again."
        _write_summary(out, header | {"status": "failed", "error": error, "files": wanted})
        for name in missing:
            place(files[name], out / name, link=link)
    _write_summary(out, header | summary | {"files": wanted})


def clear_results(out: Path) -> None:
    if our_summary(out) is not None:
        _remove(out, {*_files_of(out), SUMMARY})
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


def _files_of(out: Path) -> dict[str, str]:
    listed = (our_summary(out) or {}).get("files", {})
    return {name: sha for name, sha in listed.items() if not (Path(name).is_absolute() or ".." in Path(name).parts)}


def _hash(content: Stored | bytes) -> str:
    return hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else content.sha256


def _holds(path: Path, content: Stored | bytes, expected: str) -> bool:
    if not path.is_file():
        return False
    return (isinstance(content, Stored) and path.samefile(content.path)) or sha256(path) == expected


def _remove(out: Path, names: set[str]) -> None:
    for name in names:
        (out / name).unlink(missing_ok=True)
    for folder in sorted({parent for name in names for parent in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):  # not empty
            (out / folder).rmdir()


def _write_summary(out: Path, summary: dict[str, Any]) -> None:
    write_json(out / ".summary.part", summary)
    (out / ".summary.part").replace(out / SUMMARY)


def _in_the_way(path: Path) -> UserError:
    return UserError(f"{path} is in the way, and edgeship did not write it", "Move it, or set out= to another folder.")
