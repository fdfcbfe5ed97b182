"""Where each layer's float output is sampled, for the solver to aim at."""

from dataclasses import dataclass
from math import prod

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.nodes import shape, sole_reader
from edgeship.quantize.tensors import activations, name
from edgeship.quantize.weights.layers import WeightedLayer, layers_of

HELD_BYTES = 400 << 20  # for the 8-bit activations of the frames on which layers are solved
SAMPLE_VALUES = 32_000_000  # over all layers' outputs
SAMPLES = 2048  # for one layer; twice as many gain a tenth of a dB


@dataclass
class OutputSamples:
    """The float values that one layer should give, at some positions of some frames."""

    layer: WeightedLayer
    positions: np.ndarray  # frames x samples
    values: np.ndarray  # channels x frames x samples
    tensor: ir.Value  # that they are from: the layer's output, or the residual sum that it completes
    skip: ir.Value | None  # the other part of that sum

    def move_to(self, places: np.ndarray, slot: int) -> None:
        """Takes every other sample of one frame at these places, which are shares of a map's height and width."""
        sizes = shape(self.layer.result)
        if self.layer.is_convolution and len(sizes) == 4 and 2 * self.positions.shape[1] <= self.layer.positions:
            moved = self.positions[slot, ::2][: len(places)]
            rows, columns = (places[: len(moved)] * sizes[2:]).astype(int).T
            moved[:] = rows * sizes[3] + columns


def spread(count: int, most: int) -> list[int]:
    """At least one of `count` indices, evenly spaced."""
    kept = max(1, min(count, most))
    return [index * count // kept for index in range(kept)]


def sampled_frames(graph: ir.Graph, count: int, most: int) -> list[int]:
    """The indices of the frames on which layers are solved: fewer than `most` where more would not fit in memory."""
    held = 3 * max(prod(shape(value)) for value in activations(graph))
    return spread(count, min(most, HELD_BYTES // held))


def empty_samples(graph: ir.Graph, frames: int) -> dict[str, OutputSamples]:
    """Room for each layer's samples, by its name. There are fewer where memory is short."""
    layers, order = layers_of(graph), {value: index for index, value in enumerate(activations(graph))}
    wanted = [min(SAMPLES, layer.positions * frames) for layer in layers]
    share = min(1, SAMPLE_VALUES / max(1, sum(count * layer.outputs for count, layer in zip(wanted, layers))))
    rng = np.random.default_rng(0)
    samples = {}
    for layer, count in zip(layers, wanted):
        each = int(np.ceil(count * share / frames))
        starts = np.arange(each + 1) * layer.positions // each  # one position from each stretch of the picture
        positions = rng.integers(starts[:-1], starts[1:], (frames, each))
        values = np.empty((layer.outputs, frames, each), np.float32)
        samples[name(layer.node)] = OutputSamples(layer, positions, values, *_goal(layer, order))
    return samples


def _goal(layer: WeightedLayer, order: dict[ir.Value, int]) -> tuple[ir.Value, ir.Value | None]:
    """The tensor that the layer aims at, and the skip that is added to the layer's output to make it, if any.

    A residual branch often cancels what its skip carries. Aimed at its own float output, it would no longer cancel
    the skip's error, which would then grow from block to block.
    """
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
            return adder.outputs[0], skip
    return layer.result, None
