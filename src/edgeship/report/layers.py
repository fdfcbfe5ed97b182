"""What the stages know of each layer, in one row: where it runs, in how many bits, its error and its cost."""

from typing import NamedTuple

from edgeship.results.bundle import LayerPlacement
from edgeship.results.evaluation import EvaluationRecord, LayerErrorRecord
from edgeship.results.model import ImportRecord, OutlineNode, RefusedNode, placed_outline
from edgeship.results.summary import Summary

FLOAT = 32


class Layer(NamedTuple):
    node: OutlineNode
    rule: int | None  # the number of the rule that refuses it, from 1
    rewrite: int | None  # the place of the rewrite that made it
    bits: int | None  # None if there is no telling, as for a refused layer or one that the quantiser replaced
    error: LayerErrorRecord | None  # None if it is fused into another layer, or nothing was measured
    cost: float  # its share of the compiler's cycles if there are any, and else of the MACs
    at_fault: bool


class Layers(NamedTuple):
    rows: list[Layer]
    places: dict[str, int]  # by name
    refusals: list[list[RefusedNode]]  # for each rule
    cost_unit: str


def layers_of(
    summary: Summary,
    imported: ImportRecord | None,
    evaluation: EvaluationRecord | None,
    compiled: list[LayerPlacement],
) -> Layers:
    if not imported or not (offload := summary["offload"]):
        return Layers([], {}, [], "")
    nodes = placed_outline(imported["graph"], offload)
    by_rule: dict[str, list[RefusedNode]] = {}
    for refused in offload["refused"]:
        by_rule.setdefault(refused["rule"], []).append(refused)
    rules = {one["node"]: number for number, group in enumerate(by_rule.values(), 1) for one in group}
    rewrites = {name: place for place, one in enumerate(imported["rewrites"]) for name in (one["node"], *one["made"])}
    measured = evaluation["layers"] if evaluation else []
    errors = {layer["name"]: layer for layer in sorted(measured, key=lambda layer: -layer["alone_db"])}
    bits = _bits(nodes, measured, summary["sixteen_bit"]) if measured else {}
    cycles = {layer["node"]: layer["cycles"] for layer in compiled if "cycles" in layer}
    costs = cycles or {node["name"]: node["macs"] for node in nodes}
    whole, at_fault = sum(costs.values()) or 1, evaluation and evaluation["at_fault"]
    rows = [
        Layer(
            node,
            rules.get(name := node["name"]),
            rewrites.get(name),
            None if name in rules else bits.get(name),
            errors.get(name),
            costs.get(name, 0) / whole,
            name == at_fault,
        )
        for node in nodes
    ]
    places = {node["name"]: place for place, node in enumerate(nodes)}
    return Layers(rows, places, list(by_rule.values()), "estimated cycles" if cycles else "multiply-adds")


def _bits(nodes: list[OutlineNode], measured: list[LayerErrorRecord], sixteen_bit: list[str]) -> dict[str, int]:
    """Layers are in float from where nothing after them is quantised, as a detector's decoding often is."""
    bits = {name: layer["bits"] for layer in measured for name in layer["members"]} | dict.fromkeys(sixteen_bit, 16)
    feeding: set[int] = set()
    for place, node in reversed(list(enumerate(nodes))):
        if node["name"] in bits or place in feeding:
            feeding.update(node["from"])
        else:
            bits[node["name"]] = FLOAT
    return bits
