"""Arithmetic and activations."""

from dataclasses import replace
from functools import partial, reduce
from math import inf, prod

import numpy as np

from edgeship.graph.ir.nodes import is_fused, sole_reader, weighs_values
from edgeship.graph.ir.operators import QDQ
from edgeship.graph.ir.qdq import QuantParams
from edgeship.targets.tflite.writer.capabilities import Capability
from edgeship.targets.tflite.writer.layers.linear import scaled_by_channel
from edgeship.targets.tflite.writer.layout import View
from edgeship.targets.tflite.writer.qdq import QdqLayer
from edgeship.targets.tflite.writer.scheme import FIXED_OUTPUTS
from edgeship.targets.tflite.writer.tensors import (
    Shape,
    Tensor,
    apply,
    before_reshape,
    dequantised,
    filled,
    literal,
    mirrored,
    requantised,
    reshaped,
    widened,
)

BINARY_BUILTINS = {"Add": "ADD", "Sub": "SUB", "Mul": "MUL"}
EXTREMES = {"Max": "MAXIMUM", "Min": "MINIMUM"}
CURVES = {"Sigmoid": "LOGISTIC", "Tanh": "TANH", "HardSwish": "HARD_SWISH"}
SOFTMAXES = {"Softmax": "SOFTMAX", "LogSoftmax": "LOG_SOFTMAX"}
# Activations that an operator can apply itself: their bounds, and their codes in the schema.
FUSED_RELUS = {(0.0, inf): 1, (0.0, 6.0): 3}
FUSED_N1_TO_1 = {(-1.0, 1.0): 2}
FUSING_BUILTINS = ("CONV_2D", "DEPTHWISE_CONV_2D", "ADD", "SUB", "MUL")
LARGE_SOFTMAX = 10_000  # values


def aligned(layer: QdqLayer) -> list[View]:
    """Every operand at full rank, in the order in which the largest computed one is stored."""
    views = [layer.view(index).with_rank(len(layer.shape)) for index in range(len(layer.node.inputs))]
    order = max(views, key=lambda view: (view.tensor.data is None, prod(view.shape))).order
    return [View(view.stored(order), order) for view in views]


def binary(op: str, left: Tensor, right: Tensor, quant: QuantParams | None) -> Tensor:
    # By default, int16 scales that happen to be powers of two choose a kernel that takes only some of them.
    options = {"potScaleInt16": False} if left.dtype == "int16" and op in ("ADD", "SUB") else {}
    return apply(op, [left, right], np.broadcast_shapes(left.shape, right.shape), quant, **options)


def _times(layer: QdqLayer, x: Tensor, factor: float) -> Tensor:
    constant = filled((1,) * len(x.shape), factor)
    return _product(layer, x, widened(constant) if layer.wide else constant)


def _output_quant(layer: QdqLayer) -> QuantParams:
    fixed = FIXED_OUTPUTS.get(layer.node.op_type)
    if fixed is None:
        return layer.quant
    return QuantParams(2**-15, 0, np.int16) if layer.wide else QuantParams(*fixed)


def arithmetic(layer: QdqLayer) -> View:
    if layer.node.op_type == "Mul" and _only_feeds_a_float_norm(layer):
        view, factors = layer.own_view(), View.plain(literal(layer.constant(1)))
        stored = factors.with_rank(len(layer.shape)).stored(view.order)
        return view.holding(binary("MUL", dequantised(view.tensor), stored, None))
    left, right = aligned(layer)
    if layer.node.op_type == "Mul":
        return left.holding(_product(layer, left.tensor, right.tensor))
    return left.holding(binary(BINARY_BUILTINS[layer.node.op_type], left.tensor, right.tensor, layer.quant))


def _only_feeds_a_float_norm(layer: QdqLayer) -> bool:
    reader = sole_reader(layer.node.outputs[0])
    is_unrounded = reader is not None and reader.op_type == "LayerNormalization"
    return is_unrounded and layer.capabilities.has(Capability.FLOAT) and layer.constant(1) is not None


def _product(layer: QdqLayer, left: Tensor, right: Tensor) -> Tensor:
    if layer.capabilities.has(Capability.UNBIASED_MUL):
        return binary("MUL", left, right, layer.quant)
    for x, other in ((left, right), (right, left)):
        channels = x.shape[-1]
        if other.data is not None and other.quant and other.data.size == other.shape[-1] <= channels:
            # One constant factor, or one for each channel.
            factors = np.broadcast_to(other.quant.dequantize(other.data).ravel(), channels)
            return scaled_by_channel(layer, x, factors, np.zeros(channels))
    return _dithered_product(left, right, layer.quant)


def _dithered_product(left: Tensor, right: Tensor, quant: QuantParams) -> Tensor:
    """Half of the places are multiplied with the sign reversed, so the kernel's bias changes sign from place to place.

    Every other step here is exact, so a runtime without the bias gets the result of one MUL.
    """
    # The larger computed operand is the one that is split.
    x, other = sorted((left, right), key=lambda tensor: (tensor.data is not None, -prod(tensor.shape)))
    assert x.quant
    kept = binary("MUL", x, _half_of_the_places(np.broadcast_shapes(x.shape, other.shape)), x.quant)
    negated = binary("SUB", kept, x, mirrored(x.quant))
    kept_product = binary("MUL", kept, other, quant)
    negated_product = binary("MUL", negated, other, mirrored(quant))
    return binary("SUB", kept_product, negated_product, quant)


def _half_of_the_places(shape: Shape) -> Tensor:
    """Ones and zeros, the same for every channel. Unlike a chessboard, the Thue-Morse sequence survives a stride."""
    places = (*shape[:-1], 1) if prod(shape[:-1]) > 1 else shape
    ones = np.bitwise_count(np.indices(places)).sum(0) % 2
    # At this scale, the Arm Compute Library keeps to its fast kernel.
    return literal((ones * 64).astype(np.int8), QuantParams(1 / 64, 0))


def negate(layer: QdqLayer) -> View:
    view = layer.view()
    return view.holding(_times(layer, view.tensor, -1.0))


def divide(layer: QdqLayer) -> View:
    left, right = aligned(layer)
    if (divisor := layer.constant(1)) is not None and divisor.size == 1:
        return left.holding(_times(layer, left.tensor, 1 / divisor.item()))
    return left.holding(binary("DIV", dequantised(left.tensor), dequantised(right.tensor), None))


def _extreme(layer: QdqLayer, op: str, left: Tensor, right: Tensor) -> Tensor:
    quant = layer.quant
    left, right = requantised(left, quant), requantised(right, quant)
    if layer.capabilities.has(Capability.EXACT_MIN_MAX):
        return binary(op, left, right, quant)
    # With its zero point at the lowest integer, the difference saturates to max(left - right, 0), exactly.
    excess = binary("SUB", left, right, QuantParams(quant.scale, -128))
    return binary("ADD", right, excess, quant) if op == "MAXIMUM" else binary("SUB", left, excess, quant)


def extreme(layer: QdqLayer) -> View:
    views = aligned(layer)
    pick = partial(_extreme, layer, EXTREMES[layer.node.op_type])
    return views[0].holding(reduce(pick, [view.tensor for view in views]))


def _clamped(layer: QdqLayer, x: Tensor, low: float, high: float) -> Tensor:
    """The tensor held between two bounds. A bound at which the integers already saturate needs no operator."""
    quant = layer.quant
    for op, bound, limit in (("MAXIMUM", low, -inf), ("MINIMUM", high, inf)):
        if quant.quantize(bound) != quant.quantize(limit):
            stored_bound = quant.quantize(np.full((1,) * len(x.shape), bound))
            x = _extreme(layer, op, x, literal(stored_bound, quant))
    return x


def _fused_clamp(layer: QdqLayer, x: Tensor, low: float, high: float) -> Tensor:
    """Clamps a tensor that nothing else reads, within its own operator if a fused activation has the same effect."""
    source = before_reshape(x)
    fusable = FUSED_RELUS | (FUSED_N1_TO_1 if layer.capabilities.has(Capability.FUSED_RELU_N1_TO_1) else {})
    assert x.quant
    if source.op in FUSING_BUILTINS and "fusedActivationFunction" not in source.options:
        for bounds, code in fusable.items():
            if np.array_equal(x.quant.quantize(bounds), x.quant.quantize((low, high))):
                options = source.options | {"fusedActivationFunction": code}
                return reshaped(replace(source, options=options, derived={}), x.shape)
    return _clamped(layer, x, low, high)


def clip(layer: QdqLayer) -> View:
    view = layer.view()
    low = 0.0 if layer.node.op_type == "Relu" else float(np.ravel(layer.constant(1, -inf))[0])
    high = float(np.ravel(layer.constant(2, inf))[0])
    x = view.tensor
    if is_fused(layer.node):
        return view.holding(_fused_clamp(layer, requantised(x, layer.quant), low, high))
    # A lone RELU6 is never written: TFLite Micro's ignores its output's scale.
    if (low, high) == (0.0, inf) and x.quant != layer.quant:
        return view.holding(apply("RELU", [x], x.shape, layer.quant))
    return view.holding(_clamped(layer, x, low, high))


def _rescaled_product(x: Tensor, factor: float) -> Tensor | None:
    """If `x` is an int8 product with a constant: the same integers, standing for `factor` times as much."""
    if x.op != "MUL" or x.dtype != "int8" or x.options or x.quant is None:
        return None
    source, constant = x.inputs
    if constant.data is None or constant.quant is None:
        return None
    scaled = literal(constant.data, replace(constant.quant, scale=constant.quant.scale * factor))
    return binary("MUL", source, scaled, replace(x.quant, scale=x.quant.scale * factor))


def hard_sigmoid(layer: QdqLayer) -> View:
    """TFLite has no such operator. A depthwise layer computes its straight line with one rounding."""
    view, alpha, beta = layer.view(), layer.attribute("alpha", 0.2), layer.attribute("beta", 0.5)
    x = view.tensor
    assert x.quant
    if not layer.capabilities.has(Capability.QUICK_DEPTHWISE) and alpha > 0 and (sloped := _rescaled_product(x, alpha)):
        line = binary("ADD", sloped, filled((1,) * len(x.shape), beta), layer.quant)
    else:
        line = scaled_by_channel(layer, x, np.full(x.shape[-1], alpha), np.full(x.shape[-1], beta))
    ends = alpha * np.array(x.quant.range) + beta
    if np.array_equal(layer.quant.quantize(ends), layer.quant.quantize(ends.clip(0, 1))):
        return view.holding(line)
    return view.holding(_fused_clamp(layer, line, 0.0, 1.0))


def curve(layer: QdqLayer) -> View:
    view = layer.view()
    return view.holding(apply(CURVES[layer.node.op_type], [view.tensor], view.tensor.shape, _output_quant(layer)))


def leaky_relu(layer: QdqLayer) -> View:
    view, alpha = layer.view(), layer.attribute("alpha", 0.01)
    return view.holding(apply("LEAKY_RELU", [view.tensor], view.tensor.shape, layer.quant, alpha=alpha))


def prelu(layer: QdqLayer) -> View:
    """The sum of the negative and the positive half, of which one is always zero, so each value rounds once.

    PRELU itself cannot change the scale on every runtime, and where it can, it is slower and less exact than this.
    """
    view, slope = aligned(layer)
    x = view.tensor
    assert x.quant
    # A zero point at either end of int8 saturates the other half to zero.
    below = requantised(x, QuantParams(x.quant.scale, 127))
    above = requantised(x, QuantParams(x.quant.scale, -128))
    below = requantised(_product(layer, below, slope.tensor), layer.quant)
    return view.holding(binary("ADD", above, below, layer.quant))


def softmax(layer: QdqLayer) -> View:
    view, op = layer.view().with_last(layer.attribute("axis")), SOFTMAXES[layer.node.op_type]
    options = {"beta": 1.0} if op == "SOFTMAX" else {}
    is_large = op == "SOFTMAX" and prod(layer.shape) >= LARGE_SOFTMAX
    if (
        is_large
        and not layer.capabilities.has(Capability.QUICK_INT8_MATMUL)
        and weighs_values(layer.node.outputs[0], QDQ)
    ):
        return view.holding(apply(op, [dequantised(view.tensor)], view.tensor.shape, None, **options))
    return view.holding(apply(op, [view.tensor], view.tensor.shape, _output_quant(layer), **options))
