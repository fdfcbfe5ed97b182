"""Rockchip's SoCs. Without rknn-toolkit2 a run ends as `prepared`; with it, the bundle is a .rknn."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from edgeship.quantize.schemes import SCHEMES, Scheme
from edgeship.targets.base import Build, Built, HealthCheck, Variant
from edgeship.targets.rockchip import toolkit
from edgeship.targets.rockchip.settings import SOCS, RockchipSettings

if TYPE_CHECKING:
    from edgeship.frames.frameset import Feed
    from edgeship.graph.partition.constraints import Profile


@dataclass
class Rockchip(RockchipSettings):
    def schemes(self) -> list[Scheme]:
        scheme = SCHEMES["per_channel"]
        tied = (*scheme.tied, "Resize", "Expand", "Tile")
        return [replace(scheme, float_decoding=True, fused_silu=True, biased_products=True, tied=tied)]

    def build(self, job: Build) -> Built:
        from edgeship.targets.rockchip.backend import build

        return build(self, job)

    def build_key(self) -> dict[str, object]:
        versions = self.python and toolkit.versions(toolkit.located(self.python))
        return self.profile_key() | {"toolkit": versions, "core_mask": self.core_mask()}

    def quantises_again(self) -> bool:
        return self.rewrites and self.python is not None

    def runs_here(self) -> bool:
        return False

    def run(self, bundle: Path, frames: Iterable[Feed]) -> Iterator[Feed]:
        from edgeship.targets.rockchip.backend import run_simulator

        return run_simulator(self, bundle, frames)

    def run_is_slow(self) -> bool:
        return True

    def host_runtime(self) -> str:
        return "rknn_simulator"

    def checks(self) -> Iterator[HealthCheck]:
        from edgeship.targets.rockchip.backend import check_toolkit

        if self.python is None:
            absent = f"not set, so a run ends as `prepared`. {toolkit.how_to_install()}"
            yield HealthCheck("Rockchip's toolkit", absent, "note")
            return
        check_toolkit(self)
        yield HealthCheck("Rockchip's toolkit", f"rknn-toolkit2 {toolkit.VERSION} in {self.python}")

    @classmethod
    def operator_tables(cls) -> Mapping[str, Mapping[Variant, Profile]]:
        return {"Rockchip": {(soc,): cls(soc).profile() for soc in SOCS}}


TARGET = Rockchip
