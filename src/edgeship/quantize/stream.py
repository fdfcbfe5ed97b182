"""Running the part of the QDQ model that is written so far, a layer at a time, with all frames held as integers."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from edgeship.graph.nodes import shape
from edgeship.graph.runtime import Feed
from edgeship.quantize.layers import Layer
from edgeship.quantize.sketch import feed_for
from edgeship.quantize.workers import Workers, pieces
from edgeship.quantize.writer import Writer

FRAMES_A_TASK = 8


class Stream:
    def __init__(self, writer: Writer, frames: Sequence[Feed], chosen: list[int], workers: Workers) -> None:
        self.writer, self.frames, self.chosen, self.workers = writer, frames, chosen, workers
        self._held: dict[ir.Value, list[np.ndarray]] = {}
        self._done: set[str | None] = set()

    def patches(self, layer: Layer, positions: np.ndarray) -> np.ndarray:
        """Groups x inputs x samples: what the layer reads for those output positions, in steps from zero."""
        tensors, grid = self._tensors(layer.source), self.writer.grids[layer.source]
        frames, each = positions.shape
        reach = layer.reach(positions.ravel())
        by_frame = reach.reshape(layer.taps, frames, each)
        channels = shape(layer.source)[layer.channel_axis]
        read = np.empty((channels, layer.taps, frames, each), grid.dtype)

        def gather(part: slice) -> None:
            for slot in range(part.start, part.stop):
                read[:, :, slot] = layer.by_channel(tensors[slot]).take(by_frame[:, slot], 1, mode="clip")

        self.workers.all(gather, pieces(frames, FRAMES_A_TASK))
        patches = np.subtract(read.reshape(channels, layer.taps, -1), grid.zero, dtype=f"i{2 * read.itemsize}")
        if reach.min() < 0:
            patches *= (reach >= 0).astype(patches.dtype)
        return patches.reshape(layer.groups, -1, frames * each)

    def _tensors(self, value: ir.Value) -> list[np.ndarray]:
        if value not in self._held:
            self._advance(value)
        return self._held[value]

    def _advance(self, goal: ir.Value) -> None:
        names, sketch = self.writer.integers, self.writer.sketch
        held = {names[value]: tensors for value, tensors in self._held.items()}
        nodes = sketch.needed([names[goal]], held)
        self._done.update(node.name for node in nodes)
        made = {node.output[0] for node in nodes}
        kept = [value for value in names if names[value] in made and (value is goal or self._awaited(value))]
        given = {name: (tensors[0].dtype, tensors[0].shape) for name, tensors in held.items()}
        runner = sketch.session([names[value] for value in kept], given)
        reads_frames = any(wanted.name not in held for wanted in runner.get_inputs())

        def run(part: slice) -> list[list[np.ndarray]]:
            results = []
            for slot in range(part.start, part.stop):
                frame = self.frames[self.chosen[slot]] if reads_frames else {}
                feed = feed_for(runner, frame | {name: tensors[slot] for name, tensors in held.items()})
                # A result keeps the session's whole memory pool alive, which its copy does not.
                results.append([result.copy() for result in runner.run(None, feed)])
            return results

        results = [row for rows in self.workers.all(run, pieces(len(self.chosen), FRAMES_A_TASK)) for row in rows]
        self._held = {value: tensors for value, tensors in self._held.items() if self._awaited(value)}
        self._held |= {value: list(tensors) for value, tensors in zip(kept, zip(*results))}

    def _awaited(self, value: ir.Value) -> bool:
        return any(reader.name not in self._done for reader in value.consumers())
