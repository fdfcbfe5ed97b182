"""Ranking a sweep's points: the Pareto front, and the best point within the user's limits."""

import math
import shlex

from edgeship.errors import UserError
from edgeship.report.sweep import figure, figure_shown, point_of, title
from edgeship.results.summary import Summary, SweepPoint, SweepSummary, mark_failed

# Only labels can compare points whose float models differ, as by their preprocessing. Without them, the gate's margin
# is the one figure that covers every output, and a project's own task and metric.
OBJECTIVES = ("map", "accuracy", "miou", "r2", "margin_db")
COSTS = ("size_mb", "latency_ms", "memory_mb", "estimated_ms", "estimated_sram_kb")
COUNTABLE = 100  # an accuracy on fewer frames is too coarse to rank by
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
        mark_failed(table, error)
        table["verdict"] = f"{error.cause}."
    elif sound and not ranked:
        table["verdict"] = f"No point has a figure called '{objective}'. Set sweep.objective to a column."
    else:
        table["verdict"] = "No point was measured, passed the gate and met your limits, such as sweep.max_size_mb."
    if strict and 0 < len(failed) < len(points):
        error = UserError(
            f"sweep.strict is set, and these points failed: {', '.join(failed)}", "See the table for why."
        )
        mark_failed(table, error)
    return table


def _reason(best: SweepPoint, allowed: list[SweepPoint], ranked: list[SweepPoint], objective: str) -> str:
    fit = "passed the gate" + (" and met your limits" if len(allowed) < len(ranked) else "")
    if len(allowed) == 1:
        return f"no other {fit}"
    most = "lowest" if objective in LESS_IS_BETTER else "highest"
    lead = f"it has the {most} {title(objective)}, {figure_shown(best, objective)}, of the {len(allowed)} that {fit}"
    tied = [point["point"] for point in allowed if point is not best and point["score"] == best["score"]]
    return lead + (f"; it ties with {', '.join(tied)}, and then size and time decide" if tied else "")


def _tell_namesakes_apart(points: list[SweepPoint], summaries: list[Summary]) -> None:
    """Files such as v1/model.onnx and v2/model.onnx have one name, and are two models."""
    sources = [summary["hashes"].get("model", "") for summary in summaries]
    by_name: dict[str, set[str]] = {}
    for point, source in zip(points, sources):
        by_name.setdefault(point["model"], set()).add(source)
    for point, source in zip(points, sources):
        if source and len(by_name[point["model"]] - {""}) > 1:
            point["model"] += f"@{source[:8]}"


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
