"""The text that describes a detector's head to TI's compiler."""

from collections.abc import Iterator, Mapping, Sequence

from edgeship.results.detector import Layout, Level
from edgeship.targets.tidl.head.layer import FAMILIES, score_columns
from edgeship.targets.tidl.head.priors import priors_of
from edgeship.tasks.detection.decoder import MAX_CANDIDATES, MAX_DETECTIONS

Message = Mapping[str, object]  # a list is a repeated field, and a string is written as it is
TOP_K = MAX_CANDIDATES // 10  # of one class, into NMS


def prototxt(layout: Layout, maps: Mapping[str, str], outputs: Sequence[str]) -> str:
    """`maps` gives the name that each of the layout's tensors has in the file that TI's compiler reads."""
    name = layout["format"]
    boxes, scores = ([f'"{maps[part["output"]]}"' for part in layout[role]] for role in ("boxes", "scores"))
    head: dict[str, object] = {"name": f'"{name}"', "in_width": layout["size"][0], "in_height": layout["size"][1]}
    if layout["objectness"]:
        head["yolo_param"] = list(map(_yolo_level, boxes, layout["levels"]))
    else:
        head |= {"box_input": boxes, "class_input": scores, "score_converter": layout["activation"].upper()}
        if name == "ssd":
            head["prior_box_param"] = [_prior_box(level, layout) for level in layout["levels"]]
        else:
            head["head_param"] = [{"input": tensor} for tensor in (*scores, *boxes)]
    head |= {"detection_output_param": _selection(layout), "output": [f'"{output}"' for output in outputs]}
    return "".join(_lines({"name": f'"{name}"', "tidl_yolo" if layout["objectness"] else "caffe_ssd": head}))


def _yolo_level(tensor: str, level: Level) -> Message:
    widths, heights = zip(*level["anchors"] or [level["stride"]])
    return {"input": tensor, "anchor_width": list(widths), "anchor_height": list(heights)}


def _prior_box(level: Level, layout: Layout) -> Message:
    priors, (centre, size) = priors_of(level["anchors"]), layout["variances"]
    assert priors is not None
    return {
        "min_size": priors.min_sizes,
        "max_size": priors.max_sizes,
        "aspect_ratio": priors.ratios,
        "flip": "false",
        "variance": [centre, centre, size, size],
        "img_w": layout["size"][0],
        "img_h": layout["size"][1],
        "step_w": level["stride"][0],
        "step_h": level["stride"][1],
        "offset": layout["grid_offset"],
    }


def _selection(layout: Layout) -> Message:
    nms, classes = layout["nms"], score_columns(layout)
    assert nms is not None
    return {
        "num_classes": classes,
        "share_location": "true",
        "background_label_id": {None: -1, "first": 0, "last": classes - 1}[layout["background"]],
        "nms_param": {"nms_threshold": nms["iou"], "top_k": TOP_K},
        "code_type": FAMILIES[layout["format"]].code_type,
        "keep_top_k": MAX_DETECTIONS,
        "confidence_threshold": nms["min_score"],
    }


def _lines(message: Message, indent: str = "") -> Iterator[str]:
    for key, values in message.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, Mapping):
                yield f"{indent}{key} {{\n{''.join(_lines(value, indent + '  '))}{indent}}}\n"
            else:
                yield f"{indent}{key}: {value:.7g}\n" if isinstance(value, float) else f"{indent}{key}: {value}\n"
