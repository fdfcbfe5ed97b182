"""Running a bundle through its `runner.py`. That loads a vendor's runtime, so call this only in a child process."""

from __future__ import annotations

import base64
import io
import os
import sys
import time
import types
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, TypedDict

from edgeship.devices.agent.errors import DeviceError
from edgeship.devices.agent.machine import loaded_files, loaded_versions, peak_bytes
from edgeship.devices.agent.releases.manifest import reference_path

if TYPE_CHECKING:
    from edgeship.results.bundle import Manifest, RuntimeRequest
    from edgeship.results.device import Score, Verification
    from edgeship.results.model import Port

    Infer = Callable[[dict[str, Any]], dict[str, Any]]

FEWEST_RUNS, MOST_RUNS, TIMING_SECONDS = 5, 20, 0.25
SCORES_KEPT = 5


class VerifiedRun(TypedDict):
    """What a verification found, and what that depends on."""

    found: Verification
    runtime_files: list[str]
    runtime_variables: list[str] | None  # the runner's VARIABLES, if it has them


def problems(runner: str | None, manifest: RuntimeRequest | None) -> list[str]:
    """Why this machine cannot run a bundle that it does not have yet. `runner` is the source of its runner.py."""
    from importlib.util import find_spec

    if find_spec("numpy") is None:
        return [f"NumPy is not installed for {sys.executable}; install it, or set device.python"]
    if not runner:
        return []
    return [str(problem) for problem in _module(runner, "runner.py").problems(manifest)]


def verify(folder: Path, manifest: Manifest, real: dict[str, bytes]) -> VerifiedRun:
    """Run the reference frames, raise DeviceError unless they give the reference outputs, and time the model.

    `real` may hold a second set, under the same file names: the user's own frames, which no release keeps.
    """
    import numpy as np

    runner, infer = _load(folder, manifest)
    stored, sent = folder.joinpath, lambda name: io.BytesIO(real[name])
    frames = _in_closed_loop(_frames(_references(stored, "input", manifest["inputs"])), manifest)
    seconds: list[float] = []

    def timed(frame: dict[str, Any]) -> dict[str, Any]:
        start = time.perf_counter()
        outputs = infer(frame)
        seconds.append(time.perf_counter() - start)
        return outputs

    answers = _answers(timed, frames)
    peak = peak_bytes()
    error = _worst_error(answers, _references(stored, "output", manifest["outputs"]), manifest)
    if real:
        answers = _answers(timed, _in_closed_loop(_frames(_references(sent, "input", manifest["inputs"])), manifest))
        error = max(error, _worst_error(answers, _references(sent, "output", manifest["outputs"]), manifest))
    del seconds[0]  # the first run allocates and warms caches
    _repeat(timed, frames, seconds)
    median, p95 = np.percentile(seconds, [50, 95]) * 1000
    first_output = manifest["outputs"][0]["name"]
    found: Verification = {
        "latency_ms": {"median": round(float(median), 4), "p95": round(float(p95), 4)},
        "runs": len(seconds),
        "peak_mb": round(peak / 10**6, 1),
        "max_error": error,
        "top": [_top_scores(answer[first_output]) for answer in answers],
        "versions": loaded_versions(),
        "delegated": getattr(infer, "delegated", None),
    }
    if getattr(runner, "EMULATED", False):
        found["emulated_runtime"] = True
    return {
        "found": found,
        "runtime_files": [path for path in loaded_files() if not path.startswith(str(folder))],
        "runtime_variables": getattr(runner, "VARIABLES", None),
    }


def answer(folder: Path, manifest: Manifest, inputs: dict[str, bytes]) -> dict[str, str]:
    """Each input is an .npy file of stacked frames, and so is each output, in Base64."""
    import numpy as np

    _, infer = _load(folder, manifest)
    frames = _frames({name: np.load(io.BytesIO(data)) for name, data in inputs.items()})
    answers = _answers(infer, _in_closed_loop(frames, manifest))
    outputs = {}
    for port in manifest["outputs"]:
        file = io.BytesIO()
        np.save(file, np.stack([each[port["name"]] for each in answers]))
        outputs[port["name"]] = base64.b64encode(file.getvalue()).decode()
    return outputs


def _load(folder: Path, manifest: Manifest) -> tuple[Any, Infer]:
    os.chdir(folder)
    runner = _module((folder / "runner.py").read_bytes(), str(folder / "runner.py"))
    return runner, runner.load(folder, manifest)


def _frames(stacks: dict[str, Any]) -> list[dict[str, Any]]:
    import numpy as np

    return [dict(zip(stacks, map(np.array, values))) for values in zip(*stacks.values())]


def _in_closed_loop(frames: list[dict[str, Any]], manifest: Manifest) -> list[dict[str, Any]]:
    """Only the first frame of a sequence brings its state. From there on the runner has to keep its own."""
    state = manifest.get("state", {})
    return [*frames[:1], *({name: frame[name] for name in frame if name not in state} for frame in frames[1:])]


def _answers(infer: Infer, frames: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Copied, because a runtime may hand out the same buffer every time."""
    import numpy as np

    return [{name: np.array(values) for name, values in infer(frame).items()} for frame in frames]


def _module(source: str | bytes, path: str) -> Any:
    module = sys.modules["runner"] = types.ModuleType("runner")
    module.__file__ = path
    exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
    return module


def _references(file: Callable[[str], Path | io.BytesIO], role: str, ports: list[Port]) -> dict[str, Any]:
    """The reference frames of each input or output, stacked along a new first axis."""
    import numpy as np

    return {
        port["name"]: np.load(file(reference_path(role, position)), allow_pickle=False)
        for position, port in enumerate(ports)
    }


def _worst_error(answers: list[dict[str, Any]], references: dict[str, Any], manifest: Manifest) -> float:
    import numpy as np

    from edgeship.devices.agent.executors.compare import (
        OutputMismatch,
        check_detector_scores,
        distance,
        holds_labels,
        slack_for,
        tolerance_for,
    )

    worst = 0.0
    # As in the gate, state counts by its effect on the answers.
    judged = {name: values for name, values in references.items() if name not in manifest.get("state", {}).values()}
    for name, expected in (judged or references).items():
        try:
            if any(name not in answer for answer in answers):
                raise OutputMismatch("is missing")
            found = np.stack([answer[name] for answer in answers])
            tolerance = tolerance_for(name, expected, manifest)
            slack = slack_for(name, expected, manifest)
            worst = max(worst, distance(found, expected, tolerance, slack, holds_labels(name, expected, manifest)))
            check_detector_scores(name, found, expected, manifest)
        except OutputMismatch as mismatch:
            raise DeviceError(
                f"The device computes wrong outputs: '{name}' {mismatch}. "
                "Install the version of the runtime that the bundle was made with, or choose another target."
            ) from None
    return worst


def _repeat(timed: Callable[[dict[str, Any]], object], frames: list[dict[str, Any]], seconds: list[float]) -> None:
    while len(seconds) < FEWEST_RUNS or (len(seconds) < MOST_RUNS and sum(seconds) < TIMING_SECONDS):
        timed(frames[len(seconds) % len(frames)])


def _top_scores(output: Any) -> list[Score]:
    import numpy as np

    values = output.ravel().astype(np.float64)
    places = np.argsort(-values, kind="stable")
    finite_places = places[np.isfinite(values[places])]
    return [(int(place), float(values[place])) for place in finite_places[:SCORES_KEPT]]
