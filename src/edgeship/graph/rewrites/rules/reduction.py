"""Reductions over any axes."""

from math import prod

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.nodes import attribute, reduced_axes, shape
from edgeship.graph.rewrites.engine.draft import Draft
from edgeship.graph.rewrites.engine.rule import Result, rule


def weights_for(node: ir.Node, count: int) -> np.ndarray:
    """The weights of a dot product that computes the mean or sum of `count` values."""
    return np.full(count, 1 / count if node.op_type == "ReduceMean" else 1.0)


@rule("ReduceMean", "ReduceSum")
def reduction_as_global_pool(d: Draft, node: ir.Node) -> Result:
    """A mean or sum over the last axes becomes GlobalAveragePool."""
    dims, axes = shape(d.x), reduced_axes(node)
    if not axes or axes[0] + len(axes) != len(dims):
        return None
    count = prod(dims[axes[0] :])
    x = d.reshape(d.x, [1, prod(dims[: axes[0]]), count // dims[-1], dims[-1]])
    return d.finish(d.scale(d.op("GlobalAveragePool", x), count if node.op_type == "ReduceSum" else 1))


@rule("ReduceMean", "ReduceSum", cost="one an input element")
def reduction_as_conv(d: Draft, node: ir.Node) -> Result:
    """A mean or sum over channels becomes a 1x1 Conv."""
    dims = shape(d.x)
    if len(dims) != 4 or reduced_axes(node) != [1]:
        return None
    return d.finish(d.conv(d.x, weights_for(node, dims[1]).reshape(1, -1, 1, 1)))


@rule("ReduceMean", "ReduceSum", cost="one an input element", last_resort=True)
def reduction_as_product(d: Draft, node: ir.Node) -> Result:
    """A mean or sum over any axes becomes a MatMul with a constant column."""
    if not (axes := reduced_axes(node)):
        return None
    x = d.transpose(d.around(d.x, axes), [0, 1, 3, 2])
    return d.finish(d.op("MatMul", x, weights_for(node, shape(x)[-1])[:, None]))


@rule("ReduceMax", "ReduceMin", "ReduceMean", "ReduceSum")
def reduction_over_height(d: Draft, node: ir.Node) -> Result:
    """The reduced axes are merged into the height of a four-axis view."""
    if not (axes := reduced_axes(node)):
        return None
    return d.finish(d.op(node.op_type, d.around(d.x, axes), [2], keepdims=1))


@rule("ReduceMax")
def maximum_as_pool(d: Draft, node: ir.Node) -> Result:
    """A maximum over any axes becomes a MaxPool over the height of a four-axis view."""
    if not (axes := reduced_axes(node)):
        return None
    x = d.around(d.x, axes)
    return d.finish(d.op("MaxPool", x, kernel_shape=[shape(x)[2], 1], strides=[shape(x)[2], 1]))


@rule("ReduceMean", "ReduceSum", last_resort=True)
def reduction_as_pool(d: Draft, node: ir.Node) -> Result:
    """A mean or sum over any axes becomes an AveragePool over the height of a four-axis view."""
    if not (axes := reduced_axes(node)):
        return None
    x = d.around(d.x, axes)
    count = shape(x)[2]
    mean = d.op("AveragePool", x, kernel_shape=[count, 1], strides=[count, 1])
    return d.finish(d.scale(mean, count if node.op_type == "ReduceSum" else 1))


@rule("ReduceMin", "ReduceL1", "ReduceL2", "ReduceSumSquare")
def reduction_spelt_out(d: Draft, node: ir.Node) -> Result:
    """A minimum or a norm becomes a maximum or a sum, between element-wise layers."""
    if not (axes := reduced_axes(node)):
        return None
    keep = attribute(node, "keepdims", 1)
    if node.op_type == "ReduceMin":
        return d.scale(d.op("ReduceMax", d.scale(d.x, -1), axes, keepdims=keep), -1)
    terms = d.op("Abs", d.x) if node.op_type == "ReduceL1" else d.op("Mul", d.x, d.x)
    total = d.op("ReduceSum", terms, axes, keepdims=keep)
    return d.op("Sqrt", total) if node.op_type == "ReduceL2" else total
