"""Backward rules: given the gradient at a node's output, the nodes that compute it at each input.

Only the gradients' sizes are used, so a rule may be approximate, and an operator without one passes its energy on.
"""

from math import prod

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.edit import Operand, attributes_of
from edgeship.graph.ir.nodes import attribute, constant, operand, reduced_axes, shape
from edgeship.graph.ir.operators import ARITHMETIC, RESHAPES
from edgeship.quantize.copying import CopyBuilder
from edgeship.quantize.tensors import is_activation
from edgeship.quantize.weights.layers import WeightedLayer

UNARY = (
    "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Gelu", "Tanh", "LeakyRelu", "PRelu", "Elu", "Selu", "Celu", "Mish",
    "Softplus", "Softsign", "Erf", "Exp", "Log", "Sqrt", "Neg", "Abs", "Pow", "Reciprocal", "Sin", "Cos",
)  # fmt: skip
AVERAGES = ("GlobalAveragePool", "AveragePool", "ReduceMean")
NUDGE = 2.0**-10


def backward(builder: CopyBuilder, node: ir.Node, index: int, gradients: list[ir.Value | None]) -> ir.Value:
    """The gradient at input `index`. `gradients` has None for an output that leads nowhere."""
    source, op = node.inputs[index], node.op_type
    assert source is not None
    if op == "Split":
        parts = [part or builder.constant(np.zeros(shape(value))) for part, value in zip(gradients, node.outputs)]
        return builder.op("Concat", *parts, axis=attribute(node, "axis", 0))
    gradient, result = next((part, value) for part, value in zip(gradients, node.outputs) if part)
    if layer := WeightedLayer.of(node):
        return _layer(builder, layer, gradient)
    if op in ARITHMETIC:
        return _unbroadcast(builder, _arithmetic(builder, node, index, gradient), result, source)
    if op == "MatMul" and min(len(shape(value)) for value in node.inputs) > 1:
        other = node.inputs[1 - index]
        rank = len(shape(other))
        turned = builder.op("Transpose", other, perm=[*range(rank - 2), rank - 1, rank - 2])
        product = builder.op("MatMul", *((turned, gradient) if index else (gradient, turned)))
        return _unbroadcast(builder, product, result, source, matrices=True)
    if op == "Concat":
        axis = attribute(node, "axis")
        start = sum(shape(value)[axis] for value in node.inputs[:index])
        return builder.op("Slice", gradient, [start], [start + shape(source)[axis]], [axis])
    exact = _single_input(builder, node, gradient) if index == 0 else None
    return exact or _spread(builder, node, gradient, result, source)


def _layer(builder: CopyBuilder, layer: WeightedLayer, gradient: ir.Value) -> ir.Value:
    node, weights = layer.node, layer.node.inputs[1]
    if node.op_type == "Gemm":
        return builder.op("Gemm", gradient, weights, transB=1 - attribute(node, "transB", 0))
    if node.op_type == "MatMul":
        return builder.op("MatMul", gradient, builder.op("Transpose", weights))
    kernel = np.array(shape(weights)[2:])
    strides, dilations = (np.array(attribute(node, key, [1] * len(kernel))) for key in ("strides", "dilations"))
    pads = np.array(attribute(node, "pads", [0] * 2 * len(kernel))).reshape(2, -1)
    window = {"dilations": dilations.tolist(), "group": layer.groups}
    placed = {"strides": strides.tolist(), "pads": pads.ravel().tolist()}
    if node.op_type == "ConvTranspose":
        return _resized(builder, builder.op("Conv", gradient, weights, **window, **placed), shape(layer.source))
    span = (kernel - 1) * dilations
    if layer.groups > 1 and (strides == 1).all() and (pads <= span).all():  # the runtime's grouped Conv is faster
        flipped = layer.weights().swapaxes(1, 2)[..., ::-1].reshape(shape(layer.source)[1], -1, *kernel)
        return builder.op("Conv", gradient, flipped, pads=(span - pads).ravel().tolist(), **window)
    unread = (shape(layer.source)[2:] + pads.sum(0) - span - 1) % strides
    return builder.op("ConvTranspose", gradient, weights, output_padding=unread.tolist(), **window, **placed)


def _arithmetic(builder: CopyBuilder, node: ir.Node, index: int, gradient: ir.Value) -> ir.Value:
    if node.op_type == "Mul":
        return builder.op("Mul", gradient, node.inputs[1 - index])
    if node.op_type == "Div":
        gradient = builder.op("Div", gradient, node.inputs[1])
        gradient = builder.op("Mul", gradient, node.outputs[0]) if index else gradient
    return builder.op("Neg", gradient) if index and node.op_type != "Add" else gradient


def _unbroadcast(
    builder: CopyBuilder, gradient: ir.Value, result: ir.Value, source: ir.Value, matrices: bool = False
) -> ir.Value:
    full, wanted = shape(result), shape(source)
    padded = (1,) * (len(full) - len(wanted)) + wanted
    axes = [axis for axis in range(len(full) - 2 * matrices) if padded[axis] != full[axis]]
    summed = builder.op("ReduceSum", gradient, axes) if axes else gradient
    return summed if padded == wanted else _reshaped(builder, summed, wanted)


def _single_input(builder: CopyBuilder, node: ir.Node, gradient: ir.Value) -> ir.Value | None:
    op, source, result = node.op_type, node.inputs[0], node.outputs[0]
    sizes = shape(source)
    if any(map(is_activation, node.inputs[1:])):
        return None
    if op == "Relu":
        return builder.op("Mul", gradient, builder.op("Sign", result))
    if op in UNARY and sizes == shape(result):
        # A finite difference serves for every element-wise function.
        nudged = builder.op(op, builder.op("Add", source, NUDGE), *node.inputs[1:], **attributes_of(node))
        return builder.op("Mul", builder.op("Mul", builder.op("Sub", nudged, result), gradient), 1 / NUDGE)
    if op in (*RESHAPES, "Identity"):
        return _reshaped(builder, gradient, sizes)
    if op == "Transpose":
        return builder.op(
            "Transpose", gradient, perm=np.argsort(attribute(node, "perm", range(len(sizes))[::-1])).tolist()
        )
    if op == "Pad" and (pads := constant(node.inputs[1])) is not None and len(pads) == 2 * len(sizes):
        return builder.op("Pad", gradient, -pads) if operand(node, 3) is None else None
    if op == "Softmax":
        weighted = builder.op("Mul", gradient, result)
        total = builder.op("ReduceSum", weighted, [attribute(node, "axis", -1)])
        return builder.op("Sub", weighted, builder.op("Mul", total, result))
    if op in ("ReduceSum", "ReduceMean", "ReduceL2") and (axes := reduced_axes(node)):
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(sizes))
        if op == "ReduceL2":
            gradient = builder.op("Div", gradient, builder.op("Add", result, 1e-12))
            return builder.op("Mul", _reshaped(builder, gradient, kept), source)
        spread = builder.op("Expand", _reshaped(builder, gradient, kept), np.array(sizes, np.int64))
        return builder.op("Mul", spread, prod(kept) / prod(sizes)) if op == "ReduceMean" else spread
    if op == "BatchNormalization":  # whose variance has been folded into its gains
        return builder.op("Mul", gradient, _reshaped(builder, node.inputs[1], (-1, *[1] * (len(sizes) - 2))))
    if op == "LayerNormalization":
        axes = list(range(attribute(node, "axis", -1) % len(sizes), len(sizes)))
        centred = builder.op("Sub", source, builder.op("ReduceMean", source, axes))
        variance = builder.op("ReduceMean", builder.op("Mul", centred, centred), axes)
        deviation = builder.op("Sqrt", builder.op("Add", variance, attribute(node, "epsilon", 1e-5)))
        return builder.op("Div", builder.op("Mul", gradient, node.inputs[1]), deviation)
    return _selection(builder, node, gradient)


def _selection(builder: CopyBuilder, node: ir.Node, gradient: ir.Value) -> ir.Value | None:
    """A Slice or a Gather of one block: its gradient, with zeros around it."""
    sizes, given = np.array(shape(node.inputs[0])), [constant(value) for value in node.inputs[1:]]
    starts, kept = np.zeros_like(sizes), sizes.copy()
    if node.op_type == "Slice" and len(given) == 4 and given[0] is not None and np.all(given[3] == 1):
        starts[given[2]], kept = given[0], np.array(shape(node.outputs[0]))
    elif node.op_type == "Gather" and given[0] is not None and given[0].size == 1:
        axis = attribute(node, "axis", 0)
        starts[axis], kept[axis] = given[0].item(), 1
    else:
        return None
    starts %= sizes
    return builder.op("Pad", _reshaped(builder, gradient, tuple(kept)), [*starts, *(sizes - starts - kept)])


def _spread(builder: CopyBuilder, node: ir.Node, gradient: ir.Value, result: ir.Value, source: ir.Value) -> ir.Value:
    before, after = shape(source), shape(result)
    share = prod(after) / prod(before)
    if len(before) != len(after):
        flat = _resized(builder, _reshaped(builder, gradient, (prod(after),)), (prod(before),))
        spread = _reshaped(builder, flat, before)
    elif all(size in (1, wanted) for size, wanted in zip(after, before)):
        spread = builder.op("Expand", gradient, np.array(before, np.int64))
    else:
        spread = _resized(builder, gradient, before)
    return builder.op("Mul", spread, share if node.op_type in AVERAGES else share**0.5)


def _reshaped(builder: CopyBuilder, tensor: Operand, sizes: tuple[int, ...]) -> ir.Value:
    return builder.op("Reshape", tensor, np.array(sizes, np.int64))


def _resized(builder: CopyBuilder, tensor: ir.Value, sizes: tuple[int, ...]) -> ir.Value:
    return builder.op(
        "Resize", tensor, None, None, sizes, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )
