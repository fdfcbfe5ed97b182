"""Hashing and linking files, and JSON that has the same bytes for the same data."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any


def sha256(path: Path) -> str:
    """hashlib.file_digest would clear a large buffer first, which costs more than most of our files do."""
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while piece := file.read(1 << 16):
            digest.update(piece)
    return digest.hexdigest()


def folder_hashes(folder: Path, *, but: str, hash_of: Callable[[Path], str] = sha256) -> dict[str, str]:
    """Every file's hash by its relative path, in order, but for the file that is to list them."""
    top = f"{folder}/"  # as text, since rglob and relative_to take longer than the hashing
    names = (f"{parent}/{name}" for parent, _, files in os.walk(folder) for name in files)
    paths = {name.removeprefix(top): Path(name) for name in sorted(names)}
    return {name: hash_of(path) for name, path in paths.items() if name != but and path.is_file()}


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
    path.write_bytes(json.dumps(data, indent=1, allow_nan=False).encode() + b"\n")
