"""A release against its float model, on the device."""

import pytest

from edgeship.devices import rollout
from edgeship.devices.client import AgentClient
from edgeship.devices.speed_up import FloatModel, by_operator
from edgeship.report import wording
from support.project import Project, contents
from support.releases import bundle, convolutions, held

pytestmark = pytest.mark.slow

# The device's Python, with each inference of one file 30 ms longer.
SLOWED = """
import time, onnxruntime
Session = onnxruntime.InferenceSession
class Slowed(Session):
    def run(self, *arguments):
        time.sleep(0.03 * self._model_path.endswith({name!r}))
        return Session.run(self, *arguments)
onnxruntime.InferenceSession = Slowed
"""


def slowing(folder, name):
    (folder / name).mkdir(parents=True)
    (folder / name / "sitecustomize.py").write_text(SLOWED.format(name=name))
    return f"+device.env.PYTHONPATH={folder / name}"


def test_a_run_says_whether_int8_is_faster_and_if_not_where_its_time_goes(tmp_path):
    project, slow_float = Project(tmp_path / "project"), slowing(tmp_path, "float.onnx")
    said = project.run("quantize=minmax", slow_float)
    found = project.summary()["devices"][0]["speed_up"]
    assert found["float_ms"] >= 30 and found["times"] > 1 and not found["slowest"]
    assert f"{found['times']:.2f} times the speed of float" in said and "slower" not in said
    assert (project / "out/float.onnx").read_bytes() not in contents(project / "data/device").values()
    project.run("quantize=minmax", "quantize.scheme=per_tensor", slow_float)
    assert project.summary()["devices"][0]["speed_up"]["float_ms"] == found["float_ms"]
    said = project.run("quantize=minmax", slowing(tmp_path, "model.onnx"))
    slowest = project.summary()["devices"][0]["speed_up"]["slowest"]
    assert "int8 is slower" in said and slowest[0]["slowest_layer"] in said
    assert {kind["operator"]: kind["layers"] for kind in slowest}["QLinearConv"] == 2


def test_the_layers_of_a_tflite_file_are_timed(tmp_path):
    from edgeship.targets.tflite import profiler, runner

    project = Project(tmp_path / "project")
    project.run("quantize=minmax", "target=litert")
    assert project.summary()["devices"][0]["speed_up"]["times"] > 0
    manifest = {"runtime": {"name": "litert", "model": "model.tflite"}}
    kinds = by_operator(profiler.layer_times(runner, project / "out/bundle", manifest, None))
    assert {kind["operator"]: kind["layers"] for kind in kinds}["CONV_2D"] == 2


def test_a_float_model_that_cannot_run_fails_nothing_and_is_not_tried_twice(device, tmp_path, monkeypatch):
    (tmp_path / "float.onnx").write_text("no model")
    floats = {"": FloatModel(tmp_path / "float.onnx", "0" * 64, None)}

    def deploy(made):
        [result] = rollout.deploy(made, device.settings, project=tmp_path, activate=True, floats=floats)
        assert result["ok"] and result["speed_up"]["times"] is None and ".incoming" not in held(device.root)
        return dict(wording.device_facts([result]))["Speed"]

    assert "not compared with float on the build computer: The runtime failed" in deploy(
        made := convolutions(tmp_path, 1)
    )
    with monkeypatch.context() as patch:
        patch.delattr(AgentClient, "time_float")
        assert "The runtime failed" in deploy(made)
    (tmp_path / "onnxruntime.py").write_text("raise ImportError")
    device.settings.env = {"PYTHONPATH": str(tmp_path)}
    assert "ONNX Runtime is not installed" in deploy(bundle(tmp_path, 1))
