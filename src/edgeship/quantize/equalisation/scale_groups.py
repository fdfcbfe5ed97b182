"""Which channels can be multiplied by a factor that the next layers take out again, and which must share one."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from edgeship.graph.analysis.ranges import clamp_of
from edgeship.graph.ir.nodes import attribute, constant, operand, shape
from edgeship.graph.ir.operators import ARITHMETIC, GLOBAL_POOLS, NORMALISATIONS, POOLS
from edgeship.quantize.calibration.statistics import ChannelStats
from edgeship.quantize.tensors import ChannelAxes, activations, is_activation, name, silu_product
from edgeship.quantize.weights.layers import WeightedLayer

PROPORTIONAL = ("Relu", "LeakyRelu", "PRelu", "Abs", "Neg", "Identity")
SPATIAL = (*POOLS, *GLOBAL_POOLS)
ALONG_OTHER_AXES = ("Resize", "Pad", "Slice", "Split", "Concat", "ReduceMean", "ReduceSum", "ReduceMax")
CEILING_ROOM = 1.5  # a channel passes through a ReLU6 unchanged only while it stays this far below 6


@dataclass(frozen=True)
class GatedActivation:
    """x * gate(x), or a norm of x. Its x can be scaled if a Mul takes the factors out again for that node alone."""

    node: ir.Node  # the HardSwish, the Sigmoid or HardSigmoid, or the LayerNormalization
    source: ir.Value


class ScaleGroups:
    """Sorts the channels of all activations into `count` groups, each of which must share one factor.

    `indices` has the group of each channel of each activation. A group that is `pinned` must keep the factor 1, and
    none may go above its entry in `ceilings`.
    """

    def __init__(
        self, graph: ir.Graph, stats: dict[str, ChannelStats], split_gates: bool, split_norms: bool = False
    ) -> None:
        self.channels = ChannelAxes(graph)
        self.gates: list[GatedActivation] = []
        self._seen, self._split_gates, self._split_norms = stats, split_gates, split_norms
        values = activations(graph)
        ends = np.cumsum([self.channels.count(value) for value in values])
        self.indices = dict(zip(values, np.split(np.arange(ends[-1]), ends[:-1])))
        self._pairs = [np.zeros((2, 0), int)]
        self._pinned, self._ceilings = np.zeros(ends[-1], bool), np.full(ends[-1], np.inf)
        self._pin(*graph.inputs, *graph.outputs)
        for node in graph:
            if not self._link(node):
                self._pin(*node.inputs, *node.outputs)
        pairs = np.concatenate(self._pairs, 1)
        adjacency = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (ends[-1], ends[-1]))
        self.count, merged = connected_components(adjacency, directed=False)
        self.indices = {value: merged[indices].astype(np.intp) for value, indices in self.indices.items()}
        self.pinned = np.bincount(merged, self._pinned, self.count) > 0
        self.ceilings = np.full(self.count, np.inf)
        np.minimum.at(self.ceilings, merged, self._ceilings)

    def _pin(self, *values: ir.Value | None) -> None:
        for value in values:
            if value in self.indices:
                self._pinned[self.indices[value]] = True

    def _join(self, result: ir.Value, *sources: ir.Value | None) -> bool:
        """Puts the same channel of each tensor in one group. False if their numbers of channels differ."""
        if not all(
            source in self.indices and len(self.indices[source]) == len(self.indices[result]) for source in sources
        ):
            return False
        self._pairs += [np.stack([self.indices[result], self.indices[source]]) for source in sources if source]
        return True

    def _trailing(self, value: ir.Value | None) -> int:
        """The number of axes after the channels, which must agree for tensors to broadcast channel to channel."""
        return len(shape(value)) - self.channels.axis(value) if value in self.indices else -1

    def _link(self, node: ir.Node) -> bool:
        """Notes how factors pass through the node. False if they cannot, so that all its tensors must be pinned."""
        op, result = node.op_type, node.outputs[0]
        source = node.inputs[0] if node.inputs else None
        if node.domain or result not in self.indices or not shape(result):
            return False
        if layer := WeightedLayer.of(node):
            if self.channels.axis(layer.source) != layer.channel_axis:
                self._pin(source)
            return True
        if op in ARITHMETIC:
            return self._arithmetic(node)
        if op == "Concat":
            return self._concat(node)
        if source not in self.indices or any(map(is_activation, node.inputs[1:])):
            return False
        if op in NORMALISATIONS:
            return self._norm(node, source)
        if op == "HardSwish" or silu_product(node):
            return self._gate(node, source)
        if op == "Clip":
            return self._ceiling(node, source)
        if op in PROPORTIONAL or self.channels.original(result) or (op in SPATIAL and self.channels.axis(source) == 1):
            return self._join(result, source)
        return op in ALONG_OTHER_AXES and self._moves(node, source)

    def _arithmetic(self, node: ir.Node) -> bool:
        result, signals = node.outputs[0], [value for value in node.inputs if is_activation(value)]
        if node.op_type in ("Mul", "Div"):
            # One operand carries the factors through; the other, a gate or a divisor, must keep its values.
            carrier = (
                max(signals, key=lambda value: self._carries(value, result))
                if node.op_type == "Mul"
                else node.inputs[0]
            )
            if node.inputs[0] is node.inputs[1]:
                return False
            self._pin(*(value for value in signals if value is not carrier))
            signals = [carrier]
        aligned = all(self._trailing(value) == self._trailing(result) for value in signals)
        return aligned and self._join(result, *signals)

    @staticmethod
    def _carries(value: ir.Value | None, result: ir.Value) -> tuple[bool, bool]:
        """Ranks the operands of a Mul: a full-sized one comes before a broadcast one, and any before a gate."""
        producer = value.producer() if value else None
        return shape(value) == shape(result), producer is None or "Sigmoid" not in producer.op_type

    def _concat(self, node: ir.Node) -> bool:
        result = node.outputs[0]
        if any(self._trailing(value) != self._trailing(result) for value in node.inputs):
            return False
        if attribute(node, "axis") != self.channels.axis(result):
            return self._join(result, *node.inputs)
        parts = np.concatenate([self.indices[value] for value in node.inputs if value])
        self._pairs.append(np.stack([self.indices[result], parts]))
        return True

    def _moves(self, node: ir.Node, source: ir.Value) -> bool:
        op, axis, result = node.op_type, self.channels.axis(source), node.outputs[0]
        if len(shape(result)) != len(shape(source)) or not all(value in self.indices for value in node.outputs):
            return False
        if op == "Split" and attribute(node, "axis", 0) == axis:
            parts = np.concatenate([self.indices[value] for value in node.outputs])
            self._pairs.append(np.stack([self.indices[source], parts]))
            return True
        if op == "Pad":
            pads, filler = constant(node.inputs[1]), constant(operand(node, 2))
            if pads is None or operand(node, 3) or np.any(filler):
                return False
            if (added := pads.reshape(2, -1)[:, axis]).any():  # as where a residual stream grows wider
                if added.min() < 0 or attribute(node, "mode", "constant") != "constant":
                    return False
                kept = self.indices[result][added[0] :][: self.channels.count(source)]
                self._pairs.append(np.stack([kept, self.indices[source]]))
                return True
        if op == "Slice":
            starts, axes, steps = (constant(operand(node, index)) for index in (1, 3, 4))
            if starts is None or axes is None or steps is None:
                return False
            if axis in axes:
                at = axes.tolist().index(axis)
                taken = self.indices[source][starts[at] :: steps[at]][: self.channels.count(result)]
                self._pairs.append(np.stack([self.indices[result], taken]))
                return True
        if attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize":
            return False
        return all(self._join(value, source) for value in node.outputs)

    def _gate(self, node: ir.Node, source: ir.Value) -> bool:
        if not self._split_gates:
            return False
        self.gates.append(GatedActivation(node, source))
        if node.op_type == "HardSwish":
            return self._join(node.outputs[0], source)
        self._pin(node.outputs[0])
        return True

    def _norm(self, node: ir.Node, source: ir.Value) -> bool:
        """Its gains and bias take up the factors of its output. Without gains, it reads a stream that was rotated."""
        channels = self.channels.count(node.outputs[0])
        if len(node.outputs) > 1 or any(shape(value) != (channels,) for value in node.inputs[1:] if value):
            return False
        if self._split_norms and node.op_type == "LayerNormalization" and np.any(constant(node.inputs[1]) != 1):
            self.gates.append(GatedActivation(node, source))
        else:
            self._pin(source)
        return True

    def _ceiling(self, node: ir.Node, source: ir.Value) -> bool:
        bounds, result = clamp_of(node), node.outputs[0]
        if bounds is None or bounds[0] != 0:
            return False
        room = bounds[1] / np.maximum(CEILING_ROOM * self._seen[name(result)].peaks, 1e-30)
        self._ceilings[self.indices[result]] = room
        self._pinned[self.indices[result]] |= room < 1
        return self._join(result, source)
