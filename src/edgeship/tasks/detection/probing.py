"""Evidence for a layout, without labels: when a picture is moved, boxes that are read rightly move with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgeship.frames.frameset import Feed
from edgeship.results.detector import Coding, Layout
from edgeship.results.task import Head
from edgeship.tasks.detection.boxes import Detections
from edgeship.tasks.detection.heads import side_axes
from edgeship.tasks.detection.task import Detection
from edgeship.tasks.settings import Limits

FRAMES = 4  # those with the most boxes are run again
SHIFT = 32  # pixels: a whole cell of the coarsest map, so that a detector finds much the same again
MIRRORED_WITHIN = 4  # pixels. Measuring from the wrong place in a cell costs a whole stride
FOLLOWING = 0.2  # the share of boxes that the right layout finds again, at least
LEAD = 2  # times as many as any other layout


@dataclass(frozen=True)
class Probe:
    """The float model, and a few frames with its outputs for each."""

    model: Callable[[Feed], Feed]
    feeds: Sequence[Feed]
    outputs: Sequence[Feed]

    def box_form(self, layout: Layout) -> Layout | None:
        """The layout with the form of finished boxes that the model shows, or None if it shows none."""
        width = layout["size"][0]
        shift = min(SHIFT, 2 ** max(int(np.log2(width)) - 2, 0))
        columns = (np.arange(width) - shift).clip(0)
        forms = _with_codings(layout, "xyxy", "yxyx", "xywh")
        found = self._best(forms, columns, lambda corners: corners + np.array([shift, 0, shift, 0]), shift / 4)
        if found and found["coding"] == "xywh":  # a corner moves as a centre does, except in a mirror
            return self._in_a_mirror(_with_codings(layout, "xywh", "ltwh")) or found
        return found

    def grid_offset(self, layout: Layout) -> Layout | None:
        """The layout that measures from where the model does: a cell's corner or its centre."""
        return self._in_a_mirror([{**layout, "grid_offset": offset} for offset in (0.0, 0.5)])

    def _in_a_mirror(self, layouts: list[Layout]) -> Layout | None:
        width = layouts[0]["size"][0]

        def mirrored(corners: np.ndarray) -> np.ndarray:
            return corners[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0, width, 0]

        return self._best(layouts, np.arange(width)[::-1], mirrored, MIRRORED_WITHIN)

    def _best(
        self, layouts: list[Layout], columns: np.ndarray, move: Callable[[np.ndarray], np.ndarray], within: float
    ) -> Layout | None:
        """The moved picture is made of these `columns`, and `move` does the same to boxes."""
        tasks = [Detection(Head(task="detection", outputs=[], reason="", layout=one), Limits(), []) for one in layouts]
        counts = np.array([len(tasks[0].decode(outputs).confident().scores) for outputs in self.outputs])
        followed = np.zeros((len(layouts), 2))
        for frame in np.argsort(-counts, kind="stable")[: min(FRAMES, np.count_nonzero(counts))]:
            feed = self.feeds[frame]
            name, pixels = next((name, values) for name, values in feed.items() if values.ndim == 4)
            moved = self.model(feed | {name: pixels.take(columns, axis=side_axes(pixels.shape)[0])})
            for row, task in zip(followed, tasks):
                before = task.decode(self.outputs[frame]).confident()
                row += _found_again(before, move(before.corners), task.decode(moved), within), len(before.scores)
        shares = followed[:, 0] / np.maximum(followed[:, 1], 1)
        second, first = np.argsort(shares, kind="stable")[-2:]
        return layouts[first] if shares[first] >= max(FOLLOWING, LEAD * shares[second]) else None


def _with_codings(layout: Layout, *codings: Coding) -> list[Layout]:
    return [{**layout, "coding": coding} for coding in codings]


def _found_again(before: Detections, expected: np.ndarray, after: Detections, within: float) -> int:
    is_near = np.abs(expected[:, None] - after.corners).max(axis=2) <= within
    return int((is_near & (before.classes[:, None] == after.classes)).any(axis=1).sum())
