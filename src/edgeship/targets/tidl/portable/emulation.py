"""Running a compiled bundle on TI's PC emulator, which TI says a board matches bit for bit."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgeship.errors import UserError
from edgeship.targets.simulation.pool import Simulator, simulate
from edgeship.targets.tidl.portable import logs, tasks
from edgeship.targets.tidl.portable.compiler import judge
from edgeship.targets.tidl.portable.tools import TidlTools, bundle_workspace

if TYPE_CHECKING:
    from edgeship.results.bundle import Manifest
    from edgeship.results.model import Port

Feed = dict[str, np.ndarray]


def write_frames(path: Path, frames: Iterable[Feed], inputs: list[Port]) -> None:
    """Writes the frames in the raw form that `tasks` and TI's importer read."""
    with path.open("wb") as file:
        for frame in frames:
            file.writelines(np.asarray(frame[tensor["name"]], tensor["dtype"]).tobytes() for tensor in inputs)


def emulate(tools: TidlTools, bundle: Path, manifest: Manifest, frames: Iterable[Feed]) -> Iterator[Feed]:
    """An answer counts only once the log has shown no fault up to there: the emulator answers after a fatal one too."""
    wanted = str(manifest["runtime"]["tools"])
    needed = {
        key: value for key, value in manifest.items() if key in ("status", "runtime", "inputs", "outputs", "state")
    }
    emulator = Simulator("TI's emulator", tools.interpreter(), tasks.emulator, {"manifest": needed})
    with bundle_workspace(bundle, "model", "artifacts") as work:
        work.log.touch()
        with work.log.open(errors="replace") as log, closing(simulate(emulator, work, manifest, frames, 1)) as answers:
            try:
                for outputs in answers:
                    judge(logs.read(log), wanted)
                    yield outputs
            except UserError:
                judge(logs.read(log), wanted)  # it knows more of a crash than that there was one
                raise
