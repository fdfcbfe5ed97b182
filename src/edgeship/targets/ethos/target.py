"""The targets `ethos_u55`, `ethos_u65` and `ethos_u85`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from edgeship.errors import UserError, missing_extra
from edgeship.quantize.schemes import SCHEMES, Scheme
from edgeship.targets.base import Build, Built, HealthCheck, Variant
from edgeship.targets.ethos.chips import CHIPS
from edgeship.targets.ethos.settings import EthosSettings
from edgeship.targets.tflite.writer.scheme import with_16_bit_activations, with_int8_rules

if TYPE_CHECKING:
    from edgeship.frames.frameset import Feed
    from edgeship.graph.partition.constraints import Profile

VELA = "ethos-u-vela"
PACKAGES = (VELA, "tflite-micro", "ai-edge-litert")
OLDEST_VELA, NEXT_MAJOR = (5, 2), (6, 0)
DEVICE = Path("/dev/ethosu0")


@dataclass
class Ethos(EthosSettings):
    def profile(self) -> Profile:
        from edgeship.targets.ethos.constraints import profile

        self.chip()
        return profile(self.name)

    @classmethod
    def operator_tables(cls) -> Mapping[str, Mapping[Variant, Profile]]:
        return {"Ethos-U": {(name,): cls(name).profile() for name in CHIPS}}

    def schemes(self) -> list[Scheme]:
        chip, schemes = self.chip(), [with_16_bit_activations(with_int8_rules(scheme)) for scheme in SCHEMES.values()]
        return [replace(scheme, costs=chip.costs, convolved_gates=not chip.chains) for scheme in schemes]

    def quantises_again(self) -> bool:
        return self.rewrites

    def build_key(self) -> dict[str, object]:
        if self.deny:
            raise UserError("Vela cannot be told to keep a layer off the NPU", "Leave target.deny empty.")
        if not self.delegate:
            raise UserError(f"Only a delegate runs a model for {self.name} on Linux", "Leave target.delegate unset.")
        settings = {
            "vela": asdict(self.vela_options()),
            "symbol": self.c_symbol(),
            "delegate": self.delegate_settings(),
        }
        return self.profile_key() | settings | {"packages": self._versions()}

    def build(self, job: Build) -> Built:
        from edgeship.targets.ethos.backend import build

        return build(job, self)

    def run(self, bundle: Path, frames: Iterable[Feed]) -> Iterator[Feed]:
        from edgeship.targets.ethos.micro import simulated

        return simulated(bundle, frames, self.time_limit)

    def run_is_slow(self) -> bool:
        return True

    def host_runtime(self) -> str:
        return "TFLite Micro, before Vela"

    def runs_here(self) -> bool:
        return DEVICE.exists()

    def checks(self) -> Iterator[HealthCheck]:
        versions = self._versions()
        yield HealthCheck("Vela", f"{versions[VELA]}, for {self.vela_options().accelerator}")
        yield HealthCheck("TFLite Micro", versions["tflite-micro"])

    def _versions(self) -> dict[str, str]:
        try:
            versions = {package: metadata.version(package) for package in PACKAGES}
        except metadata.PackageNotFoundError:
            raise missing_extra(f"target={self.name}", "ethos") from None
        release = tuple(int(part) for part in versions[VELA].split(".")[:2])
        if not OLDEST_VELA <= release < NEXT_MAJOR:
            raise UserError(
                f"Vela {versions[VELA]} is installed, and edgeship knows the rules and reports of 5.2 and later 5.x",
                f'Run `pip install "{VELA}>=5.2,<6"`.',
            )
        return versions


TARGET = Ethos
