"""x86 kernels without VNNI add pairs of products in 16 bits. No file may depend on which CPU runs it."""

import shutil

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from onnx import numpy_helper

from edgeship.graph.ir.files import load, save
from edgeship.quantize.qdq.portable import portable
from edgeship.quantize.schemes import SCHEMES
from edgeship.quantize.weights import solver
from edgeship.quantize.weights.pairs import bounded, partners
from edgeship.targets.onnxruntime.target import OnnxRuntime
from support.project import Project
from support.quantising import answers, build, grids, quantised

LAYERS = {  # the input's shape, the layer, and its weights' shape
    "conv": ((1, 8, 5, 5), "Conv(x, w)", (16, 8, 3, 3)),
    "odd_channels": ((1, 5, 5, 5), "Conv(x, w)", (16, 5, 3, 3)),
    "picture": ((1, 3, 5, 5), "Conv(x, w)", (16, 3, 3, 3)),
    "grouped": ((1, 6, 5, 5), "Conv<group=2>(x, w)", (8, 3, 2, 2)),
    "multiplier": ((1, 4, 5, 5), "Conv<group=4>(x, w)", (8, 1, 3, 3)),
    "depthwise": ((1, 16, 5, 5), "Conv<group=16>(x, w)", (16, 1, 3, 3)),
    "transposed": ((1, 8, 3, 3), "ConvTranspose(x, w)", (8, 4, 2, 2)),
    "gemm": ((1, 33), "Gemm(x, w)", (33, 16)),
    "batch_of_matrices": ((2, 4, 16), "MatMul(x, w)", (2, 16, 8)),
    "two_activations": ((2, 16, 16), "MatMul(x, x)", None),
}


def worst_pair_sum(proto):
    """The largest 16-bit sum that any uint8 input can cause in the model's int8 products."""
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}
    makers = {node.output[0]: node for node in proto.graph.node}
    worst = 0
    for node in proto.graph.node:
        if node.op_type not in ("Conv", "Gemm", "MatMul"):
            continue
        integers, _, zero_point = makers[node.input[1]].input
        if constants[zero_point].dtype == np.uint8:
            continue
        assert integers in constants, "an int8 activation can hold anything"
        weights, settings = constants[integers].astype(int), {item.name: item.i for item in node.attribute}
        if node.op_type != "Conv":
            rows = weights if settings.get("transB") else weights.swapaxes(-1, -2)
        elif weights.shape[:2] == (settings["group"], 1):
            continue
        else:
            rows = np.moveaxis(weights, 1, -1).reshape(len(weights), -1)
        pairs = rows[..., : rows.shape[-1] // 2 * 2].reshape(-1, 2)
        worst = max(worst, 255 * pairs.clip(min=0).sum(1).max(), -255 * pairs.clip(max=0).sum(1).min())
    return worst


def one_layer(folder, layer, scheme, method):
    """Large weights, on inputs that are mostly at the top of their range."""
    sizes, call, weight_sizes = LAYERS[layer]
    rng = np.random.default_rng(0)
    weights = {"w": rng.uniform(-1, 1, weight_sizes)} if weight_sizes else {}
    model = build(folder, f"(float{list(sizes)} x) => (float y)", f"y = {call}", **weights)
    frames = [{"x": rng.choice(np.float32([-1, 0.3, 1, 1, 1]), sizes)} for _ in range(12)]
    return quantised(folder, model, scheme, frames, frames[:4], method=method)


def assert_right_everywhere(result, which):
    assert worst_pair_sum(result.proto(which)) < 2**15
    (as_written,), (stock,) = result.answers(), answers(result.folder / f"{which}.onnx", result.held_out, optimise=True)
    np.testing.assert_allclose(stock, as_written, atol=1.01 * grids(result.proto())["y"][0])
    assert result.sqnr(optimise=True) > 20


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(
    ("scheme", "method"), [("per_channel", "solved"), ("per_tensor", "fast"), ("power_of_two", "minmax")]
)
def test_what_ships_to_onnx_runtime_cannot_saturate(tmp_path, layer, scheme, method):
    result = one_layer(tmp_path, layer, OnnxRuntime().scheme(scheme), method)
    assert_right_everywhere(result, "quantized")


def summed(activations, weights, vnni):
    """A matrix product as x86 computes it. With VNNI all sums have 32 bits; without, those of neighbours have 16."""
    products = activations.astype(np.int32)[:, None] * weights.astype(np.int32)
    pairs = products.reshape(*products.shape[:2], -1, 2).sum(-1)
    return (pairs if vnni else pairs.clip(-(2**15), 2**15 - 1)).sum(-1)


@pytest.mark.parametrize(("scheme", "agree"), [(OnnxRuntime().scheme(None), True), (SCHEMES["per_channel"], False)])
def test_processors_with_and_without_vnni_get_the_same_sums(tmp_path, scheme, agree):
    """By arithmetic, so on any machine. Weights with no bound show that the two kinds can differ."""
    model = build(tmp_path, "(float[1,32] x) => (float y)", "y = Gemm<transB=1>(x, w)", w=(16, 32))
    stored = map(numpy_helper.to_array, quantised(tmp_path, model, scheme).proto().graph.initializer)
    (weights,) = [array for array in stored if array.shape == (16, 32)]
    assert weights.dtype == np.int8
    worst = 255 * np.concatenate([weights > 0, weights < 0])
    assert np.array_equal(summed(worst, weights, vnni=True), summed(worst, weights, vnni=False)) == agree


@pytest.mark.parametrize("method", ["solved", "fast", "minmax", "percentile"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_weights_stay_int8_for_the_fast_kernels(tmp_path, monkeypatch, scheme, method):
    monkeypatch.setattr(solver, "BLOCK", 7)  # so that pairs straddle blocks
    result = one_layer(tmp_path, "odd_channels", OnnxRuntime().scheme(scheme), method)
    assert 0 < worst_pair_sum(result.proto()) < 2**15


@pytest.mark.parametrize("layer", ["conv", "gemm", "batch_of_matrices"])
def test_other_targets_keep_full_weights_and_get_an_equal_file_that_is_safe(tmp_path, layer):
    result = one_layer(tmp_path, layer, SCHEMES["per_tensor"], "minmax")
    assert worst_pair_sum(result.proto()) >= 2**15
    assert_right_everywhere(result, "portable")
    np.testing.assert_array_equal(result.answers("portable"), result.answers())


ARRIVING = {
    "qdq": "d = DequantizeLinear(q, one, zero)\nf = DequantizeLinear(w, one)\ny = MatMul(d, f)",
    "trained": """d = DequantizeLinear(q, one, zero)\nr = QuantizeLinear(real, one, signed)
        f = DequantizeLinear(r, one, signed)\ny = MatMul(d, f)""",
    "integer": "p = MatMulInteger(q, w)\ny = Cast<to=1>(p)",
    "computed": "a = Abs(w)\np = MatMulInteger(q, a, zero, signed)\ny = Cast<to=1>(p)",
    "operator": "p = QLinearMatMul(q, one, zero, w, one, signed, step, zero)\ny = DequantizeLinear(p, step, zero)",
}


@pytest.mark.parametrize("form", ARRIVING)
def test_a_model_that_arrives_quantised_is_made_safe(tmp_path, form):
    text = f"""<ir_version: 10, opset_import: ["": 21]> g (float[2,4] x) => (float[2,4] y)
        <float one = {{1}}, float step = {{1020}}, uint8 zero = {{0}}, int8 signed = {{0}},
        int8[4,4] w = {{{", ".join(["127"] * 16)}}}, float[4,4] real = {{{", ".join(["127"] * 16)}}}>
        {{ q = QuantizeLinear(x, one, zero)\n{ARRIVING[form]} }}"""
    onnx.save(onnx.shape_inference.infer_shapes(onnx.parser.parse_model(text)), tmp_path / "given.onnx")
    safe = portable(load(tmp_path / "given.onnx"))
    save(safe, tmp_path / "safe.onnx")
    onnx.checker.check_model(tmp_path / "safe.onnx", full_check=True)
    assert portable(safe) is safe
    assert (tmp_path / "safe.onnx").read_bytes() != (tmp_path / "given.onnx").read_bytes()
    (found,) = answers(tmp_path / "safe.onnx", [{"x": np.full((2, 4), 255, np.float32)}], optimise=True)
    np.testing.assert_array_equal(found, 4 * 255 * 127)


@given(arrays(np.float32, (3, 9), elements=st.integers(-127, 127)))
def test_bounding_takes_no_more_than_it_must(integers):
    found = bounded(integers, partners("Gemm", 3, 9, 1))
    before, after = (array[:, :8].reshape(-1, 2).sum(1) for array in (integers, found))
    np.testing.assert_array_equal(after, before.clip(-128, 128))
    assert np.abs(found - integers).sum() == np.abs(after - before).sum()


@pytest.mark.slow
def test_the_files_of_a_run_are_safe_whoever_quantised_the_model(tmp_path):
    project = Project(tmp_path / "project")
    project.run("target=litert", "quantize=minmax")
    (signed,) = project.folder.glob("data/store/quantize-*/signed.onnx")
    assert worst_pair_sum(onnx.load(project / "out/quantized.onnx")) < 2**15 <= worst_pair_sum(onnx.load(signed))
    shutil.copyfile(signed, project / "given.onnx")
    for method in ("default", "none"):
        project.run("model.path=given.onnx", f"quantize={method}")
        assert worst_pair_sum(onnx.load(project / "out/bundle/model.onnx")) < 2**15
