"""edgeship outside its checkout, and the README's commands in a fresh clone."""

import os
import re
import shutil
import sys
from contextlib import ExitStack

import pytest

from support.project import Project
from support.system import ROOT, free_port, need, shell

pytestmark = pytest.mark.slow


@pytest.fixture
def clone(tmp_path):
    shell(tmp_path, need("git"), "clone", "-q", ROOT, "clone")
    return tmp_path / "clone"


def test_installed_from_a_wheel_or_a_git_url_it_runs_in_an_empty_folder(clone, tmp_path):
    shell(clone, "uv", "build", "-q", "--out-dir", tmp_path / "dist")  # the wheel is built from the source archive
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    shell(tmp_path, "uv", "venv", "-q", "--python", sys.executable, "env")
    for number, source in enumerate([wheel, f"git+file://{clone}"]):
        install = ["uv", "pip", "install", "-q", "--python", "env", "-c", ROOT / "constraints.txt"]
        shell(tmp_path, *install, "--reinstall-package", "edgeship", source)
        user = Project(tmp_path / f"empty{number}", filled=False)
        assert "bell pepper" in user.sh(tmp_path / "env/bin/edgeship", "run")
        assert user.summary()["status"] == "deployed"
    assert "pip install 'ai-edge-litert" in user.sh(tmp_path / "env/bin/edgeship", "run", "target=litert", ok=False)
    user.sh(tmp_path / "env/bin/edgeship", "run", "target=openvx", "flow.until=compile")
    assert list((user / "out/bundle").glob("*.c"))


def test_the_readmes_commands_work(clone, tmp_path):
    """The `make` commands are CI's own steps, and this environment stands in for the one that they set up."""
    from edgeship.demo import resnet

    port = str(free_port())
    env = {"PREFECT_HOME": str(tmp_path / "prefect"), "PREFECT_SERVER_API_PORT": port}
    project = Project(clone, filled=False, **env, PREFECT_RUNNER_POLL_FREQUENCY="1")
    shutil.copy(resnet.download(), clone / "model.onnx")
    shutil.copytree(clone / "data/demo/groceries", clone / "pictures")
    shutil.copy(clone / "data/demo/photos/coffee.jpg", clone / "photo.jpg")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    lines = [line.replace("4200", port) for block in blocks for line in block.splitlines()]
    ran = 0
    with ExitStack() as terminals:
        for line in lines:
            if exported := re.fullmatch(r"export (\w+)=(\S+)", line):
                project.env[exported[1]] = exported[2]
            elif "its own terminal" in line:
                ready = "being served" if line.startswith("edgeship") else "Check out the dashboard"
                terminals.enter_context(project.background("sh", "-c", f"exec {line}", ready=ready))
                project.sh(sys.executable, "-c", WAIT_FOR_API)
            elif not line.startswith(("make ", "source ")):
                project.sh("sh", "-c", line)
                ran += 1
    assert ran >= 5 and project.summary()["status"] == "prepared"


WAIT_FOR_API = """
import os, socket, time
for _ in range(600):
    if socket.socket().connect_ex(("127.0.0.1", int(os.environ["PREFECT_SERVER_API_PORT"]))) == 0:
        break
    time.sleep(0.2)
"""


def test_with_no_network_the_demo_says_how_to_use_a_local_model(tmp_path):
    closed = {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}", "HF_HOME": str(tmp_path / "hub")}
    user = Project(tmp_path / "empty", filled=False, XDG_CACHE_HOME=os.fspath(tmp_path / "cache"), **closed)
    assert "model.path=" in user.sh("edgeship", "run", ok=False)
