"""A sweep's points side by side: the Pareto front, and the best point within the user's limits."""

import csv
import io
import math
import shlex
from typing import Any

from edgeship.errors import UserError

Summary = dict[str, Any]
Point = dict[str, Any]

ACCURACIES = ("accuracy", "agreement", "mask_agreement", "sqnr_db")  # the most direct first
COSTS = ("size_mb", "latency_ms", "memory_mb")
COUNTABLE = 100  # frames; a share of fewer is too coarse to rank by
FIGURES = {"size_mb": "{:.3f}", "mmacs": "{:,.1f}", "memory_mb": "{:.2f}", "offload": "{:.1%}", "latency_ms": "{:.2f}"}


def merit(summary: Summary, objective: str | None, **limits: float | None) -> float:
    """What a search maximises. Its default is SQNR, the one measure that every point has, whatever its frames."""
    point = _point("", summary, set())
    value = _merit(point, objective or "sqnr_db") if _sound(point) and _within(point, limits) else None
    return -math.inf if value is None else value


def compare(summaries: dict[str, Summary], objective: str | None, **limits: float | None) -> dict[str, Any]:
    settings = [set(shlex.split(summary["command"])) for summary in summaries.values()]
    common = set.intersection(*settings) if settings else set()
    points = [_point(number, summary, common) for number, summary in summaries.items()]
    sound = [point for point in points if _sound(point)]
    objective = objective or _objective(sound or points)
    ranked = [point for point in sound if _merit(point, objective) is not None]
    merits = {p["point"]: (_merit(p, objective), *(-_measured(p, cost, math.inf) for cost in COSTS)) for p in ranked}
    for point in points:
        point["score"] = (point["metrics"] | point).get(objective) if point["point"] in merits else None
        own = merits.get(point["point"])
        point["pareto"] = own is not None and not any(_beats(other, own) for other in merits.values())
    allowed = [point for point in ranked if _within(point, limits)]
    best = max(allowed, key=lambda point: merits[point["point"]], default=None)
    table = {"status": "swept", "objective": objective, "points": points, "best": None, "command": None}
    if best:
        step = "build it for its vendor's compiler" if best["status"] == "prepared" else "deploy it"
        verdict = f"The best point by {objective} is {best['point']}. To {step}:"
        return table | {"best": best["point"], "command": best["command"], "verdict": verdict}
    if all(point["status"] == "failed" for point in points):
        errors = {point["error"] for point in points}
        cause = "Every point of the sweep failed"
        remedy = errors.pop() if len(errors) == 1 else "Each one's cause is in the table and in sweep.csv."
        return table | UserError(cause, remedy).as_failure() | {"verdict": f"{cause}."}
    if sound and not ranked:
        return table | {"verdict": f"No point has a figure called '{objective}'. Set sweep.objective to a column."}
    return table | {"verdict": "No point was measured, passed the gate and met the limits under `sweep`."}


def cells(table: dict[str, Any]) -> list[list[str]]:
    """A header and a row for each point, for people to read."""
    formats = dict.fromkeys(_metric_names(table), "{:.4g}") | FIGURES
    rows = [["point", "settings", "status", *formats, "front"]]
    for point in table["points"]:
        values = point["metrics"] | point
        figures = ["" if values.get(name) is None else form.format(values[name]) for name, form in formats.items()]
        figures[-1] += " (emulated)" * point["emulated"]
        mark = "best" if point["point"] == table["best"] else "yes" * point["pareto"]
        rows.append([point["point"], point["settings"], point["status"], *figures, mark])
    return rows


def as_csv(table: dict[str, Any]) -> bytes:
    names = ["point", "settings", "status", *_metric_names(table), *FIGURES, "emulated", "pareto", "error", "command"]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_inert, names))
    for point in table["points"]:
        writer.writerow(_inert((point["metrics"] | point).get(name)) for name in names)
    return text.getvalue().encode(errors="backslashreplace")


def _inert(value: Any) -> Any:
    """A spreadsheet would run text such as `+key=value` as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def _metric_names(table: dict[str, Any]) -> list[str]:
    return list({name: None for point in table["points"] for name in point["metrics"] if name != "clipped"})


def _point(number: str, summary: Summary, common: set[str]) -> Point:
    evaluation, offload = summary.get("evaluation") or {}, summary.get("offload")
    timed = [device for device in summary.get("devices", []) if device["ok"]]

    def millions(key: str) -> float | None:
        return None if summary.get(key) is None else summary[key] / 1e6

    return {
        "point": number,
        "settings": " ".join(word for word in shlex.split(summary["command"]) if word not in common),
        "command": summary["command"],
        "status": summary["status"],
        "error": summary.get("error"),
        "passed": bool(evaluation.get("passed")),
        "frames": evaluation.get("frames", 0),
        "metrics": evaluation.get("metrics", {}),
        "size_mb": millions("size_bytes"),
        "mmacs": millions("macs"),
        "memory_mb": millions("activation_bytes"),
        "offload": offload["offloaded"] / max(offload["nodes"], 1) if offload else None,
        "latency_ms": max((device["latency_ms"]["median"] for device in timed), default=None),
        "emulated": any(device.get("emulated") for device in timed),
    }


def _sound(point: Point) -> bool:
    return point["status"] != "failed" and point["passed"]


def _objective(points: list[Point]) -> str:
    countable = all(point["frames"] >= COUNTABLE for point in points)
    shared = (name for name in ACCURACIES if countable and all(name in point["metrics"] for point in points))
    return next(shared, "sqnr_db")


def _merit(point: Point, objective: str) -> float | None:
    value = (point["metrics"] | point).get(objective)
    if not isinstance(value, int | float):
        return None
    return -value if objective in (*COSTS, "mmacs") else value


def _beats(one: tuple[Any, ...], other: tuple[Any, ...]) -> bool:
    return one != other and all(mine >= theirs for mine, theirs in zip(one, other))


def _measured(point: Point, figure: str, otherwise: float | None) -> Any:
    """An emulator's latency is no measurement."""
    return otherwise if point[figure] is None or (figure == "latency_ms" and point["emulated"]) else point[figure]


def _within(point: Point, limits: dict[str, float | None]) -> bool:
    """A figure that was not measured meets no limit."""
    for name, limit in limits.items():
        bound, _, figure = name.partition("_")
        value = _measured(point, figure, None)
        if limit is not None and (value is None or (value > limit if bound == "max" else value < limit)):
            return False
    return True
