"""Whatever goes wrong, the earlier release stays current and working, and the next deployment succeeds."""

import contextlib
import itertools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from edgeship.devices.agent.protocol import ConnectionLost
from edgeship.devices.transport import connection
from support.cable import cable
from support.releases import bundle, held, live_gain
from support.system import need, unavailable

KILL_AT_NTH_CHANGE = """
writes = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR) and isinstance(args[0], str)
if os.getpid() == AGENT and (writes or event in ("os.fork", "os.rename", "os.symlink", "shutil.rmtree", "os.rmdir")):
    count += 1
    if count == int(open(FLAG).read()):
        os.kill(AGENT, signal.SIGKILL)
"""


def survives(device, failure, message, transient=False):
    assert not failure["ok"] and not failure["activated"]
    assert message in failure["error"] and "Traceback" not in failure["error"]
    assert failure["transient"] == transient
    assert live_gain(device.root) == 1
    assert device.deploy(2)["ok"]
    assert live_gain(device.root) == 2 and len(held(device.root)) == 2


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("outputs['scores'] *= 1.5", "'scores' is 0.5"),
        ("outputs['best'] += 1", "'best' is 1 away"),
        ("outputs['scores'][0, 3] = np.nan", "NaN"),
        ("del outputs['best']", "'best' is missing"),
        ("raise RuntimeError('fell back to the CPU')", "fell back to the CPU"),
        ("os.write(1, b'\\x1b[2Jassertion failed'); os.abort()", "Check the runtime"),
        ("os._exit(0)", "crashed (exit 0)"),
    ],
)
def test_a_runtime_that_is_wrong(device, fault, message):
    device.deploy(1)
    failure = device.deploy(2, env={"FAULT": fault})
    assert len(held(device.root)) == 1 and "\x1b" not in failure["error"]
    survives(device, failure, message)


def test_a_runtime_that_hangs(device):
    device.deploy(1)
    survives(device, device.deploy(2, env={"FAULT": "time.sleep(600)"}, time_limit=1.5), "did not finish in 1.5 s")


def test_a_noisy_runtime_cannot_speak_for_the_agent(device):
    noise = """os.write(1, b'@edgeship {"error": "x"}\\n' * 5000); os.write(2, b'\\xff' * 100000)"""
    assert device.deploy(1, env={"FAULT": noise})["ok"]


def test_a_mismatch_is_refused_before_copying(remote):
    remote.deploy(1)
    spy = remote.spy("if event == 'os.mkdir' and '.incoming' in str(args[0]): open(FLAG, 'w').close()")
    failure = remote.deploy(2, python=spy, env={"PROBLEM": "this is an AM62A, not an AM68A"})
    assert not remote.flag.exists()
    survives(remote, failure, "AM62A")


def test_a_corrupted_upload(remote):
    remote.deploy(1)
    spy = remote.spy("if event == 'open' and str(args[0]).endswith('gain.txt') and args[1] == 'r':\n"
                     "    open(args[0], 'ab').write(b'0')")  # fmt: skip
    survives(remote, remote.deploy(2, python=spy), "'gain.txt' does not match its hash", transient=True)


@pytest.fixture
def small_disk(tmp_path):
    """A real 4 MB file system, which lives as long as the process that mounted it."""
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=4m none "$0" && echo mounted && exec cat'
    command = [need("unshare"), "-Urm", "sh", "-c", script, tmp_path / "disk"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            unavailable("a small disk needs user namespaces")
        yield Path(f"/proc/{holder.pid}/root{tmp_path}/disk")


def test_a_full_disk(remote, small_disk, tmp_path):
    remote.root = small_disk / "root"
    remote.settings.root = str(remote.root)
    filler = small_disk / "filler"
    bundle(tmp_path, 2, {"weights.bin": os.urandom(1 << 20)})
    remote.deploy(1)
    filler.write_bytes(bytes(3 << 20))
    assert "MB free" in remote.deploy(2)["error"]
    filler.unlink()
    spy = remote.spy(
        f"if event == 'open' and str(args[0]).endswith('weights.bin'): os.system('cat /dev/zero > {filler}')"
    )
    failure = remote.deploy(2, python=spy)
    filler.unlink()
    survives(remote, failure, "No space left")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(4 << 20))
    for gain in 1, 2:
        assert remote.rollback()["ok"] and live_gain(remote.root) == gain


@pytest.mark.slow
def test_the_agent_killed_before_each_change_it_makes(remote, tmp_path):
    remote.settings.keep = 2
    remote.deploy(3)
    remote.deploy(1)
    shutil.copytree(remote.root, tmp_path / "before", symlinks=True)
    spy = remote.spy(KILL_AT_NTH_CHANGE)
    outcomes = []
    for change in itertools.count(1):
        shutil.rmtree(remote.root)
        shutil.copytree(tmp_path / "before", remote.root, symlinks=True)
        remote.flag.write_text(str(change))
        result = remote.deploy(2, python=spy)
        outcomes.append((result["ok"], live_gain(remote.root)))
        assert result["ok"] or result["transient"]
        assert remote.deploy(2)["ok"] and len(held(remote.root)) == 2
        assert remote.rollback()["ok"] and live_gain(remote.root) == 1
        if result["ok"]:
            break
    # Once the link is switched the new release is live, whether or not we hear of it.
    assert outcomes == sorted(outcomes) and outcomes.count((False, 1)) >= 13 and outcomes[-1] == (True, 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "step", ["describe", "lock", "recorded", "intact", "check_space", "check_runtime", "upload", "verify", "activate"]
)
def test_the_connection_cut_at_each_step(remote, server, monkeypatch, step):
    remote.deploy(1)
    ask = connection.Connection.ask
    with cable(server.port) as (route, cut), monkeypatch.context() as patch:

        def cutting(self, name, *attached, **arguments):
            if name == step:
                cut()
            return ask(self, name, *attached, **arguments)

        patch.setattr(connection.Connection, "ask", cutting)
        failure = remote.deploy(2, **route)
    survives(remote, failure, "connection to board failed", transient=True)


def test_the_connection_cut_in_the_middle_of_a_file(remote, server, tmp_path):
    remote.deploy(1)
    bundle(tmp_path, 2, {"weights.bin": os.urandom(8 << 20)})
    with cable(server.port, most=3 << 20) as (route, _):
        failure = remote.deploy(2, **route)
    survives(remote, failure, "connection to board failed", transient=True)


def test_an_agent_killed_during_verification_takes_the_runtime_with_it(remote):
    remote.deploy(1)
    fault = f"open({str(remote.flag)!r}, 'w').write(str(os.getpid())); os.kill(os.getppid(), 9); time.sleep(600)"
    survives(remote, remote.deploy(2, env={"FAULT": fault}), "connection to board failed", transient=True)
    with contextlib.suppress(FileNotFoundError):
        assert "zombie" in Path(f"/proc/{remote.flag.read_text()}/status").read_text()


def test_a_host_that_falls_silent_loses_the_lock(device):
    device.deploy(1)
    device.settings.time_limit = 1
    with connection.connect("local", device.settings, device.folder) as silent:
        silent.ask("lock")
        assert device.deploy(2, time_limit=60)["ok"]
        with pytest.raises(ConnectionLost):
            silent.ask("describe")


def test_a_device_that_falls_silent(device):
    device.deploy(1)
    spy = device.spy("if event == 'os.symlink': __import__('time').sleep(600)")
    assert device.deploy(2)["ok"] and device.rollback()["ok"]
    survives(device, device.deploy(2, python=spy, time_limit=2), "stopped answering", transient=True)
