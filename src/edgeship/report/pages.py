"""The pages: each is one HTML file that needs no network and runs no script."""

import base64
import re
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from edgeship.report import charts, drawing, overview, product, sweep, tables, wording
from edgeship.report.layers import layers_of
from edgeship.results.bundle import COMPILE
from edgeship.results.evaluation import EVALUATION, bounds_text, figure_text, measured_what_ships
from edgeship.results.frames import FRAMES
from edgeship.results.model import IMPORT
from edgeship.results.summary import Summary, SweepSummary


def run_page(summary: Summary, folders: dict[str, Path], private: bool = False, place: str = "") -> bytes:
    """The page of one run. `folders` holds the result of each stage that the run got through.

    A `private` page has no pictures, and none of the commands, errors and lists that name the user's files.
    `place` is its folder below the page of its sweep or its product, if it has one.
    """
    imported, evaluation = IMPORT.find(folders.get("import")), EVALUATION.find(folders.get("evaluate"))
    compiled = COMPILE.find(folders.get("compile"))
    placements = compiled.get("layers", []) if compiled else []

    def picture(stage: str, file: str) -> Markup:
        kind = "png" if file.endswith(".png") else "jpeg"
        content = base64.b64encode((folders[stage] / file).read_bytes()).decode()
        return Markup(f"data:image/{kind};base64,{content}")

    return _render(
        "run.html",
        summary=summary,
        imported=imported,
        layers=layers_of(summary, imported, evaluation, placements),
        placements=placements,
        frames=FRAMES.find(folders.get("frames")),
        evaluation=evaluation,
        picture=picture,
        private=private,
        place=place,
    )


def sweep_page(table: SweepSummary, summaries: Mapping[str, Summary], private: bool = False) -> bytes:
    """`summaries` holds the points' own, by their numbers."""
    best = (point["point"] for point in table["points"] if sweep.is_best(point, table))
    caveats = overview.shared_caveats({f"Point {number}": summaries[number] for number in best if number in summaries})
    models = sorted({model for point in table["points"] if (model := point.get("model"))})
    return _render("sweep.html", table=table, models=models, caveats=caveats, private=private, place="")


def product_page(table: Summary, summaries: list[Summary], private: bool = False, place: str = "") -> bytes:
    """`summaries` holds the builds' own, in their order."""
    names = map(product.build_name, table["builds"])
    caveats, verdict = overview.shared_caveats(dict(zip(names, summaries))), product.product_verdict(table)
    return _render("product.html", summary=table, verdict=verdict, caveats=caveats, private=private, place=place)


def _prose(text: str, places: Mapping[str, int] | None = None) -> Markup:
    """A sentence that was written for the terminal: `this` is set as code, and a layer's name leads to its row."""
    layer = re.match(r"Layer '(.*?)' \(", text)
    if layer and places and layer[1] in places:
        link = Markup('Layer <a href="#n{}">{}</a> (').format(places[layer[1]], layer[1])
        return link + text[layer.end() :]
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _render(template: str, **values: object) -> bytes:
    date = datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z")
    return _environment().get_template(template).render(values, date=date).encode(errors="backslashreplace")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        bytecode_cache=jinja2.FileSystemBytecodeCache(),  # compiling the templates would be a tenth of a cached run
    )
    environment.globals.update(
        charts=charts, drawing=drawing, overview=overview, sweep=sweep, tables=tables, wording=wording
    )
    environment.globals.update(
        bounds_text=bounds_text, figure_text=figure_text, measured_what_ships=measured_what_ships
    )
    environment.filters["prose"] = _prose
    environment.tests["about"] = lambda sentence, layer: sentence.startswith(f"Layer '{layer}' ")
    return environment
