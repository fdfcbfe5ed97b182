"""`quantize.optimise=speed`: the fewest split gates with which the model still clears the gate."""

import logging
from collections.abc import Callable
from math import inf

from edgeship.quantize.calibrator import Calibration, Promotion
from edgeship.quantize.mixed import AIM_DB, Attempt, Goal, attempt

log = logging.getLogger(__name__)

PRICES = (10.0, 25.0, 60.0, 150.0, 400.0, 2000.0, inf)  # of time in noise; halving the list takes three builds


def quickest(
    usual: Calibration, first: Attempt, at_price: Callable[[float], Calibration], goal: Goal
) -> tuple[Calibration, Attempt]:
    """The 8-bit build at the highest price that keeps its margin, or else the usual one, whose build is `first`."""
    best, tried = (usual, first), {tuple(usual.split_gates): first}
    prices: tuple[float, ...] = PRICES if first.verdict.margin_db >= AIM_DB else ()
    while prices and best[0].split_time > 0:
        middle = len(prices) // 2
        calibration = at_price(prices[middle])
        gates = tuple(calibration.split_gates)
        if gates not in tried:
            log.info("For speed, a build with %d split gates is tried", len(gates))
            tried[gates] = attempt(calibration, Promotion(), goal)
        passes = tried[gates].verdict.margin_db >= AIM_DB
        if passes and calibration.split_time < best[0].split_time:
            best = calibration, tried[gates]
        prices = prices[middle + 1 :] if passes else prices[:middle]
    return best
