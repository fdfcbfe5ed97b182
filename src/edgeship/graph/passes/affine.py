"""Folding BatchNorm, scales and biases into the layers beside them.

Each of these is y = x * scale + shift. After a layer with weights W and bias b, that gives W * scale and
b * scale + shift. Before one, it gives W * scale along the inputs and b + W . shift; but a convolution's zero padding
would not have been shifted, so a shift is only folded forward into one that does not pad.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from edgeship.graph.ir.edit import Builder, attributes_of
from edgeship.graph.ir.nodes import (
    attribute,
    constant,
    gemm_deviations,
    is_computed,
    operand,
    producer,
    shape,
    sole_reader,
)
from edgeship.graph.ir.operators import ARITHMETIC, WEIGHTED

AFFINE = ("BatchNormalization", *ARITHMETIC, "Neg")


@dataclass(frozen=True)
class Affine:
    """The function x * scale + shift."""

    x: ir.Value
    scale: np.ndarray  # both broadcast against x
    shift: np.ndarray

    def along(self, axis: int) -> tuple[np.ndarray, np.ndarray] | None:
        """One scale and one shift for each index of `axis`, if they vary along no other."""
        sizes = shape(self.x)
        wanted = [size if index == axis % len(sizes) else 1 for index, size in enumerate(sizes)]
        try:
            return np.broadcast_to(self.scale, wanted).reshape(-1), np.broadcast_to(self.shift, wanted).reshape(-1)
        except ValueError:
            return None


def as_affine(node: ir.Node | None) -> Affine | None:
    """What the node computes, if that is a finite, constant scale and shift of one float tensor."""
    if node is None or node.op_type not in AFFINE or len(node.outputs) > 1:
        return None
    variables = [value for value in node.inputs if value is not None and value.const_value is None]
    if len(variables) != 1 or variables[0].dtype != ir.DataType.FLOAT or shape(variables[0]) != shape(node.outputs[0]):
        return None
    x = variables[0]
    first = x is node.inputs[0]
    constants = [np.asarray(constant(value), np.float64) for value in node.inputs if value is not x]
    scale: ArrayLike
    shift: ArrayLike
    with np.errstate(all="ignore"):
        match node.op_type, constants:
            case "Neg", _:
                scale, shift = -1, 0
            case "Add", [c]:
                scale, shift = 1, c
            case "Sub", [c]:
                scale, shift = (1, -c) if first else (-1, c)
            case "Mul", [c]:
                scale, shift = c, 0
            case "Div", [c] if first:
                scale, shift = 1 / c, 0
            case "BatchNormalization", _ if first and constants[0].ndim == 1:
                gamma, beta, mean, variance = (c.reshape(-1, *[1] * (len(shape(x)) - 2)) for c in constants)
                scale = gamma / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
                shift = beta - mean * np.asarray(scale)
            case _:
                return None
        affine = Affine(x, np.asarray(scale, np.float32), np.asarray(shift, np.float32))
    return affine if np.isfinite(affine.scale).all() and np.isfinite(affine.shift).all() else None


def fold_backward(node: ir.Node) -> bool:
    """Folds a BatchNorm, scale or bias into the weights and bias of the layer before it, if nothing else reads that."""
    if (affine := as_affine(node)) is None or sole_reader(affine.x) is not node or not shape(affine.x):
        return False
    layer = producer(affine.x, *WEIGHTED, "BatchNormalization", "LayerNormalization")
    if layer is None:
        return _fold_into_product(node, affine)
    if (parameters := _parameters(layer)) is None:
        return False
    weights, bias = parameters
    op = layer.op_type
    if (vectors := affine.along(-1 if op in ("MatMul", "LayerNormalization") else 1)) is None:
        return False
    scale, shift = vectors
    if op == "MatMul" and shift.any():
        return False
    scaled = layer.inputs[1] if np.all(scale == 1) else _scale_outputs(layer, weights, scale)
    rest = [] if op == "MatMul" else [bias * scale + shift, *layer.inputs[3:]]
    b = Builder(node)
    y = b.op(op, layer.inputs[0], scaled, *rest, **attributes_of(layer))
    b.replace(y, keep=(y, layer))
    return True


def fold_forward(node: ir.Node) -> bool:
    """Folds every BatchNorm, scale and bias that stands before this Conv or Gemm into its weights and bias."""
    changed = False
    while (folded := _fold_one_forward(node)) is not None:
        node, changed = folded, True
    return changed


def _fold_one_forward(node: ir.Node) -> ir.Node | None:
    """The layer that replaces `node` and the affine layer before it, or None if they cannot be folded."""
    source = node.inputs[0]
    assert source is not None
    affine, parameters = as_affine(source.producer()), _parameters(node)
    if affine is None or parameters is None or sole_reader(source) is not node:
        return None
    if (vectors := affine.along(1)) is None:
        return None
    weights, bias = parameters
    scale, shift = vectors
    if shift.any() and any(attribute(node, "pads", [])):
        return None
    groups = attribute(node, "group", 1)
    grouped = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
    bias = bias + np.einsum("goik,gi->go", grouped, shift.reshape(groups, -1), dtype=np.float64).reshape(-1)
    weights = (grouped * scale.reshape(groups, 1, -1, 1)).reshape(weights.shape)
    b = Builder(node)
    b.replace(b.op(node.op_type, affine.x, weights, bias, **attributes_of(node)))
    return b.nodes[0]


def _fold_into_product(node: ir.Node, affine: Affine) -> bool:
    """MatMul has no bias of its own, so an Add after it is part of the layer. BatchNorm needs a reshape in between."""
    value: ir.Value | None = affine.x
    if (reshape := producer(value, "Reshape", "Flatten")) is not None:
        value = reshape.inputs[0]
        if value is None or sole_reader(value) is not reshape or shape(value)[-1:] != shape(affine.x)[-1:]:
            return False
    if (bias := as_affine(producer(value, "Add"))) is not None:
        value = bias.x
    if value is None or sole_reader(value) is None or (layer := producer(value, "MatMul")) is None:
        return False
    parameters, outer, inner = _parameters(layer), affine.along(-1), bias.along(-1) if bias else (1, 0)
    if parameters is None or outer is None or inner is None:
        return False
    weights, _ = parameters
    scale, shift = outer
    _, old_bias = inner
    b = Builder(node)
    product = b.op("MatMul", layer.inputs[0], weights * scale)
    y = b.op("Add", product, old_bias * scale + shift)
    b.replace(b.op("Reshape", y, shape(affine.x)) if reshape else y, keep=(product, layer))
    return True


def _parameters(layer: ir.Node) -> tuple[np.ndarray, np.ndarray] | None:
    """Weights and bias, if both are constants of the canonical form."""
    weights, bias = constant(layer.inputs[1]), constant(operand(layer, 2))
    if weights is None or is_computed(layer, 2) or len(layer.outputs) > 1:
        return None
    if not _is_canonical(layer, weights) or (bias is not None and bias.ndim != 1):
        return None
    return weights, np.zeros(1, np.float32) if bias is None else bias


def _is_canonical(layer: ir.Node, weights: np.ndarray) -> bool:
    match layer.op_type:
        case "Gemm":
            return not gemm_deviations(layer)
        case "MatMul":
            return weights.ndim == 2
        case "LayerNormalization":
            return attribute(layer, "axis") == len(shape(layer.inputs[0])) - 1 and weights.ndim == 1
    return True


def _scale_outputs(layer: ir.Node, weights: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The weights, with those of each output channel multiplied by its scale."""
    if layer.op_type == "MatMul":
        return weights * scale
    if layer.op_type == "ConvTranspose":
        groups = attribute(layer, "group")
        grouped = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
        return (grouped * scale.reshape(groups, 1, -1, 1)).reshape(weights.shape)
    return weights * scale.reshape(-1, *[1] * (weights.ndim - 1))
