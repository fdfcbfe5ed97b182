"""Where a picture lies in a model's input, so that boxes and masks can go from the one's pixels to the other's."""

from dataclasses import dataclass

import numpy as np

from edgeship.frames.settings import PictureRecipe


@dataclass(frozen=True)
class Geometry:
    """A point of the picture is at `point * scale + offset` in the input. Every pair is (x, y) or (width, height)."""

    picture: tuple[int, int]  # upright, after EXIF rotation
    model: tuple[int, int]
    scale: tuple[float, float] = (1.0, 1.0)
    offset: tuple[float, float] = (0.0, 0.0)  # positive for a letterbox, negative for a crop

    @staticmethod
    def of(picture: tuple[int, int], recipe: PictureRecipe) -> "Geometry":
        model = (recipe.width, recipe.height)
        ratios = (model[0] / picture[0], model[1] / picture[1])
        scaled, offset = model, (0, 0)
        if recipe.resize == "crop":
            width, height = (round(side * max(ratios) / recipe.crop_fraction) for side in picture)
            scaled, offset = (width, height), (-((width - model[0]) // 2), -((height - model[1]) // 2))
        elif recipe.resize == "letterbox":
            width, height = (max(1, round(side * min(ratios))) for side in picture)
            scaled = (width, height)
            if recipe.pad_at == "centre":
                offset = ((model[0] - width) // 2, (model[1] - height) // 2)
        return Geometry(picture, model, (scaled[0] / picture[0], scaled[1] / picture[1]), offset)

    @property
    def scaled(self) -> tuple[int, int]:
        """The size of the whole picture in the input's pixels."""
        return round(self.picture[0] * self.scale[0]), round(self.picture[1] * self.scale[1])

    def to_picture(self, points: np.ndarray) -> np.ndarray:
        """Moves rows of x, y, x, y, ... (points or corners) into the picture's pixels, and stops them at its edges."""
        pairs = points.shape[-1] // 2
        moved = (points - np.tile(self.offset, pairs)) / np.tile(self.scale, pairs)
        return moved.clip(0, np.tile(self.picture, pairs))

    def mask_to_model(self, mask: np.ndarray, shape: tuple[int, int], fill: int) -> np.ndarray:
        """A map that covers the picture, as one of `shape` (height, width) that covers the input. Padding is `fill`."""
        columns, rows = (
            (_centres(count) * self.model[axis] - self.offset[axis]) / (self.scale[axis] * self.picture[axis])
            for axis, count in enumerate(shape[::-1])
        )
        return _sample(mask, rows, columns, fill)


def _centres(count: int) -> np.ndarray:
    """The centres of `count` pixels, as shares of the side."""
    return (np.arange(count) + 0.5) / count


def _sample(mask: np.ndarray, rows: np.ndarray, columns: np.ndarray, fill: int) -> np.ndarray:
    """The mask's nearest values at these shares of its height and width."""
    height, width = mask.shape
    found = mask[
        np.ix_((rows * height).astype(int).clip(0, height - 1), (columns * width).astype(int).clip(0, width - 1))
    ]
    inside = np.outer((rows >= 0) & (rows < 1), (columns >= 0) & (columns < 1))
    return np.where(inside, found, np.array(fill))
