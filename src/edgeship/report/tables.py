"""The columns of the pages that set builds side by side, under headings in words."""

import shlex

from edgeship.report import sweep, wording
from edgeship.report.overview import LABELLED
from edgeship.results.evaluation import OUR_METRICS
from edgeship.results.summary import SweepPoint, SweepSummary

COSTS = ("size_mb", "latency_ms", "estimated_ms", "estimated_sram_kb", "memory_mb", "offload")
MEANINGS = {
    "margin_db": "That is how much a point's error could grow before it missed the gate: 6 dB is twice the error."
}
NAME_NO_FILE = ("quantize", "preprocess")  # groups of settings


def cost_columns(points: list[SweepPoint], but: str = "") -> list[str]:
    return [name for name in COSTS if name != but and any(sweep.figure(point, name) is not None for point in points)]


def cells(point: SweepPoint, columns: list[str]) -> dict[str, str]:
    """A number stays on one line with its unit."""
    shown = {name: sweep.figure_shown(point, name).replace(" ", "\xa0", 1) for name in columns}
    return {wording.capitalised(sweep.title(name)): text for name, text in shown.items()}


def accuracy(point: SweepPoint) -> str:
    """The most direct measure that a build has, beside the float model's if that has one."""
    metrics = point["metrics"]
    name = next((name for name in OUR_METRICS if name in metrics), "")
    in_float = f" ({sweep.figure_shown(point, LABELLED[name])} in float)" if LABELLED.get(name) in metrics else ""
    return name and f"{sweep.title(name)} {sweep.figure_shown(point, name)}{in_float}"


def outcome(point: SweepPoint) -> str:
    """How a build ended."""
    if point["metrics"] and not point["passed"]:
        return "did not pass the gate"
    return {"compiled": "passed" if point["passed"] else "compiled"}.get(point["status"], point["status"])


def standing(point: SweepPoint, table: SweepSummary) -> str:
    if sweep.is_best(point, table):
        return "best"
    return "on the front" if point["pareto"] else outcome(point)


def settings(point: SweepPoint, private: bool) -> list[str]:
    """What sets a point apart. Any other setting than these may name a file, which a private page must not."""
    words = point["settings"].split(" ")
    if not private:
        return words
    keys = {word: word.partition("=")[0] for word in shlex.split(point["command"]) if word in words}
    return [
        word if key == "target" or key.partition(".")[0] in NAME_NO_FILE else f"{key}=…" for word, key in keys.items()
    ]
