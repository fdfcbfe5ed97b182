"""Which columns of which outputs hold the boxes and the scores, for each family of detectors.

Each reader returns None if the outputs cannot be of its family. It goes by shapes and by the head's last layers.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edgeship.results.detector import Coding, Columns
from edgeship.tasks.detection.heads import Grid, Output, are_shares, sampled

YOLOV5_ANCHORS_PER_CELL = 3
YOLOV8_BINS = 16
NANODET_BINS = 8


@dataclass
class Reading:
    format: str
    coding: Coding | None  # None for finished boxes, whose values show their form
    boxes: list[Columns]
    scores: list[Columns]
    objectness: list[Columns] = field(default_factory=list)
    labels: list[Columns] = field(default_factory=list)


def read_rows(outputs: Sequence[Output]) -> Reading | None:
    """Finished rows: a box, a score and a class, in one output or in three."""
    if len(outputs) == 1 and outputs[0].sizes[1:] == [6]:
        boxes, *others = (outputs[0].columns(6, start, stop, inner=1) for start, stop in ((0, 4), (4, 5), (5, 6)))
    elif len(outputs) == 3:
        *lists, table = sorted(outputs, key=lambda output: math.prod(output.shape))
        if table.shape[-1] != 4 or any(math.prod(output.shape) * 4 != math.prod(table.shape) for output in lists):
            return None
        boxes, others = table.columns(4, inner=1), [output.columns(1, inner=1) for output in lists]
    else:
        return None
    for scores, labels in (others, others[::-1]):
        numbers = sampled(outputs, labels)
        if (numbers == np.round(numbers)).all() and are_shares(sampled(outputs, scores)):
            return Reading("rows", None, [boxes], [scores], labels=[labels])
    return None


def read_pair(outputs: Sequence[Output]) -> Reading | None:
    """Finished boxes in one output and their scores in another, as a whole SSD gives them, or any model before NMS."""
    if len(outputs) != 2:
        return None
    # Four classes look like boxes, so the output with more arithmetic behind it is tried first.
    likeliest = sorted(outputs, key=lambda output: (output.is_decoded, output.has("Sigmoid")), reverse=True)
    for boxes, scores in (likeliest, likeliest[::-1]):
        rows = math.prod(boxes.shape) // 4
        box_columns, score_columns = _as_rows(boxes, rows), _as_rows(scores, rows)
        if box_columns and score_columns and box_columns["width"] == 4:
            return Reading("ssd", None, [box_columns], [score_columns])
    return None


def _as_rows(output: Output, rows: int) -> Columns | None:
    sizes = [size for size in output.shape if size > 1]
    if rows < 2 or len(sizes) > 2 or rows not in sizes:
        return None
    return output.columns(math.prod(sizes) // rows, inner=1 if sizes[0] == rows else rows)


def read_detr(outputs: Sequence[Output]) -> Reading | None:
    """For each query, a centre and a size as shares of the picture, and the classes' scores."""
    reading = read_pair(outputs)
    if len(outputs) == 1 and len(outputs[0].sizes) == 2 and (width := outputs[0].sizes[1]) > 4:
        boxes, scores = outputs[0].columns(width, 0, 4, inner=1), outputs[0].columns(width, 4, inner=1)
        reading = Reading("detr", None, [boxes], [scores])
    if reading is None or not are_shares(sampled(outputs, reading.boxes[0])):
        return None
    return Reading("detr", "xywh", reading.boxes, reading.scores)


def read_whole_yolo(outputs: Sequence[Output], stated: str | None) -> Reading | None:
    """One table of finished boxes and scores. The head's last layers show whether it has a column of objectness."""
    if len(outputs) != 1 or len(outputs[0].sizes) != 2:
        return None
    output, channels = outputs[0], outputs[0].channels
    width = min(output.sizes)
    inner = 1 if output.sizes[1] == width else output.sizes[1]
    if stated in ("yolov5", "yolox", "yolov8"):
        name = stated
    elif channels == [output.depth]:
        name = "yolov5"
    elif sorted(channels) == sorted([4, 1, width - 5]):
        name = "yolox"
    elif len(channels) == 2 and width - 4 in channels:
        name = "yolov8"
    else:
        return None
    first_class = 4 if name == "yolov8" else 5
    if width <= first_class:
        return None
    boxes, objectness, scores = (output.columns(width, *span, inner) for span in ((0, 4), (4, 5), (first_class, width)))
    return Reading(name, None, [boxes], [scores], [] if name == "yolov8" else [objectness])


def read_maps(outputs: Sequence[Output], name: str, anchors: int | None) -> Reading | None:
    """A head before its decoding. Outputs that come from the same maps are read together."""
    groups: dict[tuple[Grid, ...], list[Output]] = {}
    for output in outputs:
        groups.setdefault(tuple(output.maps), []).append(output)
    grids = [grid for group in groups for grid in group]
    if () in groups or len(set(grids)) < len(grids):
        return None
    found = [MAP_READERS[name](group, anchors) for group in groups.values()]
    readings = [reading for reading in found if reading]
    if len(readings) < len(found) or len({_count(reading.scores[0]) for reading in readings}) > 1:
        return None
    whole = readings[0]
    for reading in readings[1:]:
        whole.boxes += reading.boxes
        whole.scores += reading.scores
        whole.objectness += reading.objectness
    return whole


def _count(columns: Columns) -> int:
    return columns["stop"] - columns["start"]


def _yolov5_map(group: list[Output], anchors: int | None) -> Reading | None:
    output = group[0]
    if len(group) > 1 or output.channels != [output.depth]:
        return None
    if output.inner == 1 and output.shape[-1] < output.depth:
        width = output.shape[-1]
    else:
        width = output.depth // (anchors or YOLOV5_ANCHORS_PER_CELL)
    if width < 6 or output.depth % width:
        return None
    return _box_object_classes("yolov5", "anchors", output, width)


def _yolov3_map(group: list[Output], anchors: int | None) -> Reading | None:
    """Its maps look just like YOLOv5's."""
    reading = _yolov5_map(group, anchors)
    return reading and replace(reading, format="yolov3", coding="darknet")


def _box_object_classes(name: str, coding: Coding, output: Output, width: int) -> Reading:
    boxes, objectness, scores = output.columns(width, 0, 4), output.columns(width, 4, 5), output.columns(width, 5)
    return Reading(name, coding, [boxes], [scores], [objectness])


def _yolox_map(group: list[Output], anchors: int | None) -> Reading | None:
    if len(group) == 1 and group[0].depth > 5 and group[0].channels in ([4, 1, group[0].depth - 5], [group[0].depth]):
        return _box_object_classes("yolox", "cells", group[0], group[0].depth)
    if len(group) != 3 or not all(output.depth for output in group):
        return None
    objectness, *others = sorted(group, key=lambda output: output.depth)
    boxes, scores = _boxes_first(others, 4)
    if (objectness.depth, boxes.depth) != (1, 4):
        return None
    return Reading("yolox", "cells", [boxes.columns(4)], [scores.columns(scores.depth)], [objectness.columns(1)])


def _boxes_first(pair: Sequence[Output], depth: int) -> list[Output]:
    """If both have the depth of boxes, the scores are the one that is a probability, or else the lower."""

    def rank(output: Output) -> tuple[bool, bool, float]:
        return output.depth != depth, output.has("Sigmoid"), -float(output.samples[0].mean())

    return sorted(pair, key=rank)


def _apart(name: str, group: list[Output], depths: Sequence[int]) -> Reading | None:
    """Distances in one output and scores in another."""
    for depth in depths if len(group) == 2 else ():
        boxes, scores = _boxes_first(group, depth)
        if boxes.depth == depth and scores.depth:
            return Reading(name, "distances", [boxes.columns(depth)], [scores.columns(scores.depth)])
    return None


def _yolov8_map(group: list[Output], anchors: int | None) -> Reading | None:
    output = group[0]
    if len(group) == 1 and len(output.channels) == 2 and output.channels[0] in (4 * YOLOV8_BINS, 4):
        split = output.depth - output.channels[1]  # 4 if the bins have been averaged already
        if split in (4 * YOLOV8_BINS, 4):
            boxes, scores = output.columns(output.depth, 0, split), output.columns(output.depth, split)
            return Reading("yolov8", "distances", [boxes], [scores])
    return _apart("yolov8", group, (4 * YOLOV8_BINS, 4))


def _nanodet_map(group: list[Output], anchors: int | None) -> Reading | None:
    output = group[0]
    if len(group) == 1 and (classes := output.depth - 4 * NANODET_BINS) > 0:
        boxes, scores = output.columns(output.depth, classes), output.columns(output.depth, 0, classes)
        return Reading("nanodet", "distances", [boxes], [scores])
    return _apart("nanodet", group, (4 * NANODET_BINS,))


def _ssd_map(group: list[Output], anchors: int | None) -> Reading | None:
    """Each cell has several priors, and each prior four offsets and its classes' scores."""
    if len(group) != 2 or any(len(layers) != 1 for output in group for layers in output.maps.values()):
        return None
    readings = []
    for boxes, scores in (group, group[::-1]):
        priors, spare = divmod(boxes.channels[0], 4)
        is_flat = len(boxes.sizes) == 2
        if not spare and scores.channels[0] % priors == 0 and (not is_flat or boxes.sizes[1] == 4):
            inner = 1 if is_flat else None
            offsets, classes = boxes.columns(4, inner=inner), scores.columns(scores.channels[0] // priors, inner=inner)
            readings.append(Reading("ssd", "priors", [offsets], [classes]))
    # Where both ways fit, the offsets are the numbers that are nearer to 0.
    return min(readings, key=lambda reading: abs(sampled(group, reading.boxes[0]).mean(axis=0)).max(), default=None)


MAP_READERS: dict[str, Callable[[list[Output], int | None], Reading | None]] = {
    "yolov8": _yolov8_map,
    "nanodet": _nanodet_map,
    "yolov5": _yolov5_map,
    "yolox": _yolox_map,
    "ssd": _ssd_map,
    "yolov3": _yolov3_map,
}
