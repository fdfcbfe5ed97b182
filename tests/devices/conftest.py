import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from edgeship.devices import rollout
from edgeship.devices.settings import DeviceSettings
from support.releases import bundle
from support.sshd import sshd

SPY = """
import os, signal, sys
FLAG = {flag!r}
AGENT = os.getpid()
count = 0
def spy(event, args):
    global count
{body}
sys.addaudithook(spy)
exec(sys.argv[2])
"""


@dataclass
class Device:
    folder: Path
    root: Path
    settings: DeviceSettings

    @property
    def flag(self):
        return self.folder / "flag"

    def deploy(self, gain, activate=True, **changes):
        made = self.folder / f"bundle-{gain}"
        made = made if made.exists() else bundle(self.folder, gain)
        [result] = rollout.deploy(made, replace(self.settings, **changes), project=self.folder, activate=activate)
        return result

    def rollback(self, **changes):
        [result] = rollout.rollback(replace(self.settings, **changes), self.folder)
        return result

    def spy(self, body):
        """An interpreter that runs `body` at each of the agent's audit events: that is how faults get in."""
        indented = "\n".join(f"    {line}" for line in body.splitlines())
        (self.folder / "spies").mkdir(exist_ok=True)
        script = self.folder / "spies" / "spy.py"
        script.write_text(SPY.format(flag=str(self.flag), body=indented))
        program = script.with_name("python")
        program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -P "{script}" "$@"\n')
        program.chmod(0o755)
        return str(program)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with sshd(tmp_path_factory.mktemp("sshd")) as running:
        yield running


@pytest.fixture
def device(tmp_path):
    return Device(tmp_path, tmp_path / "data" / "device", DeviceSettings("local"))


@pytest.fixture
def remote(tmp_path, server):
    return Device(tmp_path, tmp_path / "root", server.settings(root=str(tmp_path / "root")))
