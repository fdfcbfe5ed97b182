"""Ranges leave room for what new frames show, and never cut into the body of a channel."""

import numpy as np
import onnx_ir as ir
from hypothesis import given
from hypothesis import strategies as st

from edgeship.quantize.calibration.clipping import STRETCHES, clipping_noise
from edgeship.quantize.calibration.sensitivity import Sensitivity
from edgeship.quantize.calibration.statistics import ChannelStats
from support.quantising import build, quantised

THINGS = 64


def stats_of(high):
    high = np.asarray(high, np.float32)
    return ChannelStats(np.zeros_like(high), high, high.mean(0) / 4)


def test_a_thing_that_calibration_hardly_saw_is_not_clipped(tmp_path):
    """Each hidden channel responds to one kind of thing. Calibration shows half of the kinds."""
    rng = np.random.default_rng(0)

    def showing(thing):
        x = rng.uniform(0, 0.1, (1, THINGS)).astype(np.float32)
        x[0, thing] = 1
        return {"x": x}

    body = "h = Gemm(x, first)\nr = Relu(h)\ny = Gemm(r, second)"
    weights = {"first": np.eye(THINGS), "second": rng.choice([-1.0, 1.0], (THINGS, 16))}
    model = build(tmp_path, f"(float[1,{THINGS}] x) => (float y)", body, **weights)
    seen, unseen = ([showing(thing) for thing in half] for half in np.split(np.arange(THINGS), 2))
    assert quantised(tmp_path, model, frames=seen, held_out=unseen).sqnr() > 25


@given(st.integers(0, 2**32 - 1), st.integers(1, 20), st.integers(1, 20))
def test_allowing_for_chance_lowers_no_channel_and_widens_no_tensor(seed, frames, channels):
    seen = stats_of(np.random.default_rng(seed).lognormal(0, 2, (frames, channels)))
    roomy = seen.allowing_for_chance()
    assert (roomy.high >= seen.high).all() and roomy.high.max() == seen.high.max()


def test_channels_that_differ_on_every_frame_get_no_room():
    seen = stats_of(np.random.default_rng(0).uniform(0.99, 1, (16, 32)) * np.geomspace(0.01, 1, 32))
    np.testing.assert_allclose(seen.allowing_for_chance().high, seen.high, rtol=0.01)


def test_a_cut_at_a_channels_mean_costs_what_its_many_positions_lose():
    values = np.random.default_rng(0).exponential(1, (16, 1, 100 * 100)).astype(np.float32) + 10
    stats = ChannelStats(values.min(2), values.max(2), values.mean((0, 2)))
    tensor, end = ir.val("t", ir.DataType.FLOAT, (1, 1, 100, 100)), float(values.max())
    sensitivity = Sensitivity(peak_gains={"t": np.array([100.0 * 100])})  # 1 at each position
    expected = clipping_noise(tensor, 1, stats, sensitivity, 0, end, np.inf)
    place = np.abs(STRETCHES * end - 11).argmin()
    real = np.square(np.maximum(values - STRETCHES[place] * end, 0)).sum() / 16
    assert real / 2 < expected[place] < 200 * real
