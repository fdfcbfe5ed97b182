"""Regression and keypoints, and any output of which nothing more is known: each value against its own variation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from edgeship.frames.frameset import Feed
from edgeship.tasks.base import Change, Figure, Label, Score, Task, above_chance, against_labels
from edgeship.tasks.drawing import grey_map
from edgeship.tasks.evidence import Evidence, Interval
from edgeship.tasks.minorities import change_of_values
from edgeship.tasks.parts import OutputErrors, Part

MOST_VALUES = 2048  # that are judged one by one
POINT = 4  # an axis of at most this length holds coordinates
TALLIED_CHANNELS = 128  # of more than these, a frame's tally keeps only the sum
IDLE = 0.1  # of its part's peak: a value that is never negative and averages less is a score or feature at rest
SHOWN = 8


@dataclass(frozen=True)
class ValuesTally:
    noise: dict[int, np.ndarray]  # the squared error of each channel, for each axis that may count them
    badness: float
    labelled: np.ndarray | None  # three rows: the label, the float model's values and ours


class RegressionTask(Task[np.ndarray, ValuesTally]):
    """It keeps running sums besides its tallies, so one instance scores one set of frames."""

    labels = ("values",)
    one_by_one = True
    errors: OutputErrors | None = None

    def decode(self, outputs: Feed) -> np.ndarray:
        values = np.atleast_1d(outputs[self.head["outputs"][0]])
        are_points = values.shape[-1] <= POINT or (values.ndim == 3 and values.shape[1] <= POINT)
        is_list = values.size <= MOST_VALUES and (are_points or values.size == max(values.shape))
        return values.reshape(1, -1) if is_list and self.one_by_one else values

    def compare(self, expected: np.ndarray, actual: np.ndarray, label: Label | None) -> ValuesTally:
        self.errors = self.errors or OutputErrors(expected)
        noise = self.errors.add(expected, actual)
        error = float(noise[self.errors.likeliest.axis].mean()) * len(self.errors.likeliest.total) / expected.size
        kept = {axis: each.sum(keepdims=True) if len(each) > TALLIED_CHANNELS else each for axis, each in noise.items()}
        truth, labelled = label.truth.values if label else None, None
        if truth is not None and truth.size == expected.size:
            labelled = np.array([truth.ravel(), expected.ravel(), actual.ravel()], np.float64)
        return ValuesTally(kept, error / (error + float(expected.var()) or 1), labelled)

    def change(self, expected: Sequence[np.ndarray], actual: Sequence[np.ndarray]) -> Change | None:
        """A map's variation is mostly from place to place, which a fixed answer has too. A list's is not."""
        is_map = self.one_by_one and expected[0].size > max(expected[0].shape)
        return change_of_values(expected, actual) if is_map else None

    def score(self, evidence: Evidence[ValuesTally]) -> Score:
        assert self.errors is not None
        figures = [figure for part in self.errors.parts() for figure in self._of_part(part, evidence)]
        figures.sort(key=lambda figure: figure.interval.value)
        if evidence.tallies[0].labelled is None:
            return Score(figures)
        exact, ours = evidence.jackknife(lambda some: _explained(some, 1)), _explained(evidence.tallies, 2)
        kept = evidence.jackknife(lambda some: _explained(some, 2) / max(_explained(some, 1), 1e-9))
        title = "the share of the float model's R² that is kept"
        retained = Figure("retained", title, kept, self.limits.min_retained, ours=ours, float_model=exact.value)
        return Score(
            against_labels(retained, above_chance("R²", exact, 0), figures), {"r2": ours, "r2_float": exact.value}
        )

    def _of_part(self, part: Part, evidence: Evidence[ValuesTally]) -> Iterator[Figure]:
        """The part as a whole and, of a list of values, the one that fares worst."""
        assert self.errors is not None
        yield self._figure(part, evidence)
        errors = self.errors.along[part.axis]
        if not (self.one_by_one and errors.is_vector and 1 < len(part.channels) <= MOST_VALUES):
            return
        idle = (errors.lows[0] >= 0) & (errors.means < IDLE * max(part.high, -part.low))
        busy = part.channels[~(idle | errors.still)[part.channels]]
        if len(busy):
            variation = (errors.squares - errors.total**2 / errors.count)[busy]
            worst = busy[[np.argmax(errors.noise[busy] / variation)]]
            yield self._figure(errors.part(worst), evidence, among=len(busy))

    def _figure(self, part: Part, evidence: Evidence[ValuesTally], among: int = 1) -> Figure:
        """Both the variation and the error are known only from these frames."""
        tallied = [tally.noise[part.axis] for tally in evidence.tallies]
        noise = evidence.mean([each[part.channels if len(each) > 1 else [0]].sum() for each in tallied])
        louder = noise.high / noise.value if noise.value else 1
        less, more = evidence.variance_factors(evidence.independent - 1, among)
        low = part.sqnr_db + 10 * math.log10(less / louder) if less / louder else -math.inf
        interval = Interval(part.sqnr_db, low, part.sqnr_db + 10 * math.log10(more * louder))
        note = None
        if part.flattened:
            note = f"as it rounds to {part.actual_high + 0:.3g} throughout, where float reaches {part.high:.3g}"
        return Figure("sqnr_db", "the SQNR", interval, self.limits.sqnr_db, "dB", part.title, note=note)

    def badness(self, tally: ValuesTally) -> float:
        return tally.badness

    def difference(self, tally: ValuesTally) -> str:
        if tally.badness in (0, 1):  # no error, or no spread to hold it against
            return ""
        return f"The error is {(tally.badness / (1 - tally.badness)) ** 0.5:.1%} of the values' spread (RMS)."

    def describe(self, answer: np.ndarray) -> list[tuple[str, float]]:
        shown = answer.ravel().tolist() if answer.size <= SHOWN else []
        return [(f"value {index}", float(value)) for index, value in enumerate(shown)]

    def draw(self, answer: np.ndarray, reference: np.ndarray, picture: Image.Image | None) -> Image.Image | None:
        return grey_map(answer, reference) if answer.size > SHOWN else None


class SignalToNoise(RegressionTask):
    """What `evaluate.min_sqnr_db` asks of an output that has a task of its own besides."""

    labels = ()  # type: ignore[assignment]
    one_by_one = False


def _explained(tallies: Sequence[ValuesTally], row: int) -> float:
    """R², the share of each label's variance that a model explains, averaged over the labels that vary."""
    rows = np.array([tally.labelled for tally in tallies])
    variance, error = rows[:, 0].var(0), np.square(rows[:, row] - rows[:, 0]).mean(0)
    varying = variance > 0
    return float(np.mean(1 - error[varying] / variance[varying])) if varying.any() else 0.0
