"""The graph as inline SVG: the whole model in one picture, and the wires beside each row of its table."""

import math
from collections.abc import Callable, Iterator
from itertools import groupby

from markupsafe import Markup, escape

from edgeship.report.layers import Layer, Layers
from edgeship.report.wording import count

LANE, MOST_LANES, DOT = 7, 8, 12  # the wires' spacing and number, and how far down its row a layer's dot is
LABEL, STRIP, BARS, GAP = 18, 20, 44, 8  # heights in the picture
MOST_LINKS = 400  # across the picture; narrower ones could not be hit
POINTER = '<path class="fault" d="M0 1l6 10h-12z"/>'
ROOM_FOR_A_NUMBER = 0.04  # of the picture's width


def picture(layers: Layers) -> Markup:
    """Tracks on one axis, the layers in their order. A click leads to the layer's row."""
    rows = layers.rows
    noise = [10 ** (-row.error["alone_db"] / 20) if row.error else 0.0 for row in rows]
    tracks = [("Where a layer runs, by subgraph", STRIP, _strip(rows, _place))]
    if any(row.bits for row in rows):
        tracks.append(("Its bits", STRIP, _strip(rows, _width)))
    if any(noise):
        tracks.append((f"The error that it adds: up to {max(noise):.1%} of its signal", BARS, _bars(noise, "error")))
    if most := max(row.cost for row in rows):
        costs = [row.cost for row in rows]
        tracks.append((f"Its cost: up to {most:.1%} of the {layers.cost_unit}", BARS, _bars(costs, "cost")))
    parts, top = [], 0
    for title, height, content in tracks:
        parts.append(f'<text y="{top + LABEL - 5}">{escape(title)}</text><svg y="{top + LABEL}" height="{height}">')
        parts.append(f'<rect class="track" width="100%" height="100%"/>{content}</svg>')
        top += LABEL + height + GAP
    parts += [
        f'<svg x="{(place + 0.5) / len(rows):.3%}" y="{top - GAP}" overflow="visible">{POINTER}</svg>'
        for place, row in enumerate(rows)
        if row.at_fault
    ]
    content = "".join([*parts, *_links(rows)])
    return Markup(f'<svg class="picture" width="100%" height="{top + 4}" aria-hidden="true">{content}</svg>')


def _place(row: Layer) -> tuple[str, str]:
    subgraph = row.node["subgraph"]
    return ("cpu", "") if subgraph is None else ("offloaded", str(subgraph))


def _width(row: Layer) -> tuple[str, str]:
    return f"bits{row.bits}" if row.bits else "track", ""


def _strip(rows: list[Layer], kind: Callable[[Layer], tuple[str, str]]) -> str:
    """Stretches of layers that are alike, by the style and the label that `kind` gives each."""
    stretches, start = [], 0.0
    for (style, label), members in groupby(map(kind, rows)):
        width = len(list(members)) / len(rows)
        stretch = f'<rect class="{style}" x="{start:.3%}" width="{width:.3%}" height="100%"/>'
        if label and width >= ROOM_FOR_A_NUMBER:
            stretch += f'<text class="on" x="{start + width / 2:.2%}" y="14">{label}</text>'
        stretches.append((width, stretch))
        start += width
    return "".join(stretch for _, stretch in sorted(stretches, key=lambda pair: -pair[0]))  # the narrowest on top


def _bars(values: list[float], style: str) -> str:
    most = max(values)
    bars = "".join(f"M{place}.1 100v-{value / most * 100:.0f}h.8V100z" for place, value in enumerate(values) if value)
    return f'<svg viewBox="0 0 {len(values)} 100" preserveAspectRatio="none"><path class="{style}" d="{bars}"/></svg>'


def _links(rows: list[Layer]) -> Iterator[str]:
    """They are no tab stops: the table below has the same for a keyboard and a screen reader."""
    step = math.ceil(len(rows) / MOST_LINKS)
    for first in range(0, len(rows), step):
        places = range(first, min(first + step, len(rows)))
        place = max(places, key=lambda place: (rows[place].at_fault, rows[place].rule is not None, rows[place].cost))
        others = f", and {count(len(places) - 1, 'neighbour')}" if len(places) > 1 else ""
        area = f'x="{first / len(rows):.3%}" width="{len(places) / len(rows):.3%}" height="100%"'
        title = f"<title>{escape(rows[place].node['name'])}{others}</title>"
        yield f'<a href="#n{place}" tabindex="-1"><rect {area}>{title}</rect></a>'


def wires(layers: Layers) -> list[Markup]:
    """For each row, its dot and a lane for each result that is still needed. They fit a row of any height."""
    nodes = [row.node for row in layers.rows]
    last_reader = {source: place for place, node in enumerate(nodes) for source in node["from"]}
    busy_until = [-1] * MOST_LANES
    lanes: list[int] = []
    drawn = []
    for place, node in enumerate(nodes):
        passing = [f"M{(lane + 1) * LANE} 0V999" for lane, until in enumerate(busy_until) if until > place]
        lane = next((lane for lane, until in enumerate(busy_until) if until <= place), MOST_LANES - 1)
        busy_until[lane] = max(busy_until[lane], last_reader.get(place, place))
        lanes.append(lane)
        x = (lane + 1) * LANE
        own = [f"M{(lanes[source] + 1) * LANE} 0L{x} {DOT}" for source in node["from"] if source < place]
        own += [f"M{x} {DOT}V999"] if place in last_reader else []
        style = _place(layers.rows[place])[0]
        drawn.append(
            Markup(
                f'<svg><path d="{"".join(passing + own)}"/><circle class="{style}" cx="{x}" cy="{DOT}" r="4"/></svg>'
            )
        )
    return drawn
