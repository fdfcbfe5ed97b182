"""One conversation with a device, through SSH or with a child of this process: with its Python, or else its shell."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol

from edgeship.devices.agent.errors import DeviceError
from edgeship.devices.agent.protocol import ConnectionLost, ConnectionTimedOut, MessageStream
from edgeship.devices.settings import LOCAL_ROOT, DeviceSettings
from edgeship.devices.transport.bootstrap import BOOTSTRAP, agent_program
from edgeship.devices.transport.ssh import NoPython, python_command, ssh_command, why_lost

SHELL = "/bin/sh"


class Conversation(Protocol):
    def ask(self, step: str, attached: Iterable[bytes] = (), **arguments: Any) -> Any:
        """Have the agent perform a step, and return its result. The `attached` bytes follow the request."""


class Connection:
    """Requests to the agent on a device, and its replies."""

    def __init__(self, stream: MessageStream) -> None:
        self.stream = stream

    def ask(self, step: str, attached: Iterable[bytes] = (), **arguments: Any) -> Any:
        try:
            self.stream.send({"step": step, **arguments})
            for chunk in attached:
                self.stream.write(chunk)
        except ConnectionTimedOut:
            raise
        except ConnectionLost:
            pass  # it may have said why before it hung up
        return self.reply()

    def reply(self) -> Any:
        while "busy" in (message := self.stream.receive()):
            pass
        if "error" in message:
            raise DeviceError(message["error"], message["transient"])
        return message["value"]


@contextlib.contextmanager
def connect(host: str, settings: DeviceSettings, project: Path) -> Iterator[Conversation]:
    """Start the agent for a host. Whatever goes wrong with the device is raised as DeviceError."""
    root = _root(settings, project)
    with contextlib.ExitStack() as stack:
        conversation: Conversation | None = None
        try:
            conversation = None if settings.program else stack.enter_context(_with_python(host, settings, root))
        except NoPython:
            if settings.python:
                raise
        yield conversation or stack.enter_context(_with_shell(host, settings, root))


@contextlib.contextmanager
def _with_python(host: str, settings: DeviceSettings, root: str) -> Iterator[Connection]:
    local = [str(Path(settings.python).expanduser()) if settings.python else sys.executable, "-c", BOOTSTRAP]
    with _started(host, settings, python_command(settings), local) as stream:
        connection = Connection(stream)
        stream.write(agent_program(here=settings.kind != "ssh" and not settings.python))
        connection.reply()
        stream.timeout = settings.time_limit + 1
        stream.send({"root": root, "time_limit": settings.time_limit, "env": settings.env})
        yield connection


@contextlib.contextmanager
def _with_shell(host: str, settings: DeviceSettings, root: str) -> Iterator[Conversation]:
    from edgeship.devices.bare.hosted import HostedAgent

    with _started(host, settings, SHELL, [SHELL]) as stream:
        agent = HostedAgent(stream, root, settings)
        stream.timeout = settings.time_limit + 1
        try:
            yield agent
        finally:
            with contextlib.suppress(ConnectionLost):  # the next deployment tidies up
                agent.close()


@contextlib.contextmanager
def _started(host: str, settings: DeviceSettings, remote: str, local: list[str]) -> Iterator[MessageStream]:
    """The pipes of a program on the device, which is given as a line for a login shell and as a local command."""
    command = ssh_command(host, settings, remote) if settings.kind == "ssh" else local
    env = None if settings.kind == "ssh" else os.environ | settings.env
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=env,
                start_new_session=command == [SHELL],  # Ctrl-C must not end it between a switch and its check
            )
        except OSError as error:
            remedy = "Install the OpenSSH client." if settings.kind == "ssh" else "Check device.python."
            raise DeviceError(f"Cannot start {command[0]}: {error.strerror}. {remedy}") from None
        assert process.stdin and process.stdout
        try:
            # Starting up is not the model's time, so a short limit does not apply to it.
            yield MessageStream(process.stdout.fileno(), process.stdin.fileno(), timeout=max(settings.time_limit, 60))
        except ConnectionTimedOut:
            process.kill()
            raise DeviceError("The device stopped answering. Check it and the network, then try again.", True) from None
        except ConnectionLost:
            _hang_up(process)
            log.seek(0)
            raise why_lost(host, process.returncode, log.read().decode(errors="replace")) from None
        finally:
            _hang_up(process)


def _root(settings: DeviceSettings, project: Path) -> str:
    """The release store's path, which is absolute or relative to the home folder on the device."""
    root = settings.root or ("edgeship" if settings.kind == "ssh" else LOCAL_ROOT)
    if root.partition("/")[0] == "~":
        return f".{root[1:]}"
    return root if settings.kind == "ssh" else str(project.absolute() / root)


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
