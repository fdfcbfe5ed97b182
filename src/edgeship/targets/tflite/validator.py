"""Checks a written file against TFLite's int8 rules and one runtime's known faults. No runtime enforces them all.

It reads the file's bytes and shares nothing with the code that wrote them.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
ACTIVATIONS = {code: name for name, code in vars(schema.ActivationFunctionType).items() if name.isupper()}
INT8, INT16, INT32, INT64 = (getattr(schema.TensorType, f"INT{bits}") for bits in (8, 16, 32, 64))
# For each: which input is the data, which is the bias, and which axis of the weights counts output channels.
CONVOLUTION_OPERANDS = {"CONV_2D": (0, 2, 0), "DEPTHWISE_CONV_2D": (0, 2, 3), "TRANSPOSE_CONV": (2, 3, 0)}
TIED = (
    "AVERAGE_POOL_2D", "CONCATENATION", "DEPTH_TO_SPACE", "GATHER", "MAXIMUM", "MAX_POOL_2D", "MINIMUM", "MIRROR_PAD",
    "PAD", "REDUCE_MAX", "REDUCE_MIN", "RESHAPE", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SLICE",
    "SPACE_TO_DEPTH", "STRIDED_SLICE", "TILE", "TRANSPOSE",
)  # fmt: skip
FIXED = {"LOGISTIC": (1 / 256, -128), "SOFTMAX": (1 / 256, -128), "TANH": (1 / 128, 0), "LOG_SOFTMAX": (1 / 16, 127)}
FIXED_INT16 = (2**-15, 0)


@dataclass(frozen=True)
class WrittenOperator:
    """One operator of a file. Its tensors and options are the schema's own objects."""

    code: int
    inputs: list[Any]
    output: Any
    options: Any

    @property
    def name(self) -> str:
        return NAMES[self.code]

    @property
    def is_int8(self) -> bool:
        return bool(self.output.type == INT8)

    @property
    def rescales(self) -> bool:
        """Whether its output's scale or zero point differs from its first input's."""
        return _quant(self.inputs[0]) != _quant(self.output)

    @property
    def is_grouped(self) -> bool:
        return self.name == "CONV_2D" and bool(self.inputs[0].shape[3] != self.inputs[1].shape[3])

    @property
    def fused_activation(self) -> str:
        return ACTIVATIONS[getattr(self.options, "fusedActivationFunction", 0)]


def read_model(file: bytes) -> Any:
    return schema.ModelT.InitFromPackedBuf(file)


def written_operators(model: Any) -> Iterator[WrittenOperator]:
    graph = model.subgraphs[0]
    for stored in graph.operators or ():
        yield WrittenOperator(
            code=model.operatorCodes[stored.opcodeIndex].builtinCode,
            inputs=[graph.tensors[index] for index in stored.inputs],
            output=graph.tensors[stored.outputs[0]],
            options=stored.builtinOptions,
        )


def violations(file: bytes, runtime_faults: Callable[[WrittenOperator], Iterable[str]] | None = None) -> list[str]:
    """A phrase for each rule that the file breaks."""
    if file[4:8] != b"TFL3":
        return ["the file identifier is not TFL3"]
    model = read_model(file)
    found = list(_structure(model))
    for operator in written_operators(model):
        faults = list(_int8_rules(operator))
        if operator.name in CONVOLUTION_OPERANDS:
            faults += _weights(operator, model.buffers)
        if runtime_faults:
            faults += runtime_faults(operator)
        found += [f"{operator.name} '{operator.output.name.decode()}': {fault}" for fault in faults]
    return found


def _quant(tensor: Any) -> tuple[float, int] | None:
    quant = tensor.quantization
    return None if quant is None or len(quant.scale) != 1 else (float(quant.scale[0]), int(quant.zeroPoint[0]))


def _structure(model: Any) -> Iterator[str]:
    graph = model.subgraphs[0]
    if model.version != 3 or model.buffers[0].data is not None:
        yield "the schema version is not 3, or buffer 0 is not empty"
    if len({tensor.name for tensor in graph.tensors}) != len(graph.tensors):
        yield "two tensors share a name"
    if any(code.deprecatedBuiltinCode != min(code.builtinCode, 127) for code in model.operatorCodes or ()):
        yield "an operator's two codes disagree"
    if any(graph.tensors[index].type not in (INT8, INT16, INT32) for index in graph.inputs):
        yield "an input is not an integer tensor"
    for tensor in graph.tensors:
        if tensor.type in (INT8, INT16) and not tensor.buffer and _quant(tensor) is None:
            yield f"'{tensor.name.decode()}' does not have one scale"
        if tensor.type == INT16 and tensor.quantization.zeroPoint.any():
            yield f"'{tensor.name.decode()}' has 16 bits and a zero point"
        if (quant := tensor.quantization) is not None:
            usable = np.isfinite(quant.scale) & (quant.scale > 0) & (quant.zeroPoint >= -128) & (quant.zeroPoint <= 127)
            if not usable.all():
                yield f"'{tensor.name.decode()}' has a scale or zero point out of range"


def _int8_rules(operator: WrittenOperator) -> Iterator[str]:
    op, inputs, output = operator.name, operator.inputs, operator.output
    if op in TIED and any(_quant(tensor) != _quant(output) for tensor in inputs if tensor.type in (INT8, INT16)):
        yield "its inputs and output must share a scale and zero point"
    fixed = FIXED_INT16 if output.type == INT16 else FIXED.get(op)
    if op in FIXED and output.type in (INT8, INT16) and _quant(output) != fixed:
        yield f"its output's scale and zero point must be {fixed}"
    data = [inputs[CONVOLUTION_OPERANDS[op][0]]] if op in CONVOLUTION_OPERANDS else inputs
    if op != "QUANTIZE" and {INT8, INT16} <= {tensor.type for tensor in (*data, output)}:
        yield "it must not mix 8 and 16 bits"
    if op == "SOFTMAX" and operator.options.beta != 1:
        yield "beta must be 1"


def _weights(operator: WrittenOperator, buffers: list[Any]) -> Iterator[str]:
    inputs = operator.inputs
    data_index, bias_index, axis = CONVOLUTION_OPERANDS[operator.name]
    if len(inputs) <= bias_index:
        yield "it must have a bias"
        return
    data, weights, bias = inputs[data_index], inputs[1], inputs[bias_index]
    scales = weights.quantization.scale
    holds_minus_128 = (buffers[weights.buffer].data == 0x80).any()
    if weights.type != INT8 or weights.quantization.zeroPoint.any() or holds_minus_128:
        yield "its weights must be int8 in -127..127 with zero point 0"
    if len(scales) > 1 and (weights.quantization.quantizedDimension, len(scales)) != (axis, weights.shape[axis]):
        yield f"its weights must have one scale, or one for each index of axis {axis}"
    if bias.type != (INT64 if data.type == INT16 else INT32) or bias.quantization.zeroPoint.any():
        yield "its bias must be int32, or int64 for 16-bit data, with zero point 0"
    if not np.allclose(bias.quantization.scale, data.quantization.scale * scales, rtol=1e-6, atol=0):
        yield "its bias's scale must be the input's times the weights'"
