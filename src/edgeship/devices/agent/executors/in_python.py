"""The executor of a device with Python: the bundle's runner.py, in a child process."""

from __future__ import annotations

import os
import sys
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Callable

from edgeship.devices.agent import machine

if TYPE_CHECKING:
    from edgeship.devices.agent.executors import Record
    from edgeship.devices.agent.executors.child import Child
    from edgeship.results.bundle import Manifest, RuntimeRequest


class InPython:
    """`version` stands for the agent and its variables, and `private` gives the descriptors that no child may have."""

    def __init__(
        self, version: str, time_limit: float, heartbeat: Callable[[], None], private: Callable[[], list[int]]
    ) -> None:
        self.version = version
        self.time_limit = time_limit
        self.heartbeat = heartbeat
        self.private = private
        self.waiting: Child | None = None
        self.states: dict[str, str] = {}  # a product's models share their runtime

    def describe(self) -> dict[str, Any]:
        system = os.uname()
        described = machine.describe(system.machine, f"{system.sysname} {system.release}", machine.read)
        return {**described, "python": sys.version.split()[0]}

    def problems(self, runner: str | None, manifest: RuntimeRequest | None) -> list[str]:
        return self._in_child("problems", runner, manifest)

    def verify(self, folder: PurePath, manifest: Manifest, real: dict[str, bytes]) -> Record:
        return self._stamped(self._in_child("verify", str(folder), manifest, real))

    def answer(self, folder: PurePath, manifest: Manifest, inputs: dict[str, bytes]) -> dict[str, str]:
        return self._in_child("answer", str(folder), manifest, inputs)

    def time(self, folder: PurePath, manifest: Manifest) -> Record:
        return self._stamped(self._in_child("time_model", str(folder), manifest))

    def layer_times(self, folder: PurePath, manifest: Manifest, profiler: str) -> Record:
        return self._stamped(self._in_child("layer_times", str(folder), manifest, profiler))

    def record(self, found: object) -> Record:
        return self._stamped({"found": found, "runtime_files": [], "runtime_variables": []})

    def still_holds(self, record: Record) -> bool:
        return record.get("agent") == self.version and record == self._stamped(record)

    def _stamped(self, record: Record) -> Record:
        runtime = record["runtime_files"], record["runtime_variables"]
        if (key := repr(runtime)) not in self.states:
            self.states[key] = machine.fingerprint(*runtime)
        return {**record, "agent": self.version, "state": self.states[key]}

    def _in_child(self, function: str, *arguments: object) -> Any:
        """Imported here, as a release that is already verified needs neither module."""
        from edgeship.devices.agent.executors import python_runner
        from edgeship.devices.agent.executors.child import Child

        # One that has only looked for problems has imported the runtime, which takes a board seconds: it goes on.
        child, self.waiting = self.waiting or Child(python_runner, self.private()), None
        self.states.clear()
        last = function != "problems"
        result = child.call(function, arguments, self.time_limit, self.heartbeat, last)
        self.waiting = None if last else child
        return result
