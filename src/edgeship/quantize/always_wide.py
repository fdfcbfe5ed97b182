"""The tensors that have 16 bits in every build, with no search: a detector's decoding, and a stream's state."""

from collections.abc import Collection, Iterable

import onnx_ir as ir

from edgeship.quantize.qdq.placement import QdqPlacement, TiedTensors
from edgeship.quantize.qdq.squares import feeding, is_square
from edgeship.quantize.schemes import Scheme
from edgeship.quantize.tensors import name


def wide_decoding(placement: QdqPlacement, decoding: Collection[str]) -> set[TiedTensors]:
    groups = [group for group in placement.groups if any(name(value) in decoding for value in group.sources)]
    return _allowed(groups, placement.scheme, wide_roots=False)


def wide_stream(
    graph: ir.Graph, placement: QdqPlacement, carriers: Iterable[TiedTensors], squared: list[ir.Value]
) -> set[TiedTensors]:
    """What carries the state, and the squares with what feeds them."""
    groups = [placement.group[value] for value in (*squared, *feeding(graph, squared)) if value in placement.group]
    return _allowed([*carriers, *groups], placement.scheme, placement.scheme.wide_roots)


def _allowed(groups: Iterable[TiedTensors], scheme: Scheme, wide_roots: bool) -> set[TiedTensors]:
    """Those of the groups to which the target can give 16 bits."""

    def is_narrow(node: ir.Node) -> bool:
        exempt = wide_roots and (is_square(node) or node.op_type == "Sqrt")
        return node.op_type in scheme.narrow_ops and not exempt

    if not (scheme.has_16_bits or scheme.wide_decoding):
        return set()
    return {group for group in groups if not any(map(is_narrow, group.nodes))}
