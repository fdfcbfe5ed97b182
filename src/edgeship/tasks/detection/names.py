"""The names of a detector's classes, which may count a background, or go by COCO's ids."""

from collections.abc import Callable
from contextlib import suppress

from edgeship.errors import UserError
from edgeship.results.detector import Layout
from edgeship.results.task import TaskRecord

ClassNames = Callable[[int | None], list[str]]  # given the model's number of classes; UserError if they do not fit it


def detector_names(layout: Layout, class_names: ClassNames) -> list[str]:
    """By the index that the decoder gives."""
    count, listed = layout["classes"], class_names(None)
    if count and layout["background"] and len(listed) == count + 1:  # the decoder leaves the background out
        return listed[1:] if layout["background"] == "first" else listed[:-1]
    try:
        return class_names(count)
    except UserError:
        if count is None or len(listed) > count:
            raise
        return class_names(count + 1)[1:]  # it counts by COCO's ids, and its first class is id 1


def names_in_place(task: TaskRecord, class_names: ClassNames) -> list[str]:
    """The names as they are listed, but with gaps for the unused ids if the model is a detector that counts by id."""
    listed, layout = class_names(None), task["heads"][0].get("layout")
    if layout and len(listed) < (layout["classes"] or 0):
        with suppress(UserError):  # the gate reports names that fit in no way
            return detector_names(layout, class_names)
    return listed
