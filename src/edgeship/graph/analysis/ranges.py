"""The range of a tensor that its readers can tell apart. Clipping beyond it is no error."""

from math import inf

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.nodes import attribute, clip_bounds, constant, has_constant_parameters, operand, sole_reader
from edgeship.graph.ir.operators import RESHAPES

Range = tuple[float, float]
EVERYTHING = (-inf, inf)
FLAT_BEYOND = {"HardSwish": (-3, inf), "Gelu": (-4, inf), "Sigmoid": (-8, 8), "Tanh": (-4, 4)}
REARRANGING = (*RESHAPES, "Transpose", "Slice", "Split", "DepthToSpace")
DEEPEST = 8  # how many rearranging layers are looked through


def clamp_of(node: ir.Node) -> Range | None:
    """The bounds of a ReLU, or of a Clip whose bounds are constants."""
    if node.op_type == "Relu":
        return 0.0, inf
    return clip_bounds(node) if node.op_type == "Clip" and has_constant_parameters(node) else None


def useful_range(value: ir.Value, depth: int = 0) -> Range:
    """The range beyond which every reader of the value saturates, as a Relu does below 0."""
    if value.is_graph_output() or not value.consumers() or depth > DEEPEST:
        return EVERYTHING
    return _union([_of_reader(reader, value, depth) for reader in value.consumers()])


def is_logits_or_mask(value: ir.Value) -> bool:
    """Whether it only goes into Softmaxes, as it is or added to something. Its lowest values then count for nothing."""

    def only_softmax_reads(tensor: ir.Value) -> bool:
        return (reader := sole_reader(tensor)) is not None and reader.op_type == "Softmax"

    sums = [reader.op_type == "Add" and only_softmax_reads(reader.outputs[0]) for reader in value.consumers()]
    return only_softmax_reads(value) or (bool(sums) and all(sums) and not value.is_graph_output())


def gate_floor(value: ir.Value) -> np.ndarray | None:
    """For x * gate(c * x + d), as equalising leaves it: the value in each channel below which the gate is shut."""
    readers = value.consumers()
    if value.is_graph_output() or len(readers) != 2:
        return None
    for scaling, product in (readers, readers[::-1]):
        line, gate = _line(scaling), sole_reader(scaling.outputs[0])
        if line and (line[0] > 0).all() and gate and product.op_type == "Mul" and gate.outputs[0] in product.inputs:
            low, _ = useful_range(scaling.outputs[0])
            if "Sigmoid" in gate.op_type or clamp_of(gate) == (0, 1):
                return (low - line[1]) / line[0]
    return None


def _line(node: ir.Node) -> tuple[np.ndarray, np.ndarray | float] | None:
    """The factors and offsets of a Mul by a constant, or of a Conv that has one weight for each channel."""
    factors, offsets = constant(operand(node, 1)), constant(operand(node, 2))
    if factors is not None and node.op_type == "Conv" and factors.size == attribute(node, "group", 1):
        return factors[:, 0], 0.0 if offsets is None else offsets.reshape(factors[:, 0].shape)
    return (factors, 0.0) if factors is not None and node.op_type == "Mul" else None


def _union(ranges: list[Range]) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _of_reader(reader: ir.Node, value: ir.Value, depth: int) -> Range:
    if reader.op_type in (*REARRANGING, "Concat", "MaxPool"):
        return _union([useful_range(result, depth + 1) for result in reader.outputs])
    if bounds := clamp_of(reader):
        return bounds
    if reader.op_type == "HardSigmoid" and (slope := attribute(reader, "alpha", 0.2)) > 0:
        offset = attribute(reader, "beta", 0.5)
        return -offset / slope, (1 - offset) / slope
    if reader.op_type == "Mul":  # x * gate(x) is flat where its gate is shut
        for gate in (other.producer() for other in reader.inputs if other is not None):
            if gate and gate.op_type in ("Sigmoid", "HardSigmoid") and gate.inputs[0] is value:
                low, _ = _of_reader(gate, value, depth)
                return low, inf
    return FLAT_BEYOND.get(reader.op_type, EVERYTHING)
