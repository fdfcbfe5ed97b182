"""What the quantize stage reports."""

from pathlib import Path
from typing import Literal, TypedDict

from edgeship.results.record import RecordFile

FORMAT = 2

# "prequantized" is a model that arrived quantised and kept its scales, and "partial" one that needed more of them.
# "none" is one that stays in float.
Method = Literal["solved", "fast", "minmax", "percentile", "prequantized", "partial", "none"]
CAME_QUANTISED: tuple[Method, ...] = ("prequantized", "partial")


class SixteenBitLayer(TypedDict):
    """A node with 16 bits in its input, its weights or its output."""

    name: str
    output: bool  # whether its output has them


class MixedPrecision(TypedDict):
    """How the search for 16-bit layers ended, judged on the calibration frames."""

    sqnr_db_before: float  # with 8 bits throughout
    sqnr_db: float
    passed: bool
    share_of_macs: float  # that runs in 16 bits
    budget_was_the_limit: bool  # whether it ended short of its aim, and a larger budget would give another build


class Quantization(TypedDict):
    format: int
    scheme: str | None  # None if the model stays in float
    method: Method
    ranges: dict[str, list[float]]  # the lowest and highest value that each quantised activation can hold
    sixteen_bit_layers: list[SixteenBitLayer]  # in the graph's order
    sixteen_bit_share: float  # of the MACs, which are in those layers
    mixed: MixedPrecision | None  # None if 8 bits were enough, or 16 were not allowed
    split_gates: list[str]  # the nodes x * gate(x) that gained a per-channel layer, so that x could be equalised
    kept_apart: list[str]  # output tensors left in float, so that their unlike parts keep their own scales
    equalised_error: float  # between the equalised float model and its source, as a share of an output's peak
    fallbacks: list[str]  # a sentence for each step that was given up at a cost in accuracy


QUANTIZATION = RecordFile[Quantization]("quantize.json")
SIGNED = "signed.onnx"


def qdq_file(folder: Path) -> Path:
    """The QDQ model for a vendor's compiler, with the integer types of its scheme, in the quantize stage's folder.

    It is a file of its own only where ONNX Runtime needs other types to compute the same values.
    """
    return folder / SIGNED if (folder / SIGNED).exists() else folder / "quantized.onnx"
