"""The scratch folder in which a vendor's tool runs, and the log that the tool leaves there."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from edgeship.targets.toolchain import worker
from edgeship.targets.toolchain.copies import copy_modules

LONGEST_QUOTE = 300


def quotable(line: str) -> str:
    """A line of a tool's log, without the characters that would steer a terminal."""
    return line if line.isprintable() else "".join(filter(str.isprintable, line))


@dataclass(frozen=True)
class Workspace:
    """One folder with all that a tool reads and writes, so that a container needs only that mounted."""

    folder: Path

    @property
    def log(self) -> Path:
        """Both output streams of the latest run."""
        return self.folder / "tool.log"

    def copy_in(self, source: Path) -> None:
        """Copies a file or a folder here under its own name. The copy is writable, even if the store's file is not."""
        if source.is_dir():
            shutil.copytree(source, self.folder / source.name, copy_function=shutil.copyfile)
        else:
            shutil.copyfile(source, self.folder / source.name)

    def finished(self) -> bool:
        """Whether the latest task returned. How its process then exits proves nothing either way."""
        with self.log.open(errors="replace") as log:
            return any(line.rstrip() == worker.DONE for line in log)

    def answer(self) -> Any:
        """What the latest task returned, if it finished."""
        return json.loads((self.folder / worker.ANSWER).read_text())

    def last_words(self) -> str:
        """The last line of the log, made fit for an error message."""
        lines = self.log.read_text(errors="replace").strip().splitlines()
        return quotable(lines[-1][:LONGEST_QUOTE]) if lines else "it printed nothing"

    def keep_log(self, destination: Path) -> None:
        """Saves the log without this folder's path, which differs from run to run."""
        destination.write_bytes(self.log.read_bytes().replace(bytes(self.folder), b"."))


@contextlib.contextmanager
def workspace(modules: Iterable[ModuleType] = ()) -> Iterator[Workspace]:
    """A new workspace, which is removed afterwards. A task that runs in it can import `modules`."""
    with tempfile.TemporaryDirectory(prefix="edgeship-tool-", ignore_cleanup_errors=True) as name:
        work = Workspace(Path(name).resolve())
        work.copy_in(Path(worker.__file__))
        copy_modules(modules, work.folder)
        yield work
