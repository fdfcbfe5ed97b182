import json

import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax

from edgeship.errors import UserError
from edgeship.evaluate.diagnosis.causes import MoreEffort, diagnose
from edgeship.evaluate.gate import Comparison, judge
from edgeship.evaluate.settings import EvaluateSettings, Thresholds
from edgeship.frames.truth import IGNORED, Truth
from edgeship.tasks.base import Label
from edgeship.tasks.evidence import Evidence
from edgeship.tasks.settings import KINDS, TaskSettings
from edgeship.tasks.settling import settle


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def verdict(expected, actual, task=None, truths=None, groups=None, labels=None, **thresholds):
    limits = Thresholds(**thresholds)
    settled = settle(
        [{"y": frame} for frame in expected[:16]], None, TaskSettings(task or "auto"), limits.kinds, labels
    )
    comparison = Comparison(settled, limits, labels=labels)
    for index, (wanted, got) in enumerate(zip(expected, actual, strict=True)):
        comparison.add({"y": wanted}, {"y": got}, truths and Label(truths[index]), groups and groups[index])
    return comparison.verdict()


def with_classes(expected, actual, classes):
    return verdict(expected, actual, truths=[Truth(classes=(int(each),)) for each in classes], labels="class")


def confident(frames, classes=10):
    expected = normal(frames, 1, classes)
    expected[np.arange(frames), 0, np.arange(frames) % classes] += 7
    return expected


def rounded(values):
    """To 8 bits, with one scale for all."""
    step = (values.max() - min(values.min(), 0)) / 255
    return np.rint(values / step) * step


def close_calls(frames, changed):
    """Logits whose error is tiny, yet changes so many answers."""
    expected = normal(frames, 1, 20)
    rows = np.arange(frames)
    expected[rows, 0, rows % 19], expected[rows, 0, 19] = 9, 8.99
    actual = expected.copy()
    actual[:, 0, 19] = np.where(rows < changed, 9.01, 8.995)
    return expected, actual


@pytest.mark.parametrize(
    ("frames", "changed", "name"),
    [(200, 12, "passed"), (200, 20, "inconclusive"), (200, 30, "failed"), (7, 0, "inconclusive"), (7, 4, "failed")],
)
def test_a_count_of_changed_answers_has_three_verdicts(frames, changed, name):
    found = verdict(*close_calls(frames, changed), "classification")
    assert found.name == name
    assert found.metrics["agreement"] == pytest.approx(1 - changed / frames, abs=1e-4)


def test_the_frames_that_are_asked_for_settle_it():
    more = verdict(*close_calls(50, 3), "classification").more_frames
    frames = -(-(50 + more) // 50) * 50
    assert frames < 400 and verdict(*close_calls(frames, frames * 3 // 50), "classification").passed


def test_a_wide_margin_passes_on_few_frames_and_a_narrow_one_waits():
    expected, noise = confident(6), normal(6, 1, 10, seed=1)
    assert verdict(expected, expected + 0.05 * noise, "classification").passed
    assert verdict(expected, expected + 0.5 * noise, "classification").name == "inconclusive"


def test_saturated_probabilities_show_no_margin():
    expected = softmax(confident(6) * 9, 2)
    assert verdict(expected, expected.round(2)).name == "inconclusive"


def test_neighbouring_frames_count_as_fewer():
    pair = close_calls(200, 0)
    assert verdict(*pair, "classification").passed
    found = verdict(*pair, "classification", groups=[index // 40 for index in range(200)])
    assert (found.name, found.independent) == ("inconclusive", 5)


@pytest.mark.parametrize("frames", [5, 30, 200])
def test_intervals_hold_the_truth_nine_times_in_ten(frames):
    random, held = np.random.default_rng(0), []
    for _ in range(300):
        values = random.normal(size=frames)
        evidence = Evidence(list(values), range(frames))
        found = [
            evidence.mean(values),
            evidence.share(np.mean(values > 0)),
            *[evidence.jackknife(np.mean)] * (frames < 99),
        ]
        held.append([each.low <= truth <= each.high for each, truth in zip(found, (0, 0.5, 0))])
    assert np.mean(held, 0).min() > 0.85


def test_labels_show_a_loss_that_few_changed_answers_hide():
    expected, actual = close_calls(1000, 70)
    classes = np.where(np.arange(1000) < 500, np.arange(1000) % 19, (np.arange(1000) + 1) % 19)
    assert verdict(expected, actual, "classification").passed
    found = with_classes(expected, actual, classes)
    assert found.name == "failed" and (found.metrics["accuracy"], found.metrics["float_accuracy"]) == (0.43, 0.5)
    assert found.metrics["top5"] >= 0.5


def test_labels_need_no_more_frames_where_changes_are_few_and_cost_little():
    expected, actual = close_calls(200, 10)
    rows = np.arange(200)
    classes = np.where((rows >= 7) & (rows < 10), 19, rows % 19)  # ours loses seven and gains three
    assert with_classes(expected, actual, classes).passed
    assert with_classes(*close_calls(200, 9), rows % 19).name == "inconclusive"  # it loses all nine


def test_a_float_model_near_chance_fails():
    expected = confident(200)
    assert with_classes(expected, expected, np.arange(200) % 10).passed
    shuffled = with_classes(expected, expected, np.random.default_rng(0).integers(10, size=200))
    assert shuffled.name == "failed" and "guessing" in shuffled.failures[0]
    with pytest.raises(UserError, match="labelled as class 10"):
        with_classes(expected, expected, np.arange(200) % 10 + 1)


def test_each_of_several_labels_counts():
    expected = expit(np.where(normal(150, 1, 8) > 0.5, 4, -4) + normal(150, 1, 8, seed=1) / 2).astype("f")
    only_the_best = np.where(expected == expected.max(2, keepdims=True), expected, 0)
    assert verdict(expected, rounded(expected)).passed and verdict(expected, only_the_best).name == "failed"


def test_a_lone_probability_is_cut_at_a_half():
    expected = expit(normal(200, 1, 1) * 9)
    assert verdict(expected, rounded(expected)).passed and verdict(expected, expected * 0.49).name == "failed"


def test_where_rival_readings_disagree_the_user_is_asked():
    expected = confident(200, 4)
    actual = expected + 5 * normal(200, 1, 1, seed=1)  # no answer changes, and every value is lost
    found = verdict(expected, actual)
    assert (found.name, found.more_frames, len(found.disputed)) == ("inconclusive", None, 1)
    assert verdict(expected, actual, "classification").passed
    assert verdict(expected, actual, "regression").name == "failed"
    diagnosis = diagnose(found, [], 64, False, MoreEffort())
    assert diagnosis.retry + diagnosis.retry_instead == ["task=classification", "task=regression"]


@pytest.mark.parametrize(("frames", "words"), [(20, "Try 200 held-out frames"), (1000, "would hardly settle it")])
def test_only_many_frames_show_that_a_model_sits_at_the_limit(frames, words):
    found = verdict(*close_calls(frames, frames // 10), "classification")
    [advice] = diagnose(found, [], 64, False, MoreEffort()).advice
    assert words in advice


@pytest.mark.parametrize("frames", [1, 2, 7, 200])
@pytest.mark.parametrize("offsets", [[300], [90, 200, 640, 400]])
def test_a_regressor_that_stands_still_never_passes(frames, offsets):
    expected = np.float32(offsets) + normal(frames, 1, len(offsets)) / 10
    assert not verdict(expected, np.broadcast_to(np.float32(offsets), expected.shape)).passed


def test_each_value_is_held_to_its_own_variation():
    expected = 100 + normal(50, 1, 17, 2) * 20
    expected[..., 3, 1] = 100 + normal(50, 1, seed=1) / 10
    assert "(element 7)" in verdict(expected, rounded(expected)).failures[0]


def test_landmarks_that_move_together_are_no_classes():
    expected = np.float32([0.3, 0.3, 0.7, 0.7]) + normal(200, 1, 1) / 10 + normal(200, 1, 4, seed=1) / 500
    found = verdict(expected, rounded(expected))
    assert found.passed and "agreement" not in found.metrics


def test_a_regressor_is_scored_against_its_labels():
    expected = normal(100, 1, 3)
    truths = [Truth(values=row) for row in expected + normal(100, 1, 3, seed=1) / 4]
    found = verdict(expected, rounded(expected), truths=truths, labels="values")
    assert found.passed and found.metrics["r2"] == pytest.approx(16 / 17, abs=0.02)
    guessing = verdict(expected, expected, truths=truths[::-1], labels="values")
    assert guessing.name == "failed" and len(guessing.failures) == 1 and "retained" not in guessing.metrics


def test_near_depths_count_as_much_as_far_ones():
    expected = np.exp(np.random.default_rng(0).uniform(-1.6, 5.3, (8, 1, 1, 16, 16))).astype("f")
    found = verdict(expected, rounded(expected), "depth")
    assert found.name == "failed" and found.sqnr_db > 40
    assert verdict(expected, expected * 1.01, "depth").passed and not verdict(expected, expected * 1.1, "depth").passed


def test_a_picture_goes_by_its_psnr():
    expected, noise = np.random.default_rng(0).random((5, 1, 3, 16, 16)), normal(5, 1, 3, 16, 16)
    good, bad = (verdict(expected, expected + size * noise) for size in (0.01, 0.05))
    assert (good.name, bad.name) == ("passed", "failed") and good.metrics["psnr_db"] == pytest.approx(40, abs=0.3)


def test_a_limit_on_sqnr_that_the_user_sets_holds_for_every_task():
    expected = confident(50)
    assert verdict(expected, rounded(expected), "classification", min_sqnr_db=20).passed
    assert verdict(expected, rounded(expected), "classification", min_sqnr_db=70).name == "failed"


def test_masks_are_scored_against_labels_of_another_size():
    truth = np.random.default_rng(0).integers(3, size=(30, 4, 4))
    expected = np.moveaxis(np.eye(3, dtype="f")[truth], -1, 1)[:, None] * 9 - 3
    masks = truth.repeat(2, 1).repeat(2, 2)
    masks[:, :2] = IGNORED
    truths, blind = (
        [Truth(mask=mask) for mask in masks],
        expected * np.float32([1, 1, 0])[:, None, None] - [[[0]], [[0]], [[9]]],
    )
    good, bad = (verdict(expected, actual, truths=truths, labels="mask") for actual in (expected + 0.1, blind))
    assert good.passed and good.metrics["miou"] == good.metrics["miou_float"] == 1
    assert bad.name == "failed" and bad.metrics["miou"] == pytest.approx(0.5, abs=0.05)
    assert "guessing" in verdict(expected, expected, truths=truths[::-1], labels="mask").failures[0]
    with pytest.raises(UserError, match="class 200, and the model only has classes 0 to 2"):
        verdict(expected, expected, truths=[Truth(mask=mask * 100) for mask in truth], labels="mask")


@pytest.mark.parametrize(("frames", "name"), [(30, "failed"), (100, "passed")])
def test_enough_labels_clear_a_mask_that_is_other_but_no_worse(frames, name):
    truth, exact, ours = masks = np.zeros((3, frames, 1, 16, 16), int)
    for mask, start in zip(masks, (3, 2, 4)):
        mask[..., start : start + 8, :4] = 1
    found = verdict(exact, ours, truths=[Truth(mask=mask[0]) for mask in truth], labels="mask")
    assert (found.name, found.metrics["mask_agreement"], found.metrics["retained"]) == (name, 0.6, 1)


def test_an_output_that_varies_only_in_its_last_bits_is_judged_by_its_level():
    levels = np.float32([5, -4.5]).reshape(2, 1, 1)
    faint, small = (levels + size * normal(8, 1, 2, 8, 8) for size in (3e-7, 1e-3))
    assert verdict(faint, rounded(faint)).passed
    assert not verdict(faint, np.zeros_like(faint)).passed
    assert not verdict(small, rounded(small)).passed


def test_a_constant_answer_cannot_pass_on_frames_of_one_class():
    expected = normal(120, 1, 50)
    expected[..., 0] = 9
    found = verdict(expected, np.zeros_like(expected), "classification")
    assert found.metrics["agreement"] == 1 and not found.passed


@settings(max_examples=30)
@given(st.floats(0.01, 1), st.floats(-1e3, 1e3), st.sampled_from([(1, 30, 12), (1, 4, 8, 8), (1, 50, 6)]))
def test_sqnr_is_the_noise_that_was_added_whatever_the_offset(noise, offset, shape):
    expected = normal(20, *shape).astype(np.float64) + offset
    found = verdict(expected, expected + noise * normal(20, *shape, seed=1))
    assert found.sqnr_db == pytest.approx(-20 * np.log10(noise), abs=0.5)


def detections(classes=3, box_scale=640):
    boxes = np.random.default_rng(0).random((6, 1, 4, 500)) * box_scale
    rarer = np.arange(classes)[:, None] * 4
    return np.concatenate([boxes, expit(normal(6, 1, classes, 500) * 2.5 - 7 - rarer)], 2).astype(np.float32)


@pytest.mark.parametrize("classes", [1, 3])
@pytest.mark.parametrize("arrange", [lambda y: y, lambda y: y.swapaxes(2, 3), lambda y: y.reshape(6, 1, -1, 20, 25)])
def test_scores_that_round_to_zero_fail_however_good_the_boxes(classes, arrange):
    expected = arrange(detections(classes))
    found = verdict(expected, rounded(expected))
    assert [part.sqnr_db > 40 for part in found.errors["y"].parts()] == [True, False]
    assert found.name == "failed" and "rounds to 0" in found.failures[0]


def test_boxes_and_scores_in_one_flat_vector():
    expected = detections(1).reshape(6, 1, -1)
    failures = verdict(expected, rounded(expected), "regression").failures
    assert any("(elements 2000-2499)" in failure for failure in failures)


@pytest.mark.parametrize("box_scale", [1, 3, 640])
def test_scores_are_judged_apart_and_together(box_scale):
    expected = detections(box_scale=box_scale)
    boxes, scores = expected[:, :, :4], expected[:, :, 4:]
    assert verdict(expected, np.concatenate([rounded(boxes), rounded(scores)], 2)).passed  # the rarest class is all 0
    assert not verdict(expected, np.concatenate([boxes, scores * 0], 2)).passed


def test_idle_features_are_no_part_of_their_own():
    expected = np.maximum(normal(7, 1, 512) * 3 + normal(512, seed=1) * 2, 0)
    assert verdict(expected, rounded(expected), kinds={"y": "values"}).passed


def test_an_embedding_is_judged_by_what_tells_frames_apart():
    shared = 5 * normal(1, 64, seed=1)
    shared[0, :2] = 30  # the largest feature is a close call, and of no interest
    expected = shared + normal(120, 1, 64)
    noisy, blind = expected + 0.2 * normal(120, 1, 64, seed=2), np.broadcast_to(shared, expected.shape)
    for actual, passes in ((noisy, True), (blind, False)):
        found = judge(({"features": frame} for frame in expected), ({"features": frame} for frame in actual))
        assert found.passed == passes and "agreement" not in found.metrics


def test_every_output_counts():
    good, bad = normal(5, 1, 4, 8, 8), normal(5, 1, 2, 8, 8)
    found = judge([{"a": a, "b": b} for a, b in zip(good, bad)], [{"a": a, "b": -b} for a, b in zip(good, bad)])
    assert {check["output"] for check in found.checks if check["failure"]} == {"b"}
    assert found.margin_db < 0


def test_a_mask_is_judged_by_its_foreground():
    expected = np.zeros((4, 1, 1, 200, 200), np.float32)
    expected[..., :20, :20] = 0.52
    actual = expected.copy()
    actual[..., :10, :20] = 0.48
    found = verdict(expected, actual)
    assert found.metrics["mask_agreement"] == 0.5 and found.sqnr_db > 20 and not found.passed
    assert verdict(expected, rounded(expected)).passed


def test_class_indices_are_compared_for_equality():
    expected = np.random.default_rng(0).integers(900, size=(5, 1, 8, 8))
    assert verdict(expected, expected).passed
    assert verdict(expected, expected + 1).metrics["mask_agreement"] == 0
    assert not verdict(expected[..., 0, 0], expected[..., 0, 0] + 1).passed


REGIONS = normal(8, 1, 5, 2, 2).repeat(16, 3).repeat(16, 4) * 3


@pytest.mark.parametrize(
    ("outputs", "expected"),
    [
        ([confident(8)], "classification regression"),
        ([confident(8, 100)[..., None, None]], "classification"),
        ([normal(8, 1, 512)], "classification embedding"),
        ([normal(8, 1, 64) / np.linalg.norm(normal(8, 1, 64), axis=2, keepdims=True)], "embedding"),
        ([np.maximum(normal(8, 1, 64, 1, 1), -0.375)], "embedding"),
        ([expit(confident(8, 64) * 2 - 7)], "classification"),
        ([expit(normal(8, 1, 136) / 2)], "regression"),
        ([expit(normal(8, 1, 1))], "classification regression"),
        ([normal(8, 1, 213) * 3 + np.tile([30, 35, -2], 71)], "regression"),
        ([normal(8, 1, 15) * 3 + np.tile([30, 35, -2], 5)], "regression"),
        ([normal(8, 1, 1) + 40], "regression"),
        ([normal(8)], "regression"),
        ([normal(8, 1, 4), softmax(normal(8, 1, 2), 2)], "classification regression"),
        ([REGIONS], "segmentation regression"),
        ([expit(REGIONS[:, :, 0, :, :, None] * 9)], "segmentation"),
        ([softmax(normal(8, 1, 40, 99) * 5, 3)], "segmentation"),
        ([softmax(normal(8, 1, 40, 99), 3)], "segmentation regression"),
        ([normal(8, 1, 3, 32, 32)], "image"),
        ([normal(8, 1, 2, 32, 32)], "regression"),
        ([normal(8, 1, 1, 32, 32) + 30], "regression"),
        ([expit(normal(8, 1, 400, 1)), normal(8, 1, 400, 4)], "regression regression"),
    ],
)
def test_what_outputs_are_taken_for(outputs, expected):
    samples = [{str(index): np.asarray(values) for index, values in enumerate(frame)} for frame in zip(*outputs)]
    assert [head["task"] for head in settle(samples)["heads"]] == expected.split()


def test_the_graph_and_its_metadata_say_what_values_cannot():
    body = "<float k = {2}> { e = Exp(x) y = Mul(e, k) }"
    model = ir.from_onnx_text(f'<ir_version: 10, opset_import: ["": 21]> g (float[16,16] x) => (float[16,16] y) {body}')
    samples = [{"y": np.exp(frame)} for frame in normal(4, 1, 1, 16, 16)]
    assert (settle(samples)["name"], settle(samples, model)["name"]) == ("regression", "depth")
    model.metadata_props["task"] = "image"
    assert settle(samples, model)["name"] == "image"
    with pytest.raises(UserError, match="task=segmentation needs"):
        settle([{"y": normal(1, 1)}], model, TaskSettings("segmentation"))


def test_nan_fails_ours_and_is_an_error_in_float():
    expected = normal(200, 1, 10)
    broken = expected.copy()
    broken[3, 0, 0] = np.nan
    assert "NaN" in verdict(expected, broken).failures[0]
    with pytest.raises(UserError, match="float model itself"):
        verdict(broken, expected)


@pytest.mark.parametrize(
    "values",
    [{"min_agreement": 90}, {"kinds": {"y": "boxes"}}, {"metric": "file.py"}, {"metric": "a/b:c"}, {"min_metric": 1}],
)
def test_bad_settings(values):
    with pytest.raises(UserError, match=f"evaluate.{next(iter(values))}"):
        EvaluateSettings(**values)


@settings(max_examples=50)
@given(
    st.lists(st.sampled_from([1, 2, 5, 17]), max_size=5).filter(lambda shape: np.prod(shape) < 9000),
    st.sampled_from([np.float32, np.float16, np.int64, np.uint8, np.bool_]),
    st.sampled_from([lambda y: y * 9, expit, np.zeros_like, np.exp]),
    st.sampled_from([{}, *({"y": kind} for kind in KINDS)]),
)
def test_any_output_holds_against_itself_and_can_be_shown(shape, dtype, form, stated):
    frames = [np.asarray(frame) for frame in form(normal(3, *shape)).astype(dtype)]
    assert verdict(frames, frames, kinds=stated).name != "failed"
    found = verdict(frames, frames[::-1], kinds=stated)
    for task in (each.reading.task for each in found.judged):
        answer = task.decode({"y": frames[0]})
        task.draw(answer, answer, None)
        assert json.dumps([task.describe(answer), found.metrics, found.checks, found.more_frames], allow_nan=False)


@pytest.mark.parametrize(("shape", "axis"), [((1, 150, 16, 16), 1), ((1, 16, 16, 150), 3), ((1, 19, 32, 64), 1)])
def test_a_mask_may_have_more_classes_than_rows(shape, axis):
    assert settle([{"y": normal(*shape)}], None, TaskSettings("segmentation"))["heads"][0]["axis"] == axis
