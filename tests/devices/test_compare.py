from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeship.devices.agent.executors.compare import (
    OutputMismatch,
    check_detector_parts,
    distance,
    slack_for,
    tolerance_for,
)

RANDOM = np.random.default_rng(0)


def grid(values, step):
    return (np.round(values / step) * step).astype(np.float32)


def softmax(logits):
    return grid(np.exp(logits) / np.exp(logits).sum(-1, keepdims=True), 1 / 256)


LOGITS = grid(RANDOM.normal(0, 2, (3, 1, 1000)), 0.08)
PEAKED = LOGITS + 14 * np.eye(3, 1000)[:, None]
BOXES = grid(np.linspace(0, 640, 2000) + RANDOM.normal(0, 9, (3, 1, 4, 2000)), 2.5)
SCORES = grid(RANDOM.random((3, 1, 20, 2000)) ** 200, 1 / 256)
DETECTIONS = np.concatenate([BOXES, SCORES], axis=2)
DEPTH = grid(RANDOM.normal(100, 1, (3, 1, 32, 32)), 0.05)
MASK = np.zeros((3, 1, 64, 64), np.int64)
MASK[:, :, :8, :8] = np.arange(1, 4).reshape(3, 1, 1, 1)
PIXELS = RANDOM.integers(1, 255, (3, 1, 16, 16), np.uint8)
MASKED = np.where(LOGITS < -4, -np.inf, LOGITS)
FEATURES = grid(RANDOM.normal(0, 1, (3, 1, 32, 16, 16)), 0.03)
STILL_SCENE = grid(DEPTH[:1] + RANDOM.normal(0, 0.1, DEPTH.shape), 0.01)
NOTHING_FOUND = grid(RANDOM.random((3, 1, 400, 1)) ** 20 / 50, 1 / 255)
HEAT = FEATURES + 8 * (RANDOM.random(FEATURES.shape) < 0.001).astype(np.float32)
SINGLE = np.float32([[0.98], [0.99], [0.98]])


def jitter(values, step):
    return (values + np.random.default_rng(1).integers(-1, 2, values.shape) * step).astype(values.dtype)


def changed(values, where, new):
    values = values.copy()
    values[where] = new
    return values


HONEST = {
    "a step on every logit": (jitter(LOGITS, 0.08), LOGITS),
    "a step before softmax": (softmax(jitter(PEAKED, 0.08)), softmax(PEAKED)),
    "a step on boxes and scores": (np.concatenate([jitter(BOXES, 2.5), jitter(SCORES, 1 / 256)], 2), DETECTIONS),
    "a row of a mask's edge": (changed(MASK, np.s_[:, :, 7], 0), MASK),
    "a step on pixels": (jitter(PIXELS, 1), PIXELS),
    "infinities in the same places": (jitter(MASKED, 0.08), MASKED),
    "a step on frames that are alike": (jitter(STILL_SCENE, 0.01), STILL_SCENE),
    "a step on scores that are all low": (np.abs(jitter(NOTHING_FOUND, 1 / 255)), NOTHING_FOUND),
    "a step on a single score": (SINGLE + np.float32(1 / 256), SINGLE),
}
WRONG = {
    "zeros": (LOGITS * 0, LOGITS),
    "the mean": (np.full_like(DEPTH, 100), DEPTH),
    "a wrong scale": (LOGITS * 1.2, LOGITS),
    "a wrong zero point": (LOGITS + 0.5, LOGITS),
    "one wrong frame": (changed(LOGITS, 2, LOGITS[1]), LOGITS),
    "the input ignored": (BOXES[[0, 0, 0]], BOXES),
    "the frame before, in a still scene": (jitter(STILL_SCENE, 0.01)[[0, 0, 1]], STILL_SCENE),
    "the winning logit lost": (changed(PEAKED, (0, 0, 0), 0), PEAKED),
    "peaks cut off": (HEAT.clip(max=4), HEAT),
    "halved scores beside good boxes": (np.concatenate([BOXES, SCORES / 2], 2), DETECTIONS),
    "a channel never written": (changed(FEATURES, np.s_[:, :, 31], 0), FEATURES),
    "a row never written": (changed(FEATURES, np.s_[..., 15, :], 0), FEATURES),
    "a detection from nowhere": (changed(NOTHING_FOUND, (0, 0, 0), 0.6), NOTHING_FOUND),
    "one NaN": (changed(LOGITS, (0, 0, 0), np.nan), LOGITS),
    "one infinity": (changed(LOGITS, (0, 0, 0), np.inf), LOGITS),
    "infinities lost": (LOGITS, MASKED),
    "another class": (np.roll(softmax(PEAKED), 1, -1), softmax(PEAKED)),
    "no scores beside good boxes": (changed(DETECTIONS, np.s_[:, :, 4:], 0), DETECTIONS),
    "scores of other classes": (np.concatenate([BOXES, SCORES[:, :, ::-1]], 2), DETECTIONS),
    "the next label": (np.array([[7], [900], [401]]), np.array([[7], [900], [400]])),
    "only background": (MASK * 0, MASK),
    "inverted flags": (MASK == 0, MASK > 0),
    "a single score": (1 - SINGLE, SINGLE),
    "something for nothing": (LOGITS, LOGITS * 0),
    "another shape": (LOGITS[:, 0], LOGITS),
    "another type": (LOGITS.astype(np.float64), LOGITS),
}


@pytest.mark.parametrize("case", HONEST)
def test_honest_differences_pass(case):
    assert distance(*HONEST[case], 0.05) <= 0.05


@pytest.mark.parametrize("case", WRONG)
@pytest.mark.parametrize("tolerance", [0.05, 0.3])
def test_wrong_outputs_fail(case, tolerance):
    with pytest.raises(OutputMismatch):
        distance(*WRONG[case], tolerance)


def test_logits_that_are_small_by_chance_are_not_judged_by_themselves():
    random = np.random.default_rng(2)
    assert distance(LOGITS + random.normal(0, 0.6, LOGITS.shape).astype(np.float32), LOGITS, 0.4) > 0.25
    assert distance(PEAKED + random.normal(0, 0.6, PEAKED.shape), PEAKED, 0.4) > 0.25


@pytest.mark.parametrize(
    ("output", "stated", "metrics", "expected"),
    [
        (LOGITS, 0.05, {}, 0.05),
        (LOGITS, 0.05, {"sqnr_db": 60}, 0.05),
        (LOGITS, 0.05, {"sqnr_db": 20}, 0.15),
        (LOGITS, 0.05, {"sqnr_db": 8}, 0.5),
        (LOGITS, 0.05, {"sqnr_db": 3}, 0.05),
        (LOGITS, 0.05, {"sqnr_db": -1e300}, 0.05),
        (MASK, 0.05, {"mask_agreement": 0.2}, 0.05),
        (LOGITS, 0.001, {"sqnr_db": 20}, 0.01),
        (MASK, 0.05, {"sqnr_db": 10}, 0.05),
        (MASK, 0.05, {"mask_agreement": 0.9}, 0.15),
    ],
)
def test_the_tolerance_follows_the_outputs_own_noise_within_bounds(output, stated, metrics, expected):
    outputs = {"y": metrics, "noisier": {"sqnr_db": 11, "mask_agreement": 0.8}}
    manifest = {"tolerance": stated, "evaluation": {"outputs": outputs}}
    assert tolerance_for("y", output, manifest) == pytest.approx(expected)


def test_a_lone_value_near_zero_may_differ_by_its_measured_error():
    expected = np.float32([[-0.0026], [0.0078], [0.0026]])

    def slack(output, sqnr_db):
        return slack_for("y", output, {"evaluation": {"outputs": {"y": {"sqnr_db": sqnr_db, "error_rms": 0.005}}}})

    assert distance(expected + np.float32(0.01), expected, 0.05, slack(expected, 13)) == 0
    with pytest.raises(OutputMismatch):
        distance(expected + np.float32(0.02), expected, 0.05, slack(expected, 13))
    assert slack(expected, 3) == slack(LOGITS, 13) == 0


def detector(rounding):
    """Rows of a raw box, an objectness and 8 classes. As in a real one, a dozen rows of a frame hold an object."""
    random = np.random.default_rng(3)
    logits = random.normal(0, 1, (3, 1, 3000, 13)) - np.array([0] * 4 + [8] + [3] * 8)
    logits[:, :, :12, 4:6] += (10, 5)
    logits = grid(logits + np.random.default_rng(rounding).normal(0, 0.2, logits.shape), 0.1)
    return np.concatenate([logits[..., :4], 1 / (1 + np.exp(-logits[..., 4:]))], -1)


def judge_detector(found):
    def columns(start, stop):
        return [{"output": "y", "width": 13, "inner": 1, "start": start, "stop": stop}]

    manifest = {"task": {"heads": [{"layout": {"objectness": columns(4, 5), "scores": columns(5, 13)}}]}}
    assert distance(found, detector(0), 0.4) < 0.4  # the average sees none of these
    check_detector_parts("y", found, detector(0), manifest)


@pytest.mark.parametrize("rounding", range(1, 6))
def test_a_detector_that_rounds_differently_passes(rounding):
    judge_detector(detector(rounding))


@pytest.mark.parametrize("columns", [slice(4, 5), slice(5, 13)], ids=["objectness", "classes"])
@pytest.mark.parametrize(
    "fault",
    [lambda part: part * 0, lambda part: part / 2, lambda part: part.clip(0, 0.4), lambda part: np.roll(part, 50, 2)],
    ids=["lost", "halved", "clipped", "on other rows"],
)
def test_a_detectors_scores_are_judged_against_their_own_size(columns, fault):
    found = detector(1)
    found[..., columns] = fault(found[..., columns])
    with pytest.raises(OutputMismatch, match=f"from column {columns.start}"):
        judge_detector(found)


def test_a_detector_that_lost_its_only_object_is_wrong():
    expected = np.concatenate([BOXES, np.zeros((3, 1, 2, 2000), np.float32)], axis=2)
    found, expected = expected, changed(expected, np.s_[1, 0, 4, 70], 0.9)
    scores = [{"output": "y", "width": 6, "inner": 2000, "start": 4, "stop": 6}]
    manifest = {"task": {"heads": [{"layout": {"objectness": [], "scores": scores}}]}}
    for judge in partial(distance, tolerance=0.1), partial(check_detector_parts, "y", manifest=manifest):
        judge(changed(expected, np.s_[1, 0, 4, 70], 0.8), expected)
        with pytest.raises(OutputMismatch, match="is blank"):
            judge(found, expected)


def test_a_detector_that_lost_one_class_is_wrong():
    with pytest.raises(OutputMismatch, match="for class 7"):
        judge_detector(changed(detector(1), np.s_[..., 12], 0))


@given(st.integers(-30, 30))
def test_the_error_does_not_depend_on_the_unit(power):
    found, unit = jitter(LOGITS, 0.2), np.float32(2.0**power)
    assert 0 < distance(found * unit, LOGITS * unit, 0.1) == pytest.approx(distance(found, LOGITS, 0.1))
