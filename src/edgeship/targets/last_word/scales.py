"""Checking that a compiler kept our scales. One that chooses its own throws away the calibration."""

from collections.abc import Callable, Collection, Mapping

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.operators import WEIGHTED
from edgeship.graph.ir.qdq import activation_params, constant_dequantizer, qdq_operands
from edgeship.targets.last_word.names import owners

RELATIVE_ERROR = 1e-6  # a scale may pass through text, or through float64


def among(reported: Collection[float]) -> Callable[[float], bool]:
    """Whether a scale is one of those that a compiler lists."""
    known = np.sort(np.array([*reported, np.inf]))
    return lambda scale: bool(known[known.searchsorted(scale * (1 - RELATIVE_ERROR))] <= scale * (1 + RELATIVE_ERROR))


def scales_finding(
    graph: ir.Graph, is_kept: Callable[[float], bool], layers: Collection[str], weights: bool = True
) -> str:
    """A sentence on which activations' and weights' scales of the QDQ graph the compiler has, naming `layers`."""
    sets: dict[str, list[float]] = {}
    for node in graph:
        if params := activation_params(node):
            sets[str(node.name)] = [params.scale]
        stored = constant_dequantizer(node.inputs[1]) if weights and node.op_type in WEIGHTED else None
        if stored and (operands := qdq_operands(stored)):
            sets[str(node.name)] = operands.scale.ravel().tolist()
    kept = {name: all(map(is_kept, scales)) for name, scales in sets.items()}
    return kept_finding("scales", "activations and weights" if weights else "activations", kept, owners(graph, layers))


def kept_finding(what: str, of: str, kept: Mapping[str, bool], layer_of: Mapping[str, str]) -> str:
    """A sentence on how many nodes have `what` as we gave it, which names the layers of the others."""
    lost = [name for name, is_kept in kept.items() if not is_kept]
    if not lost:
        return f"The compiler kept our {what} for all {len(kept)} {of}."
    names = list(dict.fromkeys(layer_of.get(name, name) for name in lost))
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return (
        f"The compiler kept our {what} for {len(kept) - len(lost)} of {len(kept)} {of}. "
        f"It merged or changed those of {', '.join(names[:5])}{more}."
    )
