"""Networks with LayerNorm keep their answers though a few tokens, or a few channels, are huge."""

from dataclasses import replace

import numpy as np
import pytest

from edgeship.graph.ir.files import load
from edgeship.quantize.schemes import SCHEMES
from edgeship.targets.tflite import runner
from edgeship.targets.tflite.backend import convert
from edgeship.targets.tflite.litert.runtime import LITERT
from edgeship.targets.tflite.target import TFLite
from support.quantising import PER_CHANNEL, assert_pure_int8, build, grids, quantised, sqnr

WIDTH, HIDDEN, TOKENS = 32, 256, 40


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape) / shape[0] ** 0.5


def transformer(folder, height):
    """One neuron fires on the first token alone, which the position's embedding marks."""
    mark = np.sign(random(WIDTH, seed=5))
    mark -= mark.mean()
    places = np.zeros((TOKENS, WIDTH))
    places[0] = 4 * mark
    up, bias = random(WIDTH, HIDDEN), np.zeros(HIDDEN)
    up[:, 0], bias[0] = mark * height / WIDTH * 4, -3 * height
    down = random(HIDDEN, WIDTH, seed=1)
    down[0] = 5 * random(WIDTH, seed=2)
    body = """
        e = MatMul(x, embed)
        s = Add(e, places)
        n = LayerNormalization(s, gain)
        u = MatMul(n, up)
        h = Add(u, bias)
        g = Gelu(h)
        d = MatMul(g, down)
        r = Add(s, d)
        m = LayerNormalization(r, gain)
        y = MatMul(m, head)
    """
    constants = {"embed": random(8, WIDTH), "gain": np.ones(WIDTH), "head": random(WIDTH, 8, seed=3)}
    signature = f"(float[1,{TOKENS},8] x) => (float y)"
    return build(folder, signature, body, places=places, up=up, bias=bias, down=down, **constants)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_huge_token_is_capped_by_a_range_and_no_layer(tmp_path, scheme):
    model, scheme = transformer(tmp_path, 400), replace(SCHEMES[scheme], biased_products=True)
    plain = quantised(tmp_path, model, scheme, method="minmax").sqnr()
    result = quantised(tmp_path, model, scheme)
    assert result.sqnr() > max(plain + 10, 15)
    assert result.record["fallbacks"] == [] and result.sqnr("equalised") > 70
    assert "Clip" not in {
        node.op_type for which in ("quantized", "equalised") for node in result.proto(which).graph.node
    }
    assert_pure_int8(result.proto(), scheme)


def test_a_neuron_whose_size_matters_is_not_capped(tmp_path):
    up = random(WIDTH, HIDDEN)
    up[:, 0] *= 30
    body = "n = LayerNormalization(x, gain)\nh = MatMul(n, up)\ng = Gelu(h)\ny = MatMul(g, down)"
    signature = f"(float[1,{TOKENS},{WIDTH}] x) => (float y)"
    model = build(tmp_path, signature, body, gain=np.ones(WIDTH), up=up, down=random(HIDDEN, 8))
    assert quantised(tmp_path, model).record["ranges"]["g"][1] > 80  # the neuron's deviation is 30


def uneven_norm(folder):
    sizes = np.where(np.arange(WIDTH) == 3, 300.0, 1.0)
    body = "b = MatMul(x, first)\nn = LayerNormalization(b, gain)\nt = Tanh(n)\ny = MatMul(t, last)"
    constants = {"first": random(8, WIDTH) * sizes, "gain": 10 / sizes, "last": random(WIDTH, 8)}
    return build(folder, f"(float[1,{TOKENS},8] x) => (float y)", body, **constants)


def test_channels_are_equalised_up_to_a_norm_that_computes_in_float(tmp_path):
    model = uneven_norm(tmp_path)
    rounded = quantised(tmp_path, model, PER_CHANNEL)
    assert rounded.record["split_gates"] == []
    before = rounded.sqnr()
    result = quantised(tmp_path, model, replace(PER_CHANNEL, float_norms=True))
    assert result.record["split_gates"] == ["n_n"] and result.sqnr() > before + 15
    assert not any(tensor.startswith("n_n/Mul") for tensor in grids(result.proto()))


def test_litert_multiplies_in_float_before_such_a_norm(tmp_path):
    result = quantised(tmp_path, uneven_norm(tmp_path), TFLite("litert").scheme(None))
    assert result.record["split_gates"] == ["n_n"]
    settings, in_float = convert(load(tmp_path / "quantized.onnx"), LITERT, tmp_path)
    assert in_float == ["n_n/Mul", "n_n"]
    infer = runner.load(tmp_path, {"runtime": settings})
    assert sqnr(result.answers()[0], np.stack([infer(frame)["y"] for frame in result.held_out])) > 30


def test_the_dip_of_a_gated_activation_is_never_cut_off(tmp_path):
    """Without it the tensor could be unsigned, with steps half the size; but one channel lives there."""
    body = "a = Conv(x, spread, level)\ns = Sigmoid(a)\ng = Mul(a, s)\ny = Conv(g, mix)"
    constants = {"spread": np.diag([3, 3, 0.3])[..., None, None], "level": np.array([12.0, 12, -1])}
    model = build(tmp_path, "(float[1,3,32,32] x) => (float y)", body, mix=(4, 3, 3, 3), **constants)
    scheme = replace(SCHEMES["per_tensor"], splits_gates=False)
    assert quantised(tmp_path, model, scheme, method="fast").record["ranges"]["g"][0] < -0.27


def test_a_cap_stops_before_it_loses_a_huge_token_that_is_an_output(tmp_path):
    result = quantised(tmp_path, transformer(tmp_path, 100))
    assert sqnr(*(result.answers(which)[0][:, 0, 0] for which in ("float", "quantized"))) > 19
