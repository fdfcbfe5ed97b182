"""Running a bundle through its `runner.py`. That loads a vendor's runtime, so call this only in a child process."""

from __future__ import annotations

import contextlib
import os
import sys
import time
import types
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgeship.devices.agent.machine import loaded_files, loaded_versions, peak_bytes

if TYPE_CHECKING:
    from edgeship.devices.agent.executors import Record
    from edgeship.devices.agent.executors.checking import Frames
    from edgeship.results.bundle import Manifest, RuntimeRequest


def problems(runner: str | None, manifest: RuntimeRequest | None) -> list[str]:
    if find_spec("numpy") is None:
        return [f"NumPy is not installed for {sys.executable}; install it, or set device.python or device.program"]
    if not runner:
        return []
    return [str(problem) for problem in _module(runner, "runner.py").problems(manifest)]


def verify(folder: str, manifest: Manifest, real: dict[str, bytes]) -> Record:
    from edgeship.devices.agent.executors import checking

    model = LoadedModel(folder, manifest)
    found = checking.verify(model, manifest, model.read, real)
    found["versions"] = loaded_versions()
    found["delegated"] = getattr(model.infer, "delegated", None)
    if getattr(model.runner, "EMULATED", False):
        found["emulated_runtime"] = True
    if lacking := _lacking_for_pictures(model, manifest):
        found["predict_lacks"] = lacking
    return model.record(found)


def answer(folder: str, manifest: Manifest, inputs: dict[str, bytes]) -> dict[str, str]:
    from edgeship.devices.agent.executors import checking

    return checking.answer(LoadedModel(folder, manifest), manifest, inputs)


def time_model(folder: str, manifest: Manifest) -> Record:
    from edgeship.devices.agent.executors import checking

    with contextlib.suppress(OSError):  # if memory runs out, this is to go, and not the user's application
        Path("/proc/self/oom_score_adj").write_text("1000")
    model = LoadedModel(folder, manifest)
    return model.record(checking.timing(model, manifest, model.read))


def layer_times(folder: str, manifest: Manifest, profiler: str) -> Record:
    from edgeship.devices.agent.executors import checking

    model = LoadedModel(folder, manifest)
    frame = checking.reference_frames(model.read, manifest)[0]
    return model.record(_module(profiler, "profiler.py").layer_times(model.runner, model.folder, manifest, frame))


class LoadedModel:
    """A `checking.Model` in this process."""

    def __init__(self, folder: str, manifest: Manifest) -> None:
        os.chdir(folder)
        self.folder, self.state = Path(folder), manifest.get("state", {})
        self.runner = _module(self.read("runner.py"), f"{folder}/runner.py")
        self.infer = self.runner.load(self.folder, manifest)
        self.warm = False
        self.seconds: list[float] = []
        self.peak_bytes: int | None = None

    def read(self, name: str) -> bytes:
        return (self.folder / name).read_bytes()

    def answers(self, frames: Frames) -> Frames:
        import numpy as np

        later = ({name: frame[name] for name in frame if name not in self.state} for frame in frames[1:])
        # Copied, because a runtime may hand out the same buffer every time.
        answers = [{name: np.array(out) for name, out in self._timed(each).items()} for each in (frames[0], *later)]
        self.peak_bytes = self.peak_bytes or peak_bytes()  # before any comparison adds to it
        return answers

    def repeat(self, frames: Frames) -> None:
        from edgeship.devices.agent.executors.checking import runs_wanted

        while runs_wanted(self.seconds):
            self._timed(frames[len(self.seconds) % len(frames)])

    def record(self, found: object) -> Record:
        """What was found, with what it depends on."""
        return {
            "found": found,
            "runtime_files": [path for path in loaded_files() if not path.startswith(str(self.folder))],
            "runtime_variables": getattr(self.runner, "VARIABLES", None),
        }

    def _timed(self, frame: dict[str, Any]) -> dict[str, Any]:
        start = time.perf_counter()
        outputs = self.infer(frame)
        if self.warm:
            self.seconds.append(time.perf_counter() - start)
        self.warm = True
        return outputs


def _lacking_for_pictures(model: LoadedModel, manifest: Manifest) -> list[str]:
    """The packages that predict.py needs and this Python has not. An application may well do without it."""
    if "predict.py" not in manifest["files"]:
        return []
    needs = {"pillow": "PIL"}
    load_decoder = getattr(model.runner, "load_decoder", None)
    if "decoder" in manifest and not (load_decoder and load_decoder(model.folder, manifest)):
        needs["onnxruntime"] = "onnxruntime"
    return [package for package, module in needs.items() if find_spec(module) is None]


def _module(source: str | bytes, path: str) -> Any:
    module = sys.modules[Path(path).stem] = types.ModuleType(Path(path).stem)
    module.__file__ = path
    exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
    return module
