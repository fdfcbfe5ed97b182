"""What tests need from the machine."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("EDGESHIP_TEST_CACHE", Path.home() / ".cache" / "edgeship-tests"))
UNWANTED = ("PREFECT_API_URL", "PYTHONDONTWRITEBYTECODE")  # the second doubles the start-up of each command


def unavailable(reason):
    """Users see a skip; CI must have everything."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def need(program):
    return shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin") or unavailable(f"{program} is not installed")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def environment(**extra):
    """This environment's commands come first, and the developer's own Prefect server stays out of it."""
    inherited = {name: value for name, value in os.environ.items() if name not in UNWANTED}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return inherited | {"PATH": path, "PREFECT_HOME": str(CACHE / "no-prefect-profile")} | extra


def shell(folder, *command, ok=True, **env):
    """Run a command as a user would; `.stdout` holds both streams."""
    done = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=environment(**env),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    assert (done.returncode == 0) == ok, done.stdout
    return done
