"""Where a detector finds objects. Nearly all of its outputs are about the background, and NMS throws those away."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np
import onnx_ir as ir
from scipy.special import expit, softmax

from edgeship.graph.ir.nodes import shape
from edgeship.graph.runtime import Feed
from edgeship.results.detector import FINISHED, Activation, Columns, Layout
from edgeship.results.task import Head, TaskRecord
from edgeship.tasks.detection.task import Detection
from edgeship.tasks.settings import Limits

FAINT = 0.1  # lower scores count for less than their share
PLACES = 256  # on each frame


def detector_layout(graph: ir.Graph, task: TaskRecord | None) -> Layout | None:
    """Of a model that gives a row for each candidate box, for one frame at a time."""
    layout = task["heads"][0].get("layout") if task else None
    if layout is None or layout["labels"]:
        return None
    sizes = {value.name: prod(shape(value)) for value in graph.outputs}
    return layout if all(sizes.get(output) == prod(wanted) for output, wanted in layout["shapes"].items()) else None


class Objects:
    """Draws places in the input, as shares of its height and width, from within the boxes that the model finds."""

    def __init__(self, layout: Layout) -> None:
        self._task = Detection(Head(task="detection", outputs=[], reason="", layout=layout), Limits(), [])

    def places(self, outputs: Feed, rng: np.random.Generator) -> np.ndarray:
        """Every box gets its score's share of them, however small it is."""
        found = self._task.decode(outputs)
        found = found.only(found.scores >= FAINT)
        if not len(found.scores):
            return np.empty((0, 2))
        weights = found.scores.astype(np.float64)
        corners = found.corners[rng.choice(len(weights), PLACES, p=weights / weights.sum())]
        within = rng.beta(2, 2, (PLACES, 2))
        points = corners[:, :2] + within * (corners[:, 2:] - corners[:, :2])
        return (points / self._task.layout["size"])[:, ::-1].clip(0, 1 - 1e-6)


def importance(layout: Layout, outputs: Feed) -> Feed:
    """How much a small error in each output value matters: by what it does to a score, or to a scored box."""
    found = {output: np.zeros(outputs[output].shape, np.float32) for output in layout["shapes"]}
    activation = layout["activation"]
    factors = [
        (columns, _activated(_table(columns, outputs), activation))
        for columns in (layout["scores"], layout["objectness"])
        if columns
    ]
    scores = prod(values for _, values in factors) * np.ones(1, np.float32)
    if layout["background"]:
        scores[:, 0 if layout["background"] == "first" else -1] = 0
    weights = scores.clip(0) / np.sqrt(scores.clip(0) + FAINT)
    rows = weights.max(1, keepdims=True)
    for columns, values in factors:
        _fill(columns, found, _score_slopes(values, weights if values.shape == weights.shape else rows, activation))
    numbers = _table(layout["boxes"], outputs)
    _fill(layout["boxes"], found, rows * _box_slopes(layout, numbers))
    return found


def _score_slopes(values: np.ndarray, weights: np.ndarray, activation: Activation) -> np.ndarray:
    """The slopes of the weighted logarithms of these activated values, against what the model gives for them."""
    if activation == "none":
        return 1 / values.clip(1e-6) * weights
    own = (1 - values) * weights
    if activation == "sigmoid":
        return own
    # In a softmax each logit moves all the scores of its row. So the background's matters, though its score does not.
    others = (np.square(weights).sum(1, keepdims=True) - np.square(weights)).clip(0)
    return np.hypot(own, values * np.sqrt(others))


def _box_slopes(layout: Layout, numbers: np.ndarray) -> np.ndarray:
    """Roughly, the change of a box as a share of its size. Undecoded numbers are about that already."""
    if layout["coding"] not in FINISHED or layout["box_activation"] != "none":
        return np.full(numbers.shape, (4 / numbers.shape[1]) ** 0.5, np.float32)
    sizes = np.abs(numbers[:, 2:] if layout["coding"].endswith("wh") else numbers[:, 2:] - numbers[:, :2])
    return np.tile(2 / (sizes + (0.01 if layout["normalised"] else 4)), 2)


def _activated(values: np.ndarray, activation: Activation) -> np.ndarray:
    return values if activation == "none" else expit(values) if activation == "sigmoid" else softmax(values, 1)


def _view(part: Columns, outputs: Feed) -> np.ndarray:
    """Its rows are along the first two axes."""
    whole = outputs[part["output"]].reshape(-1, part["width"], part["inner"])
    return whole[:, part["start"] : part["stop"]].swapaxes(1, 2)


def _table(parts: Sequence[Columns], outputs: Feed) -> np.ndarray:
    return np.concatenate([_view(part, outputs).reshape(-1, part["stop"] - part["start"]) for part in parts])


def _fill(parts: Sequence[Columns], outputs: Feed, table: np.ndarray) -> None:
    views = [_view(part, outputs) for part in parts]
    for view, rows in zip(views, np.split(table, np.cumsum([prod(view.shape[:2]) for view in views]))):
        view[...] = rows.reshape(view.shape)
