"""The gate's result: each task's reading of the outputs, its score, and the verdict that they come to."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np

from edgeship.evaluate.checks import as_check, margin_db, more_frames, verdict_of
from edgeship.results.evaluation import GateCheck, Metrics, VerdictName
from edgeship.tasks.base import AnyTask, Change, Figure, Label, Score, Task
from edgeship.tasks.evidence import RISK, Evidence, Interval
from edgeship.tasks.minorities import lost_change
from edgeship.tasks.parts import OutputErrors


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
    def headline(self) -> GateCheck | None:
        """The first measure that has the whole model's verdict, at the output or part where it is worst."""
        checks = self.checks
        deciding = [check for check in checks if check["verdict"] == self.name] or checks
        alike = [check for check in deciding if check["measure"] == deciding[0]["measure"]]
        return min(alike, key=lambda check: check["value"] - check["least"], default=None)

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


def _all_of(verdicts: Iterable[VerdictName]) -> VerdictName:
    found = set(verdicts)
    return "failed" if "failed" in found else "inconclusive" if "inconclusive" in found else "passed"


def _among_rivals(rivals: list[Judged]) -> VerdictName:
    """A guess may be wrong. A pass needs every reading, and a failure needs the likeliest, with none that passes."""
    verdicts = [each.verdict for each in rivals]
    if set(verdicts) == {"passed"}:
        return "passed"
    return "failed" if verdicts[0] == "failed" and "passed" not in verdicts else "inconclusive"
