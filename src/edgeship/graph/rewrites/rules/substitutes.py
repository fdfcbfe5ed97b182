"""Layers that a runtime lacks altogether, made of the few that all have: convolutions, sigmoid and arithmetic."""

from math import prod

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.nodes import attribute, constant, has_constant_parameters, operand, shape, slice_ranges
from edgeship.graph.rewrites.engine.draft import Draft
from edgeship.graph.rewrites.engine.rule import Result, rule
from edgeship.graph.rewrites.rules.layout import MOST_COPIES, rearrangement
from edgeship.graph.rewrites.rules.resizing import resize_matrices, whole_factors
from edgeship.graph.rewrites.rules.slicing import LARGEST_SELECTION


@rule("Clip", last_resort=True)
def clip_as_limits(d: Draft, node: ir.Node) -> Result:
    """It becomes Relu or Max, then Min."""
    low, high = (constant(operand(node, index)) for index in (1, 2))
    if not has_constant_parameters(node):
        return None
    x, far = d.x, np.finfo(np.float32).max
    if low is not None and low > -far:
        x = d.op("Relu", x) if low == 0 else d.op("Max", x, low)
    return d.op("Min", x, high) if high is not None and high < far else x


@rule("Clip")
def computed_clip_as_limits(d: Draft, node: ir.Node) -> Result:
    """With a bound that is computed, as for decibels below a peak, it becomes Max and Min."""
    if has_constant_parameters(node):
        return None
    x = d.x
    for op_type, index, side in (("Max", 1, -1), ("Min", 2, 1)):
        if (bound := operand(node, index)) is None:
            continue
        if (number := constant(bound)) is None or side * number < np.finfo(np.float32).max:
            x = d.op(op_type, x, bound)
    return x


@rule("Tanh", last_resort=True)
def tanh_as_sigmoid(d: Draft, node: ir.Node) -> Result:
    """It becomes 2 * Sigmoid(2 * x) - 1."""
    return d.op("Add", d.scale(d.op("Sigmoid", d.scale(d.x, 2)), 2), -1.0)


@rule("Div", last_resort=True)
def div_by_logarithm(d: Draft, node: ir.Node) -> Result:
    """a / b becomes a * (b * r) * r, where r = Exp(-Log(Abs(b)))."""
    if constant(divisor := node.inputs[1]) is not None:
        return None
    inverse = d.op("Exp", d.scale(d.op("Log", d.op("Abs", divisor)), -1))
    return d.op("Mul", d.x, d.op("Mul", d.op("Mul", divisor, inverse), inverse))


@rule("Concat")
def concat_in_stages(d: Draft, node: ir.Node) -> Result:
    """More than eight inputs are joined eight at a time."""
    parts, axis = list(node.inputs), attribute(node, "axis")
    if len(parts) <= MOST_COPIES:
        return None
    while len(parts) > 1:
        parts = [d.concat(parts[start : start + MOST_COPIES], axis) for start in range(0, len(parts), MOST_COPIES)]
    return parts[0]


@rule("Slice", cost="for each output, the channels or the pixels left out", last_resort=True)
def slice_as_conv(d: Draft, node: ir.Node) -> Result:
    """Each axis becomes a Conv whose kernel holds a single 1."""
    cuts, x = slice_ranges(node), d.x
    if len(shape(x)) != 4 or not cuts or 0 in cuts or any(kept.step < 0 for kept in cuts.values()):
        return None
    for axis, kept in sorted(cuts.items()):
        channels, size = shape(x)[1], shape(x)[axis]
        if axis == 1:
            if len(kept) * size > LARGEST_SELECTION:
                return None
            x = d.conv(x, np.equal.outer(kept, range(size)).astype(np.float32)[:, :, None, None])
            continue
        # This length leaves no pixel over, so that the stride follows from the sizes.
        taps = np.arange(size - (len(kept) - 1) * kept.step) == kept.start
        weights = np.tile(taps.astype(np.float32)[:, None], (channels, 1, 1, 1)).swapaxes(2, axis)
        x = d.conv(x, weights, group=channels, strides=[kept.step, 1] if axis == 2 else [1, kept.step])
    return x


@rule(
    "Transpose",
    "DepthToSpace",
    "SpaceToDepth",
    cost="for each element, the length of each moved axis",
    last_resort=True,
)
def transpose_as_convs(d: Draft, node: ir.Node) -> Result:
    """A Conv with an identity kernel turns the last axis into channels, until every axis is in its place."""
    (dims, order), x = rearrangement(node), d.x
    current = [axis for axis, size in enumerate(dims) if size > 1]
    for place, axis in enumerate([axis for axis in order if axis in current]):
        while current[place] != axis:
            outer, last = prod(dims[index] for index in current[:place]), dims[current[-1]]
            if last * last > LARGEST_SELECTION:
                return None
            rows = d.reshape(x, [outer, 1, prod(dims) // outer // last, last])
            x = d.conv(rows, np.eye(last)[:, None, None, :])
            current.insert(place, current.pop())
    return d.finish(x)


@rule("Resize", cost="the number of channels for each output")
def resize_as_deconv(d: Draft, node: ir.Node) -> Result:
    """Repeating each pixel becomes a ConvTranspose with a kernel of ones."""
    factors, dims = whole_factors(node), shape(d.x)
    if factors is None or len(dims) != 4 or factors[:2] != [1, 1] or dims[1] ** 2 * prod(factors) > LARGEST_SELECTION:
        return None
    if (found := resize_matrices(d, node)) is None:
        return None
    strides = [int(factor) for factor in factors[2:]]
    if not all(np.array_equal(found[axis], np.eye(dims[axis]).repeat(strides[axis - 2], axis=0)) for axis in found):
        return None
    return d.op("ConvTranspose", d.x, np.multiply.outer(np.eye(dims[1]), np.ones(strides)), strides=strides)


@rule("Exp", cost="four times the work, unless four divides the number of values", last_resort=True)
def exp_in_rows_of_four(d: Draft, node: ir.Node) -> Result:
    """Its values are laid out in rows of four, if need be as four copies of them."""
    size = prod(shape(d.x))
    if shape(d.x)[-1:] == (4,):
        return None
    if size % 4 == 0:
        return d.finish(d.op("Exp", d.reshape(d.x, [1, 1, size // 4, 4])))
    copies = d.concat([d.reshape(d.x, [1, 1, size, 1])] * 4, 1)
    powers = d.op("Exp", d.reshape(copies, [1, 1, size, 4]))
    return d.finish(d.slice(d.reshape(powers, [1, 4, size, 1]), 1, 0, 1))
