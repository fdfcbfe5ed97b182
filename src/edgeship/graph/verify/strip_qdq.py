"""A quantised model with the rounding taken out, so that it can be compared as closely as a float one."""

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.edit import set_input
from edgeship.graph.ir.nodes import constant
from edgeship.graph.ir.qdq import is_per_tensor, params_of

CLIP_TAKES_INPUTS = 11  # from this opset


def activation_quantizers(model: ir.Model) -> list[ir.Node]:
    """The per-tensor QuantizeLinear nodes that round an activation only for it to be dequantised."""
    return [
        node
        for node in model.graph
        if node.op_type == "QuantizeLinear"
        and model.opset_imports[""] >= CLIP_TAKES_INPUTS
        and constant(node.inputs[0]) is None
        and is_per_tensor(node)
        and not node.outputs[0].is_graph_output()
        and all(reader.op_type == "DequantizeLinear" for reader in node.successors())
    ]


def strip_qdq(model: ir.Model) -> ir.Model:
    """A copy in which each QDQ pair of an activation only saturates. It is fit to be traced, and for nothing else."""
    model = model.clone()
    for node in activation_quantizers(model):
        params = params_of(node)
        assert params is not None
        for index, bound in enumerate(params.range, 1):
            set_input(node, index, np.array(bound, np.float32))
        node.op_type = "Clip"
        node.attributes.clear()
        for reader in node.successors():
            reader.op_type = "Identity"
            reader.attributes.clear()
            reader.resize_inputs(1)
    return model
