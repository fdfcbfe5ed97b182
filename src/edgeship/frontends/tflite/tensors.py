"""A TFLite model's tensors, as one run of LiteRT finds them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edgeship.frontends.tflite.file import TFLiteFile
from edgeship.frontends.tflite.interpreting import interpret_apart
from edgeship.graph.ir import limits
from edgeship.graph.ir.qdq import QdqOperands


@dataclass(frozen=True, eq=False)
class TracedTensor:
    name: str
    stored: np.ndarray  # what it held in the run
    grid: QdqOperands | None  # None if it is not quantised
    is_constant: bool  # it depends on no input's values, though it may on their shapes

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    @property
    def real(self) -> np.ndarray:
        """Its values as the ONNX graph has them: real numbers as float32, and other integers as they are."""
        if self.grid is None:
            return self.stored.astype(np.float32, copy=False) if self.stored.dtype.kind == "f" else self.stored
        sizes = [-1 if axis == self.grid.axis else 1 for axis in range(self.stored.ndim)]
        steps = self.stored.astype(np.float64) - self.grid.zero_point.reshape(sizes)
        return np.asarray(steps * self.grid.scale.reshape(sizes), np.float32)


def grid_of(file: TFLiteFile, index: int, dtype: np.dtype) -> QdqOperands | None:
    given = file.tensors[index].quantization
    if dtype.kind not in "iu" or given is None or given.scale is None or not np.any(given.scale):
        return None
    scale = np.array(given.scale, np.float32)
    zero_point = np.broadcast_to(0 if given.zeroPoint is None else given.zeroPoint, scale.shape).astype(dtype)
    if scale.size == 1:
        return QdqOperands(scale.reshape(()), zero_point.reshape(()), 0)
    # Some converters give a bias the axis of its weights.
    return QdqOperands(scale, zero_point, min(given.quantizedDimension, len(file.tensors[index].shape) - 1))


def run_file(file: TFLiteFile, feed: Mapping[int, np.ndarray], varying: set[int]) -> dict[int, TracedTensor]:
    """Every tensor that an operator reads or writes. `varying` holds the inputs that are not pinned."""
    varying, wanted = set(varying), {*feed, *file.outputs}
    for operator in file.operators:
        if file.kind(operator) not in ("SHAPE", "RANK") and not varying.isdisjoint(operator.inputs):
            varying.update(operator.outputs)
            wanted.update(operator.inputs, operator.outputs)
    found = interpret_apart(file.packed(), feed, wanted - {-1}, limits.TENSOR_BYTES // 4)
    return {
        index: TracedTensor(file.names[index], stored, grid_of(file, index, stored.dtype), index not in varying)
        for index, stored in found.items()
    }
