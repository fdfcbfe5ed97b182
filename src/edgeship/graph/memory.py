"""Where each activation lives in one arena, when the nodes run in their order."""

from dataclasses import dataclass
from itertools import accumulate

import onnx_ir as ir

from edgeship.graph.nodes import is_weight, nbytes

ALIGNMENT = 16


@dataclass(frozen=True)
class Lifetime:
    name: str
    size: int
    first: int  # the positions of the nodes that write it and that last read it
    last: int


@dataclass(frozen=True)
class MemoryPlan:
    peak_bytes: int
    lower_bound_bytes: int  # the most that is live at once
    live_bytes: list[int]  # while each node runs
    offsets: dict[str, int]


def lifetimes(graph: ir.Graph) -> list[Lifetime]:
    position = {node: index for index, node in enumerate(graph)}
    made = [(value, position[node]) for node in graph for value in node.outputs if not is_weight(value)]
    found = []
    for value, first in [(value, 0) for value in graph.inputs] + made:
        last = (
            len(graph) - 1 if value.is_graph_output() else max(map(position.__getitem__, value.consumers()), default=0)
        )
        found.append(Lifetime(str(value.name), -(-nbytes(value) // ALIGNMENT) * ALIGNMENT, first, max(first, last)))
    return found


def plan_memory(graph: ir.Graph) -> MemoryPlan:
    tensors = lifetimes(graph)
    changes = [0] * (len(graph) + 2)
    for tensor in tensors:
        changes[tensor.first] += tensor.size
        changes[tensor.last + 1] -= tensor.size
    live = list(accumulate(changes))
    # The best packing is NP-hard to find. One of these orders usually meets the lower bound.
    orders = (
        lambda tensor: -tensor.size,
        lambda tensor: (-max(live[tensor.first], live[tensor.last]), -tensor.size),
        lambda tensor: -tensor.size * (tensor.last - tensor.first + 1),
    )
    plans = []
    for order in orders:
        offsets = _first_fit(sorted(tensors, key=order), len(live))
        peak = max(offsets[tensor.name] + tensor.size for tensor in tensors)
        plans.append(MemoryPlan(peak, max(live), live[: len(graph)], {t.name: offsets[t.name] for t in tensors}))
        if peak == max(live):
            break
    return min(plans, key=lambda plan: plan.peak_bytes)


def _first_fit(tensors: list[Lifetime], steps: int) -> dict[str, int]:
    busy: list[list[tuple[int, int]]] = [[] for _ in range(steps)]
    offsets = {}
    for tensor in tensors:
        during = range(tensor.first, tensor.last + 1)
        offset = 0
        for start, end in sorted({span for step in during for span in busy[step]}):
            if start - offset >= tensor.size:
                break
            offset = max(offset, end)
        offsets[tensor.name] = offset
        for step in during:
            busy[step] = _joined(busy[step], offset, offset + tensor.size)
    return offsets


def _joined(spans: list[tuple[int, int]], start: int, end: int) -> list[tuple[int, int]]:
    """Touching spans become one, which keeps the lists short however many tensors are live."""
    touching = [span for span in spans if span[1] == start or span[0] == end] + [(start, end)]
    return [span for span in spans if span not in touching] + [(min(touching)[0], max(touching)[1])]
