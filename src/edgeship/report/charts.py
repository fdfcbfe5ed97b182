"""Line and scatter charts as inline SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from markupsafe import Markup, escape

from edgeship.report.sweep import figure, is_best, title
from edgeship.results.bundle import LayerPlacement
from edgeship.results.evaluation import OUR_METRICS, LayerErrorRecord
from edgeship.results.model import MemoryPlan
from edgeship.results.summary import SweepPoint, SweepSummary

WIDTH, HEIGHT = 380, 240  # small, so that the lettering stays legible on a phone
LEFT, RIGHT, TOP, BOTTOM = 50, 14, 10, 40
CHARTED = {"size_mb": "MB", "latency_ms": "ms", "estimated_ms": "ms", "estimated_sram_kb": "KiB"}  # a sweep's costs
NEAR = 20, 11  # across and down, within which two labels would collide
Pairs = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Axis:
    """Maps values from `low` to `high` onto positions from `start` to `end` in the picture."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def over(cls, values: Iterable[float], start: float, end: float) -> "Axis":
        numbers = list(values) or [0]
        margin = (max(numbers) - min(numbers)) * 0.04 or abs(numbers[0]) * 0.1 or 1
        return cls(min(numbers) - margin, max(numbers) + margin, start, end)

    def __call__(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    def ticks(self) -> list[float]:
        rough = (self.high - self.low) / 5
        decade = 10 ** math.floor(math.log10(rough))
        step = next(unit * decade for unit in (1, 2, 5, 10) if unit * decade >= rough)
        return [index * step for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


class Chart:
    def __init__(self, points: Pairs, x_label: str, y_label: str) -> None:
        self.x = Axis.over((point[0] for point in points), LEFT, WIDTH - RIGHT)
        self.y = Axis.over((point[1] for point in points), HEIGHT - BOTTOM, TOP)
        self.x_label, self.y_label = escape(x_label), escape(y_label)

    def line(self, points: Pairs, style: str) -> str:
        return f'<polyline class="{style}" points="{" ".join(f"{self.x(x)},{self.y(y)}" for x, y in points)}"/>'

    def dots(self, points: Pairs, style: str) -> str:
        return f'<path class="dots {style}" d="{"".join(f"M{self.x(x)} {self.y(y)}h0" for x, y in points)}"/>'

    def svg(self, *marks: str) -> Markup:
        base = HEIGHT - BOTTOM
        grid = [
            f'<path class="grid" d="M{self.x(tick)} {TOP}V{base}"/>'
            f'<text x="{self.x(tick)}" y="{base + 15}" text-anchor="middle">{tick:.4g}</text>'
            for tick in self.x.ticks()
        ] + [
            f'<path class="grid" d="M{LEFT} {self.y(tick)}H{WIDTH - RIGHT}"/>'
            f'<text x="{LEFT - 4}" y="{self.y(tick) + 4}" text-anchor="end">{tick:.4g}</text>'
            for tick in self.y.ticks()
        ]
        return Markup(
            f'<svg class="chart" viewBox="0 0 {WIDTH} {HEIGHT}" role="img" '
            f'aria-label="{self.y_label} against {self.x_label}">{"".join([*grid, *marks])}'
            f'<text x="{(LEFT + WIDTH) / 2}" y="{HEIGHT - 6}" text-anchor="middle">{self.x_label}</text>'
            f'<text transform="translate(11 {base / 2}) rotate(-90)" text-anchor="middle">{self.y_label}</text></svg>'
        )


def agreement(sample: Pairs, shipped: str) -> Markup:
    chart = Chart(sample, "float", shipped)
    low, high = max(chart.x.low, chart.y.low), min(chart.x.high, chart.y.high)
    diagonal = [(low, low), (high, high)] if low < high else []
    return chart.svg(chart.line(diagonal, "guide"), chart.dots(sample, "first"))


def layer_errors(layers: list[LayerErrorRecord]) -> Markup:
    alone = [(index, layer["alone_db"]) for index, layer in enumerate(layers)]
    accumulated = [(index, layer["accumulated_db"]) for index, layer in enumerate(layers)]
    chart = Chart(alone + accumulated, "layer, in the order of running", "SQNR, dB (higher is better)")
    return chart.svg(chart.dots(alone, "first"), chart.line(accumulated, "second"))


def memory(plan: MemoryPlan) -> Markup:
    live = [(step, size / 1e6) for step, size in enumerate(plan["live_bytes"])]
    peak = [(0, plan["peak_bytes"] / 1e6), (len(live), plan["peak_bytes"] / 1e6)]
    chart = Chart([(0, 0), *live, *peak], "layer, in the order of running", "live activations, MB")
    return chart.svg(chart.line(peak, "guide"), chart.line(live, "first"))


def layer_costs(layers: list[LayerPlacement], cost: Literal["cycles", "sram_kb"], label: str) -> Markup:
    costs = [(index, layer[cost]) for index, layer in enumerate(layers) if cost in layer]
    chart = Chart([(0, 0), *costs], "layer, in the model's order", label)
    return chart.svg(chart.dots(costs, "first")) if costs else Markup()


def front(table: SweepSummary, cost: str) -> Markup:
    """The objective against one cost, for every point that has both, with its number."""
    objective = table["objective"]
    is_share = objective in OUR_METRICS and OUR_METRICS[objective][1] == "share"
    placed = [
        (point, (spent, score * (100 if is_share else 1)))
        for point in table["points"]
        if (spent := figure(point, cost)) is not None and (score := figure(point, objective)) is not None
    ]
    unit = "%" if is_share else "dB" if objective.endswith("_db") else ""
    labels = f"{title(cost)}, {CHARTED[cost]}", title(objective) + (unit and f", {unit}")
    chart = Chart([pair for _, pair in placed], *labels)
    styles = [(_standing(point, table), pair) for point, pair in placed]
    marks = [
        chart.dots([pair for own, pair in styles if own == style], f"large {style}")
        for style in ("missed", "faint", "first", "second")
    ]
    return chart.svg(*marks, *_names(chart, {point["point"]: pair for point, pair in placed}))


def unplaced(table: SweepSummary, cost: str) -> list[str]:
    """The points that `front` cannot show."""
    columns = cost, table["objective"]
    return [point["point"] for point in table["points"] if any(figure(point, name) is None for name in columns)]


def _standing(point: SweepPoint, table: SweepSummary) -> str:
    if is_best(point, table):
        return "second"
    return "first" if point["pareto"] else "missed" if point["score"] is None else "faint"


def _names(chart: Chart, pairs: dict[str, tuple[float, float]]) -> list[str]:
    """Points that all but coincide share a label, which stands on the side with more room."""
    spots: dict[tuple[float, float], list[str]] = {}
    for name, pair in pairs.items():
        x, y = chart.x(pair[0]), chart.y(pair[1])
        near = (spot for spot in spots if abs(spot[0] - x) < NEAR[0] and abs(spot[1] - y) < NEAR[1])
        spots.setdefault(next(near, (x, y)), []).append(name)
    labels = []
    for (x, y), names in spots.items():
        shift, anchor = (8, "start") if x < (LEFT + WIDTH) / 2 else (-8, "end")
        text = escape(", ".join(names))
        labels.append(f'<text class="name" x="{x + shift:g}" y="{y + 4:g}" text-anchor="{anchor}">{text}</text>')
    return labels
