"""Shorthand for writing a replacement. Each method adds nothing where nothing needs doing."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.edit import Builder, Operand
from edgeship.graph.ir.nodes import shape
from edgeship.graph.ir.windows import Window


class Draft(Builder):
    """The graph builder that a rule is given, with shorthand for the layers that rules need most."""

    @property
    def x(self) -> ir.Value:
        """The first input of the node that is being replaced."""
        assert self.node.inputs[0] is not None
        return self.node.inputs[0]

    def finish(self, x: ir.Value) -> ir.Value:
        """Reshapes `x` to the shape of the node's output."""
        return self.reshape(x, shape(self.node.outputs[0]))

    def reshape(self, x: ir.Value, dims: Sequence[int]) -> ir.Value:
        return x if shape(x) == tuple(dims) else self.op("Reshape", x, np.array(dims, np.int64))

    def transpose(self, x: ir.Value, order: Sequence[int]) -> ir.Value:
        """A Transpose, or a Reshape if only axes of size 1 move."""
        long = [axis for axis in order if shape(x)[axis] > 1]
        if long == sorted(long):
            return self.reshape(x, [shape(x)[axis] for axis in order])
        return self.op("Transpose", x, perm=list(order))

    def slice(self, x: ir.Value, axis: int, start: int, stop: int, step: int = 1) -> ir.Value:
        return self.select(x, {axis: range(start, min(stop, shape(x)[axis]), step)})

    def select(self, x: ir.Value, ranges: Mapping[int, range]) -> ir.Value:
        """One Slice that takes a rising range of each axis."""
        cuts = []  # each a start, an end, an axis and a step
        for axis, kept in ranges.items():
            size = shape(x)[axis]
            if len(kept) >= size:
                continue
            if len(kept) > 1:
                cuts.append((kept.start, min(kept.stop, size), axis, kept.step))
            else:
                cuts.append((kept.start, kept.start + 1, axis, 1))
        return self.op("Slice", x, *zip(*cuts)) if cuts else x

    def take(self, x: ir.Value, axis: int, indices: Sequence[int]) -> ir.Value:
        """One Slice for each run of consecutive indices."""
        spans = runs(indices)
        parts = {span: self.select(x, {axis: span}) for span in dict.fromkeys(spans)}
        return self.concat([parts[span] for span in spans], axis)

    def taps(self, x: ir.Value, axis: int, w: Window) -> Iterator[ir.Value]:
        """For each place of a kernel along one axis of the padded `x`, all the values that it meets."""
        for start in range(0, w.reach, w.dilation):
            yield self.slice(x, axis, start, start + w.out * w.stride, w.stride)

    def concat(self, parts: Sequence[Operand], axis: int) -> ir.Value:
        if len(parts) == 1 and isinstance(parts[0], ir.Value):
            return parts[0]
        return self.op("Concat", *parts, axis=axis)

    def pad(self, x: ir.Value, amounts: Mapping[int, tuple[int, int]]) -> ir.Value:
        """Adds zeros; a negative amount cuts."""
        dims = shape(x)
        pairs = [amounts.get(axis, (0, 0)) for axis in range(len(dims))]
        zeros = np.maximum(pairs, 0).T.ravel()
        x = self.op("Pad", x, zeros) if zeros.any() else x
        kept = (range(max(-low, 0), size + max(low, 0) + high) for size, (low, high) in zip(dims, pairs))
        return self.select(x, dict(enumerate(kept)))

    def chain(self, op_type: str, operands: Sequence[ir.Value | None]) -> ir.Value:
        """Joins the operands two at a time, from the left."""
        result = reduce(lambda left, right: self.op(op_type, left, right), operands)
        assert result is not None
        return result

    def scale(self, x: ir.Value, factor: float) -> ir.Value:
        return x if factor == 1 else self.op("Mul", x, float(factor))

    def conv(self, x: ir.Value, weights: Operand, bias: Operand = None, **attributes: Any) -> ir.Value:
        return self.op("Conv", x, weights, *([] if bias is None else [bias]), **attributes)

    def slide(self, op_type: str, x: ir.Value, axes: Sequence[Window], *operands: Operand, **extra: Any) -> ir.Value:
        """A Conv or pool that yields exactly `out` positions of each window. The trailing padding is worked out."""
        assert all(w.before >= 0 for w in axes)
        # Equal padding on both sides is what runtimes support best, so it is used wherever it gives the same windows.
        after = [w.before if 0 <= w.before - w.overhang < w.stride else max(w.overhang, 0) for w in axes]
        y = self.op(
            op_type,
            x,
            *(item for item in operands if item is not None),
            kernel_shape=[w.kernel for w in axes],
            strides=[w.stride for w in axes],
            dilations=[w.dilation for w in axes],
            pads=[w.before for w in axes] + after,
            **extra,
        )
        return self.select(y, {axis: range(w.out) for axis, w in enumerate(axes, 2)})

    def around(self, x: ir.Value, axes: Sequence[int]) -> ir.Value:
        """A view [1, before, n, after] whose height is `axes`. The other axes keep their order."""
        dims, axes = shape(x), sorted(axes)
        others = [axis for axis in range(len(dims)) if axis not in axes]
        before, after = others[: axes[0]], others[axes[0] :]
        x = self.transpose(x, before + axes + after)
        return self.reshape(x, [1, *(prod(dims[axis] for axis in part) for part in (before, axes, after))])


def runs(indices: Sequence[int]) -> list[range]:
    """The indices as ranges of consecutive ones."""
    parts = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
    return [range(part[0], part[-1] + 1) for part in parts]
