"""What a model takes on its target, by the costs that the target states, so that time can be weighed against noise.

No clock is read: the same inputs must give the same model on any machine. Times are in 8-bit MACs of a convolution.
"""

from collections.abc import Iterable
from math import prod

import onnx_ir as ir

from edgeship.graph.analysis.macs import macs
from edgeship.graph.ir.nodes import attribute, constant, shape
from edgeship.graph.ir.operators import CLAMPS, RESHAPES, WEIGHTED
from edgeship.quantize.schemes import LayerCosts


def layer_time(node: ir.Node, costs: LayerCosts) -> float:
    """With 8 bits. A reshape moves nothing, and a clamp is part of the layer before it."""
    if node.op_type in (*RESHAPES, *CLAMPS):
        return 0.0
    time = costs.value * sum(prod(shape(value)) for value in node.outputs)
    weights = constant(node.inputs[1]) if node.op_type in WEIGHTED else None
    if weights is None:
        return time + macs(node)
    is_depthwise = node.op_type == "Conv" and attribute(node, "group", 1) > 1 and weights.shape[1] == 1
    return time + costs.weight * weights.size + macs(node) * (costs.depthwise if is_depthwise else 1)


def model_time(graph: ir.Graph, costs: LayerCosts) -> float:
    return max(1.0, sum(layer_time(node, costs) for node in graph))


def widening_time(nodes: Iterable[ir.Node], costs: LayerCosts) -> float:
    """What it adds to run these layers in 16 bits."""
    return (costs.sixteen_bits - 1) * sum(layer_time(node, costs) for node in nodes)


def split_time(node: ir.Node, source: ir.Value, costs: LayerCosts) -> float:
    """What it adds to take the factors out of `source` again for this layer alone."""
    return costs.splits.get(node.op_type, costs.value) * prod(shape(source))
