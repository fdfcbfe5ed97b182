"""The agent's steps, performed in this process for a device that has only a shell."""

from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any

from edgeship.devices.agent.errors import DeviceError
from edgeship.devices.agent.protocol import MessageStream
from edgeship.devices.agent.releases.store import ReleaseStore
from edgeship.devices.agent.steps import Agent
from edgeship.devices.bare.disk import ShellDisk
from edgeship.devices.bare.program import ByProgram
from edgeship.devices.bare.shell import Shell
from edgeship.devices.settings import DeviceSettings


class HostedAgent:
    """It takes the same requests as a connection to the agent, and is that agent's `Host`."""

    def __init__(self, stream: MessageStream, root: str, settings: DeviceSettings) -> None:
        self.shell = Shell(stream)
        disk = ShellDisk(self.shell)
        store = ReleaseStore(disk, PurePosixPath("/", self.shell.text('printf %s "$HOME"'), root))
        self.agent = Agent(self, store, ByProgram(self.shell, disk, settings), settings.time_limit)
        self._chunks: Iterator[bytes] = iter(())
        self._rest = b""

    def ask(self, step: str, attached: Iterable[bytes] = (), **arguments: Any) -> Any:
        self._chunks, self._rest = filter(None, attached), b""
        return self.agent.perform(step, **arguments)

    def attached(self, most: int) -> bytes:
        chunk = self._rest or next(self._chunks, None)
        if chunk is None:
            raise DeviceError("A file of the bundle changed while it was sent. Deploy again.")
        self._rest = chunk[most:]
        return chunk[:most]

    def heartbeat(self) -> None:
        pass

    def close(self) -> None:
        if self.shell.in_step:
            self.agent.close()
