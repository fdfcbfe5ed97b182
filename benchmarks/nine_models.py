"""The nine models that go through every NPU's compiler: their frames, their builds and their scores."""

import argparse
import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

import classifiers
from edgeship.flows.local import in_process
from edgeship.flows.project import Project
from edgeship.frames import pictures
from edgeship.frames.settings import Preprocess
from edgeship.pipeline.run import Run, walk
from measure import arguments

KEPT = Path.home() / ".cache" / "edgeship-benchmarks" / "npus"
CLASSIFIERS = ("mobilenetv2", "resnet18", "resnet50", "mobilenetv3_small", "efficientnet_b0", "deit_tiny")
DETECTORS = {
    "yolox_nano": (416, Preprocess(resize="letterbox", pad_value=114, channels="bgr", divisor=1, pad_at="corner")),
    "yolov5n": (640, Preprocess(resize="letterbox", pad_value=114, channels="rgb", divisor=255)),
}
STEREO = "stereo_like"
MODELS = (*CLASSIFIERS, *DETECTORS, STEREO)
FEW = 16  # calibration frames, for the models that are not classifiers


@dataclass
class Subject:
    """One of the models. Each has one input and one output."""

    name: str
    models: Path
    pictures: Path
    coco: Path
    kept: Path

    @property
    def file(self) -> Path:
        return (self.models / f"{self.name}.onnx").resolve()

    @cached_property
    def folder(self) -> Path:
        """A project of its own, whose store keeps each stage's result until the code or the settings change."""
        (self.kept / self.name).mkdir(parents=True, exist_ok=True)
        return (self.kept / self.name).resolve()

    @cached_property
    def calibration(self) -> Path:
        file = self.folder / "calibration.npy"
        if not file.exists():
            indices = classifiers.CALIBRATION if self.name in CLASSIFIERS else classifiers.CALIBRATION[:FEW]
            np.save(self.folder / "unfinished.npy", self._frames(indices, "train2017"))
            (self.folder / "unfinished.npy").rename(file)
        return file

    def scored(self, count: int) -> np.ndarray:
        """The start of one fixed shuffle, so that a longer run goes on from a shorter one."""
        shuffled = np.random.default_rng(0).permutation(classifiers.EVALUATION)
        return self._frames(list(shuffled[:count]), "val2017")

    def _frames(self, indices: list[int], coco_split: str) -> np.ndarray:
        if self.name in CLASSIFIERS:
            return classifiers.tensors(self.pictures, indices)
        if self.name == STEREO:  # its weights are random, so a picture means no more to it than noise
            return np.stack([np.random.default_rng(index).normal(size=(6, 128, 192)) for index in indices]).astype("f4")
        side, preprocess = DETECTORS[self.name]
        files = sorted((self.coco / "images" / coco_split).glob("*.jpg"))[: len(indices)]
        recipe = preprocess.recipe("images", [1, 3, side, side])
        fitted = [pictures.fit(pictures.decode(file), recipe, file.name) for file in files]
        return np.stack([pictures.normalise(picture, recipe) for picture in fitted])

    def outputs(self, cell: str, count: int, run: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """What `run` gives for the first scored frames. They are kept under the cell's name, and never run again."""
        file = self.folder / f"{cell}.npy"
        known = list(np.load(file)) if file.exists() else []
        if len(known) < count:
            known += list(run(self.scored(count)[len(known) :]))
            np.save(self.folder / "unfinished.npy", known)
            (self.folder / "unfinished.npy").rename(file)
        return np.stack(known[:count])

    def built(self, until: str, *overrides: str) -> Run:
        """The product's own stages, up to the one named, with no 16-bit layers but in a detector's decoding."""
        count = len(np.load(self.calibration, mmap_mode="r"))
        np.save(self.folder / "heldout.npy", self.scored(2))
        settings = [f"model.path={self.file}", "frames.path=calibration.npy", f"frames.count={count}"]
        settings += ["evaluate.frames=heldout.npy", "quantize.mixed=false", "device=none", *overrides]
        with contextlib.chdir(self.folder):
            project = Project(self.folder)
            run = project.start(settings)
            assert isinstance(run, Run)
            run.plan = run.plan[: [stage.name for stage in run.plan].index(until) + 1]
            walk([run], in_process(project.store))
        if run.error:
            raise SystemExit(f"{self.name} with {' '.join(overrides)}: {run.trace or run.error}")
        return run

    def sqnr_db(self, expected: np.ndarray, got: np.ndarray) -> float:
        """Of a detector, that of its boxes or of its scores, whichever is lower, as the boxes dwarf the scores."""
        parts = (np.s_[..., :4], np.s_[..., 4:]) if self.name in DETECTORS else (np.s_[...],)
        error = got.reshape(expected.shape) - expected
        return min(float(10 * np.log10(np.sum(expected[part] ** 2) / np.sum(error[part] ** 2))) for part in parts)

    def score(self, expected: np.ndarray, got: np.ndarray) -> str:
        """A classifier's SQNR is followed by the number of its top-1 answers that change."""
        decibels = f"{self.sqnr_db(expected, got):.1f}"
        if self.name not in CLASSIFIERS:
            return decibels
        return f"{decibels} ({np.sum(expected.argmax(-1) != got.reshape(expected.shape).argmax(-1))})"


def subjects_arguments(description: str | None) -> argparse.ArgumentParser:
    parser = arguments(description)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS, help="the models to measure")
    parser.add_argument("--kept", type=Path, default=KEPT, help="the folder that keeps results between runs")
    return parser


def subjects(given: argparse.Namespace) -> list[Subject]:
    return [Subject(name, given.models, given.pictures, given.coco, given.kept) for name in given.only]
