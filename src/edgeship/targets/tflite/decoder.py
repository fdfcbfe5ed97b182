"""A bundle's decoder as a TFLite file, so that an application needs no second runtime.

It is translated from the ONNX decoder, node by node. Sizes are left to the runtime, and integers have 32 bits.
"""

from typing import Any

import numpy as np
import onnx_ir as ir
from ai_edge_litert import schema_py_generated as schema
from onnx_ir.passes.common import ShapeInferencePass

from edgeship.graph.ir.edit import attributes_of
from edgeship.graph.ir.nodes import shape
from edgeship.targets.tflite.writer.flatbuffer import AlignedBuffer, operator_code, operator_options, packed

FILE = "decoder.tflite"
FLOAT, INT, BOOL = schema.TensorType.FLOAT32, schema.TensorType.INT32, schema.TensorType.BOOL
# Those that take the same inputs, and no attributes.
ALIKE = {
    "Add": "ADD",
    "Equal": "EQUAL",
    "Exp": "EXP",
    "Greater": "GREATER",
    "GreaterOrEqual": "GREATER_EQUAL",
    "Less": "LESS",
    "Max": "MAXIMUM",
    "Min": "MINIMUM",
    "Mod": "FLOOR_MOD",
    "Mul": "MUL",
    "Pow": "POW",
    "Reshape": "RESHAPE",
    "Shape": "SHAPE",
    "Sigmoid": "LOGISTIC",
    "Softmax": "SOFTMAX",
    "Sub": "SUB",
    "TopK": "TOPK_V2",
    "Unsqueeze": "EXPAND_DIMS",
    "Where": "SELECT_V2",
}
REDUCING = {"ReduceMax": "REDUCE_MAX", "ReduceMin": "REDUCE_MIN", "ReduceSum": "SUM"}
# The types of an operator's outputs, unless it has one, of the type of its first input.
RESULTS = {
    **dict.fromkeys(["EQUAL", "GREATER", "GREATER_EQUAL", "LESS"], (BOOL,)),
    "ARG_MAX": (INT,),
    "NON_MAX_SUPPRESSION_V4": (INT, INT),
    "SHAPE": (INT,),
    "TOPK_V2": (FLOAT, INT),
    "WHERE": (schema.TensorType.INT64,),
}
# Its table of options, and those that never change.
OPTIONS: dict[str, tuple[str, dict[str, object]]] = {
    "ADD": ("Add", {}),
    "ARG_MAX": ("ArgMax", {"outputType": INT}),
    "CONCATENATION": ("Concatenation", {}),
    "DIV": ("Div", {}),
    "GATHER": ("Gather", {}),
    "MUL": ("Mul", {}),
    "PACK": ("Pack", {}),
    "SHAPE": ("Shape", {"outType": INT}),
    "SOFTMAX": ("Softmax", {"beta": 1.0}),
    "SPARSE_TO_DENSE": ("SparseToDense", {}),
    "SUB": ("Sub", {}),
    **dict.fromkeys([*REDUCING.values(), "REDUCE_PROD"], ("Reducer", {})),
}
LARGEST_AREA = 1e38  # two of them still add up in float32
FAR_AWAY = (-1e6, -1e6, 1 - 1e6, 1 - 1e6)


class _File:
    """A tensor is an entry of `graph.tensors`. Anything else that is given for one becomes a constant."""

    def __init__(self) -> None:
        self.graph = schema.SubGraphT(name="decoder", tensors=[], operators=[])
        self.buffers = [schema.BufferT()]
        self.numbers: dict[Any, int] = {}
        self.used: list[str] = []

    def tensor(self, kind: int, sizes: Any = None, buffer: int = 0) -> Any:
        made = schema.TensorT(shape=sizes, type=kind, buffer=buffer)
        self.numbers[made] = len(self.graph.tensors)
        self.graph.tensors.append(made)
        return made

    def constant(self, values: Any) -> Any:
        is_float = np.asarray(values).dtype.kind == "f"
        data = np.asarray(values, np.float32 if is_float else np.int32)
        self.buffers.append(AlignedBuffer(data=data))
        return self.tensor(FLOAT if is_float else INT, list(data.shape), len(self.buffers) - 1)

    def number(self, item: Any) -> int:
        return self.numbers[item if isinstance(item, schema.TensorT) else self.constant(item)]

    def op(self, name: str, *inputs: Any, to: int | None = None, **options: Any) -> Any:
        reads = list(map(self.number, inputs))
        usual = self.graph.tensors[reads[-1 if name == "SELECT_V2" else 0]].type
        results = [self.tensor(kind) for kind in RESULTS.get(name, (usual if to is None else to,))]
        table, fixed = OPTIONS.get(name, (None, {}))
        if name not in self.used:
            self.used.append(name)
        writes, settings = list(map(self.number, results)), operator_options(table, fixed | options)
        self.graph.operators.append(schema.OperatorT(self.used.index(name), reads, writes, **settings))
        return results[0] if len(results) == 1 else results


def translate(decoder: ir.Model) -> bytes:
    f, decoder = _File(), ShapeInferencePass()(decoder.clone()).model
    made: dict[Any, Any] = {value: f.tensor(FLOAT, list(shape(value))) for value in decoder.graph.inputs}
    made |= {value: value.const_value.numpy() for value in decoder.graph.initializers.values() if value.const_value}
    for node in decoder.graph:
        results = _translated(f, node, [made[value] for value in node.inputs])
        made |= zip(node.outputs, results if isinstance(results, list) else [results])
    for value in (*decoder.graph.inputs, *decoder.graph.outputs):
        made[value].name = value.name
    f.graph.inputs = [f.number(made[value]) for value in decoder.graph.inputs]
    f.graph.outputs = [f.number(made[value]) for value in decoder.graph.outputs]
    return packed(f.graph, [operator_code(name, 1) for name in f.used], f.buffers)


def _translated(f: _File, node: ir.Node, inputs: list[Any]) -> Any:
    x, *others = inputs
    op_type, attributes = node.op_type, attributes_of(node)
    axis = attributes.get("axis", 0)
    match op_type, others:
        case _ if op_type in ALIKE:
            return f.op(ALIKE[op_type], *inputs)
        case _ if op_type in REDUCING:
            reduced = inputs if others else [f.op("RESHAPE", x, [-1]), [0]]
            return f.op(REDUCING[op_type], *reduced, keepDims=bool(attributes.get("keepdims", 1)))
        case "ArgMax", []:
            return f.op("EXPAND_DIMS", f.op("ARG_MAX", x, axis), axis)
        case "Cast", []:
            return f.op("CAST", x, to=FLOAT if attributes["to"] == ir.DataType.FLOAT else INT)
        case "Compress", [wanted]:
            return f.op("GATHER", x, f.op("RESHAPE", f.op("WHERE", wanted), [-1]), axis=axis)
        case "Concat", _:
            return f.op("CONCATENATION", *inputs, axis=axis)
        case "Div", [divisor]:
            return f.op("DIV" if x.type == FLOAT else "FLOOR_DIV", x, divisor)
        case "Gather", [indices]:
            return f.op("GATHER", x, indices, axis=axis)
        case "MatMul", [np.ndarray(ndim=1) as vector]:
            return f.op("SUM", f.op("MUL", x, vector), [-1])
        case "NonMaxSuppression", _:
            scores: Any = node.inputs[1]
            return _suppressed(f, scores.shape[1], *inputs)
        case "Pad", [pads]:
            return f.op("PAD", x, pads.reshape(2, -1).T)
        case "Slice", [start, stop, axes]:
            whole: Any = node.inputs[0]
            along = np.arange(len(whole.shape)) == axes
            return f.op("SLICE", x, np.where(along, start, 0), np.where(along, stop - start, -1))
        case "Split", [sizes]:
            return [f.op("GATHER", x, np.arange(end - n, end), axis=axis) for n, end in zip(sizes, sizes.cumsum())]
        case "Transpose", []:
            return f.op("TRANSPOSE", x, attributes.get("perm", [1, 0]))
    raise NotImplementedError(f"A decoder's {op_type} has no TFLite form")


def _suppressed(f: _File, class_count: int, boxes: Any, scores: Any, most: Any, iou: Any, least: Any) -> Any:
    """For each survivor of NMS: a 0, its class and its row.

    TFLite's NMS takes one class at a time. It takes ties in any order, so it is given ranks for scores.
    """
    flat, boxes = f.op("RESHAPE", scores, [-1]), _with_areas(f, f.op("RESHAPE", boxes, [-1, 4]))
    passing = f.op("CAST", f.op("RESHAPE", f.op("WHERE", f.op("GREATER", flat, least)), [-1]), to=INT)
    count = f.op("GATHER", f.op("SHAPE", passing), 0)
    best = f.op("GATHER", passing, f.op("TOPK_V2", f.op("GATHER", flat, passing), count)[1])
    ranks = f.op("CAST", f.op("RANGE", count, 0, -1), to=FLOAT)
    ranks = f.op("SPARSE_TO_DENSE", best, f.op("SHAPE", flat), ranks, 0.0, to=FLOAT)
    ranks = f.op("RESHAPE", ranks, [class_count, -1])
    above = np.nextafter(iou.ravel()[0], np.float32(1))  # ONNX keeps a box whose overlap is just the limit
    limits = [f.constant(limit) for limit in (most.item(), above, 0.0)]
    by_class = (f.op("GATHER", ranks, index) for index in range(class_count))
    padded, counts = zip(*(f.op("NON_MAX_SUPPRESSION_V4", boxes, each, *limits) for each in by_class))
    padded, counts = (f.op("PACK", *each, valuesCount=class_count) for each in (padded, counts))
    places = f.op("WHERE", f.op("LESS", np.arange(most.item()), f.op("EXPAND_DIMS", counts, 1)))
    places = f.op("CAST", places, to=INT)
    classes = f.op("GATHER", places, 0, axis=1)
    in_padded = f.op("ADD", f.op("MUL", classes, most.item()), f.op("GATHER", places, 1, axis=1))
    rows = f.op("GATHER", f.op("RESHAPE", padded, [-1]), in_padded)
    return f.op("PACK", f.op("MUL", rows, 0), classes, rows, valuesCount=3, axis=1)


def _with_areas(f: _File, boxes: Any) -> Any:
    """TFLite's NMS gives a box again and again unless it overlaps itself, which one of no or infinite area does not.

    For NMS, such a box is replaced by a small one that lies far from all others.
    """
    sides = f.op("SUB", f.op("GATHER", boxes, [2, 3], axis=1), f.op("GATHER", boxes, [0, 1], axis=1))
    area = f.op("ABS", f.op("REDUCE_PROD", sides, [1], keepDims=True))
    has_area = f.op("LOGICAL_AND", f.op("GREATER", area, 0.0), f.op("LESS", area, LARGEST_AREA))
    rows = f.op("CAST", f.op("RANGE", 0, f.op("GATHER", f.op("SHAPE", boxes), 0), 1), to=FLOAT)
    return f.op("SELECT_V2", has_area, boxes, f.op("ADD", f.op("EXPAND_DIMS", rows, 1), FAR_AWAY))
