"""Each family is recognised and decoded, and nothing else is taken for a detector."""

import json
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from edgeship.errors import UserError
from edgeship.graph import runtime
from edgeship.results.detector import FINISHED
from edgeship.tasks.detection.decoder import decoder
from edgeship.tasks.detection.probing import Probe
from edgeship.tasks.detection.task import Detection
from edgeship.tasks.settings import Limits
from support import detectors as d
from support.detectors import settle

FAMILIES = {
    "yolov5": [d.yolov5, d.yolov5_with_its_maps, d.yolov5_maps, d.yolov5_maps_channels_last, d.yolov5_five_axes],
    "yolov8": [d.yolov8, d.yolov8_transposed, d.yolov8_maps, d.yolov8_apart],
    "yolox": [d.yolox, d.yolox_decoded, d.yolox_maps, d.yolox_apart],
    "nanodet": [d.nanodet, d.nanodet_maps, d.nanodet_apart],
    "ssd": [d.ssd, d.ssd_rows_first, d.ssd_offsets, d.ssd_maps],
    "detr": [d.detr, d.detr_with_sigmoids],
    "rows": [d.rows, d.rows_apart],
}


def assert_finds_the_object(head, sample):
    found = Detection(json.loads(json.dumps(head)), Limits(), []).decode(sample).confident()
    assert found.classes.tolist() == [d.CLASS]
    assert found.scores[0] > 0.99
    np.testing.assert_allclose(found.corners[0], d.BOX, atol=0.01)


@pytest.mark.parametrize("stated", [False, True])
@pytest.mark.parametrize(("name", "family"), [(name, family) for name, all in FAMILIES.items() for family in all])
def test_each_family_is_recognised_and_decoded(tmp_path, name, family, stated):
    anchors = d.ANCHORS if name in ("yolov5", "ssd") else None
    stated = stated or family in FAMILIES["yolov5"][2:]  # whoever gives the anchors of bare maps is asked
    head, sample = settle(tmp_path, family, format=name if stated else None, anchors=anchors, variances=[0.1, 0.2])
    assert not head["layout"].get("form_assumed")
    assert head["layout"]["format"] == name
    assert head["outputs"] == list(sample)
    assert_finds_the_object(head, sample)
    onnx.checker.check_model(ir.to_proto(decoder(head["layout"])), full_check=True)


def test_a_cut_keeps_the_anchors_that_it_drops(tmp_path):
    whole, _ = settle(tmp_path, d.yolov5)
    heads = [level["tensors"][0] for level in whole["layout"]["levels"]]
    head, sample = settle(tmp_path, d.yolov5, heads[::-1])
    assert [level["stride"] for level in head["layout"]["levels"]] == [[16, 16], [8, 8]]
    assert not head["layout"]["anchors_assumed"]
    assert_finds_the_object(head, sample)


@pytest.mark.parametrize("family", [d.yolov5_maps, d.ssd_offsets])
def test_unknown_anchors_are_owned_up_to(tmp_path, family):
    head, _ = settle(tmp_path, family)
    assert head["layout"]["anchors_assumed"]
    assert "anchors are unknown" in head["reason"]


@pytest.mark.parametrize(
    ("family", "answer"),
    [
        (d.darknet_maps, {"format": "yolov3"}),
        (lambda g: [g.op("Sigmoid", each) for each in d.darknet_maps(g)], {"format": "yolov3"}),
        (partial(d.darknet_maps, scale=1.1), {"format": "yolov3", "centre_scales": [1.2, 1.1]}),
        (partial(d.ssd_maps, variances=(1, 1)), {"variances": [1, 1]}),
        (partial(d.ssd_maps, order=(1, 0, 3, 2)), {"variances": [0.1, 0.2], "boxes": "yxyx"}),
    ],
)
def test_a_coding_that_the_maps_do_not_show_is_asked_for(tmp_path, family, answer):
    with pytest.raises(UserError, match="ends before its decoding") as question:
        settle(tmp_path, family, anchors=d.ANCHORS)
    assert all(f"task.{key}=" in question.value.remedy for key in answer)
    assert_finds_the_object(*settle(tmp_path, family, anchors=d.ANCHORS, **answer))


@pytest.mark.parametrize("stated", [None, "rows"])
def test_rows_that_begin_with_y_are_known_by_how_they_move(tmp_path, stated):
    head, sample = settle(tmp_path, partial(d.rows, order=(1, 0, 3, 2)), format=stated)
    assert "task.boxes=yxyx" in head["reason"]
    assert_finds_the_object(head, sample)


def test_rows_that_move_in_no_known_way_are_owned_up_to(tmp_path):
    family = partial(d.rows, order=(0, 2, 1, 3))
    head, _ = settle(tmp_path, family)
    assert head["layout"]["form_assumed"] and "Set task.boxes" in head["reason"]
    assert not settle(tmp_path, family, boxes="xyxy")[0]["layout"].get("form_assumed")


def test_distances_are_not_decoded_as_yoloxs_offsets(tmp_path):
    def fcos(g):
        return [g.op("Relu", each) if place % 3 == 0 else each for place, each in enumerate(d.yolox_apart(g))]

    assert settle(tmp_path, fcos)[0]["layout"]["form_assumed"]


def bright_square(form, feed):
    """A detector that finds it exactly, and gives one row."""
    lines, columns = np.nonzero(feed["image"][0, 0])
    left, top, right, bottom = columns.min(), lines.min(), columns.max() + 1, lines.max() + 1
    sizes = right - left, bottom - top
    box = {
        "xyxy": (left, top, right, bottom),
        "yxyx": (top, left, bottom, right),
        "xywh": ((left + right) / 2, (top + bottom) / 2, *sizes),
        "ltwh": (left, top, *sizes),
    }[form]
    return np.float32([[[*box, 1, d.CLASS]] + [[0] * 6] * 9])


@pytest.mark.parametrize("form", FINISHED)
def test_each_form_of_finished_boxes_shows_itself(tmp_path, form):
    head, sample = settle(tmp_path, d.rows)
    feed = {"image": np.zeros((1, 3, d.HEIGHT, d.WIDTH), np.float32)}
    feed["image"][..., d.BOX[1] : d.BOX[3], d.BOX[0] : d.BOX[2]] = 1

    def model(feed):
        return dict.fromkeys(sample, bright_square(form, feed))

    head["layout"] = Probe(model, [feed], [model(feed)]).box_form(head["layout"])
    assert head["layout"]["coding"] == form
    assert_finds_the_object(head, model(feed))


def test_a_mirror_shows_from_where_in_its_cell_a_head_measures(tmp_path):
    layout = settle(tmp_path, d.nanodet_maps)[0]["layout"]
    run = partial(runtime.run, runtime.session(tmp_path / "detector.onnx"))
    feed = d.picture()
    feed["image"][0, 0, 16, 48:64] = 1
    assert Probe(run, [feed], [run(feed)]).grid_offset(layout | {"grid_offset": 0.0})["grid_offset"] == 0.5


def test_anchors_for_other_levels_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"has \[3\] anchors for each level, and the model has \[3, 3\]"):
        settle(tmp_path, d.yolov5_maps, anchors=d.ANCHORS[:1])


@pytest.mark.parametrize(
    ("family", "best_class_only", "across"),
    [(d.nms_on_all_rows, False, False), (d.nms_after_a_filter, True, False), (d.nms_across_classes, True, True)],
)
def test_a_model_is_cut_before_its_nms_and_keeps_its_thresholds(tmp_path, family, best_class_only, across):
    head, sample = settle(tmp_path, family)
    assert head["layout"]["nms"] == {"iou": 0.45, "min_score": 0.3, "max_per_class": 7, "across_classes": across}
    assert head["layout"]["best_class_only"] == best_class_only
    assert_finds_the_object(head, sample)


def test_layers_after_the_nms_are_never_cut_off_unasked(tmp_path):
    def second_stage(g):
        return [g.op("MatMul", d.nms_on_all_rows(g)[0], np.ones((4, 8)))]

    with pytest.raises(UserError, match="depends on the data"):
        settle(tmp_path, second_stage)


def test_the_stated_form_of_boxes_wins(tmp_path):
    head, sample = settle(tmp_path, d.rows, boxes="yxyx")
    assert Detection(head, Limits(), []).decode(sample).corners[0].round().tolist() == [8, 40, 56, 72]


def pyramid(channels):
    values = np.random.default_rng(0).normal(size=channels).tolist()
    return lambda g: [g.head(stride, values, values) for stride in d.STRIDES]


def with_keypoints(g):
    points = [g.op("Reshape", g.head(stride, [5.0] * 6, [9.0] * 6), [1, 6, -1]) for stride in d.STRIDES]
    return [g.op("Concat", d.yolov8(g)[0], g.op("Concat", *points, axis=2), axis=1)]


NO_DETECTORS = {
    "features like YOLOv5's maps": pyramid(24),
    "features like NanoDet's": pyramid(64),
    "a segmenter": lambda g: [g.op("Sigmoid", g.head(8, [d.NO] * 24, [d.NO] * 24))],
    "a segmenter at two sizes": lambda g: [g.head(stride, [d.NO] * 21, [d.NO] * 21) for stride in d.STRIDES],
    "a reader of text": lambda g: [g.op("Softmax", g.rows(g.head(16, [1.0] * 6, [2.0] * 6), 6))],
    "boxes with keypoints": with_keypoints,
    "boxes with masks": lambda g: [*d.yolov8(g), g.head(4, [0.0] * 8, [0.0] * 8)],
}


@pytest.mark.parametrize("family", NO_DETECTORS.values(), ids=NO_DETECTORS)
def test_other_models_are_not_judged_by_boxes_alone(tmp_path, family):
    assert settle(tmp_path, family)[0] is None


def test_a_stated_format_that_does_not_fit_says_what_it_needs(tmp_path):
    with pytest.raises(UserError, match=r"task.format=ssd needs boxes .* \[1, 7, 120\]"):
        settle(tmp_path, d.yolov8, format="ssd")


def test_a_stated_detector_of_two_layouts_asks_which(tmp_path):
    with pytest.raises(UserError, match=r"task.format=nanodet or task.format=yolov5"):
        settle(tmp_path, pyramid(36), name="detection")
