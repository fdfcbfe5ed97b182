"""The decoder of every layout, as a small ONNX graph from a model's outputs to its boxes."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.edit import GraphBuilder
from edgeship.graph.ir.inference import IR_VERSION, OPSET
from edgeship.results.detector import FINISHED, Activation, Columns, Layout, Suppression

BOXES, SCORES, CLASSES = "detections/boxes", "detections/scores", "detections/classes"
MAX_ROWS = 1000  # only so many, those with the best scores, are decoded
MAX_CANDIDATES = 3000  # pairs of a row and a class that go into NMS
JUST_UNDER = 0.9999  # quantised scores tie, and all that tie with the last candidate stay in
MAX_DETECTIONS = 100  # as COCO counts them


def decoder(layout: Layout) -> ir.Model:
    """Takes one frame's outputs as float32, under their names. Gives BOXES, SCORES and CLASSES, the best first.

    A box is its left, top, right and bottom in the input's pixels.
    """
    inputs = {name: ir.val(name, ir.DataType.FLOAT, ir.Shape(sizes)) for name, sizes in layout["shapes"].items()}
    graph = ir.Graph(list(inputs.values()), [], nodes=[], opset_imports={"": OPSET}, name="decoder")
    g = GraphBuilder(graph, "decoder/")

    scores, rows = _candidates(g, layout, inputs)
    boxes = _corners(g, layout, _table(g, layout["boxes"], inputs, rows), rows)
    if layout["labels"]:
        found = _finished(g, layout, boxes, scores, _table(g, layout["labels"], inputs, rows))
    else:
        found = _select(g, layout, boxes, scores)

    order = _top(g, found[1], MAX_DETECTIONS)
    for name, value in zip((BOXES, SCORES, CLASSES), found):
        result = g.op("Gather", value, order)
        result.name, result.dtype = name, ir.DataType.INT64 if name == CLASSES else ir.DataType.FLOAT
        result.shape = ir.Shape(["detections", 4] if name == BOXES else ["detections"])
        graph.outputs.append(result)
    return ir.Model(graph, ir_version=IR_VERSION, producer_name="edgeship")


def _table(
    g: GraphBuilder, parts: Sequence[Columns], inputs: dict[str, ir.Value], rows: ir.Value | None = None
) -> ir.Value:
    """The parts as one matrix, with a row for each candidate, or only for these `rows`."""
    if rows is not None and len(parts) == 1 and parts[0]["inner"] == 1:  # picking rows first spares copying the rest
        table = g.op("Gather", g.op("Reshape", inputs[parts[0]["output"]], [-1, parts[0]["width"]]), rows)
        return g.op("Slice", table, [parts[0]["start"]], [parts[0]["stop"]], [1])
    tables = []
    for part in parts:
        table = g.op("Reshape", inputs[part["output"]], [-1, part["width"], part["inner"]])
        table = g.op("Transpose", g.op("Slice", table, [part["start"]], [part["stop"]], [1]), perm=[0, 2, 1])
        tables.append(g.op("Reshape", table, [-1, part["stop"] - part["start"]]))
    table = g.op("Concat", *tables, axis=0)
    return table if rows is None else g.op("Gather", table, rows)


def _activate(g: GraphBuilder, values: ir.Value, activation: Activation) -> ir.Value:
    return values if activation == "none" else g.op(activation.capitalize(), values)


def _candidates(g: GraphBuilder, layout: Layout, inputs: dict[str, ir.Value]) -> tuple[ir.Value, ir.Value]:
    """The scores of the most promising rows, and which rows those are."""
    activation = layout["activation"]
    if layout["objectness"]:
        objectness = _activate(g, _table(g, layout["objectness"], inputs), activation)
        rows = _top(g, g.op("Reshape", objectness, [-1]), MAX_ROWS)
        scores = _activate(g, _table(g, layout["scores"], inputs, rows), activation)
        return g.op("Mul", scores, g.op("Gather", objectness, rows)), rows
    scores = _activate(g, _table(g, layout["scores"], inputs), activation)
    if layout["background"] and not layout["labels"]:
        first = int(layout["background"] == "first")
        scores = g.op("Slice", scores, [first], [first + (layout["classes"] or 0)], [1])
    rows = _top(g, g.op("ReduceMax", scores, [1], keepdims=0), MAX_ROWS)
    return g.op("Gather", scores, rows), rows


def _top(g: GraphBuilder, scores: ir.Value, most: int) -> ir.Value:
    """Where the best of a list of scores are."""
    return g.op("TopK", scores, g.op("Min", g.op("Shape", scores), [most]), outputs=2)[1]


def _corners(g: GraphBuilder, layout: Layout, numbers: ir.Value, rows: ir.Value) -> ir.Value:
    """The boxes of these rows, from the numbers that the model gave for them."""
    coding = layout["coding"]
    if coding == "anchors":
        numbers = _activate(g, numbers, layout["box_activation"])
    if coding == "distances":
        numbers = _expected_distances(g, numbers, layout["boxes"][0])
    if coding == "yxyx" or layout.get("y_first"):
        numbers = g.op("Gather", numbers, [1, 0, 3, 2], axis=1)
    first, second = g.op("Split", numbers, [2, 2], axis=1, outputs=2)
    if coding in FINISHED:
        corners = _around(g, first, second) if coding == "xywh" else numbers
        corners = g.op("Concat", first, g.op("Add", first, second), axis=1) if coding == "ltwh" else corners
        return g.op("Mul", corners, np.tile(layout["size"], 2).astype(float)) if layout["normalised"] else corners

    point, stride, anchor = g.op("Split", g.op("Gather", _places(layout), rows), [2, 2, 2], axis=1, outputs=3)
    if coding == "distances":
        near, far = g.op("Mul", first, stride), g.op("Mul", second, stride)
        return g.op("Concat", g.op("Sub", point, near), g.op("Add", point, far), axis=1)
    if coding == "anchors":
        shift = g.op("Mul", g.op("Sub", g.op("Mul", first, 2.0), 0.5), stride)
        size = g.op("Mul", g.op("Pow", g.op("Mul", second, 2.0), 2.0), anchor)
    elif coding == "darknet":  # `_places` holds its centres' scales
        if layout["box_activation"] == "sigmoid":
            first, growth = g.op("Sigmoid", first), g.op("Exp", second)
        else:  # the model gives the sigmoid s of whole maps, and e^t is s / (1 - s)
            growth = g.op("Mul", second, g.op("Pow", g.op("Max", g.op("Sub", 1.0, second), 1e-6), -1.0))
        shift, size = g.op("Mul", first, stride), g.op("Mul", growth, anchor)
    elif coding == "cells":
        shift = g.op("Mul", first, stride)
        size = g.op("Mul", g.op("Exp", second), stride)
    else:
        shift = g.op("Mul", g.op("Mul", first, layout["variances"][0]), anchor)
        size = g.op("Mul", g.op("Exp", g.op("Mul", second, layout["variances"][1])), anchor)
    return _around(g, g.op("Add", point, shift), size)


def _around(g: GraphBuilder, centre: ir.Value, size: ir.Value) -> ir.Value:
    half = g.op("Mul", size, 0.5)
    return g.op("Concat", g.op("Sub", centre, half), g.op("Add", centre, half), axis=1)


def _expected_distances(g: GraphBuilder, numbers: ir.Value, columns: Columns) -> ir.Value:
    """Each side's distance is given as logits of 0, 1, 2, ... strides, unless it is a single number."""
    bins = (columns["stop"] - columns["start"]) // 4
    if bins == 1:
        return numbers
    return g.op("MatMul", g.op("Softmax", g.op("Reshape", numbers, [-1, 4, bins])), np.arange(bins, dtype=float))


def _places(layout: Layout) -> np.ndarray:
    """For each row: its point in the input, its stride and its anchor, each as x and y."""
    levels = []
    for level in layout["levels"]:
        columns, lines = level["grid"]
        anchors = level["anchors"] or [level["stride"]]
        cells = np.stack(np.meshgrid(np.arange(columns), np.arange(lines)), axis=-1).reshape(-1, 1, 2)
        scale = level.get("centre_scale", 1.0)  # which widens the cell about its centre
        points = (cells + layout["grid_offset"] - (scale - 1) / 2) * level["stride"]
        places = np.concatenate(np.broadcast_arrays(points, np.multiply(level["stride"], scale), anchors), axis=-1)
        levels.append((places.swapaxes(0, 1) if layout["anchors_first"] else places).reshape(-1, 6))
    return np.concatenate(levels)


def _finished(
    g: GraphBuilder, layout: Layout, boxes: ir.Value, scores: ir.Value, labels: ir.Value
) -> tuple[ir.Value, ir.Value, ir.Value]:
    """The rows that hold an object. A list of fixed length is filled up with rows of class -1."""
    classes = g.op("Cast", g.op("Reshape", labels, [-1]), to=ir.DataType.INT64)
    classes = g.op("Sub", classes, int(layout["background"] == "first"))
    held = g.op("Greater", classes, -1)
    scores = g.op("Reshape", scores, [-1])
    return g.op("Compress", boxes, held, axis=0), g.op("Compress", scores, held), g.op("Compress", classes, held)


def _select(g: GraphBuilder, layout: Layout, boxes: ir.Value, scores: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value]:
    """The box, score and class of each pair of a row and a class that counts as a detection."""
    nms = layout["nms"]
    best, best_class = g.op("TopK", scores, [1], outputs=2)
    classes = np.arange(layout["classes"] or 0)
    if layout["best_class_only"]:
        scores = g.op("Where", g.op("Equal", best_class, classes), scores, -1.0)
    if nms is None:
        pairs = _top(g, g.op("Reshape", scores, [-1]), MAX_DETECTIONS)
        pairs = g.op("Compress", pairs, g.op("Greater", g.op("Gather", g.op("Reshape", scores, [-1]), pairs), 0.0))
        rows, labels = g.op("Div", pairs, len(classes)), g.op("Mod", pairs, len(classes))
    elif nms["across_classes"]:
        rows = _suppress(g, nms, boxes, best)[0]
        labels = g.op("Gather", g.op("Reshape", best_class, [-1]), rows)
    else:
        rows, labels = _suppress(g, nms, boxes, scores)
    places = g.op("Add", g.op("Mul", rows, len(classes)), labels)
    return g.op("Gather", boxes, rows), g.op("Gather", g.op("Reshape", scores, [-1]), places), labels


def _suppress(g: GraphBuilder, nms: Suppression, boxes: ir.Value, scores: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The rows that survive, and in which column of the scores."""
    by_class = g.op("Unsqueeze", g.op("Transpose", scores), [0])
    flat = g.op("Reshape", scores, [-1])
    padded = g.op("Pad", g.op("Compress", flat, g.op("Greater", flat, float(nms["min_score"]))), [0, MAX_CANDIDATES])
    leaders = g.op("TopK", padded, [MAX_CANDIDATES], sorted=0, outputs=2)[0]
    least = g.op("Max", g.op("Mul", g.op("ReduceMin", leaders), JUST_UNDER), float(nms["min_score"]))
    most = min(nms["max_per_class"], MAX_DETECTIONS)
    kept = g.op("NonMaxSuppression", g.op("Unsqueeze", boxes, [0]), by_class, [most], [float(nms["iou"])], least)
    return g.op("Gather", kept, 2, axis=1), g.op("Gather", kept, 1, axis=1)
