"""Carrying edgeship's weights, ranges and 16-bit layers in a float model, for TI's compiler to quantise.

TIDL merges a Clip into the layer before it, and calibrates on what comes out. So a range rides on a Clip.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.edit import Builder, attributes_of, set_input
from edgeship.graph.ir.nodes import constant, operand, sole_reader, upstream
from edgeship.graph.ir.operators import ARITHMETIC, CLAMPS, WEIGHTED
from edgeship.graph.ir.qdq import constant_dequantizer, real_constant
from edgeship.quantize.schemes import Scheme
from edgeship.quantize.tensors import silu_product
from edgeship.results.quantization import Quantization
from edgeship.targets.tidl.qdq import is_symmetric

# After any other layer, a Clip would be a layer of its own. Their ranges follow from their inputs'.
MERGES_A_CLIP = (*WEIGHTED, "BatchNormalization", *ARITHMETIC)


@dataclass(frozen=True)
class Carried:
    """What the quantiser chose."""

    record: Quantization
    scheme: Scheme
    symmetric: Collection[str]  # the tensors of signed integers without a zero point


def symmetric_tensors(quantised: ir.Graph) -> set[str]:
    return {str(node.inputs[0].name) for node in quantised if node.inputs[0] and is_symmetric(node)}


def put_weights_on_grid(graph: ir.Graph, quantised: ir.Graph) -> None:
    """Gives each layer the weights and bias that were measured. TI's own rounding then has nothing to move."""
    twins = {node.name: node for node in quantised if node.op_type in WEIGHTED}
    for node in [node for node in graph if node.name in twins]:
        for index, value in enumerate(twins[node.name].inputs):
            if constant_dequantizer(value) and (measured := real_constant(value)) is not None:
                set_input(node, index, measured.astype(np.float32))


def sixteen_bit_tensors(graph: ir.Graph, record: Quantization) -> tuple[list[str], list[str]]:
    """The layers with 16-bit outputs, and the others with 16-bit weights, as TIDL names them."""
    has_wide_output = {layer["name"]: layer["output"] for layer in record["sixteen_bit_layers"]}
    outputs = _named(node for node in graph if has_wide_output.get(str(node.name)))
    weights = _named(node for node in graph if node.name in has_wide_output and node.op_type in WEIGHTED)
    return outputs, [name for name in weights if name not in outputs]


def with_outputs_alike(graph: ir.Graph, record: Quantization) -> Quantization:
    """TI's detection layer reads all its maps as one type, so if one has 16 bits, all get them.

    So they do if the quantiser left a map in float, as its parts are too unlike for one scale of 8 bits.
    """
    wide = {layer["name"] for layer in record["sixteen_bit_layers"] if layer["output"]}
    last = {node.name for node in upstream(graph.outputs, _is_read_by_a_layer)}
    if wide.isdisjoint(last) and not record["kept_apart"]:
        return record
    layers = [layer for layer in record["sixteen_bit_layers"] if layer["name"] not in last]
    layers += [{"name": str(node.name), "output": True} for node in graph if node.name in last]
    return {**record, "sixteen_bit_layers": layers}


def _is_read_by_a_layer(value: ir.Value) -> bool:
    return any(node.op_type in WEIGHTED for node in value.consumers())


def _named(nodes: Iterable[ir.Node]) -> list[str]:
    """TIDL names a layer after the last tensor of the nodes that it merged."""
    tensors = (_activation_after(value) or value for node in nodes for value in node.outputs)
    return list(dict.fromkeys(str(value.name) for value in tensors))


def add_clips(graph: ir.Graph, carried: Carried, on_arm: Collection[str]) -> None:
    """Puts each range on a Clip that TIDL will merge. Every tensor keeps its name, but not its identity."""
    ranges, scheme = carried.record["ranges"], carried.scheme
    wide = {layer["name"] for layer in carried.record["sixteen_bit_layers"] if layer["output"]}
    # A fused SiLU takes no Clip, which would be a layer of its own there.
    silus = {silu_product(node) for node in graph if node.op_type == "Sigmoid" and scheme.fused_silu}
    for node in [node for node in graph if node not in silus]:
        output = node.outputs[0]
        if output.name not in ranges or node.name in on_arm or ranges[output.name][1] <= 0:
            continue
        low, high = min(ranges[output.name][0], 0.0), ranges[output.name][1]
        if not scheme.asymmetric:
            low, high = _pinning_bounds(low, high, 16 if node.name in wide else 8)
        elif output.name in carried.symmetric:
            low = -high  # TIDL divides the larger bound by 127, so one of -128 steps would widen the step
        build = Builder(node)
        if node.op_type == "Relu":
            build.replace(build.op("Clip", node.inputs[0], 0.0, float(high)))
        elif node.op_type == "Clip":
            for index, bound, tighter in ((1, low, max), (2, high, min)):
                old = constant(operand(node, index))
                set_input(node, index, np.array(bound if old is None else tighter(bound, old.item()), np.float32))
        elif node.op_type in MERGES_A_CLIP and not _activation_after(output):
            copy = build.op(node.op_type, *node.inputs, **attributes_of(node))
            build.replace(build.op("Clip", copy, float(low), float(high)), keep=(copy, node))


def _pinning_bounds(low: float, high: float, bits: int) -> tuple[float, float]:
    """TIDL takes a symmetric tensor's scale from a Clip only if that starts at 0 or is exactly symmetric.

    It then divides the upper bound by a power of two, so the bound is one step past the largest integer.
    """
    return (low, -low) if low < 0 else (0.0, high * 2**bits / (2**bits - 1))


def _activation_after(value: ir.Value) -> ir.Value | None:
    reader = sole_reader(value)
    return reader.outputs[0] if reader is not None and reader.op_type in CLAMPS else None
