"""The agent's main loop on a device with Python: it answers the host's requests, until one fails or the host goes."""

from __future__ import annotations

import contextlib
import hashlib
import os
import time
from pathlib import Path

from edgeship.devices.agent.errors import DeviceError
from edgeship.devices.agent.executors.in_python import InPython
from edgeship.devices.agent.protocol import ConnectionLost, MessageStream
from edgeship.devices.agent.releases.disk import OwnDisk
from edgeship.devices.agent.releases.store import ReleaseStore
from edgeship.devices.agent.steps import Agent

HOST_TIMEOUT = 60.0  # after a pulled cable nothing else would make us give up the lock


class RemoteHost:
    def __init__(self, stream: MessageStream) -> None:
        self.stream = stream
        self.last_heartbeat = time.monotonic()

    def attached(self, most: int) -> bytes:
        return self.stream.read(most)

    def heartbeat(self) -> None:
        if time.monotonic() - self.last_heartbeat > 0.5:
            self.stream.send({"busy": True})
            self.last_heartbeat = time.monotonic()


def serve(version: str) -> None:
    """Talk to the host on standard input and output. `version` is a hash of the agent's source."""
    stream = MessageStream(os.dup(0), os.dup(1), HOST_TIMEOUT)
    with contextlib.suppress(ConnectionLost, KeyboardInterrupt):
        stream.send({"value": "ready"})
        agent = _agent(stream, version, **stream.receive())
        stream.timeout = min(HOST_TIMEOUT, agent.time_limit)
        with contextlib.closing(agent):
            try:
                while True:
                    stream.send({"value": agent.perform(**stream.receive())})
            except DeviceError as refusal:
                stream.send({"error": str(refusal), "transient": refusal.transient})


def _agent(stream: MessageStream, version: str, root: str, time_limit: float, env: dict[str, str]) -> Agent:
    host = RemoteHost(stream)
    disk = OwnDisk(host.heartbeat)

    def private() -> list[int]:
        return [stream.source, stream.sink, *([] if disk.lock is None else [disk.lock])]

    version = hashlib.sha256(ascii([version, sorted(env.items())]).encode()).hexdigest()
    executor = InPython(version, time_limit, host.heartbeat, private)
    return Agent(host, ReleaseStore(disk, Path.home() / root), executor, time_limit)
