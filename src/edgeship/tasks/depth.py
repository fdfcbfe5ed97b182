"""Depth and disparity: each place by its relative error, so that what is near counts as much as what is far."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from edgeship.frames.frameset import Feed
from edgeship.tasks.base import Change, Figure, Label, Score, Task
from edgeship.tasks.drawing import grey_map
from edgeship.tasks.evidence import Evidence
from edgeship.tasks.minorities import change_of_values

NEAR = 0.25  # the relative error at which a depth counts as wrong


class DepthTally(NamedTuple):
    places: int  # that have a depth in either model, which says 0 or less where there is none
    near: int
    error: float


class Depth(Task[np.ndarray, DepthTally]):
    def decode(self, outputs: Feed) -> np.ndarray:
        return outputs[self.head["outputs"][0]].astype(np.float32)

    def compare(self, expected: np.ndarray, actual: np.ndarray, label: Label | None) -> DepthTally:
        expected, actual = _signed(expected, actual)
        valid = expected > 0
        errors = np.minimum(np.abs(actual[valid] - expected[valid]), expected[valid]) / expected[valid]
        # Where there is no depth, an error is relative to the usual one. Only such errors are counted.
        usual = expected[valid].mean() if valid.any() else 0
        invented = int((np.abs(actual[~valid] - expected[~valid]) > NEAR * np.maximum(usual, -expected[~valid])).sum())
        return DepthTally(len(errors) + invented, int((errors < NEAR).sum()), float(errors.sum()) + invented)

    def change(self, expected: Sequence[np.ndarray], actual: Sequence[np.ndarray]) -> Change | None:
        """In logarithms, so that a near object outweighs a far one's noise."""
        depths = _signed(*expected, *actual)
        valid = (depths[0] > 0) & (depths[1] > 0)
        if not valid.any():
            return None
        nearest = min(depths[0][valid].min(), depths[1][valid].min())
        # Depths far below the usual one are a disparity's last steps above 0, and all noise.
        floor = max(nearest / 2, depths[0][valid].mean() / 64)
        logs = [np.log(np.maximum(each[valid], floor) / floor) for each in depths]
        return change_of_values(logs[:2], logs[2:])

    def score(self, evidence: Evidence[DepthTally]) -> Score:
        places, near, error = np.array(evidence.tallies).T
        if not places.any():
            return Score([])
        close, right = (evidence.ratio(each, places).within(0, 1) for each in (near, places - error))
        figures = [
            Figure("depth_agreement", "the share of depths within 25%", close, self.limits.min_depth_agreement),
            Figure("depth_accuracy", "1 less the mean relative error", right, self.limits.min_depth_accuracy),
        ]
        return Score(figures)

    def badness(self, tally: DepthTally) -> float:
        return tally.error / max(tally.places, 1)

    def difference(self, tally: DepthTally) -> str:
        return f"The depths differ by {self.badness(tally):.1%} on average."

    def draw(self, answer: np.ndarray, reference: np.ndarray, picture: Image.Image | None) -> Image.Image | None:
        nearest = reference[reference > 0].min(initial=np.abs(reference).max() + 1)
        return grey_map(np.log(np.maximum(answer, nearest)), np.log(np.maximum(reference, nearest)))


def _signed(reference: np.ndarray, *others: np.ndarray) -> list[np.ndarray]:
    """Some models give disparities as negative numbers. A negative mark for "no depth" does not vary."""
    below, above = (np.ptp(side) if side.size else 0 for side in (reference[reference < 0], reference[reference > 0]))
    return [-each if below > above else each for each in (reference, *others)]
