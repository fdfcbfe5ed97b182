"""Carrying edgeship's ranges and 16-bit layers in a float model, for TI's compiler to quantise.

TIDL merges a Clip into the layer before it, and calibrates on what comes out. So a range rides on a Clip.
"""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from edgeship.graph.edit import Builder, attributes_of, set_input
from edgeship.graph.nodes import constant, operand, sole_reader

ACTIVATIONS = ("Relu", "Clip")
# After any other layer, a Clip would be a layer of its own. Their ranges follow from their inputs'.
MERGES_A_CLIP = ("Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization", "Add", "Sub", "Mul", "Div")


def sixteen_bit_tensors(graph: ir.Graph, nodes: Collection[str]) -> list[ir.Value]:
    """TIDL names a layer after the last tensor of the nodes that it merged."""
    tensors = [value for node in graph if node.name in nodes for value in node.outputs]
    return list(dict.fromkeys((_activation_after(value) or value) for value in tensors))


def add_clips(graph: ir.Graph, ranges: dict[str, list[float]], on_arm: Collection[str]) -> None:
    """Every tensor keeps its name, but not its identity."""
    for node in list(graph):
        output = node.outputs[0]
        if output.name not in ranges or node.name in on_arm or ranges[output.name][1] <= 0:
            continue
        low, high = min(ranges[output.name][0], 0.0), ranges[output.name][1]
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


def _activation_after(value: ir.Value) -> ir.Value | None:
    reader = sole_reader(value)
    return reader.outputs[0] if reader is not None and reader.op_type in ACTIVATIONS else None
