"""One stage's stored result: the recipe that names it, and the check that it is intact."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired, TypedDict

from edgeship.files import HashOf, folder_hashes, sha256
from edgeship.results.record import RecordFile

FORMAT = 1
KEY_PATTERN = "*-" + "[0-9a-f]" * 32
DAMAGED = (OSError, ValueError, KeyError, TypeError)  # what reading a missing, cut or foreign record raises


class Recipe(TypedDict):
    """All that decides a stage's result. It holds no paths, times or host names."""

    stage: str
    code: str  # see fingerprint.py
    libraries: dict[str, str | None]  # versions; None for one that is not installed
    params: dict[str, object]
    sources: dict[str, str]  # the SHA-256 of each of the user's files
    inputs: NotRequired[dict[str, str]]  # a hash of each earlier result that it reads, once those exist


class EntryRecord(TypedDict):
    """What an entry was made from, and what it must hold to be intact."""

    format: int
    recipe: Recipe
    files: dict[str, str]


ENTRY = RecordFile[EntryRecord]("entry.json")


def digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def entry_name(recipe: Recipe) -> str:
    return f"{recipe['stage']}-{digest(recipe)[:32]}"


@dataclass(frozen=True)
class Entry:
    """One stage's stored result."""

    folder: Path
    recipe: Recipe
    files: dict[str, str]  # relative path: SHA-256

    def part(self, name: str = "") -> dict[str, str]:
        """The hashes of one file or folder of the entry, or of all of it."""
        return {file: sha for file, sha in self.files.items() if not name or f"{file}/".startswith(f"{name}/")}


def open_entry(folder: Path, hash_of: HashOf = sha256) -> Entry | None:
    """The entry in `folder`, unless it is missing or damaged."""
    try:
        record = ENTRY.read(folder)
        intact = record["format"] == FORMAT and record["files"] == folder_hashes(
            folder, but=ENTRY.name, hash_of=hash_of
        )
        return Entry(folder, record["recipe"], record["files"]) if intact and entry_name(record["recipe"]) else None
    except DAMAGED:
        return None
