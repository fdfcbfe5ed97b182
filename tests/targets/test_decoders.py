"""The decoders that ship: against the gate's reading of the same outputs, and as TFLite files against ONNX."""

import json
import shutil

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from scipy import special

from edgeship.graph import runtime
from edgeship.targets.decoders import decoder_for
from edgeship.targets.tflite import runner
from edgeship.targets.tflite.target import TFLite
from edgeship.tasks.catalogue import task_for
from edgeship.tasks.settings import Limits
from support import detectors as d
from support.system import shell
from support.tflite_runtimes import python_with

DETECTORS = [
    *(d.yolov5, d.yolov5_maps, d.yolov8, d.yolov8_maps, d.yolox, d.nanodet, d.ssd_rows_first, d.ssd_offsets),
    *(d.darknet_maps, d.detr, d.rows, d.nms_on_all_rows, d.nms_after_a_filter, d.nms_across_classes),
]
# The task, its scores, its axis, and the output's shape.
OTHERS = [
    ("classification", "logits", 1, [1, 12]),
    ("classification", "softmax", 1, [1, 3, 1, 1]),
    ("classification", "sigmoid", 1, [1, 20]),
    ("classification", "logits", None, [1, 1]),
    ("classification", "sigmoid", None, [1]),
    ("classification", "indices", None, [1]),
    ("segmentation", "logits", 1, [1, 4, 6, 7]),
    ("segmentation", "softmax", 3, [1, 6, 7, 4]),
    ("segmentation", "logits", None, [1, 1, 6, 7]),
    ("segmentation", "sigmoid", None, [1, 6, 7]),
    ("segmentation", "indices", None, [1, 6, 7]),
]
MANIFEST = {"runtime": {"name": "litert"}, "decoder": {"native": "decoder.tflite"}}
ON_BOARD = """
import json, pathlib, runpy, sys
import numpy
for folder in sorted(path.parent for path in pathlib.Path().glob("*/decoder.tflite")):
    decode = runpy.run_path("runner.py")["load_decoder"](folder, json.loads(sys.argv[1]))
    for feed in sorted(folder.glob("feed-*")):
        numpy.savez(folder / feed.name.replace("feed", "got"), *decode(list(numpy.load(feed).values())))
"""


def other(task, scores, axis, shape):
    random = np.random.default_rng(0)
    logits = np.float32(random.normal(0, 3, (8, *shape)).round())  # with ties, as int8 has them
    forms = {"logits": logits, "sigmoid": special.expit(logits), "indices": abs(logits)}
    values = special.softmax(logits, axis + 1) if scores == "softmax" else forms[scores]
    return {"task": task, "outputs": ["y"], "scores": scores, "axis": axis}, shape, [[each] for each in values]


def detector(folder, family):
    """Crowds of boxes with tied scores, no box at all, and one box."""
    head, sample = d.settle(folder, family, format="yolov3" if family is d.darknet_maps else None)
    random, shapes = np.random.default_rng(0), head["layout"]["shapes"]
    one = [np.float32(sample[name]).reshape(shape) for name, shape in shapes.items()]
    # After a softmax, equal differences give scores that tie or not by the last bit.
    noise = random.uniform if head["layout"]["activation"] == "softmax" else random.integers
    crowds = [[np.float32(x + noise(0, 6, x.shape) * step) for x in one] for step in (0.13, 0.19, 1.7, 2.9)]
    return head, [], [*crowds, [np.full_like(x, -30) for x in one], one]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """For each folder with a decoder.tflite, the feeds and what the ONNX decoder makes of each."""
    root, made = tmp_path_factory.mktemp("decoders"), {}
    for number, case in enumerate([*DETECTORS, *OTHERS]):
        folder = root / f"{number}-{getattr(case, '__name__', 'other')}"
        folder.mkdir()
        head, shape, feeds = detector(folder, case) if callable(case) else other(*case)
        model, _ = decoder_for(head, shape)
        ir.save(model, folder / "decoder.onnx")
        TFLite("litert").native_decoder(model, folder)
        made[folder] = feeds, on_onnxruntime(model, feeds)
    return made


def on_onnxruntime(model, feeds):
    session, names = runtime.session(model), [value.name for value in model.graph.inputs]
    return [session.run(None, dict(zip(names, feed))) for feed in feeds]


def assert_same(got, expected, where):
    for ours, exact in zip(got, expected, strict=True):
        np.testing.assert_allclose(ours, exact, rtol=1e-4, atol=1e-3, err_msg=str(where))


@pytest.mark.parametrize("case", OTHERS, ids=str)
def test_labels_and_masks_are_those_that_the_gate_judged(case):
    head, shape, feeds = other(*case)
    gate, results = task_for(head, Limits(), []), on_onnxruntime(decoder_for(head, shape)[0], feeds)
    for [values], result in zip(feeds, results):
        answer = gate.decode({"y": values})
        if head["task"] == "segmentation":
            np.testing.assert_array_equal(result[0], answer.classes)
            continue
        scores, classes = result
        assert set(classes[scores > 0.5] if gate.multi_label else classes[:1]) == set(gate.chosen(answer))
        if head["scores"] != "indices":
            probabilities = special.softmax(answer[0]) if head["scores"] == "logits" else answer[0]
            np.testing.assert_allclose(scores, probabilities[classes], atol=1e-6)


def test_an_output_of_several_decisions_has_no_decoder():
    for task in "classification", "segmentation", "regression":
        assert decoder_for({"task": task, "outputs": ["y"], "scores": "logits", "axis": 2}, [1, 9, 4]) is None


def test_a_decoder_is_old_enough_for_tis_onnx_runtime_and_computes_nothing_in_vain(cases):
    for folder in cases:
        model = onnx.load(folder / "decoder.onnx")
        assert model.ir_version <= 8 and [each.version for each in model.opset_import] == [18]
        onnx.checker.check_model(model, full_check=True)
        read = {name for node in model.graph.node for name in node.input} | {each.name for each in model.graph.output}
        assert all(read & set(node.output) for node in model.graph.node)


def test_the_tflite_decoder_gives_what_the_onnx_one_gives(cases):
    counts = set()
    for folder, (feeds, expected) in cases.items():
        decode = runner.load_decoder(folder, MANIFEST)
        for feed, exact in zip(feeds, expected):
            assert_same(decode(feed), exact, folder.name)
            counts.add(len(exact[0]))
    assert {0, 100} <= counts


@pytest.mark.slow
@pytest.mark.xdist_group("tflite_runtime")
@pytest.mark.parametrize("release", ["2.7.0", "2.14.0"])
def test_it_does_so_on_tflite_runtime(release, cases):
    for folder, (feeds, _) in cases.items():
        for number, feed in enumerate(feeds):
            np.savez(folder / f"feed-{number}.npz", *feed)
    shutil.copy(runner.__file__, folder.parent)
    shell(folder.parent, python_with(release), "-c", ON_BOARD, json.dumps(MANIFEST))
    for folder, (_, expected) in cases.items():
        for number, exact in enumerate(expected):
            assert_same(np.load(folder / f"got-{number}.npz").values(), exact, folder.name)
