"""Cutting a detector before its non-maximum suppression, and noting what a cut would lose.

NMS gives as many boxes as there are objects, which no accelerator can do. The detection task's decoder does it instead,
from the notes that are left here in the model's metadata.
"""

import json
from collections.abc import Iterable, Sequence
from typing import TypedDict

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.nodes import attribute, constant, is_weight, operand, producer, reads, upstream
from edgeship.graph.ir.operators import WEIGHTED
from edgeship.results.detector import Suppression

NMS_NOTE = "edgeship.nms"
ANCHORS_NOTE = "edgeship.anchors"
FILTERS = ("NonZero", "Compress", "ArgMax")  # with which an export picks rows and classes beside its NMS
RESHAPING = ("Cast", "Expand", "Identity", "Reshape", "Unsqueeze")
MOVING = ("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Identity", "QuantizeLinear", "DequantizeLinear")
BOX_MATRICES = ((4, 4), (1, 4, 4))


class NmsNote(TypedDict):
    suppression: Suppression
    best_class_only: bool
    centres: bool  # whether the NMS was told that its boxes are centres and sizes


def detector_outputs(model: ir.Model, outputs: Sequence[str]) -> Sequence[str]:
    """The tensors to cut at: `outputs`, or if there are none and the model ends in NMS, those that it selects from."""
    if anchors := _anchors(model.graph):
        model.metadata_props[ANCHORS_NOTE] = json.dumps(anchors)
    suppressors = [node for node in model.graph if node.op_type == "NonMaxSuppression"]
    if len(suppressors) != 1:
        return outputs
    nms = suppressors[0]
    head = _nodes_after_layers(model.graph.outputs)
    note = _note(nms, head)
    if note is None:
        return outputs
    model.metadata_props[NMS_NOTE] = json.dumps(note)
    if outputs:
        return outputs
    is_filtered = any(node.op_type in FILTERS for node in head)
    ends = _unfiltered_rows(model.graph, head) if is_filtered else reads(nms)[:2]
    # A second stage or a mask head would be cut off with the NMS, which is for the user to decide.
    dropped = _ancestors(model.graph.outputs) - _ancestors(ends)
    if not ends or any(map(is_learned, dropped)) or any(value.producer() is None for value in ends):
        return outputs
    return [str(value.name) for value in ends]


def _note(nms: ir.Node, head: set[ir.Node]) -> NmsNote | None:
    """None if a threshold is given at run time."""
    given = [operand(nms, index) for index in (2, 3, 4)]
    if any(value is not None and _stored(value) is None for value in given):
        return None
    most, iou, min_score = (_number(value) for value in given)
    for node in head:
        if node.op_type in ("NonZero", "Compress"):
            mask = _nodes_after_layers(reads(node)[-1:])
            limits = [_number(operand(each, 1)) for each in mask if each.op_type in ("Greater", "GreaterOrEqual")]
            min_score = max([min_score, *(limit for limit in limits if limit < 1)])
    # To suppress within classes only, such exports move each class's boxes far away from the others.
    best_class_only = any(node.op_type == "ArgMax" for node in head)
    moves_boxes = any(node.op_type == "ArgMax" for node in _nodes_after_layers(reads(nms)[:1]))
    suppression = Suppression(
        iou=iou,
        min_score=min_score,
        max_per_class=int(min(most, 2**31)),
        across_classes=best_class_only and not moves_boxes,
    )
    centres = bool(attribute(nms, "center_point_box"))
    return NmsNote(suppression=suppression, best_class_only=best_class_only, centres=centres)


def _unfiltered_rows(graph: ir.Graph, head: set[ir.Node]) -> list[ir.Value]:
    """The last tensor through which all that the layers computed passes, before any row is picked."""
    picked = [value for node in head if node.op_type in FILTERS for value in node.outputs]
    before = _ancestors(picked)
    varying = set(graph.inputs)
    for node in graph:
        if node.op_type != "Shape" and not varying.isdisjoint(reads(node)):
            varying.update(node.outputs)
    for node in reversed(graph):
        if node in head and node in before and node.op_type in ("Concat", "Transpose") and node.outputs[0] in varying:
            is_unfiltered = not any(each.op_type in FILTERS for each in _nodes_after_layers(node.outputs))
            if is_unfiltered and not any(map(is_learned, _ancestors(graph.outputs, node.outputs[0]))):
                return [node.outputs[0]]
    return []


def _anchors(graph: ir.Graph) -> list[list[list[float]]]:
    """The constant sizes by which a head multiplies squares, as YOLOv5's does, for each level from small to large."""
    levels = []
    for node in graph:
        if node.op_type != "Mul" or not _is_square(operand(node, 0)):
            continue
        sizes = _stored(operand(node, 1))
        if sizes is not None and sizes.ndim > 1 and sizes.shape[-1] == 2:
            pairs = sizes.reshape(-1, 2)
            firsts = np.unique(pairs, axis=0, return_index=True)[1]
            levels.append(pairs[np.sort(firsts)].tolist())
    return sorted(levels, key=np.mean)


def _is_square(value: ir.Value | None) -> bool:
    node = producer(value, "Pow", "Mul")
    if node is None:
        return False
    return _number(operand(node, 1)) == 2 if node.op_type == "Pow" else operand(node, 0) is operand(node, 1)


def _stored(value: ir.Value | None) -> np.ndarray | None:
    """A constant's numbers, even behind nodes that only give them another shape."""
    while node := producer(value, *RESHAPING):
        value = operand(node, 0)
    return constant(value)


def _number(value: ir.Value | None) -> float:
    """A constant scalar, or 0, which is ONNX's default for each setting of NMS."""
    stored = _stored(value)
    return round(float(stored.item()), 6) if stored is not None and stored.size == 1 else 0.0


def is_learned(node: ir.Node) -> bool:
    """Not so a product that takes the mean of a distribution, or that turns centres into corners."""
    weights = operand(node, 1)
    if node.op_type not in WEIGHTED or weights is None or not is_weight(weights):
        return False
    source = node.inputs[0]
    while moved := producer(source, *MOVING):
        source = moved.inputs[0]
    return producer(source, "Softmax") is None and tuple(weights.shape or ()) not in BOX_MATRICES


def _nodes_after_layers(values: Iterable[ir.Value]) -> set[ir.Node]:
    def is_from_a_layer(value: ir.Value) -> bool:
        node = value.producer()
        return node is not None and is_learned(node)

    return upstream(values, is_from_a_layer, _numbers_read)


def _ancestors(values: Iterable[ir.Value], stop: ir.Value | None = None) -> set[ir.Node]:
    """The nodes whose numbers lead to `values`, other than by way of `stop`."""
    return upstream(values, lambda value: value is stop, _numbers_read)


def _numbers_read(node: ir.Node) -> list[ir.Value]:
    return [] if node.op_type == "Shape" else reads(node)
