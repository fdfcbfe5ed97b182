"""The scales with which TI's compiler computes a QDQ model."""

import numpy as np
import onnx
from onnx import numpy_helper


def as_tidl_computes(model, outputs=None):
    """A symmetric layer's step is the larger end of its range over 127, unless it has to be a power of two."""
    source = onnx.load(model)
    graph = source.graph
    stored, made = {tensor.name: tensor for tensor in graph.initializer}, {node.output[0] for node in graph.node}
    after_layers = (node for node in graph.node if node.op_type == "QuantizeLinear" and node.input[0] in made)
    for scale, zero in {tuple(node.input[1:]) for node in after_layers}:
        step, point = (numpy_helper.to_array(stored[name]) for name in (scale, zero))
        if point.dtype == np.int8 and point == 0 and np.frexp(step)[0] != 0.5:
            stored[scale].CopyFrom(numpy_helper.from_array(np.array(float(step) * 128 / 127, np.float32), scale))
    if outputs:
        graph.ClearField("output")
        graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, outputs))
    return source.SerializeToString()
