"""The work that needs the bundle's runtime. It is always done in a child process."""

from __future__ import annotations

import os
import sys
import time
import types
from pathlib import Path
from typing import Any, Callable

from edgeship.devices.agent.machine import loaded_files, peak_bytes
from edgeship.devices.agent.manifest import reference
from edgeship.devices.agent.wire import Refused

FEWEST_RUNS, MOST_RUNS, TIMING_SECONDS = 5, 20, 0.25
RUNTIMES = ("numpy", "onnxruntime", "ai_edge_litert", "tflite_runtime", "pyarmnn")


def survey(runner: str | None, manifest: dict[str, Any] | None) -> list[str]:
    """Why this machine cannot run a bundle that it does not have yet."""
    from importlib.util import find_spec

    if find_spec("numpy") is None:
        return [f"NumPy is not installed for {sys.executable}; install it, or set device.python"]
    return list(map(str, _module(runner, "runner.py").problems(manifest))) if runner else []


def refuse(problems: list[str]) -> None:
    if problems:
        raise Refused(f"The device cannot run this bundle: {'; '.join(text.rstrip('.') for text in problems)}.")


def verify(folder: Path, manifest: dict[str, Any]) -> dict[str, Any]:
    """Run the reference frames, compare, and time the model."""
    import numpy as np

    os.chdir(folder)
    runner = _module((folder / "runner.py").read_bytes(), str(folder / "runner.py"))
    infer = runner.load(folder, manifest)
    inputs = _references(folder, manifest, "input")
    frames = [dict(zip(inputs, map(np.array, values))) for values in zip(*inputs.values())]
    seconds: list[float] = []

    def timed(frame: dict[str, Any]) -> dict[str, Any]:
        start = time.perf_counter()
        outputs = infer(frame)
        seconds.append(time.perf_counter() - start)
        return outputs

    # Copied, because a runtime may hand out the same buffer every time.
    answers = [{name: np.array(values) for name, values in timed(frame).items()} for frame in frames]
    peak = peak_bytes()
    error = _worst_error(answers, _references(folder, manifest, "output"), manifest)
    del seconds[0]  # the first run allocates and warms caches
    _repeat(timed, frames, seconds)
    median, p95 = np.percentile(seconds, [50, 95]) * 1000
    return {
        "found": {
            "latency_ms": {"median": round(float(median), 4), "p95": round(float(p95), 4)},
            "runs": len(seconds),
            "peak_mb": round(peak / 10**6, 1),
            "max_error": error,
            "top": [_highest(answer[manifest["outputs"][0]["name"]]) for answer in answers],
            "versions": _versions(),
        },
        "runtime_files": [path for path in loaded_files() if not path.startswith(str(folder))],
    }


def _module(source: str | bytes, path: str) -> Any:
    module = sys.modules["runner"] = types.ModuleType("runner")
    module.__file__ = path
    exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
    return module


def _references(folder: Path, manifest: dict[str, Any], role: str) -> dict[str, Any]:
    import numpy as np

    tensors = enumerate(manifest[f"{role}s"])
    return {tensor["name"]: np.load(folder / reference(role, n), allow_pickle=False) for n, tensor in tensors}


def _worst_error(answers: list[dict[str, Any]], references: dict[str, Any], manifest: dict[str, Any]) -> float:
    import numpy as np

    from edgeship.devices.agent.compare import Mismatch, distance, slack_for, tolerance_for

    worst = 0.0
    for name, expected in references.items():
        try:
            if any(name not in answer for answer in answers):
                raise Mismatch("is missing")
            found = np.stack([answer[name] for answer in answers])
            allowed = tolerance_for(name, expected, manifest), slack_for(name, expected, manifest)
            worst = max(worst, distance(found, expected, *allowed))
        except Mismatch as mismatch:
            raise Refused(
                f"The device computes wrong outputs: '{name}' {mismatch}. "
                "Install the version of the runtime that the bundle was made with, or choose another target."
            ) from None
    return worst


def _repeat(timed: Callable[[dict[str, Any]], object], frames: list[dict[str, Any]], seconds: list[float]) -> None:
    while len(seconds) < FEWEST_RUNS or (len(seconds) < MOST_RUNS and sum(seconds) < TIMING_SECONDS):
        timed(frames[len(seconds) % len(frames)])


def _highest(output: Any) -> list[list[float]]:
    import numpy as np

    values = output.ravel().astype(np.float64)
    places = np.argsort(-values, kind="stable")
    return [[int(place), float(values[place])] for place in places[np.isfinite(values[places])][:5]]


def _versions() -> dict[str, str]:
    return {name: str(getattr(sys.modules[name], "__version__", "")) for name in RUNTIMES if name in sys.modules}
