"""Choosing each activation's range."""

import numpy as np
import onnx_ir as ir

from edgeship.graph.nodes import constant
from edgeship.quantize.grid import Range
from edgeship.quantize.observe import Seen
from edgeship.quantize.placement import Group
from edgeship.quantize.tensors import name


def extremes(group: Group, seen: dict[str, Seen]) -> Range:
    ends = [end for value in group.members for end in (seen[name(value)].low.min(), seen[name(value)].high.max())]
    for array in map(constant, group.constants):
        assert array is not None
        finite = array[np.isfinite(array)]
        ends += [finite.min(initial=0), finite.max(initial=0)]
    for value in group.members:
        if source := _byte_source(value):
            ends += [source.min, source.max]
    return min(0.0, float(min(ends))), max(0.0, float(max(ends)))


def _byte_source(value: ir.Value) -> np.iinfo | None:
    """Bytes that are cast to float fit a grid exactly."""
    cast = value.producer()
    source = cast.inputs[0] if cast and cast.op_type == "Cast" else None
    if source is None or source.dtype not in (ir.DataType.UINT8, ir.DataType.INT8):
        return None
    return np.iinfo(source.dtype.numpy())
