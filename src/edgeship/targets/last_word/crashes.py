"""Finding the layer at which a compiler begins to fail, by giving it only the start of the model."""

import logging
from bisect import bisect_left
from collections.abc import Callable

import onnx_ir as ir

from edgeship.graph.ir.edit import remove_unread
from edgeship.graph.ir.nodes import is_fused, is_weight
from edgeship.graph.ir.operators import QDQ

logger = logging.getLogger(__name__)


def first_failing_layer(model: ir.Model, fails: Callable[[ir.Model], bool]) -> str | None:
    """The last layer of the shortest start of the model that fails, given that the whole does. None if it has none."""
    layers = [str(node.name) for node in model.graph if node.op_type not in QDQ and not is_fused(node)]
    if not layers:
        return None
    logger.info("The compiler failed; looking for the cause among %d layers", len(layers))
    return layers[bisect_left(layers, True, hi=len(layers) - 1, key=lambda layer: fails(up_to(model, layer)))]


def up_to(model: ir.Model, last: str) -> ir.Model:
    """A copy that ends with that layer. Its outputs are the results that no layer of it reads."""
    start = model.clone()
    graph = start.graph
    nodes = list(graph)
    kept = set(nodes[: [node.name for node in nodes].index(last) + 1])
    for node in nodes:  # a layer keeps its activation function, and the Q and DQ of its result
        if (node.op_type in QDQ or is_fused(node)) and kept.intersection(node.predecessors()):
            kept.add(node)
    ends = [
        value
        for node in nodes
        if node in kept
        for value in node.outputs
        if not kept.intersection(value.consumers()) and not is_weight(value)
    ]
    graph.outputs.clear()
    graph.outputs.extend(ends)
    remove_unread(graph, reversed(nodes))
    for value in [value for value in graph.inputs if not value.uses()]:
        graph.inputs.remove(value)
    return start
