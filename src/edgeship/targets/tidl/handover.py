"""The model that TI's compiler is given, and how its nodes stand to the imported model's."""

import re
from dataclasses import dataclass, field, replace

import onnx
import onnx_ir as ir

from edgeship.frames.frameset import Feed
from edgeship.graph.ir.edit import fresh_name
from edgeship.graph.ir.operators import QDQ
from edgeship.graph.verify.equivalence import TOLERANCE, difference
from edgeship.results.model import OutlineNode
from edgeship.targets.tidl import opset, proof, qdq, ranges, settling
from edgeship.targets.tidl.head.tail import attach
from edgeship.targets.tidl.spelling import spell_out

# TI's options and files are lists split at commas, spaces and equals signs, read into short C buffers.
UNSAFE = re.compile(r"[^\w./:-]", re.ASCII)
LONGEST_NAME = 200


@dataclass(frozen=True)
class HandOver:
    """The lowered model, as a graph and as the bytes that ship."""

    model: ir.Model
    data: bytes
    layers: dict[str, list[str]]  # an imported node: the nodes that stand for it here, its own first
    sixteen_bit: list[str]  # tensors
    sixteen_bit_weights: list[str]  # the tensors of the layers that have 16 bits only in their weights
    maps: dict[str, str] = field(default_factory=dict)  # the names that a detection layer's inputs have here
    tail: list[str] = field(default_factory=list)  # the nodes that stand for that layer


def hand_over(
    model: ir.Model, release: str, imported: list[OutlineNode], carried: ranges.Carried | None, frame: Feed
) -> HandOver:
    """Lowers `model`, in place, to what the release reads, and proves that its outputs stay the same.

    `carried` is what the quantiser chose, if the model is a float one that has to carry that.
    """
    graph = model.graph
    wide, wide_weights = ranges.sixteen_bit_tensors(graph, carried.record) if carried else ([], [])
    if carried:
        ranges.add_clips(graph, carried, {node["name"] for node in imported if node["subgraph"] is None})
    # Proved node by node: in a whole QDQ model, a difference in the last bit can tip a rounding.
    spell_out(graph, release)
    inputs = [frame[str(value.name)] for value in graph.inputs]
    expected = proof.outputs(model, inputs)

    qdq.fit_activations(graph)
    settling.settle(graph)
    layers = _layers(graph, {node["name"] for node in imported})
    renamed = _make_names_plain(graph)
    before = model.clone()
    opset.lower(model, release)
    data = _serialised(model)
    error = max(map(difference, expected, proof.outputs(data, inputs)))
    if error > TOLERANCE:
        earlier = map(difference, expected, proof.outputs(before, inputs))
        error = max(*earlier, proof.worst_node_error(before, model, inputs))
    if error > TOLERANCE:
        raise RuntimeError(f"Lowering the model for TIDL {release} changed its outputs by {error}")
    return HandOver(
        model,
        data,
        {layer: [str(node.name) for node in nodes] for layer, nodes in layers.items()},
        [renamed.get(name, name) for name in wide],
        [renamed.get(name, name) for name in wide_weights],
    )


def with_tail(given: HandOver, tail: ir.Model, outputs: list[str], release: str) -> HandOver:
    """Ends the model, in place, in the nodes of a detection layer. `outputs` are the names that its maps had."""
    model = given.model
    maps = dict(zip(outputs, model.graph.outputs))
    opset.lower(tail, release, least=model.opset_imports[""])
    nodes = attach(model.graph, settling.as_the_runtime_leaves_it(tail), maps)
    names = {name: str(value.name) for name, value in maps.items()}
    return replace(given, data=_serialised(model), maps=names, tail=[str(node.name) for node in nodes])


def _layers(graph: ir.Graph, imported: set[str]) -> dict[str, list[ir.Node]]:
    """A node that was added since the import belongs with the latest imported node that it follows."""
    layers: dict[str, list[ir.Node]] = {}
    owners: dict[ir.Node | None, tuple[int, str]] = {}
    for position, node in enumerate(graph):
        before = [owners[value.producer()] for value in node.inputs if value and value.producer() in owners]
        if before and node.name not in imported:
            owners[node] = max(before)
        elif node.op_type not in QDQ:
            owners[node] = position, str(node.name)
        if node.op_type not in QDQ:
            layers.setdefault(owners[node][1], []).append(node)
    if first := next((name for name in layers if name in imported), None):
        for stray in [name for name in layers if name not in imported]:  # added straight after an input
            layers[first] += layers.pop(stray)
    return layers


def _make_names_plain(graph: ir.Graph) -> dict[str, str]:
    """Returns the tensors' new names."""
    renamed = {}
    values = [*graph.inputs, *graph.initializers.values(), *(value for node in graph for value in node.outputs)]
    items: list[ir.Node | ir.Value] = [*graph, *values]
    for item in items:
        old = item.name or ""
        if (plain := UNSAFE.sub("_", old)[-LONGEST_NAME:]) != old:
            item.name = fresh_name(graph, plain)
            if isinstance(item, ir.Value):
                renamed[old] = str(item.name)
    return renamed


def _serialised(model: ir.Model) -> bytes:
    proto = ir.to_proto(model)
    for part in (proto.graph, *proto.graph.node, *proto.graph.input, *proto.graph.output, *proto.graph.value_info):
        part.ClearField("metadata_props")  # new in IR 10
    data = bytes(proto.SerializeToString())
    onnx.checker.check_model(data)
    return data
