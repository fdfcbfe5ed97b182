"""The config keys of Rockchip's SoCs, and what follows from them alone."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from edgeship.errors import UserError
from edgeship.targets.base import Target, check_time_limit

if TYPE_CHECKING:
    from edgeship.graph.partition.constraints import Profile

# The sets of its NPU's cores on which Rockchip's runtime can run one model.
CORES = {
    "rk3588": ([0], [1], [2], [0, 1], [0, 1, 2]),
    "rk3576": ([0], [1], [0, 1]),
    "rk3566": ([0],),
}
SOCS = tuple(CORES)


@dataclass
class RockchipSettings(Target):
    python: str | None = field(default=None, metadata={"code": True})  # has rknn-toolkit2; unset, a run is `prepared`
    cores: list[int] = field(default_factory=list)  # of the NPU; with none, the runtime takes one that is idle
    time_limit: float = 900.0  # seconds, for one compilation or one simulated frame

    def __post_init__(self) -> None:
        if self.name not in SOCS:
            raise UserError(f"edgeship does not know the Rockchip SoC '{self.name}'", f"Choose {', '.join(SOCS)}.")
        if self.cores and sorted(self.cores) not in CORES[self.name]:
            choices = " or ".join(str(cores).replace(" ", "") for cores in CORES[self.name])
            raise UserError(f"{self.name} cannot run a model on target.cores={self.cores}", f"Set it to {choices}.")
        check_time_limit(self.time_limit)
        if self.deny:
            raise UserError(
                f"target.deny is set, but on {self.name} Rockchip's compiler places every layer itself",
                "Leave it empty. To keep the end of a model off the NPU, cut it with model.outputs.",
            )

    def profile(self) -> Profile:
        from edgeship.targets.rockchip.constraints import profile

        return profile(self.name)

    def core_mask(self) -> int:
        """0 leaves the choice to the runtime, and is all that it takes on an NPU with one core."""
        return sum(1 << core for core in self.cores) if len(CORES[self.name]) > 1 else 0

    def runtime_wanted(self) -> dict[str, object]:
        return {"name": "rknn", "soc": self.name}
