"""The content-addressed store. An entry is a folder that appears whole, and is checked each time a command opens it."""

import fcntl
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeship.errors import UserError
from edgeship.files import folder_hashes, read_json, write_json

FORMAT = 1
RECORD = "entry.json"
Recipe = dict[str, Any]  # all that decides a stage's result; no paths, times or host names


def digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def entry_name(recipe: Recipe) -> str:
    return f"{recipe['stage']}-{digest(recipe)[:32]}"


@dataclass(frozen=True)
class Entry:
    folder: Path
    recipe: Recipe
    files: dict[str, str]  # relative path: SHA-256

    def part(self, name: str = "") -> dict[str, str]:
        """The hashes of one file or folder of the entry, or of all of it."""
        return {file: sha for file, sha in self.files.items() if not name or f"{file}/".startswith(f"{name}/")}


def open_entry(folder: Path) -> Entry | None:
    """The entry in `folder`, unless it is missing or damaged."""
    try:
        record = read_json(folder / RECORD)
        intact = record["format"] == FORMAT and record["files"] == folder_hashes(folder, but=RECORD)
        return Entry(folder, record["recipe"], record["files"]) if intact and entry_name(record["recipe"]) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def link_or_copy(source: Path | str, destination: Path | str) -> None:
    try:
        os.link(source, destination)
    except OSError:  # another file system, or one without links
        shutil.copyfile(source, destination)


class Store:
    def __init__(self, project: Path) -> None:
        self.project = project
        self.data = project / "data"
        self.entries = self.data / "store"
        self.temporary = self.entries / ".tmp"
        self._checked: dict[str, Entry] = {}

    def find(self, recipe: Recipe) -> Entry | None:
        name = entry_name(recipe)
        entry = self._checked.get(name) or open_entry(self.entries / name)
        if entry is None or entry_name(entry.recipe) != name:
            return None
        self._checked[name] = entry
        return entry

    def find_or_adopt(self, recipe: Recipe) -> Entry | None:
        if entry := self.find(recipe):
            _touch(entry.folder)
            return entry
        pulled = self.pulled(recipe)
        return self.adopt(pulled) if pulled else None

    def pulled(self, recipe: Recipe) -> Entry | None:
        """The same result as DVC put it in the workspace, after `dvc repro` or `edgeship publish` elsewhere."""
        for folder in (self.data / "out" / recipe["stage"], self.data / "published" / entry_name(recipe)):
            with suppress(OSError, ValueError, KeyError, TypeError):
                if digest(read_json(folder / RECORD)["recipe"]) == digest(recipe) and (entry := open_entry(folder)):
                    return entry
        return None

    def keep(self, folder: Path) -> None:
        """Adopt the entry in `folder`, if it is one that the store has never held."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            known = (self.entries / entry_name(read_json(folder / RECORD)["recipe"])).exists()
            if not known and (entry := open_entry(folder)):
                self.adopt(entry)

    def adopt(self, entry: Entry) -> Entry:
        def copy(out: Path) -> None:
            shutil.copytree(entry.folder, out, dirs_exist_ok=True, copy_function=shutil.copyfile)

        return self.ensure(entry.recipe, copy)[0]

    def ensure(self, recipe: Recipe, compute: Callable[[Path], None]) -> tuple[Entry, bool]:
        """The entry, and whether it was there already. Of several processes that ask at once, one computes it."""
        name = entry_name(recipe)
        with self.lock(name):
            if entry := self.find(recipe):
                return entry, True
            scratch = self.temporary / name
            shutil.rmtree(scratch, ignore_errors=True)  # what a killed run left
            scratch.mkdir()
            try:
                compute(scratch)
                entry = Entry(self.entries / name, recipe, folder_hashes(scratch, but=RECORD))
                write_json(scratch / RECORD, {"format": FORMAT, "recipe": recipe, "files": entry.files})
                shutil.rmtree(entry.folder, ignore_errors=True)  # a damaged entry
                scratch.rename(entry.folder)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
            _touch(entry.folder)
            self._checked[name] = entry
            return entry, False

    @contextmanager
    def lock(self, name: str, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
        """The kernel frees it when its holder dies."""
        if not self.temporary.is_dir():
            self.temporary.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError), (self.entries / ".gitignore").open("x") as ignore:
                ignore.write("*\n")
        with (self.temporary / f"{name}.lock").open("a+") as file:
            fcntl.flock(file, mode)
            yield

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps `collect` away."""
        with self.lock("store", fcntl.LOCK_SH):
            yield

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with self.in_use(), tempfile.TemporaryDirectory(dir=self.temporary) as folder:
            yield Path(folder)

    def begin_run(self) -> None:
        """Entries used from now on are the latest run's."""
        with self.lock("latest-run"):
            _touch(self.temporary / "latest-run.lock")

    def last_used(self, stage: str) -> Recipe | None:
        folder = max(self.entries.glob(f"{stage}-*"), key=lambda entry: entry.stat().st_mtime_ns, default=None)
        with suppress(OSError, ValueError, KeyError, TypeError):
            return read_json(folder / RECORD)["recipe"] if folder else None
        return None

    def collect(self, keep_days: float, keep_latest: bool) -> tuple[int, int]:
        """Remove scratch files and entries that were not used lately. Returns the entries and the bytes freed."""
        marker = self.temporary / "latest-run.lock"
        cutoff = time.time() - keep_days * 86400
        if keep_latest and marker.exists():
            cutoff = min(cutoff, marker.stat().st_mtime)
        try:
            with self.lock("store", fcntl.LOCK_EX | fcntl.LOCK_NB):
                # The folder is the user's `data/`, so only names of our own making are ever removed.
                old = [path for path in self.entries.glob("*-" + "[0-9a-f]" * 32) if path.stat().st_mtime < cutoff]
                doomed = old + [path for path in self.temporary.iterdir() if path.is_dir()]
                size = sum(file.stat().st_size for folder in doomed for file in folder.rglob("*") if file.is_file())
                for folder in doomed:
                    shutil.rmtree(folder)
                for lock in self.temporary.glob("*-" + "[0-9a-f]" * 32 + ".lock"):
                    lock.unlink()
        except BlockingIOError:
            raise UserError("A run is using the store", "Try again when it has ended.") from None
        return len(old), size


def _touch(path: Path) -> None:
    now = time.time_ns()  # the file system's own clock ticks too slowly to order two quick commands
    with suppress(OSError):  # a colleague's entry in a shared store
        os.utime(path, ns=(now, now))
