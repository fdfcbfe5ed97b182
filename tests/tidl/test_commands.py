"""What a user types, with the stand-in as TI's tools and as the board's runtime."""

import json
import runpy
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest

from edgeship.targets.tidl import runner
from edgeship.targets.tidl.target import Tidl
from support import detectors, graphs, ti_tools
from support.project import Project
from support.sshd import sshd

FAST = ["target=am68a", "quantize=minmax"]


def tools(folder, **act):
    return [f"target.{key}={value}" for key, value in ti_tools.stand_in(folder, **act).items()]


def board(server, folder, soc="j721s2", sdk="11_02_00", **act):
    python = ti_tools.stand_in(folder / "board", **act)["python"]
    facts = f"+device.env={{SOC:{soc},EDGEAI_SDK_VERSION:'{sdk}'}}"
    return [*server.overrides(folder / "root"), f"device.python={python}", facts]


@pytest.mark.parametrize(
    ("tree", "script", "expected"),
    [
        ("ti,am68-sk\0ti,j721s2\0", "export EDGEAI_SDK_VERSION=11_02_00", []),
        ("ti,am68-sk\0ti,j721s2\0", "", []),
        ("beagle,j721e-beagleboneai64\0ti,j721e\0", "", ["its SoC is am68pa"]),
        ("ti,am62a7-sk\0ti,am62a7\0", 'EDGEAI_SDK_VERSION="10_01_00"', ["its SoC is am62a", "its SDK is 10_01"]),
        ("ti,am625-sk\0ti,am625\0", "", ["not one of TI's SoCs"]),
    ],
)
def test_a_board_is_told_by_its_device_tree_and_sdk(tmp_path, monkeypatch, tree, script, expected):
    monkeypatch.delenv("EDGEAI_SDK_VERSION", raising=False)
    for name, text in (("DEVICE_TREE", tree), ("SDK_SCRIPT", script)):
        (tmp_path / name).write_text(text)
        monkeypatch.setattr(runner, name, tmp_path / name)
    found = runner.problems({"runtime": Tidl("am68a").runtime_wanted()})
    assert all(part in problem for part, problem in zip([*expected, "no TIDLExecutionProvider"], found, strict=True))


def test_a_prepared_bundle_does_not_load():
    with pytest.raises(RuntimeError, match="not compiled yet"):
        runpy.run_path(runner.__file__)["load"](Path(), {"status": "prepared", "remaining": "", "runtime": {}})


def test_doctor(tmp_path):
    project = Project(tmp_path / "project", filled=False)
    assert "device local" in project.sh("edgeship", "doctor")
    assert "ends as `prepared`" in project.sh("edgeship", "doctor", "target=am68a")
    assert "TI's ONNX Runtime 1.15.0" in project.sh("edgeship", "doctor", "target=am68a", *tools(tmp_path))
    assert "tools for am68a" in project.sh("edgeship", "doctor", "target=tda4vm", *tools(tmp_path), ok=False)


@pytest.mark.slow
def test_prepared_here_finished_elsewhere_and_deployed(tmp_path):
    project = Project(tmp_path / "project")
    assert "compile.py --tools" in project.run(*FAST)
    assert project.summary()["status"] == "prepared"
    with sshd(tmp_path / "sshd") as server:
        assert "only prepared" in project.run(*FAST, *board(server, tmp_path), "out=refused", ok=False)
        assert server.connections() == 0
        given = ti_tools.stand_in(tmp_path)
        project.sh(given["python"], "out/bundle/handover/compile.py", "--tools", given["tools"])

        def deploy(ok=True, **facts):
            return project.sh("edgeship", "deploy", "out/bundle", *board(server, tmp_path, **facts), ok=ok)

        assert "its SoC is am62a" in deploy(ok=False, soc="am62a")
        assert "its SDK is 10_01" in deploy(ok=False, sdk="10_01_00")
        assert not list(tmp_path.glob("root/**/*.onnx"))
        assert "fell back to the CPU" in deploy(ok=False, falls_back=True)
        assert not (tmp_path / "root/current").exists()
        assert "deployed" in deploy()
        assert (tmp_path / "root/current/param.yaml").is_file()
        assert "its SoC is am68a" in project.sh(
            "edgeship", "doctor", "target=am69a", *board(server, tmp_path), ok=False
        )


@pytest.mark.slow
def test_with_the_tools_the_gate_judges_the_emulator(tmp_path):
    project = Project(tmp_path / "project")
    project.run(*FAST, *tools(tmp_path))
    manifest = json.loads((project / "out/bundle/manifest.json").read_text())
    assert manifest["status"] == "compiled" and manifest["evaluation"]["outputs"]["y"]["sqnr_db"] > 20
    project.bodies()
    project.run(*FAST, *tools(tmp_path / "moved"))
    assert project.bodies() == {}

    broken = tools(tmp_path, zeros=True)
    (tmp_path / "AM68A/tidl_tools/ti_cnnperfsim.out").write_text("another build")
    assert "gate failed" in project.run(*FAST, *broken, ok=False)
    assert project.bodies() == {"compile": 1, "evaluate": 1} and not (project / "out/bundle").exists()

    crashing = tools(tmp_path, nodes={"second": "crash"})
    assert 'target.deny=["second"]' in project.run(*FAST, *crashing, "+target.options.debug_level=1", ok=False)
    assert "crashed" in project.sh("edgeship", "explain", "out/notes/tidl.log", ok=False)
    refusing = tools(tmp_path, nodes={"second": "crash"}, refuses=["Clip"])  # a QDQ file has no node for the Relu
    project.run(*FAST, *refusing, "target.handover=float", 'target.deny=["second"]')
    assert project.summary()["status"] == "compiled"
    assert {entry["node"] for entry in project.summary()["offload"]["refused"]} == {"relu", "second"}
    assert (project / "out/report.html").read_text().count('<circle class="cpu"') == 2


@pytest.mark.slow
def test_a_streaming_model_is_emulated_step_by_step_here_or_elsewhere(tmp_path):
    project = Project(tmp_path / "project", filled=False)
    signature = "(float[1,4,2,2] x, float[1,4,2,2] state) => (float[1,4,2,2] y, float[1,4,2,2] next_state)"
    body = "a = Conv(x, w) b = Mul(state, half) c = Add(a, b) next_state = Tanh(c) y = Conv(next_state, w)"
    source = graphs.write(tmp_path, signature, body, w=(4, 4, 1, 1), half=0.5)
    np.savez(tmp_path / "steps.npz", x=np.random.default_rng(0).normal(size=(200, 1, 4, 2, 2)).astype(np.float32))
    run = ["edgeship", "run", f"model.path={source}", f"frames.path={tmp_path / 'steps.npz'}", *FAST]
    project.sh(*run, *tools(tmp_path))
    evaluation = project.summary()["evaluation"]
    assert (evaluation["verdict"], evaluation["ran_on"]) == ("passed", "tidl_emulator")

    project.sh(*run, "out=prepared")
    given = ti_tools.stand_in(tmp_path)
    project.sh(given["python"], "prepared/bundle/handover/compile.py", "--tools", given["tools"])
    here, elsewhere = (np.load(project / out / "bundle/reference/output_0.npy") for out in ("out", "prepared"))
    np.testing.assert_array_equal(elsewhere, here)


@pytest.mark.slow
def test_with_tis_detection_layer_the_gate_judges_finished_boxes(tmp_path):
    project, rng = Project(tmp_path / "project", filled=False), np.random.default_rng(0)
    pictures = rng.uniform(0, 0.02, (80, 3, detectors.HEIGHT, detectors.WIDTH)).astype(np.float32)
    for picture in pictures:
        picture[0, rng.integers(4) * 16, rng.integers(6) * 16] = 1
    np.save(tmp_path / "pictures.npy", pictures)
    own = f"model.path={detectors.write(tmp_path, detectors.yolov8)}", f"frames.path={tmp_path / 'pictures.npy'}"
    run = ["edgeship", "run", *own, "frames.count=8", *FAST, "target.head=true"]
    project.sh(*run, *tools(tmp_path, refuses=["NonMaxSuppression"]))
    manifest = json.loads((project / "out/bundle/manifest.json").read_text())
    assert manifest["outputs"] == [{"name": "detections", "shape": [1, 100, 6], "dtype": "float32"}]
    assert manifest["task"]["heads"][0]["outputs"] == ["detections"]
    evaluation = project.summary()["evaluation"]
    assert evaluation["ran_on"] == "tidl_emulator" and evaluation["metrics"]["box_agreement"] == 1

    (tmp_path / "AM68A/tidl_tools/ti_cnnperfsim.out").rename(tmp_path / "AM68A/tidl_tools/another build")
    assert "gate failed" in project.sh(*run, *tools(tmp_path, zeros=True), ok=False)


def with_a_state(g):
    g.graph.inputs.append(state := ir.val("state", g.image.dtype, g.image.shape))
    g.image = g.op("Tanh", g.op("Add", g.image, state))
    g.image.name = "next_state"
    return [*detectors.yolov8(g), g.image]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "stage", "message"),
    [(with_a_state, "import", "its state 'next_state'"), (detectors.nanodet, "quantize", "laid out as nanodet")],
)
def test_what_tis_detection_layer_cannot_take_is_refused_before_quantising(tmp_path, family, stage, message):
    project = Project(tmp_path / "project", filled=False)
    pictures = np.linspace(0.9, 1, 20, dtype=np.float32).reshape(-1, 1, 1, 1, 1) * detectors.picture()["image"]
    np.savez(tmp_path / "pictures.npz", image=pictures)
    own = f"model.path={detectors.write(tmp_path, family)}", f"frames.path={tmp_path / 'pictures.npz'}"
    assert message in project.sh("edgeship", "run", *own, *FAST, "target.head=true", ok=False)
    assert project.summary()["failed_stage"] == stage
