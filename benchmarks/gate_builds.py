"""Good and bad int8 builds of a model, and their answers, for gate_threshold.py."""

import pickle
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from edgeship.graph import runtime
from edgeship.tasks.base import AnyTask, Label
from measure import timed

QUANTISED = {  # the method, the scheme and the most calibration frames
    "solved, per channel": ("solved", "per_channel", 32),
    "fast, per channel": ("fast", "per_channel", 32),
    "fast, per tensor": ("fast", "per_tensor", 32),
    "fast, powers of two": ("fast", "power_of_two", 32),
    "fast, 2 frames": ("fast", "per_channel", 2),
    "minmax, per channel": ("minmax", "per_channel", 32),
    "minmax, per tensor": ("minmax", "per_tensor", 32),
    "minmax, powers of two": ("minmax", "power_of_two", 32),
    "percentile, per channel": ("percentile", "per_channel", 8),
}
WEIGHTS_ONLY = {"8-bit weights alone": 8, "9-bit weights alone": 9}  # as good as builds with 16-bit activations


@dataclass(frozen=True)
class Build:
    model: str
    name: str
    task: AnyTask
    expected: Sequence  # each frame's decoded answer from the float model,
    actual: Sequence  # and from this build
    labels: list[Label]
    lost: float  # the share of the float model's metric
    changed: float | None  # the share of its answers; a detector's boxes are not counted


@dataclass(frozen=True)
class Builder:
    """Builds one model in several ways. What each build answers is kept in `keep`, and not computed again."""

    name: str
    model: Path
    calibration: Callable[[], list[np.ndarray]]
    frames: Callable[[], Iterable[np.ndarray]]
    keep: Path
    decode: Callable[[runtime.Feed], object] = lambda outputs: next(iter(outputs.values()))
    keys: tuple[str, ...] = ()

    def answers(self, build: str) -> list:
        kept = self.keep / f"{self.name}, {build}.pickle"
        if not kept.exists():
            kept.write_bytes(pickle.dumps([self.decode(each) for each in run(self._built(build), self.frames())]))
        return pickle.loads(kept.read_bytes())

    def _built(self, build: str) -> Path:
        if build == "float":
            return self.model
        if build in WEIGHTS_ONLY:
            onnx.save(_with_rounded_weights(self.model, WEIGHTS_ONLY[build]), self.keep / "rounded.onnx")
            return self.keep / "rounded.onnx"
        method, scheme, count = QUANTISED[build]
        frames = self.calibration()[:count]
        np.save(self.keep / "frames.npy", np.concatenate(frames))
        np.save(self.keep / "other.npy", -frames[0])  # so that all the frames calibrate
        keys = [f"model.path='{self.model}'", "frames.path=frames.npy", "evaluate.frames=other.npy", *self.keys]
        keys += [f"quantize={method.replace('solved', 'default')}", f"quantize.scheme={scheme}"]
        timed("edgeship", "run", *keys, "flow.until=quantize", folder=self.keep)
        return self.keep / "out" / "quantized.onnx"


def run(model: Path, frames: Iterable[np.ndarray]) -> Iterable[runtime.Feed]:
    session = runtime.session(model, optimise=True, threads=1)
    return (runtime.run(session, {session.get_inputs()[0].name: frame}) for frame in frames)


def _with_rounded_weights(file: Path, bits: int) -> onnx.ModelProto:
    model = onnx.load(file)
    names = {node.input[1] for node in model.graph.node if node.op_type == "Conv"}
    for tensor in (each for each in model.graph.initializer if each.name in names):
        weights = numpy_helper.to_array(tensor)
        step = np.abs(weights).max(axis=(1, 2, 3), keepdims=True).clip(1e-12) / (2 ** (bits - 1) - 1)
        tensor.CopyFrom(numpy_helper.from_array(np.round(weights / step) * step, tensor.name))
    return model
