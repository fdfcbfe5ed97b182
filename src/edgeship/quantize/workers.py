"""Using every core without letting their number change a result."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from math import prod
from typing import TypeVar

import onnx_ir as ir

from edgeship import cores
from edgeship.graph.nodes import shape
from edgeship.quantize.tensors import activations

T = TypeVar("T")
R = TypeVar("R")

WORKING_BYTES = 256 << 20  # for the frames that are in flight at once, beyond the first two


class Workers(ThreadPoolExecutor):
    """Work is cut into pieces by its size alone, and each piece is computed on one thread."""

    def __init__(self, graph: ir.Graph) -> None:
        frame_bytes = 4 * sum(prod(shape(value)) for value in activations(graph))
        fitting = max(2 if frame_bytes < 4 * WORKING_BYTES else 1, WORKING_BYTES // max(frame_bytes, 1))
        super().__init__(min(cores.available(), fitting))

    def each(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Results come in order."""
        return self.map(function, items)

    def all(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        pieces = list(items)
        return list(map(function, pieces) if len(pieces) == 1 else self.map(function, pieces))


def pieces(size: int, most: int) -> list[slice]:
    """Nearly equal parts, none longer than `most`."""
    count = -(-size // most)
    return [slice(size * index // count, size * (index + 1) // count) for index in range(count)]
