"""Whether a model is a detector, and how its outputs are laid out.

The graph's structure proposes a family. The float model's outputs then show what is left open, such as whether scores
are probabilities already. Unless the user says that it is a detector, a head that is not decoded must also look like
one: it has several levels, and finds nothing in most places.
"""

import json
from collections.abc import Iterator, Sequence
from typing import cast

import onnx_ir as ir

from edgeship.errors import UserError
from edgeship.frames.frameset import Feed
from edgeship.frontends.detectors import ANCHORS_NOTE, NMS_NOTE, NmsNote
from edgeship.graph.ir.nodes import shape
from edgeship.results.detector import FINISHED, Coding, Layout, Suppression
from edgeship.results.task import Head
from edgeship.tasks.detection import formats, values
from edgeship.tasks.detection.formats import Reading
from edgeship.tasks.detection.heads import Output, are_shares, describe_outputs, sampled, side_axes
from edgeship.tasks.detection.levels import levels_of
from edgeship.tasks.detection.probing import Probe
from edgeship.tasks.settings import DETECTOR_FORMATS, TaskSettings

# As detectors are scored: nearly every candidate counts, and one of a low score costs little.
USUAL_NMS = Suppression(iou=0.6, min_score=0.001, max_per_class=100, across_classes=False)
USUAL_VARIANCES = [0.1, 0.2]
EXPECTED = {
    "yolov3": "maps with a box, objectness and classes for each anchor",
    "yolov5": "rows of a box, objectness and classes, or maps with those for each anchor",
    "yolov8": "columns of a box and classes, or maps of 64 distance bins and classes",
    "yolox": "rows or maps of a box, objectness and classes",
    "nanodet": "rows or maps of classes and 32 distance bins",
    "ssd": "boxes [1, N, 4] and scores [1, N, classes], or such a pair of maps for each level",
    "detr": "boxes [1, N, 4] between 0 and 1, and scores [1, N, classes]",
    "rows": "[1, N, 6] of a box, a score and a class, or those three apart",
}


def recognise(
    model: ir.Model, samples: Sequence[Feed], settings: TaskSettings, probe: Probe | None = None
) -> Head | None:
    """`samples` are the float model's outputs for a few frames. Raises UserError if a stated detector does not fit."""
    stated = settings.says_detector
    pictures = [shape(value) for value in model.graph.inputs if len(shape(value)) == 4]
    if not pictures:
        if stated:
            raise UserError("The task is detection, but no input of the model is a picture", "Set task=auto.")
        return None
    size = [pictures[0][axis] for axis in side_axes(pictures[0])]
    outputs = describe_outputs(model.graph, samples, pictures[0][0])
    notes = {key: json.loads(model.metadata_props.get(key, "null")) for key in (NMS_NOTE, ANCHORS_NOTE)}

    def head(layout: Layout) -> Head:
        _require_known_coding(layout, settings, squares=notes[ANCHORS_NOTE] is not None)
        return _head(_confirmed(layout, outputs, settings, probe), model, notes[NMS_NOTE] is not None)

    layouts = []
    for reading in _readings(outputs, settings, has_nms=notes[NMS_NOTE] is not None):
        layout = _layout(reading, outputs, size, settings, notes[NMS_NOTE], notes[ANCHORS_NOTE])
        if layout is None:
            continue
        if settings.format or notes[NMS_NOTE] or _is_convincing(layout, outputs):
            return head(layout)
        layouts.append(layout)
    if stated and len(layouts) == 1:
        return head(layouts[0])
    if stated:
        raise _unknown(outputs, settings.format, layouts)
    return None


def _readings(outputs: Sequence[Output], settings: TaskSettings, has_nms: bool) -> Iterator[Reading]:
    """Those that fit the graph, the likeliest first."""
    stated = settings.format
    from_maps = all(output.maps for output in outputs)
    is_decoded = any(output.is_decoded for output in outputs)
    candidates = []
    if stated == "rows" or all(output.has("TopK") for output in outputs):
        candidates.append(formats.read_rows(outputs))
    is_pyramid = len({grid for output in outputs for grid in output.maps}) > 1
    may_be_cut = from_maps and (is_pyramid or stated or settings.name == "detection")
    if may_be_cut and not is_decoded and not (has_nms and len(outputs) == 2):
        anchors = len(settings.anchors[0]) // 2 if settings.anchors else None
        names = [name for name in formats.MAP_READERS if name != "yolov3" or name == stated]
        candidates += [formats.read_maps(outputs, name, anchors) for name in names]
    if is_decoded or has_nms or (stated and not any(candidates)):
        candidates += [formats.read_whole_yolo(outputs, stated), formats.read_pair(outputs)]
    if stated == "detr" or not any(output.maps for output in outputs):
        candidates.append(formats.read_detr(outputs))
    return (reading for reading in candidates if reading and stated in (None, reading.format))


def _layout(
    reading: Reading,
    outputs: Sequence[Output],
    size: list[int],
    settings: TaskSettings,
    nms: NmsNote | None,
    noted_anchors: list[list[list[float]]] | None,
) -> Layout | None:
    """None if the values rule the reading out."""
    scores, boxes = sampled(outputs, reading.scores[0]), sampled(outputs, reading.boxes[0])
    activation, background = values.score_form(reading.format, scores)
    is_finished = reading.coding in (None, "xywh")
    if reading.coding is None and activation != "none" and reading.format != "ssd":
        return None  # a whole head gives probabilities, so these columns hold something else too, such as keypoints
    coding, normalised = reading.coding or "xywh", reading.format == "detr"
    if is_finished and settings.boxes:
        coding, normalised = cast(Coding, settings.boxes.removesuffix("n")), settings.boxes.endswith("n")
    elif reading.coding is None:
        frames = len(outputs[0].samples)
        is_dense = not any(output.has("TopK") for output in outputs)
        coding, normalised = values.box_form(boxes.reshape(frames, -1, 4), is_dense)
        coding = "xywh" if nms and nms["centres"] else coding

    levels, anchors_assumed = levels_of(reading, outputs, size, settings, noted_anchors)
    box_output = next(output for output in outputs if output.name == reading.boxes[0]["output"])
    is_plain_set = reading.format in ("detr", "rows") and nms is None
    are_logits = activation == "sigmoid" or not are_shares(boxes)
    layout = Layout(
        format=reading.format,
        size=size,
        shapes={output.name: list(output.shape) for output in outputs},
        levels=levels,
        anchors_first=_anchors_come_first(reading, box_output),
        grid_offset=_grid_offset(reading, outputs) if settings.grid_offset is None else settings.grid_offset,
        boxes=reading.boxes,
        coding=coding,
        box_activation="sigmoid" if coding in ("anchors", "darknet") and are_logits else "none",
        normalised=normalised,
        objectness=reading.objectness,
        scores=reading.scores,
        labels=reading.labels,
        activation=activation,
        background=background,
        classes=None if reading.labels else scores.shape[1] - (background is not None),
        best_class_only=nms["best_class_only"] if nms else background == "last",
        nms=None if is_plain_set else nms["suppression"] if nms else USUAL_NMS,
        anchors_assumed=anchors_assumed,
    )
    if coding == "priors":
        layout["variances"] = list(map(float, settings.variances or USUAL_VARIANCES))
        layout["y_first"] = (settings.boxes or "").startswith("yxyx")
    return layout


def _require_known_coding(layout: Layout, settings: TaskSettings, squares: bool) -> None:
    """Families whose maps look alike decode them differently, and a wrong choice still gives boxes on the objects.

    `squares` says that the source model went on to multiply its anchors by squares, as only YOLOv5's coding does.
    """
    if layout["anchors_assumed"]:
        return  # no application gets its boxes
    if layout["coding"] == "anchors" and not (settings.format or squares):
        raise UserError(
            "The model ends before its decoding, and its maps do not show which of two YOLO families it is",
            "For YOLOv5, YOLOv7 or Scaled-YOLOv4, add task.format=yolov5. For Darknet's YOLOv3 or YOLOv4, add "
            "task.format=yolov3, and any scale_x_y of its levels, the finest first, as in "
            "'task.centre_scales=[1.2,1.1,1.05]'.",
        )
    if layout["coding"] == "priors" and not settings.variances:
        raise UserError(
            "The model ends before its decoding, and its offsets do not show their order or their variances",
            "Add those that it was trained with: 'task.variances=[0.1,0.2]' for most SSDs, or 'task.variances=[1,1]' "
            "for RetinaNet. If its offsets are y, x, height and width, as TensorFlow's are, add task.boxes=yxyx too.",
        )


def _confirmed(layout: Layout, outputs: Sequence[Output], settings: TaskSettings, probe: Probe | None) -> Layout:
    """What the user left open is tried on the model. Picked rows, unlike a map's, show their form in no other way."""
    if layout["coding"] in FINISHED and not settings.boxes:
        found = probe.box_form(layout) if probe else None
        return found or {**layout, "form_assumed": not settings.format and any(each.has("TopK") for each in outputs)}
    if layout["coding"] in ("distances", "priors") and settings.grid_offset is None and probe:
        return probe.grid_offset(layout) or layout
    # YOLOX's offsets have both signs. These are distances to a box's sides, as FCOS gives them.
    boxes = next(output for output in outputs if output.name == layout["boxes"][0]["output"])
    if layout["coding"] == "cells" and not settings.format and (boxes.has("Relu") or boxes.has("Exp")):
        return {**layout, "form_assumed": True}
    return layout


def _anchors_come_first(reading: Reading, output: Output) -> bool:
    if reading.boxes[0]["inner"] > 1:
        return True
    columns, lines = next(iter(output.maps), (0, 0))
    return reading.format in ("yolov3", "yolov5") and output.shape[1:3] != (lines, columns)


def _grid_offset(reading: Reading, outputs: Sequence[Output]) -> float:
    # NanoDet-Plus measures from a cell's corner, and NanoDet and PicoDet from its centre. Only the first joins four
    # levels in one output.
    is_nanodet_plus = reading.format == "nanodet" and len(outputs) == 1 and len(outputs[0].maps) == 4
    return 0.5 if reading.coding in ("distances", "priors") and not is_nanodet_plus else 0.0


def _is_convincing(layout: Layout, outputs: Sequence[Output]) -> bool:
    if layout["format"] == "rows" or any(output.is_decoded for output in outputs):
        return True
    scores = sampled(outputs, (layout["objectness"] or layout["scores"])[0])
    if not values.are_sparse(scores, layout["activation"], layout["background"]):
        return False
    if layout["format"] == "detr":
        return any(output.has("Sigmoid") for output in outputs)
    # A head of another family would show its own sparse scores among what is read as boxes here.
    return len(layout["levels"]) > 1 and not values.hold_scores(sampled(outputs, layout["boxes"][0]), layout)


def _head(layout: Layout, model: ir.Model, had_nms: bool) -> Head:
    reason = f"its outputs are laid out as task.format={layout['format']}"
    if layout.get("form_assumed"):
        remedy = f"Set task.boxes to {' or '.join(FINISHED)}" if layout["coding"] in FINISHED else "Give it whole"
        reason += f". Nothing shows how its boxes are to be read. {remedy}, for a bundle that decodes them"
    elif layout["coding"] in FINISHED:
        reason += f", with task.boxes={layout['coding']}{'n' if layout['normalised'] else ''}"
    else:
        reason += ", before their decoding"
    if had_nms:
        reason += ". It was cut before its NMS, whose thresholds are kept"
    if layout["anchors_assumed"]:
        reason += ". Its anchors are unknown, so its boxes are only compared with each other"
        reason += ". Set task.anchors for a bundle that decodes them"
    names = [str(value.name) for value in model.graph.outputs]
    return Head(task="detection", outputs=names, reason=reason, layout=layout)


def _unknown(outputs: Sequence[Output], stated: str | None, layouts: Sequence[Layout]) -> UserError:
    found = ", ".join(f"'{output.name}' {list(output.shape)}" for output in outputs[:9])
    if layouts:
        choices = " or ".join(f"task.format={layout['format']}" for layout in layouts)
        return UserError(f"The outputs {found} fit several layouts of detectors", f"Say which it is: {choices}.")
    otherwise = "Otherwise choose the detector's outputs with model.outputs, or set task=auto to judge them as numbers."
    if stated:
        cause = f"task.format={stated} needs {EXPECTED[stated]}, but the outputs are {found}"
        return UserError(cause, f"Leave task.format unset, to have the layout recognised. {otherwise}")
    return UserError(
        f"The outputs {found} are in no layout of a detector that could be recognised",
        f"If it is one of {', '.join(DETECTOR_FORMATS)}, set task.format to that. {otherwise}",
    )
