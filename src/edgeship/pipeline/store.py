"""The content-addressed store. An entry is a folder that appears whole, and is checked each time a command opens it."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypedDict

from edgeship.errors import UserError
from edgeship.files import folder_hashes
from edgeship.pipeline.entry import DAMAGED, ENTRY, FORMAT, KEY_PATTERN, Entry, Recipe, digest, entry_name, open_entry
from edgeship.pipeline.hashes import remembered_hash
from edgeship.results.record import RecordFile


class Pins(TypedDict, total=False):
    """The names of the entries that `collect` spares, however long ago they were used."""

    builds: dict[str, list[str]]  # those of the last good build of each model for each target and board
    points: list[str]  # those of the good points of a sweep since then
    sweep_began: int  # tells that sweep from the next


PINS = RecordFile[Pins]("pins.json")


class Store:
    def __init__(self, project: Path) -> None:
        self.project = project
        self.data = project / "data"
        self.entries = self.data / "store"
        self.temporary = self.entries / ".tmp"
        self._latest_run = self.temporary / "latest-run.lock"  # its date is when that run began
        self._checked: dict[str, Entry] = {}
        self.hash_of = partial(remembered_hash, self.temporary / "hashes")

    def find(self, recipe: Recipe) -> Entry | None:
        name = entry_name(recipe)
        entry = self._checked.get(name) or open_entry(self.entries / name, self.hash_of)
        if entry is None or entry_name(entry.recipe) != name:
            return None
        self._checked[name] = entry
        return entry

    def find_or_adopt(self, recipe: Recipe) -> Entry | None:
        """The entry, now marked as used, from the store or else from what DVC pulled."""
        if entry := self.find(recipe):
            _touch(entry.folder)
            return entry
        pulled = self.pulled(recipe)
        return self.adopt(pulled) if pulled else None

    def pulled(self, recipe: Recipe) -> Entry | None:
        """The same result as DVC put it in the workspace, after `dvc repro` or `edgeship publish` elsewhere."""
        for place in _pulled(recipe["stage"], entry_name(recipe)):
            folder = self.data / place
            with suppress(*DAMAGED):
                if digest(ENTRY.read(folder)["recipe"]) == digest(recipe) and (entry := open_entry(folder)):
                    return entry
        return None

    def keep(self, folder: Path) -> None:
        """Adopt the entry in `folder`, if it is one that the store has never held."""
        with suppress(*DAMAGED):
            known = (self.entries / entry_name(ENTRY.read(folder)["recipe"])).exists()
            if not known and (entry := open_entry(folder)):
                self.adopt(entry)

    def adopt(self, entry: Entry) -> Entry:
        """Copy an entry from elsewhere into the store."""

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
                entry = Entry(self.entries / name, recipe, folder_hashes(scratch, but=ENTRY.name, hash_of=self.hash_of))
                ENTRY.write(scratch, {"format": FORMAT, "recipe": recipe, "files": entry.files})
                shutil.rmtree(entry.folder, ignore_errors=True)  # a damaged entry
                scratch.rename(entry.folder)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
            _touch(entry.folder)
            self._checked[name] = entry
            return entry, False

    @contextmanager
    def lock(self, name: str, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
        """Hold the lock called `name`. The kernel frees it if its holder dies."""
        if not self.temporary.is_dir():
            self.temporary.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError), (self.entries / ".gitignore").open("x") as ignore:
                ignore.write("*\n")
        with (self.temporary / f"{name}.lock").open("a+") as file:
            fcntl.flock(file, mode)
            yield

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep `collect` from removing anything while the block runs."""
        with self.lock("store", fcntl.LOCK_SH):
            yield

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with self.in_use(), tempfile.TemporaryDirectory(dir=self.temporary) as folder:
            yield Path(folder)

    def begin_run(self) -> None:
        """Entries used from now on are the latest run's."""
        with self.lock("latest-run"):
            _touch(self._latest_run)

    def pin(self, builds: Mapping[str, Iterable[Entry]], *, trial: bool) -> None:
        """Keep good builds' entries from `collect`, each until the next good build of its name.

        A sweep's trials are kept together, until the next sweep or good build.
        """
        names = {build: [entry.folder.name for entry in entries] for build, entries in builds.items()}
        with suppress(OSError), self.lock("pins"):  # in a shared store the file may be a colleague's
            pins = self._pins()
            if trial:
                began = self._latest_run.stat().st_mtime_ns
                earlier_points = pins.get("points", []) if pins.get("sweep_began") == began else []
                pins["points"] = sorted(set(earlier_points).union(*names.values()))
                pins["sweep_began"] = began
            else:
                pins = Pins(builds=pins.get("builds", {}) | names)
            with self.scratch() as folder:
                PINS.write(folder, pins)
                (folder / PINS.name).replace(self.temporary / PINS.name)

    def _pins(self) -> Pins:
        with suppress(*DAMAGED):
            return PINS.read(self.temporary)
        return Pins()

    def unchecked(self, stage: str) -> Iterator[Entry]:
        """That stage's entries as their records describe them, the most recently used first, and then pulled ones."""
        stored = sorted(self.entries.glob(f"{stage}-*"), key=lambda entry: -entry.stat().st_mtime_ns)
        for folder in [*stored, *(found for place in _pulled(stage, f"{stage}-*") for found in self.data.glob(place))]:
            with suppress(*DAMAGED):
                record = ENTRY.read(folder)
                yield Entry(folder, record["recipe"], record["files"])

    def collect(self, keep_days: float, keep_latest: bool) -> tuple[int, int]:
        """Remove scratch files and entries that were not used lately. Returns the entries and the bytes freed.

        With `keep_latest`, the entries of the latest run and of the pinned builds stay, whatever their age.
        """
        cutoff = time.time() - keep_days * 86400
        if keep_latest and self._latest_run.exists():
            cutoff = min(cutoff, self._latest_run.stat().st_mtime)
        try:
            with self.lock("store", fcntl.LOCK_EX | fcntl.LOCK_NB):
                pins = self._pins() if keep_latest else Pins()
                pinned = set(pins.get("points", [])).union(*pins.get("builds", {}).values())
                # The folder is the user's `data/`, so only names of our own making are ever removed.
                unpinned = [path for path in self.entries.glob(KEY_PATTERN) if path.name not in pinned]
                old = [path for path in unpinned if path.stat().st_mtime < cutoff]
                doomed = old + [path for path in self.temporary.iterdir() if path.is_dir()]
                size = sum(file.stat().st_size for folder in doomed for file in folder.rglob("*") if file.is_file())
                for folder in doomed:
                    shutil.rmtree(folder)
                for lock in self.temporary.glob(f"{KEY_PATTERN}.lock"):
                    lock.unlink()
        except BlockingIOError:
            raise UserError("A run is using the store", "Try again when it has ended.") from None
        return len(old), size


def _pulled(stage: str, name: str) -> list[str]:
    """Where in data/ DVC may have put an entry."""
    return [f"out/{stage}", f"out/build/{name}", f"published/{name}"]


def _touch(path: Path) -> None:
    now = time.time_ns()  # the file system's own clock ticks too slowly to order two quick commands
    with suppress(OSError):  # a colleague's entry in a shared store
        os.utime(path, ns=(now, now))
