"""Remembering the hashes of the store's large files, reading which would take a third of a cached run."""

import os
import time
from contextlib import suppress
from pathlib import Path

from edgeship.files import sha256

LARGE = 1 << 20
HASH_LENGTH = 64


def remembered_hash(memory: Path, path: Path) -> str:
    """The file's SHA-256, read again only if it has been touched. The folder `memory` may be lost at any time."""
    status = path.stat()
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


def is_settled(status: os.stat_result) -> bool:
    """Whether any further edit would show in the file's ctime, which no program can set back.

    One within the same tick of the file system's clock would not. Some count in whole seconds.
    """
    tick = 0.02 if status.st_ctime_ns % 10**9 else 2
    return time.time() - status.st_ctime > tick
