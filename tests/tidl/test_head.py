"""TI's detection layer: the prototxt, and the tail that stands for the layer everywhere else."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from edgeship.errors import UserError
from edgeship.frontends.importer import ImportOptions, import_model
from edgeship.frontends.onnx.shapes import make_static
from edgeship.graph import runtime
from edgeship.results.task import TASK
from edgeship.targets.tidl.head.finishing import head_of
from edgeship.targets.tidl.head.priors import Priors, priors_of
from edgeship.targets.tidl.head.prototxt import prototxt
from edgeship.targets.tidl.head.tail import tail
from edgeship.targets.tidl.portable.agreement import box_error
from edgeship.targets.tidl.target import Tidl
from edgeship.tasks.detection.cutting import at_maps
from edgeship.tasks.detection.task import Detection
from edgeship.tasks.settings import Limits
from support import detectors, ti_tools
from support.detectors import ANCHORS, BOX, CLASS, NO, YES
from support.system import shell
from support.ti_heads import FAMILIES, PRIORS, head_job, ssd_with_tis_priors
from support.ti_stand_in.ti_detection import Head as TisHead


def decoded(work, outputs):
    return Detection(TASK.read(work.bundle.with_name("finished"))["heads"][0], Limits(), []).decode(outputs)


def refusal(folder, family, target=None, **task):
    target = target or Tidl("am68a", head=True)
    with pytest.raises(UserError) as raised:
        target.build(head_job(folder, family, target, **task))
    return str(raised.value)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_the_tail_gives_the_planted_box_in_every_model_that_is_written(tmp_path, family):
    work = head_job(tmp_path, family, target := Tidl("am68a", head=True), **FAMILIES[family])
    built = target.build(work)
    assert not any("changes this graph" in finding or "read its outputs" in finding for finding in built.findings)
    for path, slack in (("finished/float.onnx", 0.2), ("finished/quantized.onnx", 4), ("bundle/model/model.onnx", 4)):
        found = decoded(work, runtime.run(runtime.session(tmp_path / path), detectors.picture()))
        assert found.classes.tolist() == [CLASS] and found.scores[0] > 0.9
        np.testing.assert_allclose(found.corners[0], BOX, atol=slack)


@pytest.mark.parametrize(
    ("family", "kind"),
    [(detectors.yolov5, 6), (detectors.yolox, 6), (detectors.yolov8, 8), (ssd_with_tis_priors, 3)],
    ids=["yolov5", "yolox", "yolov8", "ssd"],
)
def test_tis_arithmetic_on_the_prototxt_gives_the_tails_boxes(tmp_path, family, kind):
    work = head_job(tmp_path, family, Tidl("am68a", head=True), **FAMILIES[family])
    head = head_of(TASK.read(work.quantized), 0.3)
    assert head.options()["object_detection:meta_arch_type"] == kind
    layout, rng = head.layout, np.random.default_rng(0)
    text = prototxt(layout, {name: name for name in layout["shapes"]}, head.task["heads"][0]["outputs"])
    rows = Detection(head.task["heads"][0], Limits(), [])
    for mean in (-9, -2.5, -1):  # from no box to more than fit
        maps = {name: rng.normal(mean, 1.2, sizes).astype(np.float32) for name, sizes in layout["shapes"].items()}
        ours = runtime.run(runtime.session(tail(layout)), maps)
        theirs = dict(zip(ours, TisHead(kind, text).detect(maps), strict=True))
        for name, values in ours.items():
            assert (values.shape, values.dtype) == (theirs[name].shape, theirs[name].dtype)
        expected, found = rows.decode(theirs), rows.decode(ours)
        np.testing.assert_array_equal(found.classes, expected.classes)
        np.testing.assert_allclose(found.scores, expected.scores, atol=1e-5)
        np.testing.assert_allclose(found.corners, expected.corners, atol=1e-2)
    assert len(found.scores) > 10


@given(
    sizes=st.lists(st.integers(8, 300), min_size=1, max_size=3),
    larger=st.booleans(),
    ratios=st.lists(st.sampled_from([2, 1 / 2, 3, 1 / 3]), unique=True),
)
def test_priors_that_ti_can_make_are_found_again(sizes, larger, ratios):
    anchors = Priors(sizes, [2 * size for size in sizes] if larger else [], ratios).anchors()
    np.testing.assert_allclose(priors_of(anchors).anchors(), anchors, rtol=0.01, atol=0.5)


def yolov3(g):
    """It is laid out as YOLOv5 is, but sizes its boxes in another way."""
    levels = []
    for raw, stride, anchors in zip(detectors.yolov5_five_axes(g), detectors.STRIDES, ANCHORS):
        centre, size, rest = g.op("Split", raw, [2, 2, 4], axis=4, outputs=3)
        centre = g.op("Mul", g.op("Add", g.op("Sigmoid", centre), detectors.cells(stride)), float(stride))
        size = g.op("Mul", g.op("Exp", g.op("Mul", size, 2.0)), np.float32(anchors).reshape(1, 3, 1, 1, 2))
        levels.append(g.op("Reshape", g.op("Concat", centre, size, g.op("Sigmoid", rest), axis=4), [1, -1, 8]))
    return [g.op("Concat", *levels, axis=1)]


@pytest.mark.parametrize(
    ("family", "task", "message"),
    [
        (yolov3, {"anchors": ANCHORS}, "No known decoding"),
        (ssd_with_tis_priors, {}, "task.anchors=[["),
        (ssd_with_tis_priors, {"anchors": [PRIORS[0], [2 * side for side in PRIORS[1]]]}, "Check task.anchors"),
        (detectors.ssd, {"anchors": ANCHORS}, "cannot make the priors"),
        (detectors.nanodet, {}, "laid out as nanodet"),
        (detectors.yolov8_maps, {"grid_offset": 0}, "measured from 0 of a cell"),
        (detectors.nms_across_classes, {}, "across classes"),
        (detectors.detr, {}, "ends in convolutions"),
        (detectors.yolov8, {"name": "classification"}, "the task is classification"),
    ],
)
def test_a_head_that_ti_would_decode_otherwise_is_refused(tmp_path, family, task, message):
    assert message in refusal(tmp_path, family, **task)


def test_a_class_that_the_model_leaves_out_is_not_brought_back(tmp_path):
    def without_the_first_class(g):
        found = [[0.0] * 64, (20 * np.eye(16)[[1, 1, 1, 2]]).ravel().tolist()], [detectors.NOTHING, [YES, NO, YES]]
        maps = [g.op("Concat", *(g.head(stride, *part) for part in found), axis=1) for stride in detectors.STRIDES]
        return [g.op("Mul", detectors.yolov8(g, maps)[0], np.float32([1, 1, 1, 1, 0, 1, 1]).reshape(1, 7, 1))]

    assert "No known decoding" in refusal(tmp_path, without_the_first_class)


def test_the_import_refuses_a_layer_on_arm(tmp_path):
    whole = make_static(detectors.write(tmp_path, detectors.yolox), None)
    cut, options = replace(whole, model=at_maps(whole.model)), ImportOptions(deny=["Concat"])
    assert import_model(cut, Tidl("am68a").profile(), options).failure is None
    failure = import_model(cut, Tidl("am68a", head=True).profile(), options).failure
    assert "with target.head has no CPU fallback" in str(failure)


def test_the_models_own_nms_is_kept(tmp_path):
    work = head_job(tmp_path, detectors.nms_on_all_rows, target := Tidl("tda4vm", head=True))
    target.build(work)
    text = (work.bundle / "model/model.prototxt").read_text()
    assert "nms_threshold: 0.45\n" in text and "confidence_threshold: 0.3\n" in text


def test_if_one_map_has_16_bits_all_have(tmp_path):
    work = head_job(tmp_path, detectors.yolov8, target := Tidl("am68a", head=True))
    last = json.loads((work.imported / "import.json").read_text())["graph"][-1]["name"]
    record = json.loads((work.quantized / "quantize.json").read_text()) | ti_tools.sixteen_bit([last])
    (work.quantized / "quantize.json").write_text(json.dumps(record))
    target.build(work)
    wide = ti_tools.plan(work)["options"]["advanced_options:output_feature_16bit_names_list"].split(",")
    assert set(wide) >= set(TisHead(8, (work.bundle / "model/model.prototxt").read_text()).maps)


@pytest.mark.parametrize(
    ("family", "order", "offset"), [(detectors.yolov5, [0, 1, 2, 3, 5, 4], 0), (ssd_with_tis_priors, [*range(6)], -1)]
)
def test_the_apps_are_told_the_columns_and_the_first_label(tmp_path, family, order, offset):
    work = head_job(tmp_path, family, target := Tidl("am68a", head=True), **FAMILIES[family])
    target.build(work)
    told = yaml.safe_load((work.bundle / "param.yaml").read_text())
    assert told["task_type"] == "detection"
    assert told["metric"]["label_offset_pred"] == {index - offset: index for index in range(detectors.CLASSES)}
    assert told["postprocess"]["formatter"]["src_indices"] == order
    assert told["postprocess"]["normalized_detections"] == (offset == -1)
    assert len(yaml.safe_load((work.bundle / "dataset.yaml").read_text())["categories"]) == detectors.CLASSES


def test_boxes_are_compared_in_any_order():
    rows = np.float32([[[[0, 0, 10, 10, 0.9, 1], [20, 20, 30, 30, 0.8, 2], [-1, -1, -1, -1, 0, -1]]]])
    assert box_error([rows], [rows[:, :, ::-1]]) == 0
    assert math.isclose(box_error([rows], [rows[:, :, [0, 2, 2]]]), 1 / 3)
    assert box_error([rows[:, :, 2:]], [rows[:, :, 2:]]) is None


@pytest.mark.slow
def test_a_compiler_that_leaves_the_tail_on_arm_has_failed(tmp_path):
    tools = ti_tools.stand_in(tmp_path, ignores_head=True, refuses=["NonMaxSuppression"])
    assert "did not put its detection layer" in refusal(tmp_path, detectors.yolox, Tidl("am68a", head=True, **tools))


@pytest.mark.slow
@pytest.mark.parametrize(("family", "zeros"), [(ssd_with_tis_priors, False), (detectors.yolov8, True)])
def test_finishing_elsewhere_checks_the_boxes(tmp_path, family, zeros):
    work = head_job(tmp_path, family, target := Tidl("am68a", head=True), **FAMILIES[family])
    ti_tools.sealed(target, work)
    tools = ti_tools.stand_in(tmp_path, zeros=zeros, refuses=["NonMaxSuppression"])
    command = tools["python"], "bundle/handover/compile.py", "--tools", tools["tools"]
    assert "standalone importer" in shell(tmp_path, *command, "--standalone", ok=False).stdout
    shell(tmp_path, *command, ok=not zeros)
    assert json.loads((work.bundle / "manifest.json").read_text())["status"] == ("prepared" if zeros else "compiled")
