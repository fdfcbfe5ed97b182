"""Quantisation parameters, and reading them from the QuantizeLinear and DequantizeLinear nodes of a model."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from edgeship.graph.ir.nodes import attribute, constant, operand, producer, sole_reader
from edgeship.graph.ir.operators import QDQ


@dataclass(frozen=True)
class QuantParams:
    """The scale and zero point of a whole tensor: real = (integer - zero_point) * scale."""

    scale: float
    zero_point: int
    dtype: type[np.integer] = np.int8

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", float(np.float32(self.scale)))  # as a model file will hold it

    @property
    def bits(self) -> int:
        return np.iinfo(self.dtype).bits

    @property
    def range(self) -> tuple[float, float]:
        """The real values of the lowest and the highest integer."""
        limits = np.iinfo(self.dtype)
        return (limits.min - self.zero_point) * self.scale, (limits.max - self.zero_point) * self.scale

    def quantize(self, values: ArrayLike, precision: type[np.floating] = np.float64) -> np.ndarray:
        """The nearest integers, saturated. With `precision=np.float32`, near-ties fall as they do in a runtime."""
        limits = np.iinfo(self.dtype)
        with np.errstate(over="ignore"):  # a mask's lowest float saturates like any other
            steps = np.rint(np.asarray(values, precision) / precision(self.scale))
        return np.asarray(np.clip(steps + self.zero_point, limits.min, limits.max)).astype(self.dtype)

    def dequantize(self, integers: np.ndarray, precision: type[np.floating] = np.float32) -> np.ndarray:
        return (integers.astype(precision) - self.zero_point) * precision(self.scale)

    def signed(self) -> QuantParams:
        """The same real values, stored in the signed type of the same width."""
        if np.issubdtype(self.dtype, np.signedinteger):
            return self
        return QuantParams(self.scale, self.zero_point - 2 ** (self.bits - 1), np.dtype(f"int{self.bits}").type)


@dataclass(frozen=True)
class QdqOperands:
    """The constant scale and zero point of one Q or DQ node: one of each, or one for each index along `axis`."""

    scale: np.ndarray
    zero_point: np.ndarray  # of the integers' type, and zero where the node leaves it out
    axis: int

    @property
    def per_channel(self) -> bool:
        return self.scale.size > 1

    @property
    def power_of_two(self) -> bool:
        mantissas, _ = np.frexp(self.scale)
        return bool((mantissas == 0.5).all())


def qdq_operands(node: ir.Node) -> QdqOperands | None:
    """None if the node is no Q or DQ, or if its scale or zero point is computed while the model runs."""
    if node.op_type not in QDQ:
        return None
    scale, given = constant(node.inputs[1]), operand(node, 2)
    zero_point = np.zeros((), _integer_type(node)) if given is None else constant(given)
    if scale is None or zero_point is None:
        return None
    return QdqOperands(scale, zero_point, attribute(node, "axis", 1))


def params_of(node: ir.Node) -> QuantParams | None:
    """The parameters of a Q or DQ node that has one constant scale and integers of 8 bits or more; otherwise None."""
    found = qdq_operands(node)
    if found is None or found.scale.size != 1 or found.zero_point.dtype.kind not in "iu":
        return None
    return QuantParams(found.scale.item(), found.zero_point.item(), found.zero_point.dtype.type)


def is_per_tensor(node: ir.Node) -> bool:
    """Whether a Q or DQ node has one constant scale, and states its one constant zero point."""
    return params_of(node) is not None and operand(node, 2) is not None


def activation_params(node: ir.Node) -> QuantParams | None:
    """The parameters of a QuantizeLinear that rounds an activation, as opposed to a constant; otherwise None."""
    return params_of(node) if node.op_type == "QuantizeLinear" and constant(node.inputs[0]) is None else None


def sole_quantizer(value: ir.Value) -> ir.Node | None:
    """The QuantizeLinear that reads this value, if nothing else needs the value."""
    reader = sole_reader(value)
    return reader if reader is not None and reader.op_type == "QuantizeLinear" else None


def constant_dequantizer(value: ir.Value | None) -> ir.Node | None:
    """The DequantizeLinear that makes this value from stored integers, if one does."""
    node = producer(value, "DequantizeLinear")
    return node if node is not None and constant(node.inputs[0]) is not None else None


def stored_integers(dequantizer: ir.Node) -> tuple[np.ndarray, np.ndarray]:
    """A quantised constant's integers less their zero point, and its scales, shaped to multiply them."""
    integers, found = constant(dequantizer.inputs[0]), qdq_operands(dequantizer)
    assert integers is not None and found is not None, dequantizer
    sizes = [1] * integers.ndim
    if found.per_channel:
        sizes[found.axis] = -1
    if found.zero_point.any():
        integers = integers.astype(np.int32) - found.zero_point.reshape(sizes)
    return integers, found.scale.reshape(sizes)


def real_constant(value: ir.Value | None) -> np.ndarray | None:
    """A constant's values, whether or not it is stored quantised. None for an activation."""
    if dequantizer := constant_dequantizer(value):
        integers, scales = stored_integers(dequantizer)
        return integers * scales.astype(np.float64)
    return constant(value)


def _integer_type(node: ir.Node) -> np.dtype:
    if node.op_type == "QuantizeLinear":
        return ir.DataType(attribute(node, "output_dtype") or ir.DataType.UINT8).numpy()
    integers = node.inputs[0]
    assert integers is not None
    declared = integers.dtype if integers.const_value is None else integers.const_value.dtype
    return (declared or ir.DataType.UINT8).numpy()
