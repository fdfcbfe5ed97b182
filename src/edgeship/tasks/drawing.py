"""Pictures of masks and maps, for the report."""

import math

import numpy as np
from PIL import Image

from edgeship.frames.pictures import grey_levels
from edgeship.tasks.parts import channel_axes

SIDE = 320
OPACITY = 150  # of a mask, out of 255
PALETTE = np.array([[(n * 97 + 40) % 256, (n * 181 + 60) % 256, (n * 233 + 90) % 256] for n in range(256)], np.uint8)


def enlarged(picture: Image.Image) -> Image.Image:
    size = [max(1, round(side * SIDE / max(picture.size))) for side in picture.size]
    return picture.resize((size[0], size[1]), Image.Resampling.NEAREST)


def as_plane(values: np.ndarray) -> np.ndarray:
    """What is no plane has its longest axis laid out as a square, which for anchors is often the picture's grid."""
    plane = np.atleast_1d(np.squeeze(values))
    if plane.ndim == 2 and max(plane.shape) <= 16 * min(plane.shape):
        return plane
    line = np.moveaxis(plane, int(np.argmax(plane.shape)), 0)
    line = line.reshape(len(line), -1).max(1)
    side = math.ceil(math.sqrt(len(line)))
    return np.pad(line, (0, side * side - len(line))).reshape(side, side)


def grey_map(values: np.ndarray, reference: np.ndarray) -> Image.Image:
    """The largest channel at each place, on the scale of `reference`."""
    if values.ndim == 4:
        values, reference = (each.max(channel_axes(each.shape)[0]) for each in (values, reference))
    return enlarged(Image.fromarray(as_plane(grey_levels(values, float(reference.min()), float(reference.max())))))


def mask_on(mask: np.ndarray, picture: Image.Image | None) -> Image.Image:
    """A colour for each class, through which the picture shows. Class 0, as a rule the background, is left clear."""
    plane = as_plane(mask)
    colours = Image.fromarray(PALETTE[plane % len(PALETTE)])
    if picture is None:
        return enlarged(colours)
    shown = picture.convert("RGB") if max(picture.size) > SIDE else enlarged(picture.convert("RGB"))
    paint, cover = (
        layer.resize(shown.size, Image.Resampling.NEAREST)
        for layer in (colours, Image.fromarray((plane != 0).astype(np.uint8) * OPACITY))
    )
    return Image.composite(paint, shown, cover)
