"""The task of a detector that was cut at its maps: the reading of them that gives the whole model's boxes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from edgeship.errors import UserError
from edgeship.frames.frameset import Feed
from edgeship.graph import runtime
from edgeship.graph.ir.cutting import cut
from edgeship.graph.ir.edit import Builder
from edgeship.graph.ir.nodes import shape
from edgeship.results.detector import FINISHED, Layout
from edgeship.results.task import FORMAT, Head, TaskRecord
from edgeship.tasks.detection.boxes import Detections, overlaps
from edgeship.tasks.detection.cutting import NO_HEAD, at_maps, head_maps
from edgeship.tasks.detection.decoder import MAX_DETECTIONS
from edgeship.tasks.detection.formats import MAP_READERS
from edgeship.tasks.detection.recognise import USUAL_NMS, USUAL_VARIANCES, recognise
from edgeship.tasks.detection.task import Detection
from edgeship.tasks.settings import Limits, TaskSettings

SAME_PLACE, SAME_SCORE = 0.95, 0.01  # both are in float, so only rounding and a tie in NMS may set them apart
NEARLY_ALL = 0.97


def settle_cut(whole: ir.Model, samples: Sequence[Feed], settings: TaskSettings, batch: int) -> TaskRecord:
    """`samples` are the maps of a few frames, which is all that the model's own decoding needs too.

    Without this proof, a head that is decoded in the wrong way would agree with its own int8 form, and pass the gate.
    """
    if batch > 1:
        raise UserError(f"target.head decodes one frame at a time, and the batch is {batch}", "Change model.shape.")
    if settings.name not in ("auto", "detection"):
        raise UserError(f"target.head is for a detector, and the task is {settings.name}", NO_HEAD)
    settings = replace(settings, name="detection")
    answers = _whole_outputs(whole, samples)
    own = recognise(whole, answers, settings)
    assert own is not None
    expected = _boxes(own, answers)
    if not any(len(boxes.scores) for boxes in expected):
        raise UserError("The model finds nothing in the calibration frames", "Check the frames and the preprocessing.")
    model, lacks_anchors, is_whole = at_maps(whole), False, own["layout"]["coding"] in FINISHED
    # What is guessed here is proven below.
    settings = replace(settings, variances=settings.variances or USUAL_VARIANCES)
    for name in sorted(MAP_READERS, key=lambda name: name != own["layout"]["format"]):
        try:
            head = recognise(model, samples, replace(settings, format=name, boxes=None if is_whole else settings.boxes))
        except UserError:
            continue
        assert head is not None
        if head["layout"]["anchors_assumed"]:
            lacks_anchors = True
        elif _are_same(expected, _boxes(head, samples)):
            return TaskRecord(format=FORMAT, name="detection", stated=True, batch=batch, heads=[head])
    if lacks_anchors:
        raise UserError(
            "target.head needs the model's anchors or priors, and they cannot be read from its graph",
            "Give their widths and heights in pixels for each level, as in 'task.anchors=[[10,14,23,27],[81,82,...]]'.",
        )
    remedy = f"Check task.anchors. {NO_HEAD}" if settings.anchors else NO_HEAD
    raise UserError("No known decoding of the model's last convolutions gives the model's own boxes", remedy)


def _whole_outputs(whole: ir.Model, samples: Sequence[Feed]) -> list[Feed]:
    """Runs only what follows the maps."""
    model = whole.clone()
    graph, outputs = model.graph, [str(value.name) for value in model.graph.outputs]
    feeds: list[Feed] = [{} for _ in samples]
    for index, parts in enumerate(head_maps(graph)):
        start = 0
        for layer in parts:
            given = ir.Value(name=f"{layer.name} as given", type=layer.type, shape=layer.shape)
            graph.inputs.append(given)
            for feed, sample in zip(feeds, samples):
                feed[str(given.name)] = list(sample.values())[index][:, start : start + shape(layer)[1]]
            start += shape(layer)[1]
            node = layer.producer()
            assert node is not None
            build = Builder(node)
            build.replace(build.op("Identity", given))
    cut(graph, outputs)
    if others := [value.name for value in graph.inputs if value.name not in feeds[0]]:
        raise UserError(f"The model's outputs depend on '{others[0]}' in another way than through its head", NO_HEAD)
    session = runtime.session(model)
    return [runtime.run(session, feed) for feed in feeds]


def _boxes(head: Head, samples: Sequence[Feed]) -> list[Detections]:
    """With one NMS for both, and within the picture, as some exports clip their boxes."""
    layout: Layout = {**head["layout"], "nms": USUAL_NMS, "best_class_only": False}
    task = Detection({**head, "layout": layout}, Limits(), [])
    found = map(task.decode, samples)
    return [replace(each, corners=each.corners.clip(0, np.tile(layout["size"], 2))) for each in found]


def _are_same(first: list[Detections], second: list[Detections]) -> bool:
    """Both ways round, as a model's decoding may drop boxes that its maps hold, such as those of some classes."""
    return min(_share_found(first, second), _share_found(second, first)) >= NEARLY_ALL


def _share_found(expected: list[Detections], actual: list[Detections]) -> float:
    found = []
    for wanted, got in zip(expected, actual):
        if len(wanted.scores) == MAX_DETECTIONS:  # which of the last are reported is a matter of rounding
            wanted = wanted.only(wanted.scores > wanted.scores[-1] * (1 + SAME_SCORE))
        same = (wanted.classes[:, None] == got.classes) & (overlaps(wanted.corners, got.corners) >= SAME_PLACE)
        found += (same & np.isclose(wanted.scores[:, None], got.scores, rtol=SAME_SCORE)).any(axis=1).tolist()
    return float(np.mean(found)) if found else 0.0
