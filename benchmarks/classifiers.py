"""The split of 1,000 ImageNet pictures behind every accuracy figure, and the counting of flips.

64 pictures calibrate and the other 936 are scored. A flip is a picture whose top-1 answer is not the float model's.
"""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from edgeship.graph.runtime import session

CALIBRATION = list(range(7, 1000, 15))[:64]
EVALUATION = [index for index in range(1000) if index not in CALIBRATION]
SIDE = 224
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)

Classifier = Callable[[np.ndarray], np.ndarray]


def tensors(pictures: Path, indices: Iterable[int]) -> np.ndarray:
    """The centre of each picture, normalised, as N x 3 x 224 x 224. A picture's index is also its class."""
    files = sorted(pictures.glob("*.jpg"))
    return np.stack([_centre(files[index]) for index in indices])


def _centre(file: Path) -> np.ndarray:
    with Image.open(file) as picture:
        left, top = (picture.width - SIDE) // 2, (picture.height - SIDE) // 2
        pixels = np.asarray(picture.convert("RGB").crop((left, top, left + SIDE, top + SIDE)), np.float32)
    return np.ascontiguousarray(((pixels / 255 - MEAN) / DEVIATION).transpose(2, 0, 1))


def onnx_classifier(model: Path, stock: bool = True) -> Classifier:
    runner = session(model, optimise=True, stock=stock)
    return lambda tensor: runner.run(None, {runner.get_inputs()[0].name: tensor})[0]


def answers(classifier: Classifier, frames: np.ndarray) -> np.ndarray:
    return np.array([classifier(frame[None]).argmax() for frame in frames])


def flips(expected: np.ndarray, got: np.ndarray) -> float:
    """In per cent."""
    return 100 * float(np.mean(expected != got))


def top1(got: np.ndarray) -> float:
    """In per cent, for answers to the first of the EVALUATION pictures."""
    return 100 * float(np.mean(got == EVALUATION[: len(got)]))
