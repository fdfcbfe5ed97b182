"""How much noise in each channel of each tensor reaches the model's outputs.

Random signs are put on the outputs and sent backwards, so one run measures every tensor at once.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from math import prod

import numpy as np
import onnx_ir as ir

from edgeship.graph.analysis.ranges import clamp_of
from edgeship.graph.ir.nodes import shape, sole_reader, upstream
from edgeship.graph.ir.operators import ARITHMETIC, SHAPE_ONLY
from edgeship.graph.runtime import Feed
from edgeship.quantize.calibration.gradients import backward
from edgeship.quantize.calibration.statistics import ChannelStats
from edgeship.quantize.copying import CopyBuilder
from edgeship.quantize.qdq.placement import rests_at, value_limits
from edgeship.quantize.subgraphs import feed_for, subgraph_session
from edgeship.quantize.tensors import ChannelAxes, activations, is_activation, name
from edgeship.quantize.weights.layers import layers_of
from edgeship.quantize.workers import Workers

ALL_NOISE = 1.0  # an estimate above the outputs' whole power, as for a mask of 0 and -1e9, means no more than this
BACKGROUND = 0.05  # the weight that all output values keep, beside those that are important
LOGIT_SPREAD = 3.0
TRIAL_CUT = 0.6  # of the way from a channel's mean to its extreme
# A saturated score hides the noise before it on most frames, so outputs are taken from before these.
AFTER_HEADS = (
    *(op for op in SHAPE_ONLY if op not in ("MaxPool", "Slice", "Split", "Gather")),
    "Concat",
    "Sigmoid",
    "Softmax",
)


@dataclass
class Sensitivity:
    """How noise travels from each tensor, by name, to the outputs, where it is given as a share of their power."""

    heads: dict[str, bool] = field(default_factory=dict)  # the last tensors measured, and whether they become scores
    gains: dict[str, np.ndarray] = field(default_factory=dict)  # by channel, for unit noise at every position
    peak_gains: dict[str, np.ndarray] = field(default_factory=dict)  # the same, had no position been clamped
    variances: dict[str, np.ndarray] = field(default_factory=dict)  # by channel, of the tensors that layers read
    # By end, -1 or 1, and channel: what clipping really costs, over what one independent error would. Neighbours that
    # are clipped together raise it, and a norm that divides the extremes down lowers it.
    coherence: dict[tuple[str, int], np.ndarray] = field(default_factory=dict)
    overflowed: list[str] = field(default_factory=list)  # tensors with a gradient that is not finite, and counts as 0


def measure(
    model: ir.Model,
    frames: Sequence[Feed],
    stats: dict[str, ChannelStats],
    workers: Workers,
    probes: int,
    clipped: Collection[ir.Value] = (),
    has_scores: bool = True,
    importance: Mapping[int, Feed] | None = None,
) -> Sensitivity:
    """Runs `probes` frames forwards and backwards. Coherence is measured only for the tensors in `clipped`.

    With the `importance` of each output value on some frames, those are probed, and little else counts.
    """
    graph, channels, builder = model.graph, ChannelAxes(model.graph), CopyBuilder.whole(model)
    last = {head: squashed and has_scores for head, squashed in heads(graph).items()}
    seeds = {head: builder.input(head, "seed") for head in last}
    weighted = {head: _favouring_scores(builder, head, seed) if last[head] else seed for head, seed in seeds.items()}
    stressed = [value for value in graph.outputs if importance and name(value) in next(iter(importance.values()))]
    stresses = {value: builder.input(value, "stress") for value in stressed}
    gradients = _gradients(builder, graph, [*weighted.items(), *stresses.items()])
    before_heads = {value for node in upstream(list(last)) for value in (*node.inputs, *node.outputs)} | set(last)
    gradients = {value: gradient for value, gradient in gradients.items() if value in before_heads}
    # For each tensor: its "gain", its "power", and the effect of clipping its low (-1) or high (1) end.
    sums: dict[tuple[ir.Value, str | int], ir.Value] = {}
    read = {layer.source for layer in layers_of(graph)}
    # The runtime starts from the node added last. In this order each gradient is reduced, and freed, once made.
    for value, gradient in reversed(gradients.items()):
        sums[value, "gain"] = _squares(builder, gradient, channels.split(value))
        if value in read:
            sums[value, "power"] = _squares(builder, value, channels.split(value))
        if value in clipped and prod(shape(value)) > channels.count(value):
            for sign, limit in zip((-1, 1), value_limits(value)):
                if not rests_at(stats[name(value)].end(sign).max(), limit):
                    cut = _cut(stats[name(value)], sign)
                    sums[value, sign] = _clipping(builder, value, gradient, sign, cut, channels)
    found = Sensitivity({name(head): scored for head, scored in last.items()})
    if not sums:
        return found
    runner = subgraph_session(builder, [builder.op("Concat", *sums.values(), axis=0)])
    builder.release()
    choices = list(importance) if importance else range(len(frames))
    probed = [choices[index * len(choices) // probes] for index in range(probes)]
    plain, stress = (BACKGROUND**0.5, _stress(importance, len(last))) if importance else (1, 0)

    def probe(index: int) -> np.ndarray:
        rng = np.random.default_rng(index)
        signs = {name(seed): _signs(rng, head, plain * _size(head, stats[name(head)])) for head, seed in seeds.items()}
        for value, seed in stresses.items():
            assert importance
            signs[name(seed)] = _signs(rng, value, stress) * importance[probed[index]][name(value)]
        return runner.run(None, feed_for(runner, frames[probed[index]] | signs))[0]

    results = np.array(workers.all(probe, range(probes)))
    finite = np.isfinite(results).all(0)
    means = np.nan_to_num(results, posinf=0).astype(np.float64).mean(0)
    starts = np.cumsum([channels.count(value) for value, _ in sums])[:-1]
    masks = _masks(graph)
    for (value, kind), mean, is_finite in zip(sums, np.split(means, starts), np.split(finite, starts)):
        _enter(found, value, kind, mean, stats[name(value)], probed)
        if kind == "gain" and not is_finite.all() and value not in masks:
            found.overflowed.append(name(value))
    return found


def _masks(graph: ir.Graph) -> set[ir.Value]:
    """What is made of integers by arithmetic alone. A mask's gradient overflows, yet its two values lose nothing."""
    found: set[ir.Value] = set()
    for node in graph:
        if node.op_type in ("Cast", *ARITHMETIC, *SHAPE_ONLY) and found >= {x for x in node.inputs if is_activation(x)}:
            found.update(node.outputs)
    return found


def _enter(
    found: Sensitivity, value: ir.Value, kind: str | int, sums: np.ndarray, stats: ChannelStats, probed: list[int]
) -> None:
    """Turns one measurement, a sum for each channel, into its entry in `found`."""
    key, positions = name(value), prod(shape(value)) / len(sums)
    if isinstance(kind, int):
        extremes = stats.end(kind)[np.mod(probed, len(stats.high))]
        excess = np.maximum(extremes - _cut(stats, kind), 0)
        lone = np.mean(excess**2, 0) * found.peak_gains[key] / positions
        if (cut := lone > 0).any():
            # A level channel is clipped all over the picture, and a spiky one in a few places. Each one's own figure is
            # noisy, so it goes half the way to that of all.
            of_all = sums.sum() / lone.sum()
            found.coherence[key, kind] = np.sqrt(of_all * np.divide(sums, lone, np.full_like(sums, of_all), where=cut))
    elif kind == "power":
        # The means are from other frames than the squares, so their difference can be near zero or below it.
        found.variances[key] = np.maximum(sums / positions - stats.mean**2, sums / positions / 16)
    else:
        found.peak_gains[key] = sums
        found.gains.setdefault(key, sums)
        # A clamp's zeros are stored exactly, so only the values that it lets through are rounded.
        if (reader := sole_reader(value)) and clamp_of(reader):
            found.gains[name(reader.outputs[0])] = found.gains[key]


def _cut(stats: ChannelStats, sign: int) -> np.ndarray:
    """Where each channel is clipped on trial, as a distance from zero towards the end that `sign` names."""
    return TRIAL_CUT * stats.end(sign).max(0) + (1 - TRIAL_CUT) * sign * stats.mean


def _clipping(
    builder: CopyBuilder, value: ir.Value, gradient: ir.Value, sign: int, cut: np.ndarray, channels: ChannelAxes
) -> ir.Value:
    """For each channel, the square of what clipping it at `cut` does to the outputs, to first order."""
    level = sign * channels.along(value, cut)
    beyond = builder.op("Sub", value, level) if sign > 0 else builder.op("Sub", level, value)
    excess = builder.op("Relu", beyond)
    effect = builder.by_channel("ReduceSum", builder.op("Mul", excess, gradient), channels.split(value))
    return builder.op("Mul", effect, effect)


def heads(graph: ir.Graph) -> dict[ir.Value, bool]:
    """The tensors that the outputs are made from, one for each part of an output, and whether a Sigmoid follows."""
    found: dict[ir.Value, bool] = {}
    visited: set[ir.Value] = set()
    pending: list[tuple[ir.Value | None, bool]] = [(value, False) for value in graph.outputs]
    while pending:
        value, scored = pending.pop()
        if value is None or value in visited or value.const_value is not None:
            continue
        visited.add(value)
        node = value.producer()
        if is_activation(value) and (node is None or node.op_type not in AFTER_HEADS):
            found[value] = scored
        elif node is not None:
            pending += [(source, scored or node.op_type == "Sigmoid") for source in node.inputs]
    return found


def _favouring_scores(builder: CopyBuilder, head: ir.Value, seed: ir.Value) -> ir.Value:
    """Half the weight goes to the few positions at which a detector's score is in doubt."""
    score = builder.op("Sigmoid", head)
    slope = builder.op("Mul", score, builder.op("Sub", 1.0, score))
    power = builder.op("Mul", slope, slope)
    share = builder.op("Div", power, builder.op("Add", builder.op("ReduceMean", power), 1e-12))
    return builder.op("Mul", seed, builder.op("Sqrt", builder.op("Mul", builder.op("Add", share, 1.0), 0.5)))


def _gradients(
    builder: CopyBuilder, graph: ir.Graph, seeds: list[tuple[ir.Value, ir.Value]]
) -> dict[ir.Value, ir.Value]:
    """Adds the backward pass, and returns the gradient at each tensor, the last tensor first."""
    arriving: dict[ir.Value, list[ir.Value]] = {value: [] for value in activations(graph)}
    for head, seed in seeds:
        arriving[head].append(seed)
    totals: dict[ir.Value, ir.Value] = {}

    def total(value: ir.Value) -> ir.Value | None:
        if arriving.get(value):
            totals[value] = reduce(lambda left, right: builder.op("Add", left, right), arriving[value])
        return totals.get(value)

    for node in reversed(graph):
        leaving = [total(value) for value in node.outputs]
        for index, value in enumerate(node.inputs):
            if value in arriving and any(leaving):
                arriving[value].append(backward(builder, node, index, leaving))
    for value in graph.inputs:
        total(value)
    return totals


def _squares(builder: CopyBuilder, tensor: ir.Value, sizes: tuple[int, int, int]) -> ir.Value:
    return builder.by_channel("ReduceSum", builder.op("Mul", tensor, tensor), sizes)


def _size(head: ir.Value, stats: ChannelStats) -> float:
    """Of the signs with which every head counts alike, whatever its range and however many values it has."""
    spread = max(float(np.sqrt(np.mean((np.stack([stats.high, stats.low]) - stats.mean.mean()) ** 2))), 1e-12)
    return float(1 / (spread * prod(shape(head)) ** 0.5))


def _stress(importance: Mapping[int, Feed], heads: int) -> float:
    """The factor with which what is important counts as much as all heads of logits otherwise do."""
    power = sum(float(np.vdot(part, part)) for parts in importance.values() for part in parts.values())
    return (heads * len(importance) / power) ** 0.5 / LOGIT_SPREAD if power else 0.0


def _signs(rng: np.random.Generator, head: ir.Value, size: float) -> np.ndarray:
    return np.where(rng.integers(0, 2, shape(head), np.bool_), np.float32(size), np.float32(-size))
