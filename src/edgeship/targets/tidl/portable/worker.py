"""Runs inside TI's interpreter, in a scratch folder that holds a copy of the bundle and `request.json`."""

import faulthandler
import hashlib
import json
import os
import platform
import runpy
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

DONE = "edgeship: done"
GRACE_SECONDS = 5


def digest(folder: Path, pattern: str) -> str:
    total = hashlib.sha256()
    for path in sorted(folder.glob(pattern)):
        if path.is_file() and path.suffix != ".pyc":
            total.update(path.name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return total.hexdigest()


def identify(request: dict[str, Any]) -> None:
    import onnxruntime

    tools = Path(request["tools"])
    versions = tools / "versions.txt"
    answer = {
        "python": platform.python_version(),
        "runtime": onnxruntime.__version__,
        "providers": onnxruntime.get_available_providers(),
        "files": sorted(path.name for path in tools.glob("*")),
        "origin": versions.read_text(errors="replace") if versions.exists() else tools.parent.name,
        "hashes": [digest(tools, "*"), digest(Path(onnxruntime.__file__).parent, "capi/*")],
    }
    Path("answer.json").write_text(json.dumps(answer))


def frames(path: Path, tensors: list[dict[str, Any]]) -> Iterator[list[Any]]:
    """A raw file holds frames back to back, and each frame its tensors in order."""
    import numpy as np

    layout = np.dtype([(str(index), tensor["dtype"], tuple(tensor["shape"])) for index, tensor in enumerate(tensors)])
    with path.open("rb") as file:
        while data := file.read(layout.itemsize):
            frame = np.frombuffer(data, layout)
            yield [frame[str(index)].reshape(tensor["shape"]).copy() for index, tensor in enumerate(tensors)]


def compile_model(request: dict[str, Any]) -> None:
    """TI's compiler collects statistics in each run, and writes the network after the last that it was promised."""
    options = {**request["options"], "tidl_tools_path": request["tools"], "artifacts_folder": f"{Path.cwd()}/artifacts"}
    session = runpy.run_path("runner.py")["open_session"](Path(request["model"]), "TIDLCompilationProvider", options)
    names = [tensor.name for tensor in session.get_inputs()]
    for _, frame in zip(range(request["count"]), frames(Path(request["frames"]), request["inputs"])):
        session.run(None, dict(zip(names, frame)))


def emulate(request: dict[str, Any]) -> None:
    import numpy as np

    manifest = request["manifest"]
    infer = runpy.run_path("runner.py")["load"](Path.cwd(), manifest)
    names = [tensor["name"] for tensor in manifest["inputs"]]
    for index, frame in enumerate(frames(Path("frames.bin"), manifest["inputs"])):
        np.savez(f"outputs_{index}.npz", *infer(dict(zip(names, frame))).values())


if __name__ == "__main__":
    os.chdir(Path(__file__).resolve().parent)
    asked = json.loads(Path("request.json").read_text())
    # The caller cannot reach into a container, and may itself be killed, so the worker keeps the limit too.
    faulthandler.dump_traceback_later(asked["time_limit"] + GRACE_SECONDS, exit=True)
    {"identify": identify, "compile": compile_model, "emulate": emulate}[sys.argv[1]](asked)
    print(f"\n{DONE}", flush=True)
