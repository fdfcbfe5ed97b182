"""ONNX nodes, which have passed the constraints, as calls to the functions of templates/layers.c.j2."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.nodes import attribute, clip_bounds, constant, operand, shape, sole_reader
from edgeship.graph.ir.windows import windows
from edgeship.targets.openvx.constraints import VIEWS, rounds_up
from edgeship.targets.openvx.dialects import AMD, VERISILICON
from edgeship.targets.openvx.layout import nchw, spread
from edgeship.targets.openvx.listing import Listing, VxTensor, literal

ACTIVATIONS = {
    "Relu": "RELU", "Sigmoid": "LOGISTIC", "Abs": "ABS", "Softplus": "SOFTRELU", "Sqrt": "SQRT",
    "Tanh": "HYPERBOLIC_TAN", "Clip": "BRELU", "LeakyRelu": "LEAKY_RELU",
}  # fmt: skip
FUNCTIONS = {
    "Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide", "Min": "minimum", "Max": "maximum",
    "Exp": "exponential", "Log": "logarithm", "Softmax": "softmax",
}  # fmt: skip
BLOCK_CHANNELS = 16  # narrow groups are merged up to this width: more arithmetic, but far fewer nodes


def write_layers(graph: ir.Graph, code: Listing) -> None:
    for node in graph:
        if node.op_type not in VIEWS and node.outputs[0] not in code.tensors:  # it is there if it was fused
            code.subject = node.name
            code.tensors[node.outputs[0]] = LAYERS[node.op_type](node, code)
    code.finish(graph)


def _weights(node: ir.Node, index: int) -> np.ndarray:
    """A bias that is left out is zero."""
    values = constant(operand(node, index))
    return np.zeros(shape(node.outputs[0])[1], np.float32) if values is None else values


def _slope(node: ir.Node) -> float:
    return float(attribute(node, "alpha", 0.01)) if node.op_type == "LeakyRelu" else 0.0


def _merge_groups(kernel: np.ndarray, groups: int) -> np.ndarray:
    """The kernels of fewer, wider groups, each block-diagonal, along a new first axis."""
    outs, ins = kernel.shape[0] // groups, kernel.shape[1]
    most = max(BLOCK_CHANNELS // ins, 1)
    merged = max(count for count in range(1, most + 1) if groups % count == 0)
    source = kernel.reshape(groups // merged, merged, outs, ins, *kernel.shape[2:])
    blocks = np.zeros((groups // merged, merged, outs, merged, ins, *kernel.shape[2:]), kernel.dtype)
    for index in range(merged):
        blocks[:, index, :, index] = source[:, index]
    return blocks.reshape(groups // merged, merged * outs, merged * ins, *kernel.shape[2:])


def _may_lose_its_bias(conv: ir.Node) -> bool:
    """Given a ReLU, AMD tries one MIOpen kernel for such layers. Where that fails, it applies neither bias nor ReLU."""
    axes = windows(conv)
    return all(w.stride == 1 and w.before <= 1 for w in axes) and any(w.kernel > 1 for w in axes)


def convolution(node: ir.Node, code: Listing) -> VxTensor:
    source, result = code.read(node.inputs[0]), node.outputs[0]
    kernel, bias, groups = _weights(node, 1), _weights(node, 2), attribute(node, "group", 1)
    y, x = windows(node)
    geometry = [y.kernel, x.kernel, y.before, x.before, y.dilation, x.dilation]
    if code.dialect == VERISILICON:
        geometry += [y.after, x.after, y.stride, x.stride]
    arguments: list[object] = [f"window({literal(tuple(geometry))})"]
    if code.splits_groups(node):
        blocks = _merge_groups(kernel, groups)
        out = code.place(result)
        for block, block_bias in zip(blocks, bias.reshape(len(blocks), -1)):
            code.store(block, block_bias)
        code.helpers.add("convolution")
        if len(blocks) == 1:
            return code.layer("convolution", [source], out, *arguments, 1)
        code.helpers.add("part")
        return code.layer("convolutions", [source], out, *arguments, len(blocks), nodes=len(blocks))
    arguments.append(groups)
    if code.dialect == AMD:
        reader = sole_reader(result)
        rectified = reader is not None and reader.op_type in ("Relu", "LeakyRelu")
        fused = reader if rectified and not _may_lose_its_bias(node) else None
        arguments.append("NO_ACTIVATION" if fused is None else _slope(fused))
        result = (fused or node).outputs[0]
    out = code.place(result)
    code.store(kernel, bias)
    code.tensors[result] = code.layer("convolution", [source], out, *arguments)
    return code.tensors[result]


def deconvolution(node: ir.Node, code: Listing) -> VxTensor:
    source, kernel = code.read(node.inputs[0]), _weights(node, 1)
    y, x = windows(node)
    # The standard's is a convolution of the input spread out with zeros; AMD's takes ONNX's bytes.
    code.store(kernel if code.dialect == AMD else kernel.swapaxes(0, 1)[:, :, ::-1, ::-1], _weights(node, 2))
    return code.layer("deconvolution", [source], code.place(node.outputs[0]), y.kernel, x.kernel, y.before, x.before)


def fully_connected(node: ir.Node, code: Listing) -> VxTensor:
    source = code.read(node.inputs[0], any_layout=True)
    code.store(_weights(node, 1), _weights(node, 2))
    return code.layer("fullyConnected", [source], code.place(node.outputs[0]))


def pool(node: ir.Node, code: Listing) -> VxTensor:
    source = code.read(node.inputs[0])
    kind = "VX_NN_POOLING_MAX" if "Max" in node.op_type else "VX_NN_POOLING_AVG"
    geometry = (*source.dims[2:], 0, 0)
    if not node.op_type.startswith("Global"):
        y, x = windows(node)
        geometry = (y.kernel, x.kernel, y.before, x.before)
    rounding = f"VX_NN_DS_SIZE_ROUNDING_{'CEILING' if rounds_up(node) else 'FLOOR'}"
    return code.layer("pool", [source], code.place(node.outputs[0]), kind, geometry, rounding)


def batch_norm(node: ir.Node, code: Listing) -> VxTensor:
    source = code.read(node.inputs[0])
    scale, bias, mean, variance = (_weights(node, index) for index in range(1, 5))
    epsilon = float(attribute(node, "epsilon", 1e-5))
    if code.dialect == AMD:
        code.store(mean, variance, scale, bias)
        return code.layer("batchNorm", [source], code.place(node.outputs[0]), epsilon)
    factor = scale / np.sqrt(variance.astype(np.float64) + epsilon)
    factors, offsets = (code.constant(values.reshape(1, -1, 1, 1)) for values in (factor, bias - mean * factor))
    scaled = code.layer("multiply", [source, factors], code.temporary(source.dims))
    return code.layer("add", [scaled, offsets], code.place(node.outputs[0]))


def local_response(node: ir.Node, code: Listing) -> VxTensor:
    source, size = code.read(node.inputs[0]), attribute(node, "size")
    alpha = float(attribute(node, "alpha", 1e-4))
    beta = float(attribute(node, "beta", 0.75))
    bias = float(attribute(node, "bias", 1))
    if code.dialect == AMD:
        return code.layer("localResponse", [source], code.place(node.outputs[0]), size, alpha, beta, bias)
    if bias == 1:
        return code.layer("localResponse", [source], code.place(node.outputs[0]), size, alpha, beta)
    # The standard's layer has a bias of 1, so ours is taken out of the power.
    unscaled = code.layer("localResponse", [source], code.temporary(source.dims), size, alpha / bias, beta)
    return code.layer(
        "activation", [unscaled], code.place(node.outputs[0]), "VX_NN_ACTIVATION_LINEAR", bias**-beta, 0.0
    )


def activation(node: ir.Node, code: Listing) -> VxTensor:
    source, out = code.read(node.inputs[0]), code.place(node.outputs[0])
    if node.op_type == "LeakyRelu" and code.dialect == VERISILICON:
        return code.layer("leakyRelu", [source], out, _slope(node))
    parameters = (_slope(node), 0.0)  # the standard's a and b
    if node.op_type == "Tanh":
        parameters = (1.0, 1.0)
    elif node.op_type == "Clip":
        _, high = clip_bounds(node)
        parameters = (high, 0.0)
    return code.layer("activation", [source], out, f"VX_NN_ACTIVATION_{ACTIVATIONS[node.op_type]}", parameters)


def function(node: ir.Node, code: Listing) -> VxTensor:
    result = node.outputs[0]
    operands = list(node.inputs)
    if node.op_type not in ("Sub", "Div"):
        operands.sort(key=lambda value: constant(value) is not None or nchw(value) != nchw(result))
    tensors = []
    for position, value in enumerate(operands):
        if (values := constant(value)) is None:
            tensors.append(code.read(value))
        else:
            values = spread(values, shape(result))
            tensors.append(code.constant(values if position else np.broadcast_to(values, nchw(result))))
    return code.layer(FUNCTIONS[node.op_type], tensors, code.place(result))


def concat(node: ir.Node, code: Listing) -> VxTensor:
    if code.dialect == AMD:
        parts = [code.read(value) for value in node.inputs]
        names = ", ".join(f"{part.code}.ref" for part in parts)
        return code.layer("concat", [], code.place(node.outputs[0]), attribute(node, "axis"), f"{{{{{names}}}}}")
    for index, value in enumerate(node.inputs):
        assert value is not None
        if not code.writes_into(node, value):
            code.copy(code.read(value), code.share(node, index))
    return code.whole(node.outputs[0])


def transpose(node: ir.Node, code: Listing) -> VxTensor:
    tensor, perm = code.read(node.inputs[0]), attribute(node, "perm")
    wanted = [*perm, *range(len(perm), 4)]
    if code.dialect == AMD:
        return code.layer("permute", [tensor], code.place(node.outputs[0]), tuple(wanted))
    order = [0, 1, 2, 3]
    if order == wanted:
        return code.copy(tensor, code.place(node.outputs[0]))
    for axis in range(4):  # the standard's layer swaps two axes
        if (other := order.index(wanted[axis])) != axis:
            dims = list(tensor.dims)
            order[axis], order[other] = order[other], order[axis]
            dims[axis], dims[other] = dims[other], dims[axis]
            out = code.place(node.outputs[0]) if order == wanted else code.temporary(tuple(dims))
            tensor = code.layer("swapAxes", [tensor], out, axis, other)
    return tensor


def crop(node: ir.Node, code: Listing) -> VxTensor:
    starts = dict(zip(_weights(node, 3).tolist(), _weights(node, 1).tolist()))
    view = code.part(code.read(node.inputs[0]), tuple(starts.get(axis, 0) for axis in range(4)), nchw(node.outputs[0]))
    return code.copy(view, code.place(node.outputs[0]))


LAYERS: dict[str, Callable[[ir.Node, Listing], VxTensor]] = {
    "Conv": convolution,
    "ConvTranspose": deconvolution,
    "Gemm": fully_connected,
    "BatchNormalization": batch_norm,
    "LRN": local_response,
    "Concat": concat,
    "Transpose": transpose,
    "Slice": crop,
    **dict.fromkeys(("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"), pool),
    **dict.fromkeys(ACTIVATIONS, activation),
    **dict.fromkeys(FUNCTIONS, function),
}
