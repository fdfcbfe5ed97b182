"""Outputs that end in a Concat of parts with scales of their own, such as a detector's boxes and scores.

The file joins them in float. For a runtime that has no float, the manifest says where each part's values belong.
"""

from collections.abc import Iterator, Mapping
from math import prod
from typing import TypedDict

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.nodes import attribute, is_weight, shape
from edgeship.targets.tflite.writer.layers import movement
from edgeship.targets.tflite.writer.layout import View
from edgeship.targets.tflite.writer.tensors import dequantised, joined, sliced

RELABELLING = (*movement.LOWERED_AS_RESHAPE, "Transpose")
CUTTING = ("Slice", "Split")


class StridedCopy(TypedDict):
    """For each index within `sizes`, a value goes from `read + index · read_strides` to the like place for `write`."""

    sizes: list[int]
    read: int
    read_strides: list[int]
    write: int
    write_strides: list[int]


def is_joined(value: ir.Value | None) -> bool:
    """Whether the value is an unquantised Concat of computed parts, or is only rearranged or cut from one."""
    while value is not None and (node := value.producer()):
        if node.op_type not in (*RELABELLING, *CUTTING):
            in_float = node.op_type == "Concat" and value.dtype == ir.DataType.FLOAT
            return in_float and not any(map(is_weight, node.inputs))
        value = node.inputs[0]
    return False


def _operands(node: ir.Node) -> list[ir.Value]:
    return [value for value in (node.inputs if node.op_type == "Concat" else node.inputs[:1]) if value is not None]


def in_float(value: ir.Value, views: Mapping[ir.Value, View], made: dict[ir.Value, View]) -> View:
    """`made` holds what other outputs have computed already."""
    if value in made:
        return made[value]
    node = value.producer()
    if not node or not is_joined(value):
        return made.setdefault(value, views[value].holding(dequantised(views[value].tensor)))
    first, *_ = parts = [in_float(operand, views, made) for operand in _operands(node)]
    if node.op_type == "Concat":
        stored = [part.stored(first.order) for part in parts]
        made[value] = first.holding(joined(stored, first.place(attribute(node, "axis"))))
    elif node.op_type == "Transpose":
        made[value] = first.transposed(attribute(node, "perm"))
    elif node.op_type in CUTTING:
        ranges = movement.cuts(node)[node.outputs.index(value)]
        made[value] = first.holding(sliced(first.tensor, {first.place(axis): kept for axis, kept in ranges.items()}))
    else:
        made[value] = first.reshaped(tuple(shape(value)))
    return made[value]


def copies(value: ir.Value, views: Mapping[ir.Value, View]) -> Iterator[tuple[View, StridedCopy]]:
    """The copies, each from a tensor as it is stored, that together fill the value once."""
    parts: list[View] = []
    origins = _origins(value, views, parts).ravel()
    first = 0
    for part in parts:
        count = prod(part.shape)
        written = np.flatnonzero((origins >= first) & (origins < first + count))
        if len(written):
            yield from ((part, copy) for copy in _strided(np.column_stack([origins[written] - first, written])))
        first += count


def _origins(value: ir.Value, views: Mapping[ir.Value, View], parts: list[View]) -> np.ndarray:
    """Where each element of the value comes from, counting through the stored `parts`, which this gathers."""
    node = value.producer()
    if not node or not is_joined(value):
        view, first = views[value], sum(prod(part.shape) for part in parts)
        parts.append(view)
        return (first + np.arange(prod(view.shape))).reshape(view.tensor.shape).transpose(np.argsort(view.order))
    operands = [_origins(operand, views, parts) for operand in _operands(node)]
    if node.op_type == "Concat":
        return np.concatenate(operands, attribute(node, "axis"))
    if node.op_type == "Transpose":
        return operands[0].transpose(attribute(node, "perm"))
    if node.op_type in CUTTING:
        kept = operands[0]
        for axis, indices in movement.cuts(node)[node.outputs.index(value)].items():
            kept = kept.take(indices, axis)
        return kept
    return operands[0].reshape(shape(value))


def _strided(places: np.ndarray) -> list[StridedCopy]:
    """`places` has a row for each value: where it is read and where it is written. Axes are found from the last."""
    sizes: list[int] = []
    strides: list[list[int]] = []
    starts = places
    while len(starts) > 1:
        steps = np.diff(starts, axis=0)
        breaks = np.flatnonzero((steps != steps[0]).any(axis=1)) + 1
        run = int(np.gcd.reduce([len(starts), *breaks]))
        if run == 1:  # as where a Slice cuts through the rows of a Reshape
            middle = breaks[len(breaks) // 2] * prod(sizes)
            return _strided(places[:middle]) + _strided(places[middle:])
        sizes.insert(0, run)
        strides.insert(0, steps[0].tolist())
        starts = starts[::run]
    read, write = places[0].tolist()
    reading, writing = np.transpose(strides or [[1, 1]]).tolist()
    return [StridedCopy(sizes=sizes or [1], read=read, read_strides=reading, write=write, write_strides=writing)]
