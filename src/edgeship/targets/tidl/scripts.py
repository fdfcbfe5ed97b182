"""The scripts that finish a prepared bundle on a machine that has TI's tools and no edgeship."""

import shutil
from pathlib import Path

from edgeship import errors, interrupts
from edgeship.frames import closed_loop
from edgeship.targets.simulation import pool, server
from edgeship.targets.tidl import releases, runner
from edgeship.targets.tidl.portable import (
    agreement,
    artifacts,
    compile,
    compiler,
    emulation,
    logs,
    messages,
    order,
    plan,
    standalone,
    tasks,
    tools,
)
from edgeship.targets.toolchain import bisection, copies, identity, interpreter, process, worker, workspace

COMPILING = (artifacts, compiler, logs, messages, order, plan, releases, runner, standalone, tasks, tools)
EMULATING = (agreement, closed_loop, emulation, pool, server)
TOOLCHAIN = (errors, interrupts, bisection, copies, identity, interpreter, process, worker, workspace)


def write(folder: Path) -> None:
    """Writes compile.py, and beside it every module of ours that it imports."""
    shutil.copyfile(compile.__file__, folder / "compile.py")
    copies.copy_modules([*COMPILING, *EMULATING, *TOOLCHAIN], folder)
