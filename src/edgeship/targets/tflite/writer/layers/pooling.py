"""Pools and reductions."""

from math import inf, prod

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.nodes import attribute, reduced_axes
from edgeship.graph.ir.operators import GLOBAL_POOLS
from edgeship.graph.ir.qdq import QuantParams
from edgeship.targets.tflite.writer.capabilities import Capability
from edgeship.targets.tflite.writer.layout import View
from edgeship.targets.tflite.writer.qdq import QdqLayer
from edgeship.targets.tflite.writer.tensors import (
    Tensor,
    apply,
    filled,
    integers,
    mirrored,
    padded,
    reshaped,
    sliced,
    widened,
    with_axis_size,
)
from edgeship.targets.tflite.writer.windows import (
    SAME,
    VALID,
    borders,
    image_windows,
    overhangs,
    strides,
    without_unsafe_pad,
)

SUMS = ("GlobalAveragePool", "ReduceMean", "ReduceSum")
EXTREMES = {"GlobalMaxPool": "REDUCE_MAX", "ReduceMax": "REDUCE_MAX", "ReduceMin": "REDUCE_MIN"}
POSITIONS = {"ArgMax": "ARG_MAX", "ArgMin": "ARG_MIN"}
LONGEST_MEAN = 4095  # along one axis, where only images are averaged
INT32_CODE = 2  # in the schema's TensorType


def counts_padding(node: ir.Node) -> bool:
    """Whether zeros around the input enter an average. TFLite's own padding never does."""
    return bool(attribute(node, "count_include_pad", 0)) and any(attribute(node, "pads", ()))


def pool(layer: QdqLayer) -> View:
    x, (rows, columns) = layer.view().image(), image_windows(layer.node)
    op = "MAX_POOL_2D" if layer.node.op_type == "MaxPool" else "AVERAGE_POOL_2D"
    options = strides(rows, columns) | {"filterHeight": rows.kernel, "filterWidth": columns.kernel}
    zeros = counts_padding(layer.node)
    if overhangs(rows, columns) and rows.is_same and columns.is_same and not zeros:
        return layer.from_image(apply(op, [x], layer.image_shape, x.quant, padding=SAME, **options))
    if op == "MAX_POOL_2D" or zeros or not overhangs(rows, columns):
        x = padded(x, borders(rows, columns), 0.0 if zeros else -inf)
        x = without_unsafe_pad(x, rows, columns, layer.capabilities)
        return layer.from_image(apply(op, [x], layer.image_shape, x.quant, padding=VALID, **options))
    # Only SAME padding is left out of an average, so every window is computed, and the wanted ones are picked.
    assert rows.within_same and columns.within_same
    everywhere = apply(op, [x], x.shape, x.quant, padding=SAME, **options | {"strideH": 1, "strideW": 1})
    return layer.from_image(sliced(everywhere, {1: rows.within_same, 2: columns.within_same}))


def reduction(layer: QdqLayer) -> View:
    view, kind = layer.view(), layer.node.op_type
    axes = list(range(2, len(view.shape))) if kind in GLOBAL_POOLS else reduced_axes(layer.node)
    if not axes:
        return view
    x, places = view.tensor, sorted(map(view.place, axes))
    if kind in EXTREMES:
        result = _reduced(EXTREMES[kind], x, places, x.quant)
    elif kind != "ReduceSum" and _has_mean(layer, x, places):
        result = _reduced("MEAN", x, places, layer.quant)
    else:
        if places != list(range(places[0], places[-1] + 1)):
            view = view.with_last(*axes)
            x, places = view.tensor, sorted(map(view.place, axes))
        result = reshaped(_sum_of_adjacent(layer, x, places), _kept_shape(x, places))
    return view.holding(result).reshaped(layer.shape)


def _kept_shape(x: Tensor, places: list[int]) -> list[int]:
    return [1 if place in places else size for place, size in enumerate(x.shape)]


def _reduced(op: str, x: Tensor, places: list[int], quant: QuantParams | None) -> Tensor:
    return apply(op, [x, integers(places)], _kept_shape(x, places), quant, keepDims=True)


def _has_mean(layer: QdqLayer, x: Tensor, places: list[int]) -> bool:
    """Whether the runtime's MEAN is right for these axes of the tensor."""
    one_image = len(x.shape) == 4 and x.shape[0] == 1
    spatial = one_image and all(place in (1, 2) and x.shape[place] <= LONGEST_MEAN for place in places)
    has = layer.capabilities.has
    return has(Capability.RESCALING_MEAN) and (spatial or has(Capability.MEAN_OF_ANY_AXES))


def _sum_of_adjacent(layer: QdqLayer, x: Tensor, places: list[int]) -> Tensor:
    """A product with a constant row, unless a MEAN can do it.

    SUM is never written: the int8 kernel of release 2.11 and earlier gives wrong results.
    """
    outer, inner = prod(x.shape[: places[0]]), prod(x.shape[places[-1] + 1 :])
    count, is_mean = prod(x.shape) // (outer * inner), layer.node.op_type != "ReduceSum"
    image = reshaped(x, (1, outer, count, inner))
    if is_mean and _has_mean(layer, image, [2]):
        return _reduced("MEAN", image, [2], layer.quant)
    row = filled((outer, 1, count), 1 / count if is_mean else 1.0)
    operands = [widened(row) if layer.wide else row, reshaped(x, (outer, count, inner))]
    return apply("BATCH_MATMUL", operands, (outer, 1, inner), layer.quant)


def position(layer: QdqLayer) -> View:
    view, axis, op = layer.view(), layer.attribute("axis", 0), POSITIONS[layer.node.op_type]
    if not layer.capabilities.has(Capability.ARG_MIN):
        view = view.with_last(axis)
        if op == "ARG_MIN":
            x = view.tensor
            assert x.quant
            negative = apply("MUL", [x, filled((1,) * len(x.shape), -1.0)], x.shape, mirrored(x.quant))
            view, op = view.holding(negative), "ARG_MAX"
    place, sizes = view.place(axis), view.tensor.shape
    inputs = (view.tensor, integers(np.array([place])))
    found = Tensor(sizes[:place] + sizes[place + 1 :], None, "int32", op, inputs)
    found.options["outputType"] = INT32_CODE
    return view.holding(reshaped(found, with_axis_size(sizes, place, 1))).reshaped(layer.shape)
