"""Running a vendor's runtime in a child process, where it may print, hang or abort without harm."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import select
import signal
import sys
import threading
import time
from typing import Any, Callable, NoReturn

from edgeship.devices.agent.wire import CHUNK, Refused

LOG_TAIL = 1500
REMEDY = "Check the runtime on the device with `edgeship doctor`."


def in_child(work: Callable[[], Any], time_limit: float, tick: Callable[[], None], private: list[int]) -> Any:
    """What `work` returns. `tick` is called while waiting; the child gets none of the `private` descriptors."""
    answer, log, lifeline = os.pipe(), os.pipe(), os.pipe()
    ours, theirs = [answer[0], log[0], lifeline[1]], [answer[1], log[1], lifeline[0]]
    pid = os.fork()
    if pid == 0:
        _be_child(work, theirs, [*ours, *private])
    _close(theirs)
    try:
        reply, printed = _collect(answer[0], log[0], time_limit, tick)
    finally:
        for kill in (os.killpg, os.kill):  # it may not have made its group yet
            with contextlib.suppress(OSError):
                kill(pid, signal.SIGKILL)
        status = os.waitpid(pid, 0)[1]
        _close(ours)
    last_words = f"\nIt printed:\n{printed}" if printed else ""
    if reply is None:
        raise Refused(
            f"The runtime did not finish in {time_limit:g} s. If it is slow, raise device.time_limit.{last_words}"
        )
    if not reply.endswith(b"\n"):
        how = signal.strsignal(os.WTERMSIG(status)) if os.WIFSIGNALED(status) else f"exit {os.WEXITSTATUS(status)}"
        raise Refused(f"The runtime crashed ({how}). {REMEDY}{last_words}")
    outcome = json.loads(reply)
    if "error" in outcome:
        raise Refused(outcome["error"] + last_words)
    if "refusal" in outcome:
        raise Refused(outcome["refusal"])
    return outcome["value"]


def _be_child(work: Callable[[], Any], pipes: list[int], private: list[int]) -> NoReturn:
    answer, log, lifeline = pipes
    try:
        os.setsid()
        _close(private)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(log, 1)
        os.dup2(log, 2)
        threading.Thread(target=_die_with_parent, args=(lifeline,), daemon=True).start()
        outcome = _attempt(work)
        gc.collect()  # an accelerator's memory is freed by destructors, which _exit would skip
        sys.stdout.flush()
        with os.fdopen(answer, "wb", closefd=False) as pipe:
            pipe.write(json.dumps(outcome).encode() + b"\n")
    finally:
        os._exit(0)


def _attempt(work: Callable[[], Any]) -> dict[str, Any]:
    try:
        return {"value": work()}
    except Refused as refusal:
        return {"refusal": str(refusal)}
    except BaseException as error:
        return {"error": f"The runtime failed: {type(error).__name__}: {str(error).rstrip('.')}. {REMEDY}"}


def _die_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


def _collect(answer: int, log: int, time_limit: float, tick: Callable[[], None]) -> tuple[bytes | None, str]:
    """The child's answer, or None if time ran out, and the end of what it printed."""
    deadline = time.monotonic() + time_limit
    reply, printed, pipes = b"", b"", [log, answer]
    while answer in pipes and not reply.endswith(b"\n") and time.monotonic() < deadline:
        tick()
        for pipe in select.select(pipes, [], [], 0.2)[0]:
            data = os.read(pipe, CHUNK)
            if not data:
                pipes.remove(pipe)
            elif pipe == answer:
                reply += data
            else:
                printed = (printed + data)[-LOG_TAIL:]
    finished = answer not in pipes or reply.endswith(b"\n")
    return reply if finished else None, printed.decode(errors="replace").strip()


def _close(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
