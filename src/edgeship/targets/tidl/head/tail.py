"""The ONNX nodes that stand for TI's detection layer: the task's decoder, with its boxes in TI's form.

TI's compiler discards them, and takes only their outputs' names. Everywhere else they are the float reference.
"""

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.edit import GraphBuilder, fresh_name
from edgeship.results.detector import Columns, Layout
from edgeship.tasks.detection.decoder import MAX_DETECTIONS, decoder

PREFIX = "tail/"
ROWS = "detections"
BOXES, LABELS, SCORES = "boxes", "labels", "scores"  # SSD's, in this order


def tail(layout: Layout) -> ir.Model:
    """From the maps to MAX_DETECTIONS rows. One that holds nothing has a score of 0, and -1 elsewhere."""
    model = decoder(layout)
    graph = model.graph
    g, (boxes, scores, classes) = GraphBuilder(graph, "rows/"), graph.outputs
    if layout["background"] == "first":
        classes = g.op("Add", classes, 1)

    def filled(values: ir.Value, nothing: float | int, *columns: int) -> ir.Value:
        padded = g.op("Concat", values, np.full((MAX_DETECTIONS, *columns), nothing), axis=0)
        return g.op("Unsqueeze", g.op("Slice", padded, [0], [MAX_DETECTIONS]), [0])

    if layout["format"] == "ssd":
        shares = g.op("Div", boxes, np.tile(layout["size"], 2).astype(float))
        outputs = {BOXES: filled(shares, -1.0, 4), LABELS: filled(classes, -1), SCORES: filled(scores, 0.0)}
    else:
        numbers = filled(scores, 0.0), filled(g.op("Cast", classes, to=ir.DataType.FLOAT), -1.0)
        columns = (g.op("Unsqueeze", values, [2]) for values in numbers)
        outputs = {ROWS: g.op("Concat", filled(boxes, -1.0, 4), *columns, axis=2)}
    graph.outputs.clear()
    for name, sizes in rows_layout(layout)["shapes"].items():
        value = outputs[name]
        value.name, value.shape = name, ir.Shape(sizes)
        value.dtype = ir.DataType.INT64 if name == LABELS else ir.DataType.FLOAT
        graph.outputs.append(value)
    return model


def rows_layout(layout: Layout) -> Layout:
    """How the outputs of that tail, and of TI's layer, are read."""

    def columns(output: str, width: int, start: int, stop: int) -> list[Columns]:
        return [Columns(output=output, width=width, inner=1, start=start, stop=stop)]

    if is_ssd := layout["format"] == "ssd":
        shapes = {BOXES: [1, MAX_DETECTIONS, 4], LABELS: [1, MAX_DETECTIONS], SCORES: [1, MAX_DETECTIONS]}
        boxes, scores, labels = columns(BOXES, 4, 0, 4), columns(SCORES, 1, 0, 1), columns(LABELS, 1, 0, 1)
    else:
        shapes = {ROWS: [1, MAX_DETECTIONS, 6]}
        boxes, scores, labels = columns(ROWS, 6, 0, 4), columns(ROWS, 6, 4, 5), columns(ROWS, 6, 5, 6)
    return {
        **layout,
        "format": "rows",
        "shapes": shapes,
        "levels": [],
        "boxes": boxes,
        "coding": "xyxy",
        "box_activation": "none",
        "normalised": is_ssd,
        "objectness": [],
        "scores": scores,
        "labels": labels,
        "activation": "none",
        "nms": None,
    }


def attach(graph: ir.Graph, ending: ir.Graph, maps: dict[str, ir.Value]) -> list[ir.Node]:
    """Copies `ending` after the tensors that `maps` gives for its inputs, and returns the new nodes."""
    names = [str(value.name) for value in ending.outputs]
    for value in [value for node in graph for value in node.outputs]:
        if value.name in names:
            value.name = fresh_name(graph, f"{value.name}/map")
    g = GraphBuilder(graph, PREFIX)
    # A Max of one input changes nothing, and keeps the runtime from merging a map's last node with the tail's first.
    copies = {value: g.op("Max", maps[str(value.name)]) for value in ending.inputs}
    for value in ending.initializers.values():
        assert value.const_value is not None
        copies[value] = g.constant(value.const_value.numpy())
    for node in ending:
        inputs = [copies[value] if value else None for value in node.inputs]
        g.op(node.op_type, *inputs, outputs=len(node.outputs))
        g.nodes[-1].attributes.update(node.attributes)
        copies.update(zip(node.outputs, g.nodes[-1].outputs))
    graph.outputs.clear()
    for value in ending.outputs:
        copy = copies[value]
        copy.name, copy.type, copy.shape = value.name, value.type, value.shape
        graph.outputs.append(copy)
    return g.nodes
