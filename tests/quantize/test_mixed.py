"""16 bits go to the layers that need them, and only when 8 bits miss the gate."""

from dataclasses import replace

import numpy as np
import pytest

from edgeship.evaluate.settings import Thresholds
from edgeship.quantize import calibrator
from support.quantising import PER_CHANNEL, assert_pure_int8, build, quantised

WITH_16 = replace(PER_CHANNEL, has_16_bits=True)


@pytest.fixture
def fragile(tmp_path):
    """Two small layers pass the signal on top of a large offset, between two large layers that are harmless."""
    body = "a = Conv(x, w1)\nlifted = Conv(a, same, up)\nback = Conv(lifted, same, down)\ny = Conv(back, w2)"
    small = {"same": np.eye(4)[..., None, None], "up": np.full(4, 3000.0), "down": np.full(4, -3000.0)}
    return build(tmp_path, "(float[1,8,12,12] x) => (float y)", body, w1=(4, 8, 3, 3), w2=(8, 4, 3, 3), **small)


def test_the_fewest_macs_that_pass_are_promoted(tmp_path, fragile):
    result = quantised(tmp_path, fragile, WITH_16, mixed=True)
    layers = result.record["sixteen_bit_layers"]
    assert layers == [{"name": "n_lifted", "output": True}, {"name": "n_back", "output": False}]
    assert result.record["fallbacks"] == []
    assert result.record["mixed"]["share_of_macs"] < 0.1
    assert result.record["mixed"]["sqnr_db_before"] < 10 < 25 < result.sqnr(optimise=True)


def test_the_layers_before_a_promotion_are_solved_once(tmp_path, fragile, monkeypatch):
    solved, solve = [], calibrator.solve
    monkeypatch.setattr(calibrator, "solve", lambda layer, *rest: solved.append(layer.node.name) or solve(layer, *rest))
    quantised(tmp_path, fragile, WITH_16, mixed=True)
    assert solved == ["n_a", "n_lifted", "n_back", "n_y", "n_lifted", "n_back", "n_y"]


@pytest.mark.parametrize(
    ("scheme", "settings"),
    [
        (WITH_16, {"mixed": False}),
        (PER_CHANNEL, {"mixed": True}),
        (WITH_16, {"mixed": True, "mixed_budget": 0.01}),
        (WITH_16, {"mixed": True, "thresholds": Thresholds(min_sqnr_db=-10)}),
    ],
    ids=["forbidden", "the target has none", "over budget", "8 bits pass"],
)
def test_otherwise_everything_keeps_8_bits(tmp_path, fragile, scheme, settings):
    result = quantised(tmp_path, fragile, scheme, **settings)
    assert result.record["sixteen_bit_layers"] == []
    assert_pure_int8(result.proto(), scheme)


def test_a_budget_that_is_no_help_is_reported(tmp_path, fragile):
    (sentence,) = quantised(tmp_path, fragile, WITH_16, mixed=True, mixed_budget=0.01).record["fallbacks"]
    assert "Every layer keeps 8 bits" in sentence and "quantize.mixed_budget" in sentence


@pytest.mark.parametrize(("margin_db", "helps"), [(-0.5, True), (2, False)], ids=["a miss", "a narrow pass"])
def test_a_larger_budget_is_advised_only_where_it_changes_the_build(tmp_path, fragile, margin_db, helps):
    """16 bits are dear on this target, and a build that is likely to pass takes only cheap ones at any budget."""
    scheme = replace(WITH_16, costs=replace(WITH_16.costs, sixteen_bits=10))
    before = quantised(tmp_path, fragile, scheme, mixed=True).record["mixed"]["sqnr_db_before"]
    gate = Thresholds(min_sqnr_db=before - margin_db)
    small, whole = (
        quantised(tmp_path, fragile, scheme, thresholds=gate, mixed=True, mixed_budget=budget).record
        for budget in (0.01, 1)
    )
    assert small["mixed"]["budget_was_the_limit"] == helps
    assert (small["sixteen_bit_layers"] != whole["sixteen_bit_layers"]) == helps


def test_a_larger_budget_is_not_advised_where_16_bits_everywhere_miss_the_gate(tmp_path, fragile):
    beyond_16_bits = Thresholds(min_sqnr_db=100)
    record = quantised(tmp_path, fragile, WITH_16, thresholds=beyond_16_bits, mixed=True).record
    assert not record["mixed"]["budget_was_the_limit"]
    assert "quantize.mixed_budget" not in " ".join(record["fallbacks"])


def test_a_narrow_sqnr_on_few_frames_is_not_put_down_to_chance(tmp_path, fragile):
    """16 bits are dear on this target, so only a build that needs them gets any."""
    scheme = replace(WITH_16, costs=replace(WITH_16.costs, sixteen_bits=10))
    before = quantised(tmp_path, fragile, scheme, frames=4, mixed=True).record["mixed"]["sqnr_db_before"]
    narrow = Thresholds(min_sqnr_db=before - 0.5)
    assert quantised(tmp_path, fragile, scheme, frames=4, thresholds=narrow, mixed=True).record["sixteen_bit_layers"]


def test_a_layer_whose_input_must_follow_into_16_bits_gets_them_too(tmp_path):
    """A Concat cannot convert, so `a` follows `lifted`. With 8-bit weights, `side` has no room for its bias."""
    body = """
        a = Conv(x, w1)
        lifted = Conv(x, same, up)
        both = Concat<axis=1>(lifted, a)
        y = Conv(both, first, down)
        side = Conv(a, same, offset)
    """
    same, signature = np.eye(4)[..., None, None], "(float[1,4,12,12] x) => (float y, float side)"
    levels = {"up": np.full(4, 9000.0), "down": np.full(4, -9000.0), "offset": np.full(4, 5.0)}
    model = build(tmp_path, signature, body, w1=(4, 4, 1, 1), same=same, first=np.eye(4, 8)[..., None, None], **levels)
    scheme = replace(WITH_16, converts_bits=("Conv",), bias_bits=16)
    result = quantised(tmp_path, model, scheme, mixed=True, mixed_budget=1)
    assert {"name": "n_side", "output": False} in result.record["sixteen_bit_layers"]
    assert result.sqnr() > 15


@pytest.mark.parametrize("budget", [0.2, 0.5, 1])
def test_the_layers_that_16_bits_spread_to_count_against_the_budget(tmp_path, budget):
    """A Concat cannot convert, so the large layer `a` has 16 bits if `lifted` does."""
    body = """
        a = Conv<pads=[2,2,2,2]>(x, w1)
        lifted = Conv(x, same, up)
        both = Concat<axis=1>(lifted, a)
        y = Conv(both, first, down)
    """
    weights = {"w1": (4, 4, 5, 5), "same": np.eye(4)[..., None, None], "first": np.eye(4, 8)[..., None, None]}
    levels = {"up": np.full(4, 9000.0), "down": np.full(4, -9000.0)}
    model = build(tmp_path, "(float[1,4,12,12] x) => (float y)", body, **weights, **levels)
    scheme = replace(WITH_16, converts_bits=("Conv",))
    share = quantised(tmp_path, model, scheme, mixed=True, mixed_budget=budget).record["sixteen_bit_share"]
    assert share <= budget and (share > 0) == (budget == 1)
