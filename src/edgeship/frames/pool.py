"""Decoded frames, parked on disk while the sets are chosen, so that each is decoded once and none stays in memory."""

import math
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from edgeship.files import write_json
from edgeship.frames import pictures
from edgeship.frames.inputs import Piece
from edgeship.frames.selection import Fingerprint, fingerprint
from edgeship.frames.source import Source
from edgeship.progress import track

FORMAT = 1


class Pool:
    def __init__(self, source: Source, limit: int, spool: IO[bytes]) -> None:
        self.source, self.spool = source, spool
        self.names: list[str] = []
        self.labels: list[int | None] = []
        self.prints: list[Fingerprint] = []
        self.places: list[tuple[int, list[bool]]] = []  # the offset in the spool, and which pieces are pictures
        for sample in track(source.samples(limit), "Reading frames", min(limit, source.total)):
            self.names.append(sample.name)
            self.labels.append(sample.label)
            # Taken of the values that the model gets, so that a picture and its tensor are seen to be one frame.
            self.prints.append(fingerprint([item.value(piece) for item, piece in zip(source.inputs, sample.pieces)]))
            self.places.append((spool.tell(), [piece.is_picture for piece in sample.pieces]))
            spool.writelines(piece.values.tobytes() for piece in sample.pieces)

    def pieces(self, index: int) -> list[Piece]:
        offset, are_pictures = self.places[index]
        self.spool.seek(offset)
        found = []
        for item, is_picture in zip(self.source.inputs, are_pictures):
            shape, dtype = item.piece_shape(self.source.batch), np.dtype("uint8") if is_picture else item.dtype
            data = self.spool.read(math.prod(shape) * dtype.itemsize)
            found.append(Piece(np.frombuffer(data, dtype).reshape(shape), is_picture))
        return found

    def write(self, chosen: list[int], folder: Path) -> None:
        """A folder for FrameSet. The last batch is filled up from the start of the same set."""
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
        names, labels = [self.names[index] for index in chosen], [self.labels[index] for index in chosen]
        index = {
            "format": FORMAT,
            "inputs": [item.name for item in inputs],
            "names": names[::batch],
            "batch": batch,
            "samples": names,
            "labels": None if None in labels else labels,
        }
        write_json(folder / "index.json", index)

    def describe(self, chosen: list[int], out: Path, role: str) -> list[dict[str, Any]]:
        """Writes the thumbnails, and returns the rows of frames.json."""
        (out / "thumbnails" / role).mkdir(parents=True)
        rows = []
        for position, index in enumerate(chosen):
            shown = (
                pictures.thumbnail(piece.values, item.recipe if piece.is_picture else None)
                for item, piece in zip(self.source.inputs, self.pieces(index))
            )
            file = None
            if picture := next(filter(None, shown), None):
                file = f"thumbnails/{role}/{position}.jpg"
                picture.save(out / file, quality=70)
            rows.append({"name": self.names[index], "label": self.labels[index], "thumbnail": file})
        return rows
