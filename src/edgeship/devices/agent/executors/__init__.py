"""Running a bundle on a device and judging its outputs. Nothing here changes a release."""

from __future__ import annotations

from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Dict, Protocol

if TYPE_CHECKING:
    from edgeship.results.bundle import Manifest, RuntimeRequest

Record = Dict[str, Any]  # what was `found`, and whatever else the executor needs to tell whether that still holds


class Executor(Protocol):
    """A way to run models on a device. A failure is a DeviceError."""

    def describe(self) -> dict[str, Any]:
        """The fields of a `HostResult` that say what the machine is."""

    def problems(self, runner: str | None, manifest: RuntimeRequest | None) -> list[str]:
        """Why it cannot run a bundle that the device does not have yet. `runner` is the source of its runner.py."""

    def verify(self, folder: PurePath, manifest: Manifest, real: dict[str, bytes]) -> Record:
        """As `checking.verify`. What it finds is a `Verification`."""

    def answer(self, folder: PurePath, manifest: Manifest, inputs: dict[str, bytes]) -> dict[str, str]:
        """As `checking.answer`."""

    def time(self, folder: PurePath, manifest: Manifest) -> Record:
        """Time a model on its reference inputs. What it finds is a `FloatTiming`."""

    def layer_times(self, folder: PurePath, manifest: Manifest, profiler: str) -> Record:
        """What the `layer_times` in this source gives, or an empty list."""

    def record(self, found: object) -> Record:
        """Something that was found without running a model."""

    def still_holds(self, record: Record) -> bool:
        """Whether nothing has changed that the record depended on."""
