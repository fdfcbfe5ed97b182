"""Streaming models through `edgeship run`, and then in closed loop as an application runs them.

--models holds silero_vad.onnx and its test recording, speech.wav. Only the sample rate and the input size are given.
The other model is the tests' LSTM, one of whose cells counts without bound; it is run on steps that it has not seen.
The bundle's runner keeps the state. On am68a, whose compiler is not run here, and after a failed gate, the int8 model
is fed its own.
"""

import json
import runpy
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

from measure import arguments, table
from support import streams
from whole_runs import RATE, Feed, recording, run

TARGETS = ("onnxruntime", "litert", "am68a")
WINDOW, HOP = 576, 512
STEPS = 1200

Model = Callable[[Feed], Feed]


def with_its_state(path: Path, output: str, sizes: list[int], **pinned: np.ndarray) -> Model:
    session, kept = onnxruntime.InferenceSession(path), {"state": np.zeros(sizes, np.float32), **pinned}

    def step(feed: Feed) -> Feed:
        outputs = dict(zip((port.name for port in session.get_outputs()), session.run(None, feed | kept)))
        kept["state"] = outputs[output]
        return outputs

    return step


def shipped(out: Path, output: str, sizes: list[int]) -> Model:
    if json.loads((out / "summary.json").read_text())["status"] != "deployed":
        return with_its_state(out / "quantized.onnx", output, sizes)
    bundle = out / "bundle"
    return runpy.run_path(str(bundle / "runner.py"))["load"](bundle, json.loads((bundle / "manifest.json").read_text()))


def silero(models: Path, target: str, folder: Path) -> list[object]:
    source, state = models.resolve() / "silero_vad.onnx", ("stateN", [2, 1, 128])
    windows = np.lib.stride_tricks.sliding_window_view(recording(models), WINDOW)[::HOP, None].copy()
    np.save(folder / "speech.npy", windows)
    settings = [f"model.path={source}", f"model.constants={{sr: {RATE}}}", f"model.shape=[1,{WINDOW}]"]
    done = run(folder, *settings, "frames.path=speech.npy", f"target={target}")
    exact, ours = (
        np.array([model({"input": window})["output"] > 0.5 for window in windows])
        for model in (with_its_state(source, *state, sr=np.array(RATE)), shipped(folder / "out", *state))
    )
    return ["Silero VAD", target, done.verdict, f"{np.mean(exact != ours):.2%} of {len(windows):,} decisions change"]


def lstm(_: Path, target: str, folder: Path) -> list[object]:
    source, steps = streams.lstm(folder), streams.recording(STEPS, seed=1)
    np.save(folder / "steps.npy", streams.recording(STEPS))
    done = run(folder, f"model.path={source}", "frames.path=steps.npy", "task=regression", f"target={target}")
    model, exact = shipped(folder / "out", "next_state", [2, 1, streams.WIDTH]), streams.float_gains(source, steps)
    error = np.mean((exact - [model({"x": x})["gain"] for x in steps]) ** 2)
    return ["LSTM", target, done.verdict, f"{10 * np.log10(exact.var(0).mean() / error):.1f} dB over {STEPS:,} steps"]


if __name__ == "__main__":
    args, rows = arguments(__doc__).parse_args(), []
    for case in (silero, lstm):
        with tempfile.TemporaryDirectory() as folder:
            rows += [case(args.models, target, Path(folder)) for target in TARGETS]
    table("Streaming models", ["Model", "Target", "Verdict", "In closed loop"], rows)
