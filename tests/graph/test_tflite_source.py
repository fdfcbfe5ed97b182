"""TFLite files as a source, against LiteRT's outputs on another input than the one that the import checks with."""

import shlex

import numpy as np
import pytest
import yaml

from edgeship.errors import UserError
from edgeship.frontends.importer import import_model
from edgeship.frontends.reading import read_model
from edgeship.frontends.tflite import interpreting, operators, tensors
from edgeship.graph.runtime import run, session
from support.graphs import ANYTHING, noise
from support.tflite_files import Flat, on_litert

RNG = np.random.default_rng(0)
VALID = 1
MASKS = {"ellipsisMask": 1, "newAxisMask": 2, "shrinkAxisMask": 4}
STRIDES = {"strideH": 2, "strideW": 1}


def weights(*shape):
    return 0.3 * RNG.standard_normal(shape)


def one(number):
    return np.int32(number)


# Each takes a tensor of [1, 7, 6, 4]: the kind, the inputs with None for that tensor, the table, and its options.
LAYERS = [
    ("CONV_2D", [None, weights(6, 3, 2, 2), weights(6)], "Conv2D", STRIDES | {"fusedActivationFunction": 3}),
    ("CONV_2D", [None, weights(2, 2, 2, 4), weights(2)], "Conv2D", STRIDES | {"padding": VALID, "dilationWFactor": 2}),
    ("DEPTHWISE_CONV_2D", [None, weights(1, 3, 3, 8), weights(8)], "DepthwiseConv2D", STRIDES | {"depthMultiplier": 2}),
    ("TRANSPOSE_CONV", [[1, 14, 6, 3], weights(3, 3, 3, 4), None], "TransposeConv", STRIDES),
    ("TRANSPOSE_CONV", [[1, 16, 8, 3], weights(3, 3, 3, 4), None], "TransposeConv", STRIDES | {"padding": VALID}),
    ("AVERAGE_POOL_2D", [None], "Pool2D", STRIDES | {"filterHeight": 3, "filterWidth": 2}),
    ("MAX_POOL_2D", [None], "Pool2D", STRIDES | {"filterHeight": 2, "filterWidth": 3, "padding": VALID}),
    ("FULLY_CONNECTED", [None, weights(5, 24), weights(5)], "FullyConnected", {"fusedActivationFunction": 1}),
    ("FULLY_CONNECTED", [None, weights(5, 4), -1], "FullyConnected", {"keepNumDims": True}),
    ("BATCH_MATMUL", [None, None], "BatchMatMul", {"adjY": True}),
    *(
        (f"RESIZE_{kind}", [None, [10, 13]], table, sampling)
        for kind, table in (("BILINEAR", "ResizeBilinear"), ("NEAREST_NEIGHBOR", "ResizeNearestNeighbor"))
        for sampling in ({}, {"alignCorners": True}, {"halfPixelCenters": True})
    ),
    ("DEPTH_TO_SPACE", [None], "DepthToSpace", {"blockSize": 2}),
    *((kind, [None], None, {}) for kind in ("HARD_SWISH", "RELU_N1_TO_1", "SQUARE", "TANH", "LOG_SOFTMAX")),
    ("LEAKY_RELU", [None], "LeakyRelu", {"alpha": 0.3}),
    ("GELU", [None], "Gelu", {"approximate": True}),
    ("PRELU", [None, weights(1, 1, 4)], None, {}),
    ("SUB", [weights(6, 1), None], "Sub", {"fusedActivationFunction": 2}),
    ("SQUARED_DIFFERENCE", [None, weights(4)], None, {}),
    ("SOFTMAX", [None], "Softmax", {"beta": 0.5}),
    ("L2_NORMALIZATION", [None], "L2Norm", {}),
    ("MEAN", [None, [1, 2]], "Reducer", {}),
    ("SUM", [None, [-1]], "Reducer", {"keepDims": True}),
    ("REDUCE_MAX", [None, one(2)], "Reducer", {}),
    ("ARG_MAX", [None, one(3)], "ArgMax", {"outputType": 2, "dtype": "int32"}),
    ("CONCATENATION", [None, weights(1, 7, 2, 4)], "Concatenation", {"axis": -2}),
    ("PACK", [None, None], "Pack", {"valuesCount": 2, "axis": 1}),
    ("SPLIT", [one(3), None], "Split", {"numSplits": 2, "outputs": 2}),
    ("SPLIT_V", [None, [2, -1], one(1)], "SplitV", {"numSplits": 2, "outputs": 2}),
    ("UNPACK", [None], "Unpack", {"num": 4, "axis": 3, "outputs": 4}),
    ("PADV2", [None, [[0, 0], [1, 2], [0, 3], [1, 0]], 0.5], None, {}),
    *(("MIRROR_PAD", [None, [[0, 0], [1, 2], [0, 3], [0, 0]]], "MirrorPad", {"mode": mode}) for mode in (0, 1)),
    ("SLICE", [None, [0, 1, 2, 0], [1, -1, 2, 3]], None, {}),
    ("STRIDED_SLICE", [None, [0, 5, 1, 0], [1, 0, 9, 4], [1, -2, 2, 1]], "StridedSlice", {"endMask": 2}),
    ("STRIDED_SLICE", [None, [0, 0, -1], [0, 0, 0], [1, 1, 1]], "StridedSlice", MASKS),
    ("GATHER", [None, [3, 0]], "Gather", {"axis": 2}),
    ("TRANSPOSE", [None, [0, 2, 3, 1]], None, {}),
    ("TILE", [None, [1, 2, 1, 3]], None, {}),
]


def assert_like_litert(path, tolerance=1e-4, **settings):
    result = import_model(read_model(path, **settings), ANYTHING)
    assert result.record["undone"] == []
    feed = noise(result.model)
    expected, found = on_litert(path, feed), run(session(result.model), feed)
    assert list(found) == list(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, atol=tolerance * np.abs(array).max(), strict=True)
    return result


def after_a_convolution(file, sizes=(1, 7, 6, 4)):
    return file.op("CONV_2D", [file.input(sizes), weights(4, 1, 1, 4), weights(4)], "Conv2D", strideH=1, strideW=1)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer[0])
def test_an_operator_gives_what_litert_gives(tmp_path, monkeypatch, layer, planar):
    monkeypatch.setattr(tensors, "interpret_apart", interpreting.interpret)  # a process for each would be slow
    kind, inputs, table, options = layer
    file = Flat()
    x = after_a_convolution(file) if planar else file.input([1, 7, 6, 4])
    file.op(kind, [x if item is None else item for item in inputs], table, **options)
    assert_like_litert(file.save(tmp_path))


def test_float16_weights_and_arithmetic_on_shapes_are_folded_at_the_given_size(tmp_path):
    file = Flat()
    x = file.input([1, 1, 1, 4])
    file.graph.tensors[x].shapeSignature = [-1, -1, -1, 4]
    kernel = file.op("DEQUANTIZE", [weights(4, 1, 1, 4).astype(np.float16)])
    y = file.op("CONV_2D", [x, kernel, weights(4)], "Conv2D", strideH=1, strideW=1)
    sizes = file.op("SHAPE", [y], "Shape", "int32", outType=2)
    file.op("RESHAPE", [y, file.op("GATHER", [sizes, [0, 2, 1, 3]], "Gather", "int32")])
    with pytest.raises(UserError, match="left open"):
        read_model(file.save(tmp_path))
    result = assert_like_litert(file.save(tmp_path), given_shape=[1, 5, 3, 4])
    assert result.record["layers_after"] == {"Transpose": 2, "Conv": 1, "Reshape": 1}


def int8_network(folder):
    file, scales = Flat(), np.float32([0.002, 0.004, 0.003, 0.001])
    x = file.op("QUANTIZE", [file.input([1, 8, 8, 3], "uint8", (0.05, 128))], dtype="int8", grid=(0.05, 0))
    kernel = file.constant(RNG.integers(-127, 128, (4, 3, 3, 3), np.int8), (scales, 0, 0))
    bias = file.constant(RNG.integers(-999, 999, 4), (np.float32(0.05) * scales, 0, 0))
    x = file.op("CONV_2D", [x, kernel, bias], "Conv2D", "int8", (0.03, -128), fusedActivationFunction=1, **STRIDES)
    x = file.op("ADD", [x, x], "Add", "int8", (0.07, -128))
    matrix = file.constant(RNG.integers(-127, 128, (5, 128), np.int8), (0.001, 0))
    file.op("FULLY_CONNECTED", [x, matrix, -1], "FullyConnected", "int8", (0.08, 3))
    return file.save(folder)


def test_an_int8_model_keeps_its_scales_and_takes_real_values(tmp_path):
    graph = assert_like_litert(int8_network(tmp_path), 0.03).model.graph
    scales = {round(node.inputs[1].const_value.numpy().item(), 6) for node in graph if node.op_type == "QuantizeLinear"}
    assert scales == {0.05, 0.03, 0.07, 0.08}


def test_an_unknown_operator_offers_a_cut_that_works(tmp_path):
    file = Flat()
    file.op("TANH", [file.op("TFLite_Detection_PostProcess", [after_a_convolution(file)])])
    with pytest.raises(UserError, match="TFLite_Detection_PostProcess") as error:
        read_model(file.save(tmp_path))
    outputs = yaml.safe_load(shlex.split(error.value.remedy)[-1].partition("=")[2])
    assert [value.name for value in read_model(file.save(tmp_path), outputs=outputs).model.graph.outputs] == ["t3"]


def test_a_wrong_translation_is_caught(tmp_path, monkeypatch):
    monkeypatch.setitem(operators.UNARY, "TANH", "Sigmoid")
    file = Flat()
    file.op("TANH", [after_a_convolution(file)])
    with pytest.raises(UserError, match="does not give in ONNX what LiteRT gives"):
        read_model(file.save(tmp_path))


@pytest.mark.parametrize("kept", [12, 200, 900])
def test_a_truncated_file_is_refused_clearly(tmp_path, kept):
    path = int8_network(tmp_path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UserError, match="truncated or damaged"):
        read_model(path)


def test_a_file_that_crashes_litert_is_refused_clearly(tmp_path):
    file = Flat()
    x = file.input([1, 4], "int8", (1.0, 0))
    file.op("ADD", [x, x], "Add", "int8", (1e-12, 0))
    with pytest.raises(UserError, match=r"LiteRT cannot run .* it crashes"):
        read_model(file.save(tmp_path))


def test_a_tensor_that_would_be_huge_is_refused_before_the_run(tmp_path):
    file = Flat()
    file.op("RESIZE_BILINEAR", [file.input([1, 2, 2, 1]), [17000, 17000]], "ResizeBilinear")
    with pytest.raises(UserError, match="above the size limit"):
        read_model(file.save(tmp_path))
