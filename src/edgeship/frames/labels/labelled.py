"""Gives frames their labels, with classes in the model's order."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from edgeship.errors import UserError
from edgeship.frames.classes import GIVE_NAMES, Classes, names_in, plain, renumbering
from edgeship.frames.files import FrameFiles, kind
from edgeship.frames.labels import coco, masks, yolo
from edgeship.frames.labels.files import ACCEPTED, NAME_FILES, LabelFiles, pair, require_all
from edgeship.frames.table import Written, table_rows
from edgeship.frames.text import read_yaml, text_lines
from edgeship.frames.truth import Boxes, Truth
from edgeship.results.frames import LabelKind
from edgeship.results.model import Interface

SPLIT_FOLDERS = {"train", "training", "val", "valid", "validation", "test", "images", "masks", "labels"}
SHAPE_TOLERANCE = 0.02  # between the proportions of a picture and of its labels

Size = tuple[int, int]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labelled:
    """Frames with their labels. One class for each is in `entries`; other kinds are read for held-out frames only."""

    entries: list[FrameFiles]
    classes: Classes
    kind: LabelKind | None = None
    truth: Callable[[Path, Size], Truth] | None = None  # of a frame's file and its picture's size


def labelled(entries: list[FrameFiles], files: LabelFiles | None, model: Classes, interface: Interface) -> Labelled:
    """`files` are those of evaluate.labels. Without them, the frames' own list or folders may give labels."""
    if files is None or files.format == "folders":
        return _from_source(entries, model, interface, stated=files is not None)
    entries = unlabelled(entries)
    if files.format == "table" and files.whole:
        return _from_words(_paired_rows(entries, files.whole), model, "evaluate.labels")
    if other := next((entry.files[0] for entry in entries if kind(entry.files[0]) != "picture"), None):
        raise UserError(f"Boxes and masks are paired with picture files, and {other} is none", "Give pictures.")
    if files.format == "coco" and files.whole:
        classes, boxes, sizes = coco.read_coco(files.whole, [entry.files[0] for entry in entries])
        return _with_boxes(entries, boxes, sizes.get, classes, model)
    return _from_masks(entries, files, model) if files.format == "masks" else _from_yolo(entries, files, model)


def unlabelled(entries: list[FrameFiles]) -> list[FrameFiles]:
    return [FrameFiles(entry.name, entry.files) for entry in entries]


def _from_source(entries: list[FrameFiles], model: Classes, interface: Interface, *, stated: bool) -> Labelled:
    if not stated and (entries[0].written or entries[0].label is not None or len(interface["inputs"]) > 1):
        return _from_words(entries, model, "The list of frames")
    count = _class_count(interface)
    folders = _class_folders(entries, model, count)
    if folders is None and stated:
        folders = [entry.files[0].absolute().parent.name for entry in entries]
        if len(set(folders)) == 1:
            raise UserError("evaluate.labels is the frames' own folder, and holds no labels", f"Give {ACCEPTED}.")
    if folders is None:
        if any("/" in entry.name for entry in entries):
            log.info("The frames' folders do not match the model's classes, so they are not taken as labels")
        return Labelled(entries, model)
    if not stated:
        log.warning("The frames' folders are taken as their classes. If they are not, set evaluate.labels=none")
    if all(folder.isdecimal() for folder in folders) and len(set(folders)) == count:  # they may count from 1
        places = {folder: str(index) for index, folder in enumerate(sorted(set(folders), key=int))}
        folders = [places[folder] for folder in folders]
    named = [replace(entry, label=None, written=Written((folder,))) for entry, folder in zip(entries, folders)]
    return _from_words(named, model, "The folder of frames")


def _class_count(interface: Interface) -> int | None:
    """How many classes the model has, if it has the shape of a classifier."""
    shapes = [port["shape"][1:] or port["shape"] for port in interface["outputs"]]
    if len(shapes) != 1 or math.prod(shapes[0]) != max(shapes[0], default=0):
        return None
    return max(2, *shapes[0])  # a lone probability


def _class_folders(entries: list[FrameFiles], model: Classes, count: int | None) -> list[str] | None:
    """Each frame's folder at the first depth where the folders are named after classes, or are as many."""
    paths, known = [entry.name.split("/")[:-1] for entry in entries], model.indices()
    for folders in zip(*paths) if count else ():
        names = {plain(folder) for folder in folders}
        fits = names <= known.keys() or (len(set(folders)) == count and names.isdisjoint(SPLIT_FOLDERS))
        if len(names) > 1 and fits:
            return list(folders)
    return None


def _paired_rows(entries: list[FrameFiles], file: Path) -> list[FrameFiles]:
    rows = table_rows(file, text_lines(file), lambda cell: kind(Path(cell)) is not None)
    if not rows or rows[0].label is None:
        raise UserError(f"{file} has no header such as `path,label` with rows below it", f"Give {ACCEPTED}.")
    rows = list({row.files: row for row in rows}.values())  # a repeated row has the same label
    frames = [entry.files[0] for entry in entries]
    paired = pair(frames, [row.files[0] for row in rows])
    require_all(frames, paired, file)
    return [replace(entry, written=rows[paired[entry.files[0]]].label) for entry in entries]


def _from_words(entries: list[FrameFiles], model: Classes, origin: str) -> Labelled:
    written = {entry.files[0]: entry.written for entry in entries if entry.written}
    if not written:
        return Labelled(entries, model)
    labels = [entry.written for entry in entries if entry.written]  # with several inputs, rows may share a file
    several = any(label.several and len(label.classes) != 1 for label in labels)
    if several or labels[0].values:
        _check_one_each(entries, written)
    if labels[0].values:
        return Labelled(entries, model, "values", lambda file, _: Truth(values=np.array(written[file].values)))
    words = sorted({word for label in labels for word in label.classes})
    _check_strays(written, model)
    if all(word.isdecimal() and len(word) < 10 for word in words):
        index_of, classes = {word: int(word) for word in words}, model
    else:  # training frameworks number classes in the order of their names
        own = Classes(words, origin)
        if not model.names:
            _check_spellings(own)
        index_of = {words[index]: new for index, new in renumbering(own, model, set(range(len(words)))).items()}
        classes = model if model.names else own
    if several:
        indices = {file: tuple(sorted({index_of[word] for word in label.classes})) for file, label in written.items()}
        return Labelled(entries, classes, "classes", lambda file, _: Truth(classes=indices[file]))
    numbered = [replace(entry, label=index_of[label.classes[0]]) for entry, label in zip(entries, labels, strict=True)]
    return Labelled(numbered, classes, "class")


def _check_one_each(entries: list[FrameFiles], written: dict[Path, Written]) -> None:
    """Values and sets of classes are looked up by a frame's first file."""
    if file := next((entry.files[0] for entry in entries if entry.written != written[entry.files[0]]), None):
        raise UserError(f"{file} is the first file of rows with different labels", "Give each row a copy of its own.")


def _check_spellings(classes: Classes) -> None:
    """A second spelling would be one more class, and number the others anew. Single letters do differ by case."""
    seen: dict[str, str] = {}
    for name in classes.names:
        if len(key := plain(name).rstrip(".")) > 1 and seen.setdefault(key, name) != name:
            raise UserError(
                f"{classes.origin} has both {seen[key][:50]!r} and {name[:50]!r}",
                "Spell each class one way. If they are two classes, list both in evaluate.class_names.",
            )


def _check_strays(written: dict[Path, Written], model: Classes) -> None:
    """One mistyped index would turn all the others into names, and number them anew."""
    words = [(word, file) for file, label in written.items() for word in label.classes]
    named = [(word, file) for word, file in words if not word.isdecimal()]
    if len(named) == 1 < len(words) and plain(named[0][0]) not in model.indices():
        word, file = named[0]
        raise UserError(f"{file} has the label {word[:50]!r}, and all other labels are indices", "Give its index.")


def _from_yolo(entries: list[FrameFiles], files: LabelFiles, model: Classes) -> Labelled:
    classes = Classes(names_in(files.whole), "evaluate.labels") if files.whole else Classes()
    while classes.names and not classes.names[-1]:
        classes.names.pop()
    keypoints = bool(files.whole and files.whole.name not in NAME_FILES and "kpt_shape" in read_yaml(files.whole))
    frames = [entry.files[0] for entry in entries]
    boxes = {frame: yolo.read_boxes(files.each.get(frame), keypoints=keypoints) for frame in frames}
    named = classes if classes.names else model
    for frame, found in boxes.items():
        if named.names and found.classes.max(initial=0) >= len(named.names):
            cause = f"{files.each[frame]} has class {found.classes.max()}, and {named.origin} names {len(named.names)}"
            raise UserError(cause, f"Classes count from 0. {GIVE_NAMES}")
    if empty := len(boxes) - len(files.each):
        log.warning("%d of %d frames have no label file, and are taken to show no object", empty, len(boxes))
    return _with_boxes(entries, boxes, None, classes, model)


def _with_boxes(
    entries: list[FrameFiles],
    boxes: dict[Path, Boxes],
    drawn_on: Callable[[Path], coco.Size | None] | None,
    classes: Classes,
    model: Classes,
) -> Labelled:
    """`drawn_on` gives the size of picture that a frame's boxes are in pixels of. Without it, they are in shares."""
    used = {index for found in boxes.values() for index in found.classes.tolist()}
    if not used:
        raise UserError("evaluate.labels has no box on any of the frames", f"Set it to {ACCEPTED}.")
    index_of = renumbering(classes, model, used)

    def truth(file: Path, size: Size) -> Truth:
        unit = (drawn_on(file) or size) if drawn_on else (1, 1)
        if drawn_on:
            _check_proportions(file, size, unit)
        corners = boxes[file].corners * np.tile(np.divide(size, unit), 2)
        indices = np.array([index_of[index] for index in boxes[file].classes.tolist()], np.int64)
        return Truth(boxes=Boxes(corners, indices, boxes[file].crowd))

    return Labelled(entries, model if model.names else classes, "boxes", truth)


def _from_masks(entries: list[FrameFiles], files: LabelFiles, model: Classes) -> Labelled:
    black_and_white = masks.are_black_and_white(files.each.values())

    def truth(file: Path, size: Size) -> Truth:
        mask = masks.read_mask(files.each[file], black_and_white=black_and_white)
        _check_proportions(file, size, mask.size)
        return Truth(mask=np.asarray(mask.resize(size, Image.Resampling.NEAREST)))

    return Labelled(entries, model, "mask", truth)


def _check_proportions(file: Path, size: Size, drawn_on: coco.Size) -> None:
    """Labels still fit a picture that was scaled, but not one that was cut or turned."""
    if not math.isclose(size[0] / size[1], drawn_on[0] / drawn_on[1], rel_tol=SHAPE_TOLERANCE):
        raise UserError(
            f"{file} is {size[0]}x{size[1]} when upright, and its labels are for {drawn_on[0]:g}x{drawn_on[1]:g}",
            "Give the pictures that were labelled. If the labels ignore an EXIF rotation, remove that tag.",
        )
