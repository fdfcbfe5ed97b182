"""A bundle's model on raw tensors, as c/run_tensors.c takes them: the bytes of the model file's own, in its order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Literal, cast

import numpy as np

from edgeship.frames.frameset import Feed
from edgeship.graph.ir.qdq import QuantParams
from edgeship.results.bundle import Manifest, RuntimeSettings
from edgeship.results.model import Port


@dataclass(frozen=True)
class StoredPort:
    """An input or an output of the source model, as the model file holds it."""

    source: Port
    tensor: int | None  # its place among the file's inputs or outputs; None for an input that nothing reads
    dtype: str
    axes: Sequence[int]  # the file's tensor is the source's, transposed by this
    quant: QuantParams | None = None

    @property
    def shape(self) -> list[int]:
        return [self.source["shape"][axis] for axis in self.axes]

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * np.dtype(self.dtype).itemsize

    def encode(self, values: np.ndarray) -> bytes:
        stored = self.quant.quantize(values, np.float32) if self.quant else values
        return stored.astype(self.dtype).transpose(self.axes).tobytes()

    def decode(self, data: bytes) -> np.ndarray:
        stored = np.frombuffer(data, self.dtype).reshape(self.shape).transpose(np.argsort(self.axes))
        return np.array(self.quant.dequantize(stored) if self.quant else stored, self.source["dtype"], order="C")


def stored_ports(runtime: RuntimeSettings, role: Literal["inputs", "outputs"], ports: list[Port]) -> list[StoredPort]:
    """A TFLite file's tensors are as `runtime` lists them. Any other model's are the source's."""
    plain = [StoredPort(port, place, port["dtype"], range(len(port["shape"]))) for place, port in enumerate(ports)]
    if not str(runtime.get("model")).endswith(".tflite"):
        return plain
    entries = cast(dict[str, Any], runtime[role])
    return [_as_listed(port, entries.get(port.source["name"])) for port in plain]


def _as_listed(port: StoredPort, entry: Any) -> StoredPort:
    if entry is None:
        return StoredPort(port.source, None, port.dtype, port.axes)
    if "tensor" not in entry:
        raise ValueError(f"Output '{port.source['name']}' is in several tensors, which only runner.py joins")
    quant = entry["scale"] and QuantParams(entry["scale"], entry["zero_point"], np.dtype(entry["dtype"]).type)
    return StoredPort(port.source, int(entry["tensor"].rpartition("_")[2]), entry["dtype"], entry["axes"], quant)


def delegate_words(runtime: RuntimeSettings) -> list[str]:
    """The delegate's library, then each option's key and value."""
    delegate: Any = runtime.get("delegate")
    return [delegate["library"], *(word for pair in delegate["options"].items() for word in pair)] if delegate else []


def arguments(manifest: Manifest) -> list[str]:
    """Those of a program that is started in the bundle's folder."""
    return [str(manifest["runtime"].get("model", ".")), *delegate_words(manifest["runtime"])]


def through(manifest: Manifest, program: Callable[[bytes], bytes], frames: Sequence[Feed]) -> list[Feed]:
    """The source model's outputs for each frame, by one call of `program`. ValueError if its answer does not fit."""
    inputs = stored_ports(manifest["runtime"], "inputs", manifest["inputs"])
    outputs = stored_ports(manifest["runtime"], "outputs", manifest["outputs"])
    sent = (port.encode(frame[port.source["name"]]) for frame in frames for port in _in_file_order(inputs))
    answer = program(b"".join(sent))
    starts, size = {}, 0
    for port in _in_file_order(outputs):
        starts[port.tensor], size = size, size + port.nbytes
    if len(answer) != size * len(frames):
        raise ValueError(f"It gave {len(answer)} bytes, and the outputs of {len(frames)} frames have {size} each")

    def read(port: StoredPort, frame: int) -> np.ndarray:
        start = frame * size + starts[port.tensor]
        return port.decode(answer[start : start + port.nbytes])

    return [{port.source["name"]: read(port, frame) for port in outputs} for frame in range(len(frames))]


def _in_file_order(ports: list[StoredPort]) -> list[StoredPort]:
    """One for each tensor, although two outputs may share theirs."""
    by_place = {port.tensor: port for port in ports if port.tensor is not None}
    return [by_place[place] for place in sorted(by_place)]
