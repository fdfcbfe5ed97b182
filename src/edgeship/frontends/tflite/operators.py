"""Each TFLite operator in ONNX's. A function raises NotImplementedError for a form that it does not know."""

from collections.abc import Callable
from math import prod

import numpy as np
import onnx_ir as ir

from edgeship.frontends.tflite.translation import TO_PLANAR, SourceLayer
from edgeship.graph.ir.edit import Attributes

SLICE_MASKS = ("begin", "end", "ellipsis", "newAxis", "shrinkAxis")
UNARY = {
    "ABS": "Abs", "CEIL": "Ceil", "COS": "Cos", "ELU": "Elu", "EXP": "Exp", "FLOOR": "Floor", "HARD_SWISH": "HardSwish",
    "LOG": "Log", "LOGICAL_NOT": "Not", "LOGISTIC": "Sigmoid", "NEG": "Neg", "SIN": "Sin", "SQRT": "Sqrt",
    "TANH": "Tanh",
}  # fmt: skip
BROADCASTING = {
    "ADD": "Add", "SUB": "Sub", "MUL": "Mul", "DIV": "Div", "MAXIMUM": "Max", "MINIMUM": "Min", "POW": "Pow",
    "PRELU": "PRelu", "EQUAL": "Equal", "GREATER": "Greater", "GREATER_EQUAL": "GreaterOrEqual", "LESS": "Less",
    "LESS_EQUAL": "LessOrEqual", "LOGICAL_AND": "And", "LOGICAL_OR": "Or", "SELECT": "Where", "SELECT_V2": "Where",
}  # fmt: skip
BOUNDS = {"RELU": (0.0, None), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0), "RELU_0_TO_1": (0.0, 1.0)}
REDUCTIONS = {"MEAN": "ReduceMean", "SUM": "ReduceSum", "REDUCE_MAX": "ReduceMax", "REDUCE_MIN": "ReduceMin"}


def _strides(layer: SourceLayer) -> list[int]:
    return [layer.option("strideH"), layer.option("strideW")]


def _pads(layer: SourceLayer, sizes: tuple[int, ...], outs: tuple[int, ...], reach: list[int]) -> list[int]:
    """The padding that these NHWC shapes imply, whether it is SAME or VALID. An odd pixel goes at the end."""
    axes = zip(sizes[1:3], outs[1:3], _strides(layer), reach)
    totals = [max((out - 1) * stride + span - size, 0) for size, out, stride, span in axes]
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


def _convolution(layer: SourceLayer) -> ir.Value:
    layer.planar = True
    sizes, kernel = layer.tensor(0).shape, layer.tensor(1).shape
    dilations = [layer.option("dilationHFactor", 1), layer.option("dilationWFactor", 1)]
    reach = [(side - 1) * gap + 1 for side, gap in zip(kernel[1:3], dilations)]
    is_depthwise = layer.kind == "DEPTHWISE_CONV_2D"
    y = layer.op(
        "Conv",
        layer.x(),
        layer.weights(1, (3, 0, 1, 2) if is_depthwise else TO_PLANAR),
        *layer.bias(2),
        strides=_strides(layer),
        dilations=dilations,
        pads=_pads(layer, sizes, layer.shape, reach),
        group=sizes[3] if is_depthwise else sizes[3] // kernel[3],
    )
    return layer.activated(y)


def _transposed_convolution(layer: SourceLayer) -> ir.Value:
    layer.planar = True
    sizes, kernel = layer.tensor(2).shape, list(layer.tensor(1).shape[1:3])
    axes = zip(sizes[1:3], layer.shape[1:3], _strides(layer), kernel)
    y = layer.op(
        "ConvTranspose",
        layer.x(2),
        layer.weights(1, (3, 0, 1, 2)),
        *layer.bias(3),
        strides=_strides(layer),
        pads=_pads(layer, layer.shape, sizes, kernel),
        output_padding=[max(out - (size - 1) * stride - side, 0) for size, out, stride, side in axes],
    )
    return layer.activated(y)


def _pool(layer: SourceLayer) -> ir.Value:
    layer.planar = True
    kernel = [layer.option("filterHeight"), layer.option("filterWidth")]
    pads = _pads(layer, layer.tensor(0).shape, layer.shape, kernel)
    op = "MaxPool" if layer.kind == "MAX_POOL_2D" else "AveragePool"
    return layer.activated(layer.op(op, layer.x(), kernel_shape=kernel, strides=_strides(layer), pads=pads))


def _fully_connected(layer: SourceLayer) -> ir.Value:
    sizes, width = layer.tensor(0).shape, layer.tensor(1).shape[1]
    rows = (prod(sizes) // width, width)
    x = layer.x() if sizes == rows else layer.reshaped(layer.x(), rows)
    y = layer.activated(layer.op("Gemm", x, layer.x(1), *layer.bias(2), transB=1))
    return y if len(layer.shape) == 2 else layer.reshaped(y, layer.shape)


def _matmul(layer: SourceLayer) -> ir.Value:
    operands = []
    for index, option in enumerate(("adjX", "adjY")):
        rank = len(layer.tensor(index).shape)
        swapped = [*range(rank - 2), rank - 1, rank - 2]
        operands.append(layer.weights(index, swapped) if layer.option(option) else layer.x(index))
    return layer.op("MatMul", *operands)


def _resize(layer: SourceLayer) -> ir.Value:
    layer.planar = True
    corners, centres = layer.option("alignCorners"), layer.option("halfPixelCenters")
    sampling = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    if layer.kind == "RESIZE_BILINEAR":
        how: Attributes = {"mode": "linear"}
    else:
        how = {"mode": "nearest", "nearest_mode": "round_prefer_ceil" if corners or centres else "floor"}
    layer.setting(1)
    sizes = layer.by_axis(np.array(layer.shape))
    return layer.op("Resize", layer.x(), None, None, sizes, coordinate_transformation_mode=sampling, **how)


def _blocks(layer: SourceLayer) -> ir.Value:
    layer.planar = True
    op = "DepthToSpace" if layer.kind == "DEPTH_TO_SPACE" else "SpaceToDepth"
    return layer.op(op, layer.x(), blocksize=layer.option("blockSize"))


def _function(layer: SourceLayer) -> ir.Value:
    layer.follow_layout()
    x = layer.x()
    match layer.kind:
        case "QUANTIZE" | "DEQUANTIZE":
            return x
        case "CAST":
            return layer.op("Cast", x, to=int(ir.DataType.from_numpy(layer.outputs[0].real.dtype)))
        case "SQUARE":
            return layer.op("Mul", x, x)
        case "RSQRT":
            return layer.op("Pow", x, -0.5)
        case "LEAKY_RELU":
            return layer.op("LeakyRelu", x, alpha=float(layer.option("alpha")))
        case "GELU":
            return layer.op("Gelu", x, approximate="tanh" if layer.option("approximate") else "none")
    return layer.clamped(x, *BOUNDS[layer.kind]) if layer.kind in BOUNDS else layer.op(UNARY[layer.kind], x)


def _arithmetic(layer: SourceLayer) -> ir.Value:
    layer.follow_layout()
    operands = [layer.x(index) for index in range(len(layer.inputs))]
    if layer.kind == "SQUARED_DIFFERENCE":
        difference = layer.op("Sub", *operands)
        return layer.op("Mul", difference, difference)
    if layer.kind == "NOT_EQUAL":
        return layer.op("Not", layer.op("Equal", *operands))
    return layer.activated(layer.op(BROADCASTING[layer.kind], *operands))


def _over_channels(layer: SourceLayer) -> ir.Value:
    layer.follow_layout()
    x, axis = layer.x(), layer.axis(-1)
    if layer.kind == "L2_NORMALIZATION":
        return layer.op("Div", x, layer.op("Max", layer.op("ReduceL2", x, [axis]), 1e-6))
    if (beta := layer.option("beta", 1.0)) != 1:
        x = layer.op("Mul", x, float(beta))
    return layer.op("Softmax" if layer.kind == "SOFTMAX" else "LogSoftmax", x, axis=axis)


def _reduction(layer: SourceLayer) -> ir.Value:
    axes = sorted({int(axis) % len(layer.tensor(0).shape) for axis in layer.setting(1).ravel()})
    op, keeps = REDUCTIONS[layer.kind], int(layer.option("keepDims"))
    if axes == [1, 2] and not keeps and layer.tensor(0) in layer.translation.made_planar:
        return layer.op("Flatten", layer.op(op, layer.translation.read(layer, layer.tensor(0), True), [2, 3]))
    layer.follow_layout()
    return layer.op(op, layer.x(), np.array([*map(layer.axis, axes)], np.int64), keepdims=keeps, noop_with_empty_axes=1)


def _position(layer: SourceLayer) -> ir.Value:
    op = "ArgMax" if layer.kind == "ARG_MAX" else "ArgMin"
    found = layer.op(op, layer.x(), axis=layer.axis(layer.setting(1).item()), keepdims=0)
    dtype = layer.outputs[0].real.dtype
    return found if dtype == np.int64 else layer.op("Cast", found, to=int(ir.DataType.from_numpy(dtype)))


def _concatenation(layer: SourceLayer) -> ir.Value:
    layer.follow_layout()
    parts = [layer.x(index) for index in range(len(layer.inputs))]
    return layer.activated(layer.op("Concat", *parts, axis=layer.axis(layer.option("axis"))))


def _pack(layer: SourceLayer) -> ir.Value:
    axis = layer.option("axis") % len(layer.shape)
    sizes = [1 if index == axis else size for index, size in enumerate(layer.shape)]
    return layer.op("Concat", *(layer.reshaped(layer.x(index), sizes) for index in range(len(layer.inputs))), axis=axis)


def _split(layer: SourceLayer) -> list[ir.Value]:
    layer.follow_layout()
    data = 1 if layer.kind == "SPLIT" else 0
    if layer.kind == "UNPACK":
        axis, sizes = layer.option("axis"), [1] * len(layer.outputs)
    else:
        axis = layer.setting(0 if layer.kind == "SPLIT" else 2).item()
        sizes = [tensor.shape[axis] for tensor in layer.outputs]
    parts = layer.outputs_of("Split", layer.x(data), sizes, outputs=len(sizes), axis=layer.axis(axis, data))
    return [layer.reshaped(part, layer.shape) for part in parts] if layer.kind == "UNPACK" else parts


def _pad(layer: SourceLayer) -> ir.Value:
    layer.follow_layout()
    amounts = layer.by_axis(layer.setting(1))
    if layer.kind != "MIRROR_PAD":
        return layer.op("Pad", layer.x(), amounts.T.ravel(), *([layer.setting(2).reshape(())] if layer.has(2) else []))
    if not layer.option("mode"):
        return layer.op("Pad", layer.x(), amounts.T.ravel(), mode="reflect")
    x = layer.x()  # ONNX has no mirror that repeats the edge
    for axis, (size, widths) in enumerate(zip(layer.by_axis(np.array(layer.tensor(0).shape)), amounts)):
        x = layer.op("Gather", x, np.pad(np.arange(size), widths, "symmetric"), axis=axis) if widths.any() else x
    return x


def _slice(layer: SourceLayer) -> ir.Value:
    sizes, starts = layer.tensor(0).shape, layer.setting(1).tolist()
    if layer.kind == "SLICE":
        layer.setting(2)
        kept = [range(start, start + size) for start, size in zip(starts, layer.shape)]
    else:
        kept = _strided_ranges(layer)
    keeps_axes = tuple(map(len, kept)) == layer.shape
    if keeps_axes:
        layer.follow_layout()
    cuts = [
        (span.start, span.stop if span.stop >= 0 else -size - 1, layer.axis(axis), span.step)
        for axis, (span, size) in enumerate(zip(kept, sizes))
        if span != range(size)
    ]
    x = layer.op("Slice", layer.x(), *zip(*cuts)) if cuts else layer.x()
    return x if keeps_axes else layer.reshaped(x, layer.shape)


def _strided_ranges(layer: SourceLayer) -> list[range]:
    """What a STRIDED_SLICE keeps of each axis of its input."""
    sizes, entries = layer.tensor(0).shape, list(zip(*(layer.setting(index).tolist() for index in (1, 2, 3))))
    kept: list[range] = []
    for place, (start, stop, step) in enumerate(entries):
        masks = {name for name in SLICE_MASKS if layer.option(f"{name}Mask") >> place & 1}
        if "ellipsis" in masks:
            later = sum(not layer.option("newAxisMask") >> other & 1 for other in range(place + 1, len(entries)))
            kept += map(range, sizes[len(kept) : len(sizes) - later])
        elif "newAxis" not in masks:
            whole = range(sizes[len(kept)])
            first = None if "begin" in masks else start
            last = None if "end" in masks else stop + (start if layer.option("offset") else 0)
            kept.append(whole[first:][:1] if "shrinkAxis" in masks else whole[first:last:step])
    return [*kept, *map(range, sizes[len(kept) :])]


def _gather(layer: SourceLayer) -> ir.Value:
    if layer.option("batchDims"):
        raise NotImplementedError("it has batch axes")
    data, indices = (1, 0) if layer.kind == "EMBEDDING_LOOKUP" else (0, 1)
    return layer.op("Gather", layer.x(data), layer.x(indices), axis=layer.option("axis"))


def _reshape(layer: SourceLayer) -> ir.Value:
    if layer.has(1):
        layer.setting(1)
    if layer.kind == "BROADCAST_TO":
        return layer.op("Expand", layer.x(), layer.shape)
    return layer.reshaped(layer.x(), layer.shape)


def _transpose(layer: SourceLayer) -> ir.Value:
    return layer.op("Transpose", layer.x(), perm=[*map(layer.axis, layer.setting(1))])


def _tile(layer: SourceLayer) -> ir.Value:
    layer.follow_layout()
    return layer.op("Tile", layer.x(), layer.by_axis(layer.setting(1)))


OPERATORS: dict[str, Callable[[SourceLayer], ir.Value | list[ir.Value]]] = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), _convolution),
    "TRANSPOSE_CONV": _transposed_convolution,
    **dict.fromkeys(("MAX_POOL_2D", "AVERAGE_POOL_2D"), _pool),
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _matmul,
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), _resize),
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), _blocks),
    **dict.fromkeys((*UNARY, *BOUNDS, "QUANTIZE", "DEQUANTIZE", "CAST"), _function),
    **dict.fromkeys(("SQUARE", "RSQRT", "LEAKY_RELU", "GELU"), _function),
    **dict.fromkeys((*BROADCASTING, "SQUARED_DIFFERENCE", "NOT_EQUAL"), _arithmetic),
    **dict.fromkeys(("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION"), _over_channels),
    **dict.fromkeys(REDUCTIONS, _reduction),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), _position),
    "CONCATENATION": _concatenation,
    "PACK": _pack,
    **dict.fromkeys(("SPLIT", "SPLIT_V", "UNPACK"), _split),
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), _pad),
    **dict.fromkeys(("SLICE", "STRIDED_SLICE"), _slice),
    **dict.fromkeys(("GATHER", "EMBEDDING_LOOKUP"), _gather),
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "BROADCAST_TO"), _reshape),
    "TRANSPOSE": _transpose,
    "TILE": _tile,
}
# LiteRT computes these for us, where they read only constants and shapes.
ON_CONSTANTS = (
    "DENSIFY", "SHAPE", "RANK", "FILL", "RANGE", "ZEROS_LIKE", "REDUCE_PROD", "FLOOR_DIV", "FLOOR_MOD",
    "BROADCAST_ARGS",
)  # fmt: skip
