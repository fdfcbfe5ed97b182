"""State that neither names nor layers show: an input whose frames hold what one of the model's outputs gives."""

from collections.abc import Callable, Sequence

import numpy as np

from edgeship.frames.frameset import Feed, FrameSet

MOST_FRAMES, MOST_VALUES = 64, 4096
ALIKE = 0.25  # of their spread: how far the means and the spreads of two samples of one state may differ
SAME = 1e-3  # of the change in one step: rounding


def recorded_state(
    feedable: Sequence[Sequence[str]], frames: FrameSet, model: Callable[[Feed], Feed]
) -> dict[str, str]:
    """Of the pairs of an input and an output, those that the frames leave in doubt. One input is left to bring news."""
    found: dict[str, str] = {}
    if not feedable:
        return found
    given: dict[str, list[np.ndarray]] = {name: [] for name in frames.inputs}
    made: dict[str, list[np.ndarray]] = {output: [] for _, output in feedable}
    for index in range(0, len(frames), -(-len(frames) // MOST_FRAMES)):
        feed = frames[index]
        for kept, values in (given, feed), (made, model(feed)):
            for name, rows in kept.items():
                rows.append(_sample(values[name]))
    for name, output in feedable:
        if name in found or output in found.values() or len(found) + 1 == len(frames.inputs):
            continue
        own, outputs = np.array(given[name]), np.array(made[output])
        # Two pictures of a pair are alike too, and so are a filter's first input and its result.
        twins = [np.array(given[other]) for other in given if other != name and feed[other].shape == feed[name].shape]
        is_signal = name == frames.inputs[0] or any(_are_alike(own, twin) for twin in twins)
        if not own.any() or _follow_on(own, outputs) or (_are_alike(own, outputs) and not is_signal):
            found[name] = output
    return found


def _sample(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values.ravel()[:: values.size // MOST_VALUES | 1].astype(np.float64), posinf=0, neginf=0)


def _follow_on(given: np.ndarray, made: np.ndarray) -> bool:
    """Whether one frame holds what the model gave for another, beyond what that one held itself."""
    gaps = np.array([np.abs(made - row).max(axis=1) for row in given])
    follows = (gaps < SAME * gaps.diagonal()).any(axis=1)
    # A single number meets one of many others by chance.
    return bool(follows.any() if given.shape[1] > 1 else follows.mean() > 0.5)


def _are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Which still shows where a recording's steps were thinned, so that none follows another."""
    gap = max(abs(first.mean() - second.mean()), abs(first.std() - second.std()))
    return bool(gap <= ALIKE * max(first.std(), second.std()))
