"""Taking the answers to one feed of a set apart, frame by frame."""

from collections.abc import Iterator

from edgeship.frames.frameset import Feed, FrameSet
from edgeship.tasks.base import Label
from edgeship.tasks.settling import frames_in


def members(
    frames: FrameSet, position: int, first: Feed, second: Feed
) -> Iterator[tuple[int, Feed, Feed, Label | None]]:
    """Each frame's number, both models' outputs and its label, without the repeats that fill the last feed."""
    indices = range(position * frames.batch, len(frames.samples))
    for index, one, other in zip(indices, frames_in(first, frames.batch), frames_in(second, frames.batch)):
        truth = frames.truth(index)
        yield index, one, other, None if truth is None else Label(truth, frames.geometry(index), frames.category_ids)
