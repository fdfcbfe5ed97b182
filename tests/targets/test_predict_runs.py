"""`edgeship predict` after a whole run gives the boxes that the run's gate scored."""

import json
import runpy

import numpy as np
import pytest
from PIL import Image

from edgeship.frames.frameset import FrameSet
from edgeship.results.bundle import MANIFEST
from edgeship.targets.onnxruntime.target import OnnxRuntime
from edgeship.targets.tflite.target import TFLite
from edgeship.tasks.detection.boxes import Detections
from edgeship.tasks.detection.precision import average_precision
from edgeship.tasks.detection.task import Detection
from edgeship.tasks.settings import Limits
from support import detectors as d
from support.graphs import write
from support.project import Project

TARGETS = {"onnxruntime": OnnxRuntime("onnxruntime"), "litert": TFLite("litert")}


def as_detections(boxes):
    corners, scores, classes = (np.array([box[key] for box in boxes]) for key in ("box", "score", "class"))
    return Detections(corners.reshape(-1, 4), scores, classes.astype(int))


def assert_predicts_what_was_scored(project, pictures, out="out"):
    """Returns the number of confident boxes, their greatest distance from the gate's in pixels, and the mAP."""
    bundle, [heldout] = project / out / "bundle", (project / "data/store").glob("frames-*/heldout")
    manifest, frames = MANIFEST.read(bundle), FrameSet(heldout)
    files = [pictures / name for name in frames.names]
    printed = project.sh("edgeship", "predict", *files, f"out={out}", "--json")
    printed = json.JSONDecoder().raw_decode(printed, printed.index("[\n"))[0]
    gate, errors = Detection(manifest["task"]["heads"][0], Limits(), []), []
    for index, outputs in enumerate(TARGETS[manifest["target"]].run(bundle, frames)):
        scored, got = gate.decode(outputs).confident(), as_detections(printed[index]["boxes"])
        np.testing.assert_array_equal(got.classes, scored.classes)
        np.testing.assert_allclose(got.scores, scored.scores, atol=1e-6)
        errors += abs(got.corners - frames.geometry(index).to_picture(scored.corners)).max(axis=1).tolist()
    assert max(errors) < 0.01

    # With its faint boxes too, it has the mAP that the run reported.
    predict = runpy.run_path(str(bundle / "predict.py"))["load"](bundle, min_score=0)
    found = [as_detections(predict(Image.open(file))["boxes"]) for file in files]
    precision = average_precision([frames.truth(index).boxes for index in range(len(files))], found)
    assert 0.05 < precision.map == pytest.approx(project.summary(out)["evaluation"]["metrics"]["map"], abs=1e-4)
    return len(errors), max(errors), precision.map


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_it_gives_the_boxes_that_the_gate_scored(target, tmp_path):
    project, random = Project(tmp_path, filled=False), np.random.default_rng(0)
    for folder in "images", "labels":
        (project / folder).mkdir()
    for number in range(40):
        pixels = random.integers(0, 256, (d.HEIGHT - 8, d.WIDTH, 3), np.uint8)  # a letterbox pads its bottom
        x, y = 16 * random.integers(1, 5), 16 * random.integers(1, 2, endpoint=True)
        pixels[..., 0] //= 3
        pixels[y - 1 : y + 2, x - 1 : x + 2, 0] = 255
        zoom = random.uniform(1, 3)
        picture = Image.fromarray(pixels).resize((round(d.WIDTH * zoom), int((d.HEIGHT - 8) * zoom)))
        picture.save(project / f"images/{number}.jpg", quality=95, subsampling=0)
        top, bottom = y - 8, min(y + 40, d.HEIGHT - 8)
        box = np.divide([x + 8, (top + bottom) / 2, 32, bottom - top], [d.WIDTH, d.HEIGHT - 8] * 2)
        (project / f"labels/{number}.txt").write_text(" ".join(map(str, [d.CLASS, *box])))
    settings = ["preprocess=yolo", "preprocess.pad_at=corner", "quantize=fast", "evaluate.gate=false", "device=none"]
    sources = [f"model.path={d.write(tmp_path, d.yolox)}", "frames.path=images", "evaluate.labels=labels"]
    project.sh("edgeship", "run", *sources, *settings, f"target={target}")
    assert_predicts_what_was_scored(project, project / "images")


@pytest.mark.slow
@pytest.mark.parametrize("column", ["tags", "value_r,value_g,value_b", None])
def test_three_numbers_are_given_as_what_the_labels_show_them_to_be(tmp_path, column):
    """Each says whether one colour is bright. They look like the logits of one class among three."""
    project, random = Project(tmp_path, filled=False), np.random.default_rng(0)
    body = "a = GlobalAveragePool(x) b = Flatten(a) y = Gemm(b, w, c)"
    write(tmp_path, "(float[1,3,8,8] x) => (float[1,3] y)", body, w=np.eye(3) * 20.0, c=np.full(3, -8.0))
    rows = [f"path,{column}"]
    for number in range(120):
        bright = number >> np.arange(3) & 1
        pixels = np.uint8(random.integers(0, 60, (8, 8, 3)) + 150 * bright)
        Image.fromarray(pixels).save(project / f"{number}.png")
        tags, values = " ".join(map(str, np.flatnonzero(bright))), pixels.mean((0, 1)) / 255 * 20 - 8
        rows.append(f"{number}.png,{tags if column == 'tags' else ','.join(map(str, values))}")
    (project / "labels.csv").write_text("\n".join(rows))
    settings = ["model.path=source.onnx", f"frames.path={'labels.csv' if column else '.'}", "quantize=none"]
    project.run(*settings, "device=none")
    [found] = json.loads(project.sh("edgeship", "predict", "3.png", "--json"))
    assert ("labels" in found, "outputs" in found) == (column in ("tags", None), column != "tags")
    if column == "tags":
        assert [round(label["score"], 1) for label in found["labels"]] == [1, 1, 0]
