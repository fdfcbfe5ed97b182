"""Equal forms of some layers that lose less in 8 bits."""

from math import prod

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.edit import Builder, set_attributes, set_input
from edgeship.graph.ir.nodes import attribute, constant, shape, sole_reader
from edgeship.quantize.equalisation.rotation import rotate_streams
from edgeship.quantize.kernels import quicken
from edgeship.quantize.schemes import Scheme
from edgeship.quantize.weights.layers import WeightedLayer


def prepare(graph: ir.Graph, scheme: Scheme) -> bool:
    """Changes the graph before anything is measured on it. Returns whether anything was changed."""
    changed = scheme.onnxruntime_kernels and quicken(graph)
    for node in list(graph):
        if node.op_type == "BatchNormalization":
            changed |= _plain_norm(node, scheme)
        elif node.op_type == "MatMul" and scheme.biased_products:
            changed |= _biased_product(node)
    return rotate_streams(graph) or changed


def _plain_norm(node: ir.Node, scheme: Scheme) -> bool:
    """Folds the mean and variance into the gain and bias, and makes that a depthwise Conv where it can.

    A Conv has a scale for each channel, and can be solved and equalised like any other.
    """
    source, parameters = node.inputs[0], [constant(value) for value in node.inputs[1:]]
    if any(array is None for array in parameters) or len(node.outputs) > 1:
        return False
    gain, bias, mean, variance = np.array(parameters, np.float64)
    gain /= np.sqrt(variance + attribute(node, "epsilon", 1e-5))
    bias -= gain * mean
    if len(shape(source)) == 4 and node.op_type not in scheme.per_tensor_ops:
        builder = Builder(node)
        builder.replace(builder.op("Conv", source, gain.reshape(-1, 1, 1, 1), bias, group=len(gain)))
    else:
        for index, array in enumerate((gain, bias, np.zeros_like(gain), np.ones_like(gain)), 1):
            set_input(node, index, array.astype(np.float32))
        set_attributes(node, epsilon=0.0)
    return True


def _biased_product(node: ir.Node) -> bool:
    """Turns a MatMul, and the Add of its bias, into one Gemm.

    A Gemm adds its bias in the accumulator, where a MatMul and an Add round twice and keep 8 bits of the bias.
    """
    layer, adder = WeightedLayer.of(node), sole_reader(node.outputs[0])
    if layer is None:
        return False
    last, bias = node, np.zeros(layer.outputs)
    for array in map(constant, adder.inputs) if adder and adder.op_type == "Add" else ():
        if adder and array is not None and array.shape[-1:] == (array.size,) == (layer.outputs,):
            last, bias = adder, array.ravel()
    builder, sizes = Builder(last), shape(layer.source)
    rows = builder.op("Reshape", layer.source, [prod(sizes[:-1]), sizes[-1]])
    product = builder.op("Gemm", rows, np.ascontiguousarray(layer.weights()[0, :, :, 0]), bias, transB=1)
    product.producer().name = node.name
    builder.replace(builder.op("Reshape", product, shape(last.outputs[0])))
    return True
