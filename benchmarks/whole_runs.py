"""Taking a model through `edgeship run` as a user does, and what several such benchmarks feed it."""

import json
import wave
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from measure import timed

RATE = 16000

Feed = dict[str, np.ndarray]


@dataclass(frozen=True)
class Run:
    verdict: str
    figures: str
    cpu_seconds: float


def run(folder: Path, *overrides: str) -> Run:
    """A run that the gate stops is a result. One that ends before the gate ends the benchmark."""
    cost = timed("edgeship", "run", *overrides, folder=folder, check=False)
    summary = folder / "out/summary.json"
    if not summary.exists() or not (evaluation := json.loads(summary.read_text()).get("evaluation")):
        raise SystemExit(cost.output)
    figures = ", ".join(f"{name} {value:.3g}" for name, value in evaluation["metrics"].items() if value is not None)
    return Run(evaluation["verdict"], figures, cost.cpu_seconds)


def recording(models: Path) -> np.ndarray:
    """The minute of speech with which Silero VAD is tested."""
    with wave.open(str(models / "speech.wav")) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(32768)
