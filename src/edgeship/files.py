"""Hashing, and JSON that has the same bytes for the same data."""

import hashlib
import json
from pathlib import Path
from typing import Any


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_json(path: Path, data: Any) -> None:
    path.write_bytes(json.dumps(data, indent=1, allow_nan=False).encode() + b"\n")
