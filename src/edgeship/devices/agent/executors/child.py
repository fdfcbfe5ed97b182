"""Running a vendor's runtime in a child process, where it may print, hang or abort without harm."""

from __future__ import annotations

import contextlib
import gc
import json
import marshal
import os
import select
import signal
import sys
import threading
import time
from types import ModuleType
from typing import Any, Callable, NoReturn

from edgeship.devices.agent.errors import DeviceError
from edgeship.devices.agent.protocol import CHUNK

LOG_TAIL = 1500
REMEDY = "Check the runtime on the device with `edgeship doctor`."


class Child:
    """A process that calls the functions of `module`. It gets none of the `private` descriptors."""

    def __init__(self, module: ModuleType, private: list[int]) -> None:
        request_reader, request_writer = os.pipe()
        self.answer, answer_writer = os.pipe()
        self.log, log_writer = os.pipe()
        lifeline_reader, lifeline_writer = os.pipe()  # never written to: the child sees it close when we die
        self.requests = request_writer
        self.ours = [request_writer, self.answer, self.log, lifeline_writer]
        theirs = [request_reader, answer_writer, log_writer, lifeline_reader]
        self.pid = os.fork()
        if self.pid == 0:
            _be_child(module, theirs, [*self.ours, *private])
        _close(theirs)

    def call(
        self, function: str, arguments: tuple[Any, ...], time_limit: float, heartbeat: Callable[[], None], last: bool
    ) -> Any:
        """The result, which travels as JSON. `heartbeat` is called while waiting. A failed call is always the last."""
        reply, printed = None, ""
        try:
            with contextlib.suppress(BrokenPipeError), os.fdopen(self.requests, "wb", closefd=False) as pipe:
                marshal.dump((function, arguments), pipe)
            reply, printed = _collect(self.answer, self.log, time_limit, heartbeat)
        finally:
            outcome = json.loads(reply) if reply and reply.endswith(b"\n") else {}
            status = self._end() if last or "value" not in outcome else 0
        if "value" in outcome:
            return outcome["value"]
        log_tail = f"\nIt printed:\n{printed}" if printed else ""
        if reply is None:
            raise DeviceError(
                f"The runtime did not finish in {time_limit:g} s. If it is slow, raise device.time_limit.{log_tail}"
            )
        if not outcome:
            how = signal.strsignal(os.WTERMSIG(status)) if os.WIFSIGNALED(status) else f"exit {os.WEXITSTATUS(status)}"
            raise DeviceError(f"The runtime crashed ({how}). {REMEDY}{log_tail}")
        raise DeviceError(outcome.get("refusal") or outcome["error"] + log_tail)

    def _end(self) -> int:
        for kill in (os.killpg, os.kill):  # it may not have made its group yet
            with contextlib.suppress(OSError):
                kill(self.pid, signal.SIGKILL)
        _, status = os.waitpid(self.pid, 0)
        _close(self.ours)
        return status


def _be_child(module: ModuleType, pipes: list[int], private: list[int]) -> NoReturn:
    requests, answer, log, lifeline = pipes
    try:
        os.setsid()
        _close(private)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(log, 1)
        os.dup2(log, 2)
        threading.Thread(target=_die_with_parent, args=(lifeline,), daemon=True).start()
        with os.fdopen(requests, "rb") as source, os.fdopen(answer, "wb") as sink:
            while True:
                function, arguments = marshal.load(source)
                outcome = _attempt(getattr(module, function), arguments)
                gc.collect()  # an accelerator's memory is freed by destructors, which a kill would skip
                sys.stdout.flush()
                sink.write(json.dumps(outcome).encode() + b"\n")
                sink.flush()
    finally:
        os._exit(0)


def _attempt(work: Callable[..., Any], arguments: tuple[object, ...]) -> dict[str, Any]:
    try:
        return {"value": work(*arguments)}
    except DeviceError as refusal:
        return {"refusal": str(refusal)}
    except BaseException as error:
        return {"error": f"The runtime failed: {type(error).__name__}: {str(error).rstrip('.')}. {REMEDY}"}


def _die_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


def _collect(answer: int, log: int, time_limit: float, heartbeat: Callable[[], None]) -> tuple[bytes | None, str]:
    """The child's answer, or None if time ran out, and the end of what it printed."""
    deadline = time.monotonic() + time_limit
    reply, printed, pipes = bytearray(), b"", [log, answer]
    while answer in pipes and not reply.endswith(b"\n") and time.monotonic() < deadline:
        heartbeat()
        readable, _, _ = select.select(pipes, [], [], 0.2)
        for pipe in readable:
            data = os.read(pipe, CHUNK)
            if not data:
                pipes.remove(pipe)
            elif pipe == answer:
                reply += data
            else:
                printed = (printed + data)[-LOG_TAIL:]
    finished = answer not in pipes or reply.endswith(b"\n")
    return bytes(reply) if finished else None, printed.decode(errors="replace").strip()


def _close(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
