"""Arithmetic and activations."""

from dataclasses import replace
from math import inf, prod

import numpy as np

from edgeship.graph.nodes import operand
from edgeship.targets.tflite.layout import View
from edgeship.targets.tflite.probe import probe
from edgeship.targets.tflite.qdq import Layer
from edgeship.targets.tflite.scheme import FIXED_OUTPUTS
from edgeship.targets.tflite.tensors import (
    Quant,
    Tensor,
    apply,
    before_reshape,
    dequantised,
    filled,
    integers,
    literal,
    requantised,
    reshaped,
)

ARITHMETIC = {"Add": "ADD", "Sub": "SUB", "Mul": "MUL"}
EXTREMES = {"Max": "MAXIMUM", "Min": "MINIMUM"}
CURVES = {"Sigmoid": "LOGISTIC", "Tanh": "TANH", "HardSwish": "HARD_SWISH"}
SOFTMAXES = {"Softmax": "SOFTMAX", "LogSoftmax": "LOG_SOFTMAX"}
TABULATED = (
    "Abs", "Celu", "Cos", "Elu", "Erf", "Exp", "Log", "Mish", "Pow", "Reciprocal", "Selu", "Sin", "Softplus",
    "Softsign", "Sqrt",
)  # fmt: skip
CLAMPS = {(0.0, inf): (1, "RELU"), (0.0, 6.0): (3, "RELU6")}  # bounds: code when fused, operator when alone
FUSES = ("CONV_2D", "DEPTHWISE_CONV_2D", "ADD", "SUB", "MUL")


def aligned(layer: Layer) -> list[View]:
    """Every operand at full rank, in the order in which the largest computed one is stored."""
    views = [layer.view(index).with_rank(len(layer.shape)) for index in range(len(layer.node.inputs))]
    order = max(views, key=lambda view: (view.tensor.data is None, prod(view.shape))).order
    return [View(view.stored(order), order) for view in views]


def _binary(op: str, left: Tensor, right: Tensor, quant: Quant | None) -> Tensor:
    return apply(op, [left, right], np.broadcast_shapes(left.shape, right.shape), quant)


def _with_number(op: str, x: Tensor, value: float, quant: Quant) -> Tensor:
    return _binary(op, x, filled((1,) * len(x.shape), value), quant)


def _output_quant(layer: Layer) -> Quant:
    fixed = FIXED_OUTPUTS.get(layer.node.op_type)
    return Quant(*fixed) if fixed else layer.quant


def arithmetic(layer: Layer) -> View:
    left, right = aligned(layer)
    return left.holding(_binary(ARITHMETIC[layer.node.op_type], left.tensor, right.tensor, layer.quant))


def negate(layer: Layer) -> View:
    view = layer.view()
    return view.holding(_with_number("MUL", view.tensor, -1.0, layer.quant))


def divide(layer: Layer) -> View:
    left, right = aligned(layer)
    if (divisor := layer.real(1)) is not None and divisor.size == 1:
        return left.holding(_with_number("MUL", left.tensor, 1 / divisor.item(), layer.quant))
    return left.holding(_binary("DIV", dequantised(left.tensor), dequantised(right.tensor), None))


def extreme(layer: Layer) -> View:
    first, *others = aligned(layer)
    result = requantised(first.tensor, layer.quant)
    for other in others:
        result = _binary(EXTREMES[layer.node.op_type], result, requantised(other.tensor, layer.quant), layer.quant)
    return first.holding(result)


def _clamped(x: Tensor, low: float, high: float) -> Tensor:
    """Adds nothing where int8 already saturates at the bound."""
    quant = x.quant
    assert quant
    for op, bound, limit in (("MAXIMUM", low, -128), ("MINIMUM", high, 127)):
        if quant.steps(bound) != limit:
            x = _binary(op, x, literal(quant.steps(np.full((1,) * len(x.shape), bound)), quant), quant)
    return x


def clip(layer: Layer) -> View:
    view = layer.view()
    x, source = view.tensor, before_reshape(view.tensor)
    low = 0.0 if layer.node.op_type == "Relu" else float(np.ravel(layer.real(1, -inf))[0])
    high = float(np.ravel(layer.real(2, inf))[0])
    code, op = CLAMPS.get((low, high), (0, ""))
    producer = layer.node.inputs[0].producer()  # type: ignore[union-attr]
    fused = producer is not None and producer.op_type != "DequantizeLinear" and x.quant == layer.quant
    if code and fused and source.op in FUSES and "fusedActivationFunction" not in source.options:
        source = replace(source, options=source.options | {"fusedActivationFunction": code}, derived={})
        return view.holding(reshaped(source, x.shape))
    if code and x.quant != layer.quant:
        return view.holding(apply(op, [x], x.shape, layer.quant))
    return view.holding(_clamped(requantised(x, layer.quant), low, high))


def hard_sigmoid(layer: Layer) -> View:
    """TFLite has none. The product keeps its input's steps, so only the sum rounds."""
    view, alpha = layer.view(), layer.attribute("alpha", 0.2)
    x = view.tensor
    assert x.quant
    x = _with_number("MUL", x, abs(alpha), Quant(x.quant.scale * abs(alpha), x.quant.zero_point))
    offset = filled((1,) * len(x.shape), layer.attribute("beta", 0.5))
    x = _binary("ADD", x, offset, layer.quant) if alpha > 0 else _binary("SUB", offset, x, layer.quant)
    return view.holding(_clamped(x, 0.0, 1.0))


def curve(layer: Layer) -> View:
    view = layer.view()
    return view.holding(apply(CURVES[layer.node.op_type], [view.tensor], view.tensor.shape, _output_quant(layer)))


def leaky_relu(layer: Layer) -> View:
    view, alpha = layer.view(), layer.attribute("alpha", 0.01)
    return view.holding(apply("LEAKY_RELU", [view.tensor], view.tensor.shape, layer.quant, alpha=alpha))


def prelu(layer: Layer) -> View:
    view, slope = aligned(layer)
    x = view.tensor
    if not layer.armnn:
        return view.holding(_binary("PRELU", x, slope.tensor, layer.quant))
    # Arm NN's PRELU cannot change the scale. One of these two halves is always zero, so each value rounds once.
    below = _binary("MUL", _clamped(x, -inf, 0.0), slope.tensor, layer.quant)
    return view.holding(_binary("ADD", _clamped(x, 0.0, inf), below, layer.quant))


def gelu(layer: Layer) -> View:
    view, approximate = layer.view(), layer.attribute("approximate", "none") == "tanh"
    return view.holding(apply("GELU", [view.tensor], view.tensor.shape, layer.quant, approximate=approximate))


def softmax(layer: Layer) -> View:
    view, op = layer.view().with_last(layer.attribute("axis")), SOFTMAXES[layer.node.op_type]
    options = {"beta": 1.0} if op == "SOFTMAX" else {}
    return view.holding(apply(op, [view.tensor], view.tensor.shape, _output_quant(layer), **options))


def tabulated(layer: Layer) -> View:
    """Any function of one int8 value is a table of 256 entries."""
    view = layer.view().with_rank(len(layer.shape))
    x = view.tensor
    assert x.quant
    table = np.nan_to_num(probe(layer.node, x.quant.real(np.arange(-128, 128))).ravel())
    index = _binary("ADD", Tensor(x.shape, None, "int32", "CAST", (x,)), integers([128]), None)
    return view.holding(apply("GATHER", [literal(layer.quant.steps(table), layer.quant), index], x.shape, layer.quant))


def layer_normalisation(layer: Layer) -> View:
    """In float: TFLite has no such operator, and 8 bits cannot hold the variance of its steps."""
    rank = len(layer.shape)
    axes = range(layer.attribute("axis"), rank)
    view = layer.view().with_last(*axes)
    x = dequantised(view.tensor)

    def mean(values: Tensor) -> Tensor:
        return apply("MEAN", [values, integers(axes)], x.shape[: axes[0]] + (1,) * len(axes), None, keepDims=True)

    def parameter(values: np.ndarray) -> Tensor:
        return View.plain(literal(np.asarray(values, np.float32))).with_rank(rank).stored(view.order)

    x = _binary("SUB", x, mean(x), None)
    variance = _binary("ADD", mean(_binary("MUL", x, x, None)), parameter(layer.attribute("epsilon", 1e-5)), None)
    x = _binary("MUL", x, apply("RSQRT", [variance], variance.shape, None), None)
    x = _binary("MUL", x, parameter(layer.real(1)), None)
    return view.holding(x if operand(layer.node, 2) is None else _binary("ADD", x, parameter(layer.real(2)), None))
