"""One conversation with the agent, which is started through SSH or as a child of this process."""

import contextlib
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import IO, Any

from edgeship.devices.agent.wire import Lost, Refused, Silent, Wire
from edgeship.devices.settings import DeviceSettings

# One plain line, so that any login shell passes it on and any Python can at least say that it is too old.
# The working folder leaves the path first: a stray numpy.py there is not the runtime.
BOOTSTRAP = "import sys; sys.path[:] = filter(None, sys.path); exec(getattr(sys.stdin, 'buffer', sys.stdin).readline())"
LOADER = """
if sys.version_info < (3, 8):
    sys.exit("Python 3.8 or later is needed, and this is " + sys.version.split()[0])
from importlib.machinery import ModuleSpec

class Sent:
    def find_spec(self, name, path, target=None):
        return ModuleSpec(name, self, is_package=True) if name in SOURCES else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        exec(compile(SOURCES[module.__name__], "<%s>" % module.__name__, "exec"), module.__dict__)

sys.meta_path.insert(0, Sent())
from edgeship.devices.agent.steps import serve
serve(VERSION)
"""
# ssh takes the first value that it is given, so these beat the user's config file, and device.ssh_options beat these.
SSH_OPTIONS = (
    "StrictHostKeyChecking=yes",
    "BatchMode=yes",
    "ConnectTimeout=20",
    "ServerAliveInterval=15",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
)
LASTING_FAULTS = {
    "HOST IDENTIFICATION HAS CHANGED": "If the board was reflashed, remove its old key with `ssh-keygen -R`.",
    "Host key verification failed": "Connect once with `ssh {host}` to check and accept its key.",
    "Permission denied \\(|Too many authentication": "Install your key with `ssh-copy-id {host}`, or set device.user.",
    "Could not resolve hostname(?!.*Temporary)": "Check device.host.",
    "[Bb]ad configuration|command-line:? line|Can't open user config": "Check your SSH configuration and options.",
    "Python 3.8 or later": "Set device.python to a newer one.",
}


class Connection:
    def __init__(self, wire: Wire) -> None:
        self.wire = wire

    def ask(self, step: str, attached: Iterable[bytes] = (), **arguments: Any) -> Any:
        try:
            self.wire.send({"step": step, **arguments})
            for chunk in attached:
                self.wire.write(chunk)
        except Silent:
            raise
        except Lost:
            pass  # it may have said why before it hung up
        return self.reply()

    def reply(self) -> Any:
        while "busy" in (message := self.wire.receive()):
            pass
        if "error" in message:
            raise Refused(message["error"], message["transient"])
        return message["value"]


@contextlib.contextmanager
def connect(host: str, settings: DeviceSettings, project: Path) -> Iterator[Connection]:
    """Whatever goes wrong with the device is raised as Refused."""
    command = ssh_command(host, settings) if settings.kind == "ssh" else [_local_python(settings), "-c", BOOTSTRAP]
    env = None if settings.kind == "ssh" else os.environ | settings.env
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=env)
        except OSError as error:
            remedy = "Install the OpenSSH client." if settings.kind == "ssh" else "Check device.python."
            raise Refused(f"Cannot start {command[0]}: {error.strerror}. {remedy}") from None
        assert process.stdin and process.stdout
        # Starting up is not the model's time, so a short limit does not apply to it.
        connection = Connection(Wire(process.stdout.fileno(), process.stdin.fileno(), max(settings.time_limit, 60)))
        try:
            connection.wire.write(_agent())
            connection.reply()
            connection.wire.patience = settings.time_limit + 1
            connection.wire.send(
                {"root": _root(settings, project), "time_limit": settings.time_limit, "env": settings.env}
            )
            yield connection
        except Silent:
            process.kill()
            raise Refused("The device stopped answering. Check it and the network, then try again.", True) from None
        except Lost:
            _hang_up(process)
            raise _why_lost(host, process.returncode, log) from None
        finally:
            _hang_up(process)


def ssh_command(host: str, settings: DeviceSettings) -> list[str]:
    command = ["ssh", "-T", "-a", "-x"]
    for flag, value in (("-F", settings.ssh_config), ("-l", settings.user), ("-p", settings.port)):
        if value:
            command += [flag, str(value)]
    for option in (*settings.ssh_options, *SSH_OPTIONS):
        command += ["-o", option]
    python = settings.python or "python3"
    program = "~/" + shlex.quote(python[2:]) if python.startswith("~/") else shlex.quote(python)
    variables = "".join(f"{name}={shlex.quote(value)} " for name, value in settings.env.items())
    # The space keeps a leading dash from being an option of the login shell.
    return [*command, "--", host, f' {variables}{program} -c "{BOOTSTRAP}"']


def _local_python(settings: DeviceSettings) -> str:
    return str(Path(settings.python).expanduser()) if settings.python else sys.executable


def _root(settings: DeviceSettings, project: Path) -> str:
    """Absolute, or relative to the home folder on the device."""
    root = settings.root or ("edgeship" if settings.kind == "ssh" else "data/device")
    if root.partition("/")[0] == "~":
        return f".{root[1:]}"
    return root if settings.kind == "ssh" else str(project.absolute() / root)


@cache
def _agent() -> bytes:
    """The agent's source, as the one line that BOOTSTRAP reads."""
    sources = dict.fromkeys(("edgeship", "edgeship.devices", "edgeship.devices.agent"), "")
    for path in sorted(Path(__file__).with_name("agent").glob("[a-z]*.py")):
        sources[f"edgeship.devices.agent.{path.stem}"] = path.read_text("utf-8")
    version = hashlib.sha256(json.dumps(sources).encode()).hexdigest()
    return f"SOURCES = {sources!a}; VERSION = {version!a}; exec({LOADER!a})\n".encode()


def _hang_up(process: subprocess.Popen[bytes]) -> None:
    """The agent tidies up and ends when its input does."""
    assert process.stdin and process.stdout
    process.stdin.close()
    try:
        process.wait(10)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    process.stdout.close()


def _why_lost(host: str, status: int, log: IO[bytes]) -> Refused:
    log.seek(0)
    text = log.read().decode(errors="replace")
    said = " ".join(text.strip().splitlines()[-3:])[-600:].rstrip(".") or f"exit status {status}"
    if status in (126, 127):
        return Refused(f"Python does not start on the device: {said}. Install Python 3.8+, or set device.python.")
    for pattern, remedy in LASTING_FAULTS.items():
        if re.search(pattern, text):
            return Refused(f"Cannot use {host}: {said}. {remedy.format(host=host)}")
    return Refused(
        f"The connection to {host} failed: {said}. Check the device and the network, then try again; "
        "`edgeship releases` shows what is live.",
        transient=True,
    )
