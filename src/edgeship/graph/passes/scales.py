"""In a model that arrives quantised, layers that only move values get the scales of their neighbours.

Other quantisers, and our own rewrites, leave such layers in float between two pairs. Back ends need a scale on each
tensor, and ONNX Runtime, left to add the pairs itself, writes int8 ones that it then fails to load.
"""

import onnx_ir as ir

from edgeship.graph.ir.edit import Builder, attributes_of, fresh_name, set_input
from edgeship.graph.ir.nodes import is_weight, producer
from edgeship.graph.ir.operators import RESHAPES
from edgeship.graph.ir.qdq import is_per_tensor, sole_quantizer

KEEPING_SCALE = (*RESHAPES, "Transpose", "Slice", "Split", "DepthToSpace", "SpaceToDepth", "MaxPool")


def carry_forward(node: ir.Node) -> bool:
    """Gives a layer's outputs the QDQ pair that its input has.

    The values are rounded already, so rounding them again changes nothing.
    """
    dequantize = producer(node.inputs[0], "DequantizeLinear")
    if dequantize is None or not producer(dequantize.inputs[0], "QuantizeLinear") or not is_per_tensor(dequantize):
        return False
    if all(map(sole_quantizer, node.outputs)) or any(value.dtype != ir.DataType.FLOAT for value in node.outputs):
        return False
    b = Builder(node)
    moved = b.outputs_of(node.op_type, *node.inputs, outputs=len(node.outputs), **attributes_of(node))
    results = [new if sole_quantizer(old) else _qdq_pair(b, new, dequantize) for old, new in zip(node.outputs, moved)]
    b.replace(results, keep=(moved[0], node))
    return True


def carry_backward(node: ir.Node) -> bool:
    """Gives a layer's input the QDQ pair that its output has.

    Rounding before the layer gives the same integers as rounding after it.
    """
    source, result = node.inputs[0], node.outputs[0]
    quantize = sole_quantizer(result) if len(node.outputs) == 1 else None
    if quantize is None or not is_per_tensor(quantize) or is_weight(source) or producer(source, "DequantizeLinear"):
        return False
    b = Builder(node)
    set_input(node, 0, _qdq_pair(b, source, quantize))
    result.name = fresh_name(b.graph, f"{result.name}/rounded")  # a name always stands for the same values
    return True


def _qdq_pair(b: Builder, value: ir.Value | None, like: ir.Node) -> ir.Value:
    return b.op("DequantizeLinear", b.op("QuantizeLinear", value, *like.inputs[1:]), *like.inputs[1:])
