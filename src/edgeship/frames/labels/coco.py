"""The boxes of a COCO annotation file."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from edgeship.errors import UserError
from edgeship.frames.classes import Classes
from edgeship.frames.labels.files import pair, require_all
from edgeship.frames.text import read_text
from edgeship.frames.truth import Boxes

MAX_BYTES = 256 << 20
FORM = (
    "It needs `images` (id, file_name), `categories` (id, name) and `annotations` (image_id, category_id, and bbox as "
    "left, top, width and height in pixels)."
)

Size = tuple[float, float]


def read_coco(file: Path, frames: list[Path]) -> tuple[Classes, dict[Path, Boxes], dict[Path, Size]]:
    """The classes in the order of their ids, each frame's boxes, and the size of picture that they were drawn on."""
    try:
        return _read(json.loads(read_text(file, MAX_BYTES), object_hook=_without_outline), file, frames)
    except KeyError as error:
        raise UserError(f"{file} is no COCO file of boxes: {str(error)[:80]} is missing", FORM) from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise UserError(f"{file} is no COCO file of boxes: {str(error)[:200]}", FORM) from error


def _without_outline(item: dict[str, Any]) -> dict[str, Any]:
    item.pop("segmentation", None)  # most of such a file, and of the memory that it would take
    return item


def _read(data: Any, file: Path, frames: list[Path]) -> tuple[Classes, dict[Path, Boxes], dict[Path, Size]]:
    categories = dict(sorted((int(_id(item["id"])), _name(item)) for item in data["categories"]))
    if len(categories) < len(data["categories"]) or not all(0 <= number < 1e6 for number in categories):
        raise ValueError("each category needs an id of its own, from 0 to 999,999")
    index_of = {number: index for index, number in enumerate(categories)}
    images = data["images"]
    if len({_id(image["id"]) for image in images}) < len(images):
        raise ValueError("two images have one id")
    paired = pair(frames, [image["file_name"] for image in images])
    require_all(frames, paired, file)
    objects = defaultdict(list)
    for item in data["annotations"]:
        objects[_id(item["image_id"])].append(item)
    boxes, sizes = {}, {}
    for frame, position in paired.items():
        image = images[position]
        boxes[frame] = _boxes(objects[_id(image["id"])], index_of)
        size = (float(image.get("width") or 0), float(image.get("height") or 0))
        if min(size) > 0:
            sizes[frame] = size
    _check_units(boxes, sizes)
    return Classes(list(categories.values()), "evaluate.labels", list(categories)), boxes, sizes


def _id(written: object) -> str:
    """7, 7.0 and "007" are one id: a table's columns change type on their way to JSON."""
    if written is None:
        raise ValueError("an id is null")
    whole = re.fullmatch(r"([0-9]+)(\.0*)?", text := str(written).strip())
    return str(int(whole[1])) if whole else text


def _name(category: dict[str, Any]) -> str:
    if not isinstance(category["name"], str | int):
        raise TypeError(f"the category {category['id']} has no name")
    return str(category["name"]).strip()


def _check_units(boxes: dict[Path, Boxes], sizes: dict[Path, Size]) -> None:
    """Converters leave boxes in shares or as two corners, and either would read as other boxes."""
    corners = np.concatenate([np.empty((0, 4)), *(found.corners for found in boxes.values())])
    if 0 < corners.max(initial=0) <= 2:
        raise ValueError("its boxes are shares of the picture, not pixels")
    shares = np.concatenate([np.empty((0, 4)), *(boxes[frame].corners / (size * 2) for frame, size in sizes.items())])
    first, second = shares[:, :2], shares[:, 2:] - shares[:, :2]
    outside = (shares[:, 2:] > 1.1).any(axis=1).sum()
    if outside > max(2, len(shares) / 10) and ((first <= second) & (second <= 1.01)).all():
        raise ValueError("its boxes reach past their pictures, and seem to be left, top, right and bottom")


def _boxes(objects: list[dict[str, Any]], index_of: dict[int, int]) -> Boxes:
    for item in objects:
        if len(item["bbox"]) != 4 or not all(abs(float(value)) < 1e9 for value in item["bbox"]):
            raise ValueError(f"an annotation has the bbox {item['bbox']}")
        if int(_id(item["category_id"])) not in index_of:
            raise ValueError(f"an annotation has the category {item['category_id']}, which is not listed")
    corners = np.array([item["bbox"] for item in objects], np.float64).reshape(-1, 4)
    if (corners[:, 2:] < 0).any():
        raise ValueError(f"a box of image {objects[0]['image_id']} has a negative size")
    corners[:, 2:] += corners[:, :2]
    classes = np.array([index_of[int(_id(item["category_id"]))] for item in objects], np.int64)
    return Boxes(corners, classes, np.array([bool(int(item.get("iscrowd") or 0)) for item in objects], bool))
