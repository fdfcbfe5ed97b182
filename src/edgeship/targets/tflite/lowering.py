"""From a QDQ model to TFLite tensors, and to the manifest's account of how they stand for its inputs and outputs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from edgeship.errors import UserError
from edgeship.graph.nodes import attribute, shape
from edgeship.targets.tflite.layers import elementwise, linear, movement, pooling, resize
from edgeship.targets.tflite.layout import NHWC, View, input_order
from edgeship.targets.tflite.qdq import REQUANTISE, Layer, is_constant, quant_after, quant_of
from edgeship.targets.tflite.tensors import MAX_RANK, Quant, Tensor, before_reshape, requantised


def _quantise(layer: Layer) -> View:
    view = layer.view()
    return view.holding(requantised(view.tensor, quant_of(layer.node)))


LAYERS: dict[str, Callable[[Layer], View | list[View]]] = {
    "QuantizeLinear": _quantise,
    "DequantizeLinear": Layer.view,
    "Conv": linear.convolution,
    "ConvTranspose": linear.transposed_convolution,
    "BatchNormalization": linear.batch_normalisation,
    "Gemm": linear.gemm,
    "MatMul": linear.matmul,
    **dict.fromkeys(elementwise.ARITHMETIC, elementwise.arithmetic),
    **dict.fromkeys(elementwise.EXTREMES, elementwise.extreme),
    **dict.fromkeys(elementwise.CURVES, elementwise.curve),
    **dict.fromkeys(elementwise.SOFTMAXES, elementwise.softmax),
    **dict.fromkeys(elementwise.TABULATED, elementwise.tabulated),
    **dict.fromkeys(("Relu", "Clip"), elementwise.clip),
    "Neg": elementwise.negate,
    "Div": elementwise.divide,
    "HardSigmoid": elementwise.hard_sigmoid,
    "LeakyRelu": elementwise.leaky_relu,
    "PRelu": elementwise.prelu,
    "Gelu": elementwise.gelu,
    "LayerNormalization": elementwise.layer_normalisation,
    **dict.fromkeys(("MaxPool", "AveragePool"), pooling.pool),
    **dict.fromkeys(pooling.SUMS | pooling.EXTREMES, pooling.reduction),
    **dict.fromkeys(pooling.POSITIONS, pooling.position),
    "Resize": resize.resize,
    **dict.fromkeys(movement.RESHAPES, movement.reshape),
    **dict.fromkeys(("Tile", "Expand"), movement.repeat),
    "Transpose": movement.transpose,
    "Concat": movement.concat,
    "Split": movement.split,
    "Slice": movement.slice_,
    "Gather": movement.gather,
    "Pad": movement.pad,
    "SpaceToDepth": movement.space_to_depth,
    "DepthToSpace": movement.depth_to_space,
}


@dataclass
class Lowered:
    inputs: dict[Tensor, str] = field(default_factory=dict)  # with their names in the file
    outputs: dict[Tensor, str] = field(default_factory=dict)
    interface: dict[str, Any] = field(default_factory=dict)  # for the runner
    in_float: list[str] = field(default_factory=list)  # the nodes that do not compute in integers


def lower(model: ir.Model, armnn: bool) -> Lowered:
    lowered = Lowered()
    views = {value: _input(value) for value in model.graph.inputs}
    lowered.interface["inputs"] = {value.name: _port(view, lowered.inputs, "input") for value, view in views.items()}
    for node in model.graph:
        if node.outputs[0] in views or is_constant(node.outputs[0]):
            continue
        layer = Layer(node, views, armnn)
        made = LAYERS[node.op_type](layer)
        for value, view in zip(node.outputs, made if isinstance(made, list) else [made]):
            views[value] = view
            view.tensor.name = view.tensor.name or str(value.name)
        if adder := linear.bias_adder(layer):
            views[adder.node.outputs[0]] = views[node.outputs[0]]
        if views[node.outputs[0]].tensor.dtype == "float32":
            lowered.in_float.append(str(node.name))
    lowered.interface["outputs"] = {
        value.name: _output(value, views, lowered.outputs) | {"as": str(value.dtype.numpy())}  # type: ignore[union-attr]
        for value in model.graph.outputs
    }
    return lowered


def _input(value: ir.Value) -> View:
    order = input_order(value)
    sizes = tuple(shape(value)[axis] for axis in order)
    if value.dtype in (ir.DataType.INT32, ir.DataType.INT64):
        return View(Tensor(sizes, None, "int32"), order)
    unscaled = {ir.DataType.UINT8: Quant(1.0, -128), ir.DataType.INT8: Quant(1.0, 0)}
    quant = unscaled.get(value.dtype) or _first_quant(value)  # type: ignore[arg-type]
    if quant is None and value.consumers():
        raise UserError(f"Input '{value.name}' is not quantised, and TFLite gets only int8", REQUANTISE)
    return View(Tensor(sizes, quant or Quant(1.0, 0)), order)


def _first_quant(value: ir.Value) -> Quant | None:
    """Some exporters reshape or transpose an input before they quantise it."""
    moved = (node.outputs[0] for node in value.consumers() if node.op_type in (*movement.RESHAPES, "Transpose"))
    return quant_after(value) or next(filter(None, map(_first_quant, moved)), None)


def _port(view: View, ports: dict[Tensor, str], role: str) -> dict[str, Any]:
    x = view.tensor
    return {
        "tensor": ports.setdefault(x, f"{role}_{len(ports)}"),
        "shape": list(x.shape),
        "dtype": x.dtype,
        "layout": "NHWC" if view.order == NHWC else "source" if view == View.plain(x) else "permuted",
        "axes": list(view.order),
        "scale": x.quant.scale if x.quant else None,
        "zero_point": x.quant.zero_point if x.quant else None,
    }


def _is_joined_in_float(value: ir.Value | None) -> bool:
    while value is not None and (node := value.producer()):
        if node.op_type not in (*movement.RESHAPES, "Transpose"):
            return node.op_type == "Concat" and value.dtype == ir.DataType.FLOAT
        value = node.inputs[0]
    return False


def _output(value: ir.Value, views: dict[ir.Value, View], ports: dict[Tensor, str]) -> dict[str, Any]:
    """One tensor of the file or, where parts keep scales of their own, the steps by which the runner joins them."""
    node = value.producer()
    if node and _is_joined_in_float(value):
        parts = [_output(part, views, ports) for part in node.inputs[: None if node.op_type == "Concat" else 1] if part]
        if node.op_type == "Concat":
            return {"concatenate": attribute(node, "axis"), "of": parts}
        if node.op_type == "Transpose":
            return {"transpose": movement.permutation(Layer(node, views, False)), "of": parts}
        return {"reshape": list(shape(value)), "of": parts}
    if value not in views:
        raise UserError(f"Output '{value.name}' is a constant", "Leave it out with model.outputs.")
    view = views[value]
    if len(view.order) > MAX_RANK and (source := before_reshape(view.tensor)) is not view.tensor:
        stored = {"reshape": list(view.tensor.shape), "of": [_port(View.plain(source), ports, "output")]}
        return {"transpose": [view.place(axis) for axis in range(len(view.order))], "of": [stored]}
    return _port(view, ports, "output")
