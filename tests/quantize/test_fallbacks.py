"""A step that is given up at a cost in accuracy is named in the record, and what is decided is logged."""

import logging
from dataclasses import replace

import numpy as np

from edgeship.quantize.calibration import samples
from support.quantising import PER_CHANNEL, build, noise, quantised

IMAGE = "(float[1,4,8,8] x) => (float y)"
TWO_LAYERS = "a = Conv(x, w)\nr = Relu(a)\ny = Conv(r, w)"


def test_an_ordinary_model_has_none_and_logs_its_equalisation(tmp_path, caplog):
    model = build(tmp_path, IMAGE, TWO_LAYERS, w=(4, 4, 3, 3))
    with caplog.at_level(logging.INFO, "edgeship.quantize"):
        assert quantised(tmp_path, model).record["fallbacks"] == []
    assert "Equalisation rescales 4 of" in caplog.text


def test_frames_that_do_not_fit_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "HELD_BYTES", 5 * 3 * 4 * 8 * 8)
    (sentence,) = quantised(tmp_path, build(tmp_path, IMAGE, TWO_LAYERS, w=(4, 4, 3, 3))).record["fallbacks"]
    assert "solved on 5 calibration frames, not 16" in sentence


def test_a_grouped_deconvolution_has_one_scale(tmp_path):
    model = build(tmp_path, IMAGE, "y = ConvTranspose<group=2>(x, w)", w=(4, 2, 2, 2))
    (sentence,) = quantised(tmp_path, model).record["fallbacks"]
    assert "'n_y' have one scale" in sentence


def test_a_batch_of_constant_matrices_is_not_solved(tmp_path):
    (sentence,) = quantised(tmp_path, build(tmp_path, IMAGE, "y = MatMul(x, w)", w=(4, 8, 8))).record["fallbacks"]
    assert "'n_y' are rounded to nearest" in sentence


def test_a_bias_that_does_not_fit(tmp_path):
    model = build(tmp_path, IMAGE, "y = Conv(x, w, b)", w=(4, 4, 3, 3), b=np.full(4, 500.0))
    assert quantised(tmp_path, model).record["fallbacks"] == []
    (sentence,) = quantised(tmp_path, model, replace(PER_CHANNEL, bias_bits=16)).record["fallbacks"]
    assert "'n_y' lose a bit or more" in sentence


def test_a_gradient_that_is_not_finite(tmp_path):
    same = np.eye(4)[..., None, None]
    body = "a = Conv(x, down)\nb = Conv(a, down)\nr = Relu(b)\nc = Conv(r, up)\ny = Conv(c, up)"
    model = build(tmp_path, IMAGE, body, down=same * 1e-11, up=same * 1e11)
    assert any("could not be measured" in sentence for sentence in quantised(tmp_path, model).record["fallbacks"])


def test_an_integer_mask_needs_no_sensitivity(tmp_path):
    body = "m = Cast<to=1>(mask)\nhidden = Sub(one, m)\nlow = Mul(hidden, lowest)\ns = Add(x, low)\ny = Softmax(s)"
    model = build(tmp_path, "(float[1,4,8] x, int64[1,1,8] mask) => (float y)", body, one=1.0, lowest=-3e38)
    frames = [
        frame | {"mask": np.int64(np.arange(8) <= at % 8)[None, None]} for at, frame in enumerate(noise(model, 16))
    ]
    assert quantised(tmp_path, model, frames=frames).record["fallbacks"] == []
