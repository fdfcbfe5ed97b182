"""`edgeship predict`: the answers of the bundle in `out`, from the same predict.py that a board runs."""

import runpy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np
from PIL import Image

from edgeship.cli.output import report
from edgeship.devices.bundle import BundleFolder
from edgeship.errors import UserError
from edgeship.flows.project import Project
from edgeship.frames import pictures, video
from edgeship.frames.files import SUFFIXES
from edgeship.logs import printable
from edgeship.results.bundle import PREDICT
from edgeship.tasks.detection.boxes import Detections
from edgeship.tasks.detection.drawing import draw_boxes
from edgeship.tasks.drawing import PALETTE

FOLDER = "predictions"
MOST_VALUES = 64  # of an output that is printed; larger ones are saved
MASK_OPACITY = 0.55
Predictor = Callable[[Image.Image], dict[str, Any]]


class Prediction(TypedDict):
    file: str
    frame: int | None  # of a video
    labels: NotRequired[list[dict[str, Any]]]
    boxes: NotRequired[list[dict[str, Any]]]
    mask: NotRequired[str]  # the path of an .npy file
    outputs: NotRequired[dict[str, object]]  # each one's values, or the path of an .npy file
    drawing: NotRequired[str]


def predict(overrides: list[str], as_json: bool) -> int:
    files = [Path(word) for word in overrides if "=" not in word or Path(word).is_file()]
    if not files:
        raise UserError("No picture or video is given", "Use edgeship predict FILE... [key=value ...].")
    if missing := [file for file in files if not file.is_file()]:
        raise UserError(f"{missing[0]} is no file", "Give pictures or videos, such as photos/*.jpg.")
    settings = [word for word in overrides if Path(word) not in files]
    out = Path(Project(Path.cwd()).composer.compose(settings).out)
    model = _predictor(out / "bundle")
    results = []
    for file, name in zip(files, _distinct_names(files)):
        vars(model)["reset"]()
        for frame, picture in _pictures(file):
            try:
                answers = model(picture)
            except ValueError as error:
                raise UserError(f"{file}: {error}", "Build the model with preprocess.resize set.") from error
            stem = out / FOLDER / name if frame is None else out / FOLDER / name / f"{frame:06}"
            results.append(_saved(Prediction(file=str(file), frame=frame), answers, picture, stem))
    lines = list(map(_text, results))
    if any("drawing" in result for result in results):
        lines.append(f"Drawn in {out / FOLDER}")
    report(results, printable("\n".join(lines)), as_json)
    return 0


def _predictor(folder: Path) -> Predictor:
    if not folder.is_dir():
        raise UserError(f"There is no {folder}", "Use `edgeship run` first. For a product, add out=out/BOARD/MODEL.")
    bundle = BundleFolder(folder)
    bundle.check_hashes()
    if PREDICT not in bundle.manifest["files"]:
        remedy = "Build a model with one input from pictures; for tensors, use the bundle's runner.py."
        raise UserError(f"{folder} does not say how to prepare a picture", remedy)
    if problems := runpy.run_path(str(folder / "runner.py"))["problems"](bundle.manifest):
        cause = f"The bundle does not run on this machine: {'; '.join(problems)}"
        raise UserError(cause, f"On the board, use its {PREDICT}.")
    return runpy.run_path(str(folder / PREDICT))["load"](folder)


def _distinct_names(files: list[Path]) -> list[str]:
    names = [file.name for file in files]
    return names if len(set(names)) == len(names) else [f"{place}-{name}" for place, name in enumerate(names)]


def _pictures(file: Path) -> Iterator[tuple[int | None, Image.Image]]:
    if file.suffix[1:].lower() in SUFFIXES["video"].split():
        yield from enumerate(video.pictures(file, list(range(video.length(file)))))
    else:
        yield None, pictures.decode(file)


def _saved(result: Prediction, answers: dict[str, Any], picture: Image.Image, stem: Path) -> Prediction:
    """The result with its answers. What is too large to print goes into files whose names begin with `stem`."""

    def file(ending: str) -> str:
        stem.parent.mkdir(parents=True, exist_ok=True)
        return f"{stem}.{ending}"

    drawing = None
    if "labels" in answers:
        result["labels"] = answers["labels"]
        drawing = _with_boxes(picture, [label | {"box": [0, 0, *picture.size]} for label in answers["labels"][:1]])
    if "boxes" in answers:
        result["boxes"] = answers["boxes"]
        drawing = _with_boxes(picture, answers["boxes"])
    if "mask" in answers:
        result["mask"] = file("mask.npy")
        np.save(result["mask"], answers["mask"])
        drawing = Image.blend(picture, Image.fromarray(PALETTE[answers["mask"] % len(PALETTE)]), MASK_OPACITY)
    for position, (name, values) in enumerate(answers.get("outputs", {}).items()):
        is_short = values.size <= MOST_VALUES and np.isfinite(values).all()
        if not is_short:
            np.save(file(f"output_{position}.npy"), values)
        result.setdefault("outputs", {})[name] = values.tolist() if is_short else file(f"output_{position}.npy")
    if drawing:
        result["drawing"] = file("jpg")
        drawing.save(result["drawing"], quality=90)
    return result


def _with_boxes(picture: Image.Image, boxes: list[dict[str, Any]]) -> Image.Image:
    corners, scores, classes = (np.array([box[key] for box in boxes]) for key in ("box", "score", "class"))
    names = {box["class"]: box["name"] for box in boxes}
    return draw_boxes(picture, Detections(corners.reshape(-1, 4), scores, classes), names.__getitem__)


def _text(result: Prediction) -> str:
    parts = [f"{label['name']} {label['score']:.2f}" for label in result.get("labels", [])]
    parts += [f"{box['name']} {box['score']:.2f} at {list(map(round, box['box']))}" for box in result.get("boxes", [])]
    parts += [f"{name} = {values}" for name, values in result.get("outputs", {}).items()]
    if "mask" in result:
        parts.append(f"a mask in {result['mask']}")
    place = result["file"] if result["frame"] is None else f"{result['file']}, frame {result['frame']}"
    return f"{place}: {', '.join(parts) or 'nothing found'}"
