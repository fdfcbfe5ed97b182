"""Checks a written file against TFLite's int8 rules and Arm NN's silent faults. No runtime enforces them all.

It reads the file's bytes and shares nothing with the code that wrote them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
INT8, INT32 = schema.TensorType.INT8, schema.TensorType.INT32
WEIGHTED = {"CONV_2D": (0, 2, 0), "DEPTHWISE_CONV_2D": (0, 2, 3), "TRANSPOSE_CONV": (2, 3, 0)}  # data, bias, channels
TIED = (
    "AVERAGE_POOL_2D", "CONCATENATION", "DEPTH_TO_SPACE", "GATHER", "MAXIMUM", "MAX_POOL_2D", "MINIMUM", "MIRROR_PAD",
    "PAD", "REDUCE_MAX", "REDUCE_MIN", "RESHAPE", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SLICE",
    "SPACE_TO_DEPTH", "STRIDED_SLICE", "TILE", "TRANSPOSE",
)  # fmt: skip
FIXED = {"LOGISTIC": (1 / 256, -128), "SOFTMAX": (1 / 256, -128), "TANH": (1 / 128, 0), "LOG_SOFTMAX": (1 / 16, 127)}
LAST_ARMNN_CODE = 139


def violations(file: bytes, armnn: bool) -> list[str]:
    if file[4:8] != b"TFL3":
        return ["the file identifier is not TFL3"]
    model = schema.ModelT.InitFromPackedBuf(file)
    graph = model.subgraphs[0]
    found = list(_structure(model))
    for operator in graph.operators or ():
        code = model.operatorCodes[operator.opcodeIndex].builtinCode
        inputs, output = [graph.tensors[index] for index in operator.inputs], graph.tensors[operator.outputs[0]]
        faults = list(_int8_rules(NAMES[code], inputs, output, operator.builtinOptions))
        if NAMES[code] in WEIGHTED:
            faults += _weights(NAMES[code], inputs, model.buffers)
        if armnn:
            faults += _armnn_faults(code, inputs, output, operator.builtinOptions)
        found += [f"{NAMES[code]} '{output.name.decode()}': {fault}" for fault in faults]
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
    if any(graph.tensors[index].type not in (INT8, INT32) for index in (*graph.inputs, *graph.outputs)):
        yield "an input or output is not an integer tensor"
    for tensor in graph.tensors:
        if tensor.type == INT8 and not tensor.buffer and _quant(tensor) is None:
            yield f"'{tensor.name.decode()}' does not have one scale"
        if (quant := tensor.quantization) is not None:
            usable = np.isfinite(quant.scale) & (quant.scale > 0) & (quant.zeroPoint >= -128) & (quant.zeroPoint <= 127)
            if not usable.all():
                yield f"'{tensor.name.decode()}' has a scale or zero point out of range"


def _int8_rules(op: str, inputs: list[Any], output: Any, options: Any) -> Iterator[str]:
    if op in TIED and any(_quant(tensor) != _quant(output) for tensor in inputs if tensor.type == INT8):
        yield "its inputs and output must share a scale and zero point"
    if op in FIXED and _quant(output) != FIXED[op]:
        yield f"its output's scale and zero point must be {FIXED[op]}"
    if op == "SOFTMAX" and options.beta != 1:
        yield "beta must be 1"


def _weights(op: str, inputs: list[Any], buffers: list[Any]) -> Iterator[str]:
    data_index, bias_index, axis = WEIGHTED[op]
    if len(inputs) <= bias_index:
        yield "it must have a bias"
        return
    data, weights, bias = inputs[data_index], inputs[1], inputs[bias_index]
    scales = weights.quantization.scale
    if weights.type != INT8 or weights.quantization.zeroPoint.any() or (buffers[weights.buffer].data == 0x80).any():
        yield "its weights must be int8 in -127..127 with zero point 0"
    if len(scales) > 1 and (weights.quantization.quantizedDimension, len(scales)) != (axis, weights.shape[axis]):
        yield f"its weights must have one scale, or one for each index of axis {axis}"
    if bias.type != INT32 or bias.quantization.zeroPoint.any():
        yield "its bias must be int32 with zero point 0"
    if not np.allclose(bias.quantization.scale, data.quantization.scale * scales, rtol=1e-6, atol=0):
        yield "its bias's scale must be the input's times the weights'"


def _armnn_faults(code: int, inputs: list[Any], output: Any, options: Any) -> Iterator[str]:
    op = NAMES[code]
    if code > LAST_ARMNN_CODE or op in ("PADV2", "LOG_SOFTMAX"):
        yield "Arm NN cannot run it in int8"
    if getattr(options, "halfPixelCenters", False):
        yield "Arm NN ignores half-pixel centres"
    if op == "MEAN" and _quant(inputs[0]) != _quant(output):
        yield "Arm NN's result is wrong when the scale changes"
    if getattr(options, "fusedActivationFunction", 0) == schema.ActivationFunctionType.RELU_N1_TO_1:
        yield "Arm NN cannot fuse a clamp to -1..1"
    if op in ("MAXIMUM", "MINIMUM") and output.type == INT8:
        yield "CpuAcc's int8 kernel is biased"
    if op == "PRELU" and _quant(inputs[0]) != _quant(output):
        yield "Arm NN cannot change the scale here"
    if op == "CONV_2D" and inputs[0].shape[3] != inputs[1].shape[3]:
        yield "Arm NN has no grouped convolution"
