import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest

from edgeship.cli import releases as commands
from edgeship.devices import rollout, survey
from edgeship.devices.agent.releases import store
from edgeship.devices.agent.releases.disk import OwnDisk
from edgeship.devices.settings import DeviceSettings
from edgeship.errors import UserError
from edgeship.pipeline.config import Config
from support.releases import FRAMES, RUNNER, bundle, held, live_gain


def test_deploy_redeploy_and_roll_back(device):
    first, again, second = device.deploy(1), device.deploy(1), device.deploy(2)
    assert [(r["ok"], r["uploaded"], r["cached"]) for r in (first, again, second)] == [
        (True, True, False),
        (True, False, True),
        (True, True, False),
    ]
    assert again["latency_ms"] == first["latency_ms"]
    assert 0 < first["latency_ms"]["median"] <= first["latency_ms"]["p95"]
    assert first["peak_mb"] > 5 and first["max_error"] == 0
    scores = FRAMES[1]["x"].ravel()
    assert first["top"][1] == [[index, scores[index]] for index in scores.argsort()[::-1][:5]]
    json.dumps(first, allow_nan=False)
    assert live_gain(device.root) == 2
    assert device.rollback()["release"] == first["release"]
    assert live_gain(device.root) == 1
    assert not device.deploy(2)["uploaded"]
    assert live_gain(device.root) == 2


def test_pruning_spares_the_current_and_the_previous_release_whatever_their_age(device):
    oldest, _, previous = (device.deploy(gain)["release"] for gain in (1, 2, 3))
    assert device.rollback(rollback_to=oldest)["ok"]
    assert len(held(device.root)) == 3
    device.deploy(1, keep=2)
    assert held(device.root) == sorted([oldest, previous])


def test_trials_leave_only_their_record(device):
    live = [device.deploy(gain, keep=2)["release"] for gain in (1, 2)]
    trial, again = (device.deploy(3, activate=False, keep=2) for _ in range(2))
    assert (trial["ok"], trial["activated"], trial["uploaded"]) == (True, False, True)
    assert (again["cached"], again["uploaded"], again["top"]) == (True, False, trial["top"])
    assert device.deploy(1, activate=False)["ok"]
    assert held(device.root) == sorted(live) and live_gain(device.root) == 2
    assert device.deploy(3)["uploaded"] and live_gain(device.root) == 3


def test_a_held_release_waits_for_the_switch_and_a_switch_can_be_undone(device, tmp_path):
    def deploy(gain, **how):
        return rollout.deploy(bundle(tmp_path, gain), device.settings, project=tmp_path, **how)

    assert rollout.undo(deploy(1, activate=True), device.settings, tmp_path)[0]["ok"]
    assert held(device.root) == [] and not (device.root / "current").is_symlink()
    first = device.deploy(1)["release"]
    for gain in 3, 2:
        assert deploy(gain, activate=False, hold=True)[0]["uploaded"]
        assert live_gain(device.root) == 1 and len(held(device.root)) == 2
    [switched] = deploy(2, activate=True)
    assert switched["cached"] and not switched["uploaded"] and switched["replaced"] == first
    assert rollout.undo([switched], device.settings, tmp_path)[0]["release"] == first
    assert live_gain(device.root) == 1 and held(device.root) == [first]


def test_records_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MOST_RECORDS", 10)
    place = store.ReleaseStore(OwnDisk(), tmp_path)
    place.prepare()
    for number in range(30):
        place.keep_record(f"r{number:016x}", {})
    assert len(list(place.records.iterdir())) == 10


@pytest.mark.parametrize("name", ["gain.txt", "manifest.json"])
def test_a_damaged_release_is_mended_and_never_rolled_back_to(device, name):
    device.deploy(1)
    (device.root / "current" / name).write_text("7")
    device.deploy(2)
    assert "damaged" in device.rollback()["error"]
    (device.root / "current" / name).unlink()
    assert device.deploy(2)["uploaded"]
    assert live_gain(device.root) == 2


def test_a_changed_runtime_is_verified_again(device, tmp_path):
    (tmp_path / "site" / "kernels").mkdir(parents=True)
    kernels = tmp_path / "site" / "kernels" / "__init__.py"
    kernels.write_text("GAIN = 1")
    fault = "import kernels; outputs['scores'] *= kernels.GAIN"
    env = {"PYTHONPATH": str(tmp_path / "site"), "PYTHONDONTWRITEBYTECODE": "1", "FAULT": fault}
    assert [device.deploy(1, env=env)["cached"] for _ in range(2)] == [False, True]
    device.deploy(2, env=env)
    kernels.write_text("GAIN = 2")
    assert "wrong outputs" in device.rollback(env=env)["error"]
    assert "wrong outputs" in device.deploy(2, env=env)["error"]
    assert len(held(device.root)) == 2


@pytest.mark.parametrize(
    ("listed", "changed", "verified_again"),
    [
        ("VARIABLES = ('CHIP_',)", "CHIP_MODE", True),
        ("VARIABLES = ('CHIP_',)", "OMP_SCHEDULE", True),
        ("VARIABLES = ('CHIP_',)", "EDITOR", False),
        ("", "CHIP_MODE", True),
        ("", "SSH_CONNECTION", False),
    ],
)
def test_the_runner_names_the_variables_that_void_a_verification(device, monkeypatch, listed, changed, verified_again):
    monkeypatch.setattr("support.releases.RUNNER", RUNNER.replace("VARIABLES = ()", listed))
    assert device.deploy(1)["versions"]["numpy"] == np.__version__
    monkeypatch.setenv(changed, "static")
    assert device.deploy(1)["cached"] != verified_again


def test_each_decision_is_logged(device, caplog):
    caplog.set_level("INFO", "edgeship.devices")
    device.deploy(1)
    assert "uploading" in caplog.text and "running the reference frames" in caplog.text
    caplog.clear()
    device.deploy(1)
    assert "uploading" not in caplog.text and "nothing has changed" in caplog.text


def test_a_runtime_in_its_own_process_is_measured_and_watched(device):
    worker = "import sqlite3, time; held = b'x' * 200_000_000; print(flush=True); time.sleep(600)"
    start = f"__import__('subprocess').Popen([{sys.executable!r}, '-c', {worker!r}], stdout=-1)"
    result = device.deploy(
        1, env={"FAULT": f"if not hasattr(os, 'kept'): os.kept = {start}; os.kept.stdout.readline()"}
    )
    record = json.loads((device.root / "records" / f"{result['release']}.json").read_text())
    assert result["peak_mb"] > 200 and any("sqlite" in path for path in record["runtime_files"])


def test_a_deployed_release_costs_no_numpy_on_either_side(device, tmp_path):
    spy = device.spy("if event == 'import' and args[0] == 'numpy' and os.path.exists(FLAG): os._exit(3)")
    device.deploy(1, python=spy)
    device.flag.touch()
    script = f"""
import sys, pathlib
from edgeship.devices.rollout import deploy, DeviceSettings
[result] = deploy(pathlib.Path("bundle-1"), DeviceSettings(python={spy!r}), project=pathlib.Path(), activate=True)
assert result["ok"] and result["cached"] and "numpy" not in sys.modules, result
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_the_latency_budget_blocks_a_release(device):
    slow = {"FAULT": "time.sleep(0.002)"}
    device.deploy(1)
    assert device.deploy(2, activate=False, env=slow)["ok"]
    result = device.deploy(2, env=slow, latency_budget_ms=1)
    assert "over the budget of 1 ms" in result["error"] and result["latency_ms"]["median"] >= 2
    assert "over the budget" in device.deploy(1, latency_budget_ms=1e-6)["error"]
    assert live_gain(device.root) == 1


def test_deployments_do_not_interleave(device, tmp_path):
    trace = tmp_path / "trace"
    gain = "outputs['scores'].sum() / inputs['x'].sum()"
    fault = {"FAULT": f"print({gain}, file=open({str(trace)!r}, 'a'), flush=True); time.sleep(0.005)"}
    for gain in (1, 2, 4):
        bundle(tmp_path, gain)
    with ThreadPoolExecutor() as pool:
        assert all(result["ok"] for result in pool.map(lambda gain: device.deploy(gain, env=fault), (1, 2, 4)))
    runs = trace.read_text().split()
    assert len(set(runs)) == 3 and len(list(groupby(runs))) == 3
    assert live_gain(device.root) == float(runs[-1])


@pytest.mark.parametrize("name", ["current", "releases/r0123456789abcdef/data", "edgeship.json"])
def test_a_folder_that_is_not_ours_is_left_alone(device, name):
    (device.root / name).parent.mkdir(parents=True)
    (device.root / name).write_text("precious")
    before = sorted(device.root.rglob("*"))
    assert not device.deploy(1)["ok"]
    assert sorted(device.root.rglob("*")) == before and (device.root / name).read_text() == "precious"


def test_modules_in_the_project_folder_do_not_reach_the_agent(device, tmp_path, monkeypatch):
    for name in ("json", "numpy"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    monkeypatch.chdir(tmp_path)
    assert device.deploy(1)["ok"]


def test_faults_that_precede_any_host(tmp_path):
    cases = [
        (bundle(tmp_path, 1, remaining="Run the vendor's compiler."), "local", "prepared.*vendor's compiler"),
        (tmp_path / "nowhere", "local", "no folder with a manifest"),
        (bundle(tmp_path, 2), "ssh", "needs a host"),
        (tmp_path / "bundle-2", "none", "names no device"),
    ]
    for folder, kind, message in cases:
        with pytest.raises(UserError, match=message):
            rollout.deploy(folder, DeviceSettings(kind), project=tmp_path, activate=True)
    assert not (tmp_path / "data").exists()


def test_an_edited_bundle_is_not_sent(device, tmp_path):
    (bundle(tmp_path, 1) / "gain.txt").write_text("5")
    result = device.deploy(1)
    assert "gain.txt was changed" in result["error"] and not result["transient"]


def test_inspect_changes_nothing(device, tmp_path):
    runner = bundle(tmp_path, 1) / "runner.py"
    [good] = survey.inspect(device.settings, tmp_path, runner, {})
    [bad] = survey.inspect(replace(device.settings, env={"PROBLEM": "wrong SoC;old SDK"}), tmp_path, runner, {})
    assert good["ok"] and good["free_mb"] > 0 and not good["emulated"]
    assert not bad["ok"] and bad["problems"] == ["wrong SoC", "old SDK"]
    assert not device.root.exists()


def test_the_commands(device, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    config = Config()
    assert commands.releases(config, as_json=False) == 0 and "no releases" in capsys.readouterr().out
    first = device.deploy(1)["release"]
    assert commands.rollback(config, as_json=False) == 1 and "no earlier release" in capsys.readouterr().err
    second = device.deploy(2)["release"]
    assert commands.rollback(config, as_json=False) == 0 and first in capsys.readouterr().out
    assert commands.releases(config, as_json=False) == 0
    rows = [line.split()[:2] for line in capsys.readouterr().out.splitlines()[1:]]
    assert rows == [[first, "current"], [second, "previous"]]
    config.device.rollback_to = "../.."
    assert commands.rollback(config, as_json=False) == 1 and "is not on the device" in capsys.readouterr().err


@pytest.mark.parametrize(
    "bad",
    [
        {"kind": "usb"},
        {"host": "-oProxyCommand=x"},
        {"host": "a,b"},
        {"hosts": ["a", "$(x)"]},
        {"host": "a", "user": "-l"},
        {"host": "a", "hosts": ["b"]},
        {"kind": "auto", "host": "a"},
        {"keep": 1},
        {"port": 0},
        {"time_limit": float("nan")},
        {"latency_budget_ms": 0},
        {"env": {"A;B": ""}},
    ],
)
def test_bad_settings(bad):
    with pytest.raises(UserError):
        DeviceSettings(**{"kind": "ssh"} | bad)
