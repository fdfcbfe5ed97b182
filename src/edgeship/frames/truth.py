"""What is true of one frame, whichever format its labels came in."""

from dataclasses import dataclass

import numpy as np

IGNORED = -1  # in a mask, a pixel that has no class


@dataclass(frozen=True)
class Boxes:
    corners: np.ndarray  # [n, 4]: left, top, right and bottom, in the picture's own pixels
    classes: np.ndarray  # [n] indices into the class names
    crowd: np.ndarray  # [n] COCO's flag for a region of many objects, which are neither hits nor misses


@dataclass(frozen=True)
class Truth:
    """One field is set, the same for every frame of a set. `FrameSet.label_kind` names it."""

    classes: tuple[int, ...] | None = None  # one for the kind "class"; any number for "classes"
    values: np.ndarray | None = None
    boxes: Boxes | None = None
    mask: np.ndarray | None = None  # [height, width] of the picture: a class index or IGNORED

    @property
    def highest_class(self) -> int | None:
        """Of a frame's own classes, or of its mask's."""
        if self.mask is not None:
            return int(self.mask.max(initial=0))
        return max(self.classes or (), default=None)
