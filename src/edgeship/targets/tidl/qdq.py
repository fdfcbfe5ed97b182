"""Where TIDL wants Q/DQ pairs. These edits change no result."""

import numpy as np
import onnx_ir as ir

from edgeship.graph.edit import Builder, set_input
from edgeship.graph.nodes import constant, operand, sole_reader
from edgeship.quantize.schemes import SHAPE_ONLY

PAIR = ("QuantizeLinear", "DequantizeLinear")
FUSES_RELU = ("Conv", "ConvTranspose", "BatchNormalization", "Add", "Sub", "Mul", "Div")


def fit_activations(graph: ir.Graph) -> None:
    """Only a Relu, and only after some layers, may go without a pair before it."""
    for node in [node for node in graph if node.op_type in ("Relu", "Clip")]:
        assert node.inputs[0] is not None
        before, after = node.inputs[0].producer(), sole_reader(node.outputs[0])
        if before is None or before.op_type in PAIR or after is None or after.op_type != "QuantizeLinear":
            continue
        build = Builder(node)
        if before.op_type not in FUSES_RELU or not _acts_as_relu(node, after):
            # Rounding keeps order, so rounding on the same grid before clipping changes nothing.
            integers = build.op("QuantizeLinear", node.inputs[0], *after.inputs[1:])
            set_input(node, 0, build.op("DequantizeLinear", integers, *after.inputs[1:]))
        elif node.op_type == "Clip":
            build.replace(build.op("Relu", node.inputs[0]))


def float_tail(graph: ir.Graph) -> list[ir.Node]:
    """The nodes that make an output from dequantised values with no pair after them, which TIDL cannot do."""
    tail: dict[ir.Node, None] = {}
    for output in graph.outputs:
        nodes: dict[ir.Node, None] = {}
        waiting = [output] if output.dtype == ir.DataType.FLOAT else []
        while waiting:
            node = waiting.pop().producer()
            if node is not None and node.op_type not in PAIR and node not in nodes:
                nodes[node] = None
                waiting += filter(None, node.inputs)
        if any(node.op_type not in SHAPE_ONLY for node in nodes):
            tail |= nodes
    return list(tail)


def _acts_as_relu(node: ir.Node, quantize: ir.Node) -> bool:
    if node.op_type == "Relu":
        return True
    low, high = constant(operand(node, 1)), constant(operand(node, 2))
    scale, zero = constant(quantize.inputs[1]), constant(operand(quantize, 2))
    if low is None or high is None or scale is None or zero is None:
        return False
    return bool(low == 0 and np.rint(high / scale) >= np.iinfo(zero.dtype).max - zero.item())
