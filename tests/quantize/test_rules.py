"""Every kind of layer, under every scheme and method, gives a valid, pure and accurate int8 model."""

from dataclasses import replace

import numpy as np
import pytest

from edgeship.errors import UserError
from edgeship.graph.ir.files import load
from edgeship.quantize.calibrator import Calibration, Promotion
from edgeship.quantize.quantizer import quantize
from edgeship.quantize.schemes import SCHEMES
from edgeship.quantize.settings import QuantizeSettings
from edgeship.quantize.workers import Workers
from support.quantising import PER_CHANNEL, assert_pure_int8, build, grids, noise, quantised
from support.quantising_cases import CASES, case


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("name", CASES)
def test_the_model_is_pure_int8_and_close_to_float(tmp_path, name, scheme):
    scheme = replace(SCHEMES[scheme], biased_products=True)
    result = quantised(tmp_path, case(tmp_path, name), scheme)
    assert_pure_int8(result.proto(), scheme)
    assert result.sqnr("equalised") > 80
    assert min(result.sqnr(), result.sqnr(optimise=True)) > 19
    source, ours = result.proto("float").graph, result.proto().graph
    assert (list(ours.input), list(ours.output)) == (list(source.input), list(source.output))


@pytest.mark.parametrize("method", ["fast", "minmax", "percentile"])
@pytest.mark.parametrize("name", ["shared_weights", "bytes_in", "transformer", "sequence"])
def test_the_other_methods(tmp_path, name, method):
    scheme = SCHEMES["per_channel"]
    result = quantised(tmp_path, case(tmp_path, name), scheme, method=method)
    assert_pure_int8(result.proto(), scheme)
    assert result.sqnr() > 18


@pytest.mark.parametrize("frames", [1, 2, 70])
def test_any_number_of_frames(tmp_path, frames):
    assert quantised(tmp_path, case(tmp_path, "excite"), frames=frames).sqnr() > 20


def test_a_lower_percentile_gives_narrower_ranges(tmp_path):
    model = case(tmp_path, "relu")
    ranges = [quantised(tmp_path, model, method="percentile", percentile=p).record["ranges"]["x"] for p in (100, 95.45)]
    assert ranges[0][1] > 3
    assert ranges[1] == pytest.approx([-2, 2], abs=0.15)


def test_tied_layers_share_a_grid_and_fixed_outputs_keep_theirs(tmp_path):
    body = """r = Relu(x)\np = MaxPool<kernel_shape=[1,1]>(r)\nn = Neg(x)\ns = Sigmoid(x)
        c = Concat<axis=1>(p, n, s)\ny = Conv(c, w)"""
    model = build(tmp_path, "(float[1,2,4,4] x) => (float y)", body, w=(2, 6, 1, 1))
    fixed = {"Sigmoid": (1 / 256, -128)}
    scheme = replace(PER_CHANNEL, signed_storage=True, tied=(*PER_CHANNEL.tied, "Concat"), fixed_outputs=fixed)
    result = quantised(tmp_path, model, scheme)
    found = grids(result.proto())
    assert_pure_int8(result.proto(), scheme)
    assert found["r"] == found["n"] == found["c"]
    assert found["s"] == fixed["Sigmoid"]
    assert result.sqnr() > 25


def test_a_target_can_ask_for_symmetry_and_single_scales(tmp_path):
    body = "a = Conv(x, w, b)\nm = Mul(a, a)\nt = ConvTranspose(m, w)\nr = Relu(t)\np = MatMul(r, r)\ny = Conv(p, w, b)"
    model = build(tmp_path, "(float[1,2,4,4] x) => (float y)", body, w=np.abs(noise_weights()), b=[5.0, 6.0])
    rules = {"symmetric_ops": ("Mul",), "per_tensor_ops": ("ConvTranspose",), "activation_products": "signed"}
    proto = quantised(tmp_path, model, replace(PER_CHANNEL, symmetric_inputs=True, **rules)).proto()
    zeros = {name: (zero.dtype.name, zero.item()) for name, (_, zero) in grids(proto).items()}
    assert zeros["x"] == zeros["r"] == zeros["p"] == ("int8", 0)
    assert zeros["a"][1] == zeros["m"][1] == 0
    sizes = {tensor.name: list(tensor.dims) for tensor in proto.graph.initializer}
    assert (sizes["n_a/weight/scale"], sizes["n_t/weight/scale"]) == ([2], [])


def noise_weights():
    return np.random.default_rng(0).standard_normal((2, 2, 1, 1))


def test_a_fused_silu_has_no_grid_inside(tmp_path):
    scheme = replace(PER_CHANNEL, fused_silu=True, splits_gates=False)
    result = quantised(tmp_path, case(tmp_path, "silu"), scheme)
    assert list(grids(result.proto())) == ["x", "a", "b", "y"]


def test_bytes_are_kept_exactly(tmp_path):
    assert grids(quantised(tmp_path, case(tmp_path, "bytes_in")).proto())["f"] == (1, 0)


def test_a_quantised_model_keeps_its_scales(tmp_path):
    first = quantised(tmp_path, case(tmp_path, "depthwise"))
    model = load(tmp_path / "quantized.onnx")
    again = quantize(model, noise(model, 2), PER_CHANNEL, QuantizeSettings())
    assert again.model is model
    assert again.record["ranges"]["b"] == first.record["ranges"]["b"]
    with pytest.raises(UserError, match="already quantised"):
        quantize(model, noise(model, 2), SCHEMES["per_tensor"], QuantizeSettings())


def test_a_tensor_that_is_not_finite_is_named(tmp_path):
    model = build(tmp_path, "(float[1,4] x) => (float y)", "root = Sqrt(x)\ny = MatMul(root, w)", w=(4, 2))
    with pytest.raises(UserError, match="'root' holds NaN"):
        quantised(tmp_path, model)


@pytest.mark.parametrize("wrong", [{"method": "best"}, {"mixed_budget": 2}, {"percentile": 0.999}])
def test_wrong_settings_are_named(wrong):
    with pytest.raises(UserError, match=f"quantize.{next(iter(wrong))}"):
        QuantizeSettings(**wrong)


def test_a_target_can_ask_for_int16_activations_with_int8_weights(tmp_path):
    scheme = replace(PER_CHANNEL, has_16_bits=True, wide_weights=False, symmetric_16_bits=True)
    model = case(tmp_path, "relu")
    with Workers(model.graph) as workers:
        calibration = Calibration(model, noise(model, 8), scheme, QuantizeSettings(), workers)
        layers = frozenset(node.name for node in calibration.model.graph)
        built = calibration.build(Promotion(frozenset(calibration.placement.groups), layers))
    assert {(params.dtype, params.zero_point) for params in built.params.values()} == {(np.int16, 0)}
    constants = built.model.graph.initializers
    assert {value.dtype.numpy().name for name, value in constants.items() if name.endswith("/weight")} == {"int8"}


def test_a_concat_of_one_tensors_parts_keeps_its_scale(tmp_path):
    body = "a, b = Split<axis=2, num_outputs=2>(x)\nc = Concat<axis=1>(b, a)\ny = Conv(c, w)"
    model = build(tmp_path, "(float[1,3,8,8] x) => (float y)", body, w=(4, 6, 3, 3))
    ranges = quantised(tmp_path, model).record["ranges"]
    assert ranges["c"] == ranges["x"]
