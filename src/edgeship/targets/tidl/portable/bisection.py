"""Finding the layers that crash a compiler, given only whether it survives with some of them denied."""

from collections.abc import Callable

MOST_CULPRITS = 4


def culprits(layers: list[str], survives: Callable[[list[str]], bool]) -> list[str] | None:
    """For a compiler that fails with none denied. None if denying a few layers does not cure it."""
    if not survives(layers):
        return None
    found: list[str] = []
    good = 0  # it survives with this many leading layers offloaded
    while len(found) < MOST_CULPRITS and good < len(layers):
        bad = len(layers)
        while bad - good > 1:
            middle = (good + bad) // 2
            if survives(found + layers[middle:]):
                good = middle
            else:
                bad = middle
        found.append(layers[good])
        good += 1
        if survives(found):
            return found
    return None
