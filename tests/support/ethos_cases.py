"""Layers on either side of each rule of the Ethos-U targets, beside those that every TFLite runtime is checked on."""

import numpy as np

from support import tflite_cases
from support.tflite_cases import IMAGE, TOKENS, conv, deconv, in_nhwc, resize, then
from support.tflite_layers import ints, layer, weights

LARGE = (1, 4, 20, 20)


def pool(op, size, shape=LARGE, **attributes):
    return layer(op, shape, kernel_shape=[size, size], **attributes)


def nearest(size, shape=IMAGE):
    return resize(size, "nearest", "asymmetric", shape, nearest_mode="floor")


CASES = tflite_cases.CASES | {
    "conv stride 4": conv(LARGE, 8, [4, 4], strides=[4, 4]),
    "conv stride 4 padded": conv(LARGE, 8, [7, 7], strides=[4, 4], pads=[3] * 4),
    "conv stride 4 same": conv(LARGE, 8, [6, 6], strides=[4, 4], pads=[1] * 4),
    "conv stride 4 dilated": conv(LARGE, 8, [3, 3], strides=[4, 4], dilations=[2, 2]),
    "conv patches": conv((1, 3, 32, 32), 8, [16, 16], strides=[16, 16]),
    "depthwise stride 3": conv(LARGE, 4, [3, 3], strides=[3, 3], group=4),
    "depthwise stride 4": conv(LARGE, 4, [4, 4], strides=[4, 4], group=4),
    "max pool stride 4": pool("MaxPool", 4, strides=[4, 4]),
    "max pool stride 4 same": pool("MaxPool", 6, strides=[4, 4], pads=[1] * 4),
    "max pool 13": pool("MaxPool", 13, pads=[6] * 4),
    "max pool 256 rows": layer("MaxPool", (1, 2, 260, 3), kernel_shape=[256, 1]),
    "max pool 257 rows": layer("MaxPool", (1, 2, 260, 3), kernel_shape=[257, 1]),
    "average pool stride 4": pool("AveragePool", 4, strides=[4, 4]),
    "average pool 7 same": pool("AveragePool", 7, pads=[3] * 4),
    "average pool 9 same": pool("AveragePool", 9, pads=[4] * 4),
    "average pool 9 counting zeros": pool("AveragePool", 9, pads=[4] * 4, count_include_pad=1),
    "deconv stride 3": deconv(IMAGE, 4, [3, 3], strides=[3, 3]),
    "deconv stride 2 by 1": deconv(IMAGE, 4, [2, 2], strides=[2, 1]),
    "deconv sequence": deconv((1, 6, 20), 4, [4], strides=[2], pads=[1, 1]),
    "arg max of 127": layer("ArgMax", (1, 127), axis=1),
    "arg max of 128": then(layer("Tanh", (1, 128)), "ArgMax", axis=1),
    "output without axes": then(layer("ReduceMax", TOKENS, ints(1, 2)), "Squeeze"),
    "peak without axes": layer("ReduceMax", TOKENS, keepdims=0),
    "mean of 5000": layer("ReduceMean", (1, 2, 5000), ints(2)),
    "slice of every other channel": in_nhwc("Slice", ints(0), ints(6), ints(1), ints(2)),
    "slice of every other token": layer("Slice", TOKENS, ints(0), ints(7), ints(1), ints(2)),
    "nearest by 3": nearest((27, 36)),
    "nearest by 8": nearest((24, 32), (1, 2, 3, 4)),
    "nearest by 16": nearest((48, 64), (1, 2, 3, 4)),
    "nearest by 2 and 4": nearest((18, 48)),
    "nearest of one row": nearest((1, 24), (1, 2, 1, 12)),
    "nearest of one pixel": nearest((5, 7), (1, 6, 1, 1)),
    "nearest halved": nearest((10, 10), LARGE),
    "bilinear of one pixel": resize((5, 7), "linear", "half_pixel", (1, 6, 1, 1)),
    "bilinear centred by 4": resize((36, 48), "linear", "half_pixel"),
    "bilinear asymmetric by 4": resize((36, 48), "linear", "asymmetric"),
    "bilinear corners by 2": resize((17, 23), "linear", "align_corners"),
    "bilinear halved": resize((10, 10), "linear", "half_pixel", LARGE),
    "concat of 24": layer("Concat", TOKENS, *["."] * 23, axis=1),
    "Pow 1.5": layer("Pow", TOKENS, np.float32(1.5), positive=True),
    "Sin": layer("Sin", IMAGE),
    "Reciprocal across zero": layer("Reciprocal", IMAGE),
    "layer norm wide": layer("LayerNormalization", (1, 5, 768), weights(768), weights(768), axis=2),
    "layer norm of features": layer("LayerNormalization", (3, 16), np.ones(16, np.float32), axis=1, epsilon=0.5),
}
