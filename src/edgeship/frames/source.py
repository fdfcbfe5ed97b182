"""Listed files as a stream of frames that fit the model."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from edgeship import cores
from edgeship.errors import UserError
from edgeship.frames import video
from edgeship.frames.files import FrameFiles, kind
from edgeship.frames.inputs import ModelInput, Piece
from edgeship.frames.tensors import StoredArray, members

Column = Path | StoredArray  # where one input's values come from: a picture, a video or an array
Raw = Path | Image.Image | np.ndarray
LABELS = "labels"


class MissingInput(UserError):
    """The frames hold nothing for one of the model's inputs."""


@dataclass(frozen=True)
class RawFrame:
    """A frame before it is fitted to the model. Picture files are not yet decoded."""

    name: str
    file: Path
    label: int | None
    raws: tuple[Raw, ...]  # one for each model input
    titles: list[str]  # what messages call each of them


@dataclass(frozen=True)
class Frame:
    name: str
    file: Path  # the first that it came from
    label: int | None
    pieces: list[Piece]  # one for each model input


class FrameSource:
    """The `total` frames in some files, of which `batch` make one feed for the model."""

    def __init__(self, entries: list[FrameFiles], inputs: list[ModelInput]) -> None:
        self.inputs = inputs
        self.entries = _pair(entries, inputs)
        self.columns = [_columns(entry, inputs) for entry in self.entries]
        self.batch = _batch(self.columns[0], inputs) if self.columns else 1
        self.lengths = [self._length(columns) for columns in self.columns]
        self.total = sum(self.lengths)

    def _length(self, columns: list[Column]) -> int:
        lengths = [_count(column, item, self.batch) for column, item in zip(columns, self.inputs)]
        if len(set(lengths)) > 1:
            counts = ", ".join(f"{_title(column)} has {length}" for column, length in zip(columns, lengths))
            raise UserError(f"The inputs have different numbers of frames: {counts}", "Give each the same number.")
        return lengths[0]

    def spread(self, limit: int) -> list[int]:
        """The places of every frame, or of `limit` evenly spaced ones."""
        count = min(limit, self.total)
        return [step * self.total // count for step in range(count)]

    def frames(self, wanted: list[int]) -> Iterator[Frame]:
        """Yields the frames at these ascending places."""
        raws = self._raw_frames(np.array(wanted))
        workers = min(4, cores.available())
        with ThreadPoolExecutor(workers) as threads:
            while chunk := list(islice(raws, 4 * workers)):
                yield from threads.map(self._fit, chunk)

    def _fit(self, frame: RawFrame) -> Frame:
        pieces = [item.piece(raw, self.batch, title) for item, raw, title in zip(self.inputs, frame.raws, frame.titles)]
        return Frame(frame.name, frame.file, frame.label, pieces)

    def _raw_frames(self, wanted: np.ndarray) -> Iterator[RawFrame]:
        start = 0
        for entry, columns, length in zip(self.entries, self.columns, self.lengths):
            first, end = wanted.searchsorted([start, start + length])
            indices = (wanted[first:end] - start).tolist()  # within this entry
            start += length
            if not indices:
                continue
            streams = [_read(column, item, self.batch, indices) for column, item in zip(columns, self.inputs)]
            for index, label, raws in zip(indices, _labels(entry, self.inputs, length, indices), zip(*streams)):
                suffix = f" frame {index}" if length > 1 or not entry.name else ""
                titles = [_title(column) + suffix for column in columns]
                yield RawFrame((entry.name + suffix).strip(), entry.files[0], label, raws, titles)


def frames_in(file: Path, inputs: list[ModelInput]) -> int:
    """How many frames for this model a video or a file of tensors holds: none, if it holds something else."""
    try:
        return FrameSource([FrameFiles("", (file,))], inputs).total
    except UserError:
        return 0


def _pair(entries: list[FrameFiles], inputs: list[ModelInput]) -> list[FrameFiles]:
    """A folder for several inputs has a subfolder or a file named after each; their files pair up in name order."""
    if len(inputs) == 1 or len(entries[0].files) > 1 or _is_archive(entries[0].files[0]):
        return entries
    groups = [[entry for entry in entries if is_named_after(entry, item)] for item in inputs]
    if not all(groups):
        raise MissingInput(
            f"The model has the inputs {[item.name for item in inputs]}, and the frames do not say which file is which",
            "Give an .npz with an array named after each input, a folder with a subfolder named after each, "
            "or a list file with one path for each on every line. "
            "An input that always has one value needs no frames: pin it with model.constants.",
        )
    if len({len(group) for group in groups}) > 1:
        counts = ", ".join(f"{len(group)} for '{item.name}'" for item, group in zip(inputs, groups))
        raise UserError(f"The inputs have different numbers of files: {counts}", "Give each the same number.")
    return [FrameFiles(row[0].name, tuple(entry.files[0] for entry in row)) for row in zip(*groups)]


def is_named_after(entry: FrameFiles, item: ModelInput) -> bool:
    subfolder, stem = entry.name.split("/")[0], entry.name.rpartition(".")[0]
    return item.name in (subfolder, stem)


def _is_archive(file: Path) -> bool:
    return file.suffix.lower() == ".npz"


def _columns(entry: FrameFiles, inputs: list[ModelInput]) -> list[Column]:
    shared = len(entry.files) < len(inputs) and _is_archive(entry.files[0])
    files = entry.files * len(inputs) if shared else entry.files
    if len(files) != len(inputs):
        raise MissingInput(
            f"The list gives {len(entry.files)} file(s) for {entry.name}, and the model has {len(inputs)} input(s)",
            f"Give one path for each of {[item.name for item in inputs]}, in that order.",
        )
    return [_column(file, item, shared) for file, item in zip(files, inputs)]


def _column(file: Path, item: ModelInput, shared: bool) -> Column:
    if kind(file) != "tensors":
        item.picture_recipe()
        return file
    if not _is_archive(file):
        return StoredArray(file)
    names = members(file)
    others = [name for name in names if name != LABELS]
    if item.name not in names and (shared or len(others) != 1):
        cause = f"{file} has the arrays {names[:20]}, and none for input '{item.name}'"
        raise MissingInput(cause, "Name one after it.")
    return StoredArray(file, item.name if item.name in names else others[0])


def _batch(columns: list[Column], inputs: list[ModelInput]) -> int:
    sizes = {_frames_per_feed(column, item) for column, item in zip(columns, inputs)}
    if len(sizes) > 1:
        raise UserError(
            f"The inputs' shapes {[list(item.shape) for item in inputs]} and their frames share no batch size",
            "Give tensors of the shape [frames, *input shape] for every input.",
        )
    return sizes.pop()


def _frames_per_feed(column: Column, item: ModelInput) -> int:
    """The input's batch size, or 1 where tensors come as whole feeds, whose first axis need not be a batch."""
    if isinstance(column, StoredArray):
        whole_feeds = item.shape in (column.shape, column.shape[1:])
        return 1 if whole_feeds or not item.shape else item.shape[0]
    return item.shape[0] if len(item.shape) == 4 else 1


def _count(column: Column, item: ModelInput, batch: int) -> int:
    """How many frames the column holds."""
    if isinstance(column, Path):
        return video.length(column) if kind(column) == "video" else 1
    piece = item.piece_shape(batch)
    forms = (piece, piece[1:]) if piece[:1] == (1,) else (piece,)
    stacked = column.shape[1:] in forms and column.shape and column.shape[0] >= 0
    if column.shape in forms or stacked:
        return math.prod(column.shape) // math.prod(piece)
    raise UserError(
        f"{column.title} has the shape {list(column.shape)}, and input '{item.name}' takes {list(item.shape)}",
        f"Tensors are fed as they are: save them as [{', '.join(map(str, ('frames', *forms[-1])))}].",
    )


def _read(column: Column, item: ModelInput, batch: int, indices: list[int]) -> Iterator[Raw]:
    if isinstance(column, StoredArray):
        return column.pieces(item.piece_shape(batch), indices)
    return video.pictures(column, indices) if kind(column) == "video" else iter([column])


def _labels(entry: FrameFiles, inputs: list[ModelInput], length: int, indices: list[int]) -> list[int | None]:
    file = entry.files[0]
    if not _is_archive(file) or LABELS not in members(file) or any(item.name == LABELS for item in inputs):
        return [entry.label] * len(indices)
    stored = StoredArray(file, LABELS)
    if math.prod(stored.shape) == length:
        labels = [piece.item() for piece in stored.pieces((), indices)]
        if all(label >= 0 and label % 1 == 0 for label in labels):
            return list(map(int, labels))
    raise UserError(f"{stored.title} is not one class index for each of {length} frames", "Mend it or leave it out.")


def _title(column: Column) -> str:
    return column.title if isinstance(column, StoredArray) else str(column)
