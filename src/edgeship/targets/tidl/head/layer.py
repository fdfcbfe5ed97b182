"""What TI's detection layer can decode, and the layout of exactly what it computes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from edgeship.errors import UserError
from edgeship.results.detector import Layout, Level, Suppression
from edgeship.targets.tidl.head.priors import priors_of
from edgeship.tasks.detection.cutting import NO_HEAD
from edgeship.tasks.detection.decoder import MAX_DETECTIONS
from edgeship.tasks.detection.formats import YOLOV8_BINS

# The kernel packs a candidate's class, anchor and place into 8, 4 and 16 bits. Its rows may be padded.
MOST_CLASSES, MOST_ANCHORS, MOST_CELLS = 256, 16, 2**15
MOST_LEVELS = 11  # a layer has fewer than 24 inputs, and a level may need two


@dataclass(frozen=True)
class Family:
    """TI's names for one way of decoding."""

    meta_arch_type: int
    code_type: str
    grid_offset: float | None  # None if the prototxt can state it


FAMILIES = {
    "yolov5": Family(6, "CODE_TYPE_YOLO_V5", 0.0),
    "yolox": Family(6, "CODE_TYPE_YOLO_X", 0.0),
    "yolov8": Family(8, "CODE_TYPE_DIST2BBOX", 0.5),
    "ssd": Family(3, "CENTER_SIZE", None),
}


def as_decoded(layout: Layout, min_score: float) -> Layout:
    """The layout of a model's maps as TI's layer reads them. Raises UserError if that would give other boxes."""
    for obstacle in _obstacles(layout):
        raise UserError(f"TI's detection layer cannot decode this model: {obstacle}", NO_HEAD)
    assert layout["nms"] is not None
    nms: Suppression = {**layout["nms"], "min_score": max(min_score, layout["nms"]["min_score"])}
    nms["max_per_class"] = MAX_DETECTIONS
    levels = list(map(_with_tis_priors, layout["levels"])) if layout["format"] == "ssd" else layout["levels"]
    return {**layout, "levels": levels, "nms": nms, "best_class_only": False}


def score_columns(layout: Layout) -> int:
    """TI counts the background among the classes."""
    return layout["scores"][0]["stop"] - layout["scores"][0]["start"]


def _with_tis_priors(level: Level) -> Level:
    if priors := priors_of(level["anchors"]):
        return {**level, "anchors": priors.anchors()}
    raise UserError(
        f"TI's detection layer cannot make the priors {level['anchors']}. It makes a square, perhaps a larger square, "
        "and then the first one's area at each aspect ratio",
        NO_HEAD,
    )


def _obstacles(layout: Layout) -> Iterator[str]:
    name, levels, boxes = layout["format"], layout["levels"], layout["boxes"][0]
    if name not in FAMILIES:
        yield f"it is laid out as {name}, and the layer takes {', '.join(FAMILIES)}"
    if FAMILIES[name].grid_offset not in (None, layout["grid_offset"]):
        yield f"its boxes are measured from {layout['grid_offset']:g} of a cell, not {FAMILIES[name].grid_offset:g}"
    if name == "yolov8" and boxes["stop"] - boxes["start"] != 4 * YOLOV8_BINS:
        yield f"its distances are not in {YOLOV8_BINS} bins"
    if layout.get("y_first"):
        yield "its offsets begin with y"
    if layout["nms"] and layout["nms"]["across_classes"]:
        yield "its NMS suppresses across classes"
    if layout["activation"] == "none":
        yield "its last convolutions give no logits"
    for what, count, most in (
        ("classes", score_columns(layout), MOST_CLASSES),
        ("levels", len(levels), MOST_LEVELS),
        ("anchors in a cell", max(len(level["anchors"]) for level in levels), MOST_ANCHORS),
        ("cells in a level", max(math.prod(level["grid"]) for level in levels), MOST_CELLS),
    ):
        if count > most:
            yield f"it has {count} {what}, and the layer takes {most}"
    for level in levels if name != "ssd" else ():
        if [cells * stride for cells, stride in zip(level["grid"], level["stride"])] != layout["size"]:
            yield f"the stride {level['stride'][0]:g} does not divide the input's sides"
        if any(side <= 1 for anchor in level["anchors"] for side in anchor):
            yield "an anchor's side is one pixel or less, which the layer would read as a share of the input"
