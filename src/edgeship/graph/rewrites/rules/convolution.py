"""A convolution of any kernel, stride, dilation and padding, in terms of plainer ones."""

from dataclasses import replace
from itertools import product
from math import ceil, prod

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.edit import attributes_of
from edgeship.graph.ir.nodes import attribute, constant, operand, shape
from edgeship.graph.ir.operators import CONVOLUTIONS, POOLS
from edgeship.graph.ir.windows import Window, windows
from edgeship.graph.rewrites.engine.draft import Draft
from edgeship.graph.rewrites.engine.rule import Result, rule

LARGEST_TILE = 7
MOST_TILES = 36


def planar_weights(node: ir.Node) -> np.ndarray | None:
    """The constant kernel of a 2-D convolution, or None for any other."""
    return constant(node.inputs[1]) if len(shape(node.inputs[0])) == 4 else None


def conv_with_window(d: Draft, x: ir.Value, axes: list[Window], weights: np.ndarray | None = None) -> ir.Value:
    """The node's convolution, with another window."""
    node = d.node
    filters = node.inputs[1] if weights is None else weights
    return d.slide("Conv", x, axes, filters, operand(node, 2), group=attribute(node, "group", 1))


def padded(d: Draft, axes: list[Window]) -> tuple[ir.Value, list[Window]]:
    """Exactly the pixels that the windows read, and the windows over them."""
    x = d.pad(d.x, {axis: (w.before, w.overhang) for axis, w in enumerate(axes, 2)})
    return x, [replace(w, size=size, before=0) for w, size in zip(axes, shape(x)[2:])]


@rule(*CONVOLUTIONS, *POOLS)
def line_as_plane(d: Draft, node: ir.Node) -> Result:
    """A 1-D layer becomes a 2-D one of height 1."""
    if len(shape(d.x)) != 3 or "output_shape" in node.attributes:
        return None
    attributes = attributes_of(node)
    for name, neutral in (("kernel_shape", 1), ("strides", 1), ("dilations", 1), ("output_padding", 0)):
        if name in attributes:
            attributes[name] = [neutral, *attributes[name]]
    attributes["pads"] = [0, attributes["pads"][0], 0, attributes["pads"][1]]
    inputs: list[ir.Value | np.ndarray | None] = [d.reshape(d.x, [*shape(d.x)[:2], 1, shape(d.x)[2]]), *node.inputs[1:]]
    if len(inputs) > 1:
        if (weights := constant(node.inputs[1])) is None:
            return None
        inputs[1] = weights[:, :, None]
    return d.finish(d.op(node.op_type, *inputs, **attributes))


@rule("Conv")
def volume_as_planes(d: Draft, node: ir.Node) -> Result:
    """A 3-D Conv becomes a 2-D one, with the kernel's depth in the channels and the output's depth as the batch."""
    dims, weights = shape(d.x), constant(node.inputs[1])
    if len(dims) != 5 or dims[0] > 1 or weights is None or attribute(node, "group", 1) > 1:
        return None
    depth, *axes = windows(node)
    x = d.pad(d.around(d.x, [2]), {2: (depth.before, depth.overhang)})
    x = d.concat(list(d.taps(x, 2, depth)), 1)
    x = d.reshape(d.transpose(x, [0, 2, 1, 3]), [depth.out, shape(x)[1], *dims[3:]])
    y = conv_with_window(d, x, axes, weights.swapaxes(1, 2).reshape(len(weights), -1, *weights.shape[3:]))
    return d.finish(d.transpose(d.reshape(y, [1, depth.out, len(weights), prod(shape(y)[2:])]), [0, 2, 1, 3]))


def with_larger_kernel(d: Draft, node: ir.Node, sizes: list[int]) -> Result:
    """The node's convolution, with zeros that bring its kernel to these sizes."""
    axes, weights = windows(node), planar_weights(node)
    if weights is None or sizes == [w.kernel for w in axes]:
        return None
    # The zeros go where they bring the padding closest to a centred kernel's.
    leads = [min(max(size // 2 - w.before // w.dilation, 0), size - w.kernel) for w, size in zip(axes, sizes)]
    zeros = [(lead, size - w.kernel - lead) for w, size, lead in zip(axes, sizes, leads)]
    axes = [replace(w, kernel=size, before=w.before + lead * w.dilation) for w, size, lead in zip(axes, sizes, leads)]
    return conv_with_window(d, d.x, axes, np.pad(weights, [(0, 0), (0, 0), *zeros]))


@rule("Conv", cost="new over old kernel area: 1.56x for 4x4")
def conv_odd_kernel(d: Draft, node: ir.Node) -> Result:
    """An even side of the kernel gains a row or column of zeros."""
    return with_larger_kernel(d, node, [w.kernel | 1 for w in windows(node)])


@rule("Conv", cost="new over old kernel area")
def conv_square_kernel(d: Draft, node: ir.Node) -> Result:
    """Zeros make the kernel an odd square of at least 3x3."""
    axes = windows(node)
    return with_larger_kernel(d, node, [max(3, *(w.kernel | 1 for w in axes))] * len(axes))


@rule("Conv", cost="dilated over plain kernel area")
def conv_without_dilation(d: Draft, node: ir.Node) -> Result:
    """The gaps of a dilated kernel become zeros."""
    axes, weights = windows(node), planar_weights(node)
    if weights is None or all(w.dilation == 1 for w in axes):
        return None
    return conv_with_window(d, d.x, [replace(w, kernel=w.reach, dilation=1) for w in axes], undilated(weights, axes))


def undilated(weights: np.ndarray, axes: list[Window]) -> np.ndarray:
    """The kernel with zeros in the gaps that its dilation leaves."""
    dense = np.zeros((*weights.shape[:2], *(w.reach for w in axes)), weights.dtype)
    dense[:, :, :: axes[0].dilation, :: axes[1].dilation] = weights
    return dense


@rule("Conv")
def conv_after_pad(d: Draft, node: ir.Node) -> Result:
    """The padding becomes a Pad layer."""
    axes = windows(node)
    return conv_with_window(d, *padded(d, axes)) if any(w.before or w.after for w in axes) else None


def subsampled(d: Draft, node: ir.Node, stride: int) -> Result:
    """The node's convolution at a smaller stride, and a Slice that takes the wanted positions."""
    axes = windows(node)
    if any(w.stride % stride for w in axes) or all(w.stride == stride for w in axes):
        return None
    steps = [w.stride // stride for w in axes]
    dense = [
        replace(w, stride=stride, out=min(w.out * step, (w.size + w.before + w.after - w.reach) // stride + 1))
        for w, step in zip(axes, steps)
    ]
    kept = [range(0, w.out, step) for w, step in zip(dense, steps)]
    return d.select(conv_with_window(d, d.x, dense), dict(enumerate(kept, 2)))


@rule("Conv", cost="times the product of the strides")
def conv_at_stride_one(d: Draft, node: ir.Node) -> Result:
    """It runs at stride 1, and its result is subsampled."""
    return subsampled(d, node, 1)


@rule("Conv", cost="times a quarter of the product of the strides")
def conv_at_stride_two(d: Draft, node: ir.Node) -> Result:
    """It runs at stride 2, and its result is subsampled."""
    return subsampled(d, node, 2)


@rule("Conv")
def conv_after_subsampling(d: Draft, node: ir.Node) -> Result:
    """A strided 1x1 kernel runs on the pixels that it reads."""
    axes = windows(node)
    if any(w.kernel > 1 or w.before or w.after for w in axes) or all(w.stride == 1 for w in axes):
        return None
    x = d.select(d.x, {axis: range(0, w.size, w.stride) for axis, w in enumerate(axes, 2)})
    return conv_with_window(d, x, [replace(w, size=w.out, stride=1) for w in axes])


@rule("Conv", cost="the kernel rounds up to a multiple of the stride: 1.19x for 11x11 at stride 4")
def conv_after_space_to_depth(d: Draft, node: ir.Node) -> Result:
    """Blocks of stride x stride pixels become channels, so that a smaller kernel runs at stride 1."""
    axes, weights = windows(node), planar_weights(node)
    block = axes[0].stride
    if weights is None or block == 1 or attribute(node, "group", 1) > 1:
        return None
    if any(w.stride != block or w.dilation > 1 for w in axes):
        return None
    rows, columns = (ceil(w.kernel / block) for w in axes)
    x, _ = padded(d, [replace(w, kernel=size * block) for w, size in zip(axes, (rows, columns))])
    weights = np.pad(weights, [(0, 0), (0, 0), *((0, -w.kernel % block) for w in axes)])
    weights = weights.reshape(len(weights), -1, rows, block, columns, block).transpose(0, 3, 5, 1, 2, 4)
    x = d.op("SpaceToDepth", x, blocksize=block)
    return d.conv(x, weights.reshape(len(weights), -1, rows, columns), operand(node, 2))


@rule("Conv", cost="the kernel rounds up to whole tiles: 1.23x for 9x9")
def conv_in_tiles(d: Draft, node: ir.Node) -> Result:
    """A kernel above 7x7 is cut into tiles, whose results are added."""
    axes, weights = windows(node), planar_weights(node)
    if weights is None or all(w.kernel <= LARGEST_TILE for w in axes):
        return None
    counts = [ceil(w.kernel / LARGEST_TILE) for w in axes]
    if prod(counts) > MOST_TILES:
        return None
    sides = [ceil(w.kernel / count) | 1 for w, count in zip(axes, counts)]
    weights = np.pad(weights, [(0, 0), (0, 0), *((0, -w.kernel % side) for w, side in zip(axes, sides))])
    x, axes = padded(d, [replace(w, kernel=size) for w, size in zip(axes, weights.shape[2:])])
    tile = [replace(w, kernel=side, size=w.size - (w.kernel - side) * w.dilation) for w, side in zip(axes, sides)]
    parts: list[ir.Value] = []
    for top, left in product(*(range(0, w.kernel, side) for w, side in zip(axes, sides))):
        starts = [top * axes[0].dilation, left * axes[1].dilation]
        view = d.select(x, {axis: range(start, start + w.size) for axis, (w, start) in enumerate(zip(tile, starts), 2)})
        piece = weights[:, :, top : top + sides[0], left : left + sides[1]]
        bias = None if parts else operand(node, 2)
        parts.append(d.slide("Conv", view, tile, piece, bias, group=attribute(node, "group", 1)))
    return d.chain("Add", parts)
