"""The keys of the Ethos-U targets, and what they come to on Vela's command line."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from edgeship.errors import UserError
from edgeship.targets.base import check_time_limit
from edgeship.targets.ethos.chips import CHIPS, DEDICATED_SRAM_KB, MEMORY_MODES, EthosChip
from edgeship.targets.tflite.delegate import Delegating

MOST_SRAM_KB = 2**22  # all that 32 bits address


@dataclass(frozen=True)
class VelaOptions:
    accelerator: str
    system_config: str
    memory_mode: str
    own_config: str | None = None  # the text of the user's .ini file
    sram_kb: float | None = None  # what the schedule may use
    strategy: str = "Performance"


@dataclass
class EthosSettings(Delegating):
    delegate: str | None = field(default="libethosu_delegate.so", metadata={"code": True})
    macs: int | None = None  # for each cycle; by default the chip's usual size
    memory_mode: str | None = None
    sram_kb: float | None = None  # the budget, in KiB
    system_config: str | None = None  # the clock and the memories: a System_Config of vela.ini, or of `vela_config`
    vela_config: str | None = field(default=None, metadata={"path": True})  # the board's own .ini file
    symbol: str = "model"  # begins every name in the C source and header
    time_limit: float = 1800  # seconds, for each run of Vela, and for each frame on TFLite Micro

    def __post_init__(self) -> None:
        check_time_limit(self.time_limit)

    def chip(self) -> EthosChip:
        if self.name not in CHIPS:
            raise UserError(f"There is no Ethos-U called '{self.name}'", f"Set target to {' or '.join(CHIPS)}.")
        return CHIPS[self.name]

    def vela_options(self) -> VelaOptions:
        chip = self.chip()
        macs = chip.macs if self.macs is None else self.macs
        if macs not in chip.sizes:
            sizes = " or ".join(map(str, chip.sizes))
            raise UserError(f"No {self.name} is made with {macs} MACs", f"Set target.macs to {sizes}.")
        mode = (self.memory_mode or chip.memory_mode).lower()
        if mode not in MEMORY_MODES:
            raise UserError(f"There is no target.memory_mode '{mode}'", f"Set it to {' or '.join(MEMORY_MODES)}.")
        if (self.name, mode) == ("ethos_u55", "dedicated_sram"):
            raise UserError(
                "An ethos_u55 can write only to SRAM, so it has no dedicated_sram mode",
                "Set target.memory_mode to shared_sram or sram_only.",
            )
        if self.sram_kb is not None and not 1 <= self.sram_kb < MOST_SRAM_KB:
            raise UserError(f"target.sram_kb is {self.sram_kb:g}", "Give the SRAM in KiB, from 1 to under 4 GiB.")
        return VelaOptions(
            accelerator=f"{chip.accelerator}-{macs}",
            system_config=self.system_config or chip.system_config,
            memory_mode=MEMORY_MODES[mode],
            own_config=self._own_config(),
            sram_kb=self.sram_kb or (DEDICATED_SRAM_KB if mode == "dedicated_sram" else None),
        )

    def c_symbol(self) -> str:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", self.symbol):
            raise UserError(f"target.symbol is '{self.symbol}'", "Give a C identifier, such as person_detector.")
        return self.symbol

    def _own_config(self) -> str | None:
        if self.vela_config is None:
            return None
        try:
            return Path(self.vela_config).read_text("utf-8-sig")
        except (OSError, UnicodeError) as error:
            cause = f"target.vela_config is {self.vela_config}, which cannot be read: {error}"
            raise UserError(cause, "Give the board's .ini file for Vela, in UTF-8.") from error
