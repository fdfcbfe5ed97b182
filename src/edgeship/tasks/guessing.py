"""What one output may mean, from its shape, the layer that makes it, and its float values on a few frames.

Where the signs leave room for doubt, every reading that remains is returned, the likeliest first.
"""

import math
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgeship.frames.pictures import planes
from edgeship.results.task import Head, Scores, TaskName
from edgeship.tasks.parts import channel_axes

FEWEST_PLACES = 16  # in a mask
FEWEST_FEATURES = 32  # in an embedding
FEWEST_LEVELS = 64  # bytes with so many values are pixels or scores, and no classes
ACTIVATION_FLOOR = -0.4  # HardSwish, SiLU and GELU dip below 0
COHERENT = 0.8  # the share of a mask's places that have their neighbour's class
STANDS_OUT = 1.2  # times the height that the largest of as many normal values has by chance
TOGETHER = 0.02  # values that move as one differ from each other by less than this share of their variation
SATURATED = 0.01  # a probability this near to 0 or 1 is no measurement
LEADS = 0.3  # the least probability of its answer that a trained segmenter usually has
FEW_LABELS = 5  # of one frame
FEWEST_COORDINATES = 8
WIDE_LEVELS = 10  # the spread of the means of a vector's entries, which logits and features stay well under
HUGE_GAP = 30  # between two logits: a certainty that no training reaches
EMBEDDING_NAME = re.compile("embed|feat|descriptor|pooler", re.IGNORECASE)
DEPTH_NAME = re.compile("depth|disparity", re.IGNORECASE)
DEPTH_LAYERS = ("Exp", "Softplus", "Reciprocal")


@dataclass(frozen=True)
class SampledOutput:
    name: str
    frames: np.ndarray  # the first axis counts frames, each of which has at least one axis
    layer: str | None = None  # the last operator that does more than move or scale it
    weighs: bool = False  # whether it is a softmax by which the model weighs other values, as attention does
    warps: bool = False  # whether it is made from an input's own pixels, moved to other places

    @property
    def shape(self) -> tuple[int, ...]:
        return self.frames.shape[1:]

    @property
    def item(self) -> tuple[int, ...]:
        """The shape without its batch axis."""
        return self.shape[1:] or self.shape

    @property
    def size(self) -> int:
        return math.prod(self.item)

    @property
    def rows(self) -> np.ndarray:
        return self.frames.reshape(-1, self.size).astype(np.float64)

    @property
    def is_float(self) -> bool:
        return self.frames.dtype.kind == "f"

    @property
    def is_ranking(self) -> bool:
        return self.layer == "TopK" and not self.is_float and self.size == self.shape[-1] > 1

    @cached_property
    def within_unit(self) -> bool:
        return bool(self.frames.min() >= -1e-6 and self.frames.max() <= 1 + 1e-6)

    @cached_property
    def softmax_axis(self) -> int | None:
        if self.is_float and self.within_unit:
            for axis in reversed(range(len(self.shape) - len(self.item), len(self.shape))):
                if self.shape[axis] > 1 and np.allclose(self.frames.sum(axis + 1, np.float64), 1, atol=2e-3):
                    return axis
        return None

    @property
    def decided(self) -> float:
        """The share of its values that are near 0 or 1, as a trained model's probabilities are."""
        return float(np.mean(np.abs(self.frames - 0.5) > 0.3))

    @property
    def is_yes_or_no(self) -> bool:
        """Values that merely stay low, or high, on every frame may as well be measurements."""
        answers = self.rows > 0.5
        saturated = np.median(np.abs(self.frames - 0.5)) > 0.5 - SATURATED
        return self.decided > 0.8 and bool(saturated or (answers != answers[0]).any())

    @property
    def says_few_yeses(self) -> bool:
        """Of logits. Those for a softmax lie about 0, so that a sigmoid would take half of the classes."""
        return bool(np.median((self.rows > 0).sum(1)) <= max(FEW_LABELS, self.size / 3))

    def head(self, task: TaskName, reason: str) -> Head:
        head = Head(task=task, outputs=[self.name], reason=reason)
        if task in ("classification", "segmentation"):
            head["scores"], head["axis"] = self._scores(task)
        if task == "classification" and self.is_ranking:
            head["ranked"] = self.shape[-1]
        return head

    def _scores(self, task: TaskName) -> tuple[Scores, int | None]:
        if not self.is_float:
            return "indices", None
        if self.softmax_axis is not None:
            return "softmax", self.softmax_axis
        axis = None
        if task == "classification" and self.size > 1:
            axis = max(index for index, side in enumerate(self.shape) if side > 1)
        elif task == "segmentation" and len(self.shape) >= 4:
            axis = channel_axes(self.shape)[0]
        if axis is not None and self.shape[axis] == 1:
            axis = None
        if axis is None:
            return "sigmoid" if self.within_unit else "logits", None
        is_sigmoid = task == "classification" and self.within_unit and self.layer in ("Sigmoid", "HardSigmoid", None)
        return "sigmoid" if is_sigmoid else "logits", axis


def readings(output: SampledOutput, others: list[SampledOutput]) -> list[Head]:
    if output.weighs:
        return [output.head("regression", "it holds the weights of an attention")]
    if output.is_ranking:
        return [output.head("classification", "it lists the indices of the best scores")]
    if output.is_float and output.layer == "TopK":
        return [output.head("regression", "it lists the best scores")]
    if not output.is_float:
        if output.frames.dtype == np.uint8 and _colours(output) == 3:
            return [output.head("image", "it is a picture of bytes")]
        if output.frames.dtype.itemsize == 1 and len(np.unique(output.frames)) >= FEWEST_LEVELS:
            return [_numbers(output)]
        many = output.size >= FEWEST_PLACES
        return [output.head("segmentation" if many else "classification", "it holds indices")]
    if (axis := output.softmax_axis) is not None:
        many = output.size >= FEWEST_PLACES * output.shape[axis]
        classes = output.head("segmentation" if many else "classification", "it is a softmax")
        # Where no class leads at most places, it may be a distribution that is used whole, as over disparities.
        is_spread = many and np.median(output.frames[0].max(axis)) < LEADS
        return [classes, _numbers(output)] if is_spread else [classes]
    if output.size == 1:
        return _of_number(output)
    if sum(side > 1 for side in output.item) == 1:
        return _of_vector(output, others)
    if _is_depth(output):
        return [output.head("depth", "it is a map of one value that is never negative")]
    if not others and len(output.shape) == 4 and sorted(output.item)[1] >= FEWEST_PLACES:
        return _of_map(output)
    return [_numbers(output)]


def _numbers(output: SampledOutput) -> Head:
    return output.head("regression", "it holds plain numbers")


def _of_number(output: SampledOutput) -> list[Head]:
    if output.within_unit and output.layer in ("Sigmoid", "HardSigmoid", None):
        probability = output.head("classification", "it is one probability")
        return [probability] if output.is_yes_or_no else [probability, _numbers(output)]
    if output.frames.min() < -1 and output.frames.max() > 1:
        return [_numbers(output), output.head("classification", "it may be one logit")]
    return [_numbers(output)]


def _of_vector(output: SampledOutput, others: list[SampledOutput]) -> list[Head]:
    rows = output.rows
    if output.size >= FEWEST_FEATURES and _is_embedding(output):
        return [output.head("embedding", "it is a long vector of features")]
    if output.layer == "LogSoftmax":
        return [output.head("classification", "it is the logarithm of a softmax")]
    scores = output.head("classification", "it is one vector of scores")
    if scores["scores"] == "sigmoid":
        if output.is_yes_or_no:
            return [scores]
        return [_numbers(output), scores] if output.decided > 0.5 else [_numbers(output)]
    # Beside a head that ends in a softmax, a head without one is a regression.
    if any(other.softmax_axis is not None for other in others) or (others and len(output.shape) > 2):
        return [_numbers(output)]
    centred = rows - rows.mean(1, keepdims=True)
    moves_as_one = centred.var(0).sum() < TOGETHER * rows.var(0).sum()
    if (moves_as_one and np.ptp(centred, axis=1).max() < 1) or np.diff(np.sort(rows)[:, -2:]).min() > HUGE_GAP:
        return [_numbers(output)]
    levels = rows.mean(0)
    if output.size >= FEWEST_COORDINATES and levels.std() > max(WIDE_LEVELS, 2 * math.sqrt(rows.var(0).mean())):
        return [output.head("regression", "each of its numbers stays near a level of its own, as coordinates do")]
    if output.size < FEWEST_FEATURES:
        return [scores, _numbers(output)]
    height = np.median(centred.max(1) / np.maximum(centred.std(1), 1e-30))
    # If it is always the same one, it may be a measurement in a larger unit than the others.
    if height > STANDS_OUT * math.sqrt(2 * math.log(output.size)) and np.ptp(rows.argmax(1)) > 0:
        return [output.head("classification", "one of its scores stands out on each frame")]
    return [scores, output.head("embedding", "it is a long vector in which no answer stands out")]


def _is_embedding(output: SampledOutput) -> bool:
    """Logits have both signs and any length, and a sigmoid's scores stay within 0 and 1."""
    rows = output.rows
    normalised = np.allclose(np.linalg.norm(rows, axis=1), 1, atol=1e-3)
    if output.within_unit:  # one sure score among low ones has the length 1 too
        return bool(normalised and rows.max() < 0.9)
    # Coordinates are never negative either, but seldom near 0.
    activated = rows.min() >= ACTIVATION_FLOOR and rows.max() > 1 and np.median(rows) < rows.max() / 4
    return bool(normalised or activated or EMBEDDING_NAME.search(output.name))


def _is_depth(output: SampledOutput) -> bool:
    is_plane = sum(side > 1 for side in output.item) == 2 and output.size >= FEWEST_PLACES**2
    named = DEPTH_NAME.search(output.name) is not None
    return is_plane and output.frames.min() > 0 and (named or output.layer in DEPTH_LAYERS)


def _colours(output: SampledOutput) -> int:
    bands = planes(output.frames[0])
    return 0 if bands is None else len(bands)


def _of_map(output: SampledOutput) -> list[Head]:
    if output.warps and _colours(output) == 3:
        return [output.head("image", "it is made by warping a picture")]
    plain = output.head("image", "it is a picture") if _colours(output) == 3 else _numbers(output)
    mask = output.head("segmentation", "it is a map of scores whose classes form regions")
    frames, axis = output.frames, mask["axis"]
    if axis is None and output.within_unit:
        return [mask] if output.decided > 0.8 else [plain, mask] if output.layer == "Sigmoid" else [plain]
    # Logits have both signs. A picture or a depth map overshoots only a little.
    if (frames.min() >= -0.25 * abs(frames.max()) and axis is None) or frames.min() >= 0:
        return [plain]
    classes = np.squeeze(frames > 0 if axis is None else frames.argmax(axis + 1))
    if np.mean(classes[..., 1:] == classes[..., :-1]) < COHERENT:
        return [plain]
    return [mask, plain] if np.abs(frames).max() > 3 else [plain, mask]
