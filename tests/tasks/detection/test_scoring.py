"""mAP, agreement with the float model, and drawing."""

import re
import shlex
from functools import partial

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from edgeship.errors import UserError
from edgeship.evaluate.verdict import TaskReading
from edgeship.frames.classes import Classes, class_names
from edgeship.frames.geometry import Geometry
from edgeship.frames.truth import Boxes, Truth
from edgeship.tasks.base import Label
from edgeship.tasks.detection.agreement import count_agreed
from edgeship.tasks.detection.boxes import Detections
from edgeship.tasks.detection.names import detector_names, names_in_place
from edgeship.tasks.detection.precision import average_precision
from edgeship.tasks.evidence import Evidence
from support import detectors as d

A, B, C = [0, 0, 20, 20], [30, 30, 50, 60], [60, 5, 90, 25]


def found(*rows):
    """Each row is a box, a score and a class."""
    corners, scores, classes = zip(*rows) if rows else ((), (), ())
    return Detections(np.float32(corners).reshape(-1, 4), np.float32(scores), np.int64(classes))


def truth(*rows, crowd=()):
    corners, classes = zip(*rows) if rows else ((), ())
    return Boxes(np.float32(corners).reshape(-1, 4), np.int64(classes), np.isin(range(len(rows)), crowd))


def score(task, frames):
    tallies = [task.compare(*frame) for frame in frames]
    result = task.score(Evidence(tallies, range(len(tallies))))
    return {figure.name: figure for figure in result.figures}, result.metrics


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return d.task(tmp_path_factory.mktemp("detector"), d.yolox)


@pytest.mark.parametrize(
    ("labels", "boxes", "expected"),
    [
        (truth((A, 0)), found((A, 0.9, 0)), 1),
        (truth((A, 0)), found((A, 0.9, 1)), 0),
        (truth((A, 0)), found(), 0),
        (truth((A, 0)), found((B, 0.9, 0), (A, 0.8, 0)), 0.5),
        (truth((A, 0)), found(([0, 0, 20, 14.4], 0.9, 0)), 0.5),  # an IoU of 0.72 meets five of the ten thresholds
        (truth((A, 0), (B, 0)), found((A, 0.9, 0)), 51 / 101),
        (truth((A, 0), (B, 1)), found((A, 0.9, 0)), 0.5),
        (truth((A, 0), (B, 0), crowd=[1]), found((B, 0.9, 0), (A, 0.8, 0)), 1),
    ],
)
def test_map_is_cocos(labels, boxes, expected):
    assert average_precision([labels, truth()], [boxes, found()]).map == pytest.approx(expected)


@pytest.mark.parametrize(("rare", "expected"), [(1, 30 / 31), (30, 0.5)])
def test_a_rare_class_counts_in_full_once_it_is_well_sampled(rare, expected):
    precision = average_precision(
        [truth((A, 0))] * 50 + [truth((A, 1))] * rare, [found((A, 0.9, 0))] * 50 + [found()] * rare
    )
    assert precision == pytest.approx((0.5, expected))


@pytest.mark.parametrize(
    ("ours", "expected"),
    [
        (found((B, 0.82, 1), (A, 0.8, 0)), (4, 4)),  # in another order
        (found((A, 0.85, 0)), (2, 3)),
        (found((A, 0.85, 0), (B, 0.8, 2)), (2, 4)),
        (found((A, 0.85, 0), (C, 0.8, 1)), (2, 4)),
        (found((A, 0.85, 0), (B, 0.3, 1)), (2, 4)),
        (found((A, 0.85, 0), (A, 0.85, 0), (B, 0.8, 1)), (4, 5)),  # one box is no partner for two
        (found((A, 0.85, 0), (B, 0.8, 1), (C, 0.1, 1)), (4, 4)),
        (found(), (0, 2)),
    ],
)
def test_boxes_agree_as_sets(ours, expected):
    assert count_agreed(found((A, 0.85, 0), (B, 0.8, 1)), ours, 0.001, 100) == expected


def test_a_score_that_just_crosses_a_threshold_changes_nothing():
    assert count_agreed(found((A, 0.26, 0)), found((A, 0.24, 0)), 0.001, 100) == (1, 1)
    assert count_agreed(found((A, 0.51, 0)), found(), 0.5, 100) == (0, 0)
    assert count_agreed(found((A, 0.9, 0), (B, 0.5, 0)), found((A, 0.9, 0), (C, 0.5, 0)), 0, 2) == (2, 2)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 2**32 - 1), st.integers(0, 30))
def test_a_model_agrees_with_itself_even_in_boxes_that_are_inside_out(seed, count):
    rng = np.random.default_rng(seed)
    boxes = Detections(rng.uniform(0, 99, (count, 4)), np.sort(rng.random(count))[::-1], rng.integers(0, 3, count))
    assert count_agreed(boxes, boxes, 0.001, 100) == (2 * len(boxes.confident().scores),) * 2


def test_labels_are_met_in_the_pictures_own_pixels(task):
    label = Label(Truth(boxes=truth(([0, 0, 40, 40], 1))), Geometry((192, 40), (96, 64), (0.5, 0.5), (0, 22)))
    right, wrong = found(([-9, 22, 20, 50], 0.9, 1)), found((B, 0.9, 1))  # the first sticks out into the padding
    figures, metrics = score(task, [(right, right, label)] * 30 + [(right, wrong, label)] * 30)
    assert metrics == pytest.approx({"map_float": 1, "map": 51 / 101, "box_agreement": 0.5})
    assert figures["retained"].interval.high < figures["retained"].least
    assert figures["box_agreement"].interval.value == 0.5


def test_a_few_equal_boxes_settle_nothing_and_many_do(task):
    frame = found((A, 0.9, 0)), found((A, 0.9, 0)), None
    few, many = (score(task, [frame] * count)[0]["box_agreement"] for count in (3, 60))
    assert few.interval.low < few.least < many.interval.low


def test_frames_without_boxes_show_nothing(task):
    assert score(task, [(found((A, 0.01, 0)), found(), None)] * 50) == ({}, {})


def test_a_float_model_that_misses_its_labels_is_blamed(task):
    figures, _ = score(task, [(found((A, 0.9, 0)), found((A, 0.9, 0)), Label(Truth(boxes=truth((A, 1)))))] * 20)
    assert figures["map_float"].interval.high < figures["map_float"].least
    assert "preprocessing" in figures["map_float"].remedy


def test_a_model_may_count_classes_by_cocos_ids(task):
    boxes = found((A, 0.9, 2))
    assert score(task, [(boxes, boxes, Label(Truth(boxes=truth((A, 1))), None, [1, 3]))])[1]["map"] > 0.99


def test_a_class_that_the_model_lacks_is_an_error(task):
    with pytest.raises(UserError, match="class 3, and the model only has classes 0 to 2"):
        task.compare(found(), found(), Label(Truth(boxes=truth((A, 3)))))


@pytest.mark.parametrize("family", [d.yolov5_maps, d.ssd_maps])
def test_labels_need_anchors_and_the_remedy_works(tmp_path, family):
    frame = found(), found(), Label(Truth(boxes=truth((A, 0))))
    with pytest.raises(UserError, match="anchors") as error:
        d.task(tmp_path, family).compare(*frame)
    offered = (word.split("=") for word in shlex.split(re.search("'?task\\..*", error.value.remedy)[0]))
    settings = {key.removeprefix("task."): yaml.safe_load(value) for key, value in offered}
    assert d.task(tmp_path, family, **settings).compare(*frame).labelled


@pytest.mark.parametrize("family", [d.yolox, d.detr, d.rows])
def test_nan_is_no_box(tmp_path, family):
    task = d.task(tmp_path, family)
    outputs = {name: np.full(sizes, np.nan) for name, sizes in task.layout["shapes"].items()}
    assert not len(task.decode(outputs).scores)


def test_confident_boxes_are_drawn_where_they_are(task):
    boxes = found((B, 0.9, 1), (C, 0.1, 0))
    drawn = task.draw(boxes, boxes, Image.new("L", (2 * d.WIDTH, 2 * d.HEIGHT)))
    left, top, _, bottom = drawn.getbbox()
    assert (left, top, bottom) == (60, 60, 121)
    assert task.describe(boxes) == [("class 1", pytest.approx(0.9))]


@pytest.mark.parametrize(("names", "count"), [("abc", 3), ("-abc", 4)])
def test_the_names_may_include_the_background(tmp_path, names, count):
    task = d.task(tmp_path, d.ssd)
    task.class_names = list(names)
    assert (task.class_count({}), task.class_name(d.CLASS)) == (count, "c")


@pytest.mark.parametrize(("classes", "index"), [(90, 89), (91, 90)])
def test_a_model_that_counts_by_id_has_the_same_names_in_the_report_and_the_bundle(tmp_path, classes, index):
    Classes(["person", "toothbrush"], "The labels", [1, 90]).write(tmp_path)
    task, listed = d.task(tmp_path, d.ssd), partial(class_names, tmp_path)
    task.layout["classes"] = classes
    task.class_names = names_in_place({"heads": [task.head]}, listed)
    assert task.class_names == detector_names(task.layout, listed)
    assert (task.class_name(index), task.class_name(5)) == ("toothbrush", "class 5")


@pytest.mark.parametrize(("names", "labelled_as"), [("abc", 2), ("-abc", 3)])
def test_labels_count_as_the_names_do(tmp_path, names, labelled_as):
    task, boxes = d.task(tmp_path, d.ssd), found((A, 0.9, 2))
    task.class_names = list(names)
    assert score(task, [(boxes, boxes, Label(Truth(boxes=truth((A, labelled_as)))))])[1]["map"] > 0.99


def test_a_model_may_leave_class_0_unused_where_the_ids_begin_at_1(task):
    boxes = found((A, 0.9, 2))
    assert score(task, [(boxes, boxes, Label(Truth(boxes=truth((A, 1))), None, [1, 2]))])[1]["map"] > 0.99


@pytest.mark.parametrize(("kind", "lost"), [(0, "changes_followed"), (1, "class_agreement")])
def test_what_moves_among_parked_boxes_counts(task, kind, lost):
    parked = [([30 * place, 50, 30 * place + 20, 70], 0.9, 0) for place in range(12)]
    for sees in True, False:
        reading = TaskReading(task, "detection", ())
        for frame in range(40):
            passer = ([15 * frame, 0, 15 * frame + 20, 20], 0.8, kind)
            reading.add(found(*parked, passer), found(*parked, *[passer] * sees), None)
        verdicts = {check["measure"]: check["verdict"] for check in reading.judged(range(40)).checks}
        assert verdicts["box_agreement"] == "passed" and verdicts.get(lost) == (None if sees else "failed")


@pytest.mark.parametrize(("frames", "gated"), [(20, True), (100, False)])
def test_the_map_decides_alone_given_enough_frames(task, frames, gated):
    label = Label(Truth(boxes=truth((A, 0), (B, 0), (C, 1))))
    exact, ours = (found((A, 0.9, 0), (B, 0.9, 0), (C, last, 1)) for last in (0.9, 0.6))
    figures, metrics = score(task, [(exact, ours, label)] * frames)
    assert figures["retained"].interval.low == 1 and metrics["box_agreement"] == pytest.approx(2 / 3)
    assert ("box_agreement" in figures) == gated and "class_agreement" not in figures
