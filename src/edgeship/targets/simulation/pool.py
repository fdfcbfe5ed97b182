"""Sharing frames between several simulators, and giving their outputs in order."""

from __future__ import annotations

import contextlib
import json
import select
import subprocess
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgeship.errors import UserError
from edgeship.targets.simulation import server
from edgeship.targets.toolchain.interpreter import Interpreter
from edgeship.targets.toolchain.process import Exit
from edgeship.targets.toolchain.workspace import Workspace

if TYPE_CHECKING:  # a bundle's compile.py runs this where there is only NumPy
    from edgeship.frames.frameset import Feed
    from edgeship.results.bundle import Manifest


@dataclass(frozen=True)
class Simulator:
    """How to start one. `start` is called in the interpreter, in the workspace, which must have its module."""

    name: str  # as a sentence begins with it
    interpreter: Interpreter  # its time limit holds for each frame
    start: Callable[..., object]
    arguments: Mapping[str, object]


def simulate(
    simulator: Simulator, work: Workspace, manifest: Manifest, frames: Iterable[Feed], processes: int
) -> Generator[Feed, None, None]:
    """Reads at most one frame ahead for each process, and ends them all as soon as the caller stops."""
    work.copy_in(Path(server.__file__))
    names = [output["name"] for output in manifest["outputs"]]
    busy: deque[_Process] = deque()
    with contextlib.ExitStack() as started:
        if manifest.get("state"):  # each step needs the outputs of the one before
            process = started.enter_context(contextlib.closing(_Process(simulator, work, 0)))
            for frame in frames:
                process.send([frame[port["name"]] for port in manifest["inputs"]])
                yield dict(zip(names, process.receive()))
            return
        for index, frame in enumerate(frames):
            finished = None
            if len(busy) < processes:
                process = started.enter_context(contextlib.closing(_Process(simulator, work, index)))
            else:
                process = busy.popleft()
                finished = process.receive()
            process.send([frame[port["name"]] for port in manifest["inputs"]])
            busy.append(process)
            if finished is not None:
                yield dict(zip(names, finished))
        for process in busy:
            yield dict(zip(names, process.receive()))


class _Process:
    def __init__(self, simulator: Simulator, work: Workspace, number: int) -> None:
        self.simulator, self.work = simulator, work
        self.file = work.folder / f"frame_{number}.npz"
        start, interpreter = simulator.start, simulator.interpreter
        command = [interpreter.python, "-B", str(work.folder / "server.py"), start.__module__, start.__name__]
        with work.log.open("ab") as log:
            self.child = subprocess.Popen(
                interpreter.command(work, *command, json.dumps(simulator.arguments)),
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )

    def send(self, inputs: list[np.ndarray]) -> None:
        assert self.child.stdin
        np.savez(self.file, *inputs)
        with contextlib.suppress(BrokenPipeError):  # `receive` says why it ended
            self.child.stdin.write(f"{self.file.name}\n".encode())

    def receive(self) -> list[np.ndarray]:
        assert self.child.stdout
        name, limit = self.simulator.name, self.simulator.interpreter.time_limit
        if not select.select([self.child.stdout], [], [], limit)[0]:
            raise UserError(f"{name} took more than {limit:g} s for a frame", "Raise target.time_limit.")
        if not self.child.stdout.readline():
            why = Exit(self.child.wait(), limit).interruption() or self.work.last_words()
            raise UserError(f"{name} stopped: {why}", "Run `edgeship doctor`, or use a smaller model.shape.")
        with np.load(self.file) as saved:
            return list(saved.values())

    def close(self) -> None:
        with self.child:
            self.child.kill()
