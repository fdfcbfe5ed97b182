"""What the report shows of the outputs: a sample for a scatter plot, and the worst frames."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from edgeship.evaluate.verdict import TaskReading
from edgeship.frames.frameset import Feed, FrameSet
from edgeship.frames.pictures import grey_levels, planes
from edgeship.results.evaluation import ClassScore, WorstFrame
from edgeship.results.frames import PREPROCESS
from edgeship.tasks.parts import OutputErrors, Part

WORST_FRAMES = 6
POINTS = 200
SAMPLED_FRAMES = 16
LARGEST = (480, 480)  # of a drawn answer


def four_digits(value: float) -> float:
    return float(f"{value:.4g}") if math.isfinite(value) else 0.0


class ScatterSample:
    """Values from the first frames. Each channel's largest is among them, as a detector's scores are mostly 0."""

    def __init__(self) -> None:
        self.kept: dict[tuple[str, int], list[np.ndarray]] = {}
        self.random = np.random.default_rng(0)

    def add(self, errors: dict[str, OutputErrors], expected: Feed, actual: Feed) -> None:
        for name, each in errors.items():
            for axis in each.along:
                self._add(name, axis, expected[name], actual[name])

    def _add(self, name: str, axis: int, expected: np.ndarray, actual: np.ndarray) -> None:
        kept = self.kept.setdefault((name, axis), [])
        if len(kept) < SAMPLED_FRAMES:
            pair = [np.moveaxis(np.atleast_1d(values), axis, 0) for values in (expected, actual)]
            wanted, got = (values.reshape(len(values), -1) for values in pair)
            rows = np.arange(len(wanted))
            others = self.random.integers(wanted.shape[1], size=(min(wanted.shape[1] - 1, 7), len(wanted)))
            columns = np.vstack([wanted.argmax(1), others])
            kept.append(np.stack([wanted[rows, columns], got[rows, columns]], -1).astype(np.float32))

    def of(self, name: str, part: Part) -> list[list[float]]:
        points = np.concatenate(self.kept[name, part.axis])[:, part.channels].reshape(-1, 2)
        order = np.argsort(-points[:, 0], kind="stable")
        top, rest = order[: POINTS // 10], order[POINTS // 10 :]
        chosen = [*top, *rest[:: math.ceil(len(rest) / (POINTS - POINTS // 10)) or 1]]
        return [[four_digits(value) for value in point] for point in points[chosen].tolist()]


@dataclass(frozen=True)
class WorstCase:
    badness: float
    difference: str
    index: int
    reading: TaskReading
    expected: Feed
    actual: Feed


class WorstCases:
    def __init__(self) -> None:
        self.cases: list[WorstCase] = []

    def add(self, badness: float, index: int, reading: TaskReading, expected: Feed, actual: Feed) -> None:
        """Takes the frame that `reading` has just compared."""
        difference = reading.task.difference(reading.tallies[-1])
        self.cases.append(WorstCase(badness, difference, index, reading, expected, actual))
        self.cases = sorted(self.cases, key=lambda case: (-case.badness, case.index))[:WORST_FRAMES]


def report_sample(case: WorstCase, frames: FrameSet, out: Path) -> WorstFrame:
    """Describes one of the worst frames, and writes the pictures that its task draws of both answers."""
    task, picture = case.reading.task, _picture(frames, case.index)
    feeds = [{name: np.nan_to_num(each) for name, each in feed.items()} for feed in (case.expected, case.actual)]
    exact, ours = map(task.decode, feeds)

    def described(answer: object) -> list[ClassScore] | None:
        return [{"label": label, "score": four_digits(score)} for label, score in task.describe(answer)] or None

    def drawn(answer: object, model: str) -> str | None:
        if (drawing := task.draw(answer, exact, picture and picture.copy())) is None:
            return None
        file = f"worst/{case.index}_{model}.{'jpg' if drawing.mode == 'RGB' else 'png'}"
        (out / "worst").mkdir(exist_ok=True)
        drawing.thumbnail(LARGEST)
        drawing.save(out / file, quality=85)
        return file

    truth = frames.truth(case.index)
    return {
        "index": case.index,
        "name": frames.samples[case.index],
        "label": ", ".join(map(task.class_name, truth.classes)) if truth and truth.classes else None,
        "output": case.reading.output,
        "task": case.reading.name,
        "difference": case.difference,
        "float": described(exact),
        "float_map": drawn(exact, "float"),
        "int8": described(ours),
        "int8_map": drawn(ours, "int8"),
    }


def _picture(frames: FrameSet, index: int) -> Image.Image | None:
    """What the model saw, in its own pixels, if one of its inputs is a picture."""
    recipes = record["inputs"] if (record := PREPROCESS.find(frames.folder.parent)) else {}
    feed, row = divmod(index, frames.batch)
    for name, values in frames[feed].items():
        bands = planes(values[row : row + 1] if frames.batch > 1 else values)
        if bands is None or len(bands) not in (1, 3):
            continue
        if (recipe := recipes.get(name)) is None:
            bands = grey_levels(bands, float(bands.min()), float(bands.max()))
        elif not recipe["folded"]:
            scale, mean = (np.reshape(recipe[key], (-1, 1, 1)) for key in ("scale", "mean"))
            bands = np.rint(bands / scale + mean).clip(0, 255)
        bands = bands[::-1] if recipe and recipe["channels"] == "bgr" else bands
        return Image.merge("RGB", [Image.fromarray(band.astype(np.uint8)) for band in [*bands] * (3 // len(bands))])
    return None
