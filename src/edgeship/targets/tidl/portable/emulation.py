"""Running a compiled bundle on TI's PC emulator, which TI says a board matches bit for bit."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from edgeship.errors import UserError
from edgeship.targets.tidl.portable import logs
from edgeship.targets.tidl.portable.compiler import judge
from edgeship.targets.tidl.portable.toolchain import LOG, Toolchain, finished, last_words, scratch

Feed = dict[str, np.ndarray]
FRAMES_AT_ONCE = 100  # bounds the scratch space, and the work that one time limit has to cover


def write_frames(path: Path, frames: Iterable[Feed], inputs: list[dict[str, Any]]) -> int:
    """In the raw form that the worker and TI's importer read. Returns their number."""
    count = 0
    with path.open("wb") as file:
        for frame in frames:
            file.writelines(np.asarray(frame[tensor["name"]], tensor["dtype"]).tobytes() for tensor in inputs)
            count += 1
    return count


def emulate(
    toolchain: Toolchain, bundle: Path, frames: Iterable[Feed], manifest: dict[str, Any] | None = None
) -> Iterator[Feed]:
    manifest = manifest or json.loads((bundle / "manifest.json").read_bytes())
    names = [output["name"] for output in manifest["outputs"]]
    waiting = iter(frames)
    with scratch(bundle, "model", "artifacts") as work:
        while count := write_frames(work / "frames.bin", islice(waiting, FRAMES_AT_ONCE), manifest["inputs"]):
            (work / LOG).unlink(missing_ok=True)
            toolchain.ask(work, "emulate", manifest=manifest)
            judge(logs.read_file(work / LOG), manifest["runtime"]["release"])
            if not finished(work):
                raise UserError(f"TI's emulator stopped early: {last_words(work)}", "Run `edgeship doctor`.")
            for index in range(count):
                with np.load(work / f"outputs_{index}.npz") as saved:
                    outputs = dict(zip(names, saved.values()))
                yield outputs
