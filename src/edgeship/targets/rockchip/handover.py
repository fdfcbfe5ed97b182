"""Spelling a QDQ model as rknn-toolkit2 needs it. No edit changes what it computes, beyond where a value is clipped."""

import math

import numpy as np
import onnx
import onnx_ir as ir

from edgeship.errors import UserError
from edgeship.graph.ir.edit import Builder, set_attributes, set_input
from edgeship.graph.ir.inference import OPSET
from edgeship.graph.ir.nodes import attribute, constant, label, operand
from edgeship.graph.ir.operators import QDQ
from edgeship.graph.ir.qdq import params_of, qdq_operands

HIGHEST_OPSET, IR_VERSION = 19, 9


def hand_over(source: ir.Model) -> ir.Model:
    model = source.clone()
    graph = model.graph
    for node in list(graph):
        if node.op_type == "Gelu":
            _spell_out_gelu(node)
        elif node.op_type == "LayerNormalization":  # the toolkit does not know its defaults
            set_attributes(node, epsilon=attribute(node, "epsilon", 1e-5), stash_type=1)
        elif node.op_type == "DequantizeLinear":
            _shift_weights(node)
        elif node.op_type == "QuantizeLinear":
            _move_zero_point(node)
        elif node.op_type == "Cast":
            _dequantize_pixels(node)
    for node in graph:
        _lower(node)
    for value in [value for value in graph.inputs if not value.uses() and not value.is_graph_output()]:
        graph.inputs.remove(value)
    model.opset_imports[""], model.ir_version = HIGHEST_OPSET, IR_VERSION
    return model


def _shift_weights(node: ir.Node) -> None:
    """The toolkit rounds weights again if their zero points are all 0, so each is stored less 1, around -1."""
    integers, operands = constant(node.inputs[0]), qdq_operands(node)
    if integers is None or operands is None or integers.dtype != np.int8:
        return
    if not operands.zero_point.any() and integers.min() > -128:
        set_input(node, 0, np.asarray(integers - np.int8(1)))
        set_input(node, 2, np.full(operands.scale.shape, -1, np.int8))


def _move_zero_point(quantizer: ir.Node) -> None:
    """The toolkit gives an activation another scale if its zero point is in the middle, so that moves down by 1.

    The steps stay where they were. The range loses its lowest, and gains one at the top.
    """
    params, integers = params_of(quantizer), quantizer.outputs[0]
    if not params or params.bits != 8 or params.signed().zero_point != 0 or integers.is_graph_output():
        return
    if all(reader.op_type == "DequantizeLinear" for reader in integers.consumers()):
        for node in (quantizer, *integers.consumers()):
            set_input(node, 2, np.array(params.zero_point - 1, params.dtype))


def _dequantize_pixels(node: ir.Node) -> None:
    """The toolkit fails on an input of 8 bits that has no scale, so a Cast of one becomes a scale of 1."""
    pixels = node.inputs[0]
    if pixels is None or not pixels.is_graph_input() or attribute(node, "to") != ir.DataType.FLOAT:
        return
    if pixels.dtype in (ir.DataType.UINT8, ir.DataType.INT8):
        node.op_type = "DequantizeLinear"
        node.attributes.clear()
        set_input(node, 1, np.array(1, np.float32))
        set_input(node, 2, np.array(0, pixels.dtype.numpy()))


def _spell_out_gelu(node: ir.Node) -> None:
    """Gelu came with opset 20. The toolkit makes one layer of these patterns, which are those that PyTorch exports."""
    edit, x = Builder(node), node.inputs[0]
    if attribute(node, "approximate", "none") == "tanh":
        cubic = edit.op("Mul", np.float32(0.044715), edit.op("Mul", x, edit.op("Mul", x, x)))
        curve = edit.op("Tanh", edit.op("Mul", np.float32(math.sqrt(2 / math.pi)), edit.op("Add", x, cubic)))
        edit.replace(edit.op("Mul", np.float32(0.5), edit.op("Mul", x, edit.op("Add", np.float32(1), curve))))
    else:
        curve = edit.op("Erf", edit.op("Div", x, np.float32(math.sqrt(2))))
        edit.replace(edit.op("Mul", edit.op("Mul", x, edit.op("Add", curve, np.float32(1))), np.float32(0.5)))


def _lower(node: ir.Node) -> None:
    """Makes the node one of opset 19. Later opsets changed few operators, beyond the types that they take."""
    node.version = None
    if node.op_type in QDQ:
        operands = qdq_operands(node)
        if attribute(node, "block_size") or (
            operands and operands.zero_point.dtype not in (np.int8, np.uint8, np.int32)
        ):
            raise UserError(
                f"Rockchip's toolkit takes only 8-bit integers without blocks, and {label(node)} has others",
                "Give the float model, and edgeship quantises it by this SoC's rules.",
            )
        if operands and operand(node, 2) is None:
            set_input(node, 2, np.zeros(operands.scale.shape, operands.zero_point.dtype))
        set_attributes(node, block_size=None, output_dtype=None)
    elif node.op_type == "GridSample":
        mode = attribute(node, "mode", "linear")
        set_attributes(node, mode=mode if mode == "nearest" else f"bi{mode}")
    elif node.op_type in ("GroupNormalization", "DFT") or not onnx.defs.has(node.op_type, HIGHEST_OPSET):
        raise UserError(
            f"{label(node)} needs opset {OPSET}, and Rockchip's toolkit loads {HIGHEST_OPSET} at most",
            "Cut the model before it with model.outputs, or export it with other operators.",
        )
