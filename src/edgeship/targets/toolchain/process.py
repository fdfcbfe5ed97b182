"""Running a vendor's program with a time limit, so that neither it nor a program that it starts is left behind."""

import contextlib
import logging
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from edgeship import interrupts

logger = logging.getLogger(__name__)

GLANCE_SECONDS = 0.2


@dataclass(frozen=True)
class Exit:
    """How a program ended. A vendor's tool may exit with 0 after a fatal fault, so judge its results as well."""

    code: int | None  # None if it was stopped at the time limit
    time_limit: float

    def interruption(self) -> str | None:
        """What cut the program short, in words, or None if it ended by itself."""
        if self.code is None:
            return f"stopped at the time limit of {self.time_limit:g} s"
        number = -self.code if self.code < 0 else self.code - 128  # a container's client adds 128, as a shell does
        return f"ended by signal {number} ({signal.strsignal(number)})" if 0 < number < 32 else None


def run(
    command: Sequence[str],
    stdout: IO[bytes],
    stderr: IO[bytes],
    time_limit: float,
    folder: Path | None = None,
    environment: Mapping[str, str] | None = None,
) -> Exit:
    """Waits for the program for at most `time_limit` seconds. Raises OSError if it cannot be started."""
    logger.debug("Running %s", shlex.join(command))
    child = subprocess.Popen(
        command,
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
    )
    try:
        deadline = time.monotonic() + time_limit
        while (left := deadline - time.monotonic()) > 0:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return Exit(child.wait(min(left, GLANCE_SECONDS)), time_limit)
            interrupts.raise_if_received()  # a signal itself reaches only the main thread
        return Exit(None, time_limit)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)  # a compiler starts programs of its own
        child.wait()


def capture(
    command: Sequence[str], time_limit: float, folder: Path | None = None, environment: Mapping[str, str] | None = None
) -> tuple[Exit, str, str]:
    """Like `run`, and also returns what the program wrote to its standard output and to its standard error."""
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        ending = run(command, stdout, stderr, time_limit, folder, environment)
        stdout.seek(0)
        stderr.seek(0)
        return ending, stdout.read().decode(errors="replace"), stderr.read().decode(errors="replace")
