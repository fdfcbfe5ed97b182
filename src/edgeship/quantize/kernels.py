"""Equal forms of layers that ONNX Runtime computes more quickly, and the tensors that it is quicker not to round."""

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.edit import Builder, set_attributes, set_input
from edgeship.graph.ir.nodes import constant, shape, sole_reader
from edgeship.graph.ir.operators import CLAMPS
from edgeship.graph.rewrites.focus import focus_of
from edgeship.quantize.tensors import is_activation
from edgeship.quantize.weights.layers import WeightedLayer

MOST_TAPS = 9  # with more, the fourth channel's MACs take longer than the slow kernel does
BLOCK = 16  # channels, of which the quick depthwise kernel needs a whole number
MOST_ADDED = 1 / 8  # of the channels, to make it whole
EACH_CHANNEL = (*CLAMPS, "HardSwish", "HardSigmoid", "Sigmoid", "GlobalAveragePool", "ReduceMean")


def quicken(graph: ir.Graph) -> bool:
    """Changes the graph before anything is measured on it. Returns whether anything was changed."""
    changed = False
    for node in list(graph):
        if node.op_type == "Concat":
            changed |= _space_to_depth(node)
        elif node.op_type == "Conv":
            changed |= _fourth_channel(node) or _whole_blocks(node)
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


def _whole_blocks(conv: ir.Node) -> bool:
    """Gives a depthwise layer, and the tensors around it, idle channels up to a whole number of blocks."""
    layer = WeightedLayer.of(conv)
    added = -layer.groups % BLOCK if layer and _is_depthwise(layer) else 0
    if layer is None or not 0 < added <= layer.groups * MOST_ADDED or not (values := _same_channels(layer.source)):
        return False
    nodes = dict.fromkeys(node for value in values for node in (value.producer(), *value.consumers()) if node)
    for other in filter(None, map(WeightedLayer.of, nodes)):
        outputs, inputs = added * (other.result in values), added * (other.source in values and other.groups == 1)
        set_input(other.node, 2, np.pad(other.bias(), (0, outputs)))
        set_input(other.node, 1, np.pad(other.stored(other.weights()), [(0, outputs), (0, inputs), (0, 0), (0, 0)]))
        if other.groups > 1:
            set_attributes(other.node, group=other.groups + added)
    for value in values:
        batch, channels, *sizes = shape(value)
        value.shape = ir.Shape([batch, channels + added, *sizes])
    return True


def _is_depthwise(layer: WeightedLayer) -> bool:
    return layer.node.op_type == "Conv" and layer.groups == layer.inputs == layer.outputs


def _same_channels(start: ir.Value) -> list[ir.Value]:
    """The images that have this one's channels, if plain convolutions alone write and read them from outside."""
    values = [start]
    for value in values:
        if value.is_graph_output() or len(shape(value)) != 4 or shape(value)[1] != shape(start)[1]:
            return []
        for node in (value.producer(), *value.consumers()):
            if node is None:
                return []
            layer, signals = WeightedLayer.of(node), [other for other in node.inputs if other and is_activation(other)]
            if (
                (layer and _is_depthwise(layer))
                or node.op_type in EACH_CHANNEL
                or (node.op_type, len(signals)) == ("Mul", 2)
            ):
                values += [other for other in dict.fromkeys((*signals, *node.outputs)) if other not in values]
            elif layer is None or (node.op_type, layer.groups) != ("Conv", 1):
                return []
    return values
