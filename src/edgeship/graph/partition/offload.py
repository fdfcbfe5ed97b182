"""The record of which nodes run on the accelerator. The import makes it, and a back end that learns more remakes it."""

from collections.abc import Mapping

import onnx_ir as ir

from edgeship.errors import UserError
from edgeship.graph.analysis.macs import macs
from edgeship.graph.ir.nodes import shape
from edgeship.graph.partition.constraints import DENIED, Profile, Refusal
from edgeship.pasting import list_override
from edgeship.results.bundle import LayerPlacement
from edgeship.results.model import Offload, OutlineNode, RefusedNode

LEAST_SHARE = 0.5  # of the MACs
MOST_NAMED = 12  # nodes in a remedy; beyond that it names their operators


def outline_of(graph: ir.Graph, subgraph: Mapping[ir.Node, int]) -> list[OutlineNode]:
    """The graph's nodes as plain data, each with the number of its subgraph if it has one."""
    position = {node: index for index, node in enumerate(graph)}
    return [
        {
            "name": str(node.name),
            "op": node.op_type,
            "from": [position[source] for source in node.predecessors()],
            "shape": list(shape(node.outputs[0])),
            "subgraph": subgraph.get(node),
            "macs": macs(node),
        }
        for node in graph
    ]


def offload_record(outline: list[OutlineNode], refused: Mapping[str, Refusal], subgraphs: int | None = None) -> Offload:
    """Lists the `refused` nodes, given by name, in their given order, and counts all others as offloaded.

    `subgraphs` is the vendor's compiler's own count. Without it, the outline's subgraphs that still have a node count.
    """
    operators = {node["name"]: node["op"] for node in outline}
    entries = [
        RefusedNode(
            node=name,
            op=operators[name],
            reason=f"{why.rule.rstrip('.')}; found {why.found}",
            rule=why.rule,
            found=why.found,
            remedy=why.remedy,
        )
        for name, why in refused.items()
        if name in operators  # a back end also has nodes of its own, such as those that carry scales
    ]
    if subgraphs is None:
        subgraphs = len({node["subgraph"] for node in outline if node["name"] not in refused} - {None})
    offloaded, total = len(outline) - len(entries), sum(node["macs"] for node in outline)
    taken = sum(node["macs"] for node in outline if node["name"] not in refused)
    share = taken / total if total else offloaded / max(len(outline), 1)
    return Offload(nodes=len(outline), offloaded=offloaded, subgraphs=subgraphs, macs_share=share, refused=entries)


def short_of_work(outline: list[OutlineNode], offload: Offload, profile: Profile) -> UserError | None:
    """The failure of a run that leaves the accelerator under half of the MACs that the user has not denied it."""
    work = {node["name"]: node["macs"] for node in outline}
    left = [entry for entry in offload["refused"] if entry["rule"] != DENIED]
    denied = sum(work[entry["node"]] for entry in offload["refused"] if entry["rule"] == DENIED)
    if sum(work[entry["node"]] for entry in left) <= (1 - LEAST_SHARE) * (sum(work.values()) - denied):
        return None
    heaviest = max(left, key=lambda entry: work[entry["node"]])
    operators = sorted({entry["op"] for entry in left if work[entry["node"]]})
    names = [entry["node"] for entry in left if work[entry["node"]]]
    kept = [entry["node"] for entry in offload["refused"] if entry["rule"] == DENIED]
    setting = list_override("target.deny", [*kept, *names] if len(names) <= MOST_NAMED else [*kept, *operators])
    way = f"set {setting}" if profile.takes_deny else "choose a target for the CPU, such as target=onnxruntime"
    return UserError(
        f"{profile.name} would run only {offload['macs_share']:.0%} of the MACs on its accelerator. The heaviest layer "
        f"that it refuses is {heaviest['op']} '{heaviest['node']}': {heaviest['reason']}",
        f"{heaviest['remedy']} To run such layers on the CPU all the same, {way}".lstrip(),
    )


def refusals(offload: Offload) -> dict[str, Refusal]:
    """A record's refusals by node, for a back end to add to or take from before it calls `offload_record` again."""
    return {entry["node"]: Refusal(entry["rule"], entry["found"], entry["remedy"]) for entry in offload["refused"]}


def placements(outline: list[OutlineNode], offload: Offload) -> list[LayerPlacement]:
    on_cpu = refusals(offload)
    return [{"node": node["name"], "runs_on": "cpu" if node["name"] in on_cpu else "accelerator"} for node in outline]
