"""Frames as the stages hand them on: a folder with one .npy for each model input, read a frame at a time."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np

from edgeship.frames.closed_loop import Model, steps
from edgeship.frames.geometry import Geometry
from edgeship.frames.truth import Boxes, Truth
from edgeship.results.frames import LabelKind, StateInput
from edgeship.results.record import RecordFile

Feed = dict[str, np.ndarray]  # a model's inputs or its outputs, by name


class StoredGeometry(TypedDict):
    picture: list[int]
    model: list[int]
    scale: list[float]
    offset: list[float]


class FrameIndex(TypedDict):
    format: int
    inputs: list[str]
    names: list[str]  # of the first frame in each feed
    batch: NotRequired[int]
    samples: NotRequired[list[str]]  # the name of every frame, without the repeats that fill the last feed
    labels: list[int] | None  # the class of each of `samples`, if the kind is "class"
    label_kind: NotRequired[LabelKind | None]
    judged_by: NotRequired[LabelKind]  # of a calibration set: the kind of the held-out frames' labels
    category_ids: NotRequired[list[int]]
    geometry: NotRequired[list[StoredGeometry | None]]
    groups: NotRequired[list[int]]
    state: NotRequired[list[StateInput]]  # if there is any, the feeds are steps in time order


INDEX = RecordFile[FrameIndex]("index.json")


class FrameSet:
    """A sequence of feeds. `index.json` names the inputs and the frames; `<n>.npy` holds input n of every feed.

    A frame is numbered by its place in `samples`: row r of feed f is frame `f * batch + r`.
    """

    def __init__(self, folder: Path) -> None:
        index = INDEX.read(folder)
        self.folder = folder
        self.inputs = index["inputs"]
        self.names = index["names"]
        self.labels = index["labels"]
        self.batch = index.get("batch", 1)
        self.samples = index.get("samples", self.names)
        self.label_kind: LabelKind | None = "class" if self.labels is not None else index.get("label_kind")
        self.judged_by = index.get("judged_by", self.label_kind)
        # COCO's own number for each class, which some models give in place of its index.
        self.category_ids = index.get("category_ids", [])
        # Frames with one number are neighbours, as in a video or a burst, and are worth less than as many others.
        self.groups = index.get("groups", list(range(len(self.samples))))
        self._geometry = index.get("geometry")
        carried = index.get("state", [])
        self.state = {port["name"]: port["output"] for port in carried}
        self._states = [{port["name"]: np.zeros(port["shape"], port["dtype"]) for port in carried}] * len(self.names)

    def played_on(self, model: Model) -> "FrameSet":
        """The same steps with the states that this model reaches on them. Until then, every state is zeros."""
        played = copy.copy(self)
        played._states = [{name: feed[name] for name in self.state} for feed, _ in steps(model, self, self.state)]
        return played

    def geometry(self, frame: int) -> Geometry | None:
        """How the frame's picture was fitted to the first input that takes one. None for tensors."""
        if self._geometry is None or (stored := self._geometry[frame]) is None:
            return None
        picture, model, scale, offset = stored["picture"], stored["model"], stored["scale"], stored["offset"]
        return Geometry((picture[0], picture[1]), (model[0], model[1]), (scale[0], scale[1]), (offset[0], offset[1]))

    def truth(self, frame: int) -> Truth | None:
        """The frame's labels, or None if the set has none."""
        if self.labels is not None:
            return Truth(classes=(self.labels[frame],))
        if self.label_kind is None:
            return None
        with np.load(truth_file(self.folder, frame)) as stored:
            if self.label_kind == "boxes":
                return Truth(boxes=Boxes(stored["corners"], stored["classes"], stored["crowd"]))
            if self.label_kind == "mask":
                return Truth(mask=stored["mask"])
            if self.label_kind == "values":
                return Truth(values=stored["values"])
            return Truth(classes=tuple(stored["classes"].tolist()))

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Feed:
        # Mapped anew for each frame, so that the pages already read do not stay in memory.
        return {
            name: np.array(np.load(self.folder / f"{position}.npy", mmap_mode="r")[index])
            for position, name in enumerate(self.inputs)
        } | self._states[index]

    def __iter__(self) -> Iterator[Feed]:
        return (self[index] for index in range(len(self)))


def note_labels(calibration: Path, kind: LabelKind | None) -> None:
    """The task is settled on the calibration frames. Boxes would not change it, so they need not quantise again."""
    if kind and kind not in ("boxes", FrameSet(calibration).label_kind):
        INDEX.write(calibration, {**INDEX.read(calibration), "judged_by": kind})


def stored_geometry(geometry: Geometry) -> StoredGeometry:
    return {
        "picture": list(geometry.picture),
        "model": list(geometry.model),
        "scale": list(geometry.scale),
        "offset": list(geometry.offset),
    }


def truth_file(folder: Path, frame: int) -> Path:
    return folder / "labels" / f"{frame}.npz"


def write_truth(folder: Path, frame: int, truth: Truth) -> None:
    """Stores one frame's labels of any kind but "class", which the index holds."""
    fields = vars(truth.boxes or truth)
    arrays: dict[str, Any] = {name: value for name, value in fields.items() if value is not None}
    truth_file(folder, frame).parent.mkdir(exist_ok=True)
    np.savez_compressed(truth_file(folder, frame), **arrays)
