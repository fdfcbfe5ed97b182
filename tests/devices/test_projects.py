"""What a release may replace, releases of several models, and what a board learns of the frames."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from edgeship.devices import copying, rollout
from edgeship.devices.answers import live_answers
from edgeship.devices.bundle import product_manifest
from edgeship.devices.settings import DeviceSettings
from edgeship.report import wording
from edgeship.targets.base import Built
from edgeship.targets.bundle import seal
from support.project import Project, contents, small_model
from support.releases import FRAMES, IO, Multiplier, bundle, convolutions, live_gain, provenance


def deploy(made, name=None, **settings):
    origins = [provenance(name)] if name else []
    where = DeviceSettings("local", **{"root": "board"} | settings)
    return rollout.deploy(made, where, project=made.parent, activate=True, provenance=origins)[0]


def product(parent, **gains):
    folder = parent / "".join(f"{name}{gain}" for name, gain in gains.items())
    folder.mkdir()
    for name, gain in gains.items():
        bundle(parent, gain).rename(folder / name)
    manifests = {name: (folder / name / "manifest.json").read_bytes() for name in gains}
    (folder / "manifest.json").write_bytes(product_manifest(manifests))
    return folder


def test_one_project_never_displaces_another(tmp_path):
    assert deploy(bundle(tmp_path, 1), "faces")["ok"]
    other_name, other_inputs = bundle(tmp_path, 2), convolutions(tmp_path, 1)
    for made, name, cause in (other_name, "plates", "this one is 'plates'"), (other_inputs, None, "x float32[1, 64]"):
        refused = deploy(made, name)
        assert cause in refused["error"] and "device.replace=true" in refused["error"] and not refused["uploaded"]
    assert live_gain(tmp_path / "board") == 1
    assert deploy(other_name, "faces")["ok"] and deploy(other_inputs, "plates", replace=True)["ok"]


@pytest.mark.parametrize(
    ("settings", "own"),
    [
        ({"kind": "local"}, True),
        ({"kind": "local", "root": "data/device/gate"}, True),
        ({"kind": "local", "root": "data/device/../../../elsewhere"}, False),
        ({"kind": "ssh", "host": "board", "root": "data/device"}, False),
    ],
)
def test_only_the_projects_own_device_takes_any_model(settings, own):
    assert DeviceSettings(**settings).is_projects_own() == own


def test_several_models_switch_and_roll_back_together(tmp_path):
    def gains():
        return {path.parent.name: path.read_text() for path in (tmp_path / "board/current").glob("*/gain.txt")}

    settings = DeviceSettings("local", root="board")
    first = deploy(product(tmp_path, find=1, read=2))
    assert first["models"].keys() == {"find", "read"} and gains() == {"find": "1", "read": "2"}
    breaks_one = {"FAULT": "outputs['scores'] *= 1 + (gain == 4)"}
    second = product(tmp_path, find=3, read=4)
    assert "wrong outputs" in deploy(second, env=breaks_one)["error"] and gains() == {"find": "1", "read": "2"}
    assert deploy(second)["ok"] and gains() == {"find": "3", "read": "4"}
    assert "'read' in current/read/" in deploy(product(tmp_path, find=5))["error"]
    _, _, outputs = live_answers(settings, tmp_path, "read", FRAMES)
    np.testing.assert_array_equal(outputs[2]["scores"], FRAMES[2]["x"] * 4)
    [back] = rollout.rollback(settings, tmp_path)
    assert back["release"] == first["release"] and back["cached"] and gains() == {"find": "1", "read": "2"}


def test_real_frames_are_checked_and_not_kept(device, tmp_path):
    made, real = bundle(tmp_path, 1), [{"x": frame["x"] + 100} for frame in FRAMES]
    seal(made, Multiplier(source=tmp_path / "runner.py"), Built({}), IO, FRAMES, real)

    def with_real(**env):
        settings = DeviceSettings("local", env=env)
        return rollout.deploy(made, settings, project=tmp_path, activate=True, real_frames={"": tmp_path / "real"})[0]

    assert "wrong outputs" in with_real(FAULT="outputs['scores'] = outputs['scores'].clip(max=50)")["error"]
    assert with_real()["top"][0][0][1] > 100
    assert not any(real[0]["x"].tobytes() in content for content in contents(device.root).values())


def test_a_fault_that_only_real_frames_show_is_caught_by_every_command(device, tmp_path):
    made, clips = bundle(tmp_path, 1), {"FAULT": "outputs['scores'] = outputs['scores'].clip(max=50)"}
    seal(made, Multiplier(source=tmp_path / "runner.py"), Built({}), IO, FRAMES, [{"x": x["x"] + 100} for x in FRAMES])
    faulty = replace(device.settings, env=clips)
    blind = device.deploy(1, env=clips)
    assert blind["ok"] and wording.made_up_only([blind])
    given = {"project": tmp_path, "activate": True, "real_frames": {"": tmp_path / "real"}}
    assert "wrong outputs" in rollout.deploy(made, faulty, **given)[0]["error"]  # and not the record of the last
    shutil.rmtree(tmp_path / "real")  # as `gc` does
    device.deploy(2)
    [promoted] = copying.promote(blind["release"], device.settings, replace(faulty, root="other"), tmp_path)
    for result in device.rollback(env=clips), device.deploy(1, env=clips), promoted:
        assert "wrong outputs" in result["error"]
    assert live_gain(device.root) == 2 and not wording.made_up_only([device.rollback()]) and live_gain(device.root) == 1


@pytest.mark.slow
def test_a_run_says_where_it_came_from_and_guards_what_is_live(tmp_path):
    project = Project(tmp_path / "project")
    project.run("quantize=fast")
    assert "model: " in project.sh("edgeship", "releases")
    [origin] = json.loads(
        (project / f"data/device/origins/{project.summary()['devices'][0]['release']}.json").read_text()
    )["models"]
    assert origin["hashes"] == project.summary()["hashes"] and origin["verdict"] == "passed"
    page = (project / "out/report.html").read_text()
    assert "<img" in page and ".bmp" in page
    small_model(project / "model.onnx", seed=1)
    assert "bears no relation" in project.run("quantize=fast", ok=False)
    project.run("quantize=fast", "model.name=another", "report.private=true")
    page = (project / "out/report.html").read_text()
    assert not any(text in page for text in ("<img", ".bmp", "model.onnx", "frames.path", str(tmp_path)))
