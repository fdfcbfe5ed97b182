"""Models that mostly pass their input on, as denoisers and upscalers do. Doing nothing would agree well with them."""

from collections.abc import Sequence

import numpy as np

from edgeship.frames.frameset import Feed
from edgeship.tasks.base import Figure, Label, Score, Task
from edgeship.tasks.evidence import Evidence

FRAMES = 4
FEWEST_VALUES = 64
MOST_COLOURS = 4
# Of the output's variance. Above the first, the output's own limit is the stricter; below the second, it is rounding.
MOST_CHANGE, LEAST_CHANGE = 0.1, 1e-6


class OwnChange(Task[np.ndarray, float]):
    """Our error, against what the float model changes in its input."""

    def decode(self, outputs: Feed) -> np.ndarray:
        return outputs[self.head["outputs"][0]].astype(np.float32, copy=False)

    def compare(self, expected: np.ndarray, actual: np.ndarray, label: Label | None) -> float:
        return float(np.square(actual - expected).mean(dtype=np.float64))

    def score(self, evidence: Evidence[float]) -> Score:
        found = evidence.decibels(np.full(len(evidence.tallies), self.head["change_power"]), evidence.tallies)
        title = "the SQNR of what the model changes in its input"
        return Score([Figure("change_db", title, found, self.limits.min_change_db, "dB")])


def change_power(feeds: Sequence[Feed], answers: Sequence[Feed], output: str) -> float | None:
    """The mean square of what an output has beyond a copy of an input. None unless it is mostly such a copy."""
    step = -(-len(feeds) // FRAMES)
    results = np.array([answer[output] for answer in answers[::step]], np.float32)
    if results[0].size < FEWEST_VALUES or not np.isfinite(results).all():
        return None
    sources = [np.array([feed[name] for feed in feeds[::step]], np.float32) for name in feeds[0]]
    power = min((_unexplained(source, results) for source in sources), default=np.inf)
    return float(f"{power:.2g}") if LEAST_CHANGE * results.var() < power < MOST_CHANGE * results.var() else None


def _unexplained(source: np.ndarray, results: np.ndarray) -> float:
    """The copy may be enlarged, and each of its colours scaled and shifted."""
    if source.ndim != results.ndim or not source.size or np.mod(results.shape, source.shape).any():
        return np.inf
    factors = np.floor_divide(results.shape, source.shape)
    if (factors[np.array(source.shape) <= MOST_COLOURS] > 1).any():
        return np.inf
    for axis in np.flatnonzero(factors > 1):
        source = _enlarged(source, int(axis), factors[axis])
    places = (0, *(axis for axis, size in enumerate(results.shape) if axis and size > MOST_COLOURS))
    copy, rest = (values - values.mean(places, keepdims=True) for values in (source, results))
    gains = (copy * rest).sum(places, keepdims=True) / (np.square(copy).sum(places, keepdims=True) + 1e-30)
    return float(np.square(rest - gains * copy).mean())


def _enlarged(values: np.ndarray, axis: int, factor: int) -> np.ndarray:
    """Linearly, along one axis."""
    places = ((np.arange(values.shape[axis] * factor) + 0.5) / factor - 0.5).clip(0)
    before, after = (values.take(places.astype(int) + step, axis, mode="clip") for step in (0, 1))
    return before + (after - before) * np.float32(places % 1).reshape(-1, *[1] * (values.ndim - axis - 1))
