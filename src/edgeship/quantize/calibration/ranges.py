"""Choosing each activation's range."""

import numpy as np
import onnx_ir as ir

from edgeship.graph.analysis.ranges import Range
from edgeship.graph.ir.nodes import constant, producer, shape
from edgeship.graph.ir.qdq import QuantParams
from edgeship.quantize.calibration.clipping import STRETCHES, clipping_noise
from edgeship.quantize.calibration.sensitivity import ALL_NOISE, Sensitivity
from edgeship.quantize.calibration.statistics import ChannelStats
from edgeship.quantize.parameters import QuantSpec
from edgeship.quantize.qdq.placement import RESTING, TiedTensors, value_limits
from edgeship.quantize.tensors import name

INSURANCE = 0.1  # of an average tensor's noise
CERTAIN = 5.0  # the logit of a score within two steps of 1
DIPPING = ("HardSwish", "Gelu", "Mish")


def extremes(group: TiedTensors, stats: dict[str, ChannelStats]) -> Range:
    """The range that holds zero, the group's constants and every value that calibration saw."""
    ends = [end for value in group.members for end in (stats[name(value)].low.min(), stats[name(value)].high.max())]
    ends += _constant_range(group)
    for value in group.members:
        if source := _byte_source(value):
            ends += [source.min, source.max]
    return min(0.0, float(min(ends))), max(0.0, float(max(ends)))


def _constant_range(group: TiedTensors) -> Range:
    arrays = [array[np.isfinite(array)] for array in map(constant, group.constants) if array is not None]
    values = np.concatenate([[0.0], *arrays])
    return values.min(), values.max()


def _byte_source(value: ir.Value) -> np.iinfo | None:
    """The limits of the bytes that this value is cast from, if it is. A scale of 1 holds those exactly."""
    cast = producer(value, "Cast")
    source = cast.inputs[0] if cast else None
    if source is None or source.dtype not in (ir.DataType.UINT8, ir.DataType.INT8):
        return None
    return np.iinfo(source.dtype.numpy())


def usual_noise(groups: list[TiedTensors], stats: dict[str, ChannelStats], sensitivity: Sensitivity) -> float:
    """The rounding noise that an average tensor makes at the outputs, with 8 bits over its whole range."""
    noises = [_rounding_noise(group, sensitivity) * (np.ptp(extremes(group, stats)) / 255) ** 2 for group in groups]
    return float(np.minimum(noises or 0, ALL_NOISE).mean())


def _rounding_noise(group: TiedTensors, sensitivity: Sensitivity) -> float:
    """The noise at the outputs, for a step of 1."""
    return sum(np.sum(sensitivity.gains.get(name(value), 0)) for value in group.sources) / 12


def least_noise(
    group: TiedTensors, spec: QuantSpec, stats: dict[str, ChannelStats], sensitivity: Sensitivity, usual: float
) -> QuantParams:
    """The parameters for which rounding and clipping together do the least to the model's outputs.

    `usual` is an average tensor's noise. One that makes far less buys room for frames unlike any seen.
    """
    low, high = extremes(group, stats)
    bounds = np.array([value_limits(value) for value in group.sources])
    bottom, top = bounds[:, 0].min(), bounds[:, 1].max()
    rounding = _rounding_noise(group, sensitivity)
    if any(value.is_graph_input() or _byte_source(value) for value in group.members):
        return spec.params(low, high)
    if not rounding or any(name(value) not in sensitivity.gains for value in group.sources):
        # Scores come after what was measured, and calibration frames need not hold the highest.
        return spec.params(bottom, top * _margin(group, spec)) if np.isfinite(bounds).all() else spec.params(low, high)
    heads = [sensitivity.heads[name(value)] for value in group.members if name(value) in sensitivity.heads]
    if any(heads):
        return spec.params(max(low - 1, bottom), min(max(high, CERTAIN), top))
    # Each end is measured from the middle of the values, so that a tensor seen only far below zero can still grow.
    origin = float(np.mean([stats[name(value)].mean.mean() for value in group.sources])) if bottom < 0 < top else 0.0
    kept = (low, high) if heads else _constant_range(group)  # an output's peaks are what it is read for
    sides = []  # for the low end and the high one: where it could lie, and the noise of clipping there
    for sign, limit, least in ((-1, -bottom, -kept[0]), (1, top, kept[1])):
        furthest = max(float(stats[name(value)].end(sign).max()) for value in group.members)
        reach = furthest - sign * origin
        if reach <= 0 or furthest >= limit * RESTING or (sign < 0 and any(map(_has_a_dip, group.sources))):
            sides.append((np.array([max(furthest * _margin(group, spec), least)]), np.zeros(1)))
            continue
        ends = np.maximum(np.minimum(sign * origin + reach * STRETCHES, limit), least)
        costs = sum(
            clipping_noise(value, sign, stats[name(value)], sensitivity, origin, reach, limit)
            for value in group.sources
        )
        sides.append((ends, costs + INSURANCE * usual * (reach / (ends - sign * origin)) ** 2))
    (lows, below), (highs, above) = sides
    scales = spec.scales(-lows[:, None], highs)
    noise = rounding * scales**2 + below[:, None] + above
    best_low, best_high = np.unravel_index(noise.argmin(), noise.shape)
    return spec.params(-lows[best_low], highs[best_high])


def _has_a_dip(value: ir.Value) -> bool:
    """Whether it is x * gate(x). Its lowest values are no tail: much of a channel can lie in the dip below zero."""
    node = value.producer()
    if node is None or node.op_type != "Mul":
        return node is not None and node.op_type in DIPPING
    gates = [gate for gate in node.predecessors() if "Sigmoid" in gate.op_type]
    return any(shape(gate.outputs[0]) == shape(value) for gate in gates)


def _margin(group: TiedTensors, spec: QuantSpec) -> float:
    """The factor by which to stretch a range that ends at a limit."""
    if spec.scheme.power_of_two:
        return 127 / 128  # losing the last step of a range such as [0, 1] is better than doubling every step
    # With 254 steps in and out, a HardSigmoid only renames them. With 255, every value would be a rounding tie.
    return 255 / 254 if all(producer(value, "HardSigmoid") for value in group.sources) else 1
