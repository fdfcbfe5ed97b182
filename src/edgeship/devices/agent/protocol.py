"""Messages and files over a pair of pipes. Both ends use this module."""

from __future__ import annotations

import json
import os
import select
from typing import Any

MARK = b"@edgeship "  # sets our lines apart from whatever a login script prints
CHUNK = 1 << 20
PIECE = 4 << 20  # of a file that the host fetches
LONGEST_ANSWER = 512 << 20


class ConnectionLost(Exception):
    """The other end has gone."""


class ConnectionTimedOut(ConnectionLost):
    """The other end has neither read nor written for too long."""


class MessageStream:
    """JSON messages, one to a line, and raw bytes. Each wait for the other end is limited to `timeout` seconds."""

    def __init__(self, source: int, sink: int, timeout: float) -> None:
        self.source = source
        self.sink = sink
        self.timeout = timeout
        self._buffer = bytearray()
        os.set_blocking(sink, False)

    def send(self, message: dict[str, Any]) -> None:
        self.write(MARK + json.dumps(message, allow_nan=False).encode() + b"\n")

    def receive(self) -> dict[str, Any]:
        """Read the next message, and skip any other line before it."""
        while True:
            _, mark, text = self.read_until(b"\n").partition(MARK)
            if mark:
                try:
                    return json.loads(text)
                except ValueError:
                    raise ConnectionLost from None

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            # The other end may answer as it reads, and would stop reading if nobody listened.
            while self.sink not in self._wait({self.sink: select.POLLOUT, self.source: select.POLLIN}):
                self._buffer_more()
            try:
                rest = rest[os.write(self.sink, rest) :]
            except ConnectionError:
                raise ConnectionLost from None

    def read(self, most: int) -> bytes:
        """Read at least one byte, and no more than `most`."""
        if not self._buffer:
            return self._fetch(min(most, CHUNK))
        data = bytes(self._buffer[:most])
        del self._buffer[:most]
        return data

    def read_until(self, mark: bytes) -> bytes:
        """Read past the next mark, and return what came before it."""
        searched = 0
        while (end := self._buffer.find(mark, searched)) < 0:
            searched = max(0, len(self._buffer) - len(mark))
            self._buffer_more()
        return self.read(end + len(mark))[:end]

    def _buffer_more(self) -> None:
        if len(self._buffer) > LONGEST_ANSWER:
            raise ConnectionLost
        self._buffer += self._fetch(CHUNK)

    def _fetch(self, most: int) -> bytes:
        self._wait({self.source: select.POLLIN})
        try:
            data = os.read(self.source, most)
        except ConnectionError:
            raise ConnectionLost from None
        if not data:
            raise ConnectionLost
        return data

    def _wait(self, events: dict[int, int]) -> list[int]:
        """The descriptors that are ready."""
        poller = select.poll()
        for descriptor, event in events.items():
            poller.register(descriptor, event)
        if ready := poller.poll(self.timeout * 1000):
            return [descriptor for descriptor, _ in ready]
        raise ConnectionTimedOut
