"""Whether our model does its task as well as the float model. docs/gate.md gives the rules and their basis."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from edgeship.errors import UserError
from edgeship.evaluate.settings import Thresholds
from edgeship.evaluate.verdict import Judged, TaskReading, Verdict
from edgeship.frames.frameset import Feed
from edgeship.results.frames import LabelKind
from edgeship.results.task import Head, TaskRecord
from edgeship.tasks.base import AnyTask, Figure, Label, Score
from edgeship.tasks.catalogue import task_for
from edgeship.tasks.classification import MultiLabelLogits
from edgeship.tasks.evidence import RISK, Evidence, Interval
from edgeship.tasks.minorities import LOST, VARIES
from edgeship.tasks.parts import OutputErrors
from edgeship.tasks.regression import SignalToNoise
from edgeship.tasks.residual import OwnChange
from edgeship.tasks.settling import SAMPLES, frames_in, settle

MEASURED_FRAMES = 16  # on which the raw error of every output is measured, for the report and the device's tolerance


class Comparison:
    """Compares two models' outputs a frame at a time, and keeps only each task's small tally of a frame."""

    def __init__(
        self,
        task: TaskRecord,
        limits: Thresholds,
        class_names: list[str] | None = None,
        labels: LabelKind | None = None,
        own: AnyTask | None = None,
    ) -> None:
        self.labels = labels
        heads = [] if own else _left_by_labels(task["heads"], limits, labels)
        tasks = [(task_for(head, limits, class_names or []), head["task"]) for head in heads]
        self.readings = [TaskReading(each, name, tuple(each.head["outputs"])) for each, name in tasks]
        if labels == "classes":  # logits may then be meant for a sigmoid; the labels will show whether they are
            self.readings += [
                TaskReading(MultiLabelLogits(head, limits, class_names or []), head["task"], tuple(head["outputs"]))
                for head in heads
                if head["task"] == "classification" and head["scores"] == "logits" and head["axis"] is not None
            ]
        if own:
            self.readings.append(TaskReading(own, type(own).__name__, ()))
        for name, head in {head["outputs"][0]: head for head in heads if "change_power" in head}.items():
            self.readings.append(TaskReading(OwnChange(head, limits, []), "any", (name, "change")))
        if limits.min_sqnr_db is not None:
            self.readings += _held_to_sqnr(task, heads, limits)
        self.groups: list[int] = []
        self.errors: dict[str, OutputErrors] = {}
        self.broken: dict[str, int] = {}
        self._first: tuple[Feed, Feed] = {}, {}
        self._float_varies: set[str] = set()
        self._ours_varies: set[str] = set()

    def add(
        self, expected: Feed, actual: Feed, label: Label | None = None, group: int | None = None
    ) -> tuple[float, TaskReading]:
        """Returns how bad this frame is, and by which reading."""
        actual = {name: self._sound(name, values, actual.get(name)) for name, values in expected.items()}
        if len(self.groups) < MEASURED_FRAMES:
            self.errors = self.errors or {name: OutputErrors(values) for name, values in expected.items()}
            for name, errors in self.errors.items():
                errors.add(expected[name], actual[name])
        self._note_variation(expected, actual)
        self.groups.append(len(self.groups) if group is None else group)
        badness: dict[tuple[str, ...], tuple[float, TaskReading]] = {}
        highest = label.truth.highest_class if label else None
        for reading in self.readings:
            task = reading.task
            if highest is not None and self._is_too_short(reading, expected, highest):
                reading.fits_labels = False
            takes_label = reading.fits_labels and self.labels in task.labels
            reading.add(task.decode(expected), task.decode(actual), label if takes_label else None)
            badness.setdefault(reading.subject, (task.badness(reading.tallies[-1]), reading))
        return max(badness.values(), key=lambda pair: pair[0])

    def _is_too_short(self, reading: TaskReading, outputs: Feed, index: int) -> bool:
        """Whether a label's class is beyond this output and within another, whose labels these must then be."""
        counts = [each.task.class_count(outputs) or 2 for each in self.readings]
        return (reading.task.class_count(outputs) or 2) <= index < max(counts) and not _gives_indices(reading)

    def _note_variation(self, expected: Feed, actual: Feed) -> None:
        if not self.groups:
            self._first = deepcopy((expected, actual))
        for name in expected.keys() - self._ours_varies:
            wanted, got = self._first[0][name].astype(np.float64), self._first[1][name]
            if np.abs(expected[name] - wanted).max() > VARIES * np.abs(wanted).max():
                self._float_varies.add(name)
            if not np.array_equal(actual[name], got):
                self._ours_varies.add(name)

    def _is_frozen(self, reading: TaskReading) -> bool:
        """Whether ours gives every frame the same values, where the float model does not."""
        outputs = reading.task.head["outputs"]
        return self._ours_varies.isdisjoint(outputs) and not self._float_varies.isdisjoint(outputs)

    def _sound(self, name: str, expected: np.ndarray, actual: np.ndarray | None) -> np.ndarray:
        if not np.isfinite(expected).all():
            raise UserError(
                f"The float model itself gives NaN or infinity in output '{name}'",
                "Check that the frames are preprocessed as in training.",
            )
        if actual is None or actual.shape != expected.shape:
            raise UserError(
                f"The compiled model does not give output '{name}' the shape {list(expected.shape)} on every frame",
                "Cut the model before the layer that decides its size, with model.outputs.",
            )
        if np.isfinite(actual).all():
            return actual
        self.broken[name] = self.broken.get(name, 0) + 1
        return np.nan_to_num(actual, posinf=0, neginf=0)

    def verdict(self, risk: float = RISK, *, same_arithmetic: bool = False) -> Verdict:
        """With `same_arithmetic`, ours is the float model on another runtime, and no frame could tell them apart."""
        if not self.groups:
            raise ValueError("No frames were compared")
        judged = [each.judged(self.groups, risk) for each in self.readings]
        judged = [each if each.reading.fits_labels else _without_labels(each) for each in judged]
        # Of several outputs that could be meant, the labels belong to the one that gets most of them right.
        best = max((each.float_metric for each in judged if each.float_metric is not None), default=None)
        judged = [each if each.float_metric in (None, best) else _without_labels(each) for each in judged]
        labelled = {each.reading.subject for each in judged if each.float_metric is not None}
        judged = [each for each in judged if each.float_metric is not None or each.reading.subject not in labelled]
        judged = [_ignoring_its_input(each) if self._is_frozen(each.reading) else each for each in judged]
        if same_arithmetic:
            judged = list(map(_without_doubt, judged))
        independent = Evidence(self.groups, self.groups).independent
        return Verdict(judged, self.errors, dict(self.broken), len(self.groups), independent)


def judge(
    expected: Iterable[Feed], actual: Iterable[Feed], limits: Thresholds | None = None, task: TaskRecord | None = None
) -> Verdict:
    """The verdict on two models' outputs, without labels. If no task is given, the first outputs settle it."""
    limits, expected = limits or Thresholds(), iter(expected)
    first = list(islice(expected, SAMPLES))
    task = task or settle(first, kinds=limits.kinds)
    comparison = Comparison(task, limits)
    for wanted, got in zip(chain(first, expected), actual, strict=True):
        for pair in zip(frames_in(wanted, task["batch"]), frames_in(got, task["batch"])):
            comparison.add(*pair)
    return comparison.verdict()


def _left_by_labels(heads: list[Head], limits: Thresholds, labels: LabelKind | None) -> list[Head]:
    """Labels that came with the held-out frames alone decide between rival readings."""
    fitting = [head for head in heads if labels in task_for(head, limits, []).labels]
    if len(fitting) > 1:  # only the scores will show which output they belong to
        return heads
    return [head for head in heads if head in fitting or all(head["outputs"] != each["outputs"] for each in fitting)]


def _held_to_sqnr(task: TaskRecord, heads: list[Head], limits: Thresholds) -> Iterator[TaskReading]:
    """A limit that the user set holds for every output of numbers, whatever its task."""
    numbers = (name for head in task["heads"] if head.get("scores") != "indices" for name in head["outputs"])
    for name in dict.fromkeys(numbers):
        if [head["task"] for head in heads if name in head["outputs"]] != ["regression"]:
            head = Head(task="regression", outputs=[name], reason="evaluate.min_sqnr_db is set")
            yield TaskReading(SignalToNoise(head, limits, []), "any", (name, "SQNR"))


def _without_labels(judged: Judged) -> Judged:
    figures = [figure for figure in judged.score.figures if figure.float_model is None and not figure.remedy]
    return Judged(judged.reading, Score(figures))


def _gives_indices(reading: TaskReading) -> bool:
    return reading.task.head.get("scores") == "indices"


def _ignoring_its_input(judged: Judged) -> Judged:
    """The plainest lost change, which can be seen whatever the task."""
    others = Judged(judged.reading, Score([each for each in judged.score.figures if each.name != "changes_followed"]))
    if others.verdict == "failed" or _gives_indices(judged.reading):
        return judged
    note = "as it has the same values on every frame"
    frozen = Figure("changes_followed", "the share of its variation that is kept", Interval(0, 0, 0), LOST, note=note)
    return Judged(judged.reading, Score([*others.score.figures, frozen], judged.score.metrics))


def _without_doubt(judged: Judged) -> Judged:
    """Only what the labels say of the float model itself still depends on the frames."""
    figures = [
        figure if figure.remedy else replace(figure, interval=Interval(*[figure.interval.value] * 3))
        for figure in judged.score.figures
    ]
    same = Figure("identical", "the share of frames with the float model's outputs", Interval(1, 1, 1), 1)
    return Judged(judged.reading, Score(figures or [same], judged.score.metrics))
