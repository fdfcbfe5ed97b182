"""The QOperator form of a quantised model, restated as QDQ pairs around float layers, which is how ONNX defines it."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from edgeship.frontends.onnx.restating import Restated, Restatement, is_standard_or_runtimes
from edgeship.graph.ir.edit import attributes_of
from edgeship.graph.ir.inference import OPSET
from edgeship.graph.ir.nodes import attribute, constant, operand, producer, reads
from edgeship.graph.ir.operators import QDQ, RESHAPES
from edgeship.graph.ir.qdq import params_of
from edgeship.graph.verify.tracing import RUNTIME_DOMAIN

# Their inputs are each operand with its scale and zero point, and then the result's scale and zero point.
REGULAR = {
    f"QLinear{op}": op
    for op in ("Add", "Mul", "MatMul", "Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
}
QOPERATORS = (*REGULAR, "QLinearConv", "QGemm", "QLinearConcat")
ON_INTEGERS = (*RESHAPES, "Transpose", "MaxPool", "Resize", "Slice", "Split", "Gather", "Pad", "Identity")


def restate_qoperators(graph: ir.Graph) -> int:
    """Returns the number of layers that were restated."""
    count = 0
    for node in list(graph):
        if node.domain == RUNTIME_DOMAIN and node.op_type in QDQ:
            node.domain, node.version = "", OPSET
        elif node.op_type in QOPERATORS and is_standard_or_runtimes(node) and not attribute(node, "channels_last"):
            b = Restatement(node)
            count += b.finish(_as_pairs(b, node))
    if count:
        for node in list(graph):
            if node.op_type in ON_INTEGERS and not node.domain:
                _between_pairs(node)
    return count


def _as_pairs(b: Restatement, node: ir.Node) -> Restated:
    inputs = [operand(node, index) for index in range(max(len(node.inputs), 9))]
    settings = {name: value for name, value in attributes_of(node).items() if name not in ("channels_last", "opset")}
    if node.op_type == "QLinearConcat":
        parts = [_real(b, inputs[start : start + 3]) for start in range(2, len(node.inputs), 3)]
        return b.op("QuantizeLinear", b.op("Concat", *parts, **settings), *inputs[:2])
    if node.op_type in ("QLinearConv", "QGemm"):
        is_conv = node.op_type == "QLinearConv"
        bias, result = (inputs[8], inputs[6:8]) if is_conv else (inputs[6], inputs[7:9])
        scales = [constant(inputs[1]), constant(inputs[4])]
        if scales[0] is None or scales[1] is None:
            return None
        operands = [_real(b, inputs[:3]), _real(b, inputs[3:6], axis=0 if is_conv or settings.get("transB") else 1)]
        if bias is not None:  # in a QGemm it is part of the sum that alpha scales
            step = np.float32(scales[0].item() * settings.get("alpha", 1)) * scales[1]
            operands.append(b.op("DequantizeLinear", bias, step, np.zeros(step.shape, np.int32), axis=0))
        y = b.op("Conv" if is_conv else "Gemm", *operands, **settings)
        return y if result[0] is None else b.op("QuantizeLinear", y, *result)
    op = REGULAR[node.op_type]
    count = 2 if op in ("Add", "Mul", "MatMul") else 1
    y = b.op(op, *(_real(b, inputs[3 * index :][:3], axis=-1) for index in range(count)), **settings)
    b.nodes[-1].version = attribute(node, "opset", OPSET)  # a Softmax says which opset's meaning it has
    return b.op("QuantizeLinear", y, *inputs[3 * count :][:2])


def _real(b: Restatement, operands: Sequence[ir.Value | None], axis: int = 0) -> ir.Value:
    """The real values of integers with their scale and zero point. `axis` matters only with a scale per channel."""
    scale = constant(operands[1])
    return b.op("DequantizeLinear", *operands, **({"axis": axis} if scale is not None and scale.size > 1 else {}))


def _between_pairs(node: ir.Node) -> None:
    """A layer that moves integers gets to move their real values, which are then rounded to the same integers."""
    quantize = producer(node.inputs[0], "QuantizeLinear")
    if quantize is None or (params := params_of(quantize)) is None or (node.op_type == "MaxPool" and node.outputs[1:]):
        return
    fill = operand(node, 2) if node.op_type == "Pad" else None
    if node.op_type == "Pad" and attribute(node, "mode", "constant") == "constant" and constant(fill) is None:
        return
    b, grid = Restatement(node), reads(quantize)[1:]
    inputs = [b.op("DequantizeLinear", node.inputs[0], *grid), *node.inputs[1:]]
    if (integer := constant(fill)) is not None:
        inputs[2] = params.dequantize(integer)
    moved = b.outputs_of(node.op_type, *inputs, outputs=len(node.outputs), **attributes_of(node))
    b.nodes[-1].version = node.version  # it is still spelt as the file's opset has it
    b.finish([b.op("QuantizeLinear", value, *grid) for value in moved])
