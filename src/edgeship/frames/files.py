"""Which files can hold frames, and finding the files of a folder."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from edgeship.errors import UserError
from edgeship.frames.table import Written

# HEIC is listed so that such pictures are refused by name and not passed over.
PICTURES = "jpg jpeg jpe jfif png bmp tif tiff webp gif ppm pgm pnm jp2 avif heic heif"
SUFFIXES = {"picture": PICTURES, "tensors": "npy npz", "video": "mp4 m4v mov avi mkv webm mpg mpeg h264"}
KINDS = {f".{suffix}": kind for kind, suffixes in SUFFIXES.items() for suffix in suffixes.split()}
CLUTTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")  # as well as every name that starts with a dot
MAX_FILES = 200_000
ACCEPTED = "a folder of pictures, a list file, a video, or .npy or .npz tensors"


@dataclass(frozen=True)
class FrameFiles:
    """The files that hold one frame or, if they are videos or arrays, several."""

    name: str  # empty for a source that is one file, whose name must not matter
    files: tuple[Path, ...]  # one for each model input, or one for all
    label: int | None = None  # the index of its class
    written: Written | None = None  # a table's label, which may need the classes' names to be understood


def kind(file: Path) -> str | None:
    """One of the keys of SUFFIXES, or None for a file that holds no frames."""
    return KINDS.get(file.suffix.lower())


def files_under(root: Path) -> Iterator[tuple[str, Path]]:
    """The name within the folder and the path of each file at any depth, but for clutter and our own results."""
    pending, files = [(root, "", frozenset([root.resolve()]))], 0
    while pending:
        folder, prefix, above = pending.pop()
        try:
            items = os.scandir(folder)
        except OSError as error:
            raise UserError(f"{folder} cannot be read: {error.strerror}", "Check its permissions.") from error
        for item in items:
            if item.name.startswith(".") or item.name in CLUTTER:
                continue
            if (files := files + 1) > MAX_FILES:
                raise UserError(f"{root} holds over {MAX_FILES:,} files", "Give a smaller folder, or a list file.")
            path, name = folder / item.name, prefix + printable_name(item.name)
            if not item.is_dir():
                yield name, path
            elif (real := path.resolve()) not in above and not _is_ours(path):
                pending.append((path, f"{name}/", above | {real}))


def natural_order(name: str) -> tuple[str, str]:
    """Sorts frame_2 before frame_10, as they were taken."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name), name


def printable_name(name: str) -> str:
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))


def _is_ours(folder: Path) -> bool:
    """Whether it is the store, a stage's result or a bundle, whose files `frames.path=.` would take in."""
    marks = ([".tmp/store.lock"], ["entry.json"], ["manifest.json", "runner.py"])
    return any(all((folder / name).exists() for name in names) for names in marks)
