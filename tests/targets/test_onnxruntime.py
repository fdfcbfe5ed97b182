"""What the ONNX Runtime target ships, and which releases its runner accepts."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

from edgeship.quantize.schemes import SCHEMES
from edgeship.targets.base import Build
from edgeship.targets.onnxruntime import runner
from edgeship.targets.onnxruntime.target import OnnxRuntime
from support.quantising import build, quantised

HARD_GATES = "a = Conv(x, wide)\nh = HardSwish(a)\nb = Conv(h, narrow)\ng = HardSigmoid(b)\ny = Mul(b, g)"
SILU = "a = Conv(x, wide)\ng = Sigmoid(a)\nh = Mul(a, g)\ny = Conv(h, narrow)"
EXCITE = """a = Conv(x, wide)\nm = GlobalAveragePool(a)\nb = Conv(m, narrow)\ng = HardSigmoid(b)\nh = Mul(a, g)
    y = Conv(h, narrow)"""


def shipped(folder, body, scheme="per_channel"):
    """The quantiser's result and the manifest's `runtime`. The channels differ a hundredfold, so gates are split."""
    sizes = np.geomspace(0.2, 20, 8)
    wide, narrow = np.random.default_rng(0).standard_normal((2, 8, 8, 1, 1)) / 3
    weights = {"wide": wide * sizes.reshape(8, 1, 1, 1), "narrow": 2 * narrow / sizes.reshape(8, 1, 1)}
    target, model = OnnxRuntime(), build(folder, "(float[1,8,8,8] x) => (float y)", body, **weights)
    result = quantised(folder, model, target.scheme(scheme))
    (bundle := folder / "bundle").mkdir()
    return result, target.build(Build(folder, folder, target.scheme(scheme), None, {}, bundle, folder)).runtime


def test_what_ships_gives_the_answers_that_the_weights_were_solved_for(tmp_path):
    result, _ = shipped(tmp_path, HARD_GATES)
    assert result.record["split_gates"]
    np.testing.assert_array_equal(result.answers("bundle/model"), result.answers())


def kernels(path):
    """The operators that ONNX Runtime runs for a file, under stock settings."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = 4, str(path.with_name("optimised.onnx"))
    onnxruntime.InferenceSession(path, options)
    return Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)


@pytest.mark.parametrize("body", [SILU, HARD_GATES, EXCITE], ids=["silu", "hard gates", "squeeze and excite"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_onnx_runtime_stays_in_integers_and_one_layout_from_input_to_output(tmp_path, scheme, body):
    result, _ = shipped(tmp_path, body, scheme)
    operators = kernels(tmp_path / "bundle/model.onnx")
    assert operators["QuantizeLinear"] == operators["DequantizeLinear"] == 1 and operators["Transpose"] <= 2
    assert result.sqnr("equalised") > 80
    assert result.sqnr("bundle/model", optimise=True) > result.sqnr() - 1


def test_attention_avoids_the_slow_integer_softmax(tmp_path):
    body = "t = Transpose<perm=[0,2,1]>(x)\ns = MatMul(x, t)\np = Softmax<axis=2>(s)\ny = MatMul(p, x)"
    result = quantised(tmp_path, build(tmp_path, "(float[2,8,4] x) => (float y)", body), OnnxRuntime().scheme(None))
    operators = kernels(tmp_path / "quantized.onnx")
    assert operators["Softmax"] == 1 and not operators["MatMul"]
    assert result.sqnr(optimise=True) > 25


def test_a_pictures_first_layer_reads_four_channels(tmp_path):
    model = build(tmp_path, "(float[1,3,9,9] x) => (float y)", "y = Conv(x, w)", w=(8, 3, 3, 3))
    result = quantised(tmp_path, model, OnnxRuntime().scheme(None))
    assert (8, 4, 3, 3) in [tuple(tensor.dims) for tensor in result.proto().graph.initializer]
    assert kernels(tmp_path / "quantized.onnx")["QuantizeLinear"] == 1
    assert result.sqnr("equalised") > 80 and result.sqnr(optimise=True) > 28


@pytest.mark.parametrize(
    ("outputs", "channels"), [("float y", 32), ("float y, float d", 30)], ids=["inside", "an output"]
)
def test_a_depthwise_layer_gets_whole_blocks_of_channels_unless_they_would_show(tmp_path, outputs, channels):
    body = """a = Conv(x, w1)\nh = HardSwish(a)\nd = Conv<group=30>(h, w2, bias)\nm = GlobalAveragePool(d)
        r = Conv(m, w3)\ne = Conv(r, w1)\ng = Sigmoid(e)\np = Mul(d, g)\ny = Conv(p, w3)"""
    weights = {"w1": (30, 4, 1, 1), "w2": (30, 1, 3, 3), "bias": (30,), "w3": (4, 30, 1, 1)}
    model = build(tmp_path, f"(float[1,4,9,9] x) => ({outputs})", body, **weights)
    result = quantised(tmp_path, model, OnnxRuntime().scheme(None))
    onnx.checker.check_model(result.proto(), full_check=True)
    assert (channels, 1, 3, 3) in [tuple(tensor.dims) for tensor in result.proto().graph.initializer]
    assert result.sqnr("equalised") > 80 and result.sqnr(optimise=True) > 22


def test_pixels_are_gathered_into_channels_without_slices(tmp_path):
    starts = {"a": [0, 0], "b": [1, 0], "c": [1, 1]}
    lines = [f"part_{key} = Slice(x, {key}, ends, axes, steps)" for key in starts]
    body = "\n".join([*lines, "j = Concat<axis=1>(part_a, part_b, part_c)", "y = Conv(j, w)"])
    constants = starts | {"ends": [8, 8], "axes": [2, 3], "steps": [2, 2], "w": (4, 9, 1, 1)}
    model = build(tmp_path, "(float[1,3,8,8] x) => (float y)", body, **constants)
    result = quantised(tmp_path, model, OnnxRuntime().scheme(None))
    assert not kernels(tmp_path / "quantized.onnx")["Slice"]
    assert result.sqnr("equalised") > 80 and result.sqnr(optimise=True) > 28


@pytest.mark.parametrize(
    ("body", "too_old", "oldest"),
    [(SILU, "1.17.3", "1.18"), ("a = Conv(x, wide)\nb = Conv(x, narrow)\ny = MatMul(a, b)", "1.19.2", "1.20")],
    ids=["convolutions", "matmul"],
)
def test_a_release_that_cannot_load_the_model_is_refused(tmp_path, monkeypatch, body, too_old, oldest):
    _, runtime = shipped(tmp_path, body)
    monkeypatch.setattr(onnxruntime, "__version__", too_old)
    (problem,) = runner.problems({"runtime": runtime})
    assert f"install {oldest} or later" in problem
    monkeypatch.setattr(onnxruntime, "__version__", f"{oldest}.0")
    assert runner.problems({"runtime": runtime}) == []
