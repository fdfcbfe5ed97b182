"""What a stage is. A stage's module is loaded for every command, so it imports heavy libraries inside `run`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from edgeship.errors import UserError
from edgeship.results.record import RecordFile

if TYPE_CHECKING:
    from edgeship.pipeline.config import Config


class StoredFailure(TypedDict):
    """Why a stage failed the run although its result was kept."""

    cause: str
    remedy: str


STORED_FAILURE = RecordFile[StoredFailure]("failure.json")


@dataclass(frozen=True)
class Needs:
    """All that a stage's result depends on, besides earlier stages and the modules that it imports."""

    params: Mapping[str, object] = field(default_factory=dict)  # JSON data or dataclasses; never a path
    sources: dict[str, Path] = field(default_factory=dict)  # the user's files, keyed by name and content
    libraries: tuple[str, ...] = ()  # installed distributions whose version changes the result
    modules: tuple[str, ...] = ()  # code that is loaded by name, such as a target or a user's metric
    shipped: tuple[Path, ...] = ()  # files or folders of code that are copied or run by path, such as a runner


@dataclass(frozen=True)
class Job:
    """What a stage is given when it has to compute its result."""

    config: Config
    inputs: dict[str, Path]  # the folder of each earlier stage that this one names
    sources: dict[str, Path]
    out: Path  # an empty folder; the same inputs must leave the same bytes here
    # For work that other configs need too. Takes the params that it depends on, besides the stage's code and inputs,
    # and a function that fills a folder with its result. Returns that folder, which is filled only once.
    share: Callable[[Mapping[str, object], Callable[[Path], None]], Path] | None = None

    def fail(self, error: UserError) -> None:
        """Fail the run but keep the result, so that the report can show it and a rerun need not compute it."""
        STORED_FAILURE.write(self.out, {"cause": error.cause, "remedy": error.remedy})


@dataclass(frozen=True)
class Stage:
    """A cached step. `needs` must name all that `run` depends on, or a stale result would be reused."""

    name: str
    inputs: tuple[str, ...]  # "import" is all of that stage's result, "import/float.onnx" one file or folder of it
    needs: Callable[[Config], Needs]
    run: Callable[[Job], None]
