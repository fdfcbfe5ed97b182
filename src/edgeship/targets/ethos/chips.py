"""The Ethos-U NPUs, each with the system from Arm's vela.ini that is assumed around it."""

from dataclasses import dataclass

from edgeship.quantize.schemes import LayerCosts


@dataclass(frozen=True)
class EthosChip:
    accelerator: str  # Vela's name for it
    sizes: tuple[int, ...]  # the MACs for each cycle that it is made with
    macs: int
    system_config: str
    memory_mode: str
    costs: LayerCosts  # from Vela's cycles for each layer, in this system
    chains: bool = False  # it runs up to four element-wise layers as one, and a depthwise one slowly
    u85_operators: bool = False  # the U85 has a wider set than the U55 and the U65, which share theirs


_U55 = LayerCosts(value=64, weight=200, depthwise=16, splits={"HardSwish": 50, "Sigmoid": 130}, price=3)
_U65 = LayerCosts(value=80, weight=60, depthwise=10, splits={"HardSwish": 115, "Sigmoid": 125}, price=3)
_U85 = LayerCosts(value=130, weight=60, depthwise=14, splits={"HardSwish": 200, "Sigmoid": 30}, price=3)
CHIPS = {
    "ethos_u55": EthosChip("ethos-u55", (32, 64, 128, 256), 256, "Ethos_U55_High_End_Embedded", "shared_sram", _U55),
    "ethos_u65": EthosChip("ethos-u65", (256, 512), 256, "Ethos_U65_High_End", "dedicated_sram", _U65),
    "ethos_u85": EthosChip(
        "ethos-u85",
        (128, 256, 512, 1024, 2048),
        512,
        "Ethos_U85_SYS_DRAM_Mid",
        "dedicated_sram",
        _U85,
        chains=True,
        u85_operators=True,
    ),
}
MEMORY_MODES = {"shared_sram": "Shared_Sram", "dedicated_sram": "Dedicated_Sram", "sram_only": "Sram_Only"}
DEDICATED_SRAM_KB = 384  # that of Arm's reference systems
