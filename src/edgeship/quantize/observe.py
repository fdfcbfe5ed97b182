"""The one float pass over the frames: each channel's extremes and mean, and samples of each layer's output."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import onnx_ir as ir

from edgeship.errors import UserError
from edgeship.graph.nodes import attribute, shape, sole_reader
from edgeship.graph.runtime import Feed
from edgeship.progress import track
from edgeship.quantize.grid import Range
from edgeship.quantize.layers import Layer, layers_of
from edgeship.quantize.placement import clamp_of, windows
from edgeship.quantize.sketch import Sketch, by_channel, feed_for, traced
from edgeship.quantize.tensors import Channels, activations, name
from edgeship.quantize.workers import Workers

REDUCTIONS = ("ReduceMin", "ReduceMax", "ReduceMean")
SOFTMAX_DEPTH = 8.0
SLOTS = 64  # further frames share a slot with earlier ones, so that memory does not grow with their number
HELD_BYTES = 400 << 20  # for the 8-bit activations of the frames on which layers are solved
ANSWER_VALUES = 25_000_000
PER_INPUT, FEWEST, MOST = 8, 2048, 4096
SAMPLE_VALUES = 40_000_000  # over all layers' outputs


@dataclass
class Seen:
    low: np.ndarray  # slots x channels
    high: np.ndarray
    mean: np.ndarray  # channels

    @property
    def peaks(self) -> np.ndarray:
        return np.maximum(self.high.max(0), -self.low.min(0))

    def end(self, sign: int) -> np.ndarray:
        """How far each channel goes below zero, or above it."""
        return self.high if sign > 0 else -self.low

    def times(self, factors: np.ndarray) -> Seen:
        return Seen(self.low * factors, self.high * factors, self.mean * factors)

    def within(self, window: Range) -> Seen:
        return Seen(np.clip(self.low, *window), np.clip(self.high, *window), np.clip(self.mean, *window))


@dataclass
class Samples:
    positions: np.ndarray  # frames x samples
    values: np.ndarray  # channels x frames x samples
    tensor: str  # that they are from: the layer's output, or the residual sum that it completes
    skip: str | None  # the other part of that sum


@dataclass
class Observations:
    seen: dict[str, Seen]  # by tensor
    samples: dict[str, Samples]  # by layer
    sampled_frames: list[int]
    answers: dict[int, Feed]  # the outputs for some of the frames


def observe(model: ir.Model, frames: Sequence[Feed], workers: Workers, solved_frames: int) -> Observations:
    graph = model.graph
    channels, sketch, values = Channels(graph), traced(model), activations(graph)
    # What only a Relu reads is known from the Relu's output, and measuring it would stop the runtime fusing the two.
    clamped = {value: reader.outputs[0] for value in values if (reader := sole_reader(value)) and clamp_of(reader)}
    copies = {value: source for value in values if value not in clamped and (source := channels.original(value))}
    measured = [value for value in values if value not in clamped and value not in copies]
    reductions = zip(*(_reductions(sketch, value, channels) for value in measured))
    summaries = [sketch.op("Concat", *parts, axis=0) for parts in reductions]
    softened = [value for value in measured if (reader := sole_reader(value)) and reader.op_type == "Softmax"]
    summaries += [_softmax_floor(sketch, value) for value in softened]
    chosen = _sampled_frames(values, len(frames), solved_frames) if solved_frames else []
    layers = layers_of(graph) if solved_frames else []
    samples = _empty_samples(layers, len(chosen), {value: index for index, value in enumerate(values)})
    outputs = [name(value) for value in graph.outputs]
    answered = _spread(
        len(frames), min(SLOTS, ANSWER_VALUES // max(1, sum(prod(shape(value)) for value in graph.outputs)))
    )
    answers: dict[int, Feed] = {index: {} for index in answered}
    wanted = list(dict.fromkeys([*summaries, *outputs, *(kept.tensor for kept in samples.values())]))
    runner = sketch.session(wanted)

    def look(index: int) -> list[np.ndarray]:
        results = dict(zip(wanted, runner.run(None, feed_for(runner, frames[index]))))
        if index in answers:
            answers[index] = {output: results[output].copy() for output in outputs}
        if index in chosen:
            slot = chosen.index(index)
            for layer in layers:
                kept = samples[name(layer.node)]
                result = layer.by_channel(results[kept.tensor])
                kept.values[:, slot] = result.take(kept.positions[slot], 1)
        return [results[summary].copy() for summary in summaries]

    ends = np.cumsum([channels.count(value) for value in measured])
    lows = np.full((min(len(frames), SLOTS), ends[-1]), np.inf, np.float32)
    highs, total = -lows, np.zeros(ends[-1])
    floors = np.full(len(softened), np.inf)
    results = workers.each(look, range(len(frames)))
    for index, (low, high, mean, *floor) in enumerate(track(results, "Measuring ranges", len(frames))):
        np.minimum(lows[index % SLOTS], low, out=lows[index % SLOTS])
        np.maximum(highs[index % SLOTS], high, out=highs[index % SLOTS])
        total += mean
        np.minimum(floors, floor, out=floors)
    means = (total / len(frames)).astype(np.float32)
    parts = (np.split(table, ends[:-1], -1) for table in (lows, highs, means))
    window = windows(graph) | {value: (floor, np.inf) for value, floor in zip(softened, floors.tolist())}
    seen = {name(value): _checked(value, Seen(*rows).within(window[value])) for value, *rows in zip(measured, *parts)}
    for value in reversed(clamped):
        seen[name(value)] = seen[name(clamped[value])]
    for value, source in copies.items():
        seen[name(value)] = seen[name(source)]
    return Observations(seen, samples, chosen, answers)


def _reductions(sketch: Sketch, value: ir.Value, channels: Channels) -> list[str]:
    before, count, after = channels.split(value)
    producer = value.producer()
    bounds = clamp_of(producer) if producer else None
    never_negative = bounds is not None and bounds[0] == 0
    if before == 1 and len(shape(value)) == 4 and channels.axis(value) == 1:
        # Pooling has faster kernels than the general reductions have.
        high, mean = (sketch.op(op, value) for op in ("GlobalMaxPool", "GlobalAveragePool"))
        low = None if never_negative else sketch.op("ReduceMin", value, [2, 3])
    else:
        low, high, mean = (by_channel(sketch, op, value, (before, count, after)) for op in REDUCTIONS)
    return [
        sketch.op("Reshape", part, [count]) if part else sketch.constant(np.zeros(count)) for part in (low, high, mean)
    ]


def _softmax_floor(sketch: Sketch, value: ir.Value) -> str:
    """Values far below their row's largest count for nothing, which spares the range an attention mask's -1e9."""
    axis = attribute(value.consumers()[0], "axis", -1)
    lowest_top = sketch.op("ReduceMin", sketch.op("ReduceMax", value, [axis]), keepdims=0)
    return sketch.op("Sub", lowest_top, SOFTMAX_DEPTH + np.log(shape(value)[axis]))


def _checked(value: ir.Value, seen: Seen) -> Seen:
    if np.isfinite(seen.low).all() and np.isfinite(seen.high).all() and not np.isnan(seen.mean).any():
        return seen
    raise UserError(
        f"Tensor '{value.name}' holds NaN or infinity on the calibration frames, so it has no int8 range",
        "Check that the frames and their preprocessing are those the model was trained with, or cut the model before "
        "that tensor with model.outputs.",
    )


def _sampled_frames(values: list[ir.Value], count: int, most: int) -> list[int]:
    held = 3 * max(prod(shape(value)) for value in values)
    return _spread(count, min(most, HELD_BYTES // held))


def _spread(count: int, most: int) -> list[int]:
    kept = max(1, min(count, most))
    return [index * count // kept for index in range(kept)]


def _empty_samples(layers: list[Layer], frames: int, order: dict[ir.Value, int]) -> dict[str, Samples]:
    """Enough positions to fit each layer's weights well, and fewer where a large model would not stay in memory."""
    wanted = [
        min(int(np.clip(PER_INPUT * prod(layer.weights().shape[2:]), FEWEST, MOST)), layer.positions * frames)
        for layer in layers
    ]
    share = min(1, SAMPLE_VALUES / max(1, sum(count * layer.outputs for count, layer in zip(wanted, layers))))
    rng = np.random.default_rng(0)
    samples = {}
    for layer, count in zip(layers, wanted):
        each = int(np.ceil(count * share / frames))
        starts = np.arange(each + 1) * layer.positions // each  # one position from each stretch of the picture
        positions = rng.integers(starts[:-1], starts[1:], (frames, each))
        values = np.empty((layer.outputs, frames, each), np.float32)
        samples[name(layer.node)] = Samples(positions, values, *_goal(layer, order))
    return samples


def _goal(layer: Layer, order: dict[ir.Value, int]) -> tuple[str, str | None]:
    """A residual branch often cancels what its skip carries. Aimed at its own float output, it would no longer cancel
    the skip's error, which would then grow from block to block."""
    branch, adder = layer.result, sole_reader(layer.result)
    if (
        adder
        and adder.op_type == "Reshape"
        and not layer.is_convolution
        and shape(adder.outputs[0])[-1:] == (layer.outputs,)
    ):
        branch, adder = adder.outputs[0], sole_reader(adder.outputs[0])
    for skip in adder.inputs if adder and adder.op_type == "Add" else ():
        if adder and skip in order and order[skip] < order[layer.result] and shape(skip) == shape(branch):
            return name(adder.outputs[0]), name(skip)
    return name(layer.result), None
