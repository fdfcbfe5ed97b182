"""Losses that a figure of the whole set hides: one class among many, or the one thing that moves before a camera.

A set seldom has the frames to prove that each of these is kept, so these figures only count against a model.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from edgeship.tasks.base import Change, Figure
from edgeship.tasks.evidence import Evidence, Interval, Tally

LOST = 0.5  # what keeps less than this share is lost
FEWEST_RARE = 3  # frames; fewer may be close calls or wrong labels
USUALLY_KEPT = 0.8  # of a class, by a good model. To be lost, a class must be shown to fare worse than that
VARIES = 1 / 128  # of an output's peak: a change that 8 bits would show


class ByClass(NamedTuple):
    """One frame's answers, pixels or boxes, for each class that it holds."""

    classes: np.ndarray
    kept: np.ndarray
    counted: np.ndarray


def lost_class(evidence: Evidence[Tally], frames: Sequence[ByClass], name: Callable[[int], str]) -> list[Figure]:
    """The class that fares worst, if its loss is more than bad luck would give one class among so many."""
    classes, kept, counted = (np.concatenate(column) for column in zip(*frames))
    groups = np.repeat(evidence.groups, [len(frame.classes) for frame in frames])
    numbers, rows, seen = np.unique(classes, return_inverse=True, return_counts=True)
    shares = np.bincount(rows, kept) / np.maximum(np.bincount(rows, counted), 1e-9)
    for row in sorted(np.flatnonzero((seen >= FEWEST_RARE) & (shares < LOST)), key=shares.__getitem__):
        weights = np.bincount(np.unique(groups[rows == row], return_inverse=True)[1], counted[rows == row])
        worth, share = weights.sum() ** 2 / np.square(weights).sum(), float(shares[row])
        # Clopper and Pearson's bounds, which hold for a handful of frames.
        hits, misses = worth * share, worth * (1 - share)
        if special.betaincinv(hits + 1, misses, 1 - evidence.risk / len(numbers)) < USUALLY_KEPT:
            low = special.betaincinv(hits, misses + 1, evidence.risk) if hits else 0
            interval = Interval(share, float(low), float(special.betaincinv(hits + 1, misses, 1 - evidence.risk)))
            return [Figure("class_agreement", f"the share of '{name(int(numbers[row]))}' that is kept", interval, LOST)]
    return []


def lost_change(evidence: Evidence[Change]) -> list[Figure]:
    """Where frames are much alike, as a fixed camera's are, one fixed answer is near enough by most measures."""
    if not evidence.tallies:
        return []
    followed = evidence.ratio(*np.array(evidence.tallies).T).within(0, 1)
    title = "the share of the changes between frames that it follows"
    return [Figure("changes_followed", title, followed, LOST)] if followed.value < LOST else []


def change_of_values(expected: Sequence[np.ndarray], actual: Sequence[np.ndarray]) -> Change | None:
    """The slope of our change over the float model's, where that is largest. Noise averages out of a slope."""
    moved = np.subtract(expected[1], expected[0], dtype=np.float32).ravel()
    sizes = np.abs(moved)
    largest = float(sizes.max())
    if largest <= VARIES * max(float(expected[0].max()), -float(expected[0].min())):
        return None
    places = np.flatnonzero(sizes >= largest / 2)
    wanted = moved[places].astype(np.float64)
    ours = np.subtract(actual[1].ravel()[places], actual[0].ravel()[places], dtype=np.float64)
    # By the square of its size, an object outweighs a sensor's noise on any number of frames.
    return Change(float(ours @ wanted / (wanted @ wanted)) * largest**2, largest**2)


def change_of_classes(expected: Sequence[np.ndarray], actual: Sequence[np.ndarray]) -> Change | None:
    """Of the places that change class in blocks, those where ours changes too. Edges flicker with any noise."""
    moved = np.atleast_2d(expected[0] != expected[1])
    followed = np.atleast_2d(actual[0] != actual[1])[..., 1:, 1:]
    blocks = moved[..., 1:, 1:] & moved[..., :-1, 1:] & moved[..., 1:, :-1] & moved[..., :-1, :-1]
    return Change(float(followed[blocks].sum()), float(blocks.sum())) if blocks.any() else None
