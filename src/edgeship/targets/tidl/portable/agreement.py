"""How far TI's emulator is from the same model on the CPU. Axis 0 counts frames."""

from __future__ import annotations

import numpy as np

CONFIDENT = 0.3  # the score of a box that the other side has to find too
SAME_PLACE = 0.5  # IoU


def value_error(expected: np.ndarray, found: np.ndarray, span: float) -> float:
    """The RMS error over the spread, or the share of integers that differ."""
    if expected.shape != found.shape:
        return np.inf
    if expected.dtype.kind != "f":
        return float(np.mean(expected != found))
    # A mask or a score can be all but constant on a few frames, and then one step of its range is no fault.
    spread = max(float(expected.std()), span / 50) or 1
    return float(np.sqrt(np.mean(np.square(expected - found, dtype=np.float64))) / spread)


def box_error(expected: list[np.ndarray], found: list[np.ndarray]) -> float | None:
    """The share of confident boxes that the other side lacks, or None if there are none. Their order is of no account.

    Each side is the outputs of TI's detection layer: rows, or SSD's boxes, labels and scores.
    """
    lacking: list[bool] = []
    for first, second in zip(_rows(expected), _rows(found)):
        for own, other in ((first, second), (second, first)):
            lacking += [not _has_partner(row, other) for row in own[own[:, 4] >= CONFIDENT]]
    return float(np.mean(lacking)) if lacking else None


def _rows(outputs: list[np.ndarray]) -> np.ndarray:
    """For each frame, rows of four corners, a score and a class."""
    if len(outputs) == 1:
        return outputs[0][:, 0]
    boxes, labels, scores = (values[:, 0] for values in outputs)
    return np.dstack([boxes, scores, labels])


def _has_partner(row: np.ndarray, others: np.ndarray) -> bool:
    others = others[others[:, 5] == row[5]]
    shared = (np.minimum(row[2:4], others[:, 2:4]) - np.maximum(row[:2], others[:, :2])).clip(0).prod(axis=1)
    areas = (row[2:4] - row[:2]).prod() + (others[:, 2:4] - others[:, :2]).prod(axis=1)
    return bool((shared >= SAME_PLACE * (areas - shared)).any())
