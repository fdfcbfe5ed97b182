"""`device.restart` and `device.health`."""

import os
import signal
import subprocess
import sys
import time

import pytest

from edgeship.devices.settings import DeviceSettings
from edgeship.pipeline.config import marked
from edgeship.report.wording import device_facts
from support.project import wait_for
from support.releases import bundle, held, live_gain

RESTART = "cat current/gain.txt >> started"
NOT_TWO = "test $(cat current/gain.txt) != 2 || { echo no answer from the camera; exit 3; }"


def started(device):
    return (device.root / "started").read_text()


def test_a_release_that_fails_its_check_gives_way_and_is_never_rolled_back_to(device):
    commands = {"restart": RESTART, "health": NOT_TWO, "keep": 2}
    good = [device.deploy(gain, **commands)["release"] for gain in (1, 3, 3)]
    assert started(device) == "13"
    failed = device.deploy(2, **commands)
    assert "device.health ended with status 3: no answer from the camera" in failed["error"]
    assert f"{good[1]} is current again." in failed["error"] and not failed["activated"]
    assert live_gain(device.root) == 3 and started(device) == "1323" and held(device.root) == sorted(good[:2])
    assert device.rollback(**commands)["release"] == good[0] and started(device) == "13231"
    assert "current already" in device.deploy(1, health="false")["error"]


def test_a_first_release_that_fails_leaves_none_current(device):
    assert "none is current" in device.deploy(1, restart="no-such-command")["error"]
    assert not os.path.lexists(device.root / "current") and device.deploy(1)["ok"]


def test_a_command_that_hangs_is_ended(device):
    device.deploy(1)
    error = device.deploy(2, restart="test $(cat current/gain.txt) = 1 || sleep 600", command_time_limit=1)["error"]
    assert "device.restart did not end in 1 s" in error and live_gain(device.root) == 1


def test_an_application_left_running_holds_neither_the_connection_nor_the_lock(remote):
    assert remote.deploy(1, restart="sleep 600 & echo $! > pid")["ok"]
    application = int((remote.root / "pid").read_text())
    try:
        assert remote.deploy(2)["ok"]
    finally:
        os.kill(application, signal.SIGTERM)  # which raises if it has not survived


def test_the_earlier_release_returns_after_the_host_has_gone(remote):
    remote.deploy(1)
    waiting = "test $(cat current/gain.txt) = 1 || { while test ! -e gone; do sleep 0.05; done; sleep 1.5; exit 1; }"
    remote.settings.restart, remote.settings.health = RESTART, waiting
    script = f"""
from pathlib import Path
from edgeship.devices.rollout import deploy, DeviceSettings
deploy(Path({str(bundle(remote.folder, 2))!r}), {remote.settings!r}, project=Path(), activate=True)
"""
    with subprocess.Popen([sys.executable, "-c", script], start_new_session=True) as host:
        wait_for((remote.root / "started").exists)
        os.killpg(host.pid, signal.SIGKILL)  # with its ssh
    time.sleep(0.1)
    (remote.root / "gone").touch()
    wait_for(lambda: started(remote) == "21", 60)
    assert live_gain(remote.root) == 1


def test_a_check_that_was_cut_short_is_made_again(device):
    device.deploy(1)
    assert "cut short" in device.deploy(2, restart="kill -9 $PPID")["error"] and live_gain(device.root) == 2
    assert "current again" in device.deploy(2, restart=RESTART, health=NOT_TWO)["error"]
    assert live_gain(device.root) == 1 and started(device) == "21"


@pytest.mark.parametrize("key", ["restart", "health"])
def test_a_prefect_parameter_cannot_set_them(key):
    assert key in [name for name, _, _ in marked(DeviceSettings(), "code")]


@pytest.mark.parametrize(
    ("absent", "described", "lacks"),
    [
        ([], {"decoder": {}}, None),
        (["onnxruntime"], {}, None),
        (["PIL", "onnxruntime"], {"decoder": {}}, "onnxruntime pillow"),
    ],
)
def test_a_deployment_says_what_predict_py_lacks_on_the_board(device, absent, described, lacks):
    bundle(device.folder, 2, {"predict.py": b""}, description=described)
    result = device.deploy(2, python=device.spy(f"sys.modules.update(dict.fromkeys({absent}))"))
    assert result["activated"]
    said = dict(device_facts([result])).get("Pictures")
    assert said == (lacks and f"runner.py runs on local, but predict.py needs `pip install {lacks}` there")
