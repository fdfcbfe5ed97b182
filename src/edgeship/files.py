"""Hashing, and JSON that has the same bytes for the same data."""

import hashlib
import json
from pathlib import Path
from typing import Any


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def folder_hashes(folder: Path, *, but: str) -> dict[str, str]:
    """Every file's hash by its relative path, in order, but for the file that is to list them."""
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    return {name: sha256(files[name]) for name in sorted(files) if name != but}


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_json(path: Path, data: Any) -> None:
    path.write_bytes(json.dumps(data, indent=1, allow_nan=False).encode() + b"\n")
