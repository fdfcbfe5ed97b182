"""Running the part of the QDQ model that is written so far, a layer at a time, with all frames held as integers."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from edgeship.graph.runtime import Feed
from edgeship.quantize.calibration.samples import OutputSamples
from edgeship.quantize.calibration.statistics import ChannelStats
from edgeship.quantize.qdq.writer import QdqWriter
from edgeship.quantize.subgraphs import feed_for, nodes_between, subgraph_session
from edgeship.quantize.tensors import name
from edgeship.quantize.weights.layers import WeightedLayer
from edgeship.quantize.weights.solver import Regression
from edgeship.quantize.workers import Workers, pieces

FRAMES_A_TASK = 8


class QuantisedPrefix:
    """Gives each layer the input that it will really get. An activation is held until its last reader has run."""

    def __init__(self, writer: QdqWriter, frames: Sequence[Feed], chosen: list[int], workers: Workers) -> None:
        self.writer, self.frames, self.chosen, self.workers = writer, frames, chosen, workers
        self._held: dict[ir.Value, list[np.ndarray]] = {}
        self._done: set[str | None] = set()  # the names of the nodes that have run

    def holds(self, samples: OutputSamples) -> bool:
        """False if they are of a sum whose other part stays in float, as a state may."""
        return samples.skip is None or samples.skip in self.writer.params

    def regression(self, layer: WeightedLayer, samples: OutputSamples, stats: ChannelStats) -> Regression:
        """What the layer reads and should give at its sampled positions. Every node before it must be written."""
        positions = samples.positions
        reach = layer.reach(positions.ravel())
        patches = self._steps(layer, layer.source, reach.reshape(layer.taps, *positions.shape))
        if reach.min() < 0:
            patches *= (reach >= 0).astype(patches.dtype)
        added = layer.bias()[:, None]
        if skip := samples.skip:
            added = added + self._steps(layer, skip, positions[None])[:, 0] * np.float32(self.writer.params[skip].scale)
        targets = samples.values.reshape(layer.outputs, -1)
        low, high = stats.low.min(0), stats.high.max(0)
        if len(low) == len(targets):
            low, high = low[:, None], high[:, None]
        else:  # the statistics count channels along another axis than the layer does
            low, high = low.min(keepdims=True), high.max(keepdims=True)
        return Regression(patches.reshape(layer.groups, -1, positions.size), added, targets, low, high)

    def _steps(self, layer: WeightedLayer, value: ir.Value, positions: np.ndarray) -> np.ndarray:
        """An activation's integers, less their zero point, as channels x taps x samples."""
        tensors = self._tensors(value)
        (taps, frames, each), channels = positions.shape, len(layer.by_channel(tensors[0]))
        steps = np.empty((channels, taps, frames, each), _wider(tensors[0]))

        def gather(part: slice) -> None:
            for slot in range(part.start, part.stop):
                steps[:, :, slot] = layer.by_channel(tensors[slot]).take(positions[:, slot], 1, mode="clip")

        self.workers.all(gather, pieces(frames, FRAMES_A_TASK))
        steps -= self.writer.params[value].zero_point
        return steps.reshape(channels, taps, -1)

    def _tensors(self, value: ir.Value) -> list[np.ndarray]:
        if value not in self._held:
            self._advance(value)
        return self._held[value]

    def _advance(self, goal: ir.Value) -> None:
        """Runs the nodes from what is held up to `goal`, on every frame."""
        integers, activation_of, builder = self.writer.integers, self.writer.activation_of, self.writer.builder
        given = dict.fromkeys(integers[value] for value in self._held)
        nodes = nodes_between(builder, given, [integers[goal]])
        self._done.update(node.name for node in nodes)
        made = [activation_of[node.outputs[0]] for node in nodes if node.outputs[0] in activation_of]
        kept = [value for value in made if value is goal or self._awaited(value)]
        runner = subgraph_session(builder, [integers[value] for value in kept], given)
        held = {name(integers[value]): tensors for value, tensors in self._held.items()}
        reads_frames = any(wanted.name not in held for wanted in runner.get_inputs())

        def run(part: slice) -> list[list[np.ndarray]]:
            results = []
            for slot in range(part.start, part.stop):
                frame = self.frames[self.chosen[slot]] if reads_frames else {}
                feed = feed_for(runner, frame | {key: tensors[slot] for key, tensors in held.items()})
                # A result keeps the session's whole memory pool alive, which its copy does not.
                results.append([result.copy() for result in runner.run(None, feed)])
            return results

        results = [row for rows in self.workers.all(run, pieces(len(self.chosen), FRAMES_A_TASK)) for row in rows]
        self._held = {value: tensors for value, tensors in self._held.items() if self._awaited(value)}
        self._held |= {value: list(tensors) for value, tensors in zip(kept, zip(*results))}

    def _awaited(self, value: ir.Value) -> bool:
        return any(reader.name not in self._done for reader in value.consumers())


def _wider(tensor: np.ndarray) -> type[np.integer]:
    return np.int16 if tensor.itemsize == 1 else np.int32
