"""What TI's board apps can do with a model: which of their post-processors fits it, and where they fall short."""

from dataclasses import dataclass, field

import onnx_ir as ir

from edgeship.graph.ir.nodes import shape
from edgeship.results.detector import Layout
from edgeship.results.frames import InputPreprocessing
from edgeship.results.task import TaskRecord

NO_POST_PROCESSOR = "other"


@dataclass(frozen=True)
class AppAnswers:
    """The part of param.yaml that says how to read the outputs."""

    task_type: str
    postprocess: dict[str, object] = field(default_factory=dict)
    classes: int = 0  # how many there are, where that is known
    first_label: int = 0  # 1 if the labels count a background that comes first


def answers_of(graph: ir.Graph, task: TaskRecord | None, stated: str | None) -> AppAnswers:
    """The apps show a list of scores, a map of class indices, or boxes that are final already. `stated` overrules."""
    head = task["heads"][0] if task else None
    if head and "layout" in head and stated in (None, "detection") and (rows := _finished_rows(graph, head["layout"])):
        layout = head["layout"]
        return AppAnswers("detection", rows, layout["classes"] or 0, int(layout["background"] == "first"))
    scores = max(shape(graph.outputs[0]), default=1)
    if stated:
        return AppAnswers(stated, classes=scores if stated == "classification" else 0)
    if head and len(graph.outputs) == 1:
        long_axes = sum(size > 1 for size in shape(graph.outputs[0]))
        if head["task"] == "classification" and long_axes == 1:
            return AppAnswers("classification", classes=scores)
        if head["task"] == "segmentation" and head.get("scores") == "indices":
            return AppAnswers("segmentation")
    return AppAnswers(NO_POST_PROCESSOR)


def _finished_rows(graph: ir.Graph, layout: Layout) -> dict[str, object] | None:
    """The apps join the outputs side by side, and want a row to be left, top, right, bottom, class and score."""
    parts = [*layout["boxes"], *layout["labels"], *layout["scores"]]
    if not layout["labels"] or layout["coding"] not in ("xyxy", "yxyx") or any(part["inner"] > 1 for part in parts):
        return None
    if layout.get("form_assumed"):
        return None
    widths = {part["output"]: part["width"] for part in parts}
    if len(widths) != len(graph.outputs):
        return None
    names = [name for name in layout["shapes"] if name in widths]
    first_column = {name: sum(widths[other] for other in names[:index]) for index, name in enumerate(names)}
    columns = [first_column[part["output"]] + at for part in parts for at in range(part["start"], part["stop"])]
    if layout["coding"] == "yxyx":
        columns[:4] = [columns[index] for index in (1, 0, 3, 2)]
    formatter = {"src_indices": columns, "dst_indices": list(range(6))}
    return {"formatter": formatter, "normalized_detections": layout["normalised"]}


def shortcomings(graph: ir.Graph, recipe: InputPreprocessing | None, answers: AppAnswers) -> list[str]:
    """One sentence on what the apps cannot do for this model, if there is anything."""
    cannot = []
    if answers.task_type == NO_POST_PROCESSOR:
        cannot.append("read its outputs")
    if len(graph.inputs) > 1:
        cannot.append("feed more than one input")
    if recipe is None or len(recipe["mean"]) != 3:
        cannot.append("feed anything but a colour picture")
    elif recipe["resize"] == "letterbox" or (recipe["resize"] == "crop" and answers.task_type != "classification"):
        cannot.append(f"{recipe['resize']} a picture for it (they stretch)")
    return [f"TI's demo apps cannot {', nor '.join(cannot)}. Use the bundle's runner.py."] if cannot else []
