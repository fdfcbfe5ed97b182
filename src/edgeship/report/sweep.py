"""A sweep's points side by side: the Pareto front, and the best point within the user's limits."""

import csv
import io
import math
import shlex
from collections.abc import Collection

from edgeship.errors import UserError
from edgeship.results.evaluation import OUR_METRICS, figure_text
from edgeship.results.summary import Summary, SweepPoint, SweepSummary

# Only labels can compare points whose float models differ, as by their preprocessing. Without them, the gate's margin
# is the one figure that covers every output, and a project's own task and metric.
OBJECTIVES = ("map", "accuracy", "miou", "r2", "margin_db")
COSTS = ("size_mb", "latency_ms", "memory_mb", "estimated_ms", "estimated_sram_kb")
COUNTABLE = 100  # an accuracy on fewer frames is too coarse to rank by
FIGURES = {"size_mb": "{:.3f}", "mmacs": "{:,.1f}", "memory_mb": "{:.2f}", "offload": "{:.1%}", "latency_ms": "{:.2f}"}
ESTIMATES = {"estimated_ms": "{:.2f}", "estimated_cycles": "{:,}", "estimated_sram_kb": "{:,.1f}"}  # a compiler's

COLUMNS = {  # each with its title and its form
    "margin_db": ("margin to the gate", "{:.2f} dB"),
    "size_mb": ("size", "{:,.3f} MB"),
    "mmacs": ("multiply-adds", "{:,.1f} M"),
    "memory_mb": ("working memory", "{:,.2f} MB"),
    "offload": ("layers offloaded", "{:.0%}"),
    "latency_ms": ("median time", "{:,.2f} ms"),
    "estimated_ms": ("estimated time", "{:,.2f} ms"),
    "estimated_cycles": ("estimated cycles", "{:,}"),
    "estimated_sram_kb": ("estimated SRAM", "{:,.1f} KiB"),
}
LESS_IS_BETTER = (*COSTS, "mmacs", "estimated_cycles")

Rank = tuple[float, ...]  # the objective and then each cost, all signed so that more is better


def merit(summary: Summary, objective: str | None, strict: bool = False, **limits: float | None) -> float:
    """What a search maximises. Its default is a measure of the task that every point has, whatever its frames."""
    point = point_of("", summary)
    rank = _rank(point, objective or _objective([point], counts=False))
    return rank[0] if rank and _within(point, limits) else -math.inf


def compare(
    summaries: dict[str, Summary], objective: str | None, strict: bool = False, **limits: float | None
) -> SweepSummary:
    """The table of the runs in `summaries`, which are keyed by the number of their point."""
    settings = [set(shlex.split(summary["command"])) for summary in summaries.values()]
    common = set.intersection(*settings) if settings else set()
    points = [point_of(number, summary, common) for number, summary in summaries.items()]
    _tell_namesakes_apart(points, list(summaries.values()))
    sound = [point for point in points if _sound(point)]
    objective = objective or _objective(sound or points)

    ranks = {point["point"]: rank for point in points if (rank := _rank(point, objective))}
    ranked = [point for point in points if point["point"] in ranks]
    for point in ranked:
        point["score"] = figure(point, objective)
        rivals = (ranks[other["point"]] for other in ranked if other["model"] == point["model"])
        point["pareto"] = not any(_dominates(rival, ranks[point["point"]]) for rival in rivals)
    allowed = [point for point in ranked if _within(point, limits)]

    table = SweepSummary(status="swept", objective=objective, points=points, best=None, command=None, verdict="")
    bests: dict[str, SweepPoint] = {}
    for point in sorted(allowed, key=lambda point: ranks[point["point"]], reverse=True):
        bests.setdefault(point["model"], point)
    table["best_by_model"] = {model: bests[model]["point"] for model in sorted(bests)}
    failed = [point["point"] for point in points if point["status"] == "failed"]
    if bests and len({point["model"] for point in points if point["status"] != "failed"}) > 1:
        named = ", ".join(f"{number} for {model}" for model, number in table["best_by_model"].items())
        table["verdict"] = f"Each model is ranked alone. The best points by {title(objective)} are {named}:"
    elif bests:
        (best,) = bests.values()
        step = "build it for its vendor's compiler" if best["status"] == "prepared" else "deploy it"
        table["best"], table["command"] = best["point"], best["command"]
        table["verdict"] = (
            f"Point {best['point']} is the best, as {_reason(best, allowed, ranked, objective)}. To {step}:"
        )
    elif len(failed) == len(points):
        errors = {point["error"] for point in points if point["error"]}
        remedy = errors.pop() if len(errors) == 1 else "Each one's cause is in the table and in sweep.csv."
        error = UserError("Every point of the sweep failed", remedy)
        table.update({"status": "failed", "error": str(error), "cause": error.cause, "remedy": error.remedy})
        table["verdict"] = f"{error.cause}."
    elif sound and not ranked:
        table["verdict"] = f"No point has a figure called '{objective}'. Set sweep.objective to a column."
    else:
        table["verdict"] = "No point was measured, passed the gate and met your limits, such as sweep.max_size_mb."
    if strict and 0 < len(failed) < len(points):
        error = UserError(
            f"sweep.strict is set, and these points failed: {', '.join(failed)}", "See the table for why."
        )
        table.update({"status": "failed", "error": str(error), "cause": error.cause, "remedy": error.remedy})
    return table


def _reason(best: SweepPoint, allowed: list[SweepPoint], ranked: list[SweepPoint], objective: str) -> str:
    fit = "passed the gate" + (" and met your limits" if len(allowed) < len(ranked) else "")
    if len(allowed) == 1:
        return f"no other {fit}"
    most = "lowest" if objective in LESS_IS_BETTER else "highest"
    lead = f"it has the {most} {title(objective)}, {figure_shown(best, objective)}, of the {len(allowed)} that {fit}"
    tied = [point["point"] for point in allowed if point is not best and point["score"] == best["score"]]
    return lead + (f"; it ties with {', '.join(tied)}, and then size and time decide" if tied else "")


def title(column: str) -> str:
    """A metric of the user's own keeps its name."""
    return (COLUMNS.get(column) or OUR_METRICS.get(column) or (column,))[0]


def figure_shown(point: SweepPoint, column: str) -> str:
    """One of a point's figures with its unit, or nothing."""
    if (value := figure(point, column)) is None:
        return ""
    if column not in COLUMNS:
        return figure_text(value, OUR_METRICS[column][1] if column in OUR_METRICS else "number")
    emulated = " (emulated)" if column == "latency_ms" and point["emulated"] else ""
    return COLUMNS[column][1].format(value) + emulated


def is_best(point: SweepPoint, table: SweepSummary) -> bool:
    return point["point"] in (table["best"], *table.get("best_by_model", {}).values())


def _tell_namesakes_apart(points: list[SweepPoint], summaries: list[Summary]) -> None:
    """Files such as v1/model.onnx and v2/model.onnx have one name, and are two models."""
    sources = [summary["hashes"].get("model", "") for summary in summaries]
    by_name: dict[str, set[str]] = {}
    for point, source in zip(points, sources):
        by_name.setdefault(point["model"], set()).add(source)
    for point, source in zip(points, sources):
        if source and len(by_name[point["model"]] - {""}) > 1:
            point["model"] += f"@{source[:8]}"


def figure(point: SweepPoint, column: str) -> float | None:
    """The number in one of a point's columns, or None if it has none there."""
    value = _cell(point, column)
    return value if isinstance(value, int | float) else None


def cells(table: SweepSummary) -> list[list[str]]:
    """A header and a row for each point, for people to read."""
    formats = dict.fromkeys(_metric_names(table), "{:.4g}") | _figures(table)
    rows = [["point", "settings", "status", *formats, "front"]]
    for point in table["points"]:
        values = {column: figure(point, column) for column in formats}
        shown = {column: "" if value is None else formats[column].format(value) for column, value in values.items()}
        if point["emulated"]:
            shown["latency_ms"] += " (emulated)"
        on_front = "yes" if point["pareto"] else ""
        mark = "best" if is_best(point, table) else on_front
        rows.append([point["point"], point["settings"], point["status"], *shown.values(), mark])
    return rows


def as_csv(table: SweepSummary) -> bytes:
    names = [
        "point",
        "settings",
        "status",
        *_metric_names(table),
        *_figures(table),
        "emulated",
        "pareto",
        "error",
        "command",
    ]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_inert, names))
    for point in table["points"]:
        writer.writerow(_inert(_cell(point, name)) for name in names)
    return text.getvalue().encode(errors="backslashreplace")


def _cell(point: SweepPoint, column: str) -> object:
    return point.get(column, point["metrics"].get(column))


def _inert(value: object) -> object:
    """A spreadsheet would run text such as `+key=value` as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def _figures(table: SweepSummary) -> dict[str, str]:
    """The columns beside the metrics, with their formats. Estimates have them only if some point has any."""
    has_estimates = any(figure(point, name) is not None for point in table["points"] for name in ESTIMATES)
    return {"margin_db": "{:.2f}"} | FIGURES | (ESTIMATES if has_estimates else {})


def _metric_names(table: SweepSummary) -> list[str]:
    names = (name for point in table["points"] for name in point["metrics"] if name != "clipped")
    return list(dict.fromkeys(names))


def point_of(number: str, summary: Summary, common: Collection[str] = ()) -> SweepPoint:
    evaluation, offload = summary["evaluation"], summary["offload"]
    estimate = summary.get("estimate") or {}
    verified = [device for device in summary["devices"] if device["ok"]]
    medians = [latency["median"] for device in verified if (latency := device["latency_ms"])]
    return SweepPoint(
        point=number,
        model=summary.get("model", ""),
        settings=" ".join(word for word in shlex.split(summary["command"]) if word not in common),
        command=summary["command"],
        status=summary["status"],
        error=summary.get("error"),
        passed=evaluation["passed"] if evaluation else False,
        frames=evaluation["frames"] if evaluation else 0,
        margin_db=evaluation.get("margin_db") if evaluation else None,
        metrics=evaluation["metrics"] if evaluation else {},
        size_mb=_millions(summary["size_bytes"]),
        mmacs=_millions(summary["macs"]),
        memory_mb=_millions(summary["activation_bytes"]),
        offload=offload["offloaded"] / max(offload["nodes"], 1) if offload else None,
        latency_ms=max(medians, default=None),
        emulated=any(device["emulated"] for device in verified),
        estimated_ms=estimate.get("latency_ms"),
        estimated_cycles=estimate.get("cycles"),
        estimated_sram_kb=estimate.get("sram_kb"),
        score=None,
        pareto=False,
    )


def _millions(number: int | None) -> float | None:
    return None if number is None else number / 1e6


def _sound(point: SweepPoint) -> bool:
    return point["status"] != "failed" and point["passed"]


def _objective(points: list[SweepPoint], counts: bool = True) -> str:
    """The most direct measure of accuracy that every point has."""
    shared = (name for name in OBJECTIVES if all(figure(point, name) is not None for point in points))
    if not counts or any(point["frames"] < COUNTABLE for point in points):
        shared = (name for name in shared if name != "accuracy")
    return next(shared, "sqnr_db")


def _rank(point: SweepPoint, objective: str) -> Rank | None:
    """None for a point that failed, missed the gate or lacks the objective. A cost that was not measured is worst."""
    value = figure(point, objective)
    if value is None or not _sound(point):
        return None
    costs = [_measured(point, name) for name in COSTS]
    return (-value if objective in LESS_IS_BETTER else value, *(-math.inf if cost is None else -cost for cost in costs))


def _dominates(one: Rank, other: Rank) -> bool:
    return one != other and all(mine >= theirs for mine, theirs in zip(one, other))


def _measured(point: SweepPoint, column: str) -> float | None:
    """An emulator's latency is no measurement."""
    return None if column == "latency_ms" and point["emulated"] else figure(point, column)


def _within(point: SweepPoint, limits: dict[str, float | None]) -> bool:
    """Whether the point meets every limit, such as `max_size_mb`. A figure that was not measured meets none."""
    for name, limit in limits.items():
        if limit is None:
            continue
        bound, _, column = name.partition("_")
        value = _measured(point, column)
        if value is None or (value > limit if bound == "max" else value < limit):
            return False
    return True
