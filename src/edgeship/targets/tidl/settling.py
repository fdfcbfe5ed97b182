"""Making beforehand the edits that ONNX Runtime makes as it loads a model, so that it finds none to make.

TI's artifacts hold the positions of nodes, which then stay the same whether an application has optimisations on or off.
"""

import tempfile

import numpy as np
import onnx_ir as ir
import onnxruntime

from edgeship.graph.ir.edit import Builder, set_input
from edgeship.graph.ir.nodes import producer
from edgeship.graph.ir.operators import RESHAPES
from edgeship.graph.ir.qdq import params_of, sole_quantizer
from edgeship.graph.passes.layout import merge_reshapes
from edgeship.graph.passes.redundant import duplicate_remover
from edgeship.targets.tidl.portable.order import node_order


def settle(graph: ir.Graph) -> None:
    """Changes no result."""
    remove_duplicate = duplicate_remover()
    for node in list(graph):
        if node.graph is None or remove_duplicate(node):
            continue
        if node.op_type in RESHAPES:
            merge_reshapes(node)
        elif node.op_type == "Relu":
            _replace_if_saturated(node)


def as_the_runtime_leaves_it(model: ir.Model) -> ir.Graph:
    """For nodes whose form is of no account, the runtime can make its edits itself."""
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 3
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        settings.optimized_model_filepath = f"{folder}/model.onnx"
        onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString(), settings, ["CPUExecutionProvider"])
        return ir.load(settings.optimized_model_filepath).graph


def is_settled(model: bytes, inputs: list[np.ndarray]) -> bool:
    return node_order(model, inputs, optimised=True) == node_order(model, inputs, optimised=False)


def _replace_if_saturated(relu: ir.Node) -> None:
    """Integers whose lowest stands for zero do a Relu's work, so the runtime would remove it."""
    quantize = sole_quantizer(relu.outputs[0])
    if quantize is None or (params := params_of(quantize)) is None or params.range[0] != 0:
        return
    if producer(relu.inputs[0], "DequantizeLinear"):  # without a layer between them, it would merge the two pairs
        build = Builder(relu)
        build.replace(build.op("LeakyRelu", relu.inputs[0], alpha=0.0))
    else:
        set_input(quantize, 0, relu.inputs[0])
