"""The operators that ONNX Runtime's optimiser fuses, taken apart again. The result is checked against its kernels."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from edgeship.frontends.onnx.restating import Restated, Restatement, is_standard_or_runtimes
from edgeship.graph.ir.edit import Operand, attributes_of
from edgeship.graph.ir.nodes import attribute, constant, is_computed, operand, reads, shape

FLOAT = int(ir.DataType.FLOAT)
ACTIVATION_PARAMETERS = {"LeakyRelu": ("alpha",), "HardSigmoid": ("alpha", "beta"), "Elu": ("alpha",)}
PLAIN_ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "Selu")


def unfuse(node: ir.Node) -> bool:
    """Replaces a fused node, whose inputs have their shapes. False for any other, or a form that is not known."""
    if node.op_type not in FUSED or not is_standard_or_runtimes(node):
        return False
    b = Restatement(node)
    return b.finish(FUSED[node.op_type](b, node))


def _plus(b: Restatement, x: ir.Value, term: Operand) -> ir.Value:
    return x if term is None else b.op("Add", x, term)


def _with_activation(b: Restatement, node: ir.Node) -> Restated:
    settings = {name: value for name, value in attributes_of(node).items() if not name.startswith("activation")}
    layer = b.op(node.op_type.removeprefix("Fused"), *node.inputs[:3], **settings)
    y, kind = _plus(b, layer, operand(node, 3)), attribute(node, "activation")
    given = (attribute(node, f"activation_{name}") for name in ("alpha", "beta"))
    numbers = attribute(node, "activation_params") or [number for number in given if number is not None]
    if kind == "Clip":
        return b.op("Clip", y, *numbers)
    if kind in ACTIVATION_PARAMETERS or (kind in PLAIN_ACTIVATIONS and not numbers):
        return b.op(kind, y, **dict(zip(ACTIVATION_PARAMETERS.get(kind, ()), numbers)))
    return None if kind else y


def _matmul(b: Restatement, node: ir.Node) -> Restated:
    operands = []
    for value, side in zip(reads(node), "AB"):
        order = list(range(len(shape(value))))
        if attribute(node, f"transBatch{side}"):
            order = [*order[1:-1], 0, order[-1]]
        if attribute(node, f"trans{side}"):
            order[-2:] = order[-2:][::-1]
        operands.append(value if order == sorted(order) else b.op("Transpose", value, perm=order))
    return b.op("Mul", b.op("MatMul", *operands), attribute(node, "alpha", 1.0))


def _gelu(b: Restatement, node: ir.Node) -> Restated:
    x = _plus(b, reads(node)[0], operand(node, 1))
    return b.op("Gelu", x, approximate="tanh" if node.op_type == "FastGelu" else "none")


def _quick_gelu(b: Restatement, node: ir.Node) -> Restated:
    x = node.inputs[0]
    return b.op("Mul", x, b.op("Sigmoid", b.op("Mul", x, attribute(node, "alpha", 1.702))))


def _normalised(b: Restatement, x: ir.Value, gain: Operand, shift: Operand, epsilon: float) -> ir.Value:
    """LayerNormalization, or for the operators that are called simplified, RMS normalisation."""
    axis, epsilon = attribute(b.node, "axis", -1), attribute(b.node, "epsilon", epsilon)
    if "Simplified" not in b.node.op_type:
        return b.op("LayerNormalization", x, gain, *([] if shift is None else [shift]), axis=axis, epsilon=epsilon)
    axes = list(range(len(shape(b.node.inputs[0])))[axis:])
    spread = b.op("Sqrt", b.op("Add", b.op("ReduceMean", b.op("Mul", x, x), axes), epsilon))
    return b.op("Mul", b.op("Div", x, spread), gain)


def _layer_norm(b: Restatement, node: ir.Node) -> Restated:
    return _normalised(b, reads(node)[0], node.inputs[1], operand(node, 2), 1e-5)


def _skip_layer_norm(b: Restatement, node: ir.Node) -> Restated:
    shift, bias = (None, operand(node, 3)) if "Simplified" in node.op_type else (operand(node, 3), operand(node, 4))
    total = b.op("Add", _plus(b, reads(node)[0], bias), node.inputs[1])
    return [_normalised(b, total, node.inputs[2], shift, 1e-12), None, None, total]


def _embed_layer_norm(b: Restatement, node: ir.Node) -> Restated:
    ids, segments, words, positions, kinds, gain, shift, mask, places = (operand(node, index) for index in range(9))
    placed = b.op("Gather", positions, np.arange(shape(ids)[1]) if places is None else places)
    total = b.op("Add", b.op("Gather", words, ids), placed)
    if segments is not None:
        total = b.op("Add", total, b.op("Gather", kinds, segments))
    lengths = None if mask is None else b.op("ReduceSum", mask, [1], keepdims=0)
    return [_normalised(b, total, gain, shift, 1e-12), lengths, total]


def _attention(b: Restatement, node: ir.Node) -> Restated:
    x, weights, bias = node.inputs[0], constant(node.inputs[1]), constant(operand(node, 2))
    if weights is None or is_computed(node, 2) or operand(node, 4) is not None:
        return None
    widths = attribute(node, "qkv_hidden_sizes") or [weights.shape[1] // 3] * 3
    edges = np.cumsum(widths[:2])
    biases = [None] * 3 if bias is None else np.split(bias, edges)
    parts = [_plus(b, b.op("MatMul", x, part), add) for part, add in zip(np.split(weights, edges, axis=1), biases)]
    batch, length, _ = shape(x)
    return _attend(b, parts, [(batch, length, width) for width in widths], operand(node, 3), operand(node, 5))


def _multi_head_attention(b: Restatement, node: ir.Node) -> Restated:
    given, bias = [operand(node, index) for index in range(3)], constant(operand(node, 3))
    if any(value is None or len(shape(value)) != 3 for value in given) or any(node.inputs[6:]):
        return None
    if is_computed(node, 3):
        return None
    sizes = [shape(value) for value in given]
    biases = [None] * 3 if bias is None else np.split(bias, np.cumsum([sizes[0][2], sizes[1][2]]))
    parts = [_plus(b, value, add) for value, add in zip(reads(node), biases)]
    return _attend(b, parts, sizes, operand(node, 4), operand(node, 5))


def _attend(
    b: Restatement, parts: list[ir.Value], sizes: list[tuple[int, ...]], mask: ir.Value | None, bias: ir.Value | None
) -> Restated:
    """Attention over projected queries, keys and values, each [batch, length, heads x width]."""
    node, heads = b.node, attribute(b.node, "num_heads")
    (batch, queries, width), (_, keys, _), _ = sizes
    if attribute(node, "do_rotary") or (mask is not None and shape(mask) not in ((batch,), (batch, keys))):
        return None
    query, key, value = (
        b.op("Transpose", b.op("Reshape", part, [*size[:2], heads, size[2] // heads]), perm=order)
        for part, size, order in zip(parts, sizes, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]))
    )
    scores = b.op("Mul", b.op("MatMul", query, key), attribute(node, "scale") or (width // heads) ** -0.5)
    scores = _plus(b, scores, bias)
    if mask is not None:
        hidden = b.op("Sub", 1.0, _visible_keys(b, mask, batch, keys))
        scores = b.op("Add", scores, b.op("Mul", hidden, attribute(node, "mask_filter_value", -10000.0)))
    if attribute(node, "unidirectional"):
        scores = b.op("Add", scores, np.where(np.tri(queries, keys), 0, np.finfo(np.float32).min))
    mixed = b.op("Transpose", b.op("MatMul", b.op("Softmax", scores, axis=3), value), perm=[0, 2, 1, 3])
    return b.op("Reshape", mixed, [batch, queries, sizes[2][2]])


def _visible_keys(b: Restatement, mask: ir.Value, batch: int, keys: int) -> ir.Value:
    """Ones and zeros, from a mask of them or from each sequence's length."""
    numbers = b.op("Reshape", b.op("Cast", mask, to=FLOAT), [batch, 1, 1, -1])
    if len(shape(mask)) == 2:
        return numbers
    return b.op("Clip", b.op("Sub", numbers, np.arange(keys, dtype=np.float32)), 0.0, 1.0)


FUSED: dict[str, Callable[[Restatement, ir.Node], Restated]] = {
    "FusedConv": _with_activation,
    "FusedGemm": _with_activation,
    "FusedMatMul": _matmul,
    **dict.fromkeys(("Gelu", "BiasGelu", "FastGelu"), _gelu),
    "QuickGelu": _quick_gelu,
    **dict.fromkeys(("LayerNormalization", "SimplifiedLayerNormalization"), _layer_norm),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), _skip_layer_norm),
    "EmbedLayerNormalization": _embed_layer_norm,
    "Attention": _attention,
    "MultiHeadAttention": _multi_head_attention,
}
