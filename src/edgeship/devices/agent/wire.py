"""Messages and files over a pair of pipes. Both ends use this module."""

from __future__ import annotations

import json
import os
import select
from typing import Any

MARK = b"@edgeship "  # sets our lines apart from whatever a login script prints
CHUNK = 1 << 20
LONGEST_LINE = 128 << 20


class Refused(Exception):
    """A step failed. The text has the cause and the remedy; `transient` says that trying again may help."""

    def __init__(self, text: str, transient: bool = False) -> None:
        super().__init__(text)
        self.transient = transient


class Lost(Exception):
    """The other end has gone."""


class Silent(Lost):
    """The other end has neither read nor written for too long."""


class Wire:
    def __init__(self, source: int, sink: int, patience: float) -> None:
        self.source = source
        self.sink = sink
        self.patience = patience
        self._buffer = bytearray()
        os.set_blocking(sink, False)

    def send(self, message: dict[str, Any]) -> None:
        self.write(MARK + json.dumps(message, allow_nan=False).encode() + b"\n")

    def receive(self) -> dict[str, Any]:
        while True:
            _, mark, text = self._line().partition(MARK)
            if mark:
                try:
                    return json.loads(text)
                except ValueError:
                    raise Lost from None

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            self._wait(self.sink, select.POLLOUT)
            try:
                rest = rest[os.write(self.sink, rest) :]
            except ConnectionError:
                raise Lost from None

    def read(self, most: int) -> bytes:
        """At least one byte."""
        if not self._buffer:
            return self._fetch(min(most, CHUNK))
        data = bytes(self._buffer[:most])
        del self._buffer[:most]
        return data

    def _line(self) -> bytes:
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            searched = len(self._buffer)
            if searched > LONGEST_LINE:
                raise Lost
            self._buffer += self._fetch(CHUNK)
        return self.read(end + 1)

    def _fetch(self, most: int) -> bytes:
        self._wait(self.source, select.POLLIN)
        try:
            data = os.read(self.source, most)
        except ConnectionError:
            raise Lost from None
        if not data:
            raise Lost
        return data

    def _wait(self, descriptor: int, event: int) -> None:
        poller = select.poll()
        poller.register(descriptor, event)
        if not poller.poll(self.patience * 1000):
            raise Silent
