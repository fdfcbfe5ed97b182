"""Equal forms of layers that ONNX Runtime computes more quickly, and the tensors that it is quicker not to round."""

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.edit import Builder, set_input
from edgeship.graph.ir.nodes import constant, shape, sole_reader
from edgeship.graph.rewrites.focus import focus_of
from edgeship.quantize.tensors import is_activation
from edgeship.quantize.weights.layers import WeightedLayer

MOST_TAPS = 9  # with more, the fourth channel's MACs take longer than the slow kernel does


def quicken(graph: ir.Graph) -> bool:
    """Changes the graph before anything is measured on it. Returns whether anything was changed."""
    changed = False
    for node in list(graph):
        if node.op_type == "Concat":
            changed |= _space_to_depth(node)
        elif node.op_type == "Conv":
            changed |= _fourth_channel(node)
    return changed


def attention_scores(graph: ir.Graph) -> list[ir.Value]:
    """What goes into a Softmax whose result a MatMul reads. The integer Softmax takes three times as long."""
    softmaxes = [node for node in graph if node.op_type == "Softmax"]
    scores = [node.inputs[0] for node in softmaxes if any(after.op_type == "MatMul" for after in node.successors())]
    return [value for value in scores if value and value.producer() and sole_reader(value)]


def _space_to_depth(concat: ir.Node) -> bool:
    """Strided Slices copy one value at a time."""
    focus = focus_of(concat)
    if focus is None or not is_activation(focus.source):
        return False
    builder, channels = Builder(concat), shape(focus.source)[1]
    order = [(row * focus.step + column) * channels + at for row, column in focus.phases for at in range(channels)]
    blocks = builder.op("SpaceToDepth", focus.source, blocksize=focus.step)
    builder.replace(builder.op("Gather", blocks, order, axis=1))
    return True


def _fourth_channel(conv: ir.Node) -> bool:
    """The quick kernel reads channels in fours, and writes them in eights. So a picture's first is read twice."""
    layer, weights = WeightedLayer.of(conv), constant(conv.inputs[1])
    if layer is None or weights is None or (layer.groups, layer.inputs) != (1, 3) or layer.outputs % 8:
        return False
    if not 1 < layer.taps <= MOST_TAPS:
        return False
    set_input(conv, 0, Builder(conv).op("Gather", layer.source, [0, 1, 2, 0], axis=1))
    set_input(conv, 1, np.concatenate([weights, np.zeros_like(weights[:, :1])], 1))
    return True
