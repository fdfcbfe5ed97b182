"""A figure held against its limit: its verdict, a sentence on a miss, and the frames that would settle it."""

import math

from edgeship.results.evaluation import GateCheck, VerdictName, bounds_text, figure_text
from edgeship.tasks.base import Figure

ROUNDING = 1e-9
MOST_FRAMES = 100_000  # a figure that needs more sits at its limit
FEWEST_FRAMES = 8
WIDEST_MARGIN_DB = 60.0


def verdict_of(figure: Figure) -> VerdictName:
    if figure.interval.low >= figure.least - ROUNDING:
        return "passed"
    return "failed" if figure.interval.high < figure.least else "inconclusive"


def margin_db(figure: Figure) -> float:
    """By how much the error could grow before the estimate misses the limit. A loss grows as the error's amplitude."""
    value = figure.interval.value if figure.forecast is None else figure.forecast
    if figure.unit == "dB":
        return value - figure.least
    return min(20 * math.log10(max(1 - figure.least, 1e-6) / max(1 - value, 1e-9)), WIDEST_MARGIN_DB)


def more_frames(figure: Figure, frames: int) -> int:
    """About how many more frames would settle it, if its estimate held: an interval narrows with their square root."""
    value, low, high = figure.interval
    reach = value - low if value >= figure.least else high - value
    if not math.isfinite(reach):
        return max(2 * FEWEST_FRAMES, frames)
    more = frames * (reach / max(abs(value - figure.least), ROUNDING)) ** 2 - frames
    return int(float(f"{min(max(more, FEWEST_FRAMES, frames / 5), MOST_FRAMES):.2g}"))


def as_check(figure: Figure, task: str, output: str) -> GateCheck:
    value, low, high = (round(end, 4) if math.isfinite(end) else None for end in map(float, figure.interval))
    check = GateCheck(
        task=task,
        output=output,
        part=figure.part,
        measure=figure.name,
        title=figure.title,
        unit=figure.unit,
        value=value or 0.0,
        low=low,
        high=high,
        least=round(float(figure.least), 6),
        ours=None if figure.ours is None else round(float(figure.ours), 4),
        float_model=None if figure.float_model is None else round(float(figure.float_model), 4),
        verdict=verdict_of(figure),
        failure=None,
    )
    if check["verdict"] != "passed":
        where = f"output '{output}'" + ("" if figure.part == "all" else f" ({figure.part})")
        found = f"{figure_text(check['value'], figure.unit)} ({bounds_text(check)})"
        note = f", {figure.note}" if figure.note and value is not None and value < figure.least else ""
        least = figure_text(figure.least, figure.unit)
        check["failure"] = f"For {where}, {figure.title} is {found}{note}, and needs {least}"
    return check
