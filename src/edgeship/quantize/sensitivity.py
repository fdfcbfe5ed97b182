"""How much noise in each channel of each tensor reaches the model's outputs.

Random signs are put on the outputs and sent backwards, so one run measures every tensor at once.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import reduce
from math import prod

import numpy as np
import onnx_ir as ir

from edgeship.graph.nodes import shape, sole_reader
from edgeship.graph.runtime import Feed
from edgeship.quantize.gradients import backward
from edgeship.quantize.layers import layers_of
from edgeship.quantize.observe import Seen
from edgeship.quantize.placement import clamp_of, limits, rests, windows
from edgeship.quantize.schemes import SHAPE_ONLY
from edgeship.quantize.sketch import Sketch, by_channel, feed_for, traced
from edgeship.quantize.tensors import Channels, activations, is_activation, name
from edgeship.quantize.workers import Workers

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
    """By tensor. Noise at the outputs is given as a share of their power."""

    heads: dict[str, bool] = field(default_factory=dict)  # the last tensors measured, and whether they become scores
    gains: dict[str, np.ndarray] = field(default_factory=dict)  # by channel, for unit noise at every position
    peak_gains: dict[str, np.ndarray] = field(default_factory=dict)  # the same, had no position been clamped
    variances: dict[str, np.ndarray] = field(default_factory=dict)  # by channel, of the tensors that layers read
    # By end, -1 or 1: what clipping really costs, over what one independent error a channel would. Neighbours that
    # are clipped together raise it, and a norm that divides the extremes down lowers it.
    coherence: dict[tuple[str, int], float] = field(default_factory=dict)


def measure(
    model: ir.Model,
    frames: Sequence[Feed],
    seen: dict[str, Seen],
    workers: Workers,
    probes: int,
    clipped: Collection[ir.Value] = (),
) -> Sensitivity:
    """Coherence is measured for the tensors in `clipped`."""
    graph, found = model.graph, Sensitivity()
    channels, sketch, window = Channels(graph), traced(model), windows(graph)
    found.heads = {name(head): scored for head, scored in heads(graph).items()}
    seeds = {head: sketch.fresh("seed") for head in heads(graph)}
    weighted = {
        head: _favouring_scores(sketch, head, seed) if found.heads[name(head)] else seed for head, seed in seeds.items()
    }
    gradients = _gradients(sketch, graph, weighted)
    if not gradients:
        return found
    cuts = {
        (value, sign): _cut(seen[name(value)], sign)
        for value in gradients
        if value in clipped and prod(shape(value)) > channels.count(value)
        for sign, limit in zip((-1, 1), limits(value, window[value]))
        if not rests(seen[name(value)].end(sign).max(), limit)
    }
    sources = list(dict.fromkeys(layer.source for layer in layers_of(graph)))
    sums = [_squares(sketch, gradient, channels.split(value)) for value, gradient in gradients.items()]
    sums += [_squares(sketch, name(value), channels.split(value)) for value in sources]
    sums += [_clipping(sketch, value, gradients[value], sign, cut, channels) for (value, sign), cut in cuts.items()]
    given = {seed: (np.dtype(np.float32), shape(head)) for head, seed in seeds.items()}
    runner = sketch.session([sketch.op("Concat", *sums, axis=0)], given)
    probed = [index * len(frames) // probes for index in range(probes)]

    def probe(index: int) -> np.ndarray:
        rng = np.random.default_rng(index)
        signs = {seed: _signs(rng, head, seen[name(head)]) for head, seed in seeds.items()}
        result = runner.run(None, feed_for(runner, frames[probed[index]] | signs))[0]
        return np.nan_to_num(result, posinf=0).astype(np.float64)

    ends = np.cumsum([channels.count(value) for value in (*gradients, *sources, *(value for value, _ in cuts))])
    parts = iter(np.split(np.mean(workers.all(probe, range(probes)), 0), ends[:-1]))
    found.peak_gains = {name(value): next(parts) for value in gradients}
    found.gains = dict(found.peak_gains)
    for value in reversed(gradients):
        # A clamp's zeros are stored exactly, so only the values that it lets through are rounded.
        if (reader := sole_reader(value)) and clamp_of(reader):
            found.gains[name(reader.outputs[0])] = found.gains[name(value)]
    for value in sources:
        power = next(parts) * channels.count(value) / prod(shape(value))
        # The means are from other frames than the squares, so their difference can be near zero or below it.
        found.variances[name(value)] = np.maximum(power - seen[name(value)].mean ** 2, power / 16)
    for (value, sign), cut in cuts.items():
        extremes, real = seen[name(value)].end(sign), next(parts).sum()
        excess = np.maximum(extremes[np.mod(probed, len(extremes))] - cut, 0)
        if lone := np.mean(excess**2 * found.peak_gains[name(value)]) * len(cut) ** 2 / prod(shape(value)):
            found.coherence[name(value), sign] = real / lone
    return found


def _cut(seen: Seen, sign: int) -> np.ndarray:
    return TRIAL_CUT * seen.end(sign).max(0) + (1 - TRIAL_CUT) * sign * seen.mean


def _clipping(sketch: Sketch, value: ir.Value, gradient: str, sign: int, cut: np.ndarray, channels: Channels) -> str:
    level = sign * channels.along(value, cut)
    excess = sketch.op("Relu", sketch.op("Sub", *(value, level)[::sign]))
    effect = by_channel(sketch, "ReduceSum", sketch.op("Mul", excess, gradient), channels.split(value))
    return sketch.op("Mul", effect, effect)


def heads(graph: ir.Graph) -> dict[ir.Value, bool]:
    """The tensors that the outputs are made from, one for each part of an output, and whether they become scores."""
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


def _favouring_scores(sketch: Sketch, head: ir.Value, seed: str) -> str:
    """Half the weight goes to the few positions at which a detector's score is in doubt."""
    score = sketch.op("Sigmoid", head)
    slope = sketch.op("Mul", score, sketch.op("Sub", 1.0, score))
    power = sketch.op("Mul", slope, slope)
    share = sketch.op("Div", power, sketch.op("Add", sketch.op("ReduceMean", power), 1e-12))
    return sketch.op("Mul", seed, sketch.op("Sqrt", sketch.op("Mul", sketch.op("Add", share, 1.0), 0.5)))


def _gradients(sketch: Sketch, graph: ir.Graph, seeds: dict[ir.Value, str]) -> dict[ir.Value, str]:
    """Last tensor first."""
    arriving: dict[ir.Value, list[str]] = {value: [] for value in activations(graph)}
    for head, seed in seeds.items():
        arriving[head].append(seed)
    totals: dict[ir.Value, str] = {}

    def total(value: ir.Value) -> str | None:
        if arriving.get(value):
            totals[value] = reduce(lambda left, right: sketch.op("Add", left, right), arriving[value])
        return totals.get(value)

    for node in reversed(graph):
        leaving = [total(value) for value in node.outputs]
        for index, value in enumerate(node.inputs):
            if value in arriving and any(leaving):
                arriving[value].append(backward(sketch, node, index, leaving))
    for value in graph.inputs:
        total(value)
    return totals


def _squares(sketch: Sketch, tensor: str, sizes: tuple[int, int, int]) -> str:
    return by_channel(sketch, "ReduceSum", sketch.op("Mul", tensor, tensor), sizes)


def _signs(rng: np.random.Generator, head: ir.Value, seen: Seen) -> np.ndarray:
    """Sized so that every head counts alike, whatever its range and however many values it has."""
    spread = max(float(np.sqrt(np.mean((np.stack([seen.high, seen.low]) - seen.mean.mean()) ** 2))), 1e-12)
    size = np.float32(1 / (spread * prod(shape(head)) ** 0.5))
    return np.where(rng.integers(0, 2, shape(head), np.bool_), size, -size)
