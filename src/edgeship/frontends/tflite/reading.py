"""From a TFLite file to a static ONNX model with the same inputs and outputs, proven against LiteRT."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path
from typing import NoReturn

import numpy as np
import onnx_ir as ir
from ai_edge_litert import schema_py_generated as schema

from edgeship.errors import UserError
from edgeship.frontends.constants import pin_inputs
from edgeship.frontends.input_shapes import input_shapes
from edgeship.frontends.onnx.shapes import at_shapes
from edgeship.frontends.onnx.static import CHECK_SHAPE
from edgeship.frontends.onnx.weights import check_finite
from edgeship.frontends.settings import GivenShape
from edgeship.frontends.static_model import StaticModel
from edgeship.frontends.tflite.file import MALFORMED, Operator, TFLiteFile
from edgeship.frontends.tflite.operators import ON_CONSTANTS, OPERATORS
from edgeship.frontends.tflite.proof import prove
from edgeship.frontends.tflite.tensors import TracedTensor, run_file
from edgeship.frontends.tflite.translation import TO_PLANAR, SourceLayer, Translation
from edgeship.graph.ir import limits
from edgeship.graph.ir.cutting import cut
from edgeship.graph.ir.edit import GraphBuilder, fresh_name
from edgeship.graph.ir.inference import IR_VERSION, OPSET
from edgeship.graph.ir.nodes import constant, shape
from edgeship.graph.verify.equivalence import seeded_inputs
from edgeship.graph.verify.tracing import Tensors
from edgeship.pasting import list_override

TYPES = {
    getattr(schema.TensorType, name.upper()): ir.DataType.from_numpy(np.dtype(name))
    for name in ("float32", "float16", "bool", "int8", "uint8", "int16", "int32", "int64")
}


def read_tflite(
    path: Path, given_shape: GivenShape, outputs: Sequence[str], constants: Mapping[str, object]
) -> StaticModel:
    """Quantised and float16 inputs and outputs become their real values, in float32. Raises UserError."""
    file = TFLiteFile(path)
    file.cut(outputs)
    for operator in file.operators:
        if file.kind(operator) not in (*OPERATORS, *ON_CONSTANTS):
            _refuse(file, operator, "is not an operator that edgeship reads")
    tensors = _run(file, given_shape, constants)
    model = _translate(file, tensors)
    check_finite(model.graph)
    static = at_shapes(model, {str(value.name): list(shape(value)) for value in model.graph.inputs})
    ends = [tensors[index] for index in (*file.inputs, *file.outputs)]
    widened = sum(tensor.real.dtype != tensor.stored.dtype for tensor in ends)
    names = set(file.names)
    static.record["layers"] = dict(Counter(map(file.kind, file.operators)).most_common())
    static.record["steps"] = {"turn quantised and float16 inputs and outputs into float32": widened}
    static.record["tensors"] = [name for name in static.record["tensors"] if name in names]
    return static


def _run(file: TFLiteFile, given_shape: GivenShape, constants: Mapping[str, object]) -> dict[int, TracedTensor]:
    """Runs the file on seeded inputs of the chosen sizes."""
    inputs = {index: _declared_input(file, index) for index in file.inputs}
    ends = ir.Graph(list(inputs.values()), [], nodes=[])
    pin_inputs(ends, constants)
    for value, sizes in zip(ends.inputs, input_shapes(ends, given_shape, lambda _: True).values()):
        value.shape = ir.Shape(sizes)
    for tensor in file.tensors:
        _check_size(() if tensor.shape is None else tensor.shape)
    for value in ends.inputs:
        _check_size(shape(value))
    seeded = seeded_inputs(ends.inputs)
    feed = {index: np.asarray(seeded.get(value, constant(value))) for index, value in inputs.items()}
    try:
        return run_file(file, feed, {index for index, value in inputs.items() if value in seeded})
    except (RuntimeError, *MALFORMED) as error:
        remedy = CHECK_SHAPE if given_shape else "Download or export it again."
        raise UserError(f"LiteRT cannot run {file.path}: {str(error).strip()[:300]}", remedy) from error


def _check_size(sizes: Sequence[int]) -> None:
    limits.refuse_above(
        4 * prod(map(int, sizes)), limits.TENSOR_BYTES, "A tensor's size in bytes", "Use a smaller model."
    )


def _declared_input(file: TFLiteFile, index: int) -> ir.Value:
    tensor, name = file.tensors[index], file.names[index]
    if tensor.type not in TYPES:
        raise UserError(f"Input '{name}' holds no plain numbers", "Export the model with float or integer inputs.")
    declared = next((sizes for sizes in (tensor.shapeSignature, tensor.shape) if sizes is not None and len(sizes)), ())
    return ir.val(name, TYPES[tensor.type], ir.Shape([int(size) if size > 0 else None for size in declared]))


def _translate(file: TFLiteFile, tensors: dict[int, TracedTensor]) -> ir.Model:
    graph = ir.Graph([], [], nodes=[], opset_imports={"": OPSET}, name="model")
    translation, b = Translation(graph), GraphBuilder(graph, "ends/")
    for tensor in (tensors[index] for index in file.inputs if not tensors[index].is_constant):
        graph.inputs.append(value := ir.val(tensor.name, ir.DataType.from_numpy(tensor.real.dtype), tensor.shape))
        translation.define(b, tensor, value, planar=False)
    for name in file.names:
        fresh_name(graph, name)  # so that nothing else takes it
    for operator in file.operators:
        if not all(index in tensors and not tensors[index].is_constant for index in operator.outputs):
            continue
        inputs, results = [tensors.get(index) for index in operator.inputs], [tensors[at] for at in operator.outputs]
        layer = SourceLayer(translation, file.kind(operator), operator.builtinOptions, inputs, results)
        try:
            if layer.kind not in OPERATORS:
                raise NotImplementedError("it reads what is computed from the input")
            made = OPERATORS[layer.kind](layer)
        except NotImplementedError as reason:
            _refuse(file, operator, f"has a form that edgeship does not read: {reason}")
        for index, result in zip(operator.outputs, made if isinstance(made, list) else [made]):
            value = translation.define(layer, tensors[index], result, layer.planar)
            if value.producer() in layer.nodes and index not in file.outputs:
                value.name = tensors[index].name
        prove(layer, _given_to(layer))
    for tensor in (tensors[index] for index in file.outputs):
        if tensor.is_constant or tensor.name in [value.name for value in graph.inputs]:
            raise UserError(f"Output '{tensor.name}' is not computed", "Leave it out with model.outputs.")
        graph.outputs.append(value := b.op("Identity", translation.read(b, tensor, planar=False)))
        value.name = tensor.name
    cut(graph, [])
    return ir.Model(graph, ir_version=IR_VERSION)


def _given_to(layer: SourceLayer) -> Tensors:
    """What LiteRT gave the operator, in each layout that there is a value for."""
    given = {}
    for tensor in filter(None, layer.inputs):
        for planar in (False, True):
            if (value := layer.translation.values.get((tensor, planar))) is not None:
                given[value] = np.array(tensor.real.transpose(TO_PLANAR) if planar else tensor.real, order="C")
    return given


def _refuse(file: TFLiteFile, operator: Operator, problem: str) -> NoReturn:
    """Raises UserError, with the cut that leaves out this operator, any other unknown one, and all that follows."""
    computed = set(file.inputs)
    lost: set[int] = set()
    ends: list[int] = []
    for other in file.operators:
        if other is operator or file.kind(other) not in (*OPERATORS, *ON_CONSTANTS) or lost.intersection(other.inputs):
            lost.update(other.outputs)
            ends += other.inputs
        elif computed.intersection(other.inputs):
            computed.update(other.outputs)
    names = [file.names[at] for at in dict.fromkeys([*ends, *file.outputs]) if at in computed and at not in file.inputs]
    remedy = "Export the model without it"
    if names and operator.outputs:
        remedy += f", or cut before it with {list_override('model.outputs', names)}"
    where = f" '{file.names[operator.outputs[0]]}'" if operator.outputs else ""
    raise UserError(f"{file.kind(operator)}{where} {problem}", remedy)
