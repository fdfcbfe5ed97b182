"""Pictures from pictures, as in denoising and super-resolution: PSNR against the float model's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from edgeship.frames.frameset import Feed
from edgeship.frames.pictures import grey_levels, planes
from edgeship.tasks.base import Change, Figure, Label, Score, Task
from edgeship.tasks.drawing import enlarged, grey_map
from edgeship.tasks.evidence import Evidence
from edgeship.tasks.minorities import change_of_values


class PictureTally(NamedTuple):
    noise: float
    low: float
    high: float


class ImageToImage(Task[np.ndarray, PictureTally]):
    def decode(self, outputs: Feed) -> np.ndarray:
        return outputs[self.head["outputs"][0]].astype(np.float32, copy=False)

    def compare(self, expected: np.ndarray, actual: np.ndarray, label: Label | None) -> PictureTally:
        noise = np.square(actual - expected).mean(dtype=np.float64)
        return PictureTally(float(noise), float(expected.min()), float(expected.max()))

    def change(self, expected: Sequence[np.ndarray], actual: Sequence[np.ndarray]) -> Change | None:
        return change_of_values(expected, actual)

    def score(self, evidence: Evidence[PictureTally]) -> Score:
        """The peak is the range that the float model's pictures span."""
        noise, low, high = np.array(evidence.tallies).T
        psnr = evidence.decibels(np.full(len(noise), (high.max() - low.min()) ** 2), noise)
        return Score([Figure("psnr_db", "the PSNR", psnr, self.limits.min_psnr_db, "dB")])

    def badness(self, tally: PictureTally) -> float:
        return tally.noise / (tally.noise + (tally.high - tally.low) ** 2 / 12 or 1)

    def difference(self, tally: PictureTally) -> str:
        return f"The pixels differ by {tally.noise**0.5 / (tally.high - tally.low or 1):.2%} of their range (RMS)."

    def draw(self, answer: np.ndarray, reference: np.ndarray, picture: Image.Image | None) -> Image.Image | None:
        bands = planes(grey_levels(answer, float(reference.min()), float(reference.max())))
        if bands is None or len(bands) != 3:
            return grey_map(answer, reference)
        return enlarged(Image.fromarray(np.ascontiguousarray(bands.transpose(1, 2, 0))))
