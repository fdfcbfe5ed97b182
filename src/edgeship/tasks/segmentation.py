"""Segmentation: a class at each place of a picture, or of a sequence."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from edgeship.errors import UserError
from edgeship.frames.frameset import Feed
from edgeship.frames.geometry import Geometry
from edgeship.frames.truth import IGNORED
from edgeship.tasks.base import Change, Figure, Label, Score, Task, above_chance, against_labels
from edgeship.tasks.drawing import mask_on
from edgeship.tasks.evidence import Evidence, Interval
from edgeship.tasks.minorities import ByClass, change_of_classes, change_of_values, lost_class

MOST_CLASSES = 2**16
FEWEST_FOREGROUND = 16  # places, in all the masks together
SAMPLED = 4096  # about so many scores of a frame give its SQNR
SHOWN = 3


@dataclass(frozen=True)
class Mask:
    classes: np.ndarray
    scores: np.ndarray | None  # None if the model gives indices


@dataclass(frozen=True)
class Overlaps:
    """Two masks against each other, for each class that either holds."""

    classes: np.ndarray
    counts: np.ndarray  # three rows: its places in the first, in the second, and in both

    @staticmethod
    def of(first: np.ndarray, second: np.ndarray) -> "Overlaps":
        size = int(max(first.max(initial=0), second.max(initial=0))) + 1
        counts = np.array(
            [np.bincount(each.ravel(), minlength=size) for each in (first, second, first[first == second])]
        )
        classes = np.flatnonzero(counts.any(0))
        return Overlaps(classes, counts[:, classes])


@dataclass(frozen=True)
class MaskTally:
    between: Overlaps  # the float model's mask and ours
    against_label: tuple[Overlaps, Overlaps] | None  # the label and the float model's mask; the label and ours
    signal: float
    noise: float


class Segmentation(Task[Mask, MaskTally]):
    labels = ("mask",)

    def decode(self, outputs: Feed) -> Mask:
        values, axis = outputs[self.head["outputs"][0]], self.head["axis"]
        if self.head["scores"] == "indices":
            return Mask(np.squeeze(values).astype(np.int64) % MOST_CLASSES, None)
        cut = 0.0 if self.head["scores"] == "logits" else 0.5
        classes = (values > cut).astype(np.int64) if axis is None else values.argmax(axis)
        return Mask(np.squeeze(classes), values.ravel())

    def class_count(self, outputs: Feed) -> int | None:
        axis = self.head["axis"]
        return None if axis is None else int(outputs[self.head["outputs"][0]].shape[axis])

    def compare(self, expected: Mask, actual: Mask, label: Label | None) -> MaskTally:
        against_label = None
        if label and label.truth.mask is not None and expected.classes.ndim == 2:
            geometry = label.geometry or Geometry((1, 1), (1, 1))
            truth = geometry.mask_to_model(label.truth.mask, expected.classes.shape, IGNORED)
            known = truth != IGNORED
            if self.head["axis"] is None and self.head["scores"] != "indices":
                truth = np.minimum(truth, 1)  # one score tells any object from the background
            elif expected.scores is not None:
                _check_classes(truth[known], expected.scores.size // expected.classes.size)
            exact, ours = (Overlaps.of(truth[known], mask.classes[known]) for mask in (expected, actual))
            against_label = exact, ours
        signal = noise = 0.0
        if expected.scores is not None and actual.scores is not None:
            step = expected.scores.size // SAMPLED | 1
            wanted, got = (scores[::step].astype(np.float64) for scores in (expected.scores, actual.scores))
            signal, noise = float(wanted.var()), float(np.square(got - wanted).mean())
        return MaskTally(Overlaps.of(expected.classes, actual.classes), against_label, signal, noise)

    def change(self, expected: Sequence[Mask], actual: Sequence[Mask]) -> Change | None:
        wanted, got = ([mask.scores for mask in masks if mask.scores is not None] for masks in (expected, actual))
        if wanted:
            return change_of_values(wanted, got)
        return change_of_classes([mask.classes for mask in expected], [mask.classes for mask in actual])

    def score(self, evidence: Evidence[MaskTally]) -> Score:
        tallies, limits = evidence.tallies, self.limits
        between = [tally.between for tally in tallies]
        background = _summed(between)[0].argmax()
        places, agreed = np.array([each.counts.sum(1) for each in between])[:, [0, 2]].T
        plain = np.array([each.counts[2, each.classes == background].sum() for each in between])
        unchanged = evidence.ratio(agreed, places).within(0, 1)
        figures = [Figure("agreement", "the share of unchanged pixels", unchanged, limits.min_agreement)]
        if (places - plain).sum() >= FEWEST_FOREGROUND:
            overlap = self._overlap(evidence, agreed - plain, places - plain)
            title = "the overlap with the float model's masks"
            figures.insert(0, Figure("mask_agreement", title, overlap, limits.min_mask_agreement))
        elif self.head["scores"] == "indices":
            return Score([])
        else:  # a model that saw only background would agree everywhere
            sqnr = evidence.decibels([tally.signal for tally in tallies], [tally.noise for tally in tallies])
            figures.append(Figure("sqnr_db", "the SQNR", sqnr, limits.sqnr_db, "dB"))
        by_class = [ByClass(each.classes, each.counts[2], each.counts[:2].max(0)) for each in between]
        figures += lost_class(evidence, by_class, self.class_name)
        if tallies[0].against_label is None:
            return Score(figures)
        exact, ours = evidence.jackknife(lambda some: _mean_iou(some, 0)), _mean_iou(tallies, 1)
        kept = evidence.jackknife(lambda some: _mean_iou(some, 1) / max(_mean_iou(some, 0), 1e-9))
        title = "the share of the float model's mIoU that is kept"
        retained = Figure("retained", title, kept, limits.min_retained, ours=ours, float_model=exact.value)
        sound = above_chance("mIoU", exact.within(0, 1), _chance(tallies))
        metrics = {"miou": ours, "miou_float": exact.value}
        # Given enough frames, the labels say better than the float model whether the objects are kept.
        if evidence.independent >= limits.enough_frames and figures[0].name == "mask_agreement":
            metrics["mask_agreement"] = figures.pop(0).interval.value
        return Score(against_labels(retained, sound, figures), metrics)

    @staticmethod
    def _overlap(evidence: Evidence[MaskTally], agreed: np.ndarray, places: np.ndarray) -> Interval:
        """Of the places that either model takes for something other than background, the share that they agree on."""
        found = evidence.ratio(agreed, places)
        if len({group for group, count in zip(evidence.groups, places) if count}) < 2:
            return Interval(found.value, 0, 1)
        return found.within(0, 1)

    def badness(self, tally: MaskTally) -> float:
        places, _, agreed = tally.between.counts.sum(1)
        return float(1 - agreed / places)

    def difference(self, tally: MaskTally) -> str:
        return f"{self.badness(tally):.1%} of the pixels changed class."

    def describe(self, answer: Mask) -> list[tuple[str, float]]:
        shares = np.bincount(answer.classes.ravel()) / answer.classes.size
        largest = np.argsort(-shares, kind="stable")[:SHOWN].tolist()
        return [(self.class_name(index), float(shares[index])) for index in largest if shares[index]]

    def draw(self, answer: Mask, reference: Mask, picture: Image.Image | None) -> Image.Image | None:
        return mask_on(answer.classes, picture if answer.classes.ndim == 2 else None)


def _check_classes(labelled: np.ndarray, count: int) -> None:
    """The background alone would lift the mIoU of masks that are numbered otherwise above chance."""
    if labelled.max(initial=0) >= count:
        raise UserError(
            f"A mask has the class {labelled.max()}, and the model only has classes 0 to {count - 1}",
            "Number the masks' classes as the model does, from 0, and give 255 to pixels that do not count.",
        )


def _summed(overlaps: Sequence[Overlaps]) -> np.ndarray:
    classes, counts = np.concatenate([each.classes for each in overlaps]), np.hstack([each.counts for each in overlaps])
    return np.array([np.bincount(classes, row, 1) for row in counts])


def _against_labels(tallies: Sequence[MaskTally], model: int) -> np.ndarray:
    """The summed counts of the classes that the labels hold."""
    counts = _summed([tally.against_label[model] for tally in tallies if tally.against_label])
    return counts[:, counts[0] > 0]


def _mean_iou(tallies: Sequence[MaskTally], model: int) -> float:
    labelled, found, both = _against_labels(tallies, model)
    return float(np.mean(both / (labelled + found - both))) if len(both) else 0.0


def _chance(tallies: Sequence[MaskTally]) -> float:
    """The mIoU of the float model's classes, if they were dealt to the places at random."""
    labelled, found, _ = _against_labels(tallies, 0)
    both = labelled * found / max(labelled.sum(), 1)
    return min(float(np.mean(both / (labelled + found - both))), 0.5) if len(both) else 0.0
