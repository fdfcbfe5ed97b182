"""Qualcomm's SoCs. The bundle is a context binary, and on a PC it runs on Qualcomm's emulator."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from edgeship.quantize.schemes import SCHEMES, Scheme
from edgeship.targets.base import Build, Built, HealthCheck, Variant
from edgeship.targets.qualcomm.settings import QualcommSettings, provider_version

if TYPE_CHECKING:
    from edgeship.frames.frameset import Feed
    from edgeship.graph.partition.constraints import Profile

FIRST_WITH_WIDE_WEIGHTS = 73  # earlier HTPs take 16-bit activations only with 8-bit weights


@dataclass
class Qualcomm(QualcommSettings):
    def schemes(self) -> list[Scheme]:
        scheme = SCHEMES["per_channel"]
        tied = (*scheme.tied, "Resize", "Expand", "Tile")
        wide_weights = self.hexagon().htp >= FIRST_WITH_WIDE_WEIGHTS
        scheme = replace(scheme, fused_silu=True, biased_products=True, tied=tied)
        return [replace(scheme, has_16_bits=True, wide_weights=wide_weights)]

    def build(self, job: Build) -> Built:
        from edgeship.targets.qualcomm.backend import build

        return build(self, job)

    def build_key(self) -> dict[str, object]:
        return self.profile_key() | {
            "soc": self.soc,
            "htp": self.htp,
            "vtcm_mb": self.vtcm_mb,
            "provider": provider_version(),
        }

    def quantises_again(self) -> bool:
        return self.rewrites

    def run(self, bundle: Path, frames: Iterable[Feed]) -> Iterator[Feed]:
        from edgeship.targets.qualcomm.backend import emulate

        return emulate(self, bundle, frames)

    def run_is_slow(self) -> bool:
        return True

    def host_runtime(self) -> str:
        from edgeship.targets.qualcomm.runner import EMULATED

        return "qnn_htp_emulator" if EMULATED else "qnn_htp"

    def checks(self) -> Iterator[HealthCheck]:
        from edgeship.targets.qualcomm.backend import check_provider

        yield HealthCheck("SoC", self.chip())
        check_provider(self)
        yield HealthCheck("Qualcomm's compiler", f"onnxruntime-qnn {provider_version()}")

    @classmethod
    def operator_tables(cls) -> Mapping[str, Mapping[Variant, Profile]]:
        return {"Qualcomm Hexagon": {("qualcomm",): cls("qualcomm").profile()}}


TARGET = Qualcomm
