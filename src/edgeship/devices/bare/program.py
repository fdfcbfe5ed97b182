"""The executor of a device without Python: a program there that takes and gives raw tensors. The host judges them."""

from __future__ import annotations

import math
import re
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from edgeship.devices.agent import machine
from edgeship.devices.agent.errors import DeviceError
from edgeship.devices.agent.executors import Record
from edgeship.devices.bare.disk import ShellDisk
from edgeship.devices.bare.shell import Shell, words
from edgeship.devices.settings import DeviceSettings, program_path
from edgeship.results.bundle import Manifest, RuntimeRequest

if TYPE_CHECKING:
    from edgeship.devices.agent.executors.checking import Frames

USUAL_PROGRAM = "run_tensors"
LOG_TAIL = 1500
REPORT = re.compile(r"^(ms|peak_kb) (\d{1,12}(?:\.\d+)?)$\n?", re.MULTILINE)


class ByProgram:
    """An `Executor`."""

    def __init__(self, shell: Shell, disk: ShellDisk, settings: DeviceSettings) -> None:
        self.shell, self.disk = shell, disk
        self.named, self.time_limit = settings.program, math.ceil(settings.time_limit)
        self.machine, _, self.system = shell.text("uname -m; uname -sr").strip().partition("\n")

    def describe(self) -> dict[str, Any]:
        return machine.describe(self.machine, self.system, self._text_of)

    def problems(self, runner: str | None, manifest: RuntimeRequest | None) -> list[str]:
        if self._own_program(manifest) or not self.shell.run(f"cd / && command -v {self._program()}").status:
            return []
        if self.named:
            return [f"it has no program {self.named}; give device.program its name on the PATH, or its whole path"]
        return [
            f"it has neither Python 3.8+ nor {USUAL_PROGRAM}; build that for it from the bundle's c/ folder, "
            "and put it on its PATH or name it with device.program"
        ]

    def verify(self, folder: PurePath, manifest: Manifest, real: dict[str, bytes]) -> Record:
        from edgeship.devices.agent.executors import checking

        model = ProgramModel(self, folder, manifest)
        return {"found": checking.verify(model, manifest, partial(self._file, folder), real)}

    def answer(self, folder: PurePath, manifest: Manifest, inputs: dict[str, bytes]) -> dict[str, str]:
        from edgeship.devices.agent.executors import checking

        return checking.answer(ProgramModel(self, folder, manifest), manifest, inputs)

    def time(self, folder: PurePath, manifest: Manifest) -> Record:
        from edgeship.devices.agent.executors import checking

        return self.record(checking.timing(ProgramModel(self, folder, manifest), manifest, partial(self._file, folder)))

    def layer_times(self, folder: PurePath, manifest: Manifest, profiler: str) -> Record:
        return self.record([])

    def record(self, found: object) -> Record:
        return {"found": found, "program": self._stamp()}

    def still_holds(self, record: Record) -> bool:
        """Never a verification, as there is no telling which libraries a program loads. A time may be stale."""
        return "program" in record and record["program"] == self._stamp()

    def _stamp(self) -> str:
        return self.shell.text(f'cat /proc/sys/kernel/random/boot_id; ls -lL "$(command -v {self._program()})"')

    def call(self, folder: PurePath, manifest: Manifest, tensors: bytes) -> tuple[bytes, str]:
        """The program's output for this input, and its messages. Neither touches the device's disk."""
        # Through `cat`, so that its output is a pipe that it may open again by name.
        limited = f'{{ limited {self.time_limit} {words(self._command(manifest))}; echo " $status" >&2; }} | cat'
        outcome = self.shell.feed(f"cd {words(folder)} && {limited}", len(tensors), [tensors], seconds=5)
        said, _, status = outcome.said.rpartition(" ")
        if status == "0":
            return outcome.output, said
        printed = REPORT.sub("", said).strip()[-LOG_TAIL:]
        how = f"ended with status {status}. Check that it is built for this board and this bundle's runtime."
        if status == "late":
            how = f"did not finish in {self.time_limit} s. If it is slow, raise device.time_limit."
        raise DeviceError(f"The program that runs the model {how}" + (f"\nIt printed:\n{printed}" if printed else ""))

    def _command(self, manifest: Manifest) -> str:
        from edgeship.targets import raw

        if own := self._own_program(manifest):
            tensors = ["/proc/self/fd/0"] * len(manifest["inputs"]) + ["/proc/self/fd/3"] * len(manifest["outputs"])
            return f"chmod +x {words(own)} && exec {words(own, 'weights.bin', *tensors)} 3>&1 >&2"
        return f"exec {self._program()} {words(*raw.arguments(manifest))}"

    def _program(self) -> str:
        return program_path(self.named or USUAL_PROGRAM)

    def _own_program(self, manifest: RuntimeRequest | None) -> str | None:
        """One that the bundle brings for this kind of machine. It takes its weights, and a file for each tensor."""
        programs: Any = manifest["runtime"].get("programs", {}) if manifest and not self.named else {}
        fitting = (each for each in programs.values() if _family(each["machine"]) == _family(self.machine))
        return next((f"./{each['path']}" for each in fitting), None)

    def _file(self, folder: PurePath, name: str) -> bytes:
        return self.disk.read(folder / name) or b""

    def _text_of(self, path: str) -> str:
        return self.shell.text(f"cat {words(path)}").strip("\0\n")


class ProgramModel:
    """A `checking.Model`. The program keeps no state, so a streaming model costs a start for each step."""

    def __init__(self, executor: ByProgram, folder: PurePath, manifest: Manifest) -> None:
        self.call, self.manifest = partial(executor.call, folder, manifest), manifest
        self.seconds: list[float] = []
        self.peak_bytes: int | None = None
        self.timed = False

    def answers(self, frames: Frames) -> Frames:
        state = self.manifest.get("state")
        if not state:
            return self._run(frames)
        answers = self._run(frames[:1])
        for frame in frames[1:]:
            answers += self._run([frame | {name: answers[-1][output] for name, output in state.items()}])
        return answers

    def repeat(self, frames: Frames) -> None:
        from edgeship.devices.agent.executors.checking import FEWEST_RUNS

        # Each frame has to cross the network, so there are no more than are needed.
        if self.timed and (wanted := FEWEST_RUNS - len(self.seconds)) > 0:
            self._run([frames[index % len(frames)] for index in range(wanted + 1)])

    def _run(self, frames: Frames) -> Frames:
        from edgeship.targets import raw

        try:
            return raw.through(self.manifest, self._exchange, frames)
        except ValueError as error:
            raise DeviceError(
                f"The program that runs the model gave the wrong tensors: {str(error).rstrip('.')}. "
                "It must write each frame's outputs to its standard output, and nothing else."
            ) from None

    def _exchange(self, tensors: bytes) -> bytes:
        output, said = self.call(tensors)
        reports = REPORT.findall(said)
        seconds = [float(value) / 1000 for name, value in reports if name == "ms"]
        peaks = [int(float(value)) * 1024 for name, value in reports if name == "peak_kb"]
        self.timed = bool(seconds)
        self.seconds += seconds[1:]
        self.peak_bytes = max(peaks, default=self.peak_bytes)
        return output


def _family(name: str) -> str:
    """Compilers and kernels name Arm's processors differently."""
    return re.sub(r"^arm(?!64).*", "arm", name).replace("arm64", "aarch64")
