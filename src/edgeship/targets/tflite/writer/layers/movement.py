"""Layers that move values without changing them."""

from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.nodes import attribute, shape, slice_ranges
from edgeship.graph.ir.operators import RESHAPES
from edgeship.graph.ir.qdq import QuantParams
from edgeship.targets.tflite.writer.capabilities import Capability
from edgeship.targets.tflite.writer.layers.elementwise import aligned
from edgeship.targets.tflite.writer.layout import View
from edgeship.targets.tflite.writer.qdq import QdqLayer, quant_after
from edgeship.targets.tflite.writer.tensors import (
    Tensor,
    apply,
    around_axis,
    edge_padded,
    integers,
    joined,
    literal,
    padded,
    repeated,
    requantised,
    reshaped,
    sliced,
    transposed,
    with_axis_size,
)

LOWERED_AS_RESHAPE = (*RESHAPES, "Identity", "Cast")


def reshape(layer: QdqLayer) -> View:
    """A Cast moves nothing either: the runner converts the model's inputs and outputs, and no other is accepted."""
    return layer.view().reshaped(layer.shape)


def transpose(layer: QdqLayer) -> View:
    return layer.view().transposed(layer.attribute("perm"))


def concat(layer: QdqLayer) -> View:
    views = aligned(layer)
    quant = quant_after(layer.node.outputs[0]) or _covering([view.tensor.quant for view in views])
    parts = [requantised(view.tensor, quant) for view in views]
    return views[0].holding(joined(parts, views[0].place(layer.attribute("axis"))))


def _covering(quants: list[QuantParams | None]) -> QuantParams | None:
    """The finest parameters whose range holds those of all the others."""
    if len(set(quants)) == 1:
        return quants[0]
    ends = np.array([quant.range for quant in quants if quant])
    if any(quant and quant.bits == 16 for quant in quants):
        return QuantParams(np.abs(ends).max() / 32767, 0, np.int16)
    scale = np.ptp(ends) / 255
    return QuantParams(scale, round(-128 - ends.min() / scale))


def cuts(node: ir.Node) -> list[dict[int, range]]:
    """For each output of a Slice or Split, the indices that it keeps of the axes that are cut."""
    if node.op_type == "Split":
        axis = attribute(node, "axis", 0)
        edges = accumulate((shape(output)[axis] for output in node.outputs), initial=0)
        return [{axis: range(start, end)} for start, end in pairwise(edges)]
    return [slice_ranges(node)]


def cut(layer: QdqLayer) -> list[View]:
    view = layer.view()
    places = [{view.place(axis): kept for axis, kept in ranges.items()} for ranges in cuts(layer.node)]
    form = sliced if layer.capabilities.has(Capability.STEPS_ON_ANY_AXIS) else _sliced_as_image
    return [view.holding(form(view.tensor, ranges)) for ranges in places]


def _sliced_as_image(x: Tensor, ranges: dict[int, range]) -> Tensor:
    """Each axis that has a step, and is not the height or the width of an image, is made the width of one."""
    spatial = (1, 2) if len(x.shape) == 4 else ()
    others = {axis: kept for axis, kept in ranges.items() if kept.step != 1 and axis not in spatial}
    x = sliced(x, {axis: kept for axis, kept in ranges.items() if axis not in others})
    for axis, kept in others.items():
        image = reshaped(x, (1, *around_axis(x.shape, axis)))
        x = reshaped(sliced(image, {2: kept}), with_axis_size(x.shape, axis, len(kept)))
    return x


def gather(layer: QdqLayer) -> View:
    view, axis, indices = layer.view(), layer.attribute("axis", 0), layer.constant(1)
    if indices is None:
        x = view.stored()
        return View.plain(apply("GATHER", [x, layer.view(1).stored()], layer.shape, x.quant, axis=axis))
    x, place, indices = view.tensor, view.place(axis), indices.ravel() % view.shape[axis]
    if len(indices) == 1:
        x = sliced(x, {place: range(indices[0], indices[0] + 1)})
    else:
        x = apply("GATHER", [x, integers(indices)], with_axis_size(x.shape, place, len(indices)), x.quant, axis=place)
    return view.holding(x).reshaped(layer.shape)


def pad(layer: QdqLayer) -> View:
    view, mode = layer.view(), layer.attribute("mode", "constant")
    rank = len(view.order)
    amounts = np.zeros((rank, 2), int)
    amounts[layer.constant(3, np.arange(rank))] = layer.constant(1).reshape(2, -1).T
    pads = [(before, after) for before, after in amounts[list(view.order)].tolist()]
    if mode == "edge":
        return view.holding(edge_padded(view.tensor, pads))
    if mode == "reflect":
        sizes = [layer.shape[axis] for axis in view.order]
        return view.holding(apply("MIRROR_PAD", [view.tensor, integers(pads)], sizes, view.tensor.quant))
    # Rescaled first, because the fill value may lie outside the input's range.
    x = requantised(view.tensor, quant_after(layer.node.outputs[0]))
    return view.holding(padded(x, pads, np.ravel(layer.constant(2, 0.0))[0]))


def repeat(layer: QdqLayer) -> View:
    """Lowers a Tile, and an Expand, which is a Tile of axes of size 1."""
    view = layer.view().with_rank(len(layer.shape))
    sizes = [layer.shape[axis] for axis in view.order]
    if not layer.capabilities.has(Capability.TILE):
        return view.holding(repeated(view.tensor, tuple(sizes)))
    times = integers(np.array(sizes) // view.tensor.shape)
    return view.holding(apply("TILE", [view.tensor, times], sizes, view.tensor.quant))


def space_to_depth(layer: QdqLayer) -> View:
    x, block = layer.view().image(), layer.attribute("blocksize")
    return layer.from_image(apply("SPACE_TO_DEPTH", [x], layer.image_shape, x.quant, blockSize=block))


def depth_to_space(layer: QdqLayer) -> View:
    x, block = layer.view().image(), layer.attribute("blocksize")
    if layer.attribute("mode", "DCR") == "CRD":
        x = _blocks_first(x, block * block)
    return layer.from_image(apply("DEPTH_TO_SPACE", [x], layer.image_shape, x.quant, blockSize=block))


def _blocks_first(x: Tensor, count: int) -> Tensor:
    """Reorders channels from ONNX's CRD mode to DCR. An ungrouped convolution can simply make them in that order."""
    if x.op == "CONV_2D" and x.inputs[0].shape[3] == x.inputs[1].shape[3]:
        order = np.arange(x.shape[3]).reshape(-1, count).T.ravel()
        return replace(x, inputs=(x.inputs[0], *(_reordered(part, order) for part in x.inputs[1:])), derived={})
    batch, height, width, channels = x.shape
    by_block = reshaped(x, (batch, height * width, channels // count, count))
    return reshaped(transposed(by_block, (0, 1, 3, 2)), x.shape)


def _reordered(x: Tensor, order: np.ndarray) -> Tensor:
    assert x.data is not None and x.scales is not None
    return literal(x.data[order], scales=x.scales[order] if x.scales.size > 1 else x.scales)
