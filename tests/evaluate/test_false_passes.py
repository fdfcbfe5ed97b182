"""Bad models that one figure alone would pass, each beside a good one that must still pass."""

import numpy as np
import onnx_ir as ir
import pytest
from scipy.special import softmax

from edgeship.evaluate.checks import verdict_of
from edgeship.evaluate.gate import Comparison
from edgeship.evaluate.own import Metric, own_task
from edgeship.evaluate.settings import Thresholds
from edgeship.frames.truth import Truth
from edgeship.tasks.base import Figure, Label, Score, Task
from edgeship.tasks.settings import TaskSettings
from edgeship.tasks.settling import settle

FRAMES = 200


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def feeds(outputs):
    """`outputs` are arrays by name, or one array, with a row for each frame."""
    outputs = outputs if isinstance(outputs, dict) else {"y": outputs}
    return [dict(zip(outputs, (row[None] for row in rows))) for rows in zip(*outputs.values())]


def verdict(expected, actual, labels=None, kind="class", task="auto", model=None):
    expected, kind = feeds(expected), None if labels is None else kind
    comparison = Comparison(settle(expected[:16], model, TaskSettings(task), labels=kind), Thresholds(), labels=kind)
    for index, pair in enumerate(zip(expected, feeds(actual))):
        comparison.add(*pair, kind and Label(Truth(classes=tuple(np.atleast_1d(labels[index]).tolist()))))
    return comparison.verdict()


def noisy(rng, values, by=0.003):
    return values + rng.normal(0, by, values.shape)


def logits(rng, classes, count):
    return noisy(rng, 8.0 * np.eye(count)[classes] - 4, 0.5)


@pytest.mark.parametrize("as_indices", [False, True])
def test_a_model_that_never_finds_the_rare_defect_does_not_pass(rng, as_indices):
    defects = (np.arange(1000) % 100 == 7).astype(int)
    exact = defects[:, None] if as_indices else logits(rng, defects, 2)
    blind = np.where(defects[:, None], exact[0], exact)
    assert verdict(exact, blind, task="classification").name == "failed"
    assert verdict(exact, exact, task="classification").passed


@pytest.mark.parametrize("task", ["depth", "image", "regression", "segmentation"])
def test_one_fixed_answer_to_a_fixed_camera_fails(rng, task):
    scene = np.tile(np.linspace(1, 9, 32), (40, 1, 32, 1)) - 5 * (task == "segmentation")
    exact = scene.copy()
    for frame, (row, column) in zip(exact, rng.integers(0, 30, (40, 2))):
        frame[0, row : row + 2, column : column + 2] *= 0.5
    found = verdict(exact, scene, task=task)
    assert found.name == "failed" and "the same values on every frame" in found.failures[0]
    assert verdict(exact, noisy(rng, exact), task=task).passed


def test_a_float_model_that_always_gives_the_commonest_label_is_guessing(rng):
    labels = (np.arange(FRAMES) % 8 == 0).astype(int)
    lazy, sound = logits(rng, 0 * labels, 2), logits(rng, labels, 2)
    found = verdict(lazy, noisy(rng, lazy), labels)
    assert not found.passed and "guessing" in found.failures[0]
    assert verdict(sound, noisy(rng, sound), labels).passed


@pytest.mark.parametrize("classes", [3, 10])
@pytest.mark.parametrize("labelled", [False, True])
def test_a_box_beside_a_classifier_is_still_judged(rng, classes, labelled):
    labels = rng.integers(0, classes, FRAMES)
    exact = {"scores": logits(rng, labels, classes), "box": noisy(rng, np.tile([20.0, 30, 80, 100], (FRAMES, 1)), 2)}
    told = {"labels": labels} if labelled else {"task": "classification"}
    assert not verdict(exact, exact | {"box": noisy(rng, exact["box"], 3)}, **told).passed
    assert verdict(exact, {name: noisy(rng, values) for name, values in exact.items()}, **told).passed


@pytest.mark.parametrize("width", [1, 3])
def test_small_measurements_from_a_sigmoid_are_no_classes(rng, width):
    exact = rng.uniform(0.03, 0.18, (FRAMES, width))
    unrelated = exact[::-1] if width == 1 else exact - exact.mean(1, keepdims=True) + exact[::-1].mean(1, keepdims=True)
    assert not verdict(exact, unrelated).passed
    assert verdict(exact, noisy(rng, exact)).passed


def test_one_large_measurement_among_many_is_no_class(rng):
    exact = noisy(rng, np.tile(20.0 * np.eye(62)[0], (FRAMES, 1)), 0.3)
    assert not verdict(exact, exact[::-1]).passed
    assert verdict(exact, noisy(rng, exact)).passed


def test_keypoints_with_their_coordinates_first_are_judged_one_by_one(rng):
    exact = noisy(rng, np.tile(rng.uniform(10, 100, (2, 68)), (FRAMES, 1, 1)), 2)
    assert verdict(exact, exact[::-1]).name == "failed"
    assert verdict(exact, noisy(rng, exact)).passed


def test_the_lesser_labels_of_logits_count(rng):
    first = rng.integers(0, 10, FRAMES)
    labels = np.stack([first, 10 + rng.integers(0, 10, FRAMES)], 1)
    exact = logits(rng, first, 20) + 5 * np.eye(20)[labels[:, 1]]
    assert verdict(exact, exact - 2, labels, "classes").name == "failed"
    assert verdict(exact, noisy(rng, exact), labels, "classes").passed


def passing_objects(rng, scene, frames=40, side=3):
    exact = np.repeat(scene[None], frames, 0)
    for frame, (row, column) in zip(exact, rng.integers(0, 32 - side, (frames, 2))):
        frame[..., row : row + side, column : column + side] = frame.min() * 0.5
    return exact


@pytest.mark.parametrize("task", ["depth", "image", "regression", "segmentation"])
def test_a_nearly_fixed_answer_to_a_fixed_camera_fails(rng, task):
    """It follows the sensor's noise and has some of its own, and misses every object."""
    scene = np.tile(np.linspace(3, 9, 32), (1, 32, 1)) - 5 * (task == "segmentation")
    exact = passing_objects(rng, scene, side=1)
    flicker = rng.normal(0, 0.02, exact.shape)
    found = verdict(exact + flicker, noisy(rng, scene + flicker), task=task)
    assert found.name == "failed" and "changes between frames" in found.failures[0]
    assert verdict(exact + flicker, noisy(rng, exact + flicker, 0.02), task=task).passed


@pytest.mark.parametrize("task", ["depth", "image", "regression"])
def test_noise_above_a_still_scenes_changes_is_no_loss(rng, task):
    exact = noisy(rng, np.tile(np.linspace(3, 9, 32), (40, 1, 32, 1)), 0.02)
    assert verdict(exact, noisy(rng, exact, 0.06), task=task).passed


def test_a_nearly_fixed_mask_of_indices_fails(rng):
    scene = np.tile(np.arange(32) // 16, (32, 1))
    exact = passing_objects(rng, scene).astype(int)
    ragged = np.repeat(scene[None], 40, 0)
    ragged[:, :, 16] = rng.integers(0, 2, (40, 32))
    assert verdict(exact, ragged).name == "failed"
    assert verdict(exact, np.where(np.arange(32) == 16, ragged, exact)).passed


@pytest.mark.parametrize("as_indices", [False, True])
@pytest.mark.parametrize("invented", [False, True])
def test_a_small_class_of_a_mask_counts(rng, as_indices, invented):
    large = rng.integers(0, 5, (40, 4, 4)).repeat(8, 1).repeat(8, 2)
    small = large.copy()
    small[::4, 2:5, 2:5] = 5
    masks = [each if as_indices else np.moveaxis(logits(rng, each, 6), -1, 1) for each in (small, large, small)]
    found = verdict(*masks[invented : 2 + invented], task="segmentation")
    assert found.name == "failed" and "'class 5'" in found.failures[0]
    assert verdict(masks[0], masks[2], task="segmentation").passed


def test_one_lost_class_among_many_counts_and_scattered_changes_do_not(rng):
    classes = np.arange(600) % 40
    exact = logits(rng, classes, 40)
    found = verdict(exact, logits(rng, np.where(classes == 7, 8, classes), 40))
    assert found.name == "failed" and "'class 7'" in found.failures[0]
    classes = rng.integers(0, 600, 2000)
    assert verdict(classes[:, None], np.where(rng.random(2000) < 0.07, classes + 1, classes)[:, None]).passed


@pytest.mark.parametrize("labelled", [False, True])
def test_an_index_that_is_the_same_on_every_frame_proves_nothing(labelled):
    same = np.full((FRAMES, 1), 3)
    found = verdict(same, same, same[:, 0] if labelled else None)
    assert (found.name, found.more_frames) == ("inconclusive", None)
    assert any("frames of other classes" in (figure.remedy or "") for figure in found.figures)
    same[::50] = 1
    assert verdict(same, same, same[:, 0] if labelled else None).passed


def graph(signature, body):
    return ir.from_onnx_text(f'<ir_version: 10, opset_import: ["": 21]> g {signature} {body}')


@pytest.mark.parametrize("count", [5, 50])
@pytest.mark.parametrize("labelled", [False, True])
def test_the_order_of_runners_up_is_of_no_account(rng, count, labelled):
    signature = f"(float[1,300] x) => (float[1,{count}] best, int64[1,{count}] y)"
    model = graph(signature, f"<int64[1] k = {{{count}}}> {{ best, y = TopK(x, k) }}")
    exact = np.argsort(rng.random((FRAMES, 300)))[:, :count]
    told = {"model": model, "labels": exact[:, 0] if labelled and count == 5 else None}
    found = verdict(exact, np.hstack([exact[:, :1], exact[:, :0:-1]]), **told)
    assert found.passed and found.metrics.get("accuracy") == (None if told["labels"] is None else 1)
    other = np.roll(exact, 1, 1) if count == 5 else np.hstack([exact[:, :25], exact[::-1, 25:]])
    assert verdict(exact, other, **told).name == "failed"


@pytest.mark.parametrize("nothing", [0, -1, -9999])
def test_depth_where_there_is_none_is_an_error(rng, nothing):
    exact = rng.uniform(1, 9, (20, 1, 16, 16))
    exact[..., :4] = nothing
    assert verdict(exact, np.where(exact > 0, exact, 5), task="depth").name == "failed"
    assert verdict(exact, np.where(exact > 0, 1.2 * exact, exact), task="depth").name == "failed"
    assert verdict(exact, noisy(rng, exact, 0.02), task="depth").passed


def test_negative_disparities_are_judged(rng):
    exact = -rng.uniform(1, 9, (20, 1, 16, 16))
    exact[..., 0, 0] = 0.5
    assert verdict(exact, np.where(exact < 0, 1.2 * exact, exact), task="depth").name == "failed"
    assert verdict(exact, noisy(rng, exact), task="depth").passed


def test_the_weights_of_an_attention_are_no_mask(rng):
    """Their largest is a close call, on which nothing hangs. Their values are what is used."""
    signature = "(float[1,2,24,24] s, float[1,2,24,8] v) => (float[1,2,24,8] hidden, float[1,2,24,24] weights)"
    model = graph(signature, "{ weights = Softmax(s) hidden = MatMul(weights, v) }")
    scores, values = rng.normal(size=(40, 2, 24, 24)), rng.normal(size=(40, 2, 24, 8))
    exact, good, bad = (
        {"hidden": softmax(scores, -1) @ values, "weights": softmax(each, -1)}
        for each in (scores, noisy(rng, scores, 0.2), 3 * scores)
    )
    found = verdict(exact, good, model=model)
    assert found.passed and {each.reading.name for each in found.judged} == {"regression"}
    assert verdict(exact, bad, model=model).name == "failed"
    # With no graph to go by, neither reading may decide alone.
    assert verdict(exact, good).name == verdict(exact, bad).name == "inconclusive"


def test_a_warped_picture_is_no_mask_even_where_its_colours_form_regions(rng):
    signature = "(float[1,3,32,32] x, float[1,32,32,2] grid) => (float[1,3,32,32] y)"
    exact = rng.normal(0, 0.01, (40, 3, 4, 4)).repeat(8, 2).repeat(8, 3) + np.linspace(-1, 1, 32)
    good, bad = noisy(rng, exact, 0.01), noisy(rng, exact, 0.2)
    model = graph(signature, "{ y = GridSample(x, grid) }")
    assert verdict(exact, good).name == "inconclusive" and verdict(exact, good, model=model).passed
    assert verdict(exact, bad, model=model).name == "failed"


def is_near(expected, actual):
    return np.allclose(expected["y"], actual["y"])


def nearness(expected, actual):
    return float(is_near(expected, actual))


def nearly_one(expected, actual):
    return 1 - abs(expected["y"][0, 0]) / 1000


@pytest.mark.parametrize(
    ("function", "too_few", "enough"), [("is_near", 20, 60), ("nearness", 15, 16), ("nearly_one", 4, 5)]
)
def test_a_metric_of_a_projects_own_needs_frames(rng, function, too_few, enough):
    for frames, outcome in (2, "inconclusive"), (too_few, "inconclusive"), (enough, "passed"):
        outputs = feeds(rng.normal(size=(frames, 4)))
        metric = Metric(f"{__name__}:{function}", 0.95, settle(outputs[:16]), Thresholds())
        for feed in outputs:
            metric.add(feed, feed, None, "frame")
        assert verdict_of(metric.score_of(list(range(frames))).figures[0]) == outcome


class Nearness(Task):
    def decode(self, outputs):
        return outputs

    def compare(self, expected, actual, label):
        return nearness(expected, actual)

    def score(self, evidence):
        return Score([Figure("near", "the nearness", evidence.jackknife(np.mean), 0.95)])


@pytest.mark.parametrize(("frames", "outcome"), [(2, "inconclusive"), (20, "passed")])
def test_a_task_of_a_projects_own_needs_frames(rng, frames, outcome):
    outputs = feeds(rng.normal(size=(frames, 4)))
    settled = settle(outputs[:16])
    comparison = Comparison(settled, Thresholds(), own=own_task(f"{__name__}:Nearness", settled, Thresholds(), []))
    for feed in outputs:
        comparison.add(feed, feed)
    assert comparison.verdict().name == outcome
