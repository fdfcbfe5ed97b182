"""Layers that work along one axis, moved to an axis that the target has them for."""

from collections.abc import Sequence
from math import prod

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.edit import Operand, attributes_of
from edgeship.graph.ir.nodes import attribute, constant, shape, slice_ranges
from edgeship.graph.rewrites.engine.draft import Draft
from edgeship.graph.rewrites.engine.rule import Result, rule

OPS = ("ArgMax", "Concat", "Gather", "Slice", "Softmax", "Split")


def working_axis(node: ir.Node) -> int | None:
    """The one axis that the node works along, or None if there are several."""
    if node.op_type == "Slice":
        cuts = slice_ranges(node)
        return next(iter(cuts)) if len(cuts) == 1 else None
    if node.op_type == "Gather" and len(shape(node.inputs[1])) != 1:
        return None
    return attribute(node, "axis", -1 if node.op_type == "Softmax" else 0) % len(shape(node.inputs[0]))


def along_view(d: Draft, node: ir.Node, order: Sequence[int]) -> Result:
    """Runs the node on the view [1, before, axis, after], with the axes of that view in this `order`."""
    if (axis := working_axis(node)) is None:
        return None

    def view(value: ir.Value | None) -> Operand:
        assert value is not None
        if (data := constant(value)) is not None:
            return data.reshape(1, prod(data.shape[:axis]), data.shape[axis], -1).transpose(order)
        return d.transpose(d.around(value, [axis]), order)

    count, position = len(node.inputs) if node.op_type == "Concat" else 1, order.index(2)
    inputs: list[Operand] = [*map(view, node.inputs[:count]), *node.inputs[count:]]
    attributes = attributes_of(node)
    if node.op_type == "Slice":
        inputs[3] = [position]
    else:
        attributes["axis"] = position
    if node.op_type == "ArgMax":
        attributes["keepdims"] = 1
    results = d.outputs_of(node.op_type, *inputs, outputs=len(node.outputs), **attributes)
    back = np.argsort(order).tolist()
    return [d.reshape(d.transpose(new, back), shape(old)) for new, old in zip(results, node.outputs)]


@rule(*OPS)
def along_height(d: Draft, node: ir.Node) -> Result:
    """Reshapes make the working axis the height of a four-axis view."""
    return along_view(d, node, [0, 1, 2, 3])


@rule(*OPS)
def along_width(d: Draft, node: ir.Node) -> Result:
    """Reshapes and Transposes make the working axis the last."""
    return along_view(d, node, [0, 1, 3, 2])


@rule(*OPS)
def along_channels(d: Draft, node: ir.Node) -> Result:
    """Reshapes and Transposes make the working axis the channels."""
    return along_view(d, node, [0, 2, 1, 3])
