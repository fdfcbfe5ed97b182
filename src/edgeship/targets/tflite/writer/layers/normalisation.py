"""LayerNormalization. TFLite has no such operator, and 8 bits cannot hold the variance of its steps."""

from math import prod, sqrt

import numpy as np

from edgeship.graph.ir.qdq import QuantParams
from edgeship.targets.tflite.writer.capabilities import Capability
from edgeship.targets.tflite.writer.layers.elementwise import binary
from edgeship.targets.tflite.writer.layers.linear import pointwise, scaled_by_channel
from edgeship.targets.tflite.writer.layout import View
from edgeship.targets.tflite.writer.qdq import QdqLayer
from edgeship.targets.tflite.writer.tensors import (
    Tensor,
    apply,
    dequantised,
    filled,
    integers,
    literal,
    reshaped,
    sixteen_bit,
    widened,
)

HEADROOM = 1.1  # for the error of a factor that is meant to bring a variance to 1
ROUGHNESS = 32  # the most that the square of a first inverse root is too large by, where a table interpolates it


def layer_normalisation(layer: QdqLayer) -> View:
    axes = range(layer.attribute("axis"), len(layer.shape))
    view = layer.view().with_last(*axes)
    form = _in_float if layer.capabilities.has(Capability.FLOAT) else _in_16_bits
    return view.holding(form(layer, view, axes))


def _in_float(layer: QdqLayer, view: View, axes: range) -> Tensor:
    x = dequantised(view.tensor)

    def mean(values: Tensor) -> Tensor:
        return apply("MEAN", [values, integers(axes)], x.shape[: axes[0]] + (1,) * len(axes), None, keepDims=True)

    def parameter(values: np.ndarray) -> Tensor:
        return View.plain(literal(np.asarray(values, np.float32))).with_rank(len(x.shape)).stored(view.order)

    x = binary("SUB", x, mean(x), None)
    variance = binary("ADD", mean(binary("MUL", x, x, None)), parameter(layer.attribute("epsilon", 1e-5)), None)
    x = binary("MUL", x, apply("RSQRT", [variance], variance.shape, None), None)
    x = binary("MUL", x, parameter(layer.constant(1)), None)
    return binary("ADD", x, parameter(layer.constant(2)), None) if np.any(layer.constant(2)) else x


def _in_16_bits(layer: QdqLayer, view: View, axes: range) -> Tensor:
    """The formula in int16. Each range is a bound that no input can pass, so nothing needs calibrating."""
    stored, sizes = layer.own_view().tensor, layer.shape[axes[0] :]
    assert stored.quant
    width, span = prod(sizes), float(np.ptp(stored.quant.range))
    places = (1, 1, 1, *view.tensor.shape[: axes[0]])
    x = widened(reshaped(view.tensor, (1, prod(places[:-1]), places[-1], width)))
    centred = binary("SUB", x, _mean(layer, x, 0.0, x.quant), _holding(span))

    # The squares resolve a variance only down to one 8-bit step squared. So a first factor brings each row near to a
    # variance of 1, with that much added so that it cannot overshoot, and a second one makes it exact.
    epsilon = layer.attribute("epsilon", 1e-5)
    added, normal = epsilon + (span / 255) ** 2, _holding(HEADROOM * sqrt(width))
    first = _inverse_root(_mean_square(layer, centred, added, _holding(span**2 / 4 + added)), added)
    x = binary("MUL", centred, first, normal)

    near_one = _holding(2 * HEADROOM**2)
    root_of_epsilon = binary("MUL", first, widened(filled((1, 1, 1, 1), sqrt(epsilon))), _holding(HEADROOM))
    scaled_epsilon = binary("MUL", root_of_epsilon, root_of_epsilon, near_one)
    variance = binary("ADD", _mean_square(layer, x, 0.0, near_one), scaled_epsilon, near_one)
    x = binary("MUL", x, _inverse_root(variance, 16 * near_one.scale), normal)

    gains, offsets = (np.broadcast_to(layer.constant(index, 0.0), layer.shape)[(0,) * axes[0]] for index in (1, 2))
    result = scaled_by_channel(layer, x, gains.ravel(), offsets.ravel(), sixteen_bit(layer.quant))
    return reshaped(result, view.tensor.shape)


def _holding(peak: float) -> QuantParams:
    return QuantParams(peak / 32767, 0, np.int16)


def _mean(layer: QdqLayer, x: Tensor, added: float, quant: QuantParams | None) -> Tensor:
    """Over the channels. A convolution does that on every runtime, whatever their number."""
    assert quant
    width = x.shape[-1]
    return pointwise(layer, x, np.ones((1, width)), np.array([1 / width]), np.array([added]), quant)


def _mean_square(layer: QdqLayer, x: Tensor, added: float, quant: QuantParams) -> Tensor:
    assert x.quant
    squares = binary("MUL", x, x, _holding(x.quant.range[1] ** 2))
    return _mean(layer, squares, added, quant)


def _inverse_root(x: Tensor, least: float) -> Tensor:
    """An int16 RSQRT may be a table of 512 straight pieces, which is far out near zero. A second one corrects it."""
    assert x.quant
    result = _holding(1 / sqrt(least))
    rough = apply("RSQRT", [x], x.shape, result)
    root = binary("MUL", x, rough, _holding(2 * sqrt(x.quant.range[1])))
    excess = binary("MUL", root, rough, _holding(ROUGHNESS))
    return binary("MUL", rough, apply("RSQRT", [excess], x.shape, _holding(2)), result)
