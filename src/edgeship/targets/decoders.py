"""Each task's decoder, as a small ONNX model. It ships, so that neither Python nor C has one of its own."""

from math import prod

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from edgeship.graph.ir.edit import GraphBuilder
from edgeship.results.bundle import DECODER, DecoderRecord
from edgeship.results.task import Head
from edgeship.tasks.detection.decoder import decoder as box_decoder

BEST_LABELS = 5
IR_VERSION, OPSET = 8, 18  # boards have runtimes as old as ONNX Runtime 1.15


def decoder_for(head: Head, shape: list[int]) -> tuple[ir.Model, DecoderRecord] | None:
    """`shape` is that of the head's first output, for one frame. None if there are no labels, boxes or mask in it."""
    if head["task"] == "detection":
        model = RemoveUnusedNodesPass()(box_decoder(head["layout"])).model  # runtimes would compute them
        model.ir_version, model.opset_imports[""] = IR_VERSION, OPSET
        return model, DecoderRecord(file=DECODER, gives="boxes", reads=head["layout"]["shapes"])
    if head["task"] not in ("classification", "segmentation"):
        return None
    values = ir.val("values", ir.DataType.FLOAT, ir.Shape(shape))
    g = GraphBuilder(ir.Graph([values], [], nodes=[], opset_imports={"": OPSET}, name="decoder"))
    record = DecoderRecord(file=DECODER, gives="labels", reads={head["outputs"][0]: shape})
    places = [size for axis, size in enumerate(shape) if size > 1 and axis != head["axis"]]
    if head["task"] == "segmentation" and len(places) == 2:
        record["gives"], record["mask"] = "mask", places
        _give(g, g.op("Reshape", _classes(g, head, values), places), "mask", ir.DataType.INT64, ir.Shape(places))
    elif head["task"] == "classification" and (head["scores"] == "indices" or not places):
        scores, classes = _ranked(g, head, g.op("Reshape", values, [-1]), prod(shape))
        _give(g, scores, "scores", ir.DataType.FLOAT, ir.Shape(["labels"]))
        _give(g, classes, "classes", ir.DataType.INT64, ir.Shape(["labels"]))
    else:
        return None
    return ir.Model(g.graph, ir_version=IR_VERSION, producer_name="edgeship"), record


def _give(g: GraphBuilder, value: ir.Value, name: str, dtype: ir.DataType, shape: ir.Shape) -> None:
    value.name, value.dtype, value.shape = name, dtype, shape
    g.graph.outputs.append(value)


def _classes(g: GraphBuilder, head: Head, values: ir.Value) -> ir.Value:
    if head["scores"] != "indices":
        if head["axis"] is not None:
            return g.op("ArgMax", values, axis=head["axis"])
        values = g.op("Greater", values, 0.0 if head["scores"] == "logits" else 0.5)
    return g.op("Cast", values, to=ir.DataType.INT64)


def _ranked(g: GraphBuilder, head: Head, scores: ir.Value, count: int) -> list[ir.Value]:
    """The probabilities and the indices of the likeliest classes, and of any more that are likelier than not."""
    if head["scores"] == "indices":
        return [g.op("Max", g.op("Min", scores, 1.0), 1.0), _classes(g, head, scores)]
    if head["axis"] is None:  # the score of class 1 against class 0
        other = np.zeros(1) if head["scores"] == "logits" else g.op("Sub", 1.0, scores)
        scores, count = g.op("Concat", other, scores, axis=0), 2
    if head["scores"] == "logits":
        scores = g.op("Sigmoid" if head.get("multi_label") else "Softmax", scores)
    likely = g.op("ReduceSum", g.op("Cast", g.op("Greater", scores, 0.5), to=ir.DataType.INT64), [0])
    return g.op("TopK", scores, g.op("Max", likely, [min(BEST_LABELS, count)]), outputs=2)
