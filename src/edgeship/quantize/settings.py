"""The `quantize` section of the config."""

from dataclasses import dataclass

from edgeship.errors import UserError

METHODS = ("solved", "fast", "minmax", "percentile", "none")
AIMS = ("balance", "speed")


@dataclass
class QuantizeSettings:
    method: str = "solved"
    scheme: str | None = None  # the target's default
    mixed: bool = True  # 16-bit layers, where the target has them and 8 bits miss the gate
    mixed_budget: float = 0.5  # the largest share of the MACs that may run in 16 bits
    round_decoding: bool = False  # give a detector's decoding 8 bits, like any other layer
    percentile: float = 99.999  # of each tensor's values, kept in range by the percentile method
    optimise: str = "balance"  # "speed" gives up for time all the accuracy that the gate can spare

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise UserError(f"There is no quantize.method '{self.method}'", f"Choose one of {', '.join(METHODS)}.")
        if self.optimise not in AIMS:
            raise UserError(f"There is no quantize.optimise '{self.optimise}'", f"Choose {' or '.join(AIMS)}.")
        if not 0 <= self.mixed_budget <= 1:
            raise UserError(f"quantize.mixed_budget is {self.mixed_budget}", "Give a share of the MACs, from 0 to 1.")
        if not 50 < self.percentile <= 100:
            raise UserError(f"quantize.percentile is {self.percentile}", "Give a figure above 50, up to 100.")

    def asks_the_gate(self, has_16_bits: bool) -> bool:
        """Whether the gate's limits take part in choosing the build."""
        return self.optimise == "speed" or (self.mixed and has_16_bits)
