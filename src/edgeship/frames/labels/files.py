"""Which files evaluate.labels stands for. Cache keys are made from this, so it reads no label."""

import os
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from edgeship.errors import UserError
from edgeship.frames.files import files_under, kind
from edgeship.frames.text import read_yaml

NO_LABELS = "none"
ACCEPTED = "YOLO text files or their data.yaml, a COCO .json, a CSV, a folder of masks, or the folder of class folders"
NAME_FILES = ("classes.txt", "obj.names")
# Folders and endings that say what a file is, and not which frame it belongs to.
ROLE_FOLDERS = {"images", "labels", "masks", "annotations"}
MASK_ENDING = re.compile(r"[_.-](mask|label|seg|gt)$", re.IGNORECASE)
PARTS_COMPARED = 4


@dataclass(frozen=True)
class LabelFiles:
    format: Literal["yolo", "coco", "table", "masks", "folders"]
    whole: Path | None = None  # the file about all frames: their labels, or the names of YOLO's classes
    each: dict[Path, Path] = field(default_factory=dict)  # a frame's file: its own label file


def label_files(source: str, frames: list[Path]) -> LabelFiles:
    path = Path(source)
    if path.is_dir():
        return _folder(path, frames)
    if not path.is_file():
        raise UserError(f"evaluate.labels is {path}, which does not exist", f"Set it to {ACCEPTED}.")
    if path.suffix.lower() in (".yaml", ".yml"):
        return _yolo([file for folder in _label_folders(path) for file in _texts(folder)], frames, path, path)
    return LabelFiles("coco" if path.suffix.lower() == ".json" else "table", path)


def _folder(folder: Path, frames: list[Path]) -> LabelFiles:
    if (folder / "data.yaml").is_file():
        return label_files(str(folder / "data.yaml"), frames)
    texts = _texts(folder)
    if pair(frames, [str(file) for file in texts]):
        names = next((folder / name for name in NAME_FILES if (folder / name).is_file()), None)
        return _yolo(texts, frames, names, folder)
    if all(is_within(frame, folder) for frame in frames):
        return LabelFiles("folders")
    masks = [file for _, file in files_under(folder) if kind(file) == "picture"]
    paired = pair(frames, [str(file.with_stem(MASK_ENDING.sub("", file.stem) or file.stem)) for file in masks])
    require_all(frames, paired, folder)
    return LabelFiles("masks", each={frame: masks[index] for frame, index in paired.items()})


def is_within(file: Path, folder: Path) -> bool:
    return os.path.abspath(file).startswith(os.path.abspath(folder) + os.sep)  # noqa: PTH100  (links are not followed)


def _texts(folder: Path) -> list[Path]:
    return [file for _, file in files_under(folder) if file.suffix.lower() == ".txt"]


def _label_folders(file: Path) -> list[Path]:
    """YOLO keeps labels in a folder `labels` that mirrors `images`, or else beside the pictures."""
    data = read_yaml(file)
    if not isinstance(data, dict):
        raise UserError(f"{file} is no data.yaml", "It needs `names`, and `val` for the folder of pictures.")
    roots = [file.parent / data["path"], file.parent] if isinstance(data.get("path"), str) else [file.parent]
    splits = [data.get(key) for key in ("val", "test", "train")]
    written = [item for split in splits for item in (split if isinstance(split, list) else [split])]
    folders = [root / "labels" for root in roots]
    for split in (item.replace("\\", "/") for item in written if isinstance(item, str) and item):
        mirrored = re.sub(r"^(.*)\bimages\b", r"\1labels", split, count=1)
        # Some exporters write ../valid/images for a folder that lies beside the file.
        folders += [root / name for root in roots for name in (mirrored, mirrored.removeprefix("../"))]
    found = {folder.resolve() for folder in folders if os.path.isdir(folder)}  # noqa: PTH112  (pathlib may raise)
    return sorted(folder for folder in found if found.isdisjoint(folder.parents))


def _yolo(texts: list[Path], frames: list[Path], names: Path | None, source: Path) -> LabelFiles:
    paired = pair(frames, [str(file) for file in texts])
    if 2 * len(paired) < len(set(frames)):  # a picture of nothing needs no file, but most pictures show something
        require_all(frames, paired, source)
    each = {frame: texts[index] for frame, index in paired.items()}
    _check_misnamed(set(texts) - set(each.values()), [frame for frame in frames if frame not in each])
    return LabelFiles("yolo", names, each)


def _check_misnamed(spare: set[Path], bare: list[Path]) -> None:
    """Windows ignores case and hides suffixes, and a frame whose file is misnamed would seem to show nothing."""
    meant = {
        (file.with_suffix("") if _has_two_suffixes(file) else file).stem.casefold(): file for file in sorted(spare)
    }
    for frame in bare:
        if (file := meant.get(frame.stem.casefold())) and _endings(file.name) != _endings(frame.name):
            raise UserError(f"{file} seems meant for {frame}, which has no label file", f"Call it {frame.stem}.txt.")


def _has_two_suffixes(file: Path) -> bool:
    return file.stem.lower().endswith(".txt") or kind(Path(file.stem)) is not None


def pair(frames: list[Path], names: list[str]) -> dict[Path, int]:
    """For each frame that has one, the index of the name with its stem. Among several, the folders above decide."""
    by_ending = defaultdict(list)
    for index, name in enumerate(names):
        for ending in _endings(name):
            by_ending[ending].append(index)
    claims: dict[int, list[tuple[int, Path]]] = defaultdict(list)
    for frame in dict.fromkeys(frames):
        if shared := [ending for ending in _endings(str(frame.absolute())) if ending in by_ending]:
            longest = shared[0]
            first, *others = by_ending[longest]
            if others:
                raise UserError(f"Both {names[first]} and {names[others[0]]} could label {frame}", "Keep one of them.")
            claims[first].append((len(longest), frame))
    paired = {}
    for index, claimants in claims.items():
        (depth, frame), *rivals = sorted(claimants, reverse=True)
        if rivals and rivals[0][0] == depth:
            raise UserError(f"{names[index]} could label {frame} or {rivals[0][1]}", "Give the frames different names.")
        paired[frame] = index
    return paired


def _endings(name: str) -> list[tuple[str, ...]]:
    """The last few folders with the stem, then fewer, and at last the stem alone."""
    *folders, file = unicodedata.normalize("NFC", name).replace("\\", "/").split("/")
    stem, _, suffix = file.rpartition(".")
    parts = [folder for folder in folders if folder.lower() not in ROLE_FOLDERS]
    parts.append(stem if stem and (suffix.lower() == "txt" or kind(Path(file))) else file)
    return [tuple(parts[-count:]) for count in range(min(PARTS_COMPARED, len(parts)), 0, -1)]


def require_all(frames: list[Path], paired: dict[Path, int], source: Path) -> None:
    if missing := [frame for frame in frames if frame not in paired]:
        raise UserError(
            f"{source} has no labels for {len(missing)} of {len(frames)} frames, such as {missing[0]}",
            "Labels are paired with frames by name. If only some frames have labels, give those as evaluate.frames.",
        )
