"""Two models on two kinds of board, declared once."""

import json
import signal

import pytest
import yaml

from edgeship.errors import UserError
from edgeship.flows.project import Project
from support.project import small_model, wait_for
from support.system import free_port

MODELS = {
    name: {"model": {"path": path}, "frames": {"path": "frames"}, "preprocess": "unit", "quantize": "fast"}
    for name, path in {"detect": "model.onnx", "read": "other.onnx"}.items()
}
BOARDS = {"gate": {"target": "onnxruntime"}, "kiosk": {"quantize": {"use": "fast", "scheme": "per_tensor"}}}


def declare(project, models=MODELS, boards=BOARDS):
    small_model(project / "other.onnx", seed=1)
    (project / "conf/product").mkdir(parents=True, exist_ok=True)
    (project / "conf/product/camera.yaml").write_text(yaml.safe_dump({"models": models, "boards": boards}))


def test_the_command_line_counts_over_a_board_and_a_board_over_a_model(project):
    declare(project, boards={"gate": {"frames": {"count": 3, "max_heldout": 4}, "preprocess": "inception"}})
    (run, _) = Project(project.folder).start(["product=camera", "frames.count=5"]).runs
    assert (run.board, run.name, run.config.out) == ("gate", "detect", str(project / "out/gate/detect"))
    assert (run.config.frames.count, run.config.frames.max_heldout) == (5, 4)
    assert run.config.preprocess == Project(project.folder).config(["preprocess=inception"]).preprocess


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"models": {}}, "lists nothing"),
        ({"models": {"../up": {}}}, "has the name"),
        ({"models": {"a": {"preprocess": "unit"}}}, "a on gate.*names no model"),
        ({"models": {"a": {"model": {"pth": "a"}}}}, "a on gate.*model.path"),
        ({"models": {"a": {"device": "ssh"}}}, "cannot set `device`"),
        ({"boards": {"bundle": {}}}, "cannot be called"),
        ({"boards": {name: {"device": {"use": "ssh", "host": "cam"}} for name in "ab"}}, "same folder on cam"),
    ],
)
def test_a_wrong_product_is_refused_with_its_place(project, changes, words):
    declare(project, **changes)
    with pytest.raises(UserError, match=words):
        Project(project.folder).start(["product=camera"])


def test_a_deployment_may_choose_a_product_that_names_code_and_may_add_none(project):
    declare(project, boards={"gate": {"device": {"python": "python3.8", "approval": True}}})
    untrusted = Project(project.folder, trusted=False)
    assert untrusted.start(["product=camera"]).runs[0].config.device.python == "python3.8"
    for override in ("device.python=other", "device.approval=false", "product=../camera"):
        with pytest.raises(UserError, match="not accepted"):
            untrusted.start(["product=camera", override])


def test_choosing_a_device_keeps_the_projects_demand_for_approval(project):
    declare(project, boards={"gate": {"device": {"use": "ssh", "host": "cam"}}})
    (project / "params.yaml").write_text("overrides: []\ndevice: {approval: true}")
    assert Project(project.folder).start(["product=camera"]).runs[0].config.device.approval
    assert Project(project.folder, trusted=False).config(["device=ssh", "device.host=cam"]).device.approval
    assert not Project(project.folder).config(["device=local", "device.approval=false"]).device.approval


def test_a_deployments_typed_parameter_keeps_the_overrides_of_its_group(project):
    from edgeship.flows.deployments import _settings

    settings = _settings(["target=am62a", "target.release=11_00"], {"target": "am68a"})
    target = Project(project.folder, trusted=False).config(settings).target
    assert (target.name, target.tools_release()) == ("am68a", "11_00")


@pytest.mark.slow
def test_builds_share_their_stages_and_an_edit_rebuilds_one_model(project):
    declare(project)
    table = json.loads(project.sh("edgeship", "run", "product=camera", "device=none", "--json"))
    assert project.bodies() == {"shapes": 2, "import": 2, "frames": 1, "quantize": 4, "compile": 4, "evaluate": 4}
    assert table == project.summary() and table["status"] == "compiled" and len(table["builds"]) == 4
    assert project.summary("out/kiosk/read")["scheme"] == "per_tensor"
    assert 'href="kiosk/read/report.html"' in (project / "out/report.html").read_text()
    assert "| kiosk | onnxruntime | read | compiled |" in (project / "out/summary.md").read_text()

    assert "fit:" in project.sh("edgeship", "diff", "out/kiosk/read", "--against", "out/gate/read")
    other = project.sh("edgeship", "diff", "out/gate/read", "--against", "out/gate/detect/bundle", "--json", ok=False)
    assert json.loads(other)["verdict"] == "unrelated"

    (project / "other.onnx").write_bytes(b"cut short")
    output = project.sh("edgeship", "run", "product=camera", ok=False)
    assert project.bodies() == {"shapes": 1} and "no part of camera" in output
    assert project.summary()["status"] == "failed" and not (project / "data/device").exists()


@pytest.mark.slow
def test_a_product_goes_live_on_all_of_its_boards_or_on_none(project):
    def run(*overrides, ok, **kiosk):
        boards = {"gate": {"device": {"restart": "echo >> restarts"}}, "kiosk": {"device": kiosk or "local"}}
        declare(project, {"detect": MODELS["detect"]}, boards)
        output = project.sh("edgeship", "run", "product=camera", "flow.retries=0", *overrides, ok=ok)
        return output, [link.resolve().name for link in sorted(project.folder.glob("data/device/*/current"))]

    restarts = project / "data/device/gate/restarts"
    output, live = run(ok=False, latency_budget_ms=1e-6)
    assert "over the budget" in output and not live and not restarts.exists()
    assert project.summary("out/gate/detect")["status"] == "compiled"
    _, first = run(ok=True)
    assert len(first) == 2 and project.summary("out/kiosk/detect")["devices"][0]["uploaded"]

    output, live = run("frames.count=4", ok=False, health="false")
    assert "taken back on local (gate)" in output and "is live" not in output and live == first
    assert restarts.read_text() == "\n" * 3 and not any(build["release"] for build in project.summary()["builds"])

    output, live = run("frames.count=4", ok=False, use="ssh", host="127.0.0.1", port=free_port())
    assert "is live on gate, and not on kiosk" in output and live[0] != first[0]


@pytest.mark.slow
def test_a_run_that_is_ended_in_a_switch_leaves_all_boards_as_they_were_and_its_results_to_itself(project):
    def live():
        return [link.resolve().name for link in sorted(project.folder.glob("data/device/*/current"))]

    stall = "if [ -e stall ]; then mv stall stalled; while [ -e stalled ]; do sleep 0.1; done; fi"
    boards = {"gate": {"device": "local"}, "kiosk": {"device": {"restart": stall}}}
    declare(project, {"detect": MODELS["detect"]}, boards)
    project.sh("edgeship", "run", "product=camera")
    first, kiosk = live(), project / "data/device/kiosk"
    visits = project.sh("edgeship", "run", "product=camera", "-v").count("nothing has changed since")
    assert visits == len(boards) and "fit:" in project.sh("edgeship", "diff", "out/kiosk/detect")

    (kiosk / "stall").touch()
    with project.background("edgeship", "run", "product=camera", "frames.count=4") as switching:
        wait_for((kiosk / "stalled").exists)
        assert not set(live()) & set(first)

        assert "Another run is at work" in project.sh("edgeship", "check", "product=camera")
        project.sh("edgeship", "run", "no.such=key", ok=False)
        (own,) = (project / "out/runs").iterdir()
        assert project.summary(own / "gate/detect")["status"] == project.summary(own)["status"] == "checked"
        assert not list(project.folder.glob("out/summary.json")) + list(project.folder.glob("out/gate/*/summary.json"))

        switching.send_signal(signal.SIGTERM)
        (kiosk / "stalled").unlink()
        assert switching.wait(60) == 130
    assert live() == first and project.summary()["status"] == "failed"
