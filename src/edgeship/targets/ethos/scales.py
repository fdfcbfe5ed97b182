"""Checking that Vela kept our scales inside the model, where they live on only as the NPU's multipliers."""

import re

import numpy as np

from edgeship.targets.last_word.scales import among
from edgeship.targets.tflite.backend import WrittenFile
from edgeship.targets.tflite.validator import CONVOLUTION_OPERANDS, INT16, read_model, written_operators

# What --verbose-quantization prints of each tensor of the optimised graph. It is megabytes, so our log drops it.
TENSOR_LINE = re.compile(r"^    (?:Input|Output) \d+ \w+ scale: .*\n", re.MULTILINE)
MULTIPLIER = re.compile(r"\(scale:(\d+), shift:(-?\d+)\)")
SMALLEST_MULTIPLIER = 2.0**-32  # below it, no sum of 32 bits reaches one step, and Vela writes 0


def multipliers_in(log: str) -> set[float]:
    return {int(scale) * 2.0 ** -int(shift) for scale, shift in MULTIPLIER.findall(log)}


def kept_by_node(given: WrittenFile, multipliers: set[float]) -> dict[str, bool]:
    """For each node with a convolution: whether every channel's multiplier is the one that our three scales give."""
    is_reported = among(multipliers)
    kept: dict[str, bool] = {}
    for operator, (_, node) in zip(written_operators(read_model(given.file)), given.operators):
        if operator.name in CONVOLUTION_OPERANDS:
            tensors = operator.inputs[CONVOLUTION_OPERANDS[operator.name][0]], operator.inputs[1], operator.output
            data, weights, result = (np.asarray(tensor.quantization.scale, np.float64) for tensor in tensors)
            ours = data * weights / result
            if tensors[0].type == INT16:
                ours = _with_15_bits(ours)
            kept[node] = kept.get(node, True) and all(map(is_reported, ours[ours >= SMALLEST_MULTIPLIER]))
    return kept


def _with_15_bits(multipliers: np.ndarray) -> np.ndarray:
    """All that TFLite, and so Vela, keeps of a multiplier for the wider sums of 16-bit inputs."""
    mantissas, exponents = np.frexp(multipliers)
    with_31_bits = np.rint(mantissas * 2**31)
    return np.ldexp(np.minimum((with_31_bits + 2**15) // 2**16, 2**15 - 1), exponents - 15)
