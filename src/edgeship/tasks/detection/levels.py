"""The levels of a detector's head: each map's stride, anchors and last convolutions."""

import math
from collections.abc import Sequence

import numpy as np

from edgeship.errors import UserError
from edgeship.graph.ir.nodes import shape
from edgeship.results.detector import Level
from edgeship.tasks.detection.formats import Reading
from edgeship.tasks.detection.heads import Grid, Output
from edgeship.tasks.settings import TaskSettings

Anchors = list[list[float]]  # of one level: each a width and a height

# YOLOv3's and YOLOv5's for COCO, by stride. Training replaces them where they suit the data badly.
USUAL_ANCHORS = {8: [10, 13, 16, 30, 33, 23], 16: [30, 61, 62, 45, 59, 119], 32: [116, 90, 156, 198, 373, 326]}
STAND_IN_STRIDES = 3  # the side of an anchor that is not known


def levels_of(
    reading: Reading, outputs: Sequence[Output], size: list[int], settings: TaskSettings, noted: list[Anchors] | None
) -> tuple[list[Level], bool]:
    """The levels in the order of the rows, and whether their anchors had to be made up.

    `noted` are those that the source model applied. As the settings do, they go from the finest level to the coarsest.
    """
    by_name = {output.name: output for output in outputs}
    counts: dict[Grid, int] = {}  # of anchors in a cell
    for columns in reading.boxes:
        output = by_name[columns["output"]]
        for grid, layers in output.maps.items():
            counts[grid] = max(shape(layers[0])[1] // columns["width"], 1)
    needs_anchors = reading.coding in ("anchors", "darknet", "priors")
    finest_first = sorted(counts, key=math.prod, reverse=True)
    wanted = [counts[grid] for grid in finest_first]

    scales = settings.centre_scales or [1.0] * len(counts)
    if len(scales) != len(counts):
        cause = f"task.centre_scales has {len(scales)} numbers, and the model has {len(counts)} levels"
        raise UserError(cause, "Give one for each level, the finest first.")
    known: list[Anchors] = []
    if settings.anchors and needs_anchors:
        known = [np.reshape(level, (-1, 2)).astype(float).tolist() for level in settings.anchors]
        if list(map(len, known)) != wanted:
            raise UserError(
                f"task.anchors has {list(map(len, known))} anchors for each level, and the model has {wanted}",
                "Give a list for each level, the finest first, with each anchor's width and height in pixels.",
            )
    elif noted and reading.format == "yolov5" and list(map(len, noted)) == wanted:
        known = noted

    levels = []
    for grid, count in counts.items():
        stride = [_stride(side, cells, reading) for side, cells in zip(size, grid)]
        anchors = known[finest_first.index(grid)] if known else []
        if needs_anchors and not known:
            anchors = _stand_ins(reading, stride[0], count)
        tensors = dict.fromkeys(str(layer.name) for output in outputs for layer in output.maps.get(grid, []))
        levels.append(Level(grid=list(grid), stride=stride, anchors=anchors, tensors=list(tensors)))
        if reading.coding == "darknet":
            levels[-1]["centre_scale"] = float(scales[finest_first.index(grid)])
    return levels, needs_anchors and not known


def _stride(side: int, cells: int, reading: Reading) -> float:
    """A map that was halved with rounding up keeps its stride, except in SSD, which spreads its priors evenly."""
    halved = 2 ** math.ceil(math.log2(side / cells))
    return float(halved) if reading.format != "ssd" and math.ceil(side / halved) == cells else side / cells


def _stand_ins(reading: Reading, stride: float, count: int) -> Anchors:
    usual = USUAL_ANCHORS.get(round(stride), [])
    if reading.format != "ssd" and len(usual) == 2 * count:
        return np.reshape(usual, (-1, 2)).astype(float).tolist()
    return [[STAND_IN_STRIDES * stride] * 2] * count
