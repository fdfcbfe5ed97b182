"""From a picture to this bundle's answers. Needs Python 3.8 or later, NumPy, Pillow and what runner.py needs.

    predict = runpy.run_path("bundle/predict.py")["load"](Path("bundle"))
    answers = predict(PIL.Image.open("street.jpg"))

Outputs become answers in the bundle's decoder, a small model. Unless runner.py can run that, it needs ONNX Runtime.
"""

from __future__ import annotations

import json
import os
import runpy
from itertools import cycle
from pathlib import Path
from typing import Any, Callable, NamedTuple  # noqa: UP035

import numpy as np
from PIL import Image, ImageOps

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

UNSEEN = -1  # in a mask, what a crop left out


class Placement(NamedTuple):
    """Where a picture lies in the model's input. Each pair is (x, y) or (width, height)."""

    picture: tuple[int, int]
    model: tuple[int, int]
    scaled: tuple[int, int]
    offset: tuple[int, int]


def load(bundle: Path, min_score: float = 0.25) -> Callable[[Any], dict[str, Any]]:
    """A function from a Pillow picture, or an array of RGB bytes [height, width, 3], to its answers.

    They are `labels`, `boxes` that reach `min_score`, or a `mask`; and `outputs` for what has no such reading.
    Call it from one thread at a time. Its attribute `reset` makes a streaming model forget the pictures before.
    """
    manifest = json.loads((Path(bundle) / "manifest.json").read_bytes())
    runner = runpy.run_path(str(Path(bundle) / "runner.py"))
    infer = runner["load"](Path(bundle), manifest)
    [(name, recipe)] = [(name, recipe) for name, recipe in manifest["preprocess"].items() if recipe]
    [port] = [port for port in manifest["inputs"] if port["name"] == name]
    names, batch, decoder = manifest["classes"], manifest["task"]["batch"], manifest.get("decoder", {})
    decode = _decoder(Path(bundle), manifest, runner) if decoder else None
    first, *others = (head["outputs"] for head in manifest["task"]["heads"])
    decoded = {*first} if decoder and first not in others else set()  # scores that may be measurements are given too
    planes = planes_for(recipe)

    def named(index: int, score: float) -> dict[str, Any]:
        known = 0 <= index < len(names) and names[index]
        return {"class": int(index), "name": known or f"class {index}", "score": float(score)}

    def read(results: list[Any], placed: Placement) -> dict[str, Any]:
        if decoder["gives"] == "mask":
            return {"mask": _over_picture(results[0].astype(np.int32), placed)}
        if decoder["gives"] == "labels":
            return {"labels": [named(index, score) for score, index in zip(*results)]}
        corners, scores, classes = results
        kept = (scores >= min_score) & np.isfinite(corners).all(axis=1)
        found = zip(_in_picture(corners[kept], placed).tolist(), classes[kept], scores[kept])
        return {"boxes": [{**named(index, score), "box": box} for box, index, score in found]}

    def predict(picture: Any) -> dict[str, Any]:
        picture = upright(picture)
        placed = place(picture.size, recipe)
        frame = preprocess(picture, placed, recipe, planes).astype(port["dtype"], order="C", copy=False)
        outputs = infer({name: (frame if batch == 1 else np.stack([frame] * batch)).reshape(port["shape"])})
        if all(values.shape[:1] == (batch,) for values in outputs.values()):
            outputs = {key: values[:1] for key, values in outputs.items()}
        answers = read(decode(outputs), placed) if decode else {}
        unread = {key: np.array(values) for key, values in outputs.items() if key not in decoded}
        return {**answers, "outputs": unread} if unread else answers

    vars(predict)["reset"] = infer.reset if "state" in manifest else lambda: None
    return predict


def upright(picture: Any) -> Image.Image:
    """In 8-bit RGB, and turned as its EXIF data say."""
    if isinstance(picture, np.ndarray):
        if picture.dtype not in (np.uint8, np.uint16) or picture.shape[2:] not in ((), (3,), (4,)):
            raise ValueError(f"A picture is RGB bytes [height, width, 3], not {picture.dtype} {list(picture.shape)}")
        picture = Image.fromarray(picture)
    if picture.getexif():
        picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I"):  # Pillow would cut 16-bit grey off at 255
        picture = Image.fromarray(np.rint(np.asarray(picture).clip(0, 65535) / 257).astype(np.uint8))
    return picture if picture.mode == "RGB" else picture.convert("RGBA").convert("RGB")


def place(picture: tuple[int, int], recipe: dict[str, Any]) -> Placement:
    model = (recipe["width"], recipe["height"])
    ratios = (model[0] / picture[0], model[1] / picture[1])
    if recipe["resize"] == "crop":
        width, height = (round(side * max(ratios) / recipe["crop_fraction"]) for side in picture)
        return Placement(picture, model, (width, height), (-((width - model[0]) // 2), -((height - model[1]) // 2)))
    if recipe["resize"] == "letterbox":
        width, height = (max(1, round(side * min(ratios))) for side in picture)
        centred = ((model[0] - width) // 2, (model[1] - height) // 2)
        return Placement(picture, model, (width, height), centred if recipe["pad_at"] == "centre" else (0, 0))
    if recipe["resize"] is None and picture != model:
        raise ValueError(f"The picture is {picture[0]}x{picture[1]}, and the model takes {model[0]}x{model[1]}")
    return Placement(picture, model, model, (0, 0))


def planes_for(recipe: dict[str, Any]) -> np.ndarray:
    """Room for one frame. It is used again for each, as fresh memory would cost more than the arithmetic."""
    shape = (1 if recipe["channels"] == "grey" else 3, recipe["height"], recipe["width"])
    return np.empty(shape, np.uint8 if recipe["folded"] else np.float32)


def preprocess(picture: Image.Image, placed: Placement, recipe: dict[str, Any], planes: np.ndarray) -> np.ndarray:
    """Fills `planes` with one frame's values, and returns them in the input's layout, without a batch axis."""
    method = getattr(Image, recipe["interpolation"].upper())
    if recipe["resize"] == "crop":
        left, top, right, bottom = _in_picture(np.array([0, 0, *placed.model]), placed).tolist()
        fitted = picture.resize(placed.model, method, box=(left, top, right, bottom))
    else:
        fitted = Image.new("RGB", placed.model, (recipe["pad_value"],) * 3)
        fitted.paste(picture.resize(placed.scaled, method), placed.offset)
    if recipe["channels"] == "grey":
        fitted = fitted.convert("L")
    bands = fitted.getbands()[:: -1 if recipe["channels"] == "bgr" else 1]
    for plane, band, mean, scale in zip(planes, bands, cycle(recipe["mean"]), cycle(recipe["scale"])):
        plane[:] = np.frombuffer(fitted.tobytes("raw", band), np.uint8).reshape(plane.shape)
        if mean and not recipe["folded"]:
            plane -= np.float32(mean)
        if scale != 1 and not recipe["folded"]:
            plane *= np.float32(scale)
    return planes if recipe["layout"] == "nchw" else planes.transpose(1, 2, 0)


def _decoder(bundle: Path, manifest: dict[str, Any], runner: dict[str, Any]) -> Callable[[dict[str, Any]], list[Any]]:
    """A function from the model's outputs to the decoder's."""
    reads = manifest["decoder"]["reads"].items()
    native = runner["load_decoder"](bundle, manifest) if "load_decoder" in runner else None
    run = native or _on_onnxruntime(bundle / manifest["decoder"]["file"])
    return lambda outputs: run([np.asarray(outputs[name], np.float32).reshape(shape) for name, shape in reads])


def _on_onnxruntime(file: Path) -> Callable[[list[Any]], list[Any]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(file), options, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    return lambda arrays: session.run(None, dict(zip(names, arrays)))


def _in_picture(corners: np.ndarray, placed: Placement) -> np.ndarray:
    picture, _, scaled, offset = np.array([pair * 2 for pair in placed])
    return ((corners - offset) * picture / scaled).clip(0, picture)


def _over_picture(mask: np.ndarray, placed: Placement) -> np.ndarray:
    """The class at the centre of each of the picture's pixels."""
    places = []
    for side, model, scaled, offset, count in zip(*placed, mask.shape[::-1]):
        share = ((np.arange(side) + 0.5) * scaled / side + offset) / model
        places.append(np.floor(share * count).astype(int).clip(-1, count) + 1)
    columns, rows = places
    return np.pad(mask, 1, constant_values=UNSEEN)[np.ix_(rows, columns)]
