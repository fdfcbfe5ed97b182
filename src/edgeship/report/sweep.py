"""A sweep's points side by side: each one's figures, and the table of them as text and as CSV."""

import csv
import io
import shlex
from collections.abc import Collection

from edgeship.results.evaluation import OUR_METRICS, figure_text
from edgeship.results.summary import Summary, SweepPoint, SweepSummary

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
