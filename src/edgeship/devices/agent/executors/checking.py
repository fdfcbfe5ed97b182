"""Verifying and timing a model, however it is run. This needs NumPy, so a device imports it only in a child process."""

from __future__ import annotations

import base64
import io
from typing import TYPE_CHECKING, Any, Callable, Dict, List, Protocol

import numpy as np

from edgeship.devices.agent.errors import DeviceError
from edgeship.devices.agent.executors import compare
from edgeship.devices.agent.releases.manifest import reference_path

if TYPE_CHECKING:
    from edgeship.results.bundle import Manifest
    from edgeship.results.device import FloatTiming, Latency, Score, Verification

Frames = List[Dict[str, Any]]
Read = Callable[[str], bytes]  # a file of a bundle, by its name there

FEWEST_RUNS, MOST_RUNS, TIMING_SECONDS = 5, 20, 0.1
SCORES_KEPT = 5


class Model(Protocol):
    seconds: list[float]  # of each inference so far, but for those that had to allocate and to warm caches
    peak_bytes: int | None

    def answers(self, frames: Frames) -> Frames:
        """The outputs for a sequence. A streaming model takes its state from the first frame, and then its own."""

    def repeat(self, frames: Frames) -> None:
        """Run more inferences, towards `runs_wanted`."""


def runs_wanted(seconds: list[float]) -> int:
    """How many more inferences to time, after these."""
    typical = sum(seconds) / len(seconds) if any(seconds) else 0
    enough = min(MOST_RUNS, int(TIMING_SECONDS / typical) + 1) if typical else MOST_RUNS
    return max(0, max(FEWEST_RUNS, enough) - len(seconds))


def verify(model: Model, manifest: Manifest, stored: Read, real: dict[str, bytes]) -> Verification:
    """Run the reference frames, raise DeviceError unless they give the reference outputs, and time the model.

    `real` may hold a second set, under the same file names: the user's own frames, which no release keeps.
    """
    error = 0.0
    for read in [stored, real.__getitem__] if real else [stored]:
        frames = reference_frames(read, manifest)
        answers = model.answers(frames)
        error = max(error, _worst_error(answers, _references(read, "output", manifest), manifest))
    model.repeat(frames)
    first_output = manifest["outputs"][0]["name"]
    return {
        "latency_ms": latency(model.seconds),
        "runs": len(model.seconds),
        "peak_mb": None if model.peak_bytes is None else round(model.peak_bytes / 10**6, 1),
        "max_error": error,
        "top": [_top_scores(answer[first_output]) for answer in answers],
        "real_frames": bool(real),
    }


def answer(model: Model, manifest: Manifest, inputs: dict[str, bytes]) -> dict[str, str]:
    """Each input is an .npy file of stacked frames, and so is each output, in Base64."""
    answers = model.answers(_frames({name: _array(data) for name, data in inputs.items()}))
    outputs = {}
    for port in manifest["outputs"]:
        file = io.BytesIO()
        np.save(file, np.stack([each[port["name"]] for each in answers]))
        outputs[port["name"]] = base64.b64encode(file.getvalue()).decode()
    return outputs


def timing(model: Model, manifest: Manifest, stored: Read) -> FloatTiming:
    frames = reference_frames(stored, manifest)
    model.answers(frames[:2])
    model.repeat(frames)
    return {"latency_ms": latency(model.seconds), "obstacle": None}


def latency(seconds: list[float]) -> Latency | None:
    if not seconds:
        return None
    # As np.percentile, which would first import numpy.ma.
    median, p95 = np.interp([0.5, 0.95], np.linspace(0, 1, len(seconds)), sorted(seconds)) * 1000
    return {"median": round(float(median), 4), "p95": round(float(p95), 4)}


def reference_frames(read: Read, manifest: Manifest) -> Frames:
    return _frames(_references(read, "input", manifest))


def _array(file: bytes) -> np.ndarray:
    return np.load(io.BytesIO(file), allow_pickle=False)


def _frames(stacks: dict[str, Any]) -> Frames:
    return [dict(zip(stacks, map(np.array, values))) for values in zip(*stacks.values())]


def _references(read: Read, role: str, manifest: Manifest) -> dict[str, Any]:
    """The reference frames of each input or output, stacked along a new first axis."""
    ports = manifest["inputs"] if role == "input" else manifest["outputs"]
    return {port["name"]: _array(read(reference_path(role, position))) for position, port in enumerate(ports)}


def _worst_error(answers: Frames, references: dict[str, Any], manifest: Manifest) -> float:
    worst = 0.0
    # As in the gate, state counts by its effect on the answers.
    judged = {name: values for name, values in references.items() if name not in manifest.get("state", {}).values()}
    for name, expected in (judged or references).items():
        try:
            if any(name not in answer for answer in answers):
                raise compare.OutputMismatch("is missing")
            found = np.stack([answer[name] for answer in answers])
            tolerance = compare.tolerance_for(name, expected, manifest)
            slack = compare.slack_for(name, expected, manifest)
            labels = compare.holds_labels(name, expected, manifest)
            worst = max(worst, compare.distance(found, expected, tolerance, slack, labels))
            compare.check_detector_parts(name, found, expected, manifest)
        except compare.OutputMismatch as mismatch:
            raise DeviceError(
                f"The device computes wrong outputs: '{name}' {mismatch}. "
                "Install the version of the runtime that the bundle was made with, or choose another target."
            ) from None
    return worst


def _top_scores(output: Any) -> list[Score]:
    values = output.ravel().astype(np.float64)
    places = np.flatnonzero(np.isfinite(values))
    if len(places) > SCORES_KEPT:  # a detector has millions, which would take a board seconds to sort
        places = places[values[places] >= np.partition(values[places], -SCORES_KEPT)[-SCORES_KEPT]]
    best = places[np.argsort(-values[places], kind="stable")[:SCORES_KEPT]]
    return [(int(place), float(values[place])) for place in best]
