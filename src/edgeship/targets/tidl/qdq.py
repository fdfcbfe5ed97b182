"""What TIDL asks of a QDQ model."""

from collections.abc import Collection, Iterator

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.edit import Builder, add_constant, set_input
from edgeship.graph.ir.nodes import constant, operand, producer, upstream
from edgeship.graph.ir.operators import ARITHMETIC, CLAMPS, CONVOLUTIONS, MATRIX_PRODUCTS, QDQ, SHAPE_ONLY
from edgeship.graph.ir.qdq import activation_params, qdq_operands, sole_quantizer
from edgeship.targets.tidl.schemes import PER_TENSOR_WEIGHTS, symmetric_ops
from edgeship.targets.tidl.socs import Soc

FUSES_RELU = (*CONVOLUTIONS, "BatchNormalization", *ARITHMETIC)


def breaches(graph: ir.Graph, soc: Soc, firmware: str) -> Iterator[str]:
    """Where a model that was quantised elsewhere breaks the SoC's rules."""
    for node in graph:
        if node.op_type == "DequantizeLinear" and (breach := _breach(node, soc, firmware)):
            yield f"'{node.outputs[0].name}' {breach}"


def _breach(node: ir.Node, soc: Soc, firmware: str) -> str | None:
    integers, operands = node.inputs[0], qdq_operands(node)
    assert integers is not None and integers.dtype is not None
    if integers.dtype == ir.DataType.INT32:  # a bias, whose scale follows from the others
        return None
    if operands is None or integers.dtype.bitwidth != 8:
        return "is not 8-bit with a constant scale"
    quantize = integers.producer()
    source = integers if quantize is None or quantize.inputs[0] is None else quantize.inputs[0]
    is_weight = source.const_value is not None
    neighbours = {other.op_type for other in (source.producer(), *node.successors()) if other}
    may_be_per_channel = soc.per_channel and is_weight and neighbours.isdisjoint(PER_TENSOR_WEIGHTS)
    if operands.per_channel and not may_be_per_channel:
        return "has a scale for each channel"
    if not soc.per_channel and not operands.power_of_two:
        return "has a scale that is not a power of two"
    is_kernel = is_weight and not neighbours.isdisjoint(("Conv", *MATRIX_PRODUCTS))
    beside_symmetric = not neighbours.isdisjoint(symmetric_ops(firmware))
    symmetric = not soc.per_channel or is_kernel or source.is_graph_input() or beside_symmetric
    return "has a zero point where it must be symmetric" if symmetric and operands.zero_point.any() else None


def fit_activations(graph: ir.Graph) -> None:
    """Only a Relu, and only after some layers, may go without a pair before it. This changes no result."""
    for node in [node for node in graph if node.op_type in CLAMPS]:
        assert node.inputs[0] is not None
        before, after = node.inputs[0].producer(), sole_quantizer(node.outputs[0])
        if before is None or before.op_type in QDQ or after is None:
            continue
        build = Builder(node)
        redundant = node.op_type == "Clip" and _is_redundant(node, after)
        if redundant and before.op_type in FUSES_RELU and constant(node.inputs[1]) == 0:
            build.replace(build.op("Relu", node.inputs[0]))
        elif redundant:
            set_input(after, 0, node.inputs[0])
        elif node.op_type == "Clip" or before.op_type not in FUSES_RELU:
            # Rounding keeps order, so rounding on the same grid before clipping changes nothing.
            integers = build.op("QuantizeLinear", node.inputs[0], *after.inputs[1:])
            set_input(node, 0, build.op("DequantizeLinear", integers, *after.inputs[1:]))


def is_symmetric(node: ir.Node) -> bool:
    """Whether this rounds an activation to int8 without a zero point. edgeship's other tensors are unsigned."""
    params = activation_params(node)
    return params is not None and params.dtype == np.int8 and params.zero_point == 0


def keep_steps(graph: ir.Graph, on_arm: Collection[str]) -> None:
    """Of a symmetric tensor TIDL keeps only the range, whose lower end is 128 steps, and divides that by 127.

    So it is given scales that are as much smaller, from which it arrives at the steps that were measured.
    """
    for node in list(filter(is_symmetric, graph)):
        pair, scale = [node, *node.successors()], constant(node.inputs[1])
        beside = [*node.predecessors(), *(reader for each in pair for reader in each.successors())]
        if scale is not None and node.predecessors() and not any(layer.name in on_arm for layer in beside):
            smaller = add_constant(graph, f"{node.name}/scale", scale * np.float32(127 / 128))
            for each in pair:
                set_input(each, 1, smaller)


def float_tail(graph: ir.Graph) -> set[ir.Node]:
    """The nodes that make an output from dequantised values with no pair after them, which TIDL cannot do."""
    outputs = (output for output in graph.outputs if output.dtype == ir.DataType.FLOAT)
    tails = (upstream([output], lambda value: producer(value, *QDQ) is not None) for output in outputs)
    return {node for tail in tails if any(node.op_type not in SHAPE_ONLY for node in tail) for node in tail}


def _is_redundant(clip: ir.Node, quantize: ir.Node) -> bool:
    """Whether the integers saturate no further out than the Clip's bounds."""
    low, high = constant(operand(clip, 1)), constant(operand(clip, 2))
    operands = qdq_operands(quantize)
    if low is None or high is None or operands is None or operand(quantize, 2) is None:
        return False
    scale, zero = operands.scale, operands.zero_point
    integers = np.iinfo(zero.dtype)
    return bool(np.rint(low / scale) + zero <= integers.min and np.rint(high / scale) + zero >= integers.max)
