"""HardSigmoid as a convolution and its clamp, for targets that would compute it in float, or in a pass of its own.

This comes before the layers are solved, which make up for just the rounding that they are shown.
"""

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.edit import Builder, set_input
from edgeship.graph.ir.nodes import attribute, shape, sole_reader
from edgeship.quantize.calibration.sensitivity import Sensitivity
from edgeship.quantize.calibration.statistics import Observations
from edgeship.quantize.equalisation.equalise import by_channel, is_image, scale_and_shift
from edgeship.quantize.schemes import Scheme
from edgeship.quantize.tensors import ChannelAxes, is_activation, name
from edgeship.quantize.weights.layers import WeightedLayer


def fold_hard_sigmoids(graph: ir.Graph, observed: Observations, sensitivity: Sensitivity, scheme: Scheme) -> bool:
    """Changes the graph, and what was measured on it to match. Returns whether anything was changed."""
    channels, changed = ChannelAxes(graph), False
    for gate in [node for node in graph if node.op_type == "HardSigmoid" and attribute(node, "alpha", 0.2) > 0]:
        layer = _layer_before(gate)
        if layer is None and scheme.onnxruntime_kernels:  # which has none for a HardSigmoid in integers
            layer = _new_layer(gate, channels, observed)
        if layer:
            slope, offset = attribute(gate, "alpha", 0.2), attribute(gate, "beta", 0.5)
            ones = np.ones(layer.outputs, np.float32)
            scale_and_shift(layer, slope * ones, offset * ones, observed, sensitivity)
            builder = Builder(gate)
            builder.replace(builder.op("Clip", layer.result, 0.0, 1.0))
            changed = True
    return changed


def _layer_before(gate: ir.Node) -> WeightedLayer | None:
    producer = next(iter(gate.predecessors()), None)
    layer = WeightedLayer.of(producer) if producer else None
    return layer if layer and layer.node.op_type in ("Conv", "Gemm") and sole_reader(layer.result) is gate else None


def _new_layer(gate: ir.Node, channels: ChannelAxes, observed: Observations) -> WeightedLayer | None:
    """One that changes nothing, put before the gate."""
    source = gate.inputs[0]
    if source is None or not is_activation(source) or not is_image(source, channels):
        return None
    copy = by_channel(Builder(gate), source, np.ones(shape(source)[1]))
    set_input(gate, 0, copy)
    observed.stats[name(copy)] = observed.stats[name(source)]
    return _layer_before(gate)
