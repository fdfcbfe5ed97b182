"""Two models on which rewrites can do harm: a long reflect Pad and wide kernels, and a variance that rounds badly."""

import numpy as np
import pytest

from edgeship.frontends.importer import import_model
from edgeship.frontends.reading import read_model
from edgeship.graph.runtime import run, session
from edgeship.targets.tflite.litert.runtime import LITERT
from edgeship.targets.tidl.constraints import profile
from support import zoo
from support.system import ROOT
from support.tflite_files import on_litert

pytestmark = pytest.mark.slow
EACH_TARGET = pytest.mark.parametrize("target", [profile("am68a", "11_02"), LITERT.profile], ids=["am68a", "litert"])
END, PADDING = 1024, 256  # magika reads so many bytes at each end of a file, and fills up with this token


def imported(name, target):
    result = import_model(read_model(zoo.model(name)), target)
    record = result.record
    assert record["undone"] == [] and record["offload"]["macs_share"] == 1
    assert record["macs"] <= 1.5 * record["macs_before"]
    assert sum(value.const_value.size for value in result.model.graph.initializers.values()) < 1_000_000
    return result


def growth(record):
    return len(record["graph"]) / sum(record["layers_before"].values())


def tokens(path):
    data = list(path.read_bytes().strip())
    filling = [PADDING] * (END - len(data))
    return np.int32([data[:END] + 2 * filling + data[-END:]])


def chord(model):
    [value] = model.graph.inputs
    seconds = np.arange(value.shape[1]) / 22050
    sound = sum(np.sin(2 * np.pi * pitch * seconds) * np.exp(-seconds) for pitch in (262, 330, 392, 524))
    return {value.name: np.float32(sound / 4 + np.random.default_rng(0).normal(0, 0.01, sound.shape))[None, :, None]}


@EACH_TARGET
def test_magika_on_real_files(target):
    result = imported("magika", target)
    assert growth(result.record) <= 1.5
    source, ours, answers = session(zoo.model("magika")), session(result.model), set()
    names = ["README.md", "Makefile", "pyproject.toml", "LICENSE", "docs/report.png", "conf/config.yaml"]
    for name in [*names, "stages/shapes.py", "tests/openvx/failing.c", "tests/fixtures/pnet.onnx"]:
        [expected], [found] = (run(model, {"bytes": tokens(ROOT / name)}).values() for model in (source, ours))
        np.testing.assert_allclose(found, expected, atol=1e-4)
        answers.add(expected.argmax())
    assert len(answers) >= 7


@EACH_TARGET
def test_basic_pitch_on_a_chord(target):
    result = imported("basic_pitch", target)
    assert growth(result.record) <= 1.5
    found = run(session(result.model), feed := chord(result.model))
    for name, expected in run(session(zoo.model("basic_pitch")), feed).items():
        np.testing.assert_allclose(found[name], expected, atol=1e-4)
        assert expected.max() > 0.3


def test_basic_pitchs_tflite_file_on_a_chord():
    model = imported("basic_pitch_tflite", LITERT.profile).model
    found = run(session(model), feed := chord(model))
    for name, expected in on_litert(zoo.model("basic_pitch_tflite"), feed).items():
        np.testing.assert_allclose(found[name], expected, atol=1e-4)
