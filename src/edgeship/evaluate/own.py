"""A project's own code in the gate: a metric of one frame's outputs, or a whole task."""

import inspect
import math
import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from edgeship.errors import UserError
from edgeship.frames.frameset import Feed
from edgeship.results.evaluation import OUR_METRICS
from edgeship.results.task import Head, TaskRecord
from edgeship.tasks.base import AnyTask, Figure, Label, Score, Task
from edgeship.tasks.evidence import Evidence
from edgeship.tasks.settings import Limits

SIGNATURE = (
    "It takes the float model's outputs and ours, each a dict of arrays, and returns a number or a dict of them."
)
METHODS = ("decode", "compare", "change", "score", "class_count", "badness", "describe", "draw")
# Nothing is known of how a project's figure is spread. A few frames may all agree by chance, and then show no spread.
FEWEST_FRAMES, FEWEST_WITHOUT_SPREAD = 5, 16


@contextmanager
def _blaming(cause: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        raise UserError(f"{cause}: {error!r}", remedy) from error


def _load(key: str, reference: str) -> Any:
    with _blaming(f"{key}={reference} cannot be loaded", "Put the module in the project's folder, or install it."):
        return pkgutil.resolve_name(reference)


def _all_outputs(settled: TaskRecord, reason: str) -> Head:
    outputs = dict.fromkeys(name for head in settled["heads"] for name in head["outputs"])
    return Head(task=settled["name"], outputs=list(outputs), reason=reason)


def own_task(reference: str, settled: TaskRecord, limits: Limits, class_names: list[str]) -> AnyTask:
    """The task that `task.code` names. An error in it is reported as the project's, and not as a bug of ours."""
    kind, remedy = _load("task.code", reference), "docs/gate.md shows a task of a project's own."
    if not (isinstance(kind, type) and issubclass(kind, Task)):
        raise UserError(f"task.code={reference} is no subclass of edgeship.tasks.base.Task", remedy)
    with _blaming(f"task.code={reference} cannot be made", remedy):
        task: AnyTask = kind(_all_outputs(settled, "task.code says so"), limits, class_names)
    for method in METHODS:
        setattr(task, method, _blaming(f"task.code={reference} failed in {method}", remedy)(getattr(task, method)))
    score = task.score
    setattr(task, "score", lambda evidence: _unproven_by_few(score(evidence), evidence))  # noqa: B010
    return task


def _unproven_by_few(score: Score, evidence: Evidence[Any]) -> Score:
    def bounded(figure: Figure) -> Figure:
        value, low, _ = figure.interval
        if evidence.independent >= (FEWEST_WITHOUT_SPREAD if math.isclose(low, value) else FEWEST_FRAMES):
            return figure
        return replace(figure, interval=figure.interval._replace(low=-math.inf))

    return Score(list(map(bounded, score.figures)), score.metrics)


class Metric(Task[Feed, None]):
    """`function(expected, actual)` gives a number, or numbers by name. With a parameter `label` it gets that too."""

    def __init__(self, reference: str, least: float | None, settled: TaskRecord, limits: Limits) -> None:
        super().__init__(_all_outputs(settled, "evaluate.metric says so"), limits, [])
        self.reference, self.least = reference, least
        self.function = _load("evaluate.metric", reference)
        with _blaming(f"evaluate.metric={reference} is no function", SIGNATURE):
            self.takes_label = "label" in inspect.signature(self.function).parameters
        self.values: dict[str, dict[int, float]] = {}  # by the frame's place in the evaluation
        self.measured: set[str] = set()  # the names whose values are more than True or False
        self.frames = 0

    def add(self, expected: Feed, actual: Feed, label: Label | None, frame: str) -> None:
        """A result of None leaves the frame out."""
        with _blaming(f"evaluate.metric={self.reference} failed on {frame}", SIGNATURE):
            copies = ({name: each.copy() for name, each in feed.items()} for feed in (expected, actual))
            result = self.function(*copies, **({"label": label} if self.takes_label else {}))
            named = result if isinstance(result, Mapping) else {self.reference.partition(":")[2]: result}
            numbers = {str(name): float(value) for name, value in named.items() if value is not None}
            yes_or_no = {str(name) for name, value in named.items() if np.asarray(value).dtype == bool}
        for name, value in numbers.items():
            if not math.isfinite(value):
                raise UserError(f"evaluate.metric gave {value} on {frame}", "Return None to leave a frame out.")
            key = f"own_{name}" if name in OUR_METRICS else name
            self.values.setdefault(key, {})[self.frames] = value
            if name not in yes_or_no:
                self.measured.add(key)
        self.frames += 1

    def means(self) -> dict[str, float]:
        if not self.values:
            raise UserError(f"evaluate.metric={self.reference} gave no number on any frame", SIGNATURE)
        return {name: float(f"{math.fsum(each.values()) / len(each):.6g}") for name, each in self.values.items()}

    def score_of(self, groups: list[int]) -> Score:
        """Of several numbers, the first is the one that is gated."""
        name = next(iter(self.means()))
        if self.least is None:
            return Score([])
        values = list(self.values[name].values())
        evidence = Evidence(values, [groups[frame] for frame in self.values[name]])
        mean = evidence.mean(values)
        # A few frames that all say yes have no spread, yet prove little.
        if name not in self.measured or set(values) == {0, 1}:
            mean = evidence.share(mean.value)
        return _unproven_by_few(Score([Figure(name, f"the metric '{name}'", mean, self.least, "number")]), evidence)
