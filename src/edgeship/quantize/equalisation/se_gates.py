"""Widening squeeze-and-excite gates that are nearly shut.

A gate that never passes 0.03 has eight of its 255 steps. A HardSigmoid is linear until it reaches 1, so the layer
before it can multiply such a gate by a factor, and the layers that read the product can divide by it.
"""

import logging

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.nodes import attribute, shape, sole_reader
from edgeship.quantize.calibration.sensitivity import Sensitivity
from edgeship.quantize.calibration.statistics import Observations
from edgeship.quantize.equalisation.equalise import rescale_layer, rescale_measurements, scale_and_shift
from edgeship.quantize.equalisation.scale_groups import CEILING_ROOM
from edgeship.quantize.tensors import is_activation, name
from edgeship.quantize.weights.layers import WeightedLayer

log = logging.getLogger(__name__)

WIDEST = 16.0  # a gate that was shut on every frame may yet open a little


def widen_gates(graph: ir.Graph, observed: Observations, sensitivity: Sensitivity) -> bool:
    """Changes the graph, and what was measured on it to match. Returns whether anything was changed."""
    widened = [name(node) for node in graph if node.op_type == "HardSigmoid" and _widen(node, observed, sensitivity)]
    if widened:
        log.info("These squeeze-and-excite gates are nearly shut, and are widened: %s", ", ".join(widened))
    return bool(widened)


def _widen(gate: ir.Node, observed: Observations, sensitivity: Sensitivity) -> bool:
    source, gate_value, slope = gate.inputs[0], gate.outputs[0], attribute(gate, "alpha", 0.2)
    producer, product = source.producer() if source else None, sole_reader(gate_value)
    before = WeightedLayer.of(producer) if producer else None
    if before is None or product is None or product.op_type != "Mul" or sole_reader(before.result) is not gate:
        return False
    result = product.outputs[0]
    readers = [layer for reader in result.consumers() if (layer := WeightedLayer.of(reader))]
    if result.is_graph_output() or len(readers) < len(result.consumers()) or slope <= 0:
        return False
    if not all(layer.node.op_type == "Conv" for layer in (before, *readers)) or shape(result)[1] != before.outputs:
        return False
    first, second = product.inputs
    if first is second or not all(
        is_activation(value) and len(shape(value)) == len(shape(result)) for value in (first, second)
    ):
        return False
    if any(len(observed.stats[name(value)].mean) != before.outputs for value in (gate_value, result)):
        return False
    widths = np.clip(1 / (CEILING_ROOM * observed.stats[name(gate_value)].peaks + 1e-9), 1, WIDEST).astype(np.float32)
    if (widths == 1).all():
        return False
    shift = (widths - 1) * np.float32(attribute(gate, "beta", 0.5) / slope)  # keeps the point at which it shuts
    scale_and_shift(before, widths, shift, observed, sensitivity)
    for layer in readers:
        rescale_layer(layer, widths, None)
    rescale_measurements(dict.fromkeys((gate_value, result), widths), observed, sensitivity)
    return True
