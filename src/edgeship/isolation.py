"""Calling a Project in a new process.

A run sets environment variables, signal handlers and Hydra's singletons, imports the project's code, and loads Prefect,
which configures logging. Undoing all that in a notebook or a threaded program cannot be relied on; a process that
ends leaves nothing. It also has a main thread for time limits, and reads the project's code afresh.
"""

import logging
import os
import signal
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Literal, TypeVar

from edgeship import interrupts, logs, memory, telemetry
from edgeship.errors import UserError

T = TypeVar("T")
Verb = Literal["run", "check", "sweep"]

# Not multiprocessing, which would run the caller's main script again.
START = "import sys; sys.path[:] = sys.argv[2:]; from edgeship.isolation import serve; serve(int(sys.argv[1]))"


def call(verb: Verb, overrides: list[str], project: Path, result_type: type[T]) -> T:
    """Return what `Project(project).<verb>(overrides)` returns, or raise what it raises. Its logs arrive here."""
    search_path = [str(Path(entry).absolute()) for entry in sys.path if entry]
    ours, theirs = Pipe()
    with theirs:
        command = [sys.executable, "-c", START, str(theirs.fileno()), *search_path]
        child = subprocess.Popen(command, cwd=project, pass_fds=[theirs.fileno()])
    with child, ours:  # closing our end stops a child that is still at work
        try:
            ours.send((verb, overrides, logging.getLogger(logs.ROOT).getEffectiveLevel()))
            answer = _answer(ours)
            child.wait()
        except (EOFError, ConnectionError):
            raise _died(child.wait()) from None
        except BaseException:
            ours.close()
            child.wait()
            raise
    if isinstance(answer, BaseException):
        raise answer
    assert isinstance(answer, result_type)
    return answer


def _answer(connection: Connection) -> object:
    while isinstance(message := connection.recv(), logging.LogRecord):
        logger = logging.getLogger(message.name)
        if logger.isEnabledFor(message.levelno):
            logger.handle(message)
    return message


def _died(exit_code: int) -> BaseException:
    if exit_code == -signal.SIGINT:
        return KeyboardInterrupt()
    ending = f"was ended by signal {-exit_code}" if exit_code < 0 else f"exited with code {exit_code}"
    hint = "The system does that when memory runs out." if exit_code == -signal.SIGKILL else "See what it printed."
    return UserError(f"edgeship's process {ending} before it had a result", f"{hint} Finished stages are kept.")


class _ToCaller(QueueHandler):
    def __init__(self, connection: Connection) -> None:
        logging.Handler.__init__(self)
        self.connection = connection

    def prepare(self, record: logging.LogRecord) -> logging.LogRecord:
        prepared = super().prepare(record)
        prepared.msg = prepared.message = logs.one_line(prepared.msg)
        return prepared

    def enqueue(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # the caller has gone
            self.connection.send(record)


def serve(descriptor: int) -> None:
    """The child's side of one call."""
    telemetry.switch_off()
    os.set_inheritable(descriptor, False)
    caller = Connection(descriptor)
    verb, overrides, level = caller.recv()
    logs.send_to(_ToCaller(caller), level)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # even if the caller ignores it
    answer: object
    try:
        with memory.collecting_seldom(), interrupts.never_lost(), interrupts.also_when_terminated():
            threading.Thread(target=_interrupt_when_left, args=[caller], daemon=True).start()
            from edgeship.flows.project import Project

            answer = getattr(Project(Path.cwd()), verb)(overrides)
    except KeyboardInterrupt as interrupt:
        answer = interrupt
    except Exception as error:
        answer = _for_the_caller(error, verb)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(OSError):
        caller.send(answer)


def _interrupt_when_left(caller: Connection) -> None:
    """A terminal's Ctrl-C reaches both processes, and a notebook's may reach only the caller."""
    caller.poll(None)
    if not interrupts.received():
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def _for_the_caller(error: Exception, verb: Verb) -> UserError:
    """A plain UserError, since the caller would have to import the module of any other class to receive it."""
    from edgeship.pipeline.run import explained

    known = explained(error, verb)
    plain = UserError(known.cause, known.remedy)
    if known is not error:
        plain.add_note("".join(traceback.format_exception(error)))
    return plain
