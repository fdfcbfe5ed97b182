"""Forms that are written for speed alone give the same values as the plain ones."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeship.targets.ethos.forms import FOR_VELA
from edgeship.targets.tflite import runner
from edgeship.targets.tflite.backend import MODEL, convert
from edgeship.targets.tflite.litert.runtime import LITERT, WITH_DELEGATE
from edgeship.targets.tflite.target import TFLite
from support.tflite_cases import IMAGE, then
from support.tflite_layers import Case, layer, operators, weights


def written(case, runtime, folder):
    """The file's operators, the layers that compute in float, and its output."""
    interface, in_float = convert(case.quantised(), runtime, folder)
    (output,) = runner.around(runner.on_litert(folder / MODEL), interface)(case.feed).values()
    return operators((folder / MODEL).read_bytes()), in_float, output


@settings(max_examples=25)
@given(st.integers(2, 4), st.integers(2, 7), st.integers(3, 5), st.integers(0, 3), st.integers(0, 3))
def test_pixels_read_as_channels_give_the_same_sums(tmp_path, stride, kernel, strides, before, after):
    window = {"kernel_shape": [3, kernel], "strides": [2, stride], "pads": [1, before, 1, after], "dilations": [1, 1]}
    case = layer("Conv", (1, 2, 6, stride * (strides + 1)), weights(4, 2, 3, kernel), group=1, **window)
    (quick, _, found), (plain, _, expected) = (written(case, one, tmp_path) for one in (LITERT, WITH_DELEGATE))
    np.testing.assert_array_equal(found, expected)
    assert "RESHAPE" not in plain and ("RESHAPE" in quick or kernel == 2)


@pytest.mark.parametrize(("tokens", "floats"), [(8, 0), (128, 3)])
def test_only_large_attention_computes_in_float_and_never_for_a_delegate(tmp_path, tokens, floats):
    scores = Case((2, tokens, 8), [("Transpose", ["."], {"perm": [0, 2, 1]}), ("MatMul", ["x", "."], {})])
    case = then(then(scores, "Softmax", axis=2), "MatMul", "x")
    _, in_float, found = written(case, TFLite("litert").runtime(), tmp_path)
    _, delegated, expected = written(case, TFLite("litert").runtime(delegated=True), tmp_path)
    assert (len(in_float), delegated) == (floats, [])
    assert np.abs(found - expected).max() < 0.02 * np.ptp(expected)


def test_a_split_gate_is_a_chain_of_element_wise_layers_for_vela(tmp_path):
    scaled = layer("Mul", IMAGE, np.linspace(0.5, 2, 6, dtype=np.float32).reshape(6, 1, 1))
    case = then(scaled, "HardSigmoid", alpha=1 / 6)
    chain, _, found = written(case, replace(LITERT, capabilities=FOR_VELA), tmp_path)
    _, _, expected = written(case, LITERT, tmp_path)
    assert chain == ["MUL", "ADD"]
    np.testing.assert_allclose(found, expected, atol=1.01 / 254)
