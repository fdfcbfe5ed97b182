"""Where Q/DQ goes, and which tensors share a scale."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from edgeship.graph.analysis.ranges import EVERYTHING, Range, clamp_of, useful_range
from edgeship.graph.ir.nodes import constant, shape, sole_reader
from edgeship.graph.ir.operators import ARITHMETIC, MATRIX_PRODUCTS, NORMALISATIONS, SHAPE_ONLY, WEIGHTED
from edgeship.graph.ir.qdq import QuantParams
from edgeship.quantize.parameters import QuantSpec
from edgeship.quantize.schemes import Scheme
from edgeship.quantize.tensors import activations, is_activation, is_float, silu_product

ELEMENTWISE = (*ARITHMETIC, "Min", "Max", "Sum", "Mean", "PRelu")
EVERY_INPUT_IS_DATA = (*ELEMENTWISE, "Concat", "Where", *WEIGHTED, "Einsum")
HAS_GAIN_AND_BIAS = (*NORMALISATIONS, "GroupNormalization")
BOUNDED = {"Sigmoid": (0.0, 1.0), "HardSigmoid": (0.0, 1.0), "Softmax": (0.0, 1.0), "Tanh": (-1.0, 1.0)}
RESTING = 0.999  # of a limit
UNLIKE_PARTS = 4.0  # the ratio of ranges from which the parts of an output keep their own scales


@dataclass(eq=False)
class TiedTensors:
    """Activations that share one scale and zero point, because the layers between them only move values."""

    members: list[ir.Value]
    sources: list[ir.Value]  # the members that are rounded; the others are copies of their values
    constants: list[ir.Value] = field(default_factory=list)
    fixed: QuantParams | None = None  # where the target prescribes them

    @property
    def nodes(self) -> list[ir.Node]:
        """Those that write or read a member."""
        return [node for value in self.members for node in (value.producer(), *value.consumers()) if node]


def data_inputs(node: ir.Node) -> list[ir.Value]:
    """The inputs that hold signal or weights, as opposed to axes, bounds and sizes."""
    inputs = node.inputs if node.op_type in EVERY_INPUT_IS_DATA else node.inputs[:1]
    return [value for value in inputs if value is not None and is_float(value)]


def fused_reader(value: ir.Value, scheme: Scheme) -> ir.Node | None:
    """The node that the target merges with this value's producer, so that the value is never stored."""
    producer, reader = value.producer(), sole_reader(value)
    if producer is None or reader is None:
        return None
    if scheme.fused_silu and producer.op_type == "Sigmoid":
        return silu_product(producer)
    fusable = producer.op_type in scheme.fuses and reader.op_type in scheme.fused_activations
    return reader if fusable and (reader.op_type != "Clip" or clamp_of(reader)) else None


def value_limits(value: ir.Value) -> Range:
    """The range of values that the tensor can hold and that its readers can tell apart."""
    producer = value.producer()
    low, high = (clamp_of(producer) or BOUNDED.get(producer.op_type, EVERYTHING)) if producer else EVERYTHING
    bottom, top = useful_range(value)
    return max(low, bottom), min(high, top)


def rests_at(reach: float, limit: float) -> bool:
    """Whether values pile up at this limit. They have no gradient, yet moving the limit would change them all."""
    return reach <= 0 or reach >= abs(limit) * RESTING


def unlike_outputs(graph: ir.Graph, peak: Callable[[ir.Value], float]) -> list[ir.Value]:
    """The tensors from a final Concat of unlike parts, such as boxes and scores, on. One scale would erase a part."""
    final: set[ir.Node] = set()
    for node in reversed(graph):
        moves = node.op_type in (*SHAPE_ONLY, "Concat") and node.op_type != "MaxPool"
        if moves and all(reader in final for value in node.outputs for reader in value.consumers()):
            final.add(node)
    apart: set[ir.Value] = set()
    for node in graph:
        if node in final:
            peaks = [peak(value) for value in data_inputs(node) if is_activation(value)] or [0.0]
            if max(peaks) > UNLIKE_PARTS * min(peaks) or apart.intersection(node.inputs):
                apart.update(node.outputs)
    return [value for value in activations(graph) if value in apart]


def scalings_before_norms(graph: ir.Graph) -> list[ir.Value]:
    """The products with a constant that only a LayerNormalization reads."""
    scalings = [node for node in graph if node.op_type == "Mul" and constant(node.inputs[1]) is not None]
    products = [node.outputs[0] for node in scalings if shape(node.inputs[0]) == shape(node.outputs[0])]
    return [value for value in products if (norm := sole_reader(value)) and norm.op_type == "LayerNormalization"]


class QdqPlacement:
    """Which activations are quantised, in groups that share their parameters. Those named in `apart` stay float."""

    def __init__(self, graph: ir.Graph, scheme: Scheme, apart: Collection[str] = ()) -> None:
        self.scheme = scheme
        self.group: dict[ir.Value, TiedTensors] = {}
        for value in activations(graph):
            if value.name not in apart and not fused_reader(value, scheme):
                self.group[value] = TiedTensors([value], [value], fixed=self._fixed(value))
        for node in graph:
            # A Concat need not round again if it only adds constants, or joins parts that have one scale already.
            parts = {self.group.get(value, value) for value in node.inputs if value and is_activation(value)}
            if node.op_type in scheme.tied or (node.op_type == "Concat" and len(parts) == 1):
                self.tie(node)

    @property
    def groups(self) -> list[TiedTensors]:
        return list(dict.fromkeys(self.group.values()))

    def stored(self, value: ir.Value) -> ir.Value:
        """The value itself, or the end of the fused layers that it is inside."""
        while reader := fused_reader(value, self.scheme):
            value = reader.outputs[0]
        return value

    def spec(self, group: TiedTensors, bits: int = 8) -> QuantSpec:
        """What the layers around a group allow for its parameters."""
        scheme = self.scheme
        # A fused activation's result is written by the layer before it, and follows that layer's rules.
        nodes = [self.fused_into(node) for node in group.nodes]
        is_product = any(node.op_type in MATRIX_PRODUCTS and all(map(is_activation, node.inputs[:2])) for node in nodes)
        symmetric = (
            not scheme.asymmetric
            or any(node.op_type in scheme.symmetric_ops for node in nodes)
            or (scheme.symmetric_inputs and any(value.is_graph_input() for value in group.members))
            or (is_product and scheme.activation_products != "any")
        )
        return QuantSpec(scheme, symmetric, is_product and scheme.activation_products == "signed", bits)

    def spread(self, wide: Collection[TiedTensors]) -> set[TiedTensors]:
        """These 16-bit groups, and those that must follow them as a layer between them cannot convert."""
        reached, waiting = set(wide), list(wide)
        while waiting and self.scheme.converts_bits is not None:
            for node in map(self.fused_into, waiting.pop().nodes):
                if node.op_type not in self.scheme.converts_bits:
                    tensors = [*data_inputs(node), *map(self.stored, node.outputs)]
                    beside = {self.group[value] for value in tensors if value in self.group} - reached
                    reached |= beside
                    waiting += beside
        return reached

    def fused_into(self, node: ir.Node) -> ir.Node:
        """The layer that the target merges this activation function into, or else the node itself."""
        source = node.inputs[0] if node.inputs else None
        if source is None or fused_reader(source, self.scheme) is not node:
            return node
        return source.producer() or node

    def _fixed(self, value: ir.Value) -> QuantParams | None:
        producer = value.producer()
        if producer is None or producer.op_type not in self.scheme.fixed_outputs:
            return None
        scale, int8_zero_point = self.scheme.fixed_outputs[producer.op_type]
        if self.scheme.signed_storage:
            return QuantParams(scale, int8_zero_point, np.int8)
        return QuantParams(scale, int8_zero_point + 128, np.uint8)

    def tie(self, node: ir.Node) -> None:
        """Merges the groups of the node's data inputs and of its outputs."""
        results = [self.group[value] for value in node.outputs if value in self.group]
        inputs = data_inputs(node)
        sources = [self.group[value] for value in inputs if value in self.group]
        if not results:
            return
        if len(inputs) > 1 and (len(sources) < len(inputs) or len({group.fixed for group in sources}) > 1):
            sources = [group for group in sources if not group.fixed]  # a fixed range cannot widen for the others
        for group in results if sources else ():  # it may have other sources, if the node was tied before
            group.sources = [value for value in group.sources if value not in node.outputs]
        self._merge([*sources, *results], [value for value in inputs if value.const_value is not None])

    def share(self, first: ir.Value, second: ir.Value) -> None:
        """Gives two activations one scale and zero point, which are those that the target prescribes for either."""
        groups = [self.group[first], self.group[second]]
        self._merge(sorted(groups, key=lambda group: group.fixed is None), [])

    def _merge(self, groups: list[TiedTensors], constants: list[ir.Value]) -> None:
        joined, *others = dict.fromkeys(groups)
        joined.constants += constants
        for group in others:
            joined.members += group.members
            joined.sources += group.sources
            joined.constants += group.constants
            self.group |= dict.fromkeys(group.members, joined)
