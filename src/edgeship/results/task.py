"""What a model's task was settled to be: task.json, which the manifest and the evaluation repeat."""

from typing import Literal, NotRequired, TypedDict

from edgeship.results.detector import Layout
from edgeship.results.record import RecordFile

FORMAT = 1

TaskName = Literal["classification", "detection", "segmentation", "regression", "depth", "image", "embedding"]

# What the numbers of a classifier or a segmenter are. With `sigmoid`, each class is decided by itself.
Scores = Literal["logits", "softmax", "sigmoid", "indices"]


class Head(TypedDict):
    """One reading of some of a model's outputs."""

    task: TaskName
    outputs: list[str]
    reason: str  # completes "..., because"
    scores: NotRequired[Scores]
    axis: NotRequired[int | None]  # the axis of classes or channels; None for indices, or for one score a place
    multi_label: NotRequired[bool]  # for logits: whether they are meant for a sigmoid, and not for a softmax
    ranked: NotRequired[int]  # for indices from a TopK: how many its last axis lists, the best first
    layout: NotRequired[Layout]  # of a detector
    change_power: NotRequired[float]  # of an output that is mostly a copy of an input: the mean square of the rest


class TaskRecord(TypedDict):
    """Heads with the same outputs are rival readings, the likeliest first. A model must satisfy them all."""

    format: int
    name: TaskName  # of the first head
    stated: bool  # whether the user named it
    batch: int  # frames in one feed of the model
    heads: list[Head]


TASK = RecordFile[TaskRecord]("task.json")  # in the quantize stage's folder


def may_have_scores(task: TaskRecord) -> bool:
    """Outputs that were only guessed to be plain numbers may be those of a detector that no layout fits."""
    if task["name"] == "regression":
        return not task["stated"]
    return task["name"] in ("classification", "detection", "segmentation")
