"""Choosing the frames that verify a device. One that lost an output would pass on frames that leave it blank."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

import numpy as np

from edgeship.frames.frameset import Feed, FrameSet
from edgeship.results.detector import Columns

Candidate = TypeVar("Candidate")

FIRST_FRAMES = 3  # which show the parts
LIVELY = 0.25  # of the range that real frames give a part of an output
BLANK = 1 / 256  # of that range, which 8 bits would not show
SMALL_PART = 1 / 16  # channels below this share of the largest value are a part of their own, as scores beside boxes


class Liveliness:
    """How far a frame moves each part of the outputs, as a share of the most that any real frame does."""

    def __init__(self, real: FrameSet, model: Callable[[Feed], Feed], scores: Sequence[Columns] = ()) -> None:
        """`scores` are a detector's, which are parts whatever their size."""
        self._model, self._state = model, real.state
        first = [model(real[index]) for index in range(min(len(real), FIRST_FRAMES))]
        self._parts: list[tuple[str, np.ndarray]] = []
        for name in first[0]:
            sizes = np.abs([_numbers(answer[name]) for answer in first]).max(axis=0)
            columns = [_places_of(part, sizes.shape) for part in scores if part["output"] == name]
            self._parts += [(name, places) for places in (*_places(sizes), *columns) if places.any()]
        others = (self._spans(model(real[index])) for index in range(len(first), len(real)))
        spans = np.array([*map(self._spans, first), *others])
        self._widest = spans.max(axis=0)
        self._of_real = self._shares(spans)

    def real_frames(self, count: int) -> list[int]:
        """The first ones, unless others move a part that those leave quiet. A stream's are an unbroken run."""
        if not self._state:
            return self._liveliest(enumerate(self._of_real), count)[0]
        starts = range(0, len(self._of_real) - count + 1, max(count // 2, 1))
        [start], _ = self._liveliest(((at, self._of_real[at : at + count].max(axis=0)) for at in starts), 1)
        return list(range(start, start + count))

    def among(self, frames: Iterator[Feed], count: int) -> tuple[list[Feed], list[str]]:
        """The liveliest, and the outputs that stay blank on them although real frames move them."""
        return self._liveliest(((frame, self._shares(self._spans(self._model(frame)))) for frame in frames), count)

    def _liveliest(
        self, tries: Iterator[tuple[Candidate, np.ndarray]], count: int
    ) -> tuple[list[Candidate], list[str]]:
        def reach(frames: list[tuple[Candidate, np.ndarray]]) -> np.ndarray:
            return np.minimum(np.max([shares for _, shares in frames], axis=0), LIVELY)

        chosen = list(islice(tries, count))
        while (reach(chosen) < LIVELY).any() and (new := next(tries, None)):
            exchanges = ([*chosen[:place], new, *chosen[place + 1 :]] for place in range(count))
            chosen = max([chosen, *exchanges], key=lambda frames: np.sqrt(reach(frames)).sum())
        blank = [name for (name, _), reached in zip(self._parts, reach(chosen)) if reached < BLANK]
        return [frame for frame, _ in chosen], list(dict.fromkeys(blank))

    def _spans(self, answer: Feed) -> np.ndarray:
        """A lone value has no range, and is blank at 0."""
        numbers = {name: _numbers(values) for name, values in answer.items()}
        parts = (numbers[name][places] for name, places in self._parts)
        return np.array([np.ptp(values) if values.size > 1 else abs(values[0]) for values in parts], np.float64)

    def _shares(self, spans: np.ndarray) -> np.ndarray:
        return np.divide(spans, self._widest, out=np.ones_like(spans), where=self._widest > 0)


def _numbers(output: np.ndarray) -> np.ndarray:
    numbers = np.atleast_1d(output).astype(np.float32, copy=False)
    return numbers if np.isfinite(numbers).all() else np.nan_to_num(numbers, posinf=0, neginf=0)


def _places(sizes: np.ndarray) -> Iterator[np.ndarray]:
    yield np.ones(sizes.shape, bool)
    for axis in range(sizes.ndim if sizes.size else 0):
        peaks = sizes.max(axis=tuple(other for other in range(sizes.ndim) if other != axis), keepdims=True)
        if peaks.size < sizes.size:
            yield np.broadcast_to(peaks < peaks.max() * SMALL_PART, sizes.shape)


def _places_of(part: Columns, shape: tuple[int, ...]) -> np.ndarray:
    places = np.zeros(shape, bool)
    places.reshape(-1, part["width"], part["inner"])[:, part["start"] : part["stop"]] = True
    return places
