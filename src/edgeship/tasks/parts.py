"""Running sums for each channel of an output, and the parts of it whose ranges differ.

Parts are found from the float values alone, so it does not matter how the graph joined a detector's boxes and scores.
"""

import math
from dataclasses import dataclass
from itertools import groupby

import numpy as np

BEST_DB, WORST_DB = 100.0, -40.0  # JSON has no infinity
GAP, VECTOR_GAP = 4, 8  # between the ranges of two parts; a vector's channels are seen only once a frame
SMALLEST_SHARE = 1 / 64  # fewer quiet channels than this are idle features, not a part
STILL = 2.0**-16  # of a channel's level: variation that not even 16 bits could show
SPARSE = 0.02  # the mean score of a detector, most of whose cells are empty


def decibels(signal: float, noise: float) -> float:
    if noise <= 0:
        return BEST_DB
    if not signal > 0 or not math.isfinite(noise):
        return WORST_DB
    return round(min(BEST_DB, max(WORST_DB, 10 * math.log10(signal / noise))), 2)


def channel_axes(shape: tuple[int, ...]) -> list[int]:
    """The axes that may count channels, the likeliest first."""
    last = len(shape) - 1
    if len(shape) == 4 and shape[1] != shape[3] and shape[2] in (shape[1], shape[3]):
        return [1 if shape[2] == shape[3] else 3]  # a square map, which may have more channels than rows
    if len(shape) >= 4:
        return [1 if len(shape) == 4 and shape[1] <= shape[last] else last]
    axes = [axis for axis in range(min(1, last), last + 1) if shape[axis] > 1] or [last]
    return sorted(axes, key=lambda axis: shape[axis])


@dataclass(frozen=True)
class Part:
    """Channels of an output that are judged together. `low` and `high` are the float model's extremes."""

    axis: int
    channels: np.ndarray
    whole: bool
    sqnr_db: float
    low: float
    high: float
    actual_low: float
    actual_high: float
    of_a_vector: bool = False

    @property
    def scores(self) -> bool:
        return self.low >= -1e-6 and self.high <= 1 + 1e-6

    @property
    def flattened(self) -> bool:
        """Whether the float model's values vary and ours do not."""
        return self.actual_low == self.actual_high and self.low < self.high

    @property
    def title(self) -> str:
        if self.whole:
            return "all"
        runs = [list(run) for _, run in groupby(enumerate(self.channels), lambda pair: pair[1] - pair[0])]
        spans = [f"{run[0][1]}-{run[-1][1]}" if len(run) > 1 else str(run[0][1]) for run in runs]
        which = f"{'s' * (len(self.channels) > 1)} {','.join(spans[:4])}{',...' * (len(spans) > 4)}"
        return f"element{which}" if self.of_a_vector else f"channel{which} of axis {self.axis}"


class ChannelErrors:
    """Running sums of the signal and the error at each index along one axis of an output."""

    def __init__(self, axis: int, expected: np.ndarray) -> None:
        self.axis = axis
        size = expected.shape[axis]
        self.is_vector = expected.size <= size * (len(expected) if axis else 1)
        self.origin = self._rows(expected).mean(1)  # sums are taken about it, to keep their precision
        self.count = 0
        self.total, self.squares, self.noise = np.zeros((3, size))
        self.lows, self.highs = np.full((2, size), np.inf), np.full((2, size), -np.inf)  # expected, then actual

    def _rows(self, values: np.ndarray) -> np.ndarray:
        return np.moveaxis(values, self.axis, 0).astype(np.float64, order="C").reshape(values.shape[self.axis], -1)

    def add(self, expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
        """Returns this frame's squared error in each channel."""
        wanted, got = self._rows(expected), self._rows(actual)
        self.lows = np.minimum(self.lows, [wanted.min(1), got.min(1)])
        self.highs = np.maximum(self.highs, [wanted.max(1), got.max(1)])
        got -= wanted
        wanted -= self.origin[:, None]
        self.count += wanted.shape[1]
        self.total += wanted.sum(1)
        self.squares += np.einsum("ij,ij->i", wanted, wanted)
        noise = np.einsum("ij,ij->i", got, got)
        self.noise += noise
        return noise

    @property
    def means(self) -> np.ndarray:
        return self.origin + self.total / self.count

    @property
    def still(self) -> np.ndarray:
        return self.highs[0] - self.lows[0] <= STILL * np.abs(self.means)

    @property
    def error_rms(self) -> float:
        return math.sqrt(self.noise.mean() / self.count)

    def part(self, channels: np.ndarray | None = None) -> Part:
        """A constant offset is no signal: a model that ignored its input would reproduce it."""
        channels = np.arange(len(self.total)) if channels is None else channels
        signal = (self.squares - self.total**2 / self.count)[channels].sum()
        lows, highs = self.lows[:, channels].min(1).tolist(), self.highs[:, channels].max(1).tolist()
        if self.still[channels].all():  # nothing varies, so the level is all there is to keep
            signal = self.count * (self.means[channels] ** 2).sum()
        sqnr = decibels(signal, self.noise[channels].sum())
        whole = len(channels) == len(self.total)
        return Part(self.axis, channels, whole, sqnr, lows[0], highs[0], lows[1], highs[1], self.is_vector)

    def parts(self, likeliest: bool) -> list[Part]:
        """`likeliest` says that this axis is the one most likely to count channels."""
        low, high = self.lows[0], self.highs[0]
        peaks = np.maximum(np.abs(low), np.abs(high))
        live = peaks > 0
        unit = live & (low >= -1e-6) & (high <= 1 + 1e-6)
        if not live.any():
            return [self.part()]
        if likeliest and not self.is_vector and unit.any():
            groups = self._scores_apart(unit, live, peaks)
        else:
            groups = [np.flatnonzero(live)] if (unit == live).all() else self._by_range(live, peaks, unit)
        return [self.part(group) for group in groups] if len(groups) > 1 else [self.part()]

    def _scores_apart(self, unit: np.ndarray, live: np.ndarray, peaks: np.ndarray) -> list[np.ndarray]:
        """Scores stay together however far apart they are: a class that never shows is not a part of its own."""
        if (unit == live).all():
            dense = live & (self.means > SPARSE)
            boxes_too = dense.sum() >= 4 and (dense != live).any()
            return [np.flatnonzero(dense), np.flatnonzero(live & ~dense)] if boxes_too else [np.flatnonzero(live)]
        of_a_relu = self.lows[0].min() >= 0 and peaks[live & ~unit].min() < GAP * peaks[unit].max()
        if of_a_relu or self.lows[0, unit].min() > SPARSE:  # these lie between 0 and 1 by chance
            return self._by_range(live, peaks, unit)
        return [*self._by_range(live & ~unit, peaks, unit), np.flatnonzero(unit)]

    def _by_range(self, among: np.ndarray, peaks: np.ndarray, unit: np.ndarray) -> list[np.ndarray]:
        order = np.flatnonzero(among)[np.argsort(-peaks[among], kind="stable")]
        gap = VECTOR_GAP if self.is_vector else GAP
        cuts = np.flatnonzero(peaks[order[:-1]] >= gap * peaks[order[1:]]) + 1
        cuts = cuts[len(order) - cuts >= SMALLEST_SHARE * len(order)]
        return [np.sort(group) for group in np.split(order, [cut for cut in cuts if not unit[order[cut - 1 :]].all()])]


class OutputErrors:
    """The running sums of one output, along each axis that may count its channels."""

    def __init__(self, first: np.ndarray) -> None:
        first = np.atleast_1d(first)
        self.along = {axis: ChannelErrors(axis, first) for axis in channel_axes(first.shape)}
        self.likeliest = next(iter(self.along.values()))

    def add(self, expected: np.ndarray, actual: np.ndarray) -> dict[int, np.ndarray]:
        expected, actual = np.atleast_1d(expected, actual)
        return {axis: errors.add(expected, actual) for axis, errors in self.along.items()}

    def parts(self) -> list[Part]:
        """The whole output, unless it joins values of different ranges."""
        splits = (errors.parts(errors is self.likeliest) for errors in self.along.values())
        return next((parts for parts in splits if len(parts) > 1), [self.likeliest.part()])
