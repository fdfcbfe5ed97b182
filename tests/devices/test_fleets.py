"""Waves, boards that are offline, and releases that go from one device to another."""

import json
from contextlib import contextmanager
from dataclasses import replace

import pytest

from edgeship.cli import releases as commands
from edgeship.devices import copying, rollout, survey
from edgeship.devices import fleet as visiting
from edgeship.devices.agent.errors import DeviceError
from edgeship.devices.bundle import BundleFolder
from edgeship.devices.settings import DeviceSettings
from edgeship.errors import UserError
from edgeship.pipeline.config import Config
from support.project import Project, contents
from support.releases import bundle, live_gain, provenance
from support.sshd import fleet, free_port


def test_an_offline_board_blocks_nobody_and_catches_up(tmp_path, capsys):
    with fleet(tmp_path / "fleet", 3) as (settings, roots):
        unplugged = tmp_path / "unplugged"
        unplugged.write_text(f"Host board0\nPort {free_port()}\n{(tmp_path / 'fleet/ssh_config').read_text()}")
        partly = replace(settings, ssh_config=str(unplugged))

        def deploy(gain, to):
            made = bundle(tmp_path, gain)
            return rollout.deploy(made, to, project=tmp_path, activate=True, provenance=[provenance("doors")])

        deploy(1, settings)
        results = deploy(2, partly)
        assert [(each["ok"], each["offline"]) for each in results] == [(False, True), (True, False), (True, False)]
        deploy(3, replace(settings, hosts=["board2"]))  # an experiment on one board, which must not spread
        commands.releases(Config(device=settings), as_json=False)
        assert capsys.readouterr().out.count(f"lags: it missed release {results[1]['release']}") == 1
        assert commands.sync(Config(device=settings), as_json=False) == 0
        assert [live_gain(root) for root in roots] == [2, 2, 3]
        assert contents(roots[0] / "origins") == contents(roots[1] / "origins")

        rollout.rollback(replace(partly, hosts=["board0", "board1"]), tmp_path)
        assert [each["host"] for each in copying.sync(settings, tmp_path)[1]] == ["board0"]
        assert [live_gain(root) for root in roots] == [1, 1, 3]


@pytest.mark.parametrize(
    ("boards", "outcome"),
    [("oo+o+++", "oo+o+++"), ("oF+++", "oF---"), ("+FF++", "+FF--"), ("+F+oo+F++", "+F+oo+F--"), ("ooo", "ooo")],
)
def test_a_rollout_stops_when_too_many_fail(tmp_path, monkeypatch, boards, outcome):
    """A board is good (+), offline (o) or failing (F), and may be left untried (-)."""

    class Answering:
        def ask(self, step):
            return {"machine": "aarch64"}

    @contextmanager
    def connect(host, settings, project):
        if boards[int(host)] == "o":
            raise DeviceError("No route to host", transient=True)
        yield Answering()

    def visit(device, result):
        if boards[int(result["host"])] == "F":
            raise DeviceError("Wrong outputs")

    monkeypatch.setattr(visiting, "connect", connect)
    settings = DeviceSettings("ssh", hosts=list(map(str, range(len(boards)))), wave=2, max_failures=1)
    results = visiting.unvisited_hosts(settings)
    visiting.visit_in_waves(results, visit, settings, tmp_path)
    marks = {None: "+", "No route to host": "o", "Wrong outputs": "F"}
    assert "".join(marks.get(result["error"], "-") for result in results) == outcome


@pytest.mark.slow
def test_one_broken_board_holds_up_no_other_in_a_sync(tmp_path):
    with fleet(tmp_path / "fleet", 3) as (settings, roots):
        missed = {"release": BundleFolder(made := bundle(tmp_path, 1)).release, "at": 1.0, "hosts": settings.hosts}
        rollout.deploy(made, replace(settings, hosts=["board2"]), project=tmp_path, activate=True, order=missed)
        _, synced = copying.sync(replace(settings, health=f"test $PWD != {roots[0]}"), tmp_path)
        assert [each["ok"] for each in synced] == [False, True] and live_gain(roots[1]) == 1
        second = replace(settings, hosts=["board1"])
        rollout.deploy(bundle(tmp_path, 2), second, project=tmp_path, activate=True)
        [late] = rollout.deploy(
            made, second, project=tmp_path, activate=True, order=missed
        )  # a sync that was overtaken
        assert "has gone live since" in late["error"] and live_gain(roots[1]) == 2


def test_promotion_copies_a_release_as_it_is(device, tmp_path):
    made = bundle(tmp_path, 1, {"large": bytes(5 << 20), "empty": b""})
    [staged] = rollout.deploy(made, device.settings, project=tmp_path, activate=True, provenance=[provenance("doors")])
    newer = device.deploy(2)["release"]
    production = DeviceSettings("local", root="production")
    [promoted] = copying.promote(staged["release"], device.settings, production, tmp_path)
    assert promoted["activated"] and contents(tmp_path / "production/current") == contents(made)
    assert survey.releases(production, tmp_path)[0]["releases"][0]["provenance"] == [provenance("doors")]
    (device.root / "current/gain.txt").write_text("7")
    for release, fault in (newer, "damaged"), ("../..", "not there"):
        with pytest.raises(UserError, match=fault):
            copying.promote(release, device.settings, production, tmp_path)


@pytest.mark.slow
def test_a_products_offline_board_does_not_stop_its_other_kinds(tmp_path):
    project = Project(tmp_path / "project")
    model = {"model": {"path": "model.onnx"}, "frames": {"path": "frames"}, "preprocess": "unit", "quantize": "fast"}
    offline = {"use": "ssh", "host": "127.0.0.1", "port": free_port(), "ssh_config": "ssh_config"}
    boards = {"gate": {"device": offline}, "kiosk": {"target": "litert"}}
    (project / "ssh_config").touch()
    (project / "conf/product").mkdir(parents=True)
    (project / "conf/product/camera.yaml").write_text(json.dumps({"models": {"find": model}, "boards": boards}))
    assert "Connection refused" in project.sh("edgeship", "run", "product=camera", "flow.retries=0", ok=False)
    assert (project / "data/device/kiosk/current/find/predict.py").exists()
    assert "frames/0.bmp: y = " in project.sh("edgeship", "predict", "frames/0.bmp", "out=out/kiosk/find")
