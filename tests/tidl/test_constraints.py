"""The verdict on one layer, for each SoC and release."""

import onnx
import pytest

from edgeship.errors import UserError
from edgeship.frontends.importer import import_model
from edgeship.frontends.onnx.shapes import make_static
from edgeship.graph.ir.edit import Builder
from edgeship.targets.tidl.constraints import profile
from edgeship.targets.tidl.releases import RELEASES
from edgeship.targets.tidl.socs import SOCS
from edgeship.targets.tidl.target import Tidl
from support import graphs
from support.layers import Weights, conv, layer, pool

EVERY = {(name, release) for name, soc in SOCS.items() for release in soc.releases}
NONE = set()
SMALL = {pair for pair in EVERY if pair[0] in ("am62a", "am67a")}
IMAGE = (1, 4, 8, 8)


def on(*releases):
    return {pair for pair in EVERY if pair[1] in releases}


def since(release):
    return {pair for pair in EVERY if pair[1] >= release}


NEWEST, ELEVEN, LATER = since("11_02"), since("11_00"), since("10_00")
TEN = LATER - ELEVEN


def depthwise(*window, **extra):
    return conv(*window, channels=(4, 4), group=4, **extra)


def deconv(*window, **extra):
    return conv(*window, op="ConvTranspose", **extra)


def resize(height, width, grid="half_pixel", **attributes):
    return layer("Resize", IMAGE, None, [1.0, 1.0, height, width], coordinate_transformation_mode=grid, **attributes)


ACCEPTED = {
    "conv 7x7/2": (conv(7, 2, 3), EVERY),
    "conv 2x2/2": (conv(2, 2), EVERY),
    "conv 1x7/1": (conv((1, 7)), EVERY),
    "conv 1x7/2": (conv((1, 7), 2), NONE),
    "conv 4x4/2": (conv(4, 2, 1), NONE),
    "conv 3x5": (conv((3, 5)), NONE),
    "conv 9x9": (conv(9), NONE),
    "conv 11x11/4": (conv(11, 4), NONE),
    "conv 3x3/3": (conv(3, 3, 1), EVERY - SMALL),
    "conv 3x3/(2,1)": (conv(3, (2, 1)), NONE),
    "dilated 3x3/1": (conv(3, dilations=[2, 2]), EVERY),
    "dilated 3x3/2": (conv(3, 2, dilations=[2, 2]), NONE),
    "patches": (conv(8, 8), EVERY),
    "patches that do not tile": (conv(8, 8, size=17), NONE),
    "padding wider than the input": (conv(7, 1, 3, size=2), NONE),
    "padding taller than the input": (conv(7, 1, 3, size=(2, 9)), EVERY - (SMALL & ELEVEN)),
    "computed weights": (layer("Conv", IMAGE, (6, 4, 3, 3)), NONE),
    "conv 1-D": (layer("Conv", (1, 4, 9), Weights((6, 4, 3))), NONE),
    "depthwise 5x5/1": (depthwise(5), EVERY),
    "depthwise 5x5/2": (depthwise(5, 2), LATER),
    "depthwise 1x3": (depthwise((1, 3)), NEWEST),
    "depthwise 2x2": (depthwise(2), NONE),
    "one channel counts as depthwise": (conv(2, channels=(1, 1)), NONE),
    "depthwise padded by 40": (depthwise(3, 1, 40, size=48, dilations=[40, 40]), EVERY - SMALL),
    "deconv 4x4/2/1": (deconv(4, 2, 1), EVERY),
    "deconv 2x2/2/0": (deconv(2, 2), EVERY),
    "deconv 4x4/2/0": (deconv(4, 2), NONE),
    "deconv 3x3/2/1": (deconv(3, 2, 1), EVERY - on("11_00", "11_01")),
    "deconv 8x8/4/2": (deconv(8, 4, 2), NONE),
    "grouped deconv": (deconv(4, 2, 1, group=2), EVERY - on("11_00", "11_01")),
    "pool 3x3/2": (pool(3, 2, 1), EVERY),
    "pool 3x3/1 unpadded": (pool(3), NONE),
    "pool 2x2/1": (pool(2), NONE),
    "pool 5x5": (pool(5, 1, 2), NONE),
    "average 2x2/2": (pool(2, 2, op="AveragePool"), EVERY),
    "padded average": (pool(3, 1, 1, op="AveragePool"), NONE),
    "average 1x3": (pool((1, 3), (1, 3), op="AveragePool"), NONE),
    "maximum 1x3": (pool((1, 3), (1, 3)), EVERY),
    "subsampling": (pool(1, (2, 1)), EVERY),
    "global pool of 1,024": (layer("GlobalAveragePool", (1, 4, 32, 32)), EVERY),
    "global pool of 1,056": (layer("GlobalAveragePool", (1, 4, 32, 33)), EVERY - ELEVEN),
    "ReduceMean": (layer("ReduceMean", IMAGE, [3]), NEWEST),
    "ReduceSum": (layer("ReduceSum", IMAGE, [1]), NEWEST),
    "ReduceMean of planes": (layer("ReduceMean", IMAGE, [2, 3]), NONE),
    "ReduceMax over height": (layer("ReduceMax", IMAGE, [2]), LATER),
    "ReduceMax over channels": (layer("ReduceMax", IMAGE, [1]), NONE),
    "Softmax over width": (layer("Softmax", IMAGE, axis=3), EVERY),
    "Softmax over height": (layer("Softmax", IMAGE, axis=2), ELEVEN),
    "Softmax over channels": (layer("Softmax", IMAGE, axis=1), NONE),
    "Sub of a scalar": (layer("Sub", IMAGE, 1.0), LATER),
    "Sub of two tensors": (layer("Sub", IMAGE, IMAGE), NEWEST),
    "Min": (layer("Min", IMAGE, IMAGE), NEWEST),
    "ArgMin": (layer("ArgMin", IMAGE, axis=1), NEWEST),
    "Expand": (layer("Expand", (1, 4, 1, 8), [1, 4, 8, 8]), NEWEST),
    "TopK over width": (layer("TopK", IMAGE, [3], axis=3, outputs=2), NEWEST),
    "Pow of one exponent": (layer("Pow", IMAGE, 2.0), since("10_01")),
    "Pow of several": (layer("Pow", IMAGE, Weights((8,))), NONE),
    "Gemm of two tensors": (layer("Gemm", (1, 4), (4, 3)), NONE),
    "Div of two tensors": (layer("Div", IMAGE, IMAGE), EVERY - TEN),
    "Mul by a gate": (layer("Mul", IMAGE, (1, 4, 1, 1)), EVERY),
    "Mul by a column": (layer("Mul", IMAGE, (1, 4, 8, 1)), LATER),
    "Add over the batch": (layer("Add", (2, 4, 8, 8), IMAGE), NONE),
    "Neg": (layer("Neg", IMAGE), ELEVEN),
    "HardSwish": (layer("HardSwish", IMAGE), since("10_01")),
    "ReLU6": (layer("Clip", IMAGE, 0.0, 6.0), EVERY),
    "Clip above zero": (layer("Clip", IMAGE, 1.0, 6.0), NONE),
    "GELU": (layer("Gelu", IMAGE), EVERY),
    "tanh GELU": (layer("Gelu", IMAGE, approximate="tanh"), NONE),
    "Erf alone": (layer("Erf", IMAGE), NEWEST),
    "LayerNorm": (layer("LayerNormalization", IMAGE, Weights((8,)), axis=3), EVERY),
    "LayerNorm of planes": (layer("LayerNormalization", IMAGE, Weights((8, 8)), axis=2), NONE),
    "scaled Gemm": (layer("Gemm", (1, 4), Weights((4, 3)), alpha=2.0), NONE),
    "Concat of rows": (layer("Concat", IMAGE, IMAGE, axis=2), LATER),
    "Concat of batches": (layer("Concat", IMAGE, IMAGE, axis=0), NONE),
    "Slice": (layer("Slice", IMAGE, [1], [3], [1], [1]), EVERY),
    "Slice of five axes": (layer("Slice", (1, 2, 3, 4, 5), [1], [3], [3], [1]), NEWEST),
    "Slice of the batch": (layer("Slice", (2, 3, 4, 5), [1], [2], [0], [1]), NONE),
    "Gather of a run": (layer("Gather", IMAGE, [2, 3, 4], axis=3), NEWEST),
    "Gather with a gap": (layer("Gather", IMAGE, [2, 4], axis=3), NONE),
    "Gather of a run that wraps": (layer("Gather", IMAGE, [-1, 0], axis=3), NONE),
    "Gather of a run above the channels": (layer("Gather", (2, 3, 4, 5, 6), [0, 1], axis=1), NONE),
    "Transpose of width to the front": (layer("Transpose", (1, 2, 3, 4, 5), perm=[4, 0, 1, 2, 3]), on("11_00")),
    "strided Slice": (layer("Slice", IMAGE, [0], [8], [2], [2]), NONE),
    "Transpose of the batch": (layer("Transpose", (2, 3, 4, 5), perm=[1, 0, 2, 3]), EVERY - TEN),
    "Transpose of five axes": (layer("Transpose", (1, 2, 3, 4, 5), perm=[0, 2, 1, 3, 4]), ELEVEN),
    "seven axes": (layer("Relu", (2,) * 7), NONE),
    "DepthToSpace by 2": (layer("DepthToSpace", IMAGE, blocksize=2), EVERY - (SMALL - ELEVEN)),
    "DepthToSpace by 3": (layer("DepthToSpace", (1, 9, 4, 4), blocksize=3), ELEVEN),
    "Pad of channels": (layer("Pad", IMAGE, [0, 1, 0, 0, 0, 1, 0, 0]), NONE),
    "linear Resize": (resize(2.0, 2.0, mode="linear"), EVERY),
    "Resize by 3": (resize(3.0, 3.0, mode="linear"), NONE),
    "Resize of width": (resize(1.0, 2.0, mode="linear"), NONE),
    "Resize to half": (resize(0.5, 0.5, mode="linear"), NONE),
    "aligned corners": (resize(2.0, 2.0, "align_corners", mode="linear"), NONE),
    "nearest, as ONNX defaults": (resize(2.0, 2.0), NEWEST),
    "nearest, as PyTorch exports": (resize(2.0, 2.0, "asymmetric", nearest_mode="floor"), EVERY),
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_verdict(name):
    case, expected = ACCEPTED[name]
    node = case.node()
    refusals = {pair: profile(*pair).refusal(node) for pair in EVERY}
    assert {pair for pair, refusal in refusals.items() if refusal is None} == expected
    assert all(refusal.rule and refusal.found and refusal.remedy for refusal in refusals.values() if refusal)


def test_a_refusal_gives_the_value_found():
    assert profile("tda4vm", "09_02").refusal(conv(4, 2, 1).node()).found == "4x4, stride 2x2, pads [1, 1, 1, 1]"
    assert "uncertain" in profile("am68a", "11_00").refusal(conv(11, 4).node()).found


def test_only_tda4vm_with_old_firmware_cannot_multiply_a_softmax_by_signed_values():
    node = layer("MatMul", IMAGE, IMAGE).node()
    node.replace_input_with(0, Builder(node).op("Softmax", node.inputs[0], axis=3))
    refusing = {pair for pair in EVERY if profile(*pair).refusal(node)}
    assert refusing == {("tda4vm", "09_02"), ("tda4vm", "10_00")}


def test_no_layer_needs_a_later_opset_than_its_release_loads():
    for soc, release in EVERY:
        spelt_out = {"Gelu"}
        assert all(onnx.defs.has(op, RELEASES[release].opset) for op in profile(soc, release).ops - spelt_out)


def test_swish_becomes_the_pair_that_tidl_fuses_into_one_layer(tmp_path):
    source = graphs.write(tmp_path, "(float[1,4,8,8] x) => (float[1,4,8,8] y)", "y = Swish(x)", opset=24)
    record = import_model(make_static(source), profile("am68a", "11_02")).record
    assert record["layers_after"] == {"Sigmoid": 1, "Mul": 1} and not record["offload"]["refused"]


def test_quantised_weights_count_as_constants():
    node = conv(3).node()
    integers = node.inputs[1].const_value.numpy().astype("int8")
    node.replace_input_with(1, Builder(node).op("DequantizeLinear", integers, 0.1))
    assert profile("am68a", "11_00").refusal(node) is None


def test_each_soc_defaults_to_its_newest_release():
    newest = dict.fromkeys(SOCS, "11_02") | {"am62a": "11_01", "am67a": "11_01"}
    assert {name: soc.release(None) for name, soc in SOCS.items()} == newest


@pytest.mark.parametrize(("soc", "release", "hint"), [("am62a", "11_00", "'10_01'"), ("am67", "11_00", "am67a")])
def test_an_unknown_soc_or_release_is_an_error(soc, release, hint):
    with pytest.raises(UserError, match=hint):
        Tidl(soc, release=release)


@pytest.mark.parametrize(
    ("body", "constants", "layers"),
    [
        ("y = Resize(x, , s)", {"s": [1.0, 1.0, 2.0, 2.0]}, {"Resize": 1}),
        ("y = Gather<axis=3>(x, i)", {"i": [2, 3, 4]}, {"Gather": 1}),
        (
            """a = MaxPool<kernel_shape=[5,5], pads=[2,2,2,2]>(x) b = MaxPool<kernel_shape=[9,9], pads=[4,4,4,4]>(x)
            c = MaxPool<kernel_shape=[13,13], pads=[6,6,6,6]>(x) y = Concat<axis=1>(x, a, b, c)""",
            {},
            {"MaxPool": 6, "Concat": 1},
        ),
        ("y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)", {}, {"Conv": 1}),
    ],
    ids=["round_prefer_floor", "a run of indices", "SPP", "padded average"],
)
def test_a_rewrite_costs_no_more_layers_than_tidl_needs(tmp_path, body, constants, layers):
    source = graphs.write(tmp_path, "(float[1,4,16,16] x) => (float[n,c,h,w] y)", body, **constants)
    record = import_model(make_static(source), profile("am68a", "11_02")).record
    assert record["layers_after"] == layers and not record["offload"]["refused"]


@pytest.mark.parametrize("window", [[3, 2], [3, 3]])
def test_an_average_is_never_cut_into_lines_which_only_a_maximum_may_be(tmp_path, window):
    body = f"y = AveragePool<kernel_shape={window}, strides={window}>(x)"
    source = graphs.write(tmp_path, "(float[1,4,12,12] x) => (float[n,c,h,w] y)", body)
    record = import_model(make_static(source), profile("am68a", "11_02")).record
    assert "AveragePool" not in record["layers_after"] and not record["offload"]["refused"]
