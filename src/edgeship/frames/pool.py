"""Decoded frames, parked on disk while the sets are chosen, so that each is decoded once and none stays in memory."""

import math
import os
import warnings
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from edgeship.frames import pictures
from edgeship.frames.files import kind
from edgeship.frames.frameset import INDEX, FrameIndex, stored_geometry, write_truth
from edgeship.frames.geometry import Geometry
from edgeship.frames.inputs import Piece
from edgeship.frames.labels.labelled import Labelled
from edgeship.frames.neighbours import Moment, Stretch, stretches
from edgeship.frames.selection import Signature, signature
from edgeship.frames.source import Frame, FrameSource
from edgeship.progress import track
from edgeship.results.frames import FORMAT, ChosenFrame


@dataclass(frozen=True)
class SpooledFrame:
    name: str
    file: Path
    label: int | None
    geometry: Geometry | None  # of its first picture
    offset: int  # of its first piece in the spool
    are_pictures: list[bool]  # for each of its pieces


class FramePool:
    """Reads the `wanted` frames of a source into the spool file, and keeps only their signatures in memory."""

    def __init__(self, source: FrameSource, wanted: list[int], spool: IO[bytes]) -> None:
        self.source, self.spool = source, spool
        self.frames: list[SpooledFrame] = []
        self.signatures: list[Signature] = []
        # Our own limit on a picture's size is lower than Pillow's, and has its own message.
        with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
            for frame in track(source.frames(wanted), "Reading frames", len(wanted)):
                self._add(frame)

    def _add(self, frame: Frame) -> None:
        # Taken of the values that the model gets, so that a picture and its tensor are seen to be one frame.
        index = len(self.frames)
        self.signatures.append(signature(self._values(frame.pieces), lambda: self._values(self.pieces(index))))
        are_pictures = [piece.is_picture for piece in frame.pieces]
        geometry = next((piece.geometry for piece in frame.pieces if piece.geometry), None)
        offset = self.spool.seek(0, os.SEEK_END)
        self.frames.append(SpooledFrame(frame.name, frame.file, frame.label, geometry, offset, are_pictures))
        self.spool.writelines(piece.values.tobytes() for piece in frame.pieces)

    def _values(self, pieces: list[Piece]) -> list[np.ndarray]:
        return [item.value(piece) for item, piece in zip(self.source.inputs, pieces)]

    def stretches(self, indices: list[int]) -> list[Stretch]:
        frames = self.frames
        return stretches(
            [
                Moment(index, self.signatures[index], frames[index].label, kind(frames[index].file) == "video")
                for index in sorted(indices)
            ]
        )

    def pieces(self, index: int) -> list[Piece]:
        frame = self.frames[index]
        self.spool.seek(frame.offset)
        found = []
        for item, is_picture in zip(self.source.inputs, frame.are_pictures):
            shape, dtype = item.piece_shape(self.source.batch), np.dtype("uint8") if is_picture else item.dtype
            data = self.spool.read(math.prod(shape) * dtype.itemsize)
            found.append(Piece(np.frombuffer(data, dtype).reshape(shape), is_picture))
        return found

    def write(self, chosen: list[int], folder: Path, groups: list[int], labelled: Labelled | None = None) -> None:
        """Writes the folder of a FrameSet. The last batch is filled up from the start of the same set."""
        inputs, batch = self.source.inputs, self.source.batch
        feeds = math.ceil(len(chosen) / batch)
        folder.mkdir()
        with ExitStack() as stack:
            files = [stack.enter_context((folder / f"{position}.npy").open("wb")) for position in range(len(inputs))]
            for file, item in zip(files, inputs):
                header = {"descr": item.dtype.str, "fortran_order": False, "shape": (feeds, *item.shape)}
                np.lib.format.write_array_header_1_0(file, header)
            for position in range(feeds * batch):
                for file, item, piece in zip(files, inputs, self.pieces(chosen[position % len(chosen)])):
                    file.write(item.value(piece).tobytes())
        frames = [self.frames[index] for index in chosen]
        names = [frame.name for frame in frames]
        labels = [frame.label for frame in frames if frame.label is not None]
        record: FrameIndex = {
            "format": FORMAT,
            "inputs": [item.name for item in inputs],
            "names": names[::batch],
            "batch": batch,
            "samples": names,
            "labels": labels if len(labels) == len(frames) else None,
            "geometry": [stored_geometry(frame.geometry) if frame.geometry else None for frame in frames],
            "groups": groups,
        }
        if labelled and labelled.truth:
            record["labels"], record["label_kind"] = None, labelled.kind
            record["category_ids"] = labelled.classes.category_ids
            for position, frame in enumerate(frames):
                write_truth(
                    folder, position, labelled.truth(frame.file, frame.geometry.picture if frame.geometry else (0, 0))
                )
        INDEX.write(folder, record)

    def describe(self, chosen: list[int], out: Path, role: str) -> list[ChosenFrame]:
        """Writes the thumbnails, and returns the rows of frames.json."""
        (out / "thumbnails" / role).mkdir(parents=True)
        rows: list[ChosenFrame] = []
        for position, index in enumerate(chosen):
            shown = (
                pictures.thumbnail(piece.values, item.recipe if piece.is_picture else None)
                for item, piece in zip(self.source.inputs, self.pieces(index))
            )
            file = None
            if picture := next(filter(None, shown), None):
                file = f"thumbnails/{role}/{position}.jpg"
                picture.save(out / file, quality=70)
            frame = self.frames[index]
            rows.append({"name": frame.name, "label": frame.label, "thumbnail": file})
        return rows
