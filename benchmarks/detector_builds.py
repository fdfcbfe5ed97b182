"""Builds of detectors, and the boxes that they find in COCO's pictures, for gate_threshold.py."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from edgeship.frames import pictures
from edgeship.frames.geometry import Geometry
from edgeship.frames.settings import Preprocess
from edgeship.frames.truth import Boxes, Truth
from edgeship.frontends.importer import import_model
from edgeship.frontends.onnx.shapes import make_static
from edgeship.targets.onnxruntime.target import OnnxRuntime
from edgeship.tasks.base import Label
from edgeship.tasks.detection.boxes import Detections
from edgeship.tasks.detection.precision import average_precision
from edgeship.tasks.detection.recognise import recognise
from edgeship.tasks.detection.task import Detection
from edgeship.tasks.settings import Limits, TaskSettings
from gate_builds import QUANTISED, WEIGHTS_ONLY, Build, Builder, run

CALIBRATION = 24  # pictures; the other 232 are scored
KEYS = ("quantize.mixed=false", "quantize.round_decoding=true")  # rounded boxes are a fault that the gate has to see
BUILDS = [name for name in (*QUANTISED, *WEIGHTS_ONLY) if name != "minmax, powers of two"]


@dataclass(frozen=True)
class Detector:
    side: int
    preprocess: Preprocess
    cut: tuple[str, ...] = ()


YOLO = Preprocess(resize="letterbox", pad_value=114, channels="rgb", divisor=255)
YOLOX = Preprocess(resize="letterbox", pad_value=114, channels="bgr", divisor=1, pad_at="corner")
DETECTORS = {
    # Its decoding is written for 640 pixels, so at 320 it is cut before that.
    "yolov5n": Detector(320, YOLO, cut=tuple(f"/model.24/m.{level}/Conv_output_0" for level in range(3))),
    "yolox_nano": Detector(416, YOLOX),
}


def detector_builds(model: Path, coco: Path, keep: Path) -> Iterator[Build]:
    detector, files = DETECTORS[model.stem], sorted((coco / "images").glob("*/*.jpg"))
    calibration, scored = files[:CALIBRATION], files[CALIBRATION:]
    shape, file = [1, 3, detector.side, detector.side], keep / model.name
    static = make_static(model, shape, detector.cut)
    recipe = detector.preprocess.recipe(str(static.model.graph.inputs[0].name), shape)

    def frame(picture: Path) -> np.ndarray:
        return pictures.normalise(pictures.fit(pictures.decode(picture), recipe, picture.name), recipe)[None]

    ir.save(static.model, file)
    head = recognise(static.model, list(run(file, [frame(files[0])])), TaskSettings())
    ir.save(import_model(static, OnnxRuntime().profile()).model, file)
    task = Detection(head, Limits(), [])
    builder = Builder(
        model.stem, file, lambda: list(map(frame, calibration)), lambda: map(frame, scored), keep, task.decode, KEYS
    )
    labels = [_label(picture, coco, Geometry.of(pictures.decode(picture).size, recipe)) for picture in scored]
    expected = builder.answers("float")
    for name in BUILDS:
        actual = builder.answers(name)
        lost = 1 - _map(actual, labels) / _map(expected, labels)
        yield Build(model.stem, name, task, expected, actual, labels, lost, None)


def _map(answers: list[Detections], labels: list[Label]) -> float:
    found = [
        Detections(label.geometry.to_picture(each.corners), each.scores, each.classes)
        for each, label in zip(answers, labels)
    ]
    return average_precision([label.truth.boxes for label in labels], found).map


def _label(picture: Path, coco: Path, geometry: Geometry) -> Label:
    file = coco / "labels" / picture.parent.name / f"{picture.stem}.txt"
    rows = np.array(file.read_text().split() if file.exists() else [], float).reshape(-1, 5)
    centres, halves = rows[:, 1:3] * geometry.picture, rows[:, 3:] * geometry.picture / 2
    boxes = Boxes(np.hstack([centres - halves, centres + halves]), rows[:, 0].astype(int), np.zeros(len(rows), bool))
    return Label(Truth(boxes=boxes), geometry)
