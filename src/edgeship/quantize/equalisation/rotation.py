"""Rotating a transformer's residual stream, so that its few huge channels are shared out over all of them.

Channels cannot be scaled on their way into a LayerNormalization, but it commutes with any rotation that leaves the
all-ones direction alone. The layers that write the stream take the rotation in, and those that read it take it out.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir
import scipy.fft

from edgeship.graph.ir.edit import set_input
from edgeship.graph.ir.nodes import attribute, constant, operand, shape
from edgeship.graph.runtime import Feed
from edgeship.quantize.copying import CopyBuilder
from edgeship.quantize.subgraphs import feed_for, subgraph_session
from edgeship.quantize.tensors import ChannelAxes, is_activation
from edgeship.quantize.weights.layers import WeightedLayer

log = logging.getLogger(__name__)

NARROWEST = 16  # fewer channels leave too little to share out over


@dataclass
class Region:
    """Tensors joined by layers that treat all channels alike, and the nodes at its edges."""

    values: dict[ir.Value, None] = field(default_factory=dict)
    inside: dict[ir.Node, None] = field(default_factory=dict)
    writers: dict[ir.Node, None] = field(default_factory=dict)
    readers: dict[ir.Node, None] = field(default_factory=dict)


def rotate_streams(graph: ir.Graph) -> bool:
    """Rotates each residual stream that can be. Returns whether anything was changed."""
    streams = list(_streams(graph))
    for stream, after in streams:
        norm = next(iter(after))
        size = shape(norm.inputs[0])[-1]
        # The norms ignore each token's mean, so the stream need not spend its range on that.
        _rotate(stream, after, _rotation(size), _rotation(size) - np.float32(1 / size))
        log.info("The residual stream that %s reads is rotated", norm.name)
    return bool(streams)


def flatten_streams(model: ir.Model, frame: Feed) -> bool:
    """Turns each stream further, until all channels of its largest token have one size. No range can then be less."""
    streams = list(_streams(model.graph))
    for stream, after in streams:
        runner = subgraph_session(CopyBuilder.whole(model), list(dict.fromkeys(_input(norm) for norm in after)))
        tokens = np.concatenate([x.reshape(-1, x.shape[-1]) for x in runner.run(None, feed_for(runner, frame))])
        largest = tokens[tokens.var(1).argmax()]
        largest = largest - largest.mean()
        flat = np.sign(largest - np.median(largest))
        flat -= flat.mean()
        turn = _reflection(largest - flat * largest.std() / (flat.std() or 1))
        _rotate(stream, after, turn, turn)
    return bool(streams)


def _input(norm: ir.Node) -> ir.Value:
    assert norm.inputs[0] is not None
    return norm.inputs[0]


def _streams(graph: ir.Graph) -> Iterator[tuple[Region, dict[ir.Node, Region]]]:
    """Each residual stream that can be rotated, with what follows the norms that read it."""
    channels, visited = ChannelAxes(graph), set[ir.Value]()
    for node in graph:
        source = node.inputs[0] if node.op_type == "LayerNormalization" else None
        if source is None or source in visited or not is_activation(source):
            continue
        stream = _region(source, channels)
        visited.update(stream.values)
        if channels.count(source) >= NARROWEST and (after := _normalised(stream, channels)):
            yield stream, after


def _region(start: ir.Value, channels: ChannelAxes) -> Region:
    region, pending = Region(), [start]
    while pending:
        value = pending.pop()
        if value in region.values:
            continue
        region.values[value] = None
        producer = value.producer()
        for node, edge in [(producer, region.writers), *((reader, region.readers) for reader in value.consumers())]:
            if node is not None and _carries(node, channels):
                region.inside[node] = None
                pending += [joined for joined in (*node.inputs, *node.outputs) if joined and is_activation(joined)]
            elif node is not None:
                edge[node] = None
    return region


def _carries(node: ir.Node, channels: ChannelAxes) -> bool:
    """Whether the node treats all channels alike, so that a rotation passes through it."""
    op, values = node.op_type, [value for value in (*node.inputs, *node.outputs) if value and is_activation(value)]
    if not all(map(is_activation, node.outputs)) or len({channels.count(value) for value in values}) > 1:
        return False
    if channels.original(node.outputs[0]):
        return True
    if any(channels.axis(value) != len(shape(value)) - 1 for value in values):
        return False
    last = len(shape(node.inputs[0])) - 1 if node.inputs else -1
    if op in ("Concat", "Gather"):
        return attribute(node, "axis", 0) != last
    if op in ("Slice", "ReduceMean"):
        axes = constant(operand(node, 3 if op == "Slice" else 1))
        return axes is not None and last not in axes
    return op in ("Add", "Sub")


def _normalised(stream: Region, channels: ChannelAxes) -> dict[ir.Node, Region] | None:
    """What follows each norm that reads the stream, if the rotation can be taken in and out everywhere."""
    after = {}
    for norm in stream.readers:
        if norm.op_type != "LayerNormalization" or len(norm.outputs) > 1 or any(map(is_activation, norm.inputs[1:])):
            return None
        last = len(shape(norm.inputs[0])) - 1
        if attribute(norm, "axis", -1) not in (-1, last) or channels.axis(_input(norm)) != last:
            return None
        after[norm] = region = _region(norm.outputs[0], channels)
        if list(region.writers) != [norm] or any(node.op_type in ("Add", "Sub", "Concat") for node in region.inside):
            return None
        for layer in map(WeightedLayer.of, region.readers):
            if layer is None or layer.node.op_type != "Gemm" or channels.axis(layer.source) != 1:
                return None
    values = [value for region in (stream, *after.values()) for value in region.values]
    if any(value.is_graph_input() or value.is_graph_output() for value in values):
        return None
    return after if all((layer := WeightedLayer.of(node)) and layer.groups == 1 for node in stream.writers) else None


def _rotation(size: int) -> np.ndarray:
    """A cosine transform with random signs, which mixes evenly, then the reflection that puts all-ones back."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], size)
    mixing = scipy.fft.dct(np.diag(signs), type=4, norm="ortho", axis=0)
    return (_reflection(mixing.sum(1) - 1) @ mixing).astype(np.float32)


def _reflection(moved: np.ndarray) -> np.ndarray:
    """Swaps two vectors of one length whose difference is `moved`, and leaves alone what is at right angles to that."""
    return np.eye(len(moved), dtype=moved.dtype) - 2 * np.outer(moved, moved) / ((moved @ moved) or 1)


def _rotate(stream: Region, after: dict[ir.Node, Region], rotation: np.ndarray, written: np.ndarray) -> None:
    """What is added to the stream is multiplied by `written`, which a norm cannot tell from the `rotation`."""
    size = len(rotation)
    for layer in filter(None, map(WeightedLayer.of, stream.writers)):
        if operand(layer.node, 2) is not None:
            set_input(layer.node, 2, written @ layer.bias())
        set_input(layer.node, 1, layer.stored(written @ layer.weights().reshape(size, -1)))
    for node in stream.inside:
        for index, array in enumerate(map(constant, node.inputs)):
            if array is not None and array.dtype == np.float32:
                set_input(node, index, (array * np.ones(size, np.float32)) @ written.T)
    for norm, region in after.items():
        gain, bias = (constant(operand(norm, index)) for index in (1, 2))
        assert gain is not None
        for layer in filter(None, map(WeightedLayer.of, region.readers)):
            weights = layer.weights()[0, :, :, 0]
            if bias is not None:
                set_input(layer.node, 2, layer.bias() + weights @ np.broadcast_to(bias.ravel(), size))
            set_input(layer.node, 1, layer.stored((weights * np.ravel(gain)) @ rotation.T))
        set_input(norm, 1, np.ones(size, np.float32))
        set_input(norm, 2, np.zeros(size, np.float32))
