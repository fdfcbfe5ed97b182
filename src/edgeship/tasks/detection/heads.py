"""What a graph shows of each of its outputs: the layers that end in it, and what is done after them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgeship.frames.frameset import Feed
from edgeship.frontends.detectors import is_learned
from edgeship.graph.ir.nodes import constant, reads, shape
from edgeship.results.detector import Columns

Grid = tuple[int, int]  # a map's width and height
ROUNDING = 1e-3  # how far a probability may lie beyond 0 or 1


@dataclass(frozen=True)
class Output:
    name: str
    shape: tuple[int, ...]  # for one frame
    maps: dict[Grid, list[ir.Value]]  # what its last convolutions make, in the order in which they are joined
    tail: list[ir.Node]  # the nodes between its last layers and itself
    samples: list[np.ndarray]

    @property
    def sizes(self) -> list[int]:
        """Its shape without the batch, and without any further axes of 1 in front of the last two."""
        sizes = list(self.shape)
        while len(sizes) > 2 and sizes[0] == 1:
            del sizes[0]
        return sizes

    @property
    def cells(self) -> int:
        return sum(map(math.prod, self.maps))

    @property
    def depth(self) -> int:
        """How many numbers it has for each cell of its maps; 0 if that is no whole number."""
        size = math.prod(self.shape)
        return size // self.cells if self.cells and size % self.cells == 0 else 0

    @property
    def channels(self) -> list[int]:
        """Of each last convolution of the first map."""
        return [shape(value)[1] for value in next(iter(self.maps.values()), [])]

    @property
    def inner(self) -> int:
        """How far apart the numbers of one cell lie: 1 if channels come last."""
        if len(self.maps) == 1 and self.shape[-2:] == next(iter(self.maps))[::-1]:
            return self.cells
        if not self.cells or len(self.sizes) != 2:
            return 1
        before, last = self.sizes
        return last if last % self.cells == 0 and before % self.cells else 1

    @property
    def is_decoded(self) -> bool:
        """Whether a constant with a number for every cell is applied, which is what places boxes in the picture."""
        least = max(map(math.prod, self.maps), default=math.inf)
        arithmetic = (node for node in self.tail if node.op_type in ("Add", "Sub"))
        stored = (constant(value) for node in arithmetic for value in node.inputs)
        return any(array is not None and array.size >= least for array in stored)

    def has(self, op_type: str) -> bool:
        return any(node.op_type == op_type for node in self.tail)

    def columns(self, width: int, start: int = 0, stop: int | None = None, inner: int | None = None) -> Columns:
        return Columns(output=self.name, width=width, inner=inner or self.inner, start=start, stop=stop or width)


def side_axes(picture: Sequence[int]) -> tuple[int, int]:
    """The axes of an input's width and height."""
    return (3, 2) if picture[1] <= picture[3] else (2, 1)


def describe_outputs(graph: ir.Graph, samples: Sequence[Feed], batch: int) -> list[Output]:
    """Leaves out an output that another is computed from: an export may give its raw maps beside its boxes."""
    outputs = []
    for value in graph.outputs:
        layers, tail = _walk_back(value)
        maps: dict[Grid, list[ir.Value]] = {}
        for layer in layers:
            if len(shape(layer)) == 4:
                maps.setdefault((shape(layer)[3], shape(layer)[2]), []).append(layer)
        sizes = (1, *shape(value)[1:]) if shape(value)[:1] == (batch,) else shape(value)
        outputs.append(Output(str(value.name), sizes, maps, tail, [feed[str(value.name)] for feed in samples]))
    used = {value.name for output in outputs if output.is_decoded for node in output.tail for value in reads(node)}
    return [output for output in outputs if output.is_decoded or output.name not in used or output.has("TopK")]


def _walk_back(output: ir.Value) -> tuple[list[ir.Value], list[ir.Node]]:
    layers: list[ir.Value] = []
    tail: dict[ir.Node, None] = {}
    waiting = [output]
    while waiting:
        value = waiting.pop()
        node = value.producer()
        if node is None or node in tail or value in layers:
            continue
        if is_learned(node):
            layers.append(value)
        else:
            tail[node] = None
            waiting += reversed(reads(node))
    return layers, list(tail)


def sampled(outputs: Sequence[Output], columns: Columns) -> np.ndarray:
    """What the float model gave in these columns, with the rows of one frame after those of the other."""
    output = next(output for output in outputs if output.name == columns["output"])
    start, stop = columns["start"], columns["stop"]
    views = (sample.reshape(-1, columns["width"], columns["inner"])[:, start:stop] for sample in output.samples)
    return np.concatenate([view.swapaxes(1, 2).reshape(-1, stop - start) for view in views])


def are_shares(values: np.ndarray) -> bool:
    return bool(values.min() >= -ROUNDING and values.max() <= 1 + ROUNDING)
