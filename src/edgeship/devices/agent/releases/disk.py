"""The few things that the release store does to a device's files, and how the agent does them where it runs."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import shutil
import time
from pathlib import Path, PurePath
from typing import Callable, Iterable, Protocol

from edgeship.devices.agent.protocol import CHUNK, ConnectionLost


class Disk(Protocol):
    """A failure is an OSError."""

    def read(self, path: PurePath, start: int = 0, most: int | None = None) -> bytes | None:
        """None if there is no such file. `start` is a multiple of `most`."""

    def names(self, folder: PurePath) -> list[str]:
        """What a folder holds, if there is one, the oldest first."""

    def destination(self, link: PurePath) -> str | None:
        """Where a link points: None if nothing is there, and "" if that is no link."""

    def hashes(self, paths: list[PurePath]) -> list[str | None]:
        """Each file's SHA-256, or None if it cannot be read."""

    def size(self, paths: list[PurePath]) -> int: ...

    def modified(self, path: PurePath) -> float: ...

    def free_bytes(self, folder: PurePath) -> int | None:
        """On the file system that holds, or would hold, the folder. None where there is no telling."""

    def make_folders(self, *folders: PurePath) -> None: ...

    def write(self, path: PurePath, size: int, chunks: Iterable[bytes]) -> None:
        """Write a file, with its folder, and wait until it is on the disk, because boards lose power."""

    def rename(self, old: PurePath, new: PurePath) -> None: ...

    def relink(self, link: PurePath, destination: str, spare: PurePath) -> None:
        """Make a link of the same name in the folder `spare`, and rename it into place."""

    def remove(self, *paths: PurePath) -> None:
        """Files, links or whole folders, if they are there."""

    def sync(self, *folders: PurePath) -> None:
        """Wait until the renames in these folders are on the disk."""

    def try_lock(self, path: PurePath) -> bool:
        """Take the lock if it is free. It lasts as long as this conversation, however that ends."""

    def run(self, script: str, seconds: float) -> str:
        """What a shell script prints. It runs to its end, within `seconds`, even if the host has gone."""


def damaged_files(disk: Disk, folder: PurePath, hashes: dict[str, str]) -> list[str]:
    """The names of the files that are missing or do not match their hashes."""
    found = disk.hashes([folder / name for name in hashes])
    return [name for name, digest in zip(hashes, found) if digest != hashes[name]]


class OwnDisk:
    """The files of the machine that this process runs on. `heartbeat` is called while a script runs."""

    def __init__(self, heartbeat: Callable[[], None] = lambda: None) -> None:
        self.heartbeat = heartbeat
        self.lock: int | None = None

    def read(self, path: PurePath, start: int = 0, most: int | None = None) -> bytes | None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), Path(path).open("rb") as file:
            file.seek(start)
            return file.read(most)
        return None

    def names(self, folder: PurePath) -> list[str]:
        dates = {}
        for name in os.listdir(folder) if Path(folder).is_dir() else []:  # noqa: PTH208  (thousands of records)
            with contextlib.suppress(FileNotFoundError):  # a listing takes no lock
                dates[name] = os.lstat(f"{folder}/{name}").st_mtime_ns
        return sorted(dates, key=dates.__getitem__)

    def destination(self, link: PurePath) -> str | None:
        return os.readlink(link) if Path(link).is_symlink() else "" if os.path.lexists(link) else None

    def hashes(self, paths: list[PurePath]) -> list[str | None]:
        return [_sha256(Path(path)) for path in paths]

    def size(self, paths: list[PurePath]) -> int:
        return sum(Path(path).stat().st_size for path in paths)

    def modified(self, path: PurePath) -> float:
        return Path(path).stat().st_mtime

    def free_bytes(self, folder: PurePath) -> int:
        disk = os.statvfs(next(path for path in (folder, *folder.parents) if Path(path).exists()))
        return disk.f_bavail * disk.f_frsize

    def make_folders(self, *folders: PurePath) -> None:
        for folder in folders:
            Path(folder).mkdir(parents=True, exist_ok=True)

    def write(self, path: PurePath, size: int, chunks: Iterable[bytes]) -> None:
        self.make_folders(path.parent)
        with Path(path).open("wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())

    def rename(self, old: PurePath, new: PurePath) -> None:
        Path(old).replace(new)

    def relink(self, link: PurePath, destination: str, spare: PurePath) -> None:
        draft = Path(spare / link.name)
        draft.unlink(missing_ok=True)
        draft.symlink_to(destination)
        draft.replace(link)

    def remove(self, *paths: PurePath) -> None:
        for path in map(Path, paths):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)

    def sync(self, *folders: PurePath) -> None:
        for folder in folders:
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def try_lock(self, path: PurePath) -> bool:
        if self.lock is None:
            self.make_folders(path.parent)
            self.lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def run(self, script: str, seconds: float) -> str:
        import subprocess

        # The lock is its input, so that it holds the lock even if this process is killed.
        with subprocess.Popen(
            script, shell=True, stdin=self.lock, stdout=subprocess.PIPE, start_new_session=True
        ) as shell:
            while shell.poll() is None:
                with contextlib.suppress(ConnectionLost):
                    self.heartbeat()
                time.sleep(0.01)
            return shell.communicate()[0].decode(errors="replace")


def _sha256(path: Path) -> str | None:
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while chunk := file.read(CHUNK):
                digest.update(chunk)
    except OSError:
        return None
    return digest.hexdigest()
