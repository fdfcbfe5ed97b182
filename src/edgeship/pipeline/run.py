"""One config on its way through the stages. Every entry point advances its runs with `walk`."""

import errno
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from edgeship import memory
from edgeship.errors import UserError
from edgeship.pipeline.config import Config
from edgeship.pipeline.entry import Entry, entry_name
from edgeship.pipeline.stage import STORED_FAILURE, Needs, Stage
from edgeship.pipeline.work import Done, Work, prepare
from edgeship.results.device import Deployment
from edgeship.results.record import RecordFile
from edgeship.results.summary import StageSummary

T = TypeVar("T")
Pending = Callable[[], Done]  # waits for the result
Executor = Callable[[Work], Pending]
Step = Callable[[], None] | None  # told each time that all runs have advanced by a stage


@dataclass
class Run:
    """A config, the stages that it is to go through, and what has come of them so far."""

    config: Config
    overrides: list[str]
    plan: list[Stage]  # the cached stages that it goes through
    trial: bool = False  # verify on the device, but leave its live release alone
    verb: str = "run"  # of the command that reproduces it
    demo: bool = False
    point: int | None = None  # its number in a sweep
    board: str | None = None  # the kind of board, in a product
    flow_run: str | None = None  # the id of its Prefect flow run
    needs: dict[str, Needs] = field(default_factory=dict)
    entries: dict[str, Entry] = field(default_factory=dict)
    stages: dict[str, StageSummary] = field(default_factory=dict)
    devices: list[Deployment] = field(default_factory=list)
    outdone: set[str] = field(default_factory=set)  # the live bundles that it was found fit to replace
    failed_stage: str | None = None
    error: UserError | None = None
    trace: str | None = None  # of an error that is our bug

    @property
    def name(self) -> str:
        """The model's: model.name, or else its file's."""
        return self.config.model.name or Path(self.config.model.path or "demo").stem

    @property
    def labels(self) -> dict[str, str]:
        """What tells this run from others."""
        known = {"model": self.name, "target": self.config.target.name, "board": self.board, "point": self.point}
        return {key: str(value) for key, value in known.items() if value is not None}

    @property
    def identity(self) -> str:
        """The same for every version of one build."""
        return " ".join(self.labels.values())

    @contextmanager
    def attempting(self, stage: str) -> Iterator[None]:
        """Record an error in the block as the run's failure at `stage`, and do not raise it."""
        try:
            yield
        except (Exception, SystemExit) as error:  # a plug-in's sys.exit(0) would pass for the run's success
            self.failed_stage, self.error = stage, explained(error, stage)
            if isinstance(self.error, Bug):
                self.trace = "".join(traceback.format_exception(error))

    def accept(self, stage: str, done: Done, *, shared: bool = False) -> None:
        """Take a stage's result, which is `shared` if another run of the same walk computed it."""
        self.entries[stage] = done.entry
        seconds = 0.0 if shared else round(done.seconds, 3)
        self.stages[stage] = {"cached": done.cached or shared, "seconds": seconds, "entry": done.entry.folder.name}
        if error := kept_failure(done.entry):
            raise error

    def read(self, stage: str, record: RecordFile[T]) -> T | None:
        """One of a stage's records, or None if the run did not get that far."""
        entry = self.entries.get(stage)
        return record.find(entry.folder) if entry else None


class Bug(UserError):
    """An error that we did not foresee."""


def kept_failure(entry: Entry) -> UserError | None:
    """The error of a stage that stored its result and failed, as the gate does."""
    failure = STORED_FAILURE.find(entry.folder)
    return UserError(failure["cause"], failure["remedy"]) if failure else None


def explained(error: BaseException, doing: str) -> UserError:
    """Any error as a cause and a remedy."""
    if memory.exhausted(error):
        return memory.out_of_memory(doing)
    if isinstance(error, UserError):
        return error
    if isinstance(error, SystemExit):
        cause = f"Code that {doing} uses called sys.exit({error.code!r})"
        return UserError(cause, "Look in your own modules and in the target's package, and raise an error instead.")
    if isinstance(error, TimeoutError):
        return UserError(f"The {doing} stage passed its time limit", "Raise flow.time_limit_seconds.")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return UserError(f"No space left to write {error.filename or doing}", "Free some; `edgeship gc` may help.")
    if isinstance(error, OSError) and error.filename and error.errno != errno.ENOENT:
        return UserError(f"Cannot use {error.filename}: {error.strerror}", "Work in a folder that you can write to.")
    remedy = "This is a bug in edgeship; please report it with the traceback in summary.json."
    return Bug(f"{doing} stopped on {type(error).__name__}: {error}", remedy)


def walk(runs: list[Run], start: Executor, advanced: Step = None) -> None:
    """Advance all runs a stage at a time. Work that several of them need is started once."""
    for run in runs:  # a missing file or tool is reported now, and not after minutes of work
        for stage in run.plan:
            if run.error is None:
                with run.attempting(stage.name):
                    run.needs[stage.name] = stage.needs(run.config)
    for step in range(max((len(run.plan) for run in runs), default=0)):
        started: list[tuple[Pending, list[Run]]] = []
        for work, sharing in _distinct_work(runs, step):
            with attempting_together(sharing, work.stage.name):
                started.append((start(work), sharing))
        for pending, sharing in started:
            with attempting_together(sharing, name := sharing[0].plan[step].name):
                done = pending()
                for run in sharing:
                    with run.attempting(name):
                        run.accept(name, done, shared=run is not sharing[0])
        if advanced:
            advanced()


def _distinct_work(runs: list[Run], step: int) -> list[tuple[Work, list[Run]]]:
    """What the runs need at this step of their plans, each with the runs that need it."""
    distinct: dict[str, tuple[Work, list[Run]]] = {}
    for run in runs:
        if run.error is None and step < len(run.plan):
            with run.attempting((stage := run.plan[step]).name):
                work = prepare(stage, run.config, run.needs[stage.name], run.entries)
                distinct.setdefault(entry_name(work.recipe), (work, []))[1].append(run)
    return [
        (replace(work, labels=tuple(run.labels for run in sharing)), sharing) for work, sharing in distinct.values()
    ]


@contextmanager
def attempting_together(runs: list[Run], stage: str) -> Iterator[None]:
    """Record an error in the block as the failure of all these runs."""
    first, *others = runs
    completed = False
    with first.attempting(stage):
        yield
        completed = True
    for run in [] if completed else others:
        run.failed_stage, run.error, run.trace = first.failed_stage, first.error, first.trace
