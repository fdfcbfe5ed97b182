"""Telling frames apart, and picking a diverse few. Only their content counts, never their names or order."""

import hashlib
import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from edgeship.frames.pictures import planes

GRID = 8
POINTS = 64
# Two pictures are one if they differ by less than these shares of their contrast, as after saving a JPEG again.
CELL_TOLERANCE = 0.02  # in every cell of the grid
POINT_TOLERANCE = 0.08  # on average, at single pixels
ROUNDS = 3


@dataclass(frozen=True)
class Fingerprint:
    digest: bytes
    cells: np.ndarray  # mean values over a coarse grid
    points: np.ndarray
    contrast: float  # 0 where only an exact copy counts as a duplicate


def fingerprint(tensors: list[np.ndarray]) -> Fingerprint:
    digest = hashlib.sha256()
    cells, points, contrasts = [], [], []
    for values in tensors:
        digest.update(np.ascontiguousarray(values).data)
        # Steps of the golden ratio fall evenly, and on no row or column in particular.
        spots = (np.arange(POINTS) * (math.sqrt(5) - 1) / 2 % 1 * values.size).astype(int)
        points.append(values.reshape(-1)[spots].astype(np.float64))
        picture = planes(values)
        cells.append(points[-1] if picture is None else _cell_means(picture))
        whole = picture is not None and picture.size == values.size
        contrasts.append(float(points[-1].std()) if whole else 0.0)
    return Fingerprint(digest.digest(), np.concatenate(cells), np.concatenate(points), min(contrasts))


def _cell_means(picture: np.ndarray) -> np.ndarray:
    rows, columns = (np.arange(GRID + 1) * side // GRID for side in picture.shape[1:])
    bands = np.stack([picture[:, top:end].mean(1, dtype=np.float32) for top, end in pairwise(rows)], 1)
    return (np.add.reduceat(bands, columns[:-1], 2, dtype=np.float64) / np.diff(columns)).reshape(-1)


def distinct(prints: list[Fingerprint], taken: list[Fingerprint] | None = None) -> list[int]:
    """The indices of frames that repeat neither each other nor one of `taken`, in the order of their digests."""
    kept = list(taken or [])
    seen = {item.digest for item in kept}
    # Three cells rule out nearly every pair at little cost.
    probes = np.linspace(0, len(prints[0].cells) - 1, 5).astype(int)[1:-1]
    quick = np.empty((len(probes), len(kept) + len(prints)), np.float64)
    for position, item in enumerate(kept):
        quick[:, position] = item.cells[probes]
    chosen = []
    for index in sorted(range(len(prints)), key=lambda index: prints[index].digest):
        item = prints[index]
        if item.digest in seen:
            continue
        seen.add(item.digest)
        gaps = np.abs(quick[:, : len(kept)] - item.cells[probes, None]).max(0)
        near = np.flatnonzero(gaps < CELL_TOLERANCE * item.contrast)
        if not near.size or not _repeats(item, [kept[position] for position in near[gaps[near].argsort()[:64]]]):
            quick[:, len(kept)] = item.cells[probes]
            kept.append(item)
            chosen.append(index)
    return chosen


def _repeats(item: Fingerprint, others: list[Fingerprint]) -> bool:
    cells = np.abs(np.array([other.cells for other in others]) - item.cells).max(1)
    points = np.abs(np.array([other.points for other in others]) - item.points).mean(1)
    return bool(((cells < CELL_TOLERANCE * item.contrast) & (points < POINT_TOLERANCE * item.contrast)).any())


def diverse(prints: list[Fingerprint], count: int) -> list[int]:
    """One typical frame from each of `count` clusters, so that a rare scene counts as much as a common one.

    The frame nearest to a cluster's centre would be its blandest, and would calibrate too narrow a range.
    """
    if count >= len(prints):
        return list(range(len(prints)))
    features = np.array([item.cells for item in prints])
    features -= features.min(0)
    # Whole numbers add up exactly in any order, so the choice does not depend on the CPU or its threads.
    features = np.rint(features * (255 / (features.max() or 1)))
    norms = (features**2).sum(1)

    def distances(centres: np.ndarray) -> np.ndarray:
        return norms[:, None] - 2 * features @ centres.T + (centres**2).sum(1)

    seeds = [int(distances(np.rint(features.mean(0, keepdims=True))).argmin())]
    nearest = np.full(len(prints), np.inf)
    while len(seeds) < count:
        nearest = np.minimum(nearest, distances(features[seeds[-1:]])[:, 0])
        nearest[seeds[-1]] = -1
        seeds.append(int(nearest.argmax()))
    centres = features[seeds]
    for _ in range(ROUNDS):
        table = distances(centres)
        cluster = table.argmin(1)
        cluster[seeds] = range(count)  # none is ever empty
        groups = [np.flatnonzero(cluster == index) for index in range(count)]
        centres = np.rint([features[group].mean(0) for group in groups])
    return sorted(
        int(group[table[group, index].argsort(kind="stable")[len(group) // 2]]) for index, group in enumerate(groups)
    )
