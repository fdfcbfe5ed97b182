"""How many of one model's confident boxes the other finds too. It needs no labels."""

import numpy as np

from edgeship.tasks.base import Change
from edgeship.tasks.detection.boxes import CONFIDENT, Detections, overlaps
from edgeship.tasks.detection.decoder import MAX_DETECTIONS
from edgeship.tasks.minorities import ByClass

# With these, the share of boxes that change follows the loss of mAP: see benchmarks/gate_threshold.py.
SAME_PLACE = 0.85  # IoU
SAME_SCORE = 0.15
SAME_OBJECT = 0.5  # IoU


def count_agreed(first: Detections, second: Detections, least_score: float, most: int) -> tuple[int, int]:
    """Of both models' confident boxes: how many have a partner of their own in the other model's, and how many count.

    A partner has the same class, and about the same place and score. It need not be confident itself, so a score that
    just crosses the threshold changes nothing. A model reports nothing under `least_score`, and at most `most` boxes.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import, and only detectors need it

    same = (
        (first.classes[:, None] == second.classes)
        & (np.abs(first.scores[:, None] - second.scores) <= SAME_SCORE)
        & (overlaps(first.corners, second.corners) >= SAME_PLACE)
    )
    agreed = counted = 0
    for own, other, pairs in ((first, second, same), (second, first, same.T)):
        scores = own.scores[own.scores >= CONFIDENT]
        rows, columns = linear_sum_assignment(pairs[: len(scores)], maximize=True)
        has_partner = np.isin(np.arange(len(scores)), rows[pairs[rows, columns]])
        # A box may lack a partner only because that fell just short of being reported, which shows nothing.
        is_full = len(other.scores) >= min(most, MAX_DETECTIONS)
        unreported = other.scores[-1] if is_full else least_score
        in_doubt = (scores - unreported <= SAME_SCORE / 3) & (scores >= unreported - SAME_SCORE)
        agreed += int(has_partner.sum())
        counted += int((has_partner | ~in_doubt).sum())
    return agreed, counted


def found_by_class(first: Detections, second: Detections) -> ByClass:
    """Of both models' sure boxes, those that the other has about right."""
    pairs = (_sure(first), second), (_sure(second), first)
    classes = np.concatenate([own.classes for own, _ in pairs])
    numbers, rows, counted = np.unique(classes, return_inverse=True, return_counts=True)
    return ByClass(numbers, np.bincount(rows, np.concatenate([_is_among(*pair) for pair in pairs])), counted)


def new_boxes_found(before: Detections, expected: Detections, actual: Detections) -> Change | None:
    """Of the float model's sure boxes that were not there in an earlier frame, those that ours has about right."""
    sure = _sure(expected)
    new = sure.only(~_is_among(sure, before))
    return Change(int(_is_among(new, actual).sum()), len(new.scores)) if len(new.scores) else None


def _sure(boxes: Detections) -> Detections:
    return boxes.only(boxes.scores >= CONFIDENT + SAME_SCORE)


def _is_among(boxes: Detections, others: Detections) -> np.ndarray:
    others = others.confident()
    same = (boxes.classes[:, None] == others.classes) & (overlaps(boxes.corners, others.corners) >= SAME_OBJECT)
    return same.any(axis=1)
