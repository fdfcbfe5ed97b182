"""Whether a device's output is the reference output. Axis 0 counts frames.

Runtimes round int8 arithmetic differently, and in a deep network one changed rounding changes all that follow. So two
honest runs can be as far apart as each is from the float model. One figure is held against the tolerance; the other
checks are for the faults that an average hides.
"""

from __future__ import annotations

from itertools import permutations
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from edgeship.results.bundle import Manifest

FEW = 16  # fewer values than this are too few for statistics
MANY = 256
FEWEST_LEVELS = 64  # a quantisation step is believed only if the range holds at least this many
SMALL_PART = 1 / 16  # channels below this share of the largest value are also judged by themselves
SHARED_LEVELS = 32  # if they share the large channels' int8 scale, the small ones have no more values than this
REROUNDING = 1.5  # two independent errors of one size are sqrt(2) times that apart
SCATTER = 3  # times its usual error, by which a lone value can be out
LOPSIDED = 4  # times as many values side with another frame as with their own; by chance it is 1
REACH = 0.25  # share of their height by which extremes may move; between runtimes, noisy detectors showed up to 0.06
SURE = 0.5  # a probability that no rounding takes to nothing
WIDEST = 10  # times the target's own tolerance
UNRECOGNISABLE = 0.7  # an output that is all zeros, or noise, scores 1 or more


class OutputMismatch(Exception):
    """Completes the sentence "Output 'x' ..."."""


def tolerance_for(name: str, expected: np.ndarray, manifest: Manifest) -> float:
    """The target's tolerance, or what quantisation cost this output on held-out frames if that is more."""
    noise = _noise(_measured(name, expected, manifest), holds_labels(name, expected, manifest))
    return min(max(manifest["tolerance"], REROUNDING * noise), WIDEST * manifest["tolerance"])


def slack_for(name: str, expected: np.ndarray, manifest: Manifest) -> float:
    """A difference that does not count. A few values may all lie near 0, and their errors do not average out."""
    count = expected[0].size
    if not 0 < count < FEW:
        return 0.0
    error_rms = _measured(name, expected, manifest).get("error_rms", 0)
    return SCATTER * error_rms / count**0.5


def _measured(name: str, expected: np.ndarray, manifest: Manifest) -> dict[str, float]:
    """The gate's metrics of an output. One that collapsed gets none: that is not rounding, and excuses nothing."""
    evaluation = manifest.get("evaluation")
    metrics = evaluation.get("outputs", {}).get(name, {}) if evaluation else {}
    return metrics if REROUNDING * _noise(metrics, holds_labels(name, expected, manifest)) <= UNRECOGNISABLE else {}


def _noise(metrics: dict[str, float], labels: bool) -> float:
    """The relative error that quantisation cost, in the measure that `distance` uses."""
    if labels:
        return 1 - metrics.get("mask_agreement", 1)
    return 10 ** (-max(metrics.get("sqnr_db", np.inf), 0) / 20)


def distance(
    found: np.ndarray, expected: np.ndarray, tolerance: float, slack: float = 0.0, labels: bool | None = None
) -> float:
    """Return the error of the worst frame, or raise OutputMismatch if the output is wrong."""
    if found.shape != expected.shape or found.dtype != expected.dtype:
        raise OutputMismatch(f"is {found.dtype}{list(found.shape[1:])}, not {expected.dtype}{list(expected.shape[1:])}")
    if found.tobytes() == expected.tobytes():
        return 0.0
    labels = _look_like_labels(expected) if labels is None else labels
    error = _label_error(found, expected) if labels else _number_error(found, expected, tolerance, slack)
    if np.count_nonzero(expected != expected[0]) >= FEW and (found == found[0]).all():
        raise OutputMismatch("is the same for every frame")
    if error > tolerance:
        raise OutputMismatch(f"is {error:.3g} away from the reference, and the tolerance is {tolerance:.3g}")
    return error


def check_detector_parts(name: str, found: np.ndarray, expected: np.ndarray, manifest: Manifest) -> None:
    """Objectness and class scores are mostly near zero, so a fault in either hardly changes an output's average."""
    if found.tobytes() == expected.tobytes():
        return
    layouts = [head["layout"] for head in manifest["task"]["heads"] if "layout" in head] if "task" in manifest else []
    for part in (part for layout in layouts for part in (*layout["objectness"], *layout["scores"])):
        if part["output"] == name:
            got, wanted = (
                values.reshape(-1, part["width"], part["inner"])[:, part["start"] : part["stop"]]
                for values in _finite(found, expected)
            )
            try:
                _check_part(got, wanted)
            except OutputMismatch as mismatch:
                raise OutputMismatch(f"{mismatch}, among its scores from column {part['start']}") from None


def _check_part(found: np.ndarray, expected: np.ndarray) -> None:
    """Both are [rows, columns, more rows], of all frames."""
    _check_sure_scores(found, expected)
    levels = np.unique(expected)
    if len(levels) <= FEW:
        return
    if np.ptp(found) == 0:
        raise OutputMismatch("holds one value throughout")
    _check_extremes(found, expected)
    clear = _span(levels) * SMALL_PART
    for column in np.flatnonzero((np.ptp(found, axis=(0, 2)) == 0) & (np.ptp(expected, axis=(0, 2)) > clear)):
        if len(np.unique(expected[:, column])) > FEW:
            raise OutputMismatch(f"holds one value for class {column}")
    stands_out = len(levels) > SHARED_LEVELS and np.ptp(levels) > _span(levels) / 2
    if stands_out and _relative(found[None], expected[None]) > UNRECOGNISABLE:
        raise OutputMismatch("is unrecognisable")


def _check_sure_scores(found: np.ndarray, expected: np.ndarray) -> None:
    """Frames with a single object have too few different scores for any other check."""
    has_one = expected.size > 0 and SURE <= expected.min() + SURE < expected.max() <= 1
    if has_one and np.ptp(found) < SMALL_PART:
        raise OutputMismatch(f"is blank where a score should reach {expected.max():.2g}")


def holds_labels(name: str, expected: np.ndarray, manifest: Manifest) -> bool:
    """Class 7 is no nearer to class 8 than to class 900. The task says which outputs are such."""
    heads = [head for head in manifest["task"]["heads"] if name in head["outputs"]] if "task" in manifest else []
    if not heads or heads[0]["task"] == "detection":  # whose head names no single output's meaning
        return _look_like_labels(expected)
    return heads[0].get("scores") == "indices"


def _look_like_labels(expected: np.ndarray) -> bool:
    """For a bundle of edgeship 0.1, which has no task. Bytes with many values are pixels or scores."""
    if expected.dtype.kind == "f":
        return False
    return expected.dtype.itemsize > 1 or len(np.unique(expected)) < FEWEST_LEVELS


def _label_error(found: np.ndarray, expected: np.ndarray) -> float:
    """The share of labels that differ."""
    wrong = found != expected
    labels, counts = np.unique(expected, return_counts=True)
    foreground = expected != labels[counts.argmax()]
    if foreground.sum() >= FEW and wrong[foreground].mean() > UNRECOGNISABLE:
        raise OutputMismatch("agrees with the reference only on its commonest label")
    return float(wrong.reshape(len(wrong), -1).mean(axis=1).max())


def _number_error(found: np.ndarray, expected: np.ndarray, tolerance: float, slack: float) -> float:
    finite = np.isfinite(expected)
    if not np.isfinite(found[finite]).all() or (found[~finite] != expected[~finite]).any():
        raise OutputMismatch("differs from the reference in its NaN or infinite values")
    found, expected = (values.astype(np.float64) for values in _finite(found, expected))
    error = _relative(found, expected, slack)
    if error > tolerance:
        return error
    _check_small_channels(found, expected)  # whose whole range may be one step of the large ones
    if error == 0:
        return error
    _check_blanks(found, expected)
    _check_scores(found, expected)
    _check_order(found, expected)
    _check_extremes(found, expected)
    # Rounding scatters values. It does not shift or stretch them all, as a wrong scale or zero point does.
    shift = abs(found.mean() - expected.mean())
    stretch = abs(found.std() - expected.std())
    drift = max(shift, stretch) / (expected.std() or np.inf)
    if expected[0].size >= MANY and min(error, drift) > tolerance / 2:
        raise OutputMismatch(f"is shifted or scaled as a whole, by {drift:.3g} of its spread")
    return error


def _finite(found: np.ndarray, expected: np.ndarray) -> list[np.ndarray]:
    return [np.where(np.isfinite(expected), values, 0) for values in (found, expected)]


def _check_extremes(found: np.ndarray, expected: np.ndarray) -> None:
    """The answers are the few values that stand out. Rounding changes which they are, but hardly their height."""
    if expected.size < MANY:
        return
    got, wanted = (np.sort(values, axis=None).astype(np.float64) for values in (found, expected))
    if np.count_nonzero(np.diff(wanted)) < FEW:
        return  # a single step is a large share of the range
    for which, end in ("highest", np.s_[-FEW:]), ("lowest", np.s_[:FEW]):
        reached, due = got[end].mean(), wanted[end].mean()
        if abs(reached - due) > REACH * abs(due - wanted[len(wanted) // 2]) + _span(wanted) * SMALL_PART:
            raise OutputMismatch(f"has its {which} values near {reached:.3g}, not {due:.3g}")


def _check_small_channels(found: np.ndarray, expected: np.ndarray) -> None:
    """Scores beside box coordinates: the large values would drown any error in the small ones."""
    sizes = np.abs(expected)
    for axis in range(1, expected.ndim):
        if expected[0].size < FEW * expected.shape[axis]:
            continue  # a channel of a few values can be small by chance
        peaks = sizes.max(axis=tuple(other for other in range(expected.ndim) if other != axis))
        small = peaks < peaks.max() * SMALL_PART
        part = expected.compress(small, axis)
        _check_sure_scores(found.compress(small, axis), part)
        if len(np.unique(part)) > SHARED_LEVELS:
            if _relative(found.compress(small, axis), part) > UNRECOGNISABLE:
                raise OutputMismatch(f"is wrong in its channels of small values, along axis {axis - 1}")
            _check_extremes(found.compress(small, axis), part)


def _check_blanks(found: np.ndarray, expected: np.ndarray) -> None:
    """A channel or a strip that was never written is a small share of the whole."""
    for axis in range(1, expected.ndim):
        got, wanted = (np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1) for values in (found, expected))
        lost = np.sqrt(np.mean((got - wanted) ** 2, axis=1)) > UNRECOGNISABLE * expected.std()
        for index in np.flatnonzero(lost & (np.ptp(got, axis=1) == 0)):
            if len(np.unique(wanted[index])) > FEW:
                raise OutputMismatch(f"holds one value throughout place {index} of axis {axis - 1}")


def _check_scores(found: np.ndarray, expected: np.ndarray) -> None:
    """Among a thousand scores, the one that is the answer weighs little in an average."""
    is_vector = FEW <= expected[0].size == max(expected.shape[1:], default=0)
    if is_vector and np.abs(found - expected).max() > _span(expected) / 2 > 0:
        raise OutputMismatch("has a score that is off by more than half the range of all")


def _check_order(found: np.ndarray, expected: np.ndarray) -> None:
    """A fixed camera's frames are so alike that a stale buffer would be within the tolerance."""
    for own, other in permutations(range(min(len(found), FEW)), 2):
        lead = np.abs(found[own] - expected[own]) - np.abs(found[own] - expected[other])
        if (lead > 0).sum() >= max(MANY, LOPSIDED * int((lead < 0).sum())):
            raise OutputMismatch(f"gives frame {own} the answer of frame {other}")


def _span(values: np.ndarray) -> float:
    """Frames with nothing to detect use only the lowest few steps of a probability's range."""
    return 1.0 if values.min() >= 0 and values.max() <= 1 else float(np.ptp(values))


def _relative(found: np.ndarray, expected: np.ndarray, slack: float = 0.0) -> float:
    """RMS error beyond one quantisation step or the slack, over the reference's RMS spread."""
    levels = np.unique(expected)
    step = min(np.diff(levels).min(), _span(levels) / FEWEST_LEVELS) if len(levels) > 1 else 0.0
    excess = np.maximum(np.abs(found - expected) - max(step, slack), 0).reshape(len(expected), -1)
    few = expected[0].size < FEW or len(levels) == 1
    spread = np.sqrt(np.mean(expected**2)) if few else expected.std()
    return float(np.sqrt(np.mean(excess**2, axis=1)).max() / (spread or 1.0))
