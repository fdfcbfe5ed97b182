"""The one float pass over the frames: each channel's extremes and mean, and samples of each layer's output."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import onnx_ir as ir

from edgeship.errors import UserError
from edgeship.frames.frameset import FrameSet
from edgeship.graph.analysis.ranges import Range, clamp_of, useful_range
from edgeship.graph.ir.nodes import attribute, shape, sole_reader
from edgeship.graph.runtime import Feed, run
from edgeship.progress import track
from edgeship.quantize.calibration.objects import Objects
from edgeship.quantize.calibration.samples import OutputSamples, empty_samples, sampled_frames, spread
from edgeship.quantize.copying import CopyBuilder
from edgeship.quantize.subgraphs import feed_for, subgraph_session
from edgeship.quantize.tensors import LOWEST, ChannelAxes, activations, name
from edgeship.quantize.workers import Workers

STATISTICS = ("ReduceMin", "ReduceMax", "ReduceMean")
SOFTMAX_DEPTH = 8.0  # all that lies this far below a row's largest value adds up to less than a tenth of a step
SLOTS = 64  # further frames share a slot with earlier ones, so that memory does not grow with their number
ANSWER_VALUES = 25_000_000
LOUD = 0.9  # the quantile of a tensor's channels that one which was quiet by chance may come to match
FEWEST_SLOTS, FEWEST_CHANNELS = 4, 8  # to tell chance from a channel's own size


@dataclass
class ChannelStats:
    """The extremes of each channel of one tensor on each frame, and its mean over all frames."""

    low: np.ndarray  # slots x channels
    high: np.ndarray
    mean: np.ndarray  # channels

    @property
    def peaks(self) -> np.ndarray:
        return np.maximum(self.high.max(0), -self.low.min(0))

    def end(self, sign: int) -> np.ndarray:
        """How far each channel goes below zero, or above it."""
        return self.high if sign > 0 else -self.low

    def times(self, factors: np.ndarray) -> ChannelStats:
        return ChannelStats(self.low * factors, self.high * factors, self.mean * factors)

    def within(self, bounds: Range) -> ChannelStats:
        return ChannelStats(np.clip(self.low, *bounds), np.clip(self.high, *bounds), np.clip(self.mean, *bounds))

    def allowing_for_chance(self) -> ChannelStats:
        """With room in the channels that may be quiet only because no frame showed what they respond to."""
        if len(self.high) < FEWEST_SLOTS or len(self.mean) < FEWEST_CHANNELS:
            return self
        return ChannelStats(-_with_raised_records(-self.low), _with_raised_records(self.high), self.mean)


def _with_raised_records(extremes: np.ndarray) -> np.ndarray:
    """Moves each channel's record towards the loud channels', as far as two halves of the frames disagree on records.

    They agree in early layers, and little in late ones, where a channel stands for one kind of thing. Equalised by its
    record alone, such a channel would be clipped on just the pictures that show that thing.
    """
    first, second = (extremes[start::2].max(0).astype(np.float64) for start in (0, 1))
    chance = min(1, np.var(first - second) / (np.var(first + second) or np.inf))
    records, raised = np.maximum(first, second), extremes.copy()
    room = chance * np.maximum(np.quantile(records, LOUD) - records, 0)
    raised[extremes.argmax(0), np.arange(len(records))] = records + room
    return raised


@dataclass
class Observations:
    """All that the float pass over the frames keeps."""

    stats: dict[str, ChannelStats]  # by tensor
    samples: dict[str, OutputSamples]  # by layer
    sampled_frames: list[int]
    answers: dict[int, Feed]  # the outputs for some of the frames


def observe(
    model: ir.Model, frames: Sequence[Feed], workers: Workers, solved_frames: int, objects: Objects | None = None
) -> Observations:
    """Runs every frame once. Layers' outputs are sampled on up to `solved_frames` of them, and half on `objects`."""
    graph, builder = model.graph, CopyBuilder.whole(model)
    collector = StatsCollector(builder, len(frames))
    chosen = sampled_frames(graph, len(frames), solved_frames) if solved_frames else []
    samples = empty_samples(graph, len(chosen)) if chosen else {}
    outputs = [name(value) for value in graph.outputs]
    answer_size = max(1, sum(prod(shape(value)) for value in graph.outputs))
    answers: dict[int, Feed] = {index: {} for index in spread(len(frames), min(SLOTS, ANSWER_VALUES // answer_size))}
    wanted = [collector.tensor, *graph.outputs, *(kept.tensor for kept in samples.values())]
    runner = subgraph_session(builder, list(dict.fromkeys(wanted)))
    builder.release()

    def look(index: int) -> np.ndarray:
        results = run(runner, feed_for(runner, frames[index]))
        if index in answers:
            answers[index] = {output: results[output].copy() for output in outputs}
        if index in chosen:
            slot = chosen.index(index)
            places = objects.places(results, np.random.default_rng(index)) if objects else None
            for kept in samples.values():
                if places is not None:
                    kept.move_to(places, slot)
                kept.values[:, slot] = kept.layer.by_channel(results[name(kept.tensor)]).take(kept.positions[slot], 1)
        return results[name(collector.tensor)].copy()

    for index, row in enumerate(track(workers.map(look, range(len(frames))), "Measuring ranges", len(frames))):
        collector.add(index, row)
    # Such room can coarsen weights that share a scale, which only solving wins back. A stream's steps agree anyway.
    allow_for_chance = bool(samples) and not (isinstance(frames, FrameSet) and frames.state)
    return Observations(collector.stats(allow_for_chance), samples, chosen, answers)


class StatsCollector:
    """Adds nodes that reduce every tensor to a few figures a channel, and keeps those figures over the frames."""

    def __init__(self, builder: CopyBuilder, frames: int) -> None:
        channels, values = ChannelAxes(builder.source.graph), activations(builder.source.graph)
        # What only a Relu reads is known from its output, and measuring it would stop the runtime fusing the two.
        clamped = {value: reader.outputs[0] for value in values if (reader := sole_reader(value)) and clamp_of(reader)}
        copies = {value: source for value in values if value not in clamped and (source := channels.original(value))}
        self._aliases = [*reversed(clamped.items()), *copies.items()]
        self._measured = [value for value in values if value not in clamped and value not in copies]
        self._softmax_inputs = [
            value for value in self._measured if (reader := sole_reader(value)) and reader.op_type == "Softmax"
        ]
        floors = [_softmax_floor(builder, value) for value in self._softmax_inputs]
        # The runtime starts from the node added last. In this order each tensor is reduced, and freed, once made.
        rows = [_reductions(builder, value, channels) for value in reversed(self._measured)][::-1]
        self.tensor = builder.op("Concat", *floors, *(part for column in zip(*rows) for part in column), axis=0)
        self._ends = np.cumsum([channels.count(value) for value in self._measured])
        self._lows = np.full((min(frames, SLOTS), self._ends[-1]), np.inf, np.float32)
        self._highs, self._means = -self._lows, np.zeros(self._ends[-1])
        self._floors, self._frames = np.full(len(floors), np.inf), frames

    def add(self, index: int, row: np.ndarray) -> None:
        floors, (low, high, mean) = row[: len(self._floors)], row[len(self._floors) :].reshape(3, -1)
        np.minimum(self._lows[index % SLOTS], low, out=self._lows[index % SLOTS])
        np.maximum(self._highs[index % SLOTS], high, out=self._highs[index % SLOTS])
        np.minimum(self._floors, floors, out=self._floors)
        self._means += mean / self._frames

    def stats(self, allow_for_chance: bool) -> dict[str, ChannelStats]:
        """The statistics of every activation, by name, clipped to what its readers can tell apart."""
        tables = self._lows, self._highs, self._means.astype(np.float32)
        lows, highs, means = (np.split(table, self._ends[:-1], -1) for table in tables)
        floors = {value: (floor, np.inf) for value, floor in zip(self._softmax_inputs, self._floors.tolist())}
        stats = {}
        for value, low, high, mean in zip(self._measured, lows, highs, means):
            found = ChannelStats(low, high, mean).within((LOWEST, np.inf))
            found = _checked(value, found.within(floors.get(value) or useful_range(value)))
            stats[name(value)] = found.allowing_for_chance() if allow_for_chance and value.producer() else found
        for value, source in self._aliases:
            stats[name(value)] = stats[name(source)]
        for value in self._measured:
            # A mask need only reach far enough to push what it is added to below the Softmax's floor.
            sums = [reader for reader in value.consumers() if reader.op_type == "Add" and reader.outputs[0] in floors]
            if sums and len(sums) == len(value.consumers()) and not value.is_graph_output():
                others = [other for node in sums for other in node.inputs if other is not value]
                if all(name(other) in stats for other in others):
                    top = max(stats[name(other)].high.max() for other in others or [value])
                    floor = min(floors[node.outputs[0]][0] for node in sums)
                    stats[name(value)] = stats[name(value)].within((min(2 * (floor - top), 0), np.inf))
        return stats


def _reductions(builder: CopyBuilder, value: ir.Value, channels: ChannelAxes) -> list[ir.Value]:
    before, count, after = channels.split(value)
    producer = value.producer()
    bounds = clamp_of(producer) if producer else None
    never_negative = bounds is not None and bounds[0] == 0
    if before == 1 and len(shape(value)) == 4 and channels.axis(value) == 1:
        # Pooling has faster kernels than the general reductions have.
        high, mean = (builder.op(op, value) for op in ("GlobalMaxPool", "GlobalAveragePool"))
        low = None if never_negative else builder.op("ReduceMin", value, [2, 3])
    else:
        low, high, mean = (builder.by_channel(op, value, (before, count, after)) for op in STATISTICS)
    return [
        builder.op("Reshape", part, [count]) if part else builder.constant(np.zeros(count))
        for part in (low, high, mean)
    ]


def _softmax_floor(builder: CopyBuilder, value: ir.Value) -> ir.Value:
    """Values far below their row's largest count for nothing, which spares the range an attention mask's -1e9."""
    axis = attribute(value.consumers()[0], "axis", -1)
    lowest_top = builder.op("ReduceMin", builder.op("Reshape", builder.op("ReduceMax", value, [axis]), [-1]))
    return builder.op("Sub", lowest_top, SOFTMAX_DEPTH + np.log(shape(value)[axis]))


def _checked(value: ir.Value, stats: ChannelStats) -> ChannelStats:
    if np.isfinite(stats.low).all() and np.isfinite(stats.high).all() and not np.isnan(stats.mean).any():
        return stats
    raise UserError(
        f"Tensor '{value.name}' holds NaN or infinity on the calibration frames, so it has no int8 range",
        "Check that the frames and their preprocessing are those the model was trained with, or cut the model before "
        "that tensor with model.outputs.",
    )
