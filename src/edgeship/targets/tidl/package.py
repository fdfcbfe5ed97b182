"""The files that make a bundle a model-zoo package, which TI's board apps load."""

from pathlib import Path
from typing import Any

import onnx_ir as ir
import yaml

from edgeship.frames.settings import picture_layouts
from edgeship.graph.ir.nodes import shape
from edgeship.results.frames import InputPreprocessing
from edgeship.targets.tidl.apps import AppAnswers

MODEL = "model/model.onnx"
MOST_LABELS = 1000  # that TI's OpenVX apps have room for


def write(
    bundle: Path,
    graph: ir.Graph,
    recipe: InputPreprocessing | None,
    soc: str,
    answers: AppAnswers,
    class_names: list[str],
) -> None:
    """Writes param.yaml and dataset.yaml. `recipe` is the first input's, as TI's apps feed no other."""
    preprocess = _preprocess(shape(graph.inputs[0]), recipe)
    arithmetic = recipe if recipe and not recipe["folded"] else None
    session = {
        "session_name": "onnxrt",
        "target_device": soc.upper(),
        "model_folder": "model",
        "model_path": MODEL,
        "artifacts_folder": "artifacts",
        "input_data_layout": preprocess["data_layout"],
        "input_optimization": bool(recipe and recipe["folded"]),
        "input_mean": arithmetic["mean"] if arithmetic else None,
        "input_scale": arithmetic["scale"] if arithmetic else None,
        "input_details": list(map(_details, graph.inputs)),
        "output_details": list(map(_details, graph.outputs)),
    }
    class_names = class_names or [f"class {index}" for index in range(answers.classes)]
    parameters = {
        "task_type": answers.task_type,
        "preprocess": preprocess,
        "session": session,
        "postprocess": answers.postprocess,
        "metric": {"label_offset_pred": _label_offset(answers, class_names)},
    }
    categories = [{"id": index, "name": name} for index, name in enumerate(class_names)]
    dataset = {"info": {"description": "The model's classes, in the order of its output"}, "categories": categories}
    for name, content in (("param.yaml", parameters), ("dataset.yaml", dataset)):
        (bundle / name).write_bytes(yaml.safe_dump(content, sort_keys=False, default_flow_style=None).encode())


def _label_offset(answers: AppAnswers, class_names: list[str]) -> int | dict[int, int]:
    """What leads from a label of the model to its id in dataset.yaml."""
    names_the_background = len(class_names) > answers.classes
    first_named = 0 if names_the_background else answers.first_label
    if answers.task_type != "detection":
        return -first_named
    # For a detector, TI's OpenVX apps read unset memory unless this is a table, and the Python app needs every label.
    end = answers.first_label + answers.classes if answers.classes else MOST_LABELS
    return {label: label - first_named for label in range(first_named, end)}


def _preprocess(sizes: tuple[int, ...], recipe: InputPreprocessing | None) -> dict[str, Any]:
    if recipe is None:
        layout, height, width = _guessed_picture(sizes)
    else:
        layout, height, width = recipe["layout"], recipe["height"], recipe["width"]
    size = [height, width]
    keys: dict[str, Any] = {
        "resize": list(size),
        "crop": size,
        "data_layout": layout.upper(),
        "reverse_channels": recipe is not None and recipe["channels"] == "bgr",
    }
    if recipe is None:
        return keys
    if recipe["resize"] == "crop":
        grown = [round(side / recipe["crop_fraction"]) for side in size]
        keys["resize"] = grown[0] if grown[0] == grown[1] else grown  # one number is the short side
    elif recipe["resize"] == "letterbox":
        keys["resize_with_pad"] = [True, "corner"] if recipe["pad_at"] == "corner" else True
        keys["pad_color"] = [recipe["pad_value"]] * 3
    return keys


def _guessed_picture(sizes: tuple[int, ...]) -> tuple[str, int, int]:
    """The layout, height and width of an input that was fed tensors. TI's apps want them even if it is no picture."""
    for layout, (_, height, width) in picture_layouts(list(sizes)).items():
        return layout, height, width
    height, width = (1, 1, *sizes)[-2:]
    return "nchw", height, width


def _details(value: ir.Value) -> dict[str, Any]:
    assert value.dtype is not None
    return {"name": value.name, "shape": list(shape(value)), "type": f"tensor({value.dtype.name.lower()})"}
