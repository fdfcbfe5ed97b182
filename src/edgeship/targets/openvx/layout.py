"""How ONNX tensors map to OpenVX tensors. All of them have four axes, and their bytes stay as they are."""

from math import prod

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.nodes import shape

Dims = tuple[int, ...]


def padded(dims: Dims) -> Dims:
    """Axes of length 1 are appended, or the inner ones joined, so that axis 1 stays the channels."""
    if len(dims) > 4:
        return (*dims[:2], prod(dims[2:-1]), dims[-1])
    return (*dims, *[1] * (4 - len(dims)))


def nchw(value: ir.Value | None) -> Dims:
    return padded(shape(value))


def aligned(operand: Dims, result: Dims) -> Dims:
    """The four axes of an operand that is broadcast to `result`. ONNX lines their axes up at the right."""
    return padded((*[1] * (len(result) - len(operand)), *operand))


def spread(values: np.ndarray, result: Dims) -> np.ndarray:
    """A constant operand as every runtime takes it: one value for each channel, or else one for each element."""
    values = values.reshape(aligned(values.shape, result))
    full = padded(result)
    per_channel = values.size == values.shape[1]
    return np.broadcast_to(values, (1, full[1], 1, 1) if per_channel else full)
