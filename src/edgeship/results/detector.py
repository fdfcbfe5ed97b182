"""How a detector's outputs are laid out: all that its decoder is built from."""

from typing import Literal, NotRequired, TypedDict

# What a row's box columns hold. FINISHED are boxes already; the others are relative to a cell of a map.
Coding = Literal["xyxy", "xywh", "ltwh", "yxyx", "anchors", "darknet", "cells", "distances", "priors"]
FINISHED = ("xyxy", "xywh", "ltwh", "yxyx")
Activation = Literal["none", "sigmoid", "softmax"]


class Columns(TypedDict):
    """Columns `start` to `stop` of an output, which is viewed as [-1, width, inner]: its other axes are rows."""

    output: str
    width: int
    inner: int
    start: int
    stop: int


class Level(TypedDict):
    """One map of the head. Every pair is (x, y) or (width, height), in the input's pixels."""

    grid: list[int]
    stride: list[float]
    anchors: list[list[float]]  # empty if the head has none, or has applied them and they could not be read
    tensors: list[str]  # the outputs of its last convolutions, as the source model names them
    centre_scale: NotRequired[float]  # for the coding "darknet": how many cells wide a centre's range is


class Suppression(TypedDict):
    """The settings of non-maximum suppression."""

    iou: float
    min_score: float
    max_per_class: int
    across_classes: bool


class Layout(TypedDict):
    """A list of `Columns` is stacked, so that all lists have the same rows: one for each candidate box."""

    format: str
    size: list[int]  # of the input: width and height
    shapes: dict[str, list[int]]  # of the outputs that are read, for one frame
    levels: list[Level]  # in the order of the rows
    anchors_first: bool  # whether a level's rows go anchor by anchor, or cell by cell
    grid_offset: float  # where in its cell a box's distances are measured from
    boxes: list[Columns]
    coding: Coding
    box_activation: Activation
    normalised: bool  # whether a finished box is in shares of the input's sides
    objectness: list[Columns]  # a factor of every class's score
    scores: list[Columns]
    labels: list[Columns]  # only for finished rows, which have one score each
    activation: Activation  # what the scores and the objectness still need
    background: Literal["first", "last"] | None  # a column of the scores that is no class
    classes: int | None  # None for finished rows, unless a target's own layer finished them
    best_class_only: bool  # whether a row stands for its best class alone
    nms: Suppression | None  # None if the model's rows are distinct objects already
    anchors_assumed: bool  # then boxes can be compared with each other, but not with labels
    form_assumed: NotRequired[bool]  # nothing shows how its boxes are to be read, so no application is given them
    variances: NotRequired[list[float]]  # for "priors": the factors of a centre's offsets, and of a size's
    y_first: NotRequired[bool]  # for "priors": whether the offsets are y, x, height, width
