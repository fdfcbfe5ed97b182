"""The file's inputs and outputs, and the manifest's account of how they stand for the source model's."""

from __future__ import annotations

from typing import Literal, TypedDict

import onnx_ir as ir

from edgeship.errors import UserError
from edgeship.graph.ir.nodes import shape
from edgeship.graph.ir.qdq import QuantParams
from edgeship.targets.tflite.writer import joining
from edgeship.targets.tflite.writer.capabilities import Capabilities, Capability
from edgeship.targets.tflite.writer.layers import indices
from edgeship.targets.tflite.writer.layout import NHWC, View, input_order
from edgeship.targets.tflite.writer.qdq import REQUANTISE, quant_after
from edgeship.targets.tflite.writer.tensors import MAX_RANK, Tensor, before_reshape, copied

RAW_PIXELS = {ir.DataType.UINT8: QuantParams(1.0, -128), ir.DataType.INT8: QuantParams(1.0, 0)}


class FileTensor(TypedDict):
    """An input or output tensor of the file. docs/arm.md describes the fields."""

    tensor: str
    shape: list[int]
    dtype: str
    layout: Literal["NHWC", "source", "permuted"]
    axes: list[int]
    scale: float | None
    zero_point: int | None


class FileInterface(TypedDict):
    """The source model's inputs and outputs by name."""

    outputs: dict[str, dict[str, object]]  # a FileTensor, or "shape" and "parts"; "as" is the source model's type
    inputs: dict[str, FileTensor]


def input_view(value: ir.Value) -> View:
    order = input_order(value)
    sizes = tuple(shape(value)[axis] for axis in order)
    assert value.dtype is not None
    if value.dtype in indices.WHOLE_NUMBERS:
        return View(Tensor(sizes, None, "int32"), order)
    quant = RAW_PIXELS.get(value.dtype) or _first_quant(value)
    if quant is None and value.consumers():
        raise UserError(f"Input '{value.name}' is not quantised, and TFLite gets only int8", REQUANTISE)
    quant = quant or QuantParams(1.0, 0)
    return View(Tensor(sizes, quant, f"int{quant.bits}"), order)


def _first_quant(value: ir.Value) -> QuantParams | None:
    """Some exporters reshape or transpose an input before they quantise it."""
    if quant := quant_after(value):
        return quant
    for node in value.consumers():
        if node.op_type in joining.RELABELLING and (quant := _first_quant(node.outputs[0])):
            return quant
    return None


def expose(view: View, ports: dict[Tensor, str], role: Literal["input", "output"]) -> FileTensor:
    """Adds the view's tensor to `ports`, the file's inputs or outputs, and describes it."""
    x = view.tensor
    return {
        "tensor": ports.setdefault(_stored(x), f"{role}_{len(ports)}"),
        "shape": list(x.shape),
        "dtype": x.dtype,
        "layout": _layout(view),
        "axes": list(view.order),
        "scale": x.quant.scale if x.quant else None,
        "zero_point": x.quant.zero_point if x.quant else None,
    }


def _stored(x: Tensor) -> Tensor:
    """The tensor of the file that has the values of `x`, in the same order."""
    if not x.shape and x.op == "RESHAPE":  # to no axes it takes an empty constant, which Vela cannot read
        return x.derived.setdefault("vector", copied(before_reshape(x), (1,)))
    return before_reshape(x) if len(x.shape) > MAX_RANK and before_reshape(x).op else x


def _layout(view: View) -> Literal["NHWC", "source", "permuted"]:
    if view.order == NHWC:
        return "NHWC"
    return "source" if view == View.plain(view.tensor) else "permuted"


def expose_outputs(
    graph: ir.Graph, views: dict[ir.Value, View], ports: dict[Tensor, str], capabilities: Capabilities
) -> dict[str, dict[str, object]]:
    """Adds to `ports` the tensors that hold the source model's outputs, and describes each of those by its name."""
    in_float: dict[ir.Value, View] = {}

    def described(value: ir.Value) -> dict[str, object]:
        if value not in views:
            raise UserError(f"Output '{value.name}' is a constant", "Leave it out with model.outputs.")
        if not joining.is_joined(value):
            return {**_output(views[value], ports)}
        if capabilities.has(Capability.FLOAT):
            return {**_output(View.plain(joining.in_float(value, views, in_float).stored()), ports)}
        parts = [{**_output(view, ports), **copy} for view, copy in joining.copies(value, views)]
        for part in parts:
            del part["layout"], part["axes"]  # the strides say that
        return {"shape": list(shape(value)), "parts": parts}

    return {str(value.name): described(value) | {"as": _type_name(value)} for value in graph.outputs}


def _type_name(value: ir.Value) -> str:
    assert value.dtype is not None
    return value.dtype.numpy().name


def _output(view: View, ports: dict[Tensor, str]) -> FileTensor:
    x = view.tensor
    if x.op is None:  # an input that is only relabelled; a tensor cannot have both names
        view = view.holding(x.derived.setdefault("output", copied(x, x.shape)))
    return expose(view, ports, "output")
