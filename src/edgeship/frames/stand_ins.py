"""Frames that stay on a device in place of the user's. They exercise a model, and show nothing of any real frame.

A picture is replaced by overlapping discs and boxes of every size ("dead leaves"), which have the edges and the
spectrum of a photograph. Each has the colour of one real pixel, from a place that has nothing to do with its own.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from edgeship.frames.frameset import Feed, FrameSet
from edgeship.frames.liveliness import Liveliness

SOURCES = 16  # real frames that give their colours
SHAPES = 300
FEWEST_PAINTED = 256  # values; a smaller input is taken for measurements, each with a range of its own
MOST_CHANNELS = 4  # of a picture whose channels come last
MOST_TRIES = 48


def stand_ins(real: FrameSet, count: int, liveliness: Liveliness) -> tuple[list[Feed], list[str]]:
    """The liveliest of many tries, and the names of the outputs that stay blank on them."""
    sources = [real[index] for index in range(min(len(real), SOURCES))]
    return liveliness.among(islice(made_up(sources), max(MOST_TRIES, count)), count)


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
