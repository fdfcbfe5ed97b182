"""Frames that stay on a device in place of the user's. They exercise a model, and show nothing of any real frame.

A picture is replaced by overlapping discs and boxes of every size ("dead leaves"), which have the edges and the
spectrum of a photograph. Each has the colour of one real pixel, from a place that has nothing to do with its own.
"""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from edgeship.frames.frameset import Feed, FrameSet

SOURCES = 16  # real frames that give their colours, and the range of the outputs
SHAPES = 300
FEWEST_PAINTED = 256  # values; a smaller input is taken for measurements, each with a range of its own
MOST_CHANNELS = 4  # of a picture whose channels come last
MOST_TRIES = 48
LIVELY = 0.25  # of the range that real frames give a part of an output
SMALL_PART = 1 / 16  # channels below this share of the largest value are a part of their own, as scores beside boxes


def stand_ins(real: FrameSet, count: int, model: Callable[[Feed], Feed]) -> tuple[list[Feed], list[str]]:
    """The stand-ins, and the names of the outputs that stay blank on them although real frames move them.

    A device that lost an output would pass on frames that leave it blank, so the liveliest of many tries are kept.
    """
    sources = [real[index] for index in range(min(len(real), SOURCES))]
    parts = _Parts([model(frame) for frame in sources[:count]])
    tries = ((frame, parts.liveliness(model(frame))) for frame in made_up(sources))
    chosen = list(islice(tries, count))

    def reach(frames: list[tuple[Feed, np.ndarray]]) -> np.ndarray:
        return np.minimum(np.max([liveliness for _, liveliness in frames], axis=0), LIVELY)

    for _ in range(MOST_TRIES - count):
        if (reach(chosen) >= LIVELY).all():
            break
        new = next(tries)
        exchanges = ([*chosen[:place], new, *chosen[place + 1 :]] for place in range(count))
        chosen = max([chosen, *exchanges], key=lambda frames: np.sqrt(reach(frames)).sum())
    blank = [name for (name, _, _), reached in zip(parts.parts, reach(chosen)) if reached == 0]
    return [frame for frame, _ in chosen], list(dict.fromkeys(blank))


class _Parts:
    """The parts of the outputs that vary within real frames: each one's output, its places in that, and its range."""

    def __init__(self, answers: list[Feed]) -> None:
        self.parts: list[tuple[str, np.ndarray, float]] = []
        for name in answers[0]:
            outputs = [_numbers(answer[name]) for answer in answers]
            for places in _places(np.abs(outputs).max(axis=0)):
                if places.any() and (span := max(np.ptp(output[places]) for output in outputs)):
                    self.parts.append((name, places, span))

    def liveliness(self, answer: Feed) -> np.ndarray:
        return np.array([np.ptp(_numbers(answer[name])[places]) / span for name, places, span in self.parts])


def _numbers(output: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.atleast_1d(output).astype(np.float32), posinf=0, neginf=0)


def _places(sizes: np.ndarray) -> Iterator[np.ndarray]:
    yield np.ones(sizes.shape, bool)
    for axis in range(sizes.ndim if sizes.size else 0):
        peaks = sizes.max(axis=tuple(other for other in range(sizes.ndim) if other != axis), keepdims=True)
        if peaks.size < sizes.size:
            yield np.broadcast_to(peaks < peaks.max() * SMALL_PART, sizes.shape)


def made_up(sources: list[Feed]) -> Iterator[Feed]:
    random = np.random.default_rng(0)
    stacks = {name: np.stack([frame[name] for frame in sources]) for name in sources[0]}
    while True:
        yield {name: _stand_in(stack, random) for name, stack in stacks.items()}


def _stand_in(stack: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Wide integers are ids or masks, which may be valid only in their own place."""
    is_signal = stack.dtype.kind == "f" or stack.dtype.itemsize <= 2
    if is_signal and stack[0].size >= FEWEST_PAINTED:
        return _painted(stack, random)
    donors = random.integers(len(stack), size=(1, *stack.shape[1:]))
    return np.take_along_axis(stack, donors, axis=0).reshape(stack.shape[1:])


def _painted(stack: np.ndarray, random: np.random.Generator) -> np.ndarray:
    shape = stack.shape[1:]
    stack = stack.reshape(len(stack), *(1,) * (2 - len(shape)), *shape)
    plane = (-3, -2) if len(shape) > 2 and shape[-1] <= MOST_CHANNELS else (-2, -1)
    if stack.shape[plane[0]] * stack.shape[plane[1]] < FEWEST_PAINTED:  # a "pixel" would be much of a frame
        return _painted(stack.reshape(len(stack), -1), random).reshape(shape)
    pixels = np.moveaxis(stack, plane, (1, 2))
    height, width = pixels.shape[1:3]
    colours = pixels[tuple(random.integers(size, size=SHAPES + 1) for size in pixels.shape[:3])]
    painting = colours[_leaves(height, width, random)]
    return np.ascontiguousarray(np.moveaxis(painting, (0, 1), plane)).reshape(shape)


def _leaves(height: int, width: int, random: np.random.Generator) -> np.ndarray:
    """Which shape is on top at each pixel. The large ones lie below."""
    top = np.zeros((height, width), np.intp)
    for number, radius in enumerate(np.geomspace(0.4, 0.005, SHAPES), 1):
        y, x = random.integers(height), random.integers(width)
        tall, wide = np.maximum(radius * random.uniform(0.3, 1, 2) * (height, width), 0.5)
        rows = slice(max(0, int(y - tall)), min(height, int(y + tall) + 1))
        columns = slice(max(0, int(x - wide)), min(width, int(x + wide) + 1))
        down, across = np.ogrid[rows, columns]
        power = 2 if number % 2 else 8  # a disc, or nearly a box
        top[rows, columns][((down - y) / tall) ** power + ((across - x) / wide) ** power <= 1] = number
    return top
