"""Hashing and linking files, and JSON that has the same bytes for the same data."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

HashOf = Callable[[Path | str], str]  # takes text too, as making a Path costs as much as hashing a small file


def sha256(path: Path | str) -> str:
    """hashlib.file_digest would clear a large buffer first, which costs more than most of our files do."""
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        while piece := file.read(1 << 16):
            digest.update(piece)
    return digest.hexdigest()


def folder_hashes(folder: Path, *, but: str, hash_of: HashOf = sha256) -> dict[str, str]:
    """Every file's hash by its relative path, in order, but for the file that is to list them."""
    paths = {path.removeprefix(f"{folder}/"): path for path in sorted(_files_below(str(folder)))}
    return {name: hash_of(path) for name, path in paths.items() if name != but}


def _files_below(folder: str) -> Iterator[str]:
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False):
            yield from _files_below(entry.path)
        elif entry.is_file():
            yield entry.path


def link_or_copy(source: Path | str, destination: Path | str) -> None:
    try:
        os.link(source, destination)
    except OSError:  # another file system, or one without links
        shutil.copyfile(source, destination)


def cache_folder() -> Path:
    """For what all of a user's projects share, and what may be lost at any time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "edgeship"


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_json(path: Path, data: Any) -> None:
    path.write_bytes(as_json(data))


def as_json(data: Any) -> bytes:
    return json.dumps(data, indent=1, allow_nan=False).encode() + b"\n"
