"""One walk over a graph that gives every tensor a static shape, and folds the arithmetic on shapes and constants.

Nothing is computed before its size is known to be within the limits. Nodes that depend only on constants wait, and
run together when a later shape needs one of their values.
"""

from collections.abc import Iterable
from typing import NoReturn

import numpy as np
import onnx
import onnx_ir as ir

from edgeship.errors import UserError
from edgeship.frontends.constants import pinning_offer
from edgeship.frontends.onnx.fused import unfuse
from edgeship.frontends.onnx.padding import make_padding_explicit
from edgeship.frontends.onnx.splicing import expand, take_branch
from edgeship.graph.ir import limits
from edgeship.graph.ir.cutting import cut_before
from edgeship.graph.ir.edit import fresh_name, is_read, remove_unread, set_attributes, set_input
from edgeship.graph.ir.inference import OPSET, infer
from edgeship.graph.ir.nodes import attribute, constant, label, nbytes, operand, reads, shape
from edgeship.graph.ir.operators import CONVOLUTIONS, WINDOWED
from edgeship.graph.verify.equivalence import seeded_inputs
from edgeship.graph.verify.tracing import outside_inputs, run_nodes, trace

RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial")
SHAPE_OPERAND = {"Reshape": 1, "Expand": 1, "ConstantOfShape": 0, "Unsqueeze": 1}  # the input that sets the rank
OPTIONAL_OUTPUTS = ("Dropout", "MaxPool", "BatchNormalization", "LayerNormalization")
TYPES = ("float32", "float64", "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
DTYPES = {ir.DataType.from_numpy(np.dtype(name)) for name in TYPES}
INVALID = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, IndexError, TypeError,
           ZeroDivisionError, AttributeError, AssertionError, RuntimeError)  # fmt: skip
WIDELY_SHARED = 64  # readers of one constant
SHAPE_ARITHMETIC_BYTES = 1024  # this much is folded whatever is left of the budget
CHECK_SHAPE = "Check model.shape against the size that the model was exported for."


class DoesNotFit(UserError):
    """The graph does not work at the input shapes it was given."""


class ShapeInference:
    """Visits each node in order: refuses what cannot be static, sets its shapes, and folds it if it is constant."""

    def __init__(self, graph: ir.Graph, opset: int) -> None:
        self.graph = graph
        self.opset = opset
        self.folded = 0  # nodes
        self.unfused = 0
        self._waiting: dict[ir.Node, None] = {}  # nodes to fold, in order
        self._widely_shared: set[ir.Value] = set()
        self._budget = limits.FOLDING_BYTES
        self._from_input: set[ir.Value] = set(graph.inputs)
        self._empty: dict[ir.Value, DoesNotFit] = {}  # what Slices left empty, each with the error if it is needed
        self._source_names = {value.name for node in graph for value in node.outputs}

    def run(self) -> None:
        for value in (*self.graph.inputs, *self.graph.initializers.values()):
            _check_value(value, "The model's")
        for node in self.graph:
            for value in node.outputs:
                value.shape = value.type = None  # what an exporter wrote may be stale, or for another input size
        for node in self.graph:
            try:
                self._visit(node)
            except INVALID as error:
                self._refuse_empty(node.inputs)
                given = ", ".join(str(value.shape) for value in node.inputs if value is not None)
                lines = str(error).strip().splitlines()
                detail = lines[0][:300] if lines else "it is malformed"
                raise DoesNotFit(f"{label(node)} cannot take inputs of {given}: {detail}", CHECK_SHAPE) from error
        self._fold_waiting()
        self._refuse_empty(value for node in self.graph for value in node.outputs)

    def _visit(self, node: ir.Node) -> None:
        if node.domain or not onnx.defs.has(str(node.op_type), self._opset_of(node)):
            self._fold_waiting()
            if unfuse(node):
                self.unfused += 1
                return None
        self._check_operator(node)
        self._name_outputs(node)
        if node.op_type in ("Shape", "Size") and not node.outputs[0].is_graph_output():
            sizes = np.array(shape(node.inputs[0]), np.int64)
            part = sizes[attribute(node, "start", 0) : attribute(node, "end")]
            return self._fold({node.outputs[0]: part if node.op_type == "Shape" else np.array(sizes.prod())})
        if node.op_type == "If":
            self._fold_waiting()
            if (condition := constant(node.inputs[0])) is None:
                if setting := pinning_offer(reads(node)[0]):
                    remedy = f"Pin it to the value that you will run with, as in {setting}"
                    raise UserError(f"{label(node)} chooses a branch by an input", remedy)
                self._refuse(node, "chooses a branch by the data")
            return take_branch(node, bool(condition))
        if node.op_type == "CastLike":  # its second input gives only a type, and must not keep it from folding
            node.op_type = "Cast"
            set_attributes(node, to=int(reads(node)[1].dtype or 0))
            set_input(node, 1, None)
            node.resize_inputs(1)
        if not onnx.defs.has(node.op_type, OPSET) and self.opset > OPSET:
            return None if expand(node, self.opset) else self._refuse(node, f"has no form in opset {OPSET}")
        if node.op_type == "Concat" and any(value in self._from_input for value in node.inputs):
            _drop_empty_parts(node)
        if node.op_type in CONVOLUTIONS:
            _check_channels(node)
        if node.op_type in WINDOWED:
            varies = node.inputs[0] in self._from_input
            make_padding_explicit(node)
            if varies:  # it may have put a Pad in between
                self._from_input.add(reads(node)[0])
        self._find_shapes(node)
        if node.op_type == "Resize" and _is_ambiguous_resize(node):
            problem = "aligns corners at a size that is not a whole number, which runtimes compute differently"
            self._refuse(node, problem, "Export it with an output size in place of a scale")
        if any(value in self._from_input for value in node.inputs):
            self._from_input.update(node.outputs)
        for value in node.outputs:
            self._check_output(node, value)
        if self._may_fold(node):
            self._waiting[node] = None

    def _check_output(self, node: ir.Node, value: ir.Value) -> None:
        """An empty Slice, and what is computed from it, may yet be joined to something else, and so drop out."""
        owner = f"{label(node)}: its"
        if 0 in shape(value) and value in self._from_input:
            inherited = next((self._empty[source] for source in reads(node) if source in self._empty), None)
            self._empty[value] = inherited or _too_small(value, owner)
            if not inherited and node.op_type != "Slice":
                raise self._empty[value]
        _check_value(value, owner)

    def _refuse_empty(self, values: Iterable[ir.Value | None]) -> None:
        for value in values:
            if value is not None and value in self._empty:
                raise self._empty[value] from None

    def _opset_of(self, node: ir.Node) -> int:
        return node.version or self.opset

    def _check_operator(self, node: ir.Node) -> None:
        if node.domain or not isinstance(node.op_type, str) or not onnx.defs.has(node.op_type, self._opset_of(node)):
            where = f"domain '{node.domain}'" if node.domain else f"opset {self.opset}"
            remedy = "Export the model with standard ONNX operators"
            if str(node.domain).startswith("com.microsoft"):
                remedy = "Use the model as it was before ONNX Runtime optimised or quantised it"
            self._refuse(node, f"is an unknown operator in {where}", remedy)
        if node.op_type in RANDOM:
            self._refuse(node, "draws random numbers, so no result could be checked")
        if node.op_type in ("Loop", "Scan", "SequenceMap"):
            self._refuse(node, "is a loop", "Export the model with the loop unrolled")
        if self._may_be_training(node):
            self._refuse(node, "is in training mode", "Export the model in evaluation mode")
        if node.op_type in SHAPE_OPERAND and (sizes := operand(node, SHAPE_OPERAND[node.op_type])) is not None:
            what = f"The number of axes that {label(node)} asks for"
            limits.refuse_above(int(np.prod(shape(sizes))), limits.RANK, what, "Export the model again.")

    def _may_be_training(self, node: ir.Node) -> bool:
        if node.op_type == "Dropout" and operand(node, 2) is not None:
            self._fold_waiting()
            training = constant(node.inputs[2])
            if training is None or training:
                return True
        return bool(attribute(node, "training_mode"))

    def _name_outputs(self, node: ir.Node) -> None:
        """Drops optional outputs that nothing reads, and names the others."""
        while len(node.outputs) > 1 and not is_read(last := node.outputs[-1]):
            if last.name and node.op_type not in OPTIONAL_OUTPUTS:
                break
            node.resize_outputs(len(node.outputs) - 1)
        for value in node.outputs:
            value.name = value.name or fresh_name(self.graph, f"{node.name}/unused")

    def _find_shapes(self, node: ir.Node) -> None:
        if infer(node, self._opset_of(node)):
            return
        if any(value is not None and value.producer() in self._waiting for value in node.inputs):
            self._fold_waiting()
            if infer(node, self._opset_of(node)):
                return
        variables = [value for value in outside_inputs([node]) if value.const_value is None]
        schema = onnx.defs.get_schema(node.op_type, self._opset_of(node))
        if "Sequence" in node.op_type or "Optional" in node.op_type:
            self._refuse(node, "works on a list or an optional value, not on a tensor")
        # ONNX has no rule for some operators, and gives up on some forms of others. Those are measured by a run.
        if node.op_type in ("Slice", "Compress"):
            depends_on_data = any(value.const_value is None for value in reads(node)[1:])
        else:
            depends_on_data = bool(variables) and schema.has_type_and_shape_inference_function
        if depends_on_data:
            self._refuse(node, "has an output whose size depends on the data")
        for value, array in run_nodes([node], seeded_inputs(variables), self.opset).items():
            value.dtype, value.shape = ir.DataType.from_numpy(array.dtype), ir.Shape(array.shape)

    def _may_fold(self, node: ir.Node) -> bool:
        """Whether the node reads only constants, and its results fit the budget. If so, they are charged to it."""
        inputs = [value for value in node.inputs if value is not None]
        if node.op_type == "DequantizeLinear" or any(value.is_graph_output() for value in node.outputs):
            return False  # a quantised model keeps its integers and scales, and an output needs a node
        if not all(value.const_value is not None or value.producer() in self._waiting for value in inputs):
            return False
        freed = sum(nbytes(value) for value in set(inputs) if self._is_used_once(value))
        growth = sum(map(nbytes, node.outputs)) - freed
        if growth > max(self._budget, SHAPE_ARITHMETIC_BYTES):
            return False
        self._budget -= max(growth, 0)
        return True

    def _is_used_once(self, value: ir.Value) -> bool:
        # Value.uses() copies its list, so asking again for each of a constant's many readers would be quadratic.
        if value in self._widely_shared:
            return False
        uses = len(value.uses())
        if uses > WIDELY_SHARED:
            self._widely_shared.add(value)
        return uses == 1

    def _fold_waiting(self) -> None:
        nodes, self._waiting = self._waiting, {}
        live = [node for node in nodes if node.graph is not None]
        try:
            results = trace(live, {}, self.opset)
            needed = {value: array for value, array in results if not all(node in nodes for node in value.consumers())}
            self._fold(needed)
        except RuntimeError as error:
            raise DoesNotFit(f"The model's constants cannot be computed: {error}", CHECK_SHAPE) from error

    def _fold(self, results: dict[ir.Value, np.ndarray]) -> None:
        """Puts a constant in the place of each of these values."""
        for old, array in results.items():
            new = ir.val(old.name, const_value=ir.Tensor(array))
            self.graph.register_initializer(new)
            old.replace_all_uses_with(new)
        before = len(self.graph)
        remove_unread(self.graph, [value.producer() for value in results])
        self.folded += before - len(self.graph)

    def _refuse(self, node: ir.Node, problem: str, remedy: str = "Export the model without it") -> NoReturn:
        """Raises UserError, with a cut that leaves the node out if there is one."""

        def usable(value: ir.Value) -> bool:
            return value in self._from_input and value.dtype == ir.DataType.FLOAT and value.name in self._source_names

        setting = cut_before(self.graph, [node], usable)
        raise UserError(
            f"{label(node)} {problem}", f"{remedy}, or cut before it with {setting}" if setting else f"{remedy}."
        )


def _drop_empty_parts(concat: ir.Node) -> None:
    """They add nothing, and no accelerator has such tensors."""
    parts = reads(concat)
    kept = [value for value in parts if 0 not in shape(value)]
    if kept and len(kept) < len(parts):
        for index, value in enumerate(sorted(parts, key=lambda part: part not in kept)):
            concat.replace_input_with(index, value)
        for index in range(len(kept), len(parts)):
            set_input(concat, index, None)
        concat.resize_inputs(len(kept))


def _check_channels(node: ir.Node) -> None:
    found, weights = shape(node.inputs[0])[1], shape(node.inputs[1])
    wanted = weights[1] * attribute(node, "group", 1) if node.op_type == "Conv" else weights[0]
    if found != wanted:
        raise ValueError(f"its weights are for {wanted} channels, not {found}")


def _is_ambiguous_resize(node: ir.Node) -> bool:
    scales = constant(operand(node, 2))
    if attribute(node, "coordinate_transformation_mode") != "align_corners" or scales is None or not scales.size:
        return False
    axes = attribute(node, "axes", slice(None))
    return not np.allclose(np.array(shape(node.inputs[0]))[axes] * scales, np.array(shape(node.outputs[0]))[axes])


def _too_small(value: ir.Value, owner: str) -> DoesNotFit:
    return DoesNotFit(
        f"{owner} tensor '{value.name}' would be {[max(size, 0) for size in shape(value)]}, with an axis of 0",
        "The input is too small or in the wrong layout: check model.shape.",
    )


def _check_value(value: ir.Value, owner: str) -> None:
    what = f"{owner} tensor '{value.name}'"
    if value.dtype not in DTYPES:
        kind = value.dtype.name.lower() if value.dtype else "unknown"
        raise UserError(f"{what} has the type {kind}", "Export the model with float32, float16 or integer tensors.")
    sizes = shape(value)
    if any(size < 0 for size in sizes):
        raise _too_small(value, owner)
    limits.refuse_above(len(sizes), limits.RANK, f"{what}: its number of axes", "Export the model again.")
    limits.refuse_above(nbytes(value), limits.TENSOR_BYTES, f"{what}: its size in bytes", "Use a smaller model.shape.")
