"""A TFLite graph as expressions: each tensor knows the operator and the tensors that make it.

Only what the outputs depend on is written, so a layer may look past a tensor without having to remove it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edgeship.graph.ir.qdq import QuantParams

Shape = tuple[int, ...]
MAX_RANK = 4  # of the operators that move data, which is as many as every runtime takes
BROADCASTING = ("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM")


def mirrored(quant: QuantParams) -> QuantParams:
    """The parameters that hold the negative of each value that these hold."""
    return QuantParams(quant.scale, -1 - quant.zero_point)


def sixteen_bit(quant: QuantParams) -> QuantParams:
    """The int16 parameters that hold each value of these exactly. TFLite's int16 has no zero point."""
    return quant if quant.bits == 16 else QuantParams(quant.scale / 128, 0, np.int16)


@dataclass(eq=False)
class Tensor:
    """A tensor of the file, and the operator that computes it. Two are the same only if they are one object."""

    shape: Shape
    quant: QuantParams | None = None
    dtype: str = "int8"
    op: str | None = None  # None for constants and the model's inputs
    inputs: tuple[Tensor, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)  # named as in the schema
    data: np.ndarray | None = None
    scales: np.ndarray | None = None  # of weights and biases: one, or one for each index along `axis`
    axis: int = 0
    name: str = ""
    node: str = ""  # the name of the layer that it was made for
    derived: dict[object, Tensor] = field(default_factory=dict, repr=False)  # shared by all who need the same copy


def apply(op: str, inputs: Sequence[Tensor], shape: Sequence[int], quant: QuantParams | None, **options: Any) -> Tensor:
    """The result of a TFLite operator: of the type of `quant` if it has one, and otherwise of its first input's."""
    dtype = np.dtype(quant.dtype).name if quant else inputs[0].dtype
    return Tensor(tuple(shape), quant, dtype, op, tuple(inputs), options)


def literal(
    data: np.ndarray, quant: QuantParams | None = None, scales: np.ndarray | None = None, axis: int = 0
) -> Tensor:
    return Tensor(data.shape, quant, data.dtype.name, data=data, scales=scales, axis=axis)


def integers(values: ArrayLike) -> Tensor:
    return literal(np.asarray(values, np.int32))


def filled(shape: Sequence[int], value: float) -> Tensor:
    """A constant that holds `value` exactly."""
    return literal(np.full(shape, np.sign(value) * 127, np.int8), QuantParams(abs(value) / 127 or 1.0, 0))


def requantised(x: Tensor, quant: QuantParams | None) -> Tensor:
    if quant is None or x.quant == quant:
        return x
    if x.data is not None and x.quant:
        return literal(quant.quantize(x.quant.dequantize(x.data)), quant)
    return x.derived.setdefault(quant, apply("QUANTIZE", [x], x.shape, quant))


def widened(x: Tensor) -> Tensor:
    return requantised(x, sixteen_bit(x.quant)) if x.quant else x


def dequantised(x: Tensor) -> Tensor:
    if x.dtype == "float32":
        return x
    if x.data is not None and x.quant:
        return literal(x.quant.dequantize(x.data))
    return Tensor(x.shape, None, "float32", "DEQUANTIZE", (x,))


def before_reshape(x: Tensor) -> Tensor:
    return x.inputs[0] if x.op == "RESHAPE" else x


def reshaped(x: Tensor, shape: Sequence[int]) -> Tensor:
    shape = tuple(shape)
    if x.shape == shape:
        return x
    if x.data is not None:
        return literal(x.data.reshape(shape), x.quant)
    x = before_reshape(x)
    if x.shape == shape:
        return x
    return x.derived.setdefault(shape, copied(x, shape))


def copied(x: Tensor, shape: Shape) -> Tensor:
    """A RESHAPE that is written even if the shape stays the same."""
    return apply("RESHAPE", [x, integers(shape)], shape, x.quant, newShape=list(shape))


def around_axis(shape: Shape, axis: int) -> Shape:
    """Three axes: all that come before `axis`, that axis, and all that come after it."""
    return prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])


def with_axis_size(shape: Shape, axis: int, size: int) -> Shape:
    return *shape[:axis], size, *shape[axis + 1 :]


def transposed(x: Tensor, perm: Sequence[int]) -> Tensor:
    shape = tuple(x.shape[axis] for axis in perm)
    if x.data is not None:
        return literal(x.data.transpose(perm), x.quant)
    non_unit = [axis for axis in perm if x.shape[axis] > 1]
    if non_unit == sorted(non_unit):  # no element moves
        return reshaped(x, shape)
    if len(shape) > MAX_RANK:
        return reshaped(_transposed_in_steps(x, non_unit), shape)
    return x.derived.setdefault(("perm", *perm), apply("TRANSPOSE", [x, integers(perm)], shape, x.quant))


def _transposed_in_steps(x: Tensor, wanted: list[int]) -> Tensor:
    """Bring forward one run of neighbouring axes at a time, which needs four axes however many there are."""
    sizes, order = x.shape, sorted(wanted)
    for place, axis in enumerate(wanted):
        start = end = order.index(axis)
        if start == place:
            continue
        while end < len(order) and order[end] == wanted[place + end - start]:
            end += 1
        placed, skipped, run, rest = order[:place], order[place:start], order[start:end], order[end:]
        merged = [prod(sizes[member] for member in block) for block in (placed, skipped, run, rest)]
        x = transposed(reshaped(x, merged), (0, 2, 1, 3))
        order = placed + run + skipped + rest
    return x


def joined(parts: Sequence[Tensor], axis: int) -> Tensor:
    """The concatenation of parts that share their quantisation parameters."""
    if len(parts) == 1:
        return parts[0]
    shape = with_axis_size(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    if len(shape) > MAX_RANK:
        return reshaped(joined([reshaped(part, around_axis(part.shape, axis)) for part in parts], 1), shape)
    return apply("CONCATENATION", parts, shape, parts[0].quant, axis=axis)


def sliced(x: Tensor, ranges: dict[int, range]) -> Tensor:
    """The given indices of some axes, and all of the others."""
    full = [ranges.get(axis, range(size)) for axis, size in enumerate(x.shape)]
    full = [range(kept[0], kept[0] + 1) if len(kept) == 1 else kept for kept in full]
    cut = {axis: kept for axis, kept in enumerate(full) if kept != range(x.shape[axis])}
    if not cut:
        return x
    if len(full) > MAX_RANK:
        for axis, kept in cut.items():
            three_axes = reshaped(x, around_axis(x.shape, axis))
            x = reshaped(sliced(three_axes, {1: kept}), with_axis_size(x.shape, axis, len(kept)))
        return x
    shape, begin = [len(kept) for kept in full], integers([kept[0] for kept in full])
    if all(kept.step == 1 for kept in full):
        return apply("SLICE", [x, begin, integers(shape)], shape, x.quant)
    ends = [kept[-1] + (1 if kept.step > 0 else -1) for kept in full]
    # An end of -1 would mean the last element; the mask says "run off the start" instead.
    mask = sum(1 << axis for axis, end in enumerate(ends) if end < 0)
    steps = integers([kept.step for kept in full])
    return apply("STRIDED_SLICE", [x, begin, integers(ends), steps], shape, x.quant, endMask=mask)


def padded(x: Tensor, pads: Sequence[tuple[int, int]], fill: float = 0.0) -> Tensor:
    assert x.quant
    if not np.any(pads):
        return x
    if x.quant.quantize(fill) == x.quant.zero_point:
        return apply("PAD", [x, integers(pads)], [size + sum(pad) for size, pad in zip(x.shape, pads)], x.quant)
    return bordered(x, pads, fill)  # PADV2 is never written, as some runtimes misread its fill value


def bordered(x: Tensor, pads: Sequence[tuple[int, int]], fill: float = 0.0) -> Tensor:
    """The tensor padded by concatenating constants to it, with no PAD operator."""
    quant = x.quant
    assert quant
    for axis, pad in enumerate(pads):
        first, last = (
            literal(np.full(with_axis_size(x.shape, axis, size), quant.quantize(fill)), quant) for size in pad
        )
        x = joined([part for part in (first, x, last) if part.shape[axis]], axis)
    return x


def edge_padded(x: Tensor, pads: Sequence[tuple[int, int]]) -> Tensor:
    for axis, (before, after) in enumerate(pads):
        first, last = (sliced(x, {axis: range(index, index + 1)}) for index in (0, x.shape[axis] - 1))
        x = joined([first] * before + [x] + [last] * after, axis)
    return x


def repeated(x: Tensor, shape: Shape) -> Tensor:
    """The tensor repeated along each axis until it has this shape."""
    if x.data is not None:
        return literal(np.tile(x.data, np.array(shape) // x.shape), x.quant)
    for axis, size in enumerate(shape):
        x = joined([x] * (size // x.shape[axis]), axis)
    return x


def topological_order(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Everything that the outputs depend on, each tensor after its inputs."""
    done: dict[Tensor, None] = {}
    stack = list(reversed(outputs))
    while stack:
        waiting = [x for x in stack[-1].inputs if x not in done]
        if waiting:
            stack.extend(reversed(waiting))
        else:
            done[stack.pop()] = None
    return list(done)
