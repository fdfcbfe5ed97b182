"""Building and editing a graph so that names stay unique, shapes stay known and nodes stay in order."""

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.inference import infer
from edgeship.graph.ir.nodes import operand, shape
from edgeship.graph.ir.operators import WINDOWED

Operand = ir.Value | np.ndarray | np.generic | Sequence[int] | Sequence[float] | int | float | None
# A node's attributes by name. Their types differ with the operator, and ONNX's schemas are what checks them.
Attributes = dict[str, Any]
MANY_READERS = 64


class GraphBuilder:
    """Adds nodes and constants at the end of a graph, under names that start with `prefix`."""

    def __init__(self, graph: ir.Graph, prefix: str = "") -> None:
        self.graph = graph
        self.nodes: list[ir.Node] = []  # those added, in order
        self._prefix = prefix
        self._constants: list[ir.Value] = []

    def constant(self, data: Operand, name: str = "constant") -> ir.Value:
        """Floats of any width become float32, and Python's integers int64."""
        array = np.asarray(data)
        if array.dtype.kind == "f":
            array = array.astype(np.float32, copy=False)
        self._constants.append(add_constant(self.graph, self._prefix + name, array))
        return self._constants[-1]

    def value(self, item: Operand) -> ir.Value | None:
        """The value that stands for an operand: plain data becomes a constant."""
        return item if item is None or isinstance(item, ir.Value) else self.constant(item)

    def op(self, op_type: str, *inputs: Operand, outputs: int = 1, **attributes: Any) -> Any:
        """The new node's output, or a list of them if `outputs` is above 1."""
        values = [self.value(item) for item in inputs]
        name = fresh_name(self.graph, self._prefix + op_type)
        results = [ir.Value(name=fresh_name(self.graph, f"{name}:{index}")) for index in range(outputs)]
        self.add(ir.Node("", op_type, values, as_attributes(attributes), outputs=results, name=name))
        return results[0] if outputs == 1 else results

    def outputs_of(self, op_type: str, *inputs: Operand, outputs: int, **attributes: Any) -> list[ir.Value]:
        """As `op`, but a list even of one."""
        made = self.op(op_type, *inputs, outputs=outputs, **attributes)
        return made if outputs > 1 else [made]

    def add(self, node: ir.Node) -> None:
        """Takes in a node whose names the caller has chosen."""
        self.graph.append(node)
        self.nodes.append(node)


class Builder(GraphBuilder):
    """Adds nodes just before `node`, and infers their shapes. Then `replace` puts them in its place, or `discard`
    takes them out again. The window attributes of a convolution or a pool may be left out."""

    def __init__(self, node: ir.Node) -> None:
        assert isinstance(node.graph, ir.Graph)
        super().__init__(node.graph, f"{node.name}/")
        self.node = node

    def op(self, op_type: str, *inputs: Operand, outputs: int = 1, **attributes: Any) -> Any:
        values = [self.value(item) for item in inputs]
        if op_type in WINDOWED:
            attributes = window_defaults(op_type, values) | attributes
        return super().op(op_type, *values, outputs=outputs, **attributes)

    def add(self, node: ir.Node) -> None:
        self.graph.insert_before(self.node, node)
        self.nodes.append(node)
        if not infer(node):
            raise ValueError(f"{node} has no static shape")

    def replace(self, values: ir.Value | Sequence[ir.Value], keep: tuple[ir.Value, ir.Node] | None = None) -> None:
        """`values` take over the readers and names of the node's outputs, and whatever is left unread is removed.

        A single new node also takes the old one's name. With `keep`, the node that makes that value takes the name of
        that old node, which must be one that goes.
        """
        values = [values] if isinstance(values, ir.Value) else values
        made = {value for node in self.nodes for value in node.outputs} | set(self._constants)
        if keep and (heir := keep[0].producer()):
            heir.name = keep[1].name
        elif len(self.nodes) == 1:
            self.nodes[0].name = self.node.name
        for old, new in zip(self.node.outputs, values):
            if (shape(old), old.dtype) != (shape(new), new.dtype):
                raise ValueError(f"{new} cannot stand in for {old}")
            takes_name = new in made or old.is_graph_output()
            if old.is_graph_output() and (new.producer() is None or new.is_graph_output()):
                new = self.op("Identity", new)  # an output needs a node and a name of its own
            old.replace_all_uses_with(new, replace_graph_outputs=True)
            if takes_name:
                new.name = old.name
                made.discard(new)
        remove_unread(self.graph, [*self.nodes, self.node])
        _drop_constants(self.graph, self._constants)

    def discard(self) -> None:
        """Takes out what was added. The node's own inputs stay, as it still reads them."""
        remove_unread(self.graph, self.nodes)
        _drop_constants(self.graph, self._constants)
        self.nodes, self._constants = [], []


def window_defaults(op_type: str, inputs: Sequence[ir.Value | None]) -> Attributes:
    axes = len(shape(inputs[0])) - 2
    defaults: Attributes = {"strides": [1] * axes, "pads": [0] * 2 * axes, "dilations": [1] * axes}
    if op_type.startswith("Conv"):
        defaults |= {"kernel_shape": list(shape(inputs[1])[2:]), "group": 1}
    return defaults


def reserve_names(graph: ir.Graph, source: ir.Graph) -> None:
    """From now on, `fresh_name` gives `graph` no name that a node or value of `source` has."""
    values = [*source.inputs, *source.initializers.values(), *(value for node in source for value in node.outputs)]
    graph.meta["names"] = id(graph), dict.fromkeys([item.name for item in (*source, *values)], 0)


def fresh_name(graph: ir.Graph, wanted: str) -> str:
    """A name that no node or value of the graph has had."""
    owner, taken = graph.meta.get("names", (None, {}))
    if owner != id(graph):  # a clone shares its original's notes
        reserve_names(graph, graph)
        _, taken = graph.meta["names"]
    name = wanted
    while name in taken or name in graph.initializers:
        taken[wanted] = taken.get(wanted, 0) + 1
        name = f"{wanted}_{taken[wanted]}"
    taken[name] = 0
    return name


def add_constant(graph: ir.Graph, name: str, array: np.ndarray) -> ir.Value:
    value = ir.val(fresh_name(graph, name), const_value=ir.Tensor(np.asarray(array, order="C")))
    graph.register_initializer(value)
    return value


def set_input(node: ir.Node, index: int, value: ir.Value | np.ndarray | None) -> None:
    """Changes one input, never the constant behind it, which other nodes may share."""
    assert isinstance(node.graph, ir.Graph)
    if isinstance(value, np.ndarray):
        value = add_constant(node.graph, f"{node.name}/constant", value)
    if index >= len(node.inputs):
        node.resize_inputs(index + 1)
    old = node.inputs[index]
    node.replace_input_with(index, value)
    if old is not None:
        _drop_constants(node.graph, [old])
        remove_unread(node.graph, [old.producer()])


def set_attributes(node: ir.Node, **attributes: Any) -> None:
    """None removes an attribute."""
    for name, value in attributes.items():
        if value is None:
            node.attributes.pop(name, None)
        else:
            node.attributes[name] = _attribute(name, value)


def as_attributes(attributes: Attributes) -> list[ir.Attr]:
    return [_attribute(name, value) for name, value in attributes.items()]


def attributes_of(node: ir.Node) -> Attributes:
    """In the form that `Builder.op` takes."""
    return {name: _plain(attribute.value) for name, attribute in node.attributes.items()}


def remove_unread(graph: ir.Graph, nodes: Iterable[ir.Node | None]) -> None:
    """Removes those of `nodes` that nothing reads, and then whatever only they read."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if node is None or node.graph is None or any(is_read(value) for value in node.outputs):
            continue
        inputs = [value for value in node.inputs if value is not None]
        for index in range(len(node.inputs)):
            node.replace_input_with(index, None)
        graph.remove(node)
        _drop_constants(graph, inputs)
        pending += [value.producer() for value in inputs]


def is_read(value: ir.Value) -> bool:
    """Whether a node or the graph's outputs need this value."""
    if noted := value.meta.get("reader"):
        reference, index = noted
        if (reader := reference()) is not None and operand(reader, index) is value:
            return True
    uses = tuple(value.uses())
    if len(uses) > MANY_READERS:
        # uses() copies its list, which would make edits round a widely shared constant quadratic. So one reader is
        # noted as a witness: the middle one, which outlasts half of the others whichever end the edits start from.
        reader, index = uses[len(uses) // 2]
        value.meta["reader"] = weakref.ref(reader), index
    return bool(uses) or value.is_graph_output()


def _drop_constants(graph: ir.Graph, values: Iterable[ir.Value]) -> None:
    for value in values:
        if value.is_initializer() and not is_read(value):
            del graph.initializers[str(value.name)]


def _attribute(name: str, value: Any) -> ir.Attr:
    value = _plain(value)
    if isinstance(value, list) and all(type(item) is int for item in value):
        return ir.AttrInt64s(name, value)  # the commonest kind, and the slowest for the library to recognise
    return ir.convenience.convert_attribute(name, value)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
