"""The tiny detectors that TI's detection layer can decode, each with what the user has to say of it."""

import math

import numpy as np

from edgeship.tasks.settings import TaskSettings
from support import detectors, ti_tools
from support.detectors import ANCHORS, FOUND, NO, NOTHING, STRIDES, YES

PRIORS = [[12, 12, 18, 18, 17, 8.5], [24, 24, 36, 36, 34, 17]]  # a square, a larger one, and the first at 2 to 1


def ssd_with_tis_priors(g):
    """Whole, and the second prior finds it."""
    offsets, empty = [0, 8 / 36 / 0.1, math.log(32 / 36) / 0.2, math.log(48 / 36) / 0.2], [YES, *NOTHING]
    boxes, scores = [], []
    for stride, priors in zip(STRIDES, PRIORS):
        rows = g.rows(g.head(stride, [0] * 12, [0] * 4 + offsets + [0] * 4), 4)
        points = np.repeat((detectors.cells(stride).reshape(-1, 2) + 0.5) * stride, 3, axis=0)
        sizes = np.resize(np.float32(priors), points.shape)
        centre = g.op("Add", g.op("Mul", g.part(rows, 0, 2, 2), sizes * 0.1), points)
        half = g.op("Mul", g.op("Exp", g.op("Mul", g.part(rows, 2, 4, 2), 0.2)), sizes / 2)
        boxes.append(g.op("Concat", g.op("Sub", centre, half), g.op("Add", centre, half), axis=2))
        scores.append(g.rows(g.head(stride, empty * 3, [*empty, NO, *FOUND, *empty]), 4))
    return [g.op("Softmax", g.op("Concat", *scores, axis=1)), g.op("Concat", *boxes, axis=1)]


FAMILIES = {
    detectors.yolov5: {},
    detectors.yolov5_with_its_maps: {},
    detectors.yolov5_maps: {"anchors": ANCHORS, "format": "yolov5"},
    detectors.yolox: {},
    detectors.yolox_apart: {},
    detectors.yolox_decoded: {},
    detectors.yolov8: {},
    detectors.yolov8_maps: {},
    detectors.nms_after_a_filter: {},
    ssd_with_tis_priors: {"anchors": PRIORS},
}


def head_job(folder, family, target, **task):
    folder.mkdir(parents=True, exist_ok=True)
    frames = [np.stack([detectors.picture()["image"]] * 2)]
    return ti_tools.job(folder, detectors.write(folder, family), target, frames=frames, task=TaskSettings(**task))
