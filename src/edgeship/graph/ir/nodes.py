"""Questions about the nodes and values of a graph whose shapes are static."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Any, cast

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.operators import CLAMPS, QDQ

GEMM_DEFAULTS = {"transA": 0, "transB": 0, "alpha": 1.0, "beta": 1.0}
CANONICAL_GEMM = GEMM_DEFAULTS | {"transB": 1}  # y = x @ weights.T + bias, which is how the import leaves a Gemm


def shape(value: ir.Value | None) -> tuple[int, ...]:
    assert value is not None and value.shape is not None, value
    return cast(tuple[int, ...], value.shape.dims)


def operand(node: ir.Node, index: int) -> ir.Value | None:
    """Input `index`, or None where an optional one is left out."""
    return node.inputs[index] if index < len(node.inputs) else None


def constant(value: ir.Value | None) -> np.ndarray | None:
    """The value's array, or None if it is computed at run time or left out."""
    return None if value is None or value.const_value is None else value.const_value.numpy()


def is_computed(node: ir.Node, index: int) -> bool:
    """Whether input `index` is there and is no plain constant. `constant` cannot tell that from one left out."""
    value = operand(node, index)
    return value is not None and value.const_value is None


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    """The attribute's value, with a sequence as a list."""
    if name not in node.attributes:
        return default
    value = node.attributes[name].value
    return list(value) if isinstance(value, tuple) else value


def sole_reader(value: ir.Value) -> ir.Node | None:
    """The one node that needs this value, if nothing else does."""
    readers = value.consumers()
    return readers[0] if len(readers) == 1 and not value.is_graph_output() else None


def nbytes(value: ir.Value) -> int:
    assert value.dtype is not None, value
    return math.ceil(math.prod(shape(value)) * value.dtype.itemsize)


def producer(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The node that makes this value, if it is of one of these types."""
    node = None if value is None else value.producer()
    return node if node is not None and node.op_type in op_types else None


def reads(node: ir.Node) -> list[ir.Value]:
    """The node's inputs, and what its branches take from the graph around them."""
    values = [value for value in node.inputs if value is not None]
    for item in node.attributes.values():
        if item.type == ir.AttributeType.GRAPH:
            inner = [value for child in item.value for value in reads(child)]
            values += [value for value in inner if value.graph is not item.value]
    return values


def upstream(
    values: Iterable[ir.Value],
    stop: Callable[[ir.Value], bool] = lambda _: False,
    through: Callable[[ir.Node], Iterable[ir.Value]] = reads,
) -> set[ir.Node]:
    """The nodes that lead to `values`, by way of what `through` says that each reads, and not past a `stop`."""
    found: set[ir.Node] = set()
    waiting = list(values)
    while waiting:
        value = waiting.pop()
        node = value.producer()
        if node is not None and node not in found and not stop(value):
            found.add(node)
            waiting += through(node)
    return found


def is_weight(value: ir.Value | None) -> bool:
    """A constant, even if it is stored as integers behind a DequantizeLinear."""
    dequantize = producer(value, "DequantizeLinear")
    value = dequantize.inputs[0] if dequantize else value
    return value is not None and value.const_value is not None


def is_fused(node: ir.Node) -> bool:
    """Whether it is a Relu or Clip that alone reads the layer before it, with no quantisation between the two."""
    source = node.inputs[0] if node.op_type in CLAMPS else None
    if source is None or sole_reader(source) is not node:
        return False
    return source.producer() is not None and producer(source, *QDQ) is None


def weighs_values(value: ir.Value, through: Collection[str]) -> bool:
    """Whether a matrix product reads it, as in attention, with only these operators between."""
    return any(
        node.op_type in ("MatMul", "Einsum")
        or (node.op_type in through and any(weighs_values(result, through) for result in node.outputs))
        for node in value.consumers()
    )


def gemm_deviations(node: ir.Node) -> dict[str, float]:
    """The attributes in which a Gemm differs from the canonical one, with their values. Empty if it is canonical."""
    found = {name: attribute(node, name, default) for name, default in GEMM_DEFAULTS.items()}
    return {name: value for name, value in found.items() if value != CANONICAL_GEMM[name]}


def reduced_axes(node: ir.Node) -> list[int]:
    """The axes that a reduction reduces, sorted. Empty where there are none, or they are computed at run time."""
    rank, given = len(shape(node.inputs[0])), operand(node, 1)
    axes = constant(given)
    if given is None or (axes is not None and not axes.size):
        return [] if attribute(node, "noop_with_empty_axes") else list(range(rank))
    return [] if axes is None else sorted(int(axis) % rank for axis in axes)


def has_constant_parameters(node: ir.Node) -> bool:
    """Whether every input but the first is a plain constant, or left out."""
    return all(value is None or value.const_value is not None for value in node.inputs[1:])


def count_layers(graph: ir.Graph) -> dict[str, int]:
    """The number of nodes of each operator, the commonest first."""
    counts = Counter(str(node.op_type) for node in graph)
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def label(node: ir.Node) -> str:
    """How a message names the node."""
    return f"{node.op_type} '{node.name}'"


def slice_ranges(node: ir.Node) -> dict[int, range]:
    """The indices that a Slice keeps of each axis that it names; empty if they are not known."""
    bounds = [constant(operand(node, index)) for index in range(1, 5)]
    columns = [column.tolist() for column in bounds if column is not None]
    if len(columns) < 4:
        return {}
    dims = shape(node.inputs[0])
    return {axis % len(dims): range(dims[axis])[start:stop:step] for start, stop, axis, step in zip(*columns)}


def clip_bounds(node: ir.Node) -> tuple[float, float]:
    """A Clip's two bounds. One that is left out, or is no plain constant, is infinite."""
    low, high = (constant(operand(node, index)) for index in (1, 2))
    return -math.inf if low is None else low.item(), math.inf if high is None else high.item()
