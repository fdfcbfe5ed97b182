"""A board with only BusyBox and Dropbear. Whatever goes wrong, a working release is current."""

import itertools
import json
import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from edgeship.devices import copying, survey
from edgeship.devices.answers import live_answers
from edgeship.devices.bare import shell
from edgeship.devices.settings import DeviceSettings
from edgeship.devices.transport.connection import connect
from edgeship.files import folder_hashes
from support.cable import cable
from support.dropbear import bare_board, install
from support.project import contents, wait_for
from support.releases import FRAMES, bundle, held, live_gain
from support.system import ROOT, need

pytestmark = pytest.mark.slow

RESTART = "cat current/gain.txt >> started"
NOT_TWO = "test $(cat current/gain.txt) != 2 || { echo no answer from the camera; exit 3; }"
CHANGES = ("head -c", "mv -f", "relink ", "rm -rf", "mkdir -p")  # one of them is in each command that changes the board
AWKWARD = """-r it's "a" $(touch PWNED) `touch PWNED`; \\é*"""


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    subprocess.run([need("gcc"), ROOT / "tests/support/raw_multiplier.c", "-o", folder / "multiplier"], check=True)
    with bare_board(folder) as running:
        install(folder / "multiplier", running.files)
        yield running


@pytest.fixture
def bare(device, board, tmp_path):
    device.root = board.files / "board" / tmp_path.name
    device.settings = board.settings(root=tmp_path.name, program="multiplier")
    return device


def working(device):
    """The gain of the current release, all of whose files match its manifest."""
    release = device.root / (device.root / "current").readlink()
    assert folder_hashes(release, but="manifest.json") == json.loads((release / "manifest.json").read_text())["files"]
    return live_gain(device.root)


def test_deploy_list_roll_back_and_promote(bare, board, tmp_path):
    assert board.run("command -v python3 python flock; true") == b""
    bundle(tmp_path, 1, {"large": os.urandom(9 << 20), "empty": b"", f"{AWKWARD}/{AWKWARD}\n": b"text"})
    first, again, second = bare.deploy(1), bare.deploy(1), bare.deploy(2)
    assert [(each["error"], each["uploaded"]) for each in (first, again, second)] == [
        (None, True),
        (None, False),
        (None, True),
    ]
    assert first["latency_ms"]["median"] == 0.25 and first["runs"] >= 5 and first["free_mb"] and "python" not in first
    np.testing.assert_array_equal(
        live_answers(bare.settings, tmp_path, None, FRAMES)[2][1]["scores"], FRAMES[1]["x"] * 2
    )
    assert bare.rollback()["release"] == first["release"] and working(bare) == 1
    [listing] = survey.releases(replace(bare.settings, program=None), tmp_path)  # found to have no Python
    assert [(each["release"], each["current"]) for each in listing["releases"]] == [
        (first["release"], True),
        (second["release"], False),
    ]
    assert round(listing["releases"][0]["size_mb"]) == 9
    assert copying.promote(first["release"], bare.settings, DeviceSettings("local"), tmp_path)[0]["ok"]
    assert contents(tmp_path / "data/device/current") == contents(tmp_path / "bundle-1")
    assert bare.deploy(3, root=AWKWARD)["ok"] and live_gain(board.files / "board" / AWKWARD) == 3
    assert not list((board.files / "board").rglob("PWNED")) and not list(bare.root.glob(".edgeship.lock.*"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env": {"FAULT": "wrong"}}, "'scores' is 0.5"),
        ({"env": {"FAULT": "crash"}}, "assertion failed"),
        ({"env": {"FAULT": "chatty"}}, "gave the wrong tensors"),
        ({"env": {"FAULT": "hang"}, "time_limit": 3}, "did not finish in 3 s"),
        ({"env": {"FAULT": "untimed"}, "latency_budget_ms": 5}, "reports no times"),
        ({"program": None}, "neither Python 3.8+ nor run_tensors"),
        ({"program": "~/missing"}, "no program ~/missing"),
        ({"root": "/etc/passwd/root"}, "Not a directory"),
    ],
)
def test_a_release_that_cannot_be_verified(bare, changes, message):
    bare.deploy(1)
    failure = bare.deploy(2, **changes)
    assert message in failure["error"] and not failure["transient"]
    assert working(bare) == 1 and len(held(bare.root)) == 1


def test_a_failed_health_check(bare):
    commands = {"restart": f"{RESTART}; sleep 20 &", "health": NOT_TWO}  # it holds neither the link nor the lock
    good = bare.deploy(1, **commands)["release"]
    error = bare.deploy(2, **commands)["error"]
    assert error == f"device.health ended with status 3: no answer from the camera. Release {good} is current again."
    assert working(bare) == 1 and (bare.root / "started").read_text() == "121" and held(bare.root) == [good]
    hangs = {"health": "test $(cat current/gain.txt) = 1 || sleep 600", "command_time_limit": 1}
    assert "did not end in 1 s" in bare.deploy(2, **hangs)["error"] and working(bare) == 1


def test_the_earlier_release_returns_after_the_link_is_cut(bare, board):
    bare.deploy(1)
    waiting = "test $(cat current/gain.txt) = 1 || { while test ! -e gone; do sleep 0.1; done; sleep 1; exit 1; }"
    with cable(board.port) as (route, cut):
        cutter = threading.Thread(target=lambda: (wait_for((bare.root / "started").exists), cut()))
        cutter.start()
        assert bare.deploy(2, restart=RESTART, health=waiting, **route)["transient"]
    (bare.root / "gone").touch()
    wait_for(lambda: (bare.root / "started").read_text() == "21", 60)
    assert working(bare) == 1 and "no earlier release" in bare.rollback()["error"]


@pytest.mark.parametrize("fault", ["cut", "kill"])
def test_a_fault_before_each_change(bare, board, tmp_path, monkeypatch, fault):
    bare.settings.keep, bare.settings.health = 2, "true" if fault == "kill" else None
    bare.deploy(3)
    earlier = bare.deploy(1)["release"]
    shutil.copytree(bare.root, tmp_path / "before", symlinks=True)
    send, outcomes = shell.Shell._send, []
    for change in itertools.count(1):
        shutil.rmtree(bare.root)
        shutil.copytree(tmp_path / "before", bare.root, symlinks=True)
        with cable(board.port) as (route, cut), monkeypatch.context() as patch:
            changes = itertools.count(1)

            def failing(self, how, command, change=change, changes=changes, cut=cut):
                if any(word in command for word in CHANGES) and next(changes) == change:
                    cut() if fault == "cut" else (command := "kill -9 $$; exit")
                send(self, how, command)

            patch.setattr(shell.Shell, "_send", failing)
            result = bare.deploy(2, **route)
        outcomes.append((result["ok"], working(bare)))
        assert result["ok"] or result["transient"]
        assert bare.deploy(2)["ok"] and len(held(bare.root)) == 2 and earlier in held(bare.root)
        if result["ok"]:
            break
    assert outcomes == sorted(outcomes) and outcomes.count((False, 1)) >= 14 and outcomes[-1] == (True, 2)


def test_the_link_cut_in_a_file_whose_text_is_never_run(bare, board, tmp_path):
    bare.deploy(1)
    bundle(tmp_path, 2, {"weights.bin": b"\ntouch ~/RAN\n" * (1 << 19)})
    with cable(board.port, most=3 << 20) as (route, _):
        assert bare.deploy(2, **route)["transient"] and working(bare) == 1
    assert bare.deploy(2)["ok"] and working(bare) == 2 and not (board.files / "board/RAN").exists()


def test_a_full_disk(bare, board, tmp_path, monkeypatch):
    bare.root, bare.settings.root, filler = board.files / "small/root", "/small/root", board.files / "small/filler"
    bundle(tmp_path, 3, {"weights.bin": b"\ntouch ~/RAN\n" * (1 << 19)})
    bare.deploy(1)
    bare.deploy(2)
    assert "MB free" in bare.deploy(3)["error"]
    monkeypatch.setattr("edgeship.devices.agent.steps.SPARE_BYTES", -(1 << 30))  # as if it filled up after the check
    assert "Free some space" in bare.deploy(3)["error"] and working(bare) == 2 and len(held(bare.root)) == 2
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(4 << 20))
    for gain, health in (1, None), (2, "true"), (1, "true"):
        assert bare.rollback(health=health)["error"] is None and working(bare) == gain
    assert not (board.files / "board/RAN").exists()


def test_deployments_take_turns(bare, tmp_path):
    alone = {"restart": "mkdir busy && sleep 0.3 && rmdir busy"}
    for gain in 1, 2, 3:
        bundle(tmp_path, gain)
    with ThreadPoolExecutor() as pool:
        assert [each["error"] for each in pool.map(lambda gain: bare.deploy(gain, **alone), (1, 2, 3))] == [None] * 3
    assert len(held(bare.root)) == 3


def test_a_host_that_vanished_loses_the_lock(bare, board, monkeypatch):
    """The board hears nothing of it until it next sends something, as when a cable is pulled and put back."""
    monkeypatch.setattr(shell, "PULSE_SECONDS", 1)
    vanished = threading.Event()
    with (
        cable(board.port, dead=vanished) as (route, _),
        connect("b", replace(bare.settings, **route), bare.folder) as gone,
    ):
        gone.ask("lock")
        vanished.set()
        assert bare.deploy(1, time_limit=30)["ok"]


def test_a_streaming_model_is_given_its_own_state(bare, tmp_path):
    path = bundle(tmp_path, 2) / "manifest.json"
    manifest = json.loads(path.read_text()) | {"state": {"x": "scores"}}
    best = np.stack([FRAMES[0]["x"].argmax(axis=1)] * 3)  # of the first frame, which is doubled at each step
    np.save(path.with_name("reference") / "output_1.npy", best)
    path.write_text(json.dumps(manifest | {"files": folder_hashes(path.parent, but=path.name)}))
    assert bare.deploy(2)["top"][2][0][1] == FRAMES[0]["x"].max() * 8


def test_a_shell_and_a_python_agent_share_the_lock(device, board):
    need("flock")
    by_program = replace(device.settings, program=str(board.folder / "multiplier"), time_limit=1)
    with connect("local", device.settings, device.folder) as holder:
        holder.ask("lock")
        assert "Another deployment" in device.deploy(1, **vars(by_program))["error"]
    assert device.deploy(1, program=by_program.program, health="true")["ok"] and device.deploy(1)["ok"]
