"""The compiled model as a C array, with a header that says how to feed it. They are for TFLite Micro on Cortex-M."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from edgeship.targets.c.templating import templates_beside
from edgeship.targets.tflite.validator import TYPES, read_model

BYTES_A_LINE = 32
MEMORY_PLAN = b"OfflineMemoryAllocation"
PLAN_HEADER = 3  # words before the offsets: a version, the subgraph and the number of tensors


@dataclass(frozen=True)
class FirmwarePort:
    """An input or an output of the compiled file."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float | None
    zero_point: int | None


def ports(file: bytes) -> dict[str, list[FirmwarePort]]:
    """The file's inputs and outputs, in the order in which the interpreter numbers them."""
    graph = read_model(file).subgraphs[0]
    ends = {"input": graph.inputs, "output": graph.outputs}
    return {role: [_port(graph.tensors[index]) for index in indices] for role, indices in ends.items()}


def _port(tensor: Any) -> FirmwarePort:
    quant = tensor.quantization
    has_scale = quant is not None and quant.scale is not None and len(quant.scale) == 1
    scale, zero_point = (float(quant.scale[0]), int(quant.zeroPoint[0])) if has_scale else (None, None)
    return FirmwarePort(tensor.name.decode(), tuple(map(int, tensor.shape)), TYPES[tensor.type], scale, zero_point)


def arena_bytes(file: bytes) -> int:
    """The end of the last tensor in Vela's memory plan."""
    model = read_model(file)
    (plan,) = (entry for entry in model.metadata if entry.name == MEMORY_PLAN)
    offsets = model.buffers[plan.buffer].data.view("<i4")[PLAN_HEADER:].tolist()
    return max(
        offset + prod(map(int, tensor.shape)) * np.dtype(TYPES[tensor.type]).itemsize
        for tensor, offset in zip(model.subgraphs[0].tensors, offsets)
        if offset >= 0
    )


def write_sources(file: bytes, symbol: str, accelerator: str, cache_bytes: int, folder: Path) -> None:
    """Writes <symbol>.h and <symbol>.c. Neither holds any of the user's text but `symbol`."""
    templates = templates_beside(__file__)
    header = templates.get_template("model.h.j2").render(
        symbol=symbol,
        accelerator=accelerator,
        size=len(file),
        arena=arena_bytes(file),
        cache=cache_bytes,
        ports=ports(file),
    )
    (folder / f"{symbol}.h").write_text(header)
    literals = [f"{byte}," for byte in range(256)]
    starts = range(0, len(file), BYTES_A_LINE)
    lines = ("".join([literals[byte] for byte in file[start : start + BYTES_A_LINE]]) for start in starts)
    templates.get_template("model.c.j2").stream(symbol=symbol, lines=lines).dump(str(folder / f"{symbol}.c"))
