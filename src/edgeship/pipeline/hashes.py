"""Remembering the hashes of files, reading which again would take a third of a cached run."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from edgeship.files import HashOf, sha256

LARGE = 1 << 20
HASH_LENGTH = 64


def remembered_hash(memory: Path, path: Path | str) -> str:
    """The file's SHA-256, read again only if it has been touched. The folder `memory` may be lost at any time."""
    status = os.stat(path)  # noqa: PTH116
    if status.st_size < LARGE:
        return sha256(path)
    note, stamp = memory / str(status.st_ino), f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} "
    with suppress(OSError, ValueError):
        if (noted := note.read_text()).startswith(stamp) and len(noted) == len(stamp) + HASH_LENGTH:
            return noted.removeprefix(stamp)
    lasting, found = is_settled(status), sha256(path)
    if lasting:
        with suppress(OSError):  # a store that we may only read
            memory.mkdir(exist_ok=True)
            note.write_text(stamp + found)
    return found


def until_touched(hash_of: Callable[[Path], str]) -> Callable[[Path], str]:
    """Remember each answer in this process, as a product or a sweep asks for the same files again and again."""

    @lru_cache(maxsize=1 << 18)
    def remembered(path: Path, inode: int, changed: int) -> str:
        return hash_of(path)

    def current(path: Path) -> str:
        status = path.stat()
        return remembered(path, status.st_ino, status.st_ctime_ns) if is_settled(status) else hash_of(path)

    return current


def once_for_all_links() -> HashOf:
    """For one pass over files that may be links to each other. Linking changes a file's ctime, so that cannot count."""
    known: dict[tuple[int, ...], str] = {}

    def hash_of(path: Path | str) -> str:
        status = os.stat(path)  # noqa: PTH116
        if (key := (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)) not in known:
            known[key] = sha256(path)
        return known[key]

    return hash_of


def is_settled(status: os.stat_result) -> bool:
    """Whether any further edit would show in the file's ctime, which no program can set back.

    One within the same tick of the file system's clock would not. Some count in whole seconds.
    """
    tick = 0.02 if status.st_ctime_ns % 10**9 else 2
    return time.time() - status.st_ctime > tick
