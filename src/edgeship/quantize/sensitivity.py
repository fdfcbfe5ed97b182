"""How much noise in each channel of each tensor reaches the model's outputs.

Random signs are put on the outputs and sent backwards, so one run measures every tensor at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np
import onnx_ir as ir

from edgeship.graph.nodes import shape, sole_reader
from edgeship.graph.runtime import Feed
from edgeship.quantize.gradients import backward
from edgeship.quantize.layers import layers_of
from edgeship.quantize.observe import Seen
from edgeship.quantize.placement import clamp_of
from edgeship.quantize.schemes import SHAPE_ONLY
from edgeship.quantize.sketch import Sketch, feed_for, traced
from edgeship.quantize.tensors import Channels, activations, is_activation, name
from edgeship.quantize.workers import Workers

# A saturated score hides the noise before it on most frames, so outputs are taken from before these.
AFTER_HEADS = (
    *(op for op in SHAPE_ONLY if op not in ("MaxPool", "Slice", "Split", "Gather")),
    "Concat",
    "Sigmoid",
    "Softmax",
)


@dataclass
class Sensitivity:
    """By tensor, for each channel."""

    gains: dict[str, np.ndarray]  # the outputs' relative noise power, for unit noise power at every position
    peak_gains: dict[str, np.ndarray]  # the same, had no position been clamped
    variances: dict[str, np.ndarray]  # of the tensors that layers read


def measure(
    model: ir.Model, frames: Sequence[Feed], seen: dict[str, Seen], workers: Workers, probes: int
) -> Sensitivity:
    graph = model.graph
    channels, sketch = Channels(graph), traced(model)
    seeds = {head: sketch.fresh("seed") for head in heads(graph)}
    gradients = _gradients(sketch, graph, seeds)
    measured = list(gradients)
    sources = list(dict.fromkeys(layer.source for layer in layers_of(graph)))
    if not measured:
        return Sensitivity({}, {}, {})
    tensors = [*(gradients[value] for value in measured), *map(name, sources)]
    values = [*measured, *sources]
    sums = [_squares(sketch, tensor, channels.split(value)) for tensor, value in zip(tensors, values)]
    given = {seed: (np.dtype(np.float32), shape(head)) for head, seed in seeds.items()}
    runner = sketch.session([sketch.op("Concat", *sums, axis=0)], given)

    def probe(index: int) -> np.ndarray:
        rng = np.random.default_rng(index)
        signs = {seed: _signs(rng, head, seen[name(head)]) for head, seed in seeds.items()}
        feed = feed_for(runner, frames[index * len(frames) // probes] | signs)
        return np.nan_to_num(runner.run(None, feed)[0], posinf=0).astype(np.float64)

    total = sum(workers.each(probe, range(probes))) / probes
    parts = np.split(total, np.cumsum([channels.count(value) for value in values])[:-1])
    gains = dict(zip(map(name, measured), parts))
    peak_gains = dict(gains)
    for value in reversed(measured):
        # A clamp's zeros are stored exactly, so only the values that it lets through are rounded.
        if (reader := sole_reader(value)) and clamp_of(reader):
            gains[name(reader.outputs[0])] = gains[name(value)]
    variances = {}
    for value, squares in zip(sources, parts[len(measured) :]):
        power = squares * channels.count(value) / prod(shape(value))
        # The means are from other frames than the squares, so their difference can be near zero or below it.
        variances[name(value)] = np.maximum(power - seen[name(value)].mean ** 2, power / 16)
    return Sensitivity(gains, peak_gains, variances)


def heads(graph: ir.Graph) -> list[ir.Value]:
    """The tensors that the outputs are made from: one for each part of an output."""
    found: dict[ir.Value, bool] = {}
    pending: list[ir.Value | None] = list(graph.outputs)
    while pending:
        value = pending.pop()
        if value is None or value in found or value.const_value is not None:
            continue
        node = value.producer()
        found[value] = is_activation(value) and (node is None or node.op_type not in AFTER_HEADS)
        if node is not None and not found[value]:
            pending += node.inputs
    return [value for value, is_head in found.items() if is_head]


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
    table = sketch.op("Reshape", tensor, sizes)
    return sketch.op("ReduceSum", sketch.op("Mul", table, table), [0, 2], keepdims=0)


def _signs(rng: np.random.Generator, head: ir.Value, seen: Seen) -> np.ndarray:
    """Sized so that every head counts alike, whatever its range and however many values it has."""
    spread = max(float(np.sqrt(np.mean((np.stack([seen.high, seen.low]) - seen.mean.mean()) ** 2))), 1e-12)
    size = np.float32(1 / (spread * prod(shape(head)) ** 0.5))
    return np.where(rng.integers(0, 2, shape(head), np.bool_), size, -size)
