"""State that neither names nor layers show: an input whose frames hold what one of the model's outputs gives."""

from collections.abc import Callable, Sequence

import numpy as np

from edgeship.frames.frameset import Feed, FrameSet

MOST_FRAMES, MOST_VALUES = 64, 4096
ALIKE = 0.25  # of their spread: how far the means and the spreads of two samples of one state may differ


def recorded_state(
    feedable: Sequence[Sequence[str]], frames: FrameSet, model: Callable[[Feed], Feed]
) -> dict[str, str]:
    """Of the pairs of an input and an output, those that the frames leave in doubt. One input is left to bring news."""
    found: dict[str, str] = {}
    if not feedable:
        return found
    given: dict[str, list[np.ndarray]] = {name: [] for name, _ in feedable}
    made: dict[str, list[np.ndarray]] = {output: [] for _, output in feedable}
    for index in range(0, len(frames), -(-len(frames) // MOST_FRAMES)):
        feed = frames[index]
        for kept, values in (given, feed), (made, model(feed)):
            for name, rows in kept.items():
                rows.append(_sample(values[name]))
    for name, output in feedable:
        is_free = name not in found and output not in found.values() and len(found) + 1 < len(frames.inputs)
        if is_free and _may_be_fed(np.array(given[name]), np.array(made[output])):
            found[name] = output
    return found


def _sample(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values.ravel()[:: values.size // MOST_VALUES | 1].astype(np.float64), posinf=0, neginf=0)


def _may_be_fed(given: np.ndarray, made: np.ndarray) -> bool:
    """A state is given as zeros, or was recorded from the model. Its steps may have been thinned and shuffled."""
    spread = max(given.std(), made.std())
    are_alike = max(abs(given.mean() - made.mean()), abs(given.std() - made.std())) <= ALIKE * spread
    return bool(not given.any() or are_alike)
