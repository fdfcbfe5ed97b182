"""Remedies that fit the model. A constraint knows only its node, and not where in the model that stands."""

import re
from collections.abc import Collection
from dataclasses import replace

import onnx_ir as ir

from edgeship.graph.analysis.macs import macs
from edgeship.graph.ir.cutting import cut_before
from edgeship.graph.ir.nodes import is_weight, upstream
from edgeship.graph.partition.constraints import DENIED, Profile
from edgeship.graph.partition.subgraphs import Partition

HEAD_SHARE = 0.01  # a node is in the model's head if less than this share of the MACs follows it
OTHER_WAY = re.compile(r"(.+)(?:, or|; otherwise) cut the model ")  # a remedy that has more to offer than a cut


def with_remedies(
    graph: ir.Graph,
    found: Partition,
    profile: Profile,
    source_tensors: Collection[str],
    rewritable: Collection[str],
    state: Collection[str],
) -> Partition:
    """Offers the rewrites for `rewritable` nodes, one cut for all those in the head, and a cut for no other.

    `state` names the outputs that are fed back. All the next step's work follows them, so they end no head.
    """
    unwanted = [node for node, why in found.refused.items() if why.rule != DENIED]
    remedies = {node: "Set target.rewrites=true." for node in unwanted if node.name in rewritable}
    fed_back = upstream(value for value in graph.outputs if value.name in state)
    head = _in_head(graph, [node for node in unwanted if node not in remedies and node not in fed_back])
    if head and (setting := cut_before(graph, head, lambda value: value.name in source_tensors)):
        remedy = f"It is in the model's head: cut that off with {setting} and compute it in your application."
        remedies |= dict.fromkeys(head, remedy)
    otherwise = "leave it on the CPU" if profile.cpu_fallback else "run the model with target=onnxruntime"
    for node in unwanted:
        if node not in remedies and "model.outputs" in (given := found.refused[node].remedy):
            others = OTHER_WAY.match(given)
            remedies[node] = f"{others[1]}." if others else f"Export the model without such a layer, or {otherwise}."
    mended = {node: replace(found.refused[node], remedy=remedy) for node, remedy in remedies.items()}
    return Partition(found.subgraph, found.refused | mended)


def _in_head(graph: ir.Graph, nodes: list[ir.Node]) -> list[ir.Node]:
    """Those that next to no work follows, such as a detector's box decoding."""
    following: dict[ir.Node, int] = {}  # the MACs of the heaviest path onward
    for node in reversed(graph):
        following[node] = macs(node) + max((following[reader] for reader in node.successors()), default=0)
    threshold = HEAD_SHARE * sum(map(macs, graph))
    return [node for node in nodes if following[node] < threshold and not is_weight(node.outputs[0])]
