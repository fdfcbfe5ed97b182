"""Small sealed bundles, and what a user's application finds on a device."""

import json
import runpy
from dataclasses import dataclass

import numpy as np

from edgeship.targets.base import Built, Target
from edgeship.targets.bundle import seal

# On a device, the variable FAULT holds statements that misbehave once the outputs are computed.
RUNNER = """
import os
import time

import numpy as np

VARIABLES = ()


def problems(manifest):
    return os.environ["PROBLEM"].split(";") if "PROBLEM" in os.environ else []


def load(bundle, manifest):
    gain = float((bundle / "gain.txt").read_text())

    def infer(inputs):
        outputs = {"scores": inputs["x"] * np.float32(gain), "best": inputs["x"].argmax(axis=1)}
        exec(os.environ.get("FAULT", ""))
        return outputs

    return infer
"""
IO = {
    "inputs": [{"name": "x", "shape": [1, 64], "dtype": "float32"}],
    "outputs": [
        {"name": "scores", "shape": [1, 64], "dtype": "float32"},
        {"name": "best", "shape": [1], "dtype": "int64"},
    ],
}
FRAMES = [{"x": x} for x in np.random.default_rng(0).normal(size=(3, 1, 64)).astype(np.float32)]


@dataclass
class Multiplier(Target):
    name: str = "multiplier"
    source: object = None

    def runner(self):
        return self.source


def bundle(parent, gain, files=None, remaining=None, description=None):
    """A model that multiplies by `gain`, so that its outputs tell which release answered."""
    folder = parent / f"bundle-{gain}"
    for name, content in {"gain.txt": str(gain).encode(), **(files or {})}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    (parent / "runner.py").write_text(RUNNER)
    seal(folder, Multiplier(source=parent / "runner.py"), Built({}, remaining), IO, FRAMES, description=description)
    return folder


def convolutions(parent, seed, width=16, size=32):
    """A real int8 network for ONNX Runtime."""
    import onnx

    from edgeship.targets.onnxruntime.target import OnnxRuntime

    random = np.random.default_rng(seed)
    shape, answer = [1, 3, size, size], [1, width, size // 8, size // 8]
    layers = "\n".join(
        f"""q{n} = QuantizeLinear(x{n}, step, middle)
        d{n} = DequantizeLinear(q{n}, step, middle)
        k{n} = DequantizeLinear(w{n}, s{n})
        x{n + 1} = Conv<pads=[1,1,1,1], strides=[2,2]>(d{n}, k{n})"""
        for n in range(3)
    )
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 21]>
        net (float{shape} x0) => (float{answer} y) <float step = {{0.03}}, uint8 middle = {{128}}> {{
        {layers}
        q = QuantizeLinear(x3, step, middle)
        y = DequantizeLinear(q, step, middle) }}"""
    )
    for n, channels in enumerate([3, width, width]):
        weights = {
            f"w{n}": random.integers(-63, 64, (width, channels, 3, 3), np.int8),
            f"s{n}": np.array(1 / (36 * 3 * channels**0.5), np.float32),
        }
        model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    folder = parent / f"convolutions-{seed}"
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    io = {
        "inputs": [{"name": "x0", "shape": shape, "dtype": "float32"}],
        "outputs": [{"name": "y", "shape": answer, "dtype": "float32"}],
    }
    frames = [{"x0": x} for x in random.normal(size=(3, *shape)).astype(np.float32)]
    seal(folder, OnnxRuntime("onnxruntime"), Built({"name": "onnxruntime", "model": "model.onnx"}), io, frames)
    return folder


def live_gain(root):
    release = root / (root / "current").readlink()
    infer = runpy.run_path(str(release / "runner.py"))["load"](
        release, json.loads((release / "manifest.json").read_text())
    )
    return infer({"x": np.ones((1, 64), np.float32)})["scores"][0, 0]


def held(root):
    return sorted(path.name for path in (root / "releases").iterdir())


def provenance(name):
    return {"model": name, "hashes": {"m.onnx": "0" * 64}, "git": None, "config": {}, "verdict": None, "flow_run": None}
