"""Tiny detectors of each family, with one object planted in them.

Each head gives its bias everywhere, except in the cell of the coarser map where the picture has its one bright pixel.
There it gives the numbers that its family's own source would decode to BOX, of class CLASS.
"""

import math
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir

from edgeship.frontends.onnx.shapes import make_static
from edgeship.graph import runtime
from edgeship.graph.ir.edit import GraphBuilder
from edgeship.tasks.detection.probing import Probe
from edgeship.tasks.detection.recognise import recognise
from edgeship.tasks.detection.task import Detection
from edgeship.tasks.settings import Limits, TaskSettings

WIDTH, HEIGHT, STRIDES, CLASSES = 96, 64, (8, 16), 3
CELL, CLASS = (3, 1), 2
BOX = [40, 8, 72, 56]  # its centre is (56, 32), and its size (32, 48)
ANCHORS = [[10, 12, 14, 18, 20, 16], [24, 30, 32, 27, 50, 60]]
NO, YES = -9.0, 9.0
NOTHING, FOUND = [NO] * CLASSES, [NO, NO, YES]


def logit(share):
    return math.log(share / (1 - share))


def picture():
    pixels = np.zeros((1, 3, HEIGHT, WIDTH), np.float32)
    pixels[0, 0, CELL[1] * 16, CELL[0] * 16] = 1
    return {"image": pixels}


class Net(GraphBuilder):
    def __init__(self):
        self.image = ir.val("image", ir.DataType.FLOAT, ir.Shape([1, 3, HEIGHT, WIDTH]))
        super().__init__(ir.Graph([self.image], [], nodes=[], opset_imports={"": 17}, name="detector"))

    def head(self, stride, background, found):
        weights = np.zeros((len(background), 3, 3, 3))
        weights[:, 0, 1, 1] = np.subtract(found, background) * (stride == 16)
        return self.op("Conv", self.image, weights, np.float32(background), strides=[stride] * 2, pads=[1] * 4)

    def part(self, x, start, stop, axis):
        return self.op("Slice", x, [start], [stop], [axis])

    def rows(self, x, width):
        return self.op("Reshape", self.op("Transpose", x, perm=[0, 2, 3, 1]), [1, -1, width])

    def save(self, folder, outputs):
        self.graph.outputs.extend(outputs)
        model = onnx.shape_inference.infer_shapes(ir.to_proto(ir.Model(self.graph, ir_version=8)))
        onnx.save(model, folder / "detector.onnx")
        return folder / "detector.onnx"


def cells(stride):
    return np.stack(np.meshgrid(range(WIDTH // stride), range(HEIGHT // stride)), -1).astype(float)


def yolov5_maps(g):
    """The second anchor, 32 by 27, finds it."""
    empty = [0, 0, 0, 0, NO, *NOTHING]
    found = [logit(0.5), logit(0.75), logit(0.5), logit(2 / 3), YES, *FOUND]
    return [g.head(stride, empty * 3, empty + found + empty) for stride in STRIDES]


def yolov5_maps_channels_last(g):
    return [g.op("Transpose", each, perm=[0, 2, 3, 1]) for each in yolov5_maps(g)]


def yolov5_five_axes(g):
    shapes = [[1, 3, 8, HEIGHT // stride, WIDTH // stride] for stride in STRIDES]
    return [g.op("Transpose", g.op("Reshape", *pair), perm=[0, 1, 3, 4, 2]) for pair in zip(yolov5_maps(g), shapes)]


def yolov5_with_its_maps(g):
    levels, maps = [], yolov5_five_axes(g)
    for raw, stride, anchors in zip(maps, STRIDES, ANCHORS):
        centre, size, rest = g.op("Split", g.op("Sigmoid", raw), [2, 2, 4], axis=4, outputs=3)
        centre = g.op("Mul", g.op("Add", g.op("Mul", centre, 2.0), cells(stride) - 0.5), float(stride))
        size = g.op("Mul", g.op("Pow", g.op("Mul", size, 2.0), 2.0), np.float32(anchors).reshape(1, 3, 1, 1, 2))
        levels.append(g.op("Reshape", g.op("Concat", centre, size, rest, axis=4), [1, -1, 8]))
    return [g.op("Concat", *levels, axis=1), *maps]


def yolov5(g):
    return yolov5_with_its_maps(g)[:1]


def darknet_maps(g, scale=1):
    """As YOLOv3 and YOLOv4 code it."""
    empty, shift = [0, 0, 0, 0, NO, *NOTHING], (0.9999 + (scale - 1) / 2) / scale
    found = [0, logit(shift), 0, math.log(48 / 27), YES, *FOUND]
    return [g.head(stride, empty * 3, empty + found + empty) for stride in STRIDES]


def yolox_apart(g):
    parts = ([0] * 4, [0.5, 1, math.log(2), math.log(3)]), ([NO], [YES]), (NOTHING, FOUND)
    return [g.head(stride, *part) for stride in STRIDES for part in parts]


def yolox_maps(g):
    heads = yolox_apart(g)
    levels = heads[:3], heads[3:]
    return [g.op("Concat", box, g.op("Sigmoid", obj), g.op("Sigmoid", cls), axis=1) for box, obj, cls in levels]


def yolox(g):
    flat = [g.op("Reshape", each, [1, 8, -1]) for each in yolox_maps(g)]
    return [g.op("Transpose", g.op("Concat", *flat, axis=2), perm=[0, 2, 1])]


def _points(offset):
    """The place and the stride of every row."""
    points = [(cells(stride).reshape(-1, 2) + offset) * stride for stride in STRIDES]
    return np.concatenate(points), np.repeat(np.float32(STRIDES), list(map(len, points)))[:, None]


def yolox_decoded(g):
    points, strides = _points(0)
    centre, size, rest = g.op("Split", yolox(g)[0], [2, 2, 4], axis=2, outputs=3)
    centre, size = g.op("Add", g.op("Mul", centre, strides), points), g.op("Mul", g.op("Exp", size), strides)
    return [g.op("Concat", centre, size, rest, axis=2)]


def _distances(bins):
    """From the cell's centre, (56, 24), the sides are 1, 1, 1 and 2 strides away."""
    return [0.0] * 4 * bins, (20 * np.eye(bins)[[1, 1, 1, 2]]).ravel().tolist()


def yolov8_apart(g):
    return [g.head(stride, *part) for stride in STRIDES for part in (_distances(16), (NOTHING, FOUND))]


def yolov8_maps(g):
    heads = yolov8_apart(g)
    return [g.op("Concat", *level, axis=1) for level in (heads[:2], heads[2:])]


def _yolov8_corners(g, maps=None):
    table = g.op("Concat", *(g.op("Reshape", each, [1, 67, -1]) for each in maps or yolov8_maps(g)), axis=2)
    bins = g.op("Transpose", g.op("Reshape", g.part(table, 0, 64, 1), [1, 4, 16, -1]), perm=[0, 2, 1, 3])
    means = g.op("Conv", g.op("Softmax", bins, axis=1), np.arange(16.0).reshape(1, 16, 1, 1))
    points, strides = _points(0.5)
    sides = g.op("Mul", g.op("Reshape", means, [1, 4, -1]), strides.T.copy())
    near, far = (
        g.op("Sub", points.T.copy(), g.part(sides, 0, 2, 1)),
        g.op("Add", points.T.copy(), g.part(sides, 2, 4, 1)),
    )
    return near, far, g.op("Sigmoid", g.part(table, 64, 67, 1))


def yolov8(g, maps=None):
    near, far, scores = _yolov8_corners(g, maps)
    return [g.op("Concat", g.op("Mul", g.op("Add", near, far), 0.5), g.op("Sub", far, near), scores, axis=1)]


def yolov8_transposed(g):
    return [g.op("Transpose", yolov8(g)[0], perm=[0, 2, 1])]


def nanodet_maps(g):
    flat, found = _distances(8)
    return [g.head(stride, NOTHING + flat, FOUND + found) for stride in STRIDES]


def nanodet_apart(g):
    tables = [g.rows(each, 35) for each in nanodet_maps(g)]
    return [g.op("Sigmoid", g.part(each, 0, 3, 2)) for each in tables] + [g.part(each, 3, 35, 2) for each in tables]


def nanodet(g):
    table = g.op("Concat", *(g.rows(each, 35) for each in nanodet_maps(g)), axis=1)
    return [g.op("Concat", g.op("Sigmoid", g.part(table, 0, 3, 2)), g.part(table, 3, 35, 2), axis=2)]


def ssd_maps(g, variances=(0.1, 0.2), order=(0, 1, 2, 3)):
    """Its priors are the anchors, around each cell's centre."""
    offsets = np.take([0, 8 / 27 / variances[0], 0, math.log(48 / 27) / variances[1]], order).tolist()
    empty = [YES, *NOTHING]
    parts = ([0] * 12, [0] * 4 + offsets + [0] * 4), (empty * 3, [*empty, NO, *FOUND, *empty])
    return [g.head(stride, *part) for stride in STRIDES for part in parts]


def ssd_offsets(g):
    offsets, scores = (g.op("Concat", *(g.rows(each, 4) for each in maps), axis=1) for maps in _by_role(ssd_maps(g)))
    return [g.op("Softmax", scores), offsets]


def _by_role(maps):
    return maps[::2], maps[1::2]


def ssd(g, order=(0, 1, 2, 3)):
    scores, offsets = ssd_offsets(g)
    points, strides = (np.repeat(each, 3, axis=0) for each in _points(0.5))
    sizes = np.reshape(ANCHORS, (2, 3, 2))[(strides[:, 0] == 16).astype(int), np.arange(len(points)) % 3]
    centre = g.op("Add", g.op("Mul", g.part(offsets, 0, 2, 2), sizes * 0.1), points)
    half = g.op("Mul", g.op("Exp", g.op("Mul", g.part(offsets, 2, 4, 2), 0.2)), sizes / 2)
    corners = g.op("Concat", g.op("Sub", centre, half), g.op("Add", centre, half), axis=2)
    return [scores, g.op("Gather", g.op("Div", corners, np.float32([WIDTH, HEIGHT] * 2)), list(order), axis=2)]


def ssd_rows_first(g):
    return ssd(g, order=(1, 0, 3, 2))


def _queries(g, empty, found):
    shares = [56 / WIDTH, 32 / HEIGHT, 32 / WIDTH, 48 / HEIGHT]
    numbers = np.eye(4 + len(empty))
    queries = g.rows(g.head(16, [0, 0, -2, -2, *empty], [*map(logit, shares), *found]), len(numbers))
    return [
        g.op("MatMul", queries, numbers[:, 4:].copy()),
        g.op("Sigmoid", g.op("MatMul", queries, numbers[:, :4].copy())),
    ]


def detr(g):
    return _queries(g, [*NOTHING, YES], [*FOUND, NO])


def detr_with_sigmoids(g):
    return _queries(g, NOTHING, FOUND)


def rows_apart(g):
    near, far, scores = _yolov8_corners(g)
    corners = g.op("Transpose", g.op("Concat", near, far, axis=1), perm=[0, 2, 1])
    top, places = g.op("TopK", g.op("Reshape", g.op("Transpose", scores, perm=[0, 2, 1]), [1, -1]), [10], outputs=2)
    rows = g.op("Reshape", g.op("Div", places, CLASSES), [-1])
    return [g.op("Mod", places, CLASSES), g.op("Gather", corners, rows, axis=1), top]


def rows(g, order=(0, 1, 2, 3)):
    labels, boxes, scores = rows_apart(g)
    boxes = g.op("Gather", boxes, list(order), axis=2)
    columns = (g.op("Unsqueeze", each, [2]) for each in (scores, g.op("Cast", labels, to=1)))
    return [g.op("Concat", boxes, *columns, axis=2)]


def nms_on_all_rows(g):
    near, far, scores = _yolov8_corners(g)
    corners = g.op("Transpose", g.op("Concat", near, far, axis=1), perm=[0, 2, 1])
    kept = g.op("NonMaxSuppression", corners, scores, [7], [0.45], [0.3])
    return [g.op("Gather", corners, g.op("Gather", kept, 2, axis=1), axis=1), kept]


def nms_after_a_filter(g):
    """As PyTorch writes it: the best class of each row, a mask, and the boxes of each class moved apart."""
    table = g.op("Squeeze", yolov8_transposed(g)[0], [0])
    scores = g.part(table, 4, 7, 1)
    best, labels = g.op("ReduceMax", scores, axes=[1], keepdims=0), g.op("ArgMax", scores, axis=1)
    passing = g.op("Reshape", g.op("NonZero", g.op("Greater", best, 0.3)), [-1])
    boxes, best, labels = (g.op("Gather", each, passing) for each in (g.part(table, 0, 4, 1), best, labels))
    half = g.op("Mul", g.part(boxes, 2, 4, 1), 0.5)
    corners = g.op(
        "Concat", g.op("Sub", g.part(boxes, 0, 2, 1), half), g.op("Add", g.part(boxes, 0, 2, 1), half), axis=1
    )
    moved = g.op("Add", corners, g.op("Mul", g.op("Cast", labels, to=1), 1000.0))
    kept = g.op("NonMaxSuppression", g.op("Unsqueeze", moved, [0]), g.op("Unsqueeze", best, [0, 1]), [7], [0.45])
    return [g.op("Gather", corners, g.op("Gather", kept, 2, axis=1))]


def nms_across_classes(g):
    """The classes are looked up only after the NMS, whose own inputs know nothing of them."""
    table = yolov8_transposed(g)[0]
    boxes, scores = g.part(table, 0, 4, 2), g.part(table, 4, 7, 2)
    best = g.op("Unsqueeze", g.op("ReduceMax", scores, axes=[2], keepdims=0), [0])
    kept = g.op("Gather", g.op("NonMaxSuppression", boxes, best, [7], [0.45], [0.3], center_point_box=1), 2, axis=1)
    return [g.op("Gather", each, kept, axis=1) for each in (boxes, g.op("ArgMax", scores, axis=2))]


def write(folder, family):
    g = Net()
    return g.save(folder, family(g))


def settle(folder, family, outputs=(), **settings):
    """The head that is recognised, and the outputs for the picture."""
    model = make_static(write(folder, family), None, outputs).model
    run = partial(runtime.run, runtime.session(model))
    sample = run(picture())
    return recognise(model, [sample], TaskSettings(**settings), Probe(run, [picture()], [sample])), sample


def task(folder, family, **settings):
    return Detection(settle(folder, family, **settings)[0], Limits(), [])
