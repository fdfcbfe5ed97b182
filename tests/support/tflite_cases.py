"""The layers that the TFLite back end is checked on, with LiteRT here and with Arm NN on the board."""

import numpy as np

from support.tflite_layers import Case, floats, ints, layer, weights

IMAGE = (1, 6, 9, 12)
TOKENS = (1, 7, 16)
POINTWISE = ("Conv", (".", weights(8, 6, 1, 1)), {"kernel_shape": [1, 1]})


def conv(shape, out, kernel, op="Conv", **attributes):
    sizes = (shape[1], out) if op == "ConvTranspose" else (out, shape[1] // attributes.get("group", 1))
    return layer(op, shape, weights(*sizes, *kernel), weights(out), kernel_shape=kernel, **attributes)


def deconv(shape, out, kernel, **attributes):
    return conv(shape, out, kernel, "ConvTranspose", **attributes)


def resize(size, mode, sampling, shape=IMAGE, **attributes):
    sizes = ints(*shape[:2], *size)
    return layer("Resize", shape, "", "", sizes, mode=mode, coordinate_transformation_mode=sampling, **attributes)


def then(case, op, *operands, **attributes):
    return Case(case.shape, [*case.steps, (op, (".", *operands), attributes)], case.second)


def in_nhwc(op, *operands, **attributes):
    """After a pool that changes nothing, so that the layer meets channels-last data."""
    return then(layer("MaxPool", IMAGE, kernel_shape=[1, 1]), op, *operands, **attributes)


def twice_joined(shape, axis, op, *operands, **attributes):
    """Two layers that share a scale and have no other reader, so that Arm NN has them write into their Concat."""
    layers = [(op, operands, attributes), (op, operands[::-1], attributes)]
    return Case(shape, [*layers, ("Concat", ("t0_0", "t1_0"), {"axis": axis})], shape if "y" in operands else None)


WINDOW = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}
CASES = {
    "conv same": conv(IMAGE, 8, [3, 3], pads=[1, 1, 1, 1]),
    "conv padded": conv(IMAGE, 8, [3, 5], pads=[1, 2, 0, 3], strides=[2, 3]),
    "conv dilated": conv(IMAGE, 8, [3, 3], pads=[2, 3, 2, 3], dilations=[2, 3]),
    "conv dilated and strided": conv(IMAGE, 8, [3, 3], pads=[2] * 4, dilations=[2, 2], strides=[2, 2]),
    "conv strided 1x1": conv(IMAGE, 8, [1, 1], strides=[2, 2]),
    "conv padded 1x1": conv(IMAGE, 8, [1, 1], pads=[1] * 4),
    "conv batch": conv((3, 6, 5, 5), 4, [3, 3]),
    "conv sequence": conv((1, 6, 20), 8, [5], pads=[2, 2], strides=[2]),
    "conv grouped": conv(IMAGE, 9, [3, 3], pads=[1] * 4, group=3),
    "conv relu": then(conv(IMAGE, 8, [3, 3]), "Relu"),
    "conv relu6": then(conv(IMAGE, 8, [3, 3]), "Clip", np.float32(0), np.float32(6)),
    "conv clip": then(conv(IMAGE, 8, [3, 3]), "Clip", np.float32(1), np.float32(5)),
    "depthwise": conv(IMAGE, 6, [3, 3], pads=[1] * 4, strides=[2, 2], group=6),
    "depthwise 5x5": conv(IMAGE, 6, [5, 5], pads=[2] * 4, group=6),
    "depthwise dilated": conv(IMAGE, 6, [3, 3], pads=[2] * 4, dilations=[2, 2], group=6),
    "depthwise dilated and strided": conv(IMAGE, 6, [3, 3], pads=[2] * 4, dilations=[2, 2], strides=[2, 2], group=6),
    "depthwise multiplier": conv(IMAGE, 12, [3, 1], strides=[1, 2], group=6),
    "depthwise 1x1": conv(IMAGE, 6, [1, 1], group=6),
    "deconv same": deconv(IMAGE, 4, [4, 4], strides=[2, 2], pads=[1] * 4),
    "deconv 2x2": deconv(IMAGE, 4, [2, 2], strides=[2, 2]),
    "deconv output padding": deconv(IMAGE, 4, [3, 3], strides=[2, 2], pads=[1] * 4, output_padding=[1, 1]),
    "deconv beyond": deconv(IMAGE, 4, [3, 2], strides=[3, 2], output_padding=[2, 1]),
    "deconv dilated": deconv(IMAGE, 4, [3, 3], dilations=[2, 2]),
    "deconv sparse": deconv(IMAGE, 4, [1, 2], strides=[2, 3]),
    "deconv relu": then(deconv(IMAGE, 4, [2, 2], strides=[2, 2]), "Relu"),
    "batch norm": layer(
        "BatchNormalization", IMAGE, floats(1, -2, 0, 1e-9, 3, 1), weights(6), weights(6), weights(6) ** 2 + 1
    ),
    "gemm": layer("Gemm", (3, 20), weights(10, 20), weights(10), transB=1),
    "gemm after flatten": then(in_nhwc("Flatten", axis=1), "Gemm", weights(5, 648), weights(5), transB=1),
    "matmul weights": layer("MatMul", TOKENS, weights(16, 5)),
    "matmul batched": layer("MatMul", (1, 3, 7, 16), "y", second=(1, 3, 16, 5)),
    "matmul broadcast": layer("MatMul", (2, 3, 7, 16), "y", second=(16, 5)),
    "matmul constant batches": layer("MatMul", (3, 7, 16), weights(3, 16, 5)),
    "matmul constant left": Case((1, 3, 7, 16), [("MatMul", (weights(5, 7), "."), {})]),
    "max pool": layer("MaxPool", IMAGE, **WINDOW),
    "max pool after relu": then(layer("Relu", IMAGE), "MaxPool", **WINDOW),
    "max pool same": layer("MaxPool", IMAGE, kernel_shape=[5, 5], pads=[2] * 4),
    "max pool ceil": layer("MaxPool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    "average pool": layer("AveragePool", IMAGE, kernel_shape=[2, 3], strides=[2, 3]),
    "average pool same": layer("AveragePool", IMAGE, kernel_shape=[3, 3], pads=[1] * 4),
    "average pool padded": layer("AveragePool", IMAGE, **WINDOW),
    "average pool counting zeros": layer("AveragePool", IMAGE, count_include_pad=1, **WINDOW),
    "global average": layer("GlobalAveragePool", IMAGE),
    "global average large": layer("GlobalAveragePool", (1, 16, 112, 112)),
    "global average batch": layer("GlobalAveragePool", (2, 6, 7, 7)),
    "global max": layer("GlobalMaxPool", IMAGE),
    "mean of channels": in_nhwc("ReduceMean", ints(1)),
    "mean of tokens": layer("ReduceMean", TOKENS, ints(1), keepdims=0),
    "mean apart": in_nhwc("ReduceMean", ints(1, 2), keepdims=0),
    "sum": in_nhwc("ReduceSum", ints(2)),
    "largest channel": in_nhwc("ReduceMax", ints(1)),
    "smallest": layer("ReduceMin", TOKENS, ints(1), keepdims=0),
    "arg max": in_nhwc("ArgMax", axis=1, keepdims=0),
    "arg max of scores": layer("ArgMax", (1, 50), axis=1),
    "arg min": layer("ArgMin", TOKENS, axis=1),
    **{op: layer(op, IMAGE, "y", second=IMAGE) for op in ("Add", "Sub", "Mul", "Max", "Min")},
    **{f"{op} broadcast": in_nhwc(op, weights(6, 1, 1)) for op in ("Add", "Sub", "Mul", "Max", "PRelu")},
    "Mul gate": layer("Mul", IMAGE, "y", second=(1, 6, 1, 1)),
    "Mul both ways": layer("Mul", (1, 6, 9, 1), "y", second=(1, 6, 1, 12)),
    "Sub from constant": Case(IMAGE, [("Sub", (np.float32(1), "."), {})]),
    "Add relu": then(layer("Add", IMAGE, "y", second=IMAGE), "Relu"),
    "Div by number": layer("Div", IMAGE, np.float32(-6)),
    "Div": layer("Div", IMAGE, "y", second=IMAGE, positive=True),
    **{op: layer(op, IMAGE) for op in ("Relu", "Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "Neg", "Gelu")},
    **{op: layer(op, TOKENS) for op in ("Abs", "Elu", "Erf", "Exp", "Mish", "Softplus")},
    **{op: layer(op, TOKENS, positive=True) for op in ("Sqrt", "Log", "Reciprocal")},
    "Pow": layer("Pow", TOKENS, np.float32(2)),
    "HardSigmoid saturating": then(layer("Mul", IMAGE, np.float32(3)), "HardSigmoid", alpha=1 / 6),
    "Gelu tanh": layer("Gelu", TOKENS, approximate="tanh"),
    "HardSigmoid falling": layer("HardSigmoid", TOKENS, alpha=-0.7, beta=0.3),
    "LeakyRelu": layer("LeakyRelu", IMAGE, alpha=0.1),
    "PRelu of features": layer("PRelu", (2, 16), weights(16)),
    "Clip": layer("Clip", IMAGE, np.float32(-1), np.float32(2)),
    "Clip above": layer("Clip", IMAGE, "", np.float32(-0.5)),
    "relu6": layer("Clip", IMAGE, np.float32(0), np.float32(6)),
    "softmax": layer("Softmax", (2, 10), axis=1),
    "softmax of channels": in_nhwc("Softmax", axis=1),
    "softmax of rows": in_nhwc("Softmax", axis=2),
    "log softmax": layer("LogSoftmax", TOKENS, axis=2),
    "layer norm": layer("LayerNormalization", TOKENS, weights(16), weights(16), axis=2),
    "layer norm of images": in_nhwc("LayerNormalization", weights(9, 12), axis=2),
    "concat": layer("Concat", IMAGE, "y", second=(1, 2, 9, 12), axis=1),
    "concat constant": in_nhwc("Concat", weights(1, 6, 2, 12), axis=2),
    "concat of 5 axes": layer("Concat", (1, 2, 3, 4, 5), "y", second=(1, 2, 3, 4, 2), axis=4),
    "concat of sums": twice_joined(IMAGE, 3, "Add", "x", "y"),
    "concat of products": twice_joined(TOKENS, 2, "Mul", "x", "y"),
    "concat of activations": twice_joined(IMAGE, 3, "HardSwish", "x"),
    "concat of pools in a batch": twice_joined((2, 6, 9, 12), 2, "MaxPool", "x", **WINDOW),
    "unused input": layer("Sigmoid", IMAGE, second=TOKENS),
    "split": in_nhwc("Split", ints(1, 2, 3), axis=1),
    "slice": in_nhwc("Slice", ints(1, 2), ints(4, 9), ints(1, 3), ints(1, 1)),
    "slice strided": in_nhwc("Slice", ints(1, 0), ints(9, 12), ints(2, 3), ints(2, 3)),
    "slice backwards": in_nhwc("Slice", ints(5, 9), ints(-7, 2), ints(1, 3), ints(-1, -2)),
    "gather one": layer("Gather", TOKENS, np.int64(-1), axis=1),
    "gather several": in_nhwc("Gather", ints(4, 0, -1, 2).reshape(2, 2), axis=1),
    "pad": in_nhwc("Pad", ints(0, 1, 2, 0, 0, 0, 1, 3)),
    "pad with value": in_nhwc("Pad", ints(0, 0, 2, 0, 0, 0, 1, 3), np.float32(1.5)),
    "pad then conv": then(
        in_nhwc("Pad", ints(0, 1, 1, 1, 0, 1, 1, 1)), "Conv", weights(4, 8, 3, 3), kernel_shape=[3, 3]
    ),
    "pad then max pool": then(in_nhwc("Pad", ints(0, 0, 1, 1, 0, 0, 1, 1)), "MaxPool", kernel_shape=[2, 2]),
    "pad edge": in_nhwc("Pad", ints(0, 0, 2, 0, 0, 0, 1, 3), mode="edge"),
    "pad reflect": in_nhwc("Pad", ints(0, 0, 2, 0, 0, 0, 1, 3), mode="reflect"),
    "expand": layer("Expand", (6, 1, 3), ints(2, 6, 4, 3)),
    "tile": in_nhwc("Tile", ints(1, 2, 1, 3)),
    "reshape": in_nhwc("Reshape", ints(1, 27, 24)),
    "transpose": then(in_nhwc("Transpose", perm=[0, 2, 1, 3]), "MaxPool", kernel_shape=[2, 2]),
    "channel shuffle": then(
        then(
            then(in_nhwc("Reshape", ints(1, 2, 3, 9, 12)), "Transpose", perm=[0, 2, 1, 3, 4]), "Reshape", ints(*IMAGE)
        ),
        "MaxPool",
        kernel_shape=[2, 2],
    ),
    "depth to space": layer("DepthToSpace", (1, 12, 3, 5), blocksize=2),
    "pixel shuffle": layer("DepthToSpace", (1, 18, 3, 5), blocksize=3, mode="CRD"),
    "pixel shuffle after conv": then(Case(IMAGE, [POINTWISE]), "DepthToSpace", blocksize=2, mode="CRD"),
    "space to depth": layer("SpaceToDepth", IMAGE, blocksize=3),
    "nearest double": resize((18, 24), "nearest", "asymmetric", nearest_mode="floor"),
    "nearest centred": resize((27, 48), "nearest", "half_pixel"),
    "nearest uneven": resize((13, 7), "nearest", "asymmetric", nearest_mode="floor"),
    "nearest uneven centred": resize((13, 17), "nearest", "half_pixel"),
    "nearest rounding up": resize((13, 17), "nearest", "asymmetric", nearest_mode="ceil"),
    "bilinear centred": resize((18, 24), "linear", "half_pixel"),
    "bilinear centred by 4 and 1": resize((36, 12), "linear", "pytorch_half_pixel"),
    "bilinear centred by 3": resize((27, 36), "linear", "half_pixel"),
    "bilinear centred uneven": resize((13, 7), "linear", "half_pixel"),
    "bilinear corners": resize((18, 24), "linear", "align_corners"),
    "bilinear corners large": resize((100, 120), "linear", "align_corners", shape=(1, 2, 50, 60)),
    "bilinear asymmetric": resize((18, 24), "linear", "asymmetric"),
}
