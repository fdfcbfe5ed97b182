"""A model that mostly passes its input on is judged by what it changes."""

import numpy as np
import pytest
from PIL import Image

from edgeship.evaluate.gate import judge
from edgeship.tasks.settings import TaskSettings
from edgeship.tasks.settling import settle

RNG = np.random.default_rng(0)
PICTURES = RNG.uniform(size=(24, 1, 3, 16, 16)).astype(np.float32)
TINT = np.float32([50, 100, 200]).reshape(3, 1, 1)


def doubled(picture):
    planes = [Image.fromarray(plane).resize((32, 32), Image.Resampling.BILINEAR) for plane in picture[0]]
    return np.array([planes])


COPIES = {
    "the same": (PICTURES, PICTURES),
    "rescaled by colour": (PICTURES, PICTURES * TINT + TINT),
    "channels last": (PICTURES.transpose(0, 1, 3, 4, 2),) * 2,
    "enlarged": (PICTURES, np.array(list(map(doubled, PICTURES)))),
    "a waveform": (PICTURES.reshape(24, 1, -1),) * 2,
}


def verdict(inputs, expected, actual, task):
    feeds, answers = [{"x": each} for each in inputs], [{"y": each} for each in expected]
    settled = settle(answers[:16], settings=TaskSettings(task), feeds=feeds[:16])
    return judge(answers, [{"y": each} for each in actual], task=settled)


@pytest.mark.parametrize("kind", COPIES)
def test_a_build_that_only_copies_fails_and_one_that_keeps_the_change_passes(kind):
    inputs, copies = COPIES[kind]
    change, error = RNG.normal(0, copies.std() / 50, (2, *copies.shape)).astype(np.float32)
    task = "regression" if kind == "a waveform" else "image"
    idle = verdict(inputs, copies + change, copies, task)
    assert idle.name == "failed" and len(idle.failures) == 1 and "changes in its input" in idle.failures[0]
    assert verdict(inputs, copies + change, copies + change + error / 5, task).passed


@pytest.mark.parametrize("outputs", [PICTURES * 2 + 1, PICTURES[::-1]], ids=["an exact copy", "no copy"])
def test_other_outputs_have_no_such_figure(outputs):
    found = verdict(PICTURES, outputs, outputs + np.float32(1e-3), "image")
    assert found.passed and "change_db" not in found.metrics
