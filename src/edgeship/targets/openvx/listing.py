"""The body of annAddToGraph as it is written: one line for each layer, and which variable holds which tensor."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.nodes import attribute, constant, shape, sole_reader
from edgeship.targets.c.templating import float_literal
from edgeship.targets.openvx.constraints import VIEWS, is_depthwise
from edgeship.targets.openvx.dialects import AMD, KHRONOS, VERISILICON, Dialect
from edgeship.targets.openvx.layout import Dims, nchw
from edgeship.targets.openvx.reshaping import reshape_steps
from edgeship.targets.openvx.weights import WeightsFile


@dataclass(frozen=True)
class VxTensor:
    """A tensor of the generated code."""

    code: str  # a C expression
    dims: Dims
    named: bool = False  # whether it is a variable, which can be used more than once


def plain(name: str | None) -> str:
    """A user's name, made harmless inside a C comment, a C string and the query string's fields."""
    return re.sub(r"[^\w./:-]", "_", name or "", flags=re.ASCII)[:200]


def literal(argument: object) -> str:
    """Writes a Python value as one or several C arguments."""
    if isinstance(argument, VxTensor):
        return argument.code
    if isinstance(argument, tuple):
        return ", ".join(map(literal, argument))
    if isinstance(argument, float):
        return float_literal(argument)
    return str(argument)


def origin(value: ir.Value) -> ir.Value:
    """The value whose bytes this one is, looking back through reshapes."""
    while (node := value.producer()) is not None and node.op_type in VIEWS and node.inputs[0] is not None:
        value = node.inputs[0]
    return value


class Listing:
    """The lines written so far, and where each ONNX value lies in them."""

    def __init__(self, graph: ir.Graph, dialect: Dialect, weights: WeightsFile) -> None:
        self.dialect = dialect
        self.weights = weights
        self.lines: list[str] = []
        self.helpers: set[str] = set()  # the functions of the template that the lines call
        self.nodes = 0
        self.subject: str | None = None  # the name of the ONNX node being written
        self.tensors: dict[ir.Value, VxTensor] = {}
        self._variables = 0
        self._places: dict[ir.Value, VxTensor] = {}
        self._shown: str | None = None
        self.inputs = [self._given(f"input{index}", nchw(value)) for index, value in enumerate(graph.inputs)]
        self.tensors |= zip(graph.inputs, self.inputs)
        # Reshaping is dear in the standard, so there an output keeps the axes of the layer that writes it.
        layouts = [nchw(origin(value) if dialect == KHRONOS else value) for value in graph.outputs]
        self.outputs = [self._given(f"output{index}", dims) for index, dims in enumerate(layouts)]
        for value, output in zip(graph.outputs, self.outputs):
            if nchw(origin(value)) == output.dims:
                self._places.setdefault(origin(value), output)

    def expression(self, helper: str, *arguments: object) -> str:
        self.helpers.add(helper)
        return f"{helper}(net, {literal(arguments)})"

    def temporary(self, dims: Dims) -> VxTensor:
        return VxTensor(self.expression("temporary", dims), dims)

    def part(self, whole: VxTensor, start: Dims, dims: Dims) -> VxTensor:
        return VxTensor(self.expression("part", whole, start, dims), dims)

    def constant(self, values: np.ndarray) -> VxTensor:
        self.store(values)
        return self._name(VxTensor(self.expression("constant", values.shape), values.shape))

    def store(self, *arrays: np.ndarray) -> None:
        """The generated code reads weights.bin front to back, so this is called in the order of the lines."""
        for values in arrays:
            self.weights.add(values, self.subject)

    def layer(
        self, helper: str, inputs: Iterable[VxTensor], out: VxTensor, *arguments: object, nodes: int = 1
    ) -> VxTensor:
        self.nodes += nodes
        call = self.expression(helper, *inputs, out, *arguments)
        return self._name(VxTensor(call, out.dims)) if not out.named else self._state(call, out)

    def copy(self, source: VxTensor, out: VxTensor) -> VxTensor:
        """The same elements in the same order, whatever the axes."""
        steps = reshape_steps(source.dims, out.dims)
        if self.dialect == AMD or (steps and self.dialect == VERISILICON):
            return self.layer("reshape", [source], out)
        if not steps:
            return self.layer("copy", [source], out)
        for step in steps:
            result = out if step is steps[-1] else self.temporary(step.dims)
            if step.copies:
                self.helpers |= {"part", "copy"}
            helper = "regroup" if step.copies else "swapAxes"
            source = self.layer(helper, [source], result, step.outer, step.inner, nodes=step.copies or 1)
        return source

    def read(self, value: ir.Value | None, *, any_layout: bool = False) -> VxTensor:
        """Reshapes cost nothing until a layer needs the new axes."""
        assert value is not None
        if (values := constant(value)) is not None:
            return self.constant(values.reshape(nchw(value)))
        tensor = self.tensors.get(value) or self.tensors[origin(value)]
        if tensor.dims != nchw(value) and not (any_layout and tensor.dims[0] == nchw(value)[0]):
            tensor = self.tensors[value] = self.copy(tensor, self.temporary(nchw(value)))
        return tensor

    def place(self, value: ir.Value) -> VxTensor:
        """Where the layer that computes `value` writes: an output, its part of a concatenation, or a new tensor."""
        if value in self._places:
            return self._places[value]
        reader = sole_reader(value)
        if reader is not None and self.writes_into(reader, value):
            return self.share(reader, list(reader.inputs).index(value))
        return self.temporary(nchw(value))

    def whole(self, value: ir.Value) -> VxTensor:
        """The tensor of a value that is written part by part."""
        if value not in self._places:
            self._places[value] = self._name(self.temporary(nchw(value)))
        return self._places[value]

    def share(self, concat: ir.Node, index: int) -> VxTensor:
        axis = attribute(concat, "axis")
        offset = sum(shape(value)[axis] for value in concat.inputs[:index])
        start = tuple(offset * (position == axis) for position in range(4))
        return self._name(self.part(self.whole(concat.outputs[0]), start, nchw(concat.inputs[index])))

    def writes_into(self, reader: ir.Node, value: ir.Value) -> bool:
        """Whether a value's layer can write straight into a concatenation, which then needs no node for it."""
        if self.dialect == AMD or reader.op_type != "Concat" or sole_reader(value) is not reader:
            return False
        writer = value.producer()
        if writer is None or writer.op_type in (*VIEWS, "Concat") or self.splits_groups(writer):
            return False
        return list(reader.inputs).count(value) == 1 and attribute(reader, "axis") == 1 and nchw(value)[0] == 1

    def splits_groups(self, node: ir.Node) -> bool:
        """Whether a convolution becomes one node for each group, for want of a parameter."""
        native = self.dialect == AMD or (self.dialect == VERISILICON and is_depthwise(node))
        return attribute(node, "group", 1) > 1 and not native

    def finish(self, graph: ir.Graph) -> None:
        """Fills the outputs that no layer wrote, and keeps the compiler quiet about inputs that none read."""
        for value, output in zip(graph.outputs, self.outputs):
            self.subject = value.name
            if (source := self.read(origin(value))) != output:
                self.copy(source, output)
        self.lines += [f"(void){tensor.code};" for value, tensor in zip(graph.inputs, self.inputs) if not value.uses()]

    def _given(self, parameter: str, dims: Dims) -> VxTensor:
        return self._name(VxTensor(self.expression("given", parameter, dims), dims), parameter.replace("put", ""))

    def _name(self, tensor: VxTensor, name: str | None = None) -> VxTensor:
        if name is None:
            self._variables += 1
            name = f"t{self._variables}"
        return self._state(f"Tensor {name} = {tensor.code}", VxTensor(name, tensor.dims, named=True))

    def _state(self, statement: str, result: VxTensor) -> VxTensor:
        comment = f" // {plain(self.subject)}" if self.subject != self._shown else ""
        self._shown = self.subject
        self.lines.append(f"{statement};{comment}")
        return result
