"""Detection: mAP against labels, and agreement with the float model's boxes."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnxruntime
from PIL import Image

from edgeship.errors import UserError
from edgeship.frames.frameset import Feed
from edgeship.frames.truth import Boxes
from edgeship.graph.runtime import session
from edgeship.pasting import shell_override
from edgeship.results.detector import Layout
from edgeship.tasks.base import Change, Figure, Label, Score, Task, narrowed
from edgeship.tasks.detection.agreement import count_agreed, found_by_class, new_boxes_found
from edgeship.tasks.detection.boxes import Detections
from edgeship.tasks.detection.decoder import BOXES, CLASSES, SCORES, decoder
from edgeship.tasks.detection.drawing import draw_boxes
from edgeship.tasks.detection.precision import Precision, average_precision
from edgeship.tasks.evidence import Evidence
from edgeship.tasks.minorities import ByClass, lost_class

CHANCE_MAP = 0.02  # any trained detector has more
NEAR_CHANCE = (
    "Check the preprocessing (preprocess=yolo, and its channels and divisor), that the labels number their classes in "
    "the model's order, and task.format and task.boxes."
)
COCO_IDS = (90, 91)  # the classes of a model that numbers COCO's by their ids, without or with a class 0
COST_OF_CHANGES = 1 / 3  # in mAP, as benchmarks/gate_threshold.py finds it
DESCRIBED = 5  # boxes


@dataclass(frozen=True)
class LabelledBoxes:
    """A frame's labels and both models' boxes, in the picture's own pixels."""

    truth: Boxes
    expected: Detections
    actual: Detections


@dataclass(frozen=True)
class Tally:
    agreed: int
    counted: int
    by_class: ByClass
    labelled: LabelledBoxes | None


class Detection(Task[Detections, Tally]):
    labels = ("boxes",)

    @property
    def layout(self) -> Layout:
        return self.head["layout"]

    @cached_property
    def _decoder(self) -> onnxruntime.InferenceSession:
        return session(decoder(self.layout), optimise=True, threads=1)

    def decode(self, outputs: Feed) -> Detections:
        shapes = self.layout["shapes"]
        feed = {name: np.asarray(outputs[name], np.float32).reshape(sizes) for name, sizes in shapes.items()}
        corners, scores, classes = self._decoder.run([BOXES, SCORES, CLASSES], feed)
        return Detections(corners, scores, classes).only(np.isfinite(corners).all(axis=1) & np.isfinite(scores))

    def compare(self, expected: Detections, actual: Detections, label: Label | None) -> Tally:
        nms = self.layout["nms"]
        if self.layout["labels"]:
            limits = 0.0, int(np.prod(self.layout["shapes"][self.layout["boxes"][0]["output"]][:-1]))
        else:
            limits = (nms["min_score"], nms["max_per_class"]) if nms else (0.0, len(expected.scores) or 1)
        counts = *count_agreed(expected, actual, *limits), found_by_class(expected, actual)
        if label is None or label.truth.boxes is None:
            return Tally(*counts, None)
        if self.layout["anchors_assumed"]:
            raise self._anchors_needed()
        truth = self._numbered_as_the_model(label.truth.boxes, label.category_ids)
        return Tally(*counts, LabelledBoxes(truth, _in_picture(expected, label), _in_picture(actual, label)))

    def change(self, expected: Sequence[Detections], actual: Sequence[Detections]) -> Change | None:
        return new_boxes_found(expected[0], expected[1], actual[1])

    def score(self, evidence: Evidence[Tally]) -> Score:
        labelled = evidence.where(lambda tally: tally.labelled is not None)
        has_objects = any(tally.labelled and len(tally.labelled.truth.classes) for tally in labelled.tallies)
        score = self._against_labels(labelled) if has_objects else Score([])
        if not any(tally.counted for tally in evidence.tallies):
            return score
        figures, agreement = list(score.figures), self._agreement(evidence)
        has_map = bool(figures) and figures[0].name == "retained"
        if has_map:
            interval = narrowed(figures[0].interval, agreement.interval, COST_OF_CHANGES)
            figures[0] = replace(figures[0], interval=interval)
        # The mAP decides alone once there are frames for it. That of a few can be kept by luck.
        if not has_map or labelled.independent < self.limits.enough_frames:
            figures.append(agreement)
        figures += lost_class(evidence, [tally.by_class for tally in evidence.tallies], self.class_name)
        return Score(figures, score.metrics | {agreement.name: agreement.interval.value})

    def _against_labels(self, evidence: Evidence[Tally]) -> Score:
        known: dict[tuple[int, ...], Precision] = {}  # both figures leave out the same frames

        def of_float(tallies: Sequence[Tally]) -> Precision:
            key = tuple(map(id, tallies))
            if key not in known:
                known[key] = _precision(tallies, ours=False)
            return known[key]

        def kept(tallies: Sequence[Tally]) -> float:
            baseline = of_float(tallies).steady
            return _precision(tallies, ours=True).steady / baseline if baseline else math.nan

        ours = _precision(evidence.tallies, ours=True).map
        baseline = evidence.jackknife(lambda tallies: of_float(tallies).map).within(0, 1)
        figures = [Figure("map_float", "the float model's mAP", baseline, CHANCE_MAP, remedy=NEAR_CHANCE)]
        if baseline.value >= CHANCE_MAP:
            title, least = "the share of the float model's average precision that is kept", self.limits.min_retained
            retained = Figure("retained", title, evidence.jackknife(kept), least, ours=ours, float_model=baseline.value)
            figures.insert(0, retained)
        return Score(figures, {"map": ours, "map_float": baseline.value})

    def _agreement(self, evidence: Evidence[Tally]) -> Figure:
        telling = evidence.where(lambda tally: tally.counted > 0)
        agreed, counted = np.array([(tally.agreed, tally.counted) for tally in telling.tallies]).T
        interval = telling.ratio(agreed, counted)
        # A few boxes that all agree have no spread, yet prove little. Each is counted once by either model.
        boxes = range(max(round(counted.sum() / 2 * telling.independent / len(counted)), 1))
        by_box = Evidence(boxes, boxes, evidence.risk).share(interval.value)
        interval = interval._replace(low=min(interval.low, by_box.low), high=max(interval.high, by_box.high))
        title = "the share of confident boxes that both models find"
        return Figure("box_agreement", title, interval.within(0, 1), self.limits.min_box_agreement)

    def _numbered_as_the_model(self, truth: Boxes, category_ids: list[int]) -> Boxes:
        """Some models count COCO's 80 classes by their ids, which go up to 90; they may or may not have a class 0."""
        classes, numbers = self.layout["classes"], truth.classes
        if classes and category_ids and len(category_ids) < classes and classes - max(category_ids) in (0, 1):
            numbers = np.array(category_ids)[numbers] - (classes == max(category_ids))
        elif self._names_the_background and self.layout["background"] == "first":
            numbers = numbers - 1  # labels count as the names do, and the decoder leaves the background out
        if numbers.min(initial=0) < 0:
            raise UserError(
                "The labels have boxes of class 0, which is the model's background",
                "If the labels do not count the background, leave it out of the class names too.",
            )
        if classes and len(numbers) and numbers.max() >= classes:
            raise UserError(
                f"The labels have class {numbers.max()}, and the model only has classes 0 to {classes - 1}",
                "Give labels that number the classes as the model does, or leave evaluate.labels unset.",
            )
        return Boxes(truth.corners, numbers, truth.crowd)

    def _anchors_needed(self) -> UserError:
        levels = sorted(self.layout["levels"], key=lambda level: level["stride"])
        anchors = [[round(side) for anchor in level["anchors"] for side in anchor] for level in levels]
        setting = shell_override("task.anchors", json.dumps(anchors, separators=(",", ":")))
        example = "The form is 'task.variances=[0.1,0.2]'"
        if (name := self.layout["format"]) != "ssd":
            example = f"Darknet's YOLOv3 and YOLOv4 are of the format yolov3. The usual settings are task.format={name}"
        return UserError(
            "The model ends before its anchors are applied, so its boxes cannot be compared with the labels",
            f"Give the widths and heights that it was trained with, in pixels, for each level. {example} {setting}",
        )

    def class_count(self, outputs: Feed) -> int | None:
        classes = self.layout["classes"]
        if classes is None or self._counts_by_id:
            return None
        return classes + self._names_the_background

    def class_name(self, index: int) -> str:
        if len(self.class_names) < (self.layout["classes"] or 0):  # it counts by ids, which the names lack
            return f"class {index}"
        return super().class_name(index + (self._names_the_background and self.layout["background"] == "first"))

    @property
    def _counts_by_id(self) -> bool:
        """Whether the names, which lack the unused ids, are in other places than the model's classes."""
        return self.layout["classes"] in COCO_IDS and len(self.class_names) < min(COCO_IDS)

    @property
    def _names_the_background(self) -> bool:
        return self.layout["background"] is not None and len(self.class_names) - 1 == self.layout["classes"]

    def badness(self, tally: Tally) -> float:
        return (tally.counted - tally.agreed) / (tally.counted + 1)

    def difference(self, tally: Tally) -> str:
        lone = tally.counted - tally.agreed
        return f"Boxes with no close match in the other model's: {lone} of the {tally.counted} that the two found."

    def describe(self, answer: Detections) -> list[tuple[str, float]]:
        found = answer.confident()
        pairs = zip(found.classes[:DESCRIBED].tolist(), found.scores.tolist())
        return [(self.class_name(index), score) for index, score in pairs]

    def draw(self, answer: Detections, reference: Detections, picture: Image.Image | None) -> Image.Image | None:
        if picture is None:
            return None
        zoom = np.tile(np.divide(picture.size, self.layout["size"]), 2)
        found = answer.confident()
        return draw_boxes(picture, Detections(found.corners * zoom, found.scores, found.classes), self.class_name)


def _in_picture(found: Detections, label: Label) -> Detections:
    if label.geometry is None:
        return found
    return Detections(label.geometry.to_picture(found.corners).astype(np.float32), found.scores, found.classes)


def _precision(tallies: Sequence[Tally], ours: bool) -> Precision:
    frames = [tally.labelled for tally in tallies if tally.labelled]
    found = [frame.actual if ours else frame.expected for frame in frames]
    return average_precision([frame.truth for frame in frames], found)
