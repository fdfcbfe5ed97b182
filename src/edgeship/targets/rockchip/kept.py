"""Looking for our scales and integer weights in the .rknn that ships. The toolkit has no call that lists them."""

import re
from collections.abc import Callable, Iterator

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.nodes import constant
from edgeship.graph.ir.operators import WEIGHTED
from edgeship.graph.ir.qdq import constant_dequantizer, qdq_operands

# A row of the log's table of constants, which ends with the size in bytes.
INT8_CONSTANT = re.compile(r"^D RKNN: \d+ +\w+ +\S+ +INT8 +\([\d,]*\) +\|.* (0x\w+) *$", re.MULTILINE)
ALIGNMENT = 64
LARGEST_UNLISTED = 2**20  # a first layer may be padded further than the table says
PADDING = [0, 255]  # the bytes of the two zero points, with which the compiler fills a layer up to the NPU's sizes
FAINT = 2.0**-12  # of a layer's largest weight scale. The compiler gives channels far below that a coarser one


def stored_in(compiled: bytes) -> Callable[[float], bool]:
    """Whether the file holds an activation's scale, but for its last bits."""
    nearby = np.array([0, 1, -1, 2, -2], np.int32)
    return lambda scale: any(bits.tobytes() in compiled for bits in np.float32(scale).view(np.int32) + nearby)


def weights_kept(handed_over: ir.Graph, compiled: bytes, log: str) -> dict[str, bool]:
    """For each layer with weights: whether a constant of the file has our integers, in whatever order.

    The file holds no weight's scale as such. But on any other scale, the same weights would be other integers.
    """
    stored = np.array([_counts(block) for block in _constants(compiled, log)]).reshape(-1, 256)
    kept = {}
    for node in handed_over:
        dequantizer = constant_dequantizer(node.inputs[1]) if node.op_type in WEIGHTED else None
        integers = constant(dequantizer.inputs[0]) if dequantizer else None
        if dequantizer and integers is not None and (operands := qdq_operands(dequantizer)):
            is_faint = operands.scale.ravel() < FAINT * operands.scale.max()
            ours = integers.compress(~is_faint, operands.axis) if is_faint.any() else integers
            surplus = stored - _counts(ours.tobytes())
            is_ours = (surplus.min(axis=1) >= 0) & (surplus.sum(axis=1) <= integers.size - ours.size)
            kept[str(node.name)] = bool(is_ours.any())
    return kept


def _constants(compiled: bytes, log: str) -> Iterator[memoryview]:
    """All that may be one: a constant is aligned, and follows its own size."""
    starts = np.arange(ALIGNMENT, len(compiled), ALIGNMENT)
    sizes = np.frombuffer(compiled, "<u4", len(compiled) // 4)[starts // 4 - 1]
    is_listed = np.isin(sizes, [int(size, 16) for size in INT8_CONSTANT.findall(log)])
    is_likely = is_listed | ((sizes > 0) & (sizes <= LARGEST_UNLISTED) & (sizes % 16 == 0))
    for start, size in zip(starts[is_likely], sizes[is_likely]):
        yield memoryview(compiled)[start : start + size]


def _counts(content: bytes | memoryview) -> np.ndarray:
    counts = np.bincount(np.frombuffer(content, np.uint8), minlength=256)
    counts[PADDING] = 0
    return counts
