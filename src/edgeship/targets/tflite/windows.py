"""ONNX's explicit padding in TFLite's terms, which are only SAME and VALID."""

from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from edgeship.graph.nodes import attribute, shape

SAME, VALID = 0, 1


@dataclass(frozen=True)
class Sweep:
    """A window's path along one axis."""

    size: int = 1
    steps: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    declared_after: int = 0

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def after(self) -> int:
        """How far the last window really overhangs; ceil_mode can make it more than was declared."""
        return max(0, (self.steps - 1) * self.stride + self.reach - self.before - self.size)

    @property
    def is_same(self) -> bool:
        return self.steps == -(-self.size // self.stride) and self.before == (self.before + self.after) // 2

    @property
    def within_same(self) -> range | None:
        """Where these windows are among those of SAME padding at stride 1, if they all are."""
        first = (self.reach - 1) // 2 - self.before
        places = range(first, first + self.steps * self.stride, self.stride)
        return places if first >= 0 and places[-1] < self.size else None


def sweeps(node: ir.Node) -> tuple[Sweep, Sweep]:
    """Down the rows and along the columns. A sequence has one row."""
    kernel = attribute(node, "kernel_shape")
    rank = len(kernel)
    pads = attribute(node, "pads", [0] * 2 * rank)
    strides, dilations = (attribute(node, name, [1] * rank) for name in ("strides", "dilations"))
    axes = zip(shape(node.inputs[0])[2:], shape(node.outputs[0])[2:], kernel, strides, dilations, pads, pads[rank:])
    *_, rows, columns = Sweep(), *(Sweep(*axis) for axis in axes)
    return rows, columns


def borders(rows: Sweep, columns: Sweep) -> list[tuple[int, int]]:
    return [(0, 0), (rows.before, rows.after), (columns.before, columns.after), (0, 0)]


def overhangs(rows: Sweep, columns: Sweep) -> bool:
    return any(sweep.before or sweep.after for sweep in (rows, columns))


def strides(rows: Sweep, columns: Sweep) -> dict[str, Any]:
    return {"strideH": rows.stride, "strideW": columns.stride}
