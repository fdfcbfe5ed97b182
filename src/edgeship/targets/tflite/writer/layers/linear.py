"""Layers with weights, and products of matrices."""

from dataclasses import replace
from math import ceil, prod
from typing import Any

import numpy as np

from edgeship.errors import UserError
from edgeship.graph.ir.nodes import is_weight
from edgeship.graph.ir.qdq import QuantParams
from edgeship.targets.tflite.writer.capabilities import Capability
from edgeship.targets.tflite.writer.layout import View
from edgeship.targets.tflite.writer.qdq import REQUANTISE, QdqLayer
from edgeship.targets.tflite.writer.tensors import (
    Shape,
    Tensor,
    apply,
    before_reshape,
    dequantised,
    integers,
    joined,
    literal,
    padded,
    repeated,
    reshaped,
    sliced,
)
from edgeship.targets.tflite.writer.windows import (
    SAME,
    VALID,
    AxisWindow,
    borders,
    image_windows,
    overhangs,
    strides,
    without_unsafe_pad,
)

POINTWISE = {"padding": VALID, "strideH": 1, "strideW": 1}
BIASES = {8: (32, np.int32), 16: (40, np.int64)}  # by the input's bits: those that every runtime holds, and the type
CHANNELS_AT_ONCE = 8
LARGE_PRODUCT = 250_000  # MACs. A smaller one takes too little time to give up an all-integer file for


def _bias(layer: QdqLayer, x: Tensor, scales: np.ndarray, values: np.ndarray) -> Tensor:
    """The bias of a layer that reads `x` with weights of these scales: int32, or int64 if `x` has 16 bits."""
    assert x.quant
    scales = np.float32(x.quant.scale) * scales.astype(np.float32)
    steps = np.rint(values / scales.astype(np.float64))
    bits, dtype = BIASES[x.quant.bits]
    if np.abs(steps).max() >= 2 ** (bits - 1):
        raise UserError(f"The bias of '{layer.node.name}' does not fit in {bits} bits at its scale", REQUANTISE)
    return literal(steps.astype(dtype), scales=scales)


def _as_image_kernel(weights: np.ndarray) -> np.ndarray:
    """Reorders ONNX's [out, in, (height,) width] to TFLite's [out, height, width, in]."""
    return np.moveaxis(weights if weights.ndim == 4 else weights[:, :, None], 1, 3)


def convolution(layer: QdqLayer) -> View:
    x, (rows, columns) = layer.view().image(), image_windows(layer.node)
    weights, scales = layer.weights(0)
    weights, groups, channels = _as_image_kernel(weights), layer.attribute("group", 1), len(weights)
    if groups == 1 and not layer.capabilities.has(Capability.QUICK_NARROW_INPUT):
        x, weights, columns = _pixels_as_channels(x, weights, columns)
    same = overhangs(rows, columns) and rows.is_same and columns.is_same
    if not same:
        x = padded(x, borders(rows, columns))
    x = without_unsafe_pad(x, rows, columns, layer.capabilities)
    options: dict[str, Any] = strides(rows, columns) | {
        "padding": SAME if same else VALID,
        "dilationHFactor": rows.dilation,
        "dilationWFactor": columns.dilation,
    }
    bias = layer.constant(2, np.zeros(channels))
    if groups == x.shape[3] > 1:
        inputs = [x, literal(weights.swapaxes(0, 3), scales=scales, axis=3), _bias(layer, x, scales, bias)]
        options["depthMultiplier"] = channels // groups
        return layer.from_image(apply("DEPTHWISE_CONV_2D", inputs, layer.image_shape, layer.quant, **options))

    count = 1 if layer.capabilities.has(Capability.GROUPED_CONVOLUTION) else groups
    width_in, width_out = x.shape[3] // count, channels // count
    parts = []
    for index in range(count):
        own = slice(index * width_out, (index + 1) * width_out)
        own_scales = scales[own] if scales.size > 1 else scales
        source = sliced(x, {3: range(index * width_in, (index + 1) * width_in)})
        inputs = [source, literal(weights[own], scales=own_scales), _bias(layer, x, own_scales, bias[own])]
        parts.append(apply("CONV_2D", inputs, (*layer.image_shape[:3], width_out), layer.quant, **options))
    return layer.from_image(joined(parts, 3))


def _pixels_as_channels(x: Tensor, weights: np.ndarray, columns: AxisWindow) -> tuple[Tensor, np.ndarray, AxisWindow]:
    """The same sums from fewer taps: the pixels of one stride are read as the channels of one pixel."""
    step, channels = columns.stride, x.shape[3]
    lead = -columns.before % step  # zeros that start each window at the start of a stride
    taps = ceil((lead + columns.kernel) / step)
    reads = taps * ceil(step * channels / CHANNELS_AT_ONCE)
    if reads >= columns.kernel or columns.dilation > 1 or columns.size % step:
        return x, weights, columns
    weights = np.pad(weights, [(0, 0), (0, 0), (lead, taps * step - columns.kernel - lead), (0, 0)])
    merged = replace(columns, size=columns.size // step, before=(columns.before + lead) // step, kernel=taps, stride=1)
    return (
        reshaped(x, (*x.shape[:2], merged.size, step * channels)),
        weights.reshape(*weights.shape[:2], taps, -1),
        merged,
    )


def transposed_convolution(layer: QdqLayer) -> View:
    x, (rows, columns) = layer.view().image(), image_windows(layer.node)
    weights, scales = layer.weights(1)
    kernel = np.zeros((len(weights), rows.reach, columns.reach, x.shape[3]), np.int8)
    kernel[:, :: rows.dilation, :: columns.dilation] = _as_image_kernel(weights)
    shape: Shape = layer.image_shape
    crop = {}
    same = all(_is_same_transposed(window) for window in (rows, columns))
    if not same:
        # The whole result is computed and then cropped. Output padding beyond it comes from extra rows of zeros.
        x = padded(x, [(0, 0), (0, _extra_inputs(rows)), (0, _extra_inputs(columns)), (0, 0)])
        batch, height, width, _ = x.shape
        shape = (batch, _uncropped_size(rows, height), _uncropped_size(columns, width), shape[3])
        crop = {1: range(rows.before, rows.before + rows.out), 2: range(columns.before, columns.before + columns.out)}
    bias = _bias(layer, x, scales, layer.constant(2, np.zeros(len(weights))))
    inputs = [integers(shape), literal(kernel, scales=scales), x, bias]
    options = strides(rows, columns) | {"padding": SAME if same else VALID}
    return layer.from_image(sliced(apply("TRANSPOSE_CONV", inputs, shape, layer.quant, **options), crop))


def _uncropped_size(window: AxisWindow, inputs: int) -> int:
    """The size of a transposed convolution's result along one axis, before its pads are cut off."""
    return (inputs - 1) * window.stride + window.reach


def _extra_inputs(window: AxisWindow) -> int:
    """How many zeros after the input make the uncropped result reach the end of the output."""
    shortfall = window.before + window.out - _uncropped_size(window, window.size)
    return max(0, ceil(shortfall / window.stride))


def _is_same_transposed(window: AxisWindow) -> bool:
    return window.out == window.size * window.stride and window.before == (window.reach - window.stride) // 2


def batch_normalisation(layer: QdqLayer) -> View:
    gamma, beta, mean, variance = (layer.constant(index).astype(np.float64) for index in range(1, 5))
    factors = gamma / np.sqrt(variance + layer.attribute("epsilon", 1e-5))
    view = layer.view().with_last(1)
    return view.holding(scaled_by_channel(layer, view.tensor, factors, beta - mean * factors))


def pointwise(
    layer: QdqLayer, x: Tensor, weights: np.ndarray, scales: np.ndarray, bias: np.ndarray, quant: QuantParams
) -> Tensor:
    """A 1x1 convolution of an image, with a row of whole-number weights for each channel that it makes."""
    kernel = literal(weights.astype(np.int8)[:, None, None], scales=scales)
    return apply(
        "CONV_2D", [x, kernel, _bias(layer, x, scales, bias)], (*x.shape[:3], len(weights)), quant, **POINTWISE
    )


def scaled_by_channel(
    layer: QdqLayer, x: Tensor, factors: np.ndarray, offsets: np.ndarray, quant: QuantParams | None = None
) -> Tensor:
    """A depthwise layer over the last axis, whose scale for each channel holds that channel's factor exactly."""
    assert x.quant
    quant = quant or layer.quant
    image = x if len(x.shape) == 4 else reshaped(x, (1, 1, prod(x.shape[:-1]), x.shape[-1]))
    # A factor near zero gets a coarser scale, or the bias would overflow.
    finest_for_bias = (np.abs(offsets) + quant.scale) / x.quant.scale / 2**24
    scales = np.maximum(np.abs(factors) / 127, finest_for_bias)
    weights = literal(np.rint(factors / scales).astype(np.int8).reshape(1, 1, 1, -1), scales=scales, axis=3)
    inputs = [image, weights, _bias(layer, x, scales, offsets)]
    result = apply("DEPTHWISE_CONV_2D", inputs, image.shape, quant, depthMultiplier=1, **POINTWISE)
    return reshaped(result, x.shape)


def gemm(layer: QdqLayer) -> View:
    weights, scales = layer.weights(0)
    return _fully_connected(layer, weights, scales, layer.constant(2, 0.0))


def matmul(layer: QdqLayer) -> View:
    if not is_weight(layer.node.inputs[1]) or layer.constant(1).ndim != 2:
        rank = max(len(layer.shape), 3)
        left, right = (layer.view(index).with_rank(rank).stored() for index in (0, 1))
        shape = (1,) * (rank - len(layer.shape)) + layer.shape
        if not layer.capabilities.has(Capability.BROADCAST_MATMUL):
            left, right = (repeated(x, shape[:-2] + x.shape[-2:]) for x in (left, right))
        quant: QuantParams | None = layer.quant
        if not layer.capabilities.has(Capability.QUICK_INT8_MATMUL) and prod(shape) * left.shape[-1] >= LARGE_PRODUCT:
            left, right, quant = dequantised(left), dequantised(right), None
        return View.plain(reshaped(apply("BATCH_MATMUL", [left, right], shape, quant), layer.shape))
    weights, scales = layer.weights(1)
    return _fully_connected(layer, weights, scales, np.zeros(1))


def _fully_connected(layer: QdqLayer, weights: np.ndarray, scales: np.ndarray, bias: np.ndarray) -> View:
    """A 1x1 convolution: unlike FULLY_CONNECTED, it takes a scale for each channel on every runtime."""
    view = layer.view().with_last(len(layer.shape) - 1)
    channels, width = weights.shape
    rows = prod(view.shape) // width
    x, weights = _without_transpose(view.tensor, weights)
    x = reshaped(x, (1, 1, rows, width))
    result = pointwise(layer, x, weights, scales, np.broadcast_to(np.ravel(bias), channels), layer.quant)
    return view.holding(reshaped(result, (*view.tensor.shape[:-1], channels)))


def _without_transpose(x: Tensor, weights: np.ndarray) -> tuple[Tensor, np.ndarray]:
    """A Transpose that only shuffles each row, as flattening an image does, is applied to the weights instead."""
    moved = before_reshape(x)
    if moved.op != "TRANSPOSE":
        return x, weights
    source, perm = moved.inputs
    assert perm.data is not None
    width = weights.shape[1]
    origins = np.arange(prod(x.shape)).reshape(source.shape).transpose(perm.data).reshape(-1, width)
    row_starts = width * np.arange(len(origins))[:, None]
    same_shuffle_in_each_row = (origins == origins[0] + row_starts).all()
    if not same_shuffle_in_each_row:
        return x, weights
    return source, weights[:, np.argsort(origins[0])]
