"""Serialising tensors as a TFLite flatbuffer."""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgeship.targets.tflite.writer.lowering import Lowered
from edgeship.targets.tflite.writer.tensors import Tensor, topological_order

# Operator: the version that brought int8 to it, and its table of options.
OPERATORS = {
    "ADD": (2, "Add"),
    "ARG_MAX": (2, "ArgMax"),
    "ARG_MIN": (2, "ArgMin"),
    "AVERAGE_POOL_2D": (2, "Pool2D"),
    "BATCH_MATMUL": (2, "BatchMatMul"),
    "CAST": (1, None),
    "CONCATENATION": (2, "Concatenation"),
    "CONV_2D": (3, "Conv2D"),
    "DEPTHWISE_CONV_2D": (3, "DepthwiseConv2D"),
    "DEPTH_TO_SPACE": (2, "DepthToSpace"),
    "DEQUANTIZE": (2, None),
    "DIV": (2, "Div"),
    "EXP": (2, None),
    "GATHER": (2, "Gather"),
    "GELU": (2, "Gelu"),
    "HARD_SWISH": (1, None),
    "LEAKY_RELU": (1, "LeakyRelu"),
    "LOGISTIC": (2, None),
    "LOG_SOFTMAX": (2, None),
    "MAXIMUM": (2, None),
    "MAX_POOL_2D": (2, "Pool2D"),
    "MEAN": (2, "Reducer"),
    "MINIMUM": (2, None),
    "MIRROR_PAD": (2, "MirrorPad"),
    "MUL": (3, "Mul"),
    "PAD": (2, None),
    "QUANTIZE": (1, None),
    "REDUCE_MAX": (2, "Reducer"),
    "REDUCE_MIN": (2, "Reducer"),
    "RELU": (2, None),
    "RESHAPE": (1, "Reshape"),
    "RESIZE_BILINEAR": (3, "ResizeBilinear"),
    "RESIZE_NEAREST_NEIGHBOR": (3, "ResizeNearestNeighbor"),
    "RSQRT": (1, None),
    "SQRT": (1, None),
    "SLICE": (2, None),
    "SOFTMAX": (2, "Softmax"),
    "SPACE_TO_DEPTH": (2, "SpaceToDepth"),
    "STRIDED_SLICE": (2, "StridedSlice"),
    "SUB": (2, "Sub"),
    "TANH": (2, None),
    "TILE": (3, None),
    "TRANSPOSE": (2, None),
    "TRANSPOSE_CONV": (3, "TransposeConv"),
}
ALIGNMENT = 16  # the schema's, so that a runtime can use the weights where they are mapped


class AlignedBuffer(schema.BufferT):
    def Pack(self, builder: flatbuffers.Builder) -> int:
        builder.Prep(ALIGNMENT, self.data.nbytes)
        data = builder.CreateByteVector(self.data.tobytes())
        schema.BufferStart(builder)
        schema.BufferAddData(builder, data)
        return schema.BufferEnd(builder)


def written_tensors(lowered: Lowered) -> list[Tensor]:
    """In the file's order, which is also that of the operators that make them."""
    return topological_order([*lowered.inputs, *lowered.outputs])


def serialise(lowered: Lowered) -> bytes:
    tensors = written_tensors(lowered)
    numbers = {x: number for number, x in enumerate(tensors)}
    ports = lowered.outputs | lowered.inputs
    used = sorted({x.op for x in tensors if x.op})
    buffers, graph = [schema.BufferT()], schema.SubGraphT(name="main", tensors=[], operators=[])
    for x, number in numbers.items():
        name = ports.get(x) or f"{number}:{x.name or x.op or 'constant'}"
        kind = getattr(schema.TensorType, x.dtype.upper())
        graph.tensors.append(schema.TensorT(shape=list(x.shape), type=kind, name=name, quantization=_quantisation(x)))
        if x.data is not None:
            graph.tensors[-1].buffer = len(buffers)
            buffers.append(AlignedBuffer(data=x.data))
        if x.op:
            inputs = [numbers[source] for source in x.inputs]
            options = operator_options(OPERATORS[x.op][1], x.options)
            graph.operators.append(schema.OperatorT(used.index(x.op), inputs, [number], **options))
    graph.inputs, graph.outputs = [numbers[x] for x in lowered.inputs], [numbers[x] for x in lowered.outputs]
    return packed(graph, [operator_code(op, OPERATORS[op][0]) for op in used], buffers)


def packed(graph: Any, codes: list[Any], buffers: list[Any]) -> bytes:
    model = schema.ModelT(version=3, operatorCodes=codes, subgraphs=[graph], description="edgeship", buffers=buffers)
    builder = flatbuffers.Builder(sum(buffer.data.nbytes for buffer in buffers[1:]) + 2**20)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def operator_code(op: str, version: int) -> Any:
    code = getattr(schema.BuiltinOperator, op)
    return schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), version=version, builtinCode=code)


def operator_options(table: str | None, options: dict[str, Any]) -> dict[str, Any]:
    if table is None:
        return {}
    return {
        "builtinOptionsType": getattr(schema.BuiltinOptions, f"{table}Options"),
        "builtinOptions": getattr(schema, f"{table}OptionsT")(**options),
    }


def _quantisation(x: Tensor) -> Any:
    if x.quant:
        return schema.QuantizationParametersT(scale=[x.quant.scale], zeroPoint=[x.quant.zero_point])
    if x.scales is None:
        return None
    zeros = np.zeros(x.scales.size, np.int64)
    return schema.QuantizationParametersT(scale=x.scales.astype(np.float32), zeroPoint=zeros, quantizedDimension=x.axis)
