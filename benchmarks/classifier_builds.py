"""Builds of classifiers and segmenters, for gate_threshold.py.

One segmenter is MediaPipe's for selfies, scored on COCO's people. The others are a classifier's backbone with a linear
head, fitted here to the commonest classes of COCO's masks.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper
from PIL import Image

from edgeship.frames.truth import IGNORED, Truth
from edgeship.frontends.onnx.shapes import make_static
from edgeship.tasks.base import Label
from edgeship.tasks.catalogue import task_for
from edgeship.tasks.settings import Limits, TaskSettings
from edgeship.tasks.settling import SAMPLES, settle
from gate_builds import QUANTISED, WEIGHTS_ONLY, Build, Builder, run
from measure import timed

BUILDS = [name for name in QUANTISED if name.startswith(("fast", "minmax"))]
SEGMENTER_BUILDS = [*BUILDS, "solved, per channel", *WEIGHTS_ONLY]  # few of the others are good
SIDE, GRID, SEGMENTS, SCORED = 224, 7, 8, 600
SMALLER = {"efficientnet_b0": 128, "resnet18": 128}  # a third of the time, and more close calls
SELFIE_SIDE, SELFIE_STEP, PERSON = 256, 4, 1
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def classifier_builds(backbone: Path, pictures: Path, keep: Path) -> Iterator[Build]:
    files = sorted(pictures.glob("*.jpg"))
    order = np.random.default_rng(0).permutation(len(files))
    side, file = SMALLER.get(backbone.stem, SIDE), keep / backbone.name
    if not file.exists():
        ir.save(make_static(backbone, [1, 3, side, side]).model, file)
    builder = Builder(
        backbone.stem,
        file,
        lambda: [_centre(files[index], side) for index in order[-32:]],
        lambda: (_centre(files[index], side) for index in order[:SCORED]),
        keep,
    )
    return _builds(builder, BUILDS, "classification", order[:SCORED])


def segmenter_builds(backbone: Path, coco: Path, keep: Path) -> Iterator[Build]:
    def frames(part: str) -> list[np.ndarray]:
        return list(map(_tensor, _masked(coco, part, SIDE)))

    known = _masks(coco, "train2017", GRID)
    class_of = np.full(256, IGNORED)
    class_of[np.argsort(-np.bincount(known[known > 0]))[:SEGMENTS]] = range(SEGMENTS)
    file = keep / f"{backbone.stem}_segmenter.onnx"
    if not file.exists():
        onnx.save(_segmenter(backbone, frames("train2017"), class_of[known], keep), file)
    builder = Builder(file.stem, file, lambda: frames("train2017")[::6], lambda: frames("val2017"), keep)
    return _builds(builder, SEGMENTER_BUILDS, "segmentation", class_of[_masks(coco, "val2017", GRID)])


def selfie_builds(model: Path, coco: Path, keep: Path) -> Iterator[Build]:
    def frames(part: str) -> list[np.ndarray]:
        return [np.float32(each)[None] / 255 for each in _masked(coco, part, SELFIE_SIDE)]

    def sampled(outputs: dict[str, np.ndarray]) -> np.ndarray:
        """As two classes, at the places where the labels are sampled."""
        person = next(iter(outputs.values()))[:, SELFIE_STEP // 2 :: SELFIE_STEP, SELFIE_STEP // 2 :: SELFIE_STEP, 0]
        return np.stack([1 - person, person], 1)

    file = keep / f"{model.stem}.onnx"
    if not file.exists():
        np.save(keep / "frames.npy", np.concatenate(frames("train2017")[:4]))
        timed("edgeship", "run", f"model.path='{model}'", "frames.path=frames.npy", "flow.until=import", folder=keep)
        onnx.save(onnx.load(keep / "out" / "float.onnx"), file)
    builder = Builder(file.stem, file, lambda: frames("train2017")[::6], lambda: frames("val2017"), keep, sampled)
    people = _masks(coco, "val2017", SELFIE_SIDE // SELFIE_STEP) == PERSON
    return _builds(builder, SEGMENTER_BUILDS, "segmentation", people.astype(np.int64))


def _builds(builder: Builder, names: Sequence[str], kind: str, truth: np.ndarray) -> Iterator[Build]:
    expected = builder.answers("float")
    head = settle([{"y": frame} for frame in expected[:SAMPLES]], None, TaskSettings(kind))["heads"][0]
    task = task_for(head, Limits(), [])
    labels = [Label(Truth(mask=each) if each.ndim else Truth(classes=(int(each),))) for each in truth]
    for name in names:
        actual = builder.answers(name)
        exact, ours = (np.concatenate(outputs).argmax(1) for outputs in (expected, actual))
        answers = ([task.decode({"y": frame}) for frame in outputs] for outputs in (expected, actual))
        lost = 1 - _metric(ours, truth) / _metric(exact, truth)
        yield Build(builder.name, name, task, *answers, labels, lost, float(np.mean(exact != ours)))


def _metric(answers: np.ndarray, labels: np.ndarray) -> float:
    """Top-1 or mIoU, by none of the gate's code."""
    if labels.ndim == 1:
        return float(np.mean(answers == labels))
    answers, labels = answers[labels != IGNORED], labels[labels != IGNORED]
    pairs = [(answers == each, labels == each) for each in np.unique(labels)]
    return float(np.mean([(found & true).sum() / (found | true).sum() for found, true in pairs]))


def _tensor(picture: Image.Image) -> np.ndarray:
    return np.ascontiguousarray(((np.float32(picture.convert("RGB")) / 255 - MEAN) / STD).transpose(2, 0, 1)[None])


def _centre(file: Path, side: int) -> np.ndarray:
    picture = Image.open(file)
    left, top = (picture.width - SIDE) // 2, (picture.height - SIDE) // 2
    return _tensor(picture.crop((left, top, left + SIDE, top + SIDE)).resize((side, side), Image.BILINEAR))


def _masked(coco: Path, part: str, side: int) -> Iterator[Image.Image]:
    """The pictures that have masks, each also mirrored."""
    for file in sorted((coco / "masks" / part).glob("*.png")):
        picture = Image.open(coco / "images" / part / f"{file.stem}.jpg").convert("RGB")
        picture = picture.resize((side, side), Image.BILINEAR)
        yield from (picture, picture.transpose(Image.FLIP_LEFT_RIGHT))


def _masks(coco: Path, part: str, side: int) -> np.ndarray:
    masks = []
    for file in sorted((coco / "masks" / part).glob("*.png")):
        mask = np.array(Image.open(file).resize((side, side), Image.NEAREST), np.int64)
        masks += [mask, mask[:, ::-1]]
    return np.stack(masks)


def _segmenter(classifier: Path, frames: list[np.ndarray], masks: np.ndarray, keep: Path) -> onnx.ModelProto:
    """Fits the head by ridge regression."""
    model, file = onnx.load(classifier), keep / "backbone.onnx"
    features = [node for node in model.graph.node if node.op_type == "GlobalAveragePool"][-1].input[0]
    onnx.utils.extract_model(str(classifier), str(file), [model.graph.input[0].name], [features])
    maps = np.concatenate([outputs[features] for outputs in run(file, frames)])
    rows = np.moveaxis(maps, 1, -1)[masks != IGNORED].astype(np.float64)
    wanted = 8 * np.eye(SEGMENTS)[masks[masks != IGNORED]] - 1
    centred = rows - rows.mean(0)
    gram = centred.T @ centred
    weights = np.linalg.solve(gram + np.eye(len(gram)) * 2 * np.trace(gram) / len(gram), centred.T @ wanted)
    bias = wanted.mean(0) - rows.mean(0) @ weights
    model = onnx.load(file)
    for name, values in ("head_weights", weights.T[..., None, None]), ("head_bias", bias):
        model.graph.initializer.append(numpy_helper.from_array(np.float32(values), name))
    model.graph.node.append(helper.make_node("Conv", [features, "head_weights", "head_bias"], ["mask"]))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("mask", 1, [1, SEGMENTS, GRID, GRID]))
    return model
