"""What a target is: its constraints, its quantisation schemes and its back end.

A target is a dataclass that derives from Target, and whose fields are its config keys. `registry` finds it. Its module
is loaded for every command, so it imports NumPy, ONNX and a vendor's packages only inside methods.
"""

from __future__ import annotations

import runpy
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from edgeship.errors import UserError
from edgeship.quantize.schemes import Scheme
from edgeship.quantize.settings import QuantizeSettings
from edgeship.results.bundle import MANIFEST, Estimate, LayerPlacement, RuntimeSettings
from edgeship.results.frames import PreprocessRecord
from edgeship.results.model import Offload

if TYPE_CHECKING:
    import onnx_ir as ir

    from edgeship.evaluate.settings import Thresholds
    from edgeship.frames.frameset import Feed, FrameSet
    from edgeship.graph.partition.constraints import Profile
    from edgeship.results.detector import Layout

Variant = tuple[str, ...]  # one set of constraints within a family of targets, such as a SoC and a release


@dataclass(frozen=True)
class Build:
    """What a back end is given. It may write only in `bundle` and `notes`: the other folders belong to the store."""

    imported: Path  # the import stage's folder: float.onnx, io.json, import.json
    quantized: Path  # the quantize stage's folder: quantized.onnx, equalised.onnx, quantize.json
    scheme: Scheme | None  # None if the model was passed through in float
    calibration: FrameSet
    preprocess: PreprocessRecord
    bundle: Path  # an empty folder for the files that ship
    notes: Path  # an empty folder for logs and other files that do not ship; the user gets them after a failure too
    class_names: list[str] = field(default_factory=list)
    quantize_again: QuantizeSettings | None = None  # the user's, for a target that `quantises_again`
    thresholds: Thresholds | None = None  # the gate's, if they take part in choosing that target's build


@dataclass(frozen=True)
class Built:
    """What a back end reports. The compile stage writes it into manifest.json and compile.json."""

    runtime: RuntimeSettings  # goes into the manifest, for the runner
    remaining: str | None = None  # what a vendor's compiler still has to do, in one line; the status is then `prepared`
    tolerance: float = 0.05  # how far a device may be from the reference outputs: RMS error over their RMS spread
    left_behind: str | None = None  # a folder of the bundle that serves the compiler, and does not count as size
    findings: list[str] = field(default_factory=list)  # sentences for the summary and the report
    offload: Offload | None = None  # from `offload_record`, if the back end has the last word on it
    layers: list[LayerPlacement] = field(default_factory=list)  # each layer's placement and cost, in the model's order
    estimate: Estimate | None = None  # the compiler's figures for the whole model
    size_bytes: int | None = None  # of the network, where the bundle's files overstate it


@dataclass(frozen=True)
class HealthCheck:
    """One line of `edgeship doctor`."""

    subject: str
    found: str
    verdict: Literal["ok", "note", "fail"] = "ok"  # "note" is for something absent that a run can do without


@dataclass(frozen=True)
class LogExplanation:
    """What `edgeship explain` prints about a compiler's log."""

    text: str
    succeeded: bool  # whether the tool reached its end with no fatal fault


@dataclass
class Target:
    """A subclass must define `profile`, `schemes` and `build`, and have a runner. The other methods have defaults."""

    name: str = "???"
    rewrites: bool = True
    deny: list[str] = field(default_factory=list)  # node names and operator types to keep off the accelerator
    memory_budget_mb: float | None = None
    reference_frames: int = 3  # how many real frames, and how many made-up ones, a device has to reproduce

    def profile(self) -> Profile:
        """The operators and constraints of the accelerator, by which the import rewrites and partitions a model."""
        raise NotImplementedError

    def profile_key(self) -> dict[str, object]:
        """Every setting that `profile` depends on, as JSON values."""
        return {"name": self.name}

    def schemes(self) -> list[Scheme]:
        """The quantisation schemes that the target can run, the default first. One that computes in float has none."""
        raise NotImplementedError

    def build(self, job: Build) -> Built:
        """Writes the model into `job.bundle` in the form that the runner loads, or raises UserError.

        The compile stage then adds runner.py, predict.py, decoder.onnx, c/, reference/ and manifest.json.
        Unless the result says that something remains to be done, the stage proves the bundle by calling `run` on it.
        """
        raise NotImplementedError

    def build_key(self) -> dict[str, object]:
        """Every setting and tool identity that `build` and `run` depend on. No paths: they differ between machines."""
        return self.profile_key()

    def quantises_again(self) -> bool:
        """Whether `build` may rewrite what its compiler refuses, as `last_word` does, and so needs the quantiser."""
        return False

    def decodes_boxes(self) -> bool:
        """Whether a layer of its own decodes a detector's head, so that the import cuts the model at the head's maps.

        `build` then writes the folder that `results.finished` describes.
        """
        return False

    def check_maps(self, layout: Layout) -> None:
        """Raises UserError if that layer cannot decode such maps. Asked before the quantiser spends its minutes."""

    def runner(self) -> Path:
        """The file that ships in the bundle and runs it on a device: by default, runner.py beside the subclass."""
        return Path(str(sys.modules[type(self).__module__].__file__)).with_name("runner.py")

    def c_runtime(self) -> Path | None:
        """A folder with runtime.c and runtime.cmake, with which the bundle gets its sources for C and C++."""
        return None

    def native_decoder(self, decoder: ir.Model, bundle: Path) -> str | None:
        """Writes the task's decoder for a runtime that does not read ONNX, and returns the file's name."""
        return None

    def profiler(self) -> Path | None:
        """A file whose `layer_times` says on a device where a bundle's time goes: profiler.py beside the runner."""
        file = self.runner().with_name("profiler.py")
        return file if file.is_file() else None

    def shipped_files(self) -> tuple[Path, ...]:
        """Files or folders of code that the target copies or runs by path, which no import reveals to the cache key.

        By default they are the runner and, if the subclass is in a package, the Python files beside it.
        """
        module = sys.modules[type(self).__module__]
        siblings = Path(str(module.__file__)).parent.glob("*.py") if module.__package__ else ()
        return tuple(sorted({self.runner(), *siblings}))

    def run(self, bundle: Path, frames: Iterable[Feed]) -> Iterator[Feed]:
        """Computes on this machine the outputs of a compiled bundle, by name, for each frame in order.

        The bundle and the frames are only read. The caller keeps the outputs, so their arrays must not be used again.
        If the manifest has `state`, each frame must be answered before the next is taken.
        """
        infer = runpy.run_path(str(bundle / "runner.py"))["load"](bundle, MANIFEST.read(bundle))
        return map(infer, frames)

    def run_is_slow(self) -> bool:
        """Whether `run` is an emulator's. The gate then shuffles the frames, and stops once its verdict is settled."""
        return False

    def host_runtime(self) -> str:
        """The name of the runtime or simulator that `run` really uses, which the evaluation records as `ran_on`."""
        return self.name

    def runs_here(self) -> bool:
        """Whether this machine can be the device."""
        return True

    def environment(self) -> dict[str, str]:
        """Variables that the runner needs when this machine is the device."""
        return {}

    def checks(self) -> Iterator[HealthCheck]:
        """The state of the target's own tools, for `edgeship doctor`. A UserError is shown as a failed check."""
        return iter(())

    def runtime_wanted(self) -> RuntimeSettings | None:
        """As much of `Built.runtime` as the runner's `problems` reads, or None if only a build can tell."""
        return {"name": self.name}

    @classmethod
    def operator_tables(cls) -> Mapping[str, Mapping[Variant, Profile]]:
        """The profiles that the page of operator tables shows for this family of targets, under each heading."""
        return {}

    @classmethod
    def explain_log(cls, log: Path) -> LogExplanation | None:
        """A verdict on a log of this family's compiler, with remedies, or None if the log is another tool's."""
        return None

    def scheme(self, name: str | None) -> Scheme | None:
        """The scheme of that name, or the default one if no name is given."""
        schemes = self.schemes()
        if name is None:
            return schemes[0] if schemes else None
        for scheme in schemes:
            if scheme.name == name:
                return scheme
        if not schemes:
            raise UserError(f"target={self.name} computes in float and has no int8", "Leave quantize.scheme unset.")
        choices = " or ".join(scheme.name for scheme in schemes)
        raise UserError(f"target={self.name} has no scheme '{name}'", f"Set quantize.scheme to {choices}.")


def check_time_limit(seconds: float) -> None:
    """For a target that has the key `time_limit`."""
    if not 0 < seconds <= 7 * 86400:
        raise UserError(f"target.time_limit is {seconds}", "Give seconds, above 0 and up to a week.")
