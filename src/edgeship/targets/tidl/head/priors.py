"""SSD's priors in the one form in which TI's layer can be told them: as sizes and aspect ratios."""

import math
from dataclasses import dataclass

import numpy as np

ROUNDING = 0.5  # people give priors in whole pixels


@dataclass(frozen=True)
class Priors:
    """Those of one level."""

    min_sizes: list[float]
    max_sizes: list[int]  # one for each of the others, or none; TI's importer drops a fraction
    ratios: list[float]

    def anchors(self) -> list[list[float]]:
        """For each size: its square, a square between it and its larger size, and its area at each ratio."""
        anchors = []
        for index, size in enumerate(self.min_sizes):
            sides = [size, *(math.sqrt(size * larger) for larger in self.max_sizes[index : index + 1])]
            anchors += [[side, side] for side in sides]
            anchors += [[size * math.sqrt(ratio), size / math.sqrt(ratio)] for ratio in self.ratios]
        return anchors


def priors_of(anchors: list[list[float]]) -> Priors | None:
    """None if no sizes and ratios give these widths and heights in this order."""
    for sizes in (count for count in range(1, len(anchors) + 1) if len(anchors) % count == 0):
        groups = np.reshape(anchors, (sizes, -1, 2))
        ratios = (groups[0, 1:, 0] / groups[0, 1:, 1]).tolist()
        has_larger = ratios[:1] == [1]
        larger = np.rint(groups[:, 1, 0] ** 2 / groups[:, 0, 0]).astype(int).tolist() if has_larger else []
        priors = Priors(groups[:, 0, 0].tolist(), larger, ratios[has_larger:])
        are_distinct = len({1, *priors.ratios}) > len(priors.ratios)  # TI passes over a ratio that it has had
        if are_distinct and np.allclose(priors.anchors(), anchors, rtol=0.01, atol=ROUNDING):
            return priors
    return None
