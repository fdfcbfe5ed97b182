"""Cutting a detector at the maps of its head, for a target that has a layer of its own to decode them."""

import math
from collections.abc import Sequence
from itertools import permutations

import onnx_ir as ir

from edgeship.errors import UserError
from edgeship.graph.ir.cutting import cut
from edgeship.graph.ir.edit import GraphBuilder
from edgeship.graph.ir.inference import infer
from edgeship.graph.ir.nodes import shape
from edgeship.tasks.detection.heads import Grid, describe_outputs

NO_HEAD = "Leave target.head unset: the model is then compiled whole."


def head_maps(graph: ir.Graph) -> list[list[ir.Value]]:
    """For each tensor that a decoding layer reads, the last convolutions that it joins. The finest level comes first.

    Only a level's box, objectness and classes are joined. Any other convolution stands alone.
    """
    levels: dict[Grid, dict[ir.Value, None]] = {}
    for output in describe_outputs(graph, [], batch=1):
        for grid, layers in output.maps.items():
            levels.setdefault(grid, {}).update(dict.fromkeys(layers))
    if not levels:
        raise UserError("target.head is for a detector that ends in convolutions, and this model does not", NO_HEAD)
    maps = []
    for grid in sorted(levels, key=math.prod, reverse=True):
        orders = permutations(levels[grid]) if len(levels[grid]) == 3 else ()
        joined = next((order for order in orders if [shape(each)[1] for each in order[:2]] == [4, 1]), None)
        maps += [list(joined)] if joined else [[layer] for layer in levels[grid]]
    return maps


def at_maps(whole: ir.Model, state: Sequence[str] = ()) -> ir.Model:
    """A copy whose outputs are those tensors, before any activation. `state` names the outputs that are fed back."""
    if state:
        raise UserError(f"target.head gives only boxes, and the model needs its state '{state[0]}' too", NO_HEAD)
    model = whole.clone()
    build = GraphBuilder(model.graph, "head/")
    ends = [build.op("Concat", *parts, axis=1) if len(parts) > 1 else parts[0] for parts in head_maps(model.graph)]
    for node in build.nodes:
        infer(node)
    cut(model.graph, [str(value.name) for value in ends])
    return model
