"""A streaming model from the command line to the application, which feeds it its own state."""

import json
import re
import runpy
import shlex
from itertools import accumulate

import numpy as np
import pytest

from support import streams
from support.graphs import write
from support.project import Project

pytestmark = pytest.mark.slow
OWN = ("model.path=source.onnx", "frames.path=steps.npz")


@pytest.fixture
def project(tmp_path):
    np.savez(tmp_path / "steps.npz", x=streams.recording(600))
    return Project(tmp_path, filled=False)


@pytest.mark.parametrize("target", ["onnxruntime", "litert"])
def test_the_runner_keeps_a_state_that_does_not_drift(project, target):
    steps = streams.recording(2500, seed=1)
    expected = streams.float_gains(streams.lstm(project.folder), steps)
    project.sh("edgeship", "run", *OWN, f"target={target}", "task=regression")
    assert project.summary()["status"] == "deployed" and project.summary()["devices"][0]["speed_up"]["times"] > 0
    bundle = project / "out/bundle"
    infer = runpy.run_path(str(bundle / "runner.py"))["load"](
        bundle, json.loads((bundle / "manifest.json").read_text())
    )
    outputs = [infer({"x": x}) for x in steps]
    found = np.array([each["gain"] for each in outputs])
    assert expected.var(0).mean() > 100 * np.mean((found - expected)[-500:] ** 2)
    assert np.array_equal(infer({"x": steps[8], "state": outputs[7]["next_state"]})["gain"], found[8])
    infer.reset()
    assert np.array_equal(infer({"x": steps[0]})["gain"], found[0])


def test_a_cell_that_counts_does_not_widen_the_ranges_of_the_gates(project):
    streams.lstm(project.folder)
    np.savez(project / "steps.npz", x=streams.recording(1200))
    project.sh("edgeship", "run", *OWN, "target=am68a", "task=regression")
    assert project.summary()["evaluation"]["metrics"]["sqnr_db"] > 18


def test_two_builds_are_compared_each_with_its_own_state(project):
    """From a state of zeros the two answer alike. One then remembers its input, and the other the opposite."""
    signature = "(float[1,1,4] x, float[1,1,4] state) => (float[1,1,4] y, float[1,1,4] next_state)"
    settings = [*OWN, "model.state={state: next_state}", "quantize=none", "task=regression"]
    for out, sign in ("old", 1), ("out", -1):
        write(project.folder, signature, "y = Add(x, state) next_state = Mul(x, gain)", gain=np.full(4, 3.0 * sign))
        output = project.sh("edgeship", "run", *settings, f"out={out}", ok=out == "old")
    assert "bears no relation" in output
    for other in [], ["--against", "old"]:
        assert "unrelated:" in project.sh("edgeship", "diff", "out", *other, ok=False)
    assert "fit:" in project.sh("edgeship", "diff", "old")


def test_a_doubt_is_asked_about_and_a_model_that_drifts_then_fails(project):
    """A running sum of values that 8 bits round one way: each step is all but exact, and the total is not."""
    signature = "(float[1,1,4] x, float[1,1,4] a) => (float[1,1,2] y, float[1,1,4] b)"
    write(project.folder, signature, "b = Add(a, x) y = MatMul(b, w)", w=(4, 2))
    steps = np.random.default_rng(0).uniform(0, 0.003, (600, 1, 1, 4)).astype(np.float32)
    steps[::50], steps[1::50] = 1 + steps[::50], steps[1::50] - 1
    np.savez(project / "steps.npz", x=steps, a=steps.cumsum(0) - steps)
    asked = project.sh("edgeship", "run", *OWN, "quantize=fast", ok=False)
    answer = shlex.split(re.search(r"If it is, add ('.*?')", asked)[1])
    project.sh("edgeship", "run", *OWN, "quantize=fast", "quantize.mixed=false", *answer, ok=False)
    assert project.summary()["evaluation"]["verdict"] == "failed"


@pytest.mark.parametrize("recorded", [False, True])
def test_a_lone_output_that_is_fed_back_is_asked_about(project, recorded):
    body = "m = MatMul(x, w) kept = Mul(a, decay) y = Add(m, kept)"
    weights = {"w": np.eye(4, 3), "decay": np.full(3, 0.9)}
    write(project.folder, "(float[1,1,4] x, float[1,1,3] a) => (float[1,1,3] y)", body, **weights)
    steps = np.random.default_rng(0).normal(size=(600, 1, 1, 4)).astype(np.float32)
    states = list(accumulate(steps[:-1, ..., :3], lambda a, x: x + 0.9 * a, initial=np.zeros((1, 1, 3), np.float32)))
    np.savez(project / "steps.npz", x=steps, **({"a": states} if recorded else {}))
    settings = [*OWN, "quantize=fast", "task=regression", "device=none"]
    asked = project.sh("edgeship", "run", *settings, ok=False)
    project.sh("edgeship", "run", *settings, *shlex.split(re.search(r"'model.state=.*?'", asked)[0]))
    assert json.loads((project / "out/bundle/manifest.json").read_text())["state"] == {"a": "y"}
    if recorded:
        project.sh("edgeship", "run", *settings, "model.state={}")


def test_a_queue_whose_state_comes_back_with_another_axis_is_fed_back(project):
    signature = "(float[1,1,4] x, float[3,4] cache) => (float[3,2] y, float[1,3,4] next_cache)"
    body = """new = Reshape(x, row) kept = Slice(cache, one, end, zero) queue = Concat<axis=0>(kept, new)
        next_cache = Unsqueeze(queue, zero) y = MatMul(queue, w)"""
    write(project.folder, signature, body, row=[1, 4], one=[1], end=[3], zero=[0], w=(4, 2))
    project.sh("edgeship", "run", *OWN, "target=litert", "task=regression")
    assert project.summary()["status"] == "deployed"
    assert json.loads((project / "out/bundle/manifest.json").read_text())["state"] == {"cache": "next_cache"}
