"""What it costs at the model's outputs to end a tensor's range short of its values."""

from math import log, prod

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.nodes import shape
from edgeship.quantize.calibration.sensitivity import TRIAL_CUT, Sensitivity
from edgeship.quantize.calibration.statistics import ChannelStats
from edgeship.quantize.tensors import name

COHERENCE = 16  # where none was measured
SHALLOWER = 0.5  # coherence is measured at a deep cut, where more neighbours are clipped together
LEAST_COHERENCE = 0.25
PER_OCTAVE = 12
STRETCHES = 2 ** (1.5 - np.arange(5 * PER_OCTAVE) / PER_OCTAVE)  # of the range seen
UNSEEN = ((1.0, 0.8), (3.0, 0.2))  # an exponential tail as two points: distance in its scale, and share
LEAST_TAIL = 0.05  # of a channel's record


def clipping_noise(
    value: ir.Value, sign: int, stats: ChannelStats, sensitivity: Sensitivity, origin: float, end: float, limit: float
) -> np.ndarray:
    """The noise from clipping at each of STRETCHES, going by each frame's extreme in each channel.

    One new frame in (frames + 1) will pass a channel's record, by about as much as the highest values seen differ.
    """
    extremes, gains = np.sort(stats.end(sign) - sign * origin, 0), sensitivity.peak_gains[name(value)]
    frames, positions = len(extremes), prod(shape(value)) // len(gains)
    found = sensitivity.coherence.get((name(value), sign))
    coherence = min(positions, COHERENCE) if found is None else np.maximum(SHALLOWER * found, LEAST_COHERENCE)
    highest = extremes[-7:]
    tail = np.maximum(highest.mean(0) - highest[0], LEAST_TAIL * highest[-1])
    unseen = [np.minimum(highest[-1] + distance * tail, limit - sign * origin) for distance, _ in UNSEEN]
    chances = np.array([*[1] * frames, *(share for _, share in UNSEEN)]) / frames
    errors = _squared_excess(np.vstack([extremes, *unseen]) / np.float32(end), chances)
    growth = _growth(extremes[frames // 2] / end, sign * (stats.mean - origin) / end, positions)
    errors *= np.minimum(coherence * growth, np.maximum(coherence, positions))
    return end**2 * (errors @ gains) / positions


def _squared_excess(peaks: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """Stretches x channels: the expected square of what a channel's peak has beyond each stretch."""
    rows, channels = np.nonzero(peaks > STRETCHES[-1])
    far, width = peaks[rows, channels].astype(np.float64), peaks.shape[1]
    first = np.clip(1 - PER_OCTAVE * np.log2(far / STRETCHES[0]), 0, len(STRETCHES) - 1).astype(np.intp)  # to clip it
    # Running sums of the chances, and of their first and second moments, give every stretch's squared error at once.
    count, total, squares = (
        np.bincount(first * width + channels, chances[rows] * far**power, len(STRETCHES) * width)
        .reshape(-1, width)
        .cumsum(0)
        for power in range(3)
    )
    return np.maximum(squares - 2 * STRETCHES[:, None] * total + STRETCHES[:, None] ** 2 * count, 0)


def _growth(peaks: np.ndarray, means: np.ndarray, positions: int) -> np.ndarray | float:
    """Stretches x channels: how many times more a cut costs than its peak suggests, as it nears the channel's mean.

    Values thin out about exponentially from the mean, where there are `positions`, to a usual frame's peak, where
    there is one. The measured coherence covers a cut as deep as the trial's.
    """
    tried = np.float32(1 - TRIAL_CUT)
    if log(positions) < 2:  # no cut meets many more
        return 1.0
    depths = (peaks - STRETCHES[:, None].astype(np.float32)) / np.maximum(peaks - means, 1e-20)
    depths = depths.clip(tried, 1)
    return np.maximum(np.exp(log(positions) * (depths - tried)) * (tried / depths) ** 2, 1)
