"""The pages: each is one HTML file that needs no network and runs no script."""

import base64
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from edgeship.files import read_json
from edgeship.report import charts, drawing, sweep, wording

RECORDS = {"import": "import.json", "frames": "frames.json", "quantize": "quantize.json", "evaluate": "evaluation.json"}


def run_page(summary: dict[str, Any], folders: dict[str, Path]) -> bytes:
    """`folders` holds the result of each stage that the run got through."""
    paths = {stage: folders[stage] / file for stage, file in RECORDS.items() if stage in folders}
    records = {stage: read_json(path) for stage, path in paths.items() if path.exists()}
    if imported := records.get("import"):  # the back end may since have left more nodes off the accelerator
        imported["offload"] = summary["offload"]
        refused = {one["node"] for one in summary["offload"]["refused"]}
        for node in imported["graph"]:
            node["subgraph"] = None if node["name"] in refused else node["subgraph"]

    def picture(stage: str, file: str) -> str:
        kind = "png" if file.endswith(".png") else "jpeg"
        return f"data:image/{kind};base64,{base64.b64encode((folders[stage] / file).read_bytes()).decode()}"

    return _render("run.html", summary=summary, records=records, picture=picture)


def sweep_page(table: dict[str, Any]) -> bytes:
    return _render("sweep.html", table=table, cells=sweep.cells(table))


def _render(template: str, **values: Any) -> bytes:
    return _environment().get_template(template).render(values).encode(errors="backslashreplace")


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
    environment.globals.update(charts=charts, drawing=drawing, wording=wording)
    return environment
