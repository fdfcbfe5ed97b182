"""Where a bundle's time goes on LiteRT. It is sent to a device, and needs only what the runner does.

The interpreter has no profiler in Python, so each operator is timed as a model of its own.
"""

from __future__ import annotations

import os
import struct
import timeit
from pathlib import Path
from typing import Any

import numpy as np

RUNS = 4
SUBGRAPHS, INPUTS, OUTPUTS, OPERATORS = 2, 1, 2, 3  # the places of these fields in the schema's Model and SubGraph


def layer_times(runner: Any, bundle: Path, manifest: dict[str, Any], frame: Any) -> list[tuple[str, str, float]]:
    """Each layer's operator, name and least time. There are none where another runtime or a delegate has the model."""
    runtime = manifest["runtime"]
    if runtime["name"] != "litert" or runtime.get("delegate"):
        return []
    interpreter, file = runner._tflite(False).Interpreter, (bundle / runtime["model"]).read_bytes()
    whole = interpreter(model_content=file)
    operators = whole._get_ops_details()
    names = {tensor["index"]: tensor["name"] for tensor in whole.get_tensor_details()}
    computed = {tensor["index"] for tensor in whole.get_input_details()}.union(*(op["outputs"] for op in operators))
    times = []
    for op in operators:
        inputs = sorted(computed.intersection(op["inputs"]))
        alone = interpreter(model_content=_only(file, op["index"], inputs, op["outputs"]), num_threads=os.cpu_count())
        alone.allocate_tensors()
        for tensor in alone.get_input_details():  # ones can be divided by, but only zeros are sure to be an index
            value = tensor["quantization"][1] + 1 if op["op_name"] == "DIV" else 0
            alone.set_tensor(tensor["index"], np.full(tensor["shape"], value).astype(tensor["dtype"]))
        times.append((op["op_name"], names[op["outputs"][0]], min(timeit.repeat(alone.invoke, number=1, repeat=RUNS))))
    return times


def _only(file: bytes, operator: int, inputs: list[int], outputs: list[int]) -> bytes:
    """The FlatBuffer with one operator left. Its offsets point forwards, so the new lists go at its end."""
    edited = bytearray(file + bytes(-len(file) % 4))

    def target(place: int) -> int:
        return place + struct.unpack_from("<I", file, place)[0]

    def field(table: int, number: int) -> int:
        layout = table - struct.unpack_from("<i", file, table)[0]
        return table + struct.unpack_from("<H", file, layout + 4 + 2 * number)[0]

    graph = target(target(field(target(0), SUBGRAPHS)) + 4)
    operators = target(field(graph, OPERATORS))
    struct.pack_into("<II", edited, operators, 1, target(operators + 4 + 4 * operator) - operators - 4)
    for place, tensors in (field(graph, INPUTS), inputs), (field(graph, OUTPUTS), outputs):
        struct.pack_into("<I", edited, place, len(edited) - place)
        edited += struct.pack(f"<I{len(tensors)}i", len(tensors), *tensors)
    return bytes(edited)
