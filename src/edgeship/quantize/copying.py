"""Building a new graph out of a model's nodes, to which measurements or Q and DQ nodes are added."""

from collections.abc import Sequence

import onnx_ir as ir

from edgeship.graph.ir.edit import GraphBuilder, Operand, fresh_name, reserve_names
from edgeship.quantize.tensors import name


class CopyBuilder(GraphBuilder):
    """Starts with the source's inputs and no nodes. The source is never changed, and its weights are shared.

    As an operand, a value of the source stands for the value that has its name in the copy.
    """

    def __init__(self, source: ir.Model) -> None:
        inputs = [_like(value, name(value)) for value in source.graph.inputs]
        graph = ir.Graph(
            inputs, [], nodes=[], opset_imports=dict(source.opset_imports), name=source.graph.name or "graph"
        )
        reserve_names(graph, source.graph)
        super().__init__(graph)
        self.source = source
        self.position: dict[ir.Node, int] = {}
        self._named = {value.name: value for value in inputs}
        self._literals: dict[str, ir.Value] = {}  # the same few shapes and axes are asked for thousands of times

    @classmethod
    def whole(cls, source: ir.Model) -> "CopyBuilder":
        """A builder that already holds every node of the source."""
        builder = cls(source)
        for node in source.graph:
            builder.copy(node)
        return builder

    def copy(
        self, node: ir.Node, inputs: Sequence[Operand] | None = None, output_names: Sequence[str] | None = None
    ) -> ir.Node:
        """Adds a copy of a node of the source, with other inputs or other names for its outputs if they are given."""
        values = [self.value(item) for item in (node.inputs if inputs is None else inputs)]
        names = output_names or [value.name or "" for value in node.outputs]
        copy = ir.Node(
            node.domain,
            node.op_type,
            values,
            list(node.attributes.values()),
            outputs=[_like(value, new_name) for value, new_name in zip(node.outputs, names)],
            name=node.name,
            doc_string=node.doc_string,
            metadata_props=dict(node.metadata_props),
        )
        self.add(copy)
        return copy

    def add(self, node: ir.Node) -> None:
        self.position[node] = len(self.nodes)
        for value in node.outputs:
            self._named[value.name] = value
        super().add(node)

    def value(self, item: Operand) -> ir.Value | None:
        if isinstance(item, ir.Value):
            return self.counterpart(item)
        if not isinstance(item, list | int | float):
            return super().value(item)
        if (key := repr(item)) not in self._literals:
            self._literals[key] = self.constant(item)
        return self._literals[key]

    def counterpart(self, value: ir.Value) -> ir.Value:
        """The copy's value for one of the source. A constant is taken over when it is first asked for."""
        if value.graph is self.graph:
            return value
        if value.name not in self._named and value.const_value is not None:
            constant = self._named[value.name] = _like(value, name(value))
            constant.const_value = value.const_value
            self.graph.register_initializer(constant)
        return self._named[value.name]

    def input(self, like: ir.Value, wanted_name: str) -> ir.Value:
        """Adds an input to the graph, with the type and shape of `like`."""
        self.graph.inputs.append(_like(like, fresh_name(self.graph, wanted_name)))
        return self.graph.inputs[-1]

    def release(self) -> None:
        """Lets go of the weights now. A graph is full of cycles, so it would hold them until the next collection."""
        for value in self.graph.initializers.values():
            value.const_value = None

    def by_channel(self, reduction: str, tensor: ir.Value, sizes: tuple[int, int, int]) -> ir.Value:
        """Reduces a tensor to one figure a channel. `sizes` are those before, along and after the channel axis."""
        before, count, after = sizes
        # One axis at a time, for which the runtime has fast paths.
        if before > 1:
            tensor = self.op(reduction, self.op("Reshape", tensor, [before, count * after]), [0])
        if after > 1:
            tensor = self.op(reduction, self.op("Reshape", tensor, [count, after]), [1])
        return self.op("Reshape", tensor, [count])


def _like(value: ir.Value, new_name: str) -> ir.Value:
    kind = None if value.dtype is None else ir.TensorType(value.dtype)
    return ir.Value(name=new_name, type=kind, shape=value.shape)
