"""What TI's detection layer computes from a prototxt and the maps, box by box. It shares no code with edgeship.

Like TI's, it works in shares of the input's sides, and lists its boxes class by class.
"""

import json
import re
from collections import defaultdict

import numpy as np

KINDS = {"CODE_TYPE_YOLO_V5": 6, "CODE_TYPE_YOLO_X": 6, "CODE_TYPE_DIST2BBOX": 8, "CENTER_SIZE": 3}


def parse(words):
    """Every field is a list."""
    message = defaultdict(list)
    for word in words:
        if word == "}":
            break
        value = next(words)
        message[word.rstrip(":")].append(
            parse(words) if value == "{" else value if value.isupper() and value[0] != '"' else json.loads(value)
        )
    return message


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def around(centre, size):
    return np.concatenate([centre - size / 2, centre + size / 2])


def iou(a, b):
    shared = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


class Head:
    def __init__(self, kind, text):
        whole = parse(iter(re.findall(r"\S+", text)))
        (self.block,) = whole["tidl_yolo" if kind == 6 else "caffe_ssd"]
        (self.selection,) = self.block["detection_output_param"]
        self.kind, self.code, self.outputs = kind, self.selection["code_type"][0], self.block["output"]
        assert KINDS[self.code] == kind and len(self.outputs) == (3 if kind == 3 else 1)
        self.size = np.array(self.block["in_width"] + self.block["in_height"])
        self.classes = self.selection["num_classes"][0]
        self.maps = [level["input"][0] for level in self.block["yolo_param"]]
        self.maps += self.block["box_input"] + self.block["class_input"]

    def detect(self, maps):
        found = defaultdict(list)
        for box, label, score in self.yolo(maps) if self.kind == 6 else self.apart(maps):
            if label != self.selection["background_label_id"][0]:
                found[label].append([*box, score, label])
        (nms,), (most,), rows = self.selection["nms_param"], self.selection["keep_top_k"], []
        for label in sorted(found):
            kept = []
            for row in np.array(sorted(found[label], key=lambda row: -row[4])[: nms["top_k"][0]]):
                if all(iou(row[:4], other[:4]) <= nms["nms_threshold"][0] for other in kept):
                    kept.append(row)
            rows += kept
        best = sorted(sorted(range(len(rows)), key=lambda index: -rows[index][4])[:most])
        table = np.tile(np.float32([-1, -1, -1, -1, 0, -1]), (1, most, 1))
        for place, index in enumerate(best):
            table[0, place] = rows[index] * (1 if self.kind == 3 else [*self.size, *self.size, 1, 1])
        return [table[..., :4], table[..., 5].astype(np.int64), table[..., 4]] if self.kind == 3 else [table]

    def passing(self, scores):
        """Of scores [anchors, classes, height, width]: the anchor, the class, the cell and the score."""
        for anchor, label, y, x in np.argwhere(scores >= self.selection["confidence_threshold"][0]):
            yield anchor, label, np.array([x, y]), scores[anchor, label, y, x]

    def yolo(self, maps):
        for level in self.block["yolo_param"]:
            anchors = np.transpose([level["anchor_width"], level["anchor_height"]]) / self.size
            values = maps[level["input"][0]]
            grid, values = values.shape[:1:-1], values.reshape(len(anchors), 5 + self.classes, *values.shape[2:])
            for anchor, label, cell, score in self.passing(sigmoid(values[:, 5:]) * sigmoid(values[:, 4:5])):
                shift, size = values[anchor, :4, cell[1], cell[0]].reshape(2, 2)
                if self.code == "CODE_TYPE_YOLO_V5":
                    shift, size = 2 * sigmoid(shift) - 0.5, 4 * sigmoid(size) ** 2
                else:
                    size = np.exp(size)
                yield around((cell + shift) / grid, size * anchors[anchor]), label, score

    def apart(self, maps):
        for level, names in enumerate(zip(self.block["box_input"], self.block["class_input"])):
            boxes, logits = (maps[name][0] for name in names)
            logits = logits.reshape(-1, self.classes, *logits.shape[1:])
            scores = sigmoid(logits) if self.block["score_converter"] == ["SIGMOID"] else softmax(logits, 1)
            for anchor, label, cell, score in self.passing(scores):
                numbers = boxes[:, cell[1], cell[0]]
                if self.kind == 3:
                    box = self.from_prior(self.block["prior_box_param"][level], anchor, cell, numbers.reshape(-1, 4))
                else:
                    near, far = (softmax(numbers.reshape(4, 16), 1) @ np.arange(16)).reshape(2, 2)
                    box = np.concatenate([cell + 0.5 - near, cell + 0.5 + far]) / (boxes.shape[:0:-1] * 2)
                yield box, label, score

    def from_prior(self, prior, anchor, cell, offsets):
        assert prior["flip"] == [False]
        sizes = []
        for index, least in enumerate(prior["min_size"]):
            sizes.append([least] * 2)
            if prior["max_size"]:
                sizes.append([(least * int(prior["max_size"][index])) ** 0.5] * 2)
            sizes += [[least * ratio**0.5, least / ratio**0.5] for ratio in prior["aspect_ratio"]]
        assert len(sizes) == len(offsets)
        image, size = np.array(prior["img_w"] + prior["img_h"]), np.array(sizes[anchor])
        shift, growth = (offsets[anchor] * prior["variance"]).reshape(2, 2)
        centre = (cell + prior["offset"][0]) * (prior["step_w"] + prior["step_h"]) + shift * size
        return around(centre / image, size * np.exp(growth) / image)
