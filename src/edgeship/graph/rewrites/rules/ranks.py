"""Layers on more axes than a target has, as in networks for video, or on none at all."""

from math import prod
from typing import Any

import onnx_ir as ir

from edgeship.graph.ir.edit import Operand, attributes_of
from edgeship.graph.ir.nodes import constant, reads, shape
from edgeship.graph.ir.operators import ELEMENT_WISE, GLOBAL_POOLS, POOLS
from edgeship.graph.ir.windows import Window, windows
from edgeship.graph.rewrites.engine.draft import Draft
from edgeship.graph.rewrites.engine.rule import Result, rule
from edgeship.graph.rewrites.rules.filters import ONE_ROW


def merged_to_four(shapes: list[list[int]]) -> list[list[int]] | None:
    """Joins neighbouring axes that every operand broadcasts alike. The first shape is the result's.

    The batch and the channels stay apart if they can, so that the view is the one that convolutions beside it have.
    """
    while (rank := len(shapes[0])) > 4:
        for axis in (*range(2, rank - 1), 1, 0):
            pairs = [dims[axis : axis + 2] for dims in shapes]
            if all(pair in (pairs[0], [1, 1]) for pair in pairs):
                shapes = [[*dims[:axis], prod(pair), *dims[axis + 2 :]] for dims, pair in zip(shapes, pairs)]
                break
        else:
            return None
    return shapes


@rule(*ELEMENT_WISE)
def element_wise_on_four_axes(d: Draft, node: ir.Node) -> Result:
    """Reshapes join neighbouring axes until four are left."""
    dims = shape(node.outputs[0])
    tensors = [value for value in reads(node) if shape(value)]
    aligned = [[1] * (len(dims) - len(shape(value))) + list(shape(value)) for value in tensors]
    if len(dims) <= 4 or (merged := merged_to_four([list(dims), *aligned])) is None:
        return None
    views: dict[ir.Value | None, Operand] = {}
    for value, view in zip(tensors, merged[1:]):
        views[value] = d.reshape(value, view) if (data := constant(value)) is None else data.reshape(view)
    return d.finish(d.op(node.op_type, *(views.get(value, value) for value in node.inputs), **attributes_of(node)))


@rule(*ELEMENT_WISE)
def scalar_as_vector(d: Draft, node: ir.Node) -> Result:
    """A layer on a number without axes works on a vector of one."""
    if shape(node.outputs[0]):
        return None
    inputs = [value if value is None or constant(value) is not None else d.reshape(value, [1]) for value in node.inputs]
    return d.finish(d.op(node.op_type, *inputs, **attributes_of(node)))


@rule("BatchNormalization", "InstanceNormalization", *GLOBAL_POOLS)
def volume_as_tall_plane(d: Draft, node: ir.Node) -> Result:
    """A layer that treats all places of a channel alike sees them as one plane."""
    dims = shape(d.x)
    if len(dims) <= 4:
        return None
    plane = d.reshape(d.x, [*dims[:2], prod(dims[2:-1]), dims[-1]])
    return d.finish(d.op(node.op_type, plane, *node.inputs[1:], **attributes_of(node)))


@rule(*POOLS)
def pool_planes_then_depth(d: Draft, node: ir.Node) -> Result:
    """A 3-D pool becomes a 2-D one of each plane, and another along the depth."""
    dims = shape(d.x)
    if len(dims) != 5:
        return None
    depth, rows, columns = windows(node)
    planes = pooled(d, d.reshape(d.x, [dims[0], dims[1] * depth.size, *dims[3:]]), [rows, columns])
    stack = d.reshape(planes, [*dims[:3], rows.out * columns.out])
    return d.finish(pooled(d, stack, [depth, ONE_ROW]))


def pooled(d: Draft, x: ir.Value, axes: list[Window]) -> ir.Value:
    """The node's pool over two of its windows. Their padding stays as it is, since an average may count it."""
    if all(w.kernel == w.stride == 1 and not w.before and not w.after for w in axes):
        return x
    window: dict[str, Any] = {
        "kernel_shape": [w.kernel for w in axes],
        "strides": [w.stride for w in axes],
        "dilations": [w.dilation for w in axes],
        "pads": [w.before for w in axes] + [w.after for w in axes],
    }
    return d.op(d.node.op_type, x, **attributes_of(d.node) | window)
