"""Frames as the stages hand them on: a folder with one .npy for each model input, read a frame at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edgeship.files import read_json

Feed = dict[str, np.ndarray]


class FrameSet:
    """`index.json` names the inputs and the frames; `<n>.npy` holds input n of every frame, along axis 0.

    With a batch above 1, `names` has the first of each feed, and `samples` and `labels` have every real member.
    """

    def __init__(self, folder: Path) -> None:
        index = read_json(folder / "index.json")
        self.folder = folder
        self.inputs: list[str] = index["inputs"]
        self.names: list[str] = index["names"]
        self.labels: list[int] | None = index["labels"]
        self.batch: int = index.get("batch", 1)
        self.samples: list[str] = index.get("samples", self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Feed:
        # Mapped anew for each frame, so that the pages already read do not stay in memory.
        return {
            name: np.array(np.load(self.folder / f"{position}.npy", mmap_mode="r")[index])
            for position, name in enumerate(self.inputs)
        }

    def __iter__(self) -> Iterator[Feed]:
        return (self[index] for index in range(len(self)))
