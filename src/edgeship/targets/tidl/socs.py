"""The SoCs that edgeship knows."""

from dataclasses import dataclass

from edgeship.errors import UserError
from edgeship.targets.tidl.releases import RELEASES


@dataclass(frozen=True)
class Soc:
    name: str  # edgeship's target name
    ti_name: str  # by which a board is told
    cores: int  # C7x+MMA pairs
    macs_per_cycle: int  # int8, on one core
    per_channel: bool = True  # asymmetric activations with per-channel weights
    releases: tuple[str, ...] = tuple(RELEASES)  # oldest first
    shares_tools_with: str | None = None

    @property
    def tools_name(self) -> str:
        """The value of TI's SOC variable."""
        return self.shares_tools_with or self.ti_name

    @property
    def newest(self) -> str:
        return self.releases[-1]

    @property
    def small(self) -> bool:
        """The smaller matrix unit lacks a few layer shapes."""
        return self.macs_per_cycle < 4096

    def release(self, asked: str | None) -> str:
        """The release to compile for: the newest, unless another is asked for."""
        if asked is None:
            return self.newest
        if asked not in self.releases:
            choices = ", ".join(f"'{release}'" for release in self.releases)
            raise UserError(f"{self.name} has no TIDL release '{asked}'", f"Set target.release to one of {choices}.")
        return asked


SOCS = {
    soc.name: soc
    for soc in (
        Soc("tda4vm", "am68pa", cores=1, macs_per_cycle=4096, per_channel=False),
        Soc("am62a", "am62a", cores=1, macs_per_cycle=1024, releases=("09_02", "10_00", "10_01", "11_01")),
        Soc("am67a", "am67a", cores=2, macs_per_cycle=1024, releases=("09_02", "10_00", "10_01", "11_00", "11_01")),
        Soc("am68a", "am68a", cores=1, macs_per_cycle=4096),
        Soc("am69a", "am69a", cores=4, macs_per_cycle=4096),
        Soc("j742s2", "j742s2", cores=2, macs_per_cycle=4096, releases=("11_01", "11_02"), shares_tools_with="am69a"),
    )
}


def soc_named(name: str) -> Soc:
    if name not in SOCS:
        raise UserError(f"There is no TIDL SoC '{name}'", f"Use one of {', '.join(SOCS)}.")
    return SOCS[name]
