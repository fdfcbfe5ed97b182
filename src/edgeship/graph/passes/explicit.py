"""Spelling out what ONNX lets a node leave implied, so that later code has one form to read."""

from functools import reduce

import numpy as np
import onnx
import onnx_ir as ir

from edgeship.graph.ir.edit import Builder, attributes_of, set_attributes, set_input, window_defaults
from edgeship.graph.ir.inference import OPSET
from edgeship.graph.ir.nodes import (
    GEMM_DEFAULTS,
    attribute,
    constant,
    gemm_deviations,
    has_constant_parameters,
    is_computed,
    operand,
    shape,
)
from edgeship.graph.ir.operators import QDQ, REDUCTIONS, WINDOWED

WITH_AXIS = (
    "ArgMax", "ArgMin", "Concat", "Flatten", "Gather", "GatherElements", "Hardmax", "LayerNormalization", "LogSoftmax",
    "LpNormalization", "ScatterElements", "Softmax", "Split", "TopK",
)  # fmt: skip


def spell_out(node: ir.Node) -> bool:
    """Writes a node's default attributes out, counts its axes from the front, and states its sizes in full.

    It never counts as a change: the layers stay as they are.
    """
    op = node.op_type
    if op in WINDOWED:
        set_attributes(node, **window_defaults(op, node.inputs) | attributes_of(node))
    if op in WITH_AXIS:
        axis = attribute(node, "axis", onnx.defs.get_schema(op, OPSET).attributes["axis"].default_value.i)
        set_attributes(node, axis=axis + len(shape(node.inputs[0])) if axis < 0 else axis)
    if op == "Transpose" and shape(node.inputs[0]):
        backwards = list(reversed(range(len(shape(node.inputs[0])))))
        set_attributes(node, perm=attribute(node, "perm", backwards))
    elif op in QDQ and attribute(node, "axis", 1) < 0:
        set_attributes(node, axis=attribute(node, "axis") + len(shape(node.inputs[0])))
    elif op == "Reshape":
        _set_integers(node, 1, shape(node.outputs[0]))
        set_attributes(node, allowzero=int(0 in shape(node.outputs[0])) or None)
    elif op == "Split":
        _set_integers(node, 1, [shape(part)[attribute(node, "axis")] for part in node.outputs])
        set_attributes(node, num_outputs=None)
    elif op == "Gather" and (indices := constant(node.inputs[1])) is not None:
        _set_integers(node, 1, indices % shape(node.inputs[0])[attribute(node, "axis")])
    elif op == "Resize":
        _drop_empty_inputs(node)
    elif has_constant_parameters(node):
        if op in ("Squeeze", "Unsqueeze", *REDUCTIONS):
            _spell_axes(node)
        elif op == "Slice":
            _spell_slice(node)
        elif op == "Pad":
            _spell_pad(node)
    return False


def split_sum(node: ir.Node) -> bool:
    """Replaces a Sum by a chain of Adds."""
    b = Builder(node)
    b.replace(reduce(lambda total, term: b.op("Add", total, term), node.inputs))  # type: ignore[arg-type]
    return True


def to_gemm(node: ir.Node) -> bool:
    """Restates a fully connected layer as the canonical Gemm: transB=1, with one bias for each output."""
    weights, bias = constant(node.inputs[1]), constant(operand(node, 2))
    if weights is None or weights.dtype != np.float32 or weights.ndim != 2 or len(shape(node.inputs[0])) != 2:
        return False
    settings = GEMM_DEFAULTS | attributes_of(node)
    width = shape(node.outputs[0])[1]
    if not gemm_deviations(node) and bias is not None and bias.shape == (width,):
        return False
    if is_computed(node, 2):
        return False
    bias = np.zeros(width, np.float32) if bias is None else bias * np.float32(settings["beta"])
    by_row = bias.ndim == 2 and bias.shape[0] > 1
    b = Builder(node)
    x = b.op("Transpose", node.inputs[0], perm=[1, 0]) if settings["transA"] else node.inputs[0]
    weights = (weights if settings["transB"] else weights.T) * np.float32(settings["alpha"])
    y = b.op("Gemm", x, weights, np.zeros(width) if by_row else np.broadcast_to(bias.reshape(-1), width), transB=1)
    b.replace(b.op("Add", y, bias) if by_row else y, keep=(y, node))
    return True


def _set_integers(node: ir.Node, index: int, values: object) -> None:
    array, old = np.array(values, np.int64), constant(operand(node, index))
    if old is None or old.dtype != np.int64 or not np.array_equal(old, array):
        set_input(node, index, array)


def _drop_empty_inputs(node: ir.Node) -> None:
    for index, value in enumerate(node.inputs):
        if value is not None and 0 in shape(value):
            set_input(node, index, None)


def _spell_axes(node: ir.Node) -> None:
    sizes = shape(node.outputs[0] if node.op_type == "Unsqueeze" else node.inputs[0])
    axes = constant(operand(node, 1))
    if axes is not None and axes.size:
        _set_integers(node, 1, np.sort(axes.reshape(-1) % len(sizes)))
    elif node.op_type == "Squeeze" and axes is None:
        _set_integers(node, 1, [axis for axis, size in enumerate(sizes) if size == 1])
    elif node.op_type in REDUCTIONS and not attribute(node, "noop_with_empty_axes"):
        _set_integers(node, 1, range(len(sizes)))


def _spell_slice(node: ir.Node) -> None:
    """Gives a Slice all four of starts, ends, axes and steps, within bounds and in the order of the axes."""
    sizes, kept = shape(node.inputs[0]), shape(node.outputs[0])
    starts, _, axes, steps = (constant(operand(node, index)) for index in (1, 2, 3, 4))
    assert starts is not None
    axes = np.arange(len(starts)) if axes is None else axes % len(sizes)
    rows = []
    steps = np.ones(len(axes), np.int64) if steps is None else steps
    for start, axis, step in zip(starts.tolist(), axes.tolist(), steps.tolist()):
        if start < 0:
            start += sizes[axis]
        latest = sizes[axis] - 1 if step < 0 else sizes[axis]
        start = min(max(start, 0), latest)
        step = step if kept[axis] > 1 else 1
        end = min(start + kept[axis] * step, sizes[axis])
        # A backward slice that takes element 0 ends before it, which only an index beyond the front can say.
        rows.append((start, end if end >= 0 else -sizes[axis] - 1, axis, step))
    rows.sort(key=lambda row: row[2])  # by axis
    for index, column in enumerate(zip(*rows), 1):
        _set_integers(node, index, column)


def _spell_pad(node: ir.Node) -> None:
    """Gives a Pad its amounts for every axis, in place of a list of axes."""
    pads, axes = constant(node.inputs[1]), constant(operand(node, 3))
    if pads is not None and axes is not None:
        full = np.zeros((2, len(shape(node.inputs[0]))), np.int64)
        full[:, axes] = pads.reshape(2, -1)
        set_input(node, 1, full.reshape(-1))
        set_input(node, 3, None)
        node.resize_inputs(3)
