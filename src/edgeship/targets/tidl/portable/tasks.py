"""The functions that run inside TI's interpreter, in a workspace that holds a copy of the bundle."""

from __future__ import annotations

import ctypes
import platform
import runpy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from edgeship.targets.tidl.portable.order import node_order
from edgeship.targets.toolchain.identity import files_identity

if TYPE_CHECKING:
    import numpy as np

    from edgeship.results.bundle import Manifest
    from edgeship.results.model import Port


class Installation(TypedDict):
    """TI's interpreter and tools, as seen from where they run."""

    python: str
    runtime: str  # the version of ONNX Runtime
    providers: list[str]
    files: list[str]  # in the tools' folder
    origin: str  # text that names the SoC that the tools are for
    hashes: list[str]


def identify(tools: str) -> Installation:
    import onnxruntime

    folder = Path(tools)
    versions = folder / "versions.txt"
    native_code = Path(onnxruntime.__file__).parent / "capi"
    return {
        "python": platform.python_version(),
        "runtime": onnxruntime.__version__,
        "providers": onnxruntime.get_available_providers(),
        "files": sorted(path.name for path in folder.glob("*")),
        "origin": versions.read_text(errors="replace") if versions.exists() else folder.parent.name,
        "hashes": [files_identity(folder.glob("*")), files_identity(native_code.glob("*"))],
    }


class Positions(TypedDict):
    """The model's nodes as TI's runtime numbers them."""

    names: list[str]
    unoptimised: list[str]  # for an application that turns the runtime's optimisations off


def compile_model(tools: str, model: str, options: dict[str, int | str], frames: str, inputs: list[Port]) -> Positions:
    """TI's compiler collects statistics in each run, and writes the network after the last that it was promised."""
    options = options | {"tidl_tools_path": tools, "artifacts_folder": f"{Path.cwd()}/artifacts"}
    session = runpy.run_path("runner.py")["open_session"](Path(model), "TIDLCompilationProvider", options)
    names = [tensor.name for tensor in session.get_inputs()]
    promised = int(options["advanced_options:calibration_frames"])
    for _, frame in zip(range(promised), read_frames(Path(frames), inputs)):
        session.run(None, dict(zip(names, frame)))
    data, frame = Path(model).read_bytes(), next(read_frames(Path(frames), inputs))
    return {"names": node_order(data, frame, optimised=True), "unoptimised": node_order(data, frame, optimised=False)}


def emulator(manifest: Manifest) -> Callable[[list[np.ndarray]], list[np.ndarray]]:
    """The bundle on TI's emulator."""
    infer = runpy.run_path("runner.py")["load"](Path.cwd(), manifest)
    names = [tensor["name"] for tensor in manifest["inputs"]]

    def step(inputs: list[np.ndarray]) -> list[np.ndarray]:
        outputs = infer(dict(zip(names, inputs)))
        ctypes.CDLL(None).fflush(None)  # what TI's code has printed must be in the log by the time that it is judged
        return list(outputs.values())

    return step


def read_frames(path: Path, tensors: list[Port]) -> Iterator[list[np.ndarray]]:
    """A raw file holds frames back to back, and each frame its tensors in order."""
    import numpy as np

    layout = np.dtype([(str(index), tensor["dtype"], tuple(tensor["shape"])) for index, tensor in enumerate(tensors)])
    with path.open("rb") as file:
        while data := file.read(layout.itemsize):
            frame = np.frombuffer(data, layout)
            yield [frame[str(index)].reshape(tensor["shape"]).copy() for index, tensor in enumerate(tensors)]
