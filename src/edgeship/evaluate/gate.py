"""Whether our model does its task as well as the float model. docs/gate.md gives the rules and their basis."""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import chain, islice

import numpy as np

from edgeship.errors import UserError
from edgeship.evaluate.checks import as_check, margin_db, more_frames, verdict_of
from edgeship.evaluate.settings import Thresholds
from edgeship.frames.frameset import Feed
from edgeship.results.evaluation import GateCheck, Metrics, VerdictName
from edgeship.results.frames import LabelKind
from edgeship.results.task import Head, TaskRecord
from edgeship.tasks.base import AnyTask, Change, Figure, Label, Score, Task
from edgeship.tasks.catalogue import task_for
from edgeship.tasks.classification import MultiLabelLogits
from edgeship.tasks.evidence import RISK, Evidence, Interval
from edgeship.tasks.minorities import LOST, VARIES, lost_change
from edgeship.tasks.parts import OutputErrors
from edgeship.tasks.regression import SignalToNoise
from edgeship.tasks.settling import SAMPLES, frames_in, settle

MEASURED_FRAMES = 16  # on which the raw error of every output is measured, for the report and the device's tolerance


@dataclass
class TaskReading:
    """A task at work on some outputs. Those with one `subject` are rivals."""

    task: AnyTask
    name: str
    subject: tuple[str, ...]
    tallies: list[object] = field(default_factory=list)
    fits_labels: bool = True
    changes: dict[int, Change] = field(default_factory=dict)  # by the frame's place in the evaluation
    _earlier: tuple[object, object] | None = None  # both answers, when the float model's last changed

    def add(self, expected: object, actual: object, label: Label | None) -> None:
        """Takes both models' decoded answers."""
        change = self._earlier and self.task.change((self._earlier[0], expected), (self._earlier[1], actual))
        if change:
            self.changes[len(self.tallies)] = change
        if change or (self._earlier is None and type(self.task).change is not Task.change):
            self._earlier = deepcopy((expected, actual))  # a runtime may write the next frame into the same arrays
        self.tallies.append(self.task.compare(expected, actual, label))

    def judged(self, groups: Sequence[int], risk: float = RISK) -> "Judged":
        score = self.task.score(Evidence(self.tallies, groups, risk))
        changes = Evidence(list(self.changes.values()), [groups[place] for place in self.changes], risk)
        return Judged(self, Score([*score.figures, *lost_change(changes)], score.metrics))

    @property
    def output(self) -> str:
        return ", ".join(self.task.head["outputs"])


@dataclass(frozen=True)
class Judged:
    reading: TaskReading
    score: Score

    @property
    def verdict(self) -> VerdictName:
        return _all_of(map(verdict_of, self.score.figures)) if self.score.figures else "inconclusive"

    @property
    def checks(self) -> list[GateCheck]:
        return [as_check(figure, self.reading.name, self.reading.output) for figure in self.score.figures]

    @property
    def float_metric(self) -> float | None:
        """How well the float model does against the labels, if this reading used any."""
        return next((figure.float_model for figure in self.score.figures if figure.float_model is not None), None)


@dataclass(frozen=True)
class Verdict:
    """The gate's result for a whole model."""

    judged: list[Judged]
    errors: dict[str, OutputErrors]
    broken: dict[str, int]  # for each output, the frames on which ours gave NaN or infinity
    frames: int
    independent: float

    @property
    def rivals(self) -> list[list[Judged]]:
        found: dict[tuple[str, ...], list[Judged]] = {}
        for each in self.judged:
            found.setdefault(each.reading.subject, []).append(each)
        return list(found.values())

    @property
    def name(self) -> VerdictName:
        return "failed" if self.broken else _all_of(map(_among_rivals, self.rivals))

    @property
    def passed(self) -> bool:
        return self.name == "passed"

    @property
    def disputed(self) -> list[list[Judged]]:
        """The rival readings of which one passes and another fails, so that only the user can decide."""
        return [rivals for rivals in self.rivals if {"passed", "failed"} <= {each.verdict for each in rivals}]

    @property
    def figures(self) -> list[Figure]:
        return [figure for each in self.judged for figure in each.score.figures]

    @property
    def checks(self) -> list[GateCheck]:
        checks = [check for each in self.judged for check in each.checks]
        for output, count in self.broken.items():
            finite = Figure("finite", "the share of finite frames", Interval(*[1 - count / self.frames] * 3), 1)
            failure = f"Output '{output}' holds NaN or infinity on {count} frame(s)"
            checks.insert(0, as_check(finite, "any", output) | {"failure": failure})
        return checks

    @property
    def failures(self) -> list[str]:
        """The sentences on the checks that did not pass, those that failed first."""
        checks = sorted(self.checks, key=lambda check: check["verdict"] != "failed")
        return [check["failure"] for check in checks if check["failure"]]

    @property
    def more_frames(self) -> int | None:
        """About how many more would settle an inconclusive verdict. One clear loss is enough to fail."""
        undecided = [figure for figure in self.figures if verdict_of(figure) == "inconclusive"]
        if self.name != "inconclusive" or self.disputed or not undecided:
            return None
        if any(figure.remedy and figure.interval[1:] == (0, 1) for figure in undecided):
            return None  # it needs other frames, and not more of these
        losing = [more_frames(figure, self.frames) for figure in undecided if figure.interval.value < figure.least]
        return min(losing) if losing else max(more_frames(figure, self.frames) for figure in undecided)

    def metrics_of(self, output: str) -> Metrics:
        """Where two readings have a measure of one name, the likelier one's stands."""
        metrics: Metrics = {}
        for each in reversed(self.judged):
            if output in each.reading.task.head["outputs"]:
                gated = sorted(each.score.figures, key=lambda figure: -figure.interval.value)  # the worst part stays
                metrics |= {figure.name: figure.interval.value for figure in gated if not figure.remedy}
                metrics |= each.score.metrics
        sqnr_db = metrics.get("sqnr_db", min(part.sqnr_db for part in self.errors[output].parts()))
        return {name: round(float(value), 4) for name, value in (metrics | {"sqnr_db": round(sqnr_db, 2)}).items()}

    @property
    def metrics(self) -> Metrics:
        """The worst of each measure over the outputs."""
        worst: Metrics = {}
        for output in self.errors:
            worst |= {name: min(value, worst.get(name, value)) for name, value in self.metrics_of(output).items()}
        return worst

    @property
    def sqnr_db(self) -> float:
        return self.metrics["sqnr_db"]

    @property
    def margin_db(self) -> float:
        """How far the worst estimate is from its limit, whatever its interval: a measure for a search to climb."""
        margins = [margin_db(figure) for figure in self.figures if not figure.remedy]
        return -np.inf if self.broken else min(margins, default=np.inf)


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


def _all_of(verdicts: Iterable[VerdictName]) -> VerdictName:
    found = set(verdicts)
    return "failed" if "failed" in found else "inconclusive" if "inconclusive" in found else "passed"


def _among_rivals(rivals: list[Judged]) -> VerdictName:
    """A guess may be wrong. A pass needs every reading, and a failure needs the likeliest, with none that passes."""
    verdicts = [each.verdict for each in rivals]
    if set(verdicts) == {"passed"}:
        return "passed"
    return "failed" if verdicts[0] == "failed" and "passed" not in verdicts else "inconclusive"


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
