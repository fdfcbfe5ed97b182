"""From a QDQ model to TFLite tensors."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod
from typing import Any

import onnx_ir as ir

from edgeship.targets.tflite import ports
from edgeship.targets.tflite.layers import elementwise, linear, movement, pooling, resize
from edgeship.targets.tflite.layout import View
from edgeship.targets.tflite.qdq import Layer, is_constant, quant_of
from edgeship.targets.tflite.tensors import Tensor, copied, in_order, requantised

WINDOWED = ("CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D")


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
    **dict.fromkeys(("Slice", "Split"), movement.cut),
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
    views = {value: ports.input_view(value) for value in model.graph.inputs}
    for node in model.graph:
        if is_constant(node.outputs[0]):
            continue
        layer = Layer(node, views, armnn)
        made = LAYERS[node.op_type](layer)
        for value, view in zip(node.outputs, made if isinstance(made, list) else [made]):
            views[value] = view
            view.tensor.name = view.tensor.name or str(value.name)
        if views[node.outputs[0]].tensor.dtype == "float32":
            lowered.in_float.append(str(node.name))
    lowered.interface["outputs"] = {
        value.name: ports.describe_output(value, views, lowered.outputs) for value in model.graph.outputs
    }
    used = set(in_order(list(lowered.outputs)))  # Arm NN drops any other input, and then cannot be given it
    lowered.interface["inputs"] = {
        value.name: ports.describe(views[value], lowered.inputs, "input")
        for value in model.graph.inputs
        if views[value].tensor in used
    }
    if armnn:
        _copy_into_concatenations(lowered)
    return lowered


def _copy_into_concatenations(lowered: Lowered) -> None:
    """Arm NN has layers write straight into a concatenation, and CpuAcc's kernels then ignore the gaps between rows.

    RESHAPE minds them, and windowed layers are kept from writing there when the axis is one of the last two.
    """
    for x in in_order(list(lowered.outputs)):
        if x.op == "CONCATENATION" and prod(x.shape[: x.options["axis"]]) > 1:
            safe = (None, "RESHAPE", *(WINDOWED if x.options["axis"] >= len(x.shape) - 2 else ()))
            x.inputs = tuple(part if part.op in safe else copied(part, part.shape) for part in x.inputs)
