"""Choosing each activation's range."""

from math import prod

import numpy as np
import onnx_ir as ir

from edgeship.graph.nodes import constant, shape
from edgeship.quantize.grid import EVERYTHING, Form, Grid, Range
from edgeship.quantize.observe import Seen
from edgeship.quantize.placement import Group, clamp_of
from edgeship.quantize.sensitivity import Sensitivity
from edgeship.quantize.tensors import name

COHERENCE = 16  # clipped neighbours err in one direction, so their errors add up instead of cancelling
PER_OCTAVE = 12
STRETCHES = 2 ** (1.5 - np.arange(5 * PER_OCTAVE) / PER_OCTAVE)  # of the range seen
UNSEEN = ((1.0, 0.8), (3.0, 0.2))  # an exponential tail as two points: distance in its scale, and share
LEAST_TAIL = 0.05
BOUNDED = {"Sigmoid": (0.0, 1.0), "HardSigmoid": (0.0, 1.0), "Softmax": (0.0, 1.0), "Tanh": (-1.0, 1.0)}


def extremes(group: Group, seen: dict[str, Seen]) -> Range:
    ends = [end for value in group.members for end in (seen[name(value)].low.min(), seen[name(value)].high.max())]
    for array in map(constant, group.constants):
        assert array is not None
        finite = array[np.isfinite(array)]
        ends += [finite.min(initial=0), finite.max(initial=0)]
    for value in group.members:
        if source := _byte_source(value):
            ends += [source.min, source.max]
    return min(0.0, float(min(ends))), max(0.0, float(max(ends)))


def _byte_source(value: ir.Value) -> np.iinfo | None:
    """Bytes that are cast to float fit a grid exactly."""
    cast = value.producer()
    source = cast.inputs[0] if cast and cast.op_type == "Cast" else None
    if source is None or source.dtype not in (ir.DataType.UINT8, ir.DataType.INT8):
        return None
    return np.iinfo(source.dtype.numpy())


def least_noise(
    group: Group, form: Form, seen: dict[str, Seen], measured: Sensitivity, windows: dict[ir.Value, Range]
) -> Grid:
    """The grid for which rounding and clipping together do the least to the model's outputs."""
    low, high = extremes(group, seen)
    limits = np.array([_limits(value, windows[value]) for value in group.sources])
    bottom, top = limits[:, 0].min(), limits[:, 1].max()
    rounding = sum(np.sum(measured.gains.get(name(value), 0)) for value in group.sources) / 12
    if group.constants or any(value.is_graph_input() or _byte_source(value) for value in group.members):
        return form.grid(low, high)
    if not rounding or any(name(value) not in measured.gains for value in group.sources):
        # Scores come after what was measured, and calibration frames need not hold the highest.
        return form.grid(*((bottom, top) if measured.gains and np.isfinite(limits).all() else (low, high)))
    sides = []
    for sign, end, limit in ((-1, low, bottom), (1, high, top)):
        # Values that rest at a limit have no gradient, yet moving that limit would change every one of them.
        rests = end == 0 or abs(end) >= abs(limit) * 0.999
        ends = np.array([abs(end)]) if rests else np.minimum(abs(end) * STRETCHES, abs(limit))
        clipping = np.zeros(len(ends))
        for value in () if rests else group.sources:
            own = seen[name(value)]
            extreme = own.high if sign > 0 else -own.low
            clipping += _clipping(value, extreme, measured.peak_gains[name(value)], abs(end), abs(limit))
        sides.append((ends, clipping))
    (lows, below), (highs, above) = sides
    steps = form.steps(-lows[:, None], highs)
    best_low, best_high = np.unravel_index((rounding * steps**2 + below[:, None] + above).argmin(), steps.shape)
    return form.grid(-lows[best_low], highs[best_high])


def _limits(value: ir.Value, window: Range) -> Range:
    """What the tensor can hold and its readers can tell apart."""
    producer = value.producer()
    low, high = (clamp_of(producer) or BOUNDED.get(producer.op_type, EVERYTHING)) if producer else EVERYTHING
    return max(low, window[0]), min(high, window[1])


def _clipping(value: ir.Value, extreme: np.ndarray, gains: np.ndarray, end: float, limit: float) -> np.ndarray:
    """The noise from clipping at each of STRETCHES, going by each frame's extreme in each channel.

    One new frame in (frames + 1) will pass a channel's record, by about as much as the highest values seen differ.
    """
    frames, positions = len(extreme), prod(shape(value)) // len(gains)
    ranked = np.sort(extreme, 0)[-min(frames, 7) :]
    tail = np.maximum(ranked.mean(0) - ranked[0], LEAST_TAIL * ranked[-1])
    unseen = [np.minimum(ranked[-1] + distance * tail, limit) for distance, _ in UNSEEN]
    shares = np.vstack([extreme, *unseen]) / np.float32(end)
    chances = np.array([*[1] * frames, *(share for _, share in UNSEEN)]) / frames
    far = np.nonzero(shares > STRETCHES[-1])
    shares = shares[far].astype(np.float64)
    weights = chances[far[0]] * gains[far[1]] * min(positions, COHERENCE) / positions
    first = np.clip(1 - PER_OCTAVE * np.log2(shares / STRETCHES[0]), 0, None).astype(np.intp)  # stretch that clips it
    count, total, squares = (
        np.bincount(first, weights * shares**power, len(STRETCHES)).cumsum()[: len(STRETCHES)] for power in range(3)
    )
    return end**2 * np.maximum(squares - 2 * STRETCHES * total + STRETCHES**2 * count, 0)
