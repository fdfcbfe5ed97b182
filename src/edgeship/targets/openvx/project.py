"""A model as a folder: the graph, the inference interface, a test program, CMakeLists.txt and weights.bin."""

import math
from collections.abc import Iterable
from pathlib import Path

import onnx_ir as ir

from edgeship.errors import UserError
from edgeship.targets.c.templating import templates_beside
from edgeship.targets.openvx.dialects import Dialect
from edgeship.targets.openvx.layers import write_layers
from edgeship.targets.openvx.layout import nchw
from edgeship.targets.openvx.listing import Listing, VxTensor, plain
from edgeship.targets.openvx.weights import WeightsFile

TEMPLATES = templates_beside(__file__, indented_tags=True)
FILES = ("annmodule.h", "annmodule.c", "annpython.h", "annpython.c", "anntest.c", "CMakeLists.txt")


def write_project(model: ir.Model, dialect: Dialect, precision: str, folder: Path) -> int:
    """Takes a graph that the dialect's profile accepts, and returns how many OpenVX nodes it became."""
    graph = model.graph
    for value in (*graph.inputs, *graph.outputs):
        if value.dtype != ir.DataType.FLOAT:
            raise UserError(
                f"'{value.name}' is not a float32 tensor, as {dialect.title} needs",
                "Export the model without it, or choose other outputs with model.outputs.",
            )
    with (folder / "weights.bin").open("wb") as file:
        weights = WeightsFile(file, precision)
        code = Listing(graph, dialect, weights)
        write_layers(graph, code)
        weights.finish()
    context = {
        "dialect": dialect,
        "amd": dialect.vendor == "amd",
        "half": precision == "float16",
        "lines": code.lines,
        "uses": code.helpers,
        "crc": weights.crc,
        "inputs": _ports("input", graph.inputs, code.inputs),
        "outputs": _ports("output", graph.outputs, code.outputs),
    }
    for name in FILES:
        text = TEMPLATES.get_template(f"{name}.j2").render(context)
        (folder / name.replace(".c", f".{dialect.suffix}")).write_bytes(text.encode("ascii"))
    return code.nodes


def _ports(role: str, values: Iterable[ir.Value], tensors: list[VxTensor]) -> list[dict[str, object]]:
    """What the templates need to know about each input, or each output."""
    return [
        {
            "parameter": f"{role}{index}",
            "suffix": f"_{index}" if index else "",
            "name": plain(value.name),
            "shape": nchw(value),
            "dims": tensor.dims[::-1],
            "count": math.prod(tensor.dims),
        }
        for index, (value, tensor) in enumerate(zip(values, tensors))
    ]
