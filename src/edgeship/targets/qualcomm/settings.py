"""The config keys of Qualcomm's SoCs, and what follows from them alone."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import metadata
from typing import TYPE_CHECKING

from edgeship.errors import UserError, missing_extra
from edgeship.targets.base import Target, check_time_limit
from edgeship.targets.qualcomm.socs import Hexagon, hexagon_of, unfit_socs

if TYPE_CHECKING:
    from edgeship.graph.partition.constraints import Profile

# Qualcomm's manual says only that a PC compiles. That it also emulates is tested for this version alone.
PROVIDER_VERSION = "2.9.0"


@dataclass
class QualcommSettings(Target):
    soc: str | None = None
    htp: str | None = None  # the HTP's version, for a SoC that has no name here
    vtcm_mb: int | None = None  # the NPU's own memory that the model may use; unset, the compiler chooses
    time_limit: float = 1800.0  # seconds, for one compilation or one emulated frame

    def __post_init__(self) -> None:
        self.hexagon()
        if self.vtcm_mb is not None and self.vtcm_mb < 1:
            raise UserError(f"target.vtcm_mb is {self.vtcm_mb}", "Give 1 or more, or leave it unset.")
        check_time_limit(self.time_limit)

    def hexagon(self) -> Hexagon:
        return hexagon_of(self.soc, self.htp)

    def chip(self) -> str:
        htp = f"HTP v{self.hexagon().htp}"
        return f"{self.soc.upper()}, with {htp}" if self.soc else f"{htp}; target.soc or target.htp chooses another"

    def provider_options(self) -> dict[str, str]:
        hexagon = self.hexagon()
        options = {"soc_model": str(hexagon.soc_model)} if hexagon.soc_model else {"htp_arch": str(hexagon.htp)}
        if self.vtcm_mb is not None:
            options["vtcm_mb"] = str(self.vtcm_mb)
        return options | {"offload_graph_io_quantization": "0"}  # the first Q and the last DQ are compiled too

    def profile(self) -> Profile:
        from edgeship.targets.qualcomm.constraints import profile

        return profile(self.name)

    def runtime_wanted(self) -> dict[str, object]:
        htp = self.hexagon().htp
        return {"name": "qnn", "version": PROVIDER_VERSION, "htp": htp, "unfit_socs": unfit_socs(htp)}


def provider_version() -> str | None:
    try:
        return metadata.version("onnxruntime-qnn")
    except metadata.PackageNotFoundError:
        return None


def require_provider() -> None:
    found = provider_version()
    if found is None:
        raise missing_extra("target=qualcomm, whose compiler has Qualcomm's proprietary AI Stack License,", "qualcomm")
    if found != PROVIDER_VERSION:
        raise UserError(
            f"onnxruntime-qnn {found} is installed, and target=qualcomm needs {PROVIDER_VERSION}",
            f"Run `pip install onnxruntime-qnn=={PROVIDER_VERSION}`.",
        )
