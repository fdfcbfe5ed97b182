"""From a QDQ model to TFLite tensors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import groupby
from math import prod

import onnx_ir as ir

from edgeship.graph.ir.nodes import is_weight
from edgeship.graph.ir.operators import CLAMPS, POOLS
from edgeship.targets.tflite.writer import ports
from edgeship.targets.tflite.writer.capabilities import Capabilities, Capability
from edgeship.targets.tflite.writer.layers import (
    elementwise,
    indices,
    linear,
    movement,
    normalisation,
    pooling,
    resize,
    tables,
)
from edgeship.targets.tflite.writer.layout import View
from edgeship.targets.tflite.writer.qdq import QdqLayer, signed_params
from edgeship.targets.tflite.writer.scheme import TABULATED
from edgeship.targets.tflite.writer.tensors import (
    BROADCASTING,
    MAX_RANK,
    Tensor,
    copied,
    dequantised,
    joined,
    requantised,
    reshaped,
    topological_order,
)

MOST_PARTS = 10
WINDOWED_BUILTINS = ("CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D")


def _quantise(layer: QdqLayer) -> View:
    view = layer.own_view()
    return view.holding(requantised(view.tensor, signed_params(layer.node)))


# For each ONNX operator, the function that gives its outputs as TFLite tensors.
LAYERS: dict[str, Callable[[QdqLayer], View | list[View]]] = {
    "QuantizeLinear": _quantise,
    "DequantizeLinear": QdqLayer.own_view,
    "Conv": linear.convolution,
    "ConvTranspose": linear.transposed_convolution,
    "BatchNormalization": linear.batch_normalisation,
    "Gemm": linear.gemm,
    "MatMul": linear.matmul,
    **dict.fromkeys(elementwise.BINARY_BUILTINS, elementwise.arithmetic),
    **dict.fromkeys(elementwise.EXTREMES, elementwise.extreme),
    **dict.fromkeys(elementwise.CURVES, elementwise.curve),
    **dict.fromkeys(elementwise.SOFTMAXES, elementwise.softmax),
    **dict.fromkeys(TABULATED, tables.tabulated),
    **dict.fromkeys(CLAMPS, elementwise.clip),
    "Neg": elementwise.negate,
    "Div": elementwise.divide,
    "HardSigmoid": elementwise.hard_sigmoid,
    "LeakyRelu": elementwise.leaky_relu,
    "PRelu": elementwise.prelu,
    "Gelu": tables.gelu,
    "LayerNormalization": normalisation.layer_normalisation,
    **dict.fromkeys(POOLS, pooling.pool),
    **dict.fromkeys((*pooling.SUMS, *pooling.EXTREMES), pooling.reduction),
    **dict.fromkeys(pooling.POSITIONS, pooling.position),
    "Resize": resize.resize,
    **dict.fromkeys(movement.LOWERED_AS_RESHAPE, movement.reshape),
    **dict.fromkeys(("Tile", "Expand"), movement.repeat),
    "Transpose": movement.transpose,
    "Concat": movement.concat,
    **dict.fromkeys(("Slice", "Split"), movement.cut),
    "Gather": movement.gather,
    "Pad": movement.pad,
    "SpaceToDepth": movement.space_to_depth,
    "DepthToSpace": movement.depth_to_space,
}


@dataclass(frozen=True)
class Lowered:
    """A TFLite graph, which is all that its outputs depend on."""

    inputs: dict[Tensor, str]  # with their names in the file
    outputs: dict[Tensor, str]
    interface: ports.FileInterface
    in_float: list[str]  # the names of the nodes that do not compute in integers


def lower(model: ir.Model, capabilities: Capabilities) -> Lowered:
    """Expresses each node in TFLite operators, in forms that a runtime with these capabilities gets right."""
    views = {value: ports.input_view(value) for value in model.graph.inputs}
    in_float = []
    for node in model.graph:
        if is_weight(node.outputs[0]):
            continue
        write = indices.lower_indices if indices.is_on_indices(node) else LAYERS[node.op_type]
        made = write(QdqLayer(node, views, capabilities))
        for value, view in zip(node.outputs, made if isinstance(made, list) else [made]):
            views[value] = view
            view.tensor.name = view.tensor.name or str(value.name)
            _attribute(view.tensor, str(node.name))
        if views[node.outputs[0]].tensor.dtype == "float32":
            in_float.append(str(node.name))

    inputs: dict[Tensor, str] = {}
    outputs: dict[Tensor, str] = {}
    output_ports = ports.expose_outputs(model.graph, views, outputs, capabilities)
    tensors = topological_order(list(outputs))
    # Some runtimes drop an input that nothing reads, and then cannot be given it.
    used = [value for value in model.graph.inputs if views[value].tensor in tensors]
    input_ports = {str(value.name): ports.expose(views[value], inputs, "input") for value in used}
    if not capabilities.has(Capability.STRIDED_CONCATENATION):
        _copy_into_concatenations(tensors)
    if not capabilities.has(Capability.LONG_CONCATENATION):
        _join_in_stages(tensors)
    if not capabilities.has(Capability.WIDENING):
        _widen_by_float(tensors)
    if not capabilities.has(Capability.BROADCAST_OF_FIVE_AXES):
        _merge_broadcast_axes(tensors)
    return Lowered(inputs, outputs, {"outputs": output_ports, "inputs": input_ports}, in_float)


def _attribute(result: Tensor, node: str) -> None:
    """Names the layer on each operator that was written for it."""
    waiting = [result]
    while waiting:
        x = waiting.pop()
        if x.op and not x.node:
            x.node = node
            waiting += x.inputs


def _widen_by_float(tensors: list[Tensor]) -> None:
    for x in tensors:
        if x.op == "QUANTIZE" and (x.inputs[0].dtype, x.dtype) == ("int8", "int16"):
            x.inputs = (dequantised(x.inputs[0]),)
            _attribute(x.inputs[0], x.node)


def _merge_broadcast_axes(tensors: list[Tensor]) -> None:
    for x in tensors:
        if x.op not in BROADCASTING or len(x.shape) <= MAX_RANK or x.inputs[0].shape == x.inputs[1].shape:
            continue
        shapes = [(1,) * (len(x.shape) - len(each.shape)) + each.shape for each in (*x.inputs, x)]
        axes = [sizes for sizes in zip(*shapes) if sizes[-1] > 1] or [(1, 1, 1)]
        runs = [list(run) for _, run in groupby(axes, key=lambda sizes: [size == 1 for size in sizes])]
        *operands, result = zip(*(map(prod, zip(*run)) for run in runs))
        merged = replace(x, shape=result, inputs=tuple(map(reshaped, x.inputs, operands)), derived={})
        restored = copied(merged, x.shape)
        x.op, x.inputs, x.options = restored.op, restored.inputs, restored.options
        for operand in merged.inputs:
            _attribute(operand, x.node)


def _join_in_stages(tensors: list[Tensor]) -> None:
    for x in tensors:
        while x.op == "CONCATENATION" and len(x.inputs) > MOST_PARTS:
            starts = range(0, len(x.inputs), MOST_PARTS)
            x.inputs = tuple(joined(x.inputs[start : start + MOST_PARTS], x.options["axis"]) for start in starts)


def _copy_into_concatenations(tensors: list[Tensor]) -> None:
    """Puts a RESHAPE before each part of a concatenation whose parts are interleaved in memory.

    A constant, an input or a RESHAPE needs none. Nor does a windowed layer when the axis is one of the last two, as it
    is then kept from writing in place.
    """
    for x in tensors:
        if x.op != "CONCATENATION":
            continue
        axis = x.options["axis"]
        interleaved = prod(x.shape[:axis]) > 1
        if interleaved:
            safe = (None, "RESHAPE", *(WINDOWED_BUILTINS if axis >= len(x.shape) - 2 else ()))
            x.inputs = tuple(part if part.op in safe else copied(part, part.shape) for part in x.inputs)
