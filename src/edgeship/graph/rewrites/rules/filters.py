"""The convolutions of audio, video and trackers: with long, grouped 3-D or computed kernels."""

from dataclasses import replace
from math import ceil, prod, sqrt

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.nodes import attribute, constant, is_computed, is_weight, operand, reads, shape
from edgeship.graph.ir.windows import Window, windows
from edgeship.graph.rewrites.engine.draft import Draft
from edgeship.graph.rewrites.engine.rule import Result, rule
from edgeship.graph.rewrites.rules.convolution import LARGEST_TILE, conv_with_window, padded

LARGEST_KERNEL = 1 << 24  # weights that a rewrite may make
MOST_TAPS = 16  # along one axis, where each tap costs a layer
MOST_COLUMNS = 3  # of a kernel, where each costs a copy of the input
ONE_ROW = Window(size=1, out=1, kernel=1, stride=1, dilation=1, before=0, after=0)


def rows_and_signal(node: ir.Node) -> tuple[Window, Window] | None:
    """The window along a signal, or along the width of a plane, and before it the window across that."""
    axes = windows(node)
    long = [w for w in axes if w.size > 1 or w.kernel > 1 or w.out > 1 or w.before]
    if len(long) == 1:
        return ONE_ROW, long[0]
    return (axes[0], axes[1]) if len(axes) == 2 and is_longer(axes[1], axes[0]) else None


def is_longer(first: Window, second: Window) -> bool:
    return (first.stride, first.reach) > (second.stride, second.reach)


def in_blocks(d: Draft, node: ir.Node, taps: int) -> Result:
    """The convolution along a signal, as one of `taps` taps at stride 1, over blocks of samples that are channels.

    A block holds a whole number of strides, and each of those is one phase of the output, with channels of its own.
    """
    weights, bias, axes = constant(node.inputs[1]), constant(operand(node, 2)), rows_and_signal(node)
    if weights is None or axes is None or attribute(node, "group", 1) > 1:
        return None
    (rows, w), (batch, channels), filters = axes, shape(d.x)[:2], len(weights)
    if (taps == 1 and w.reach > w.stride) or is_computed(node, 2):
        return None
    phases = max(ceil((w.reach - w.stride) / (max(taps - 1, 1) * w.stride)), 1)
    block, count = phases * w.stride, ceil(w.out / phases)
    if block == 1 or filters * phases * channels * block * rows.kernel * taps > LARGEST_KERNEL:
        return None
    blocks = count + taps - 1
    x = d.reshape(d.x, [batch, channels, rows.size, w.size])
    x = d.pad(x, {3: (w.before, blocks * block - w.before - w.size)})
    if channels == 1:
        x = d.transpose(d.reshape(x, [batch, rows.size, blocks, block]), [0, 3, 1, 2])
    else:
        x = d.transpose(d.reshape(x, [batch, channels, rows.size * blocks, block]), [0, 1, 3, 2])
        x = d.reshape(x, [batch, channels * block, rows.size, blocks])
    over_blocks = Window(size=blocks, out=count, kernel=taps, stride=1, dilation=1, before=0, after=0)
    kernel = blocked_kernel(weights.reshape(filters, channels, rows.kernel, w.kernel), w, phases, taps)
    y = d.slide("Conv", x, [rows, over_blocks], kernel, None if bias is None else bias.repeat(phases))
    if filters == 1:
        y = d.transpose(y, [0, 2, 3, 1])
    else:
        y = d.transpose(d.reshape(y, [batch, filters, phases, rows.out * count]), [0, 1, 3, 2])
    return d.finish(d.slice(d.reshape(y, [batch, filters, rows.out, count * phases]), 3, 0, w.out))


def blocked_kernel(weights: np.ndarray, w: Window, phases: int, taps: int) -> np.ndarray:
    """A copy of each filter for each phase, moved on by a stride, with the samples of a block as its channels."""
    (filters, channels, height, _), block = weights.shape, phases * w.stride
    kernel = np.zeros((filters, phases, channels, height, taps * block), np.float32)
    for phase in range(phases):
        start = phase * w.stride
        kernel[:, phase, :, :, start : start + w.reach : w.dilation] = weights
    kernel = kernel.reshape(filters * phases, channels, height, taps, block).transpose(0, 1, 4, 2, 3)
    return kernel.reshape(filters * phases, channels * block, height, taps)


@rule("Conv", cost="the kernel rounds up to the stride")
def conv_over_frames(d: Draft, node: ir.Node) -> Result:
    """Along one axis, windows that do not overlap become the channels of a 1x1 Conv."""
    return in_blocks(d, node, 1)


@rule("Conv", cost="about 1.5x, and a copy of the weights for each stride in a block")
def conv_over_blocks(d: Draft, node: ir.Node) -> Result:
    """Along one axis, a long kernel at any stride becomes three taps over blocks of samples."""
    return in_blocks(d, node, 3)


@rule("Conv", cost="the kernel rounds up to the stride")
def conv_over_pairs(d: Draft, node: ir.Node) -> Result:
    """Along one axis, a kernel that spans two strides becomes two taps over blocks of samples."""
    axes = rows_and_signal(node)
    return in_blocks(d, node, 2) if axes and axes[1].stride < axes[1].reach <= 2 * axes[1].stride else None


@rule("Conv", cost="the kernel rounds up to the stride")
def conv_over_strides(d: Draft, node: ir.Node) -> Result:
    """Along one axis, a kernel that spans many strides gets one tap for each, over blocks of samples."""
    axes = rows_and_signal(node)
    return in_blocks(d, node, taps) if axes and (taps := ceil(axes[1].reach / axes[1].stride)) > 3 else None


@rule("Conv", cost="the kernel rounds up to whole pieces: 1.09x for 64 taps")
def conv_over_shifts(d: Draft, node: ir.Node) -> Result:
    """A kernel above 7 along one axis is cut into pieces, which are the channels for shifted copies of the input."""
    weights, axes = constant(node.inputs[1]), windows(node)
    long = [axis for axis, w in enumerate(axes, 2) if w.kernel > LARGEST_TILE]
    if weights is None or len(long) != 1 or attribute(node, "group", 1) > 1:
        return None
    [axis] = long
    w = axes[axis - 2]
    rounds, side = _pieces(w.kernel)
    w = replace(w, kernel=prod(rounds) * side)
    weights = np.pad(weights, [(0, w.kernel - n if at == axis else 0) for at, n in enumerate(weights.shape)])
    x = d.pad(d.x, {axis: (w.before, w.overhang)})
    for pieces in rounds:
        w = replace(w, kernel=w.kernel // pieces, before=0)
        w = replace(w, size=(w.out - 1) * w.stride + w.reach)
        starts = [piece * w.kernel * w.dilation for piece in range(pieces)]
        x = d.concat([d.slice(x, axis, start, start + w.size) for start in starts], 1)
        weights = np.concatenate(np.split(weights, pieces, axis), 1)
    axes[axis - 2] = w
    return conv_with_window(d, x, axes, weights)


def _pieces(taps: int) -> tuple[list[int], int]:
    """Into how many pieces each round cuts a kernel, and the odd length of the last. Two rounds need fewer Slices."""
    count = ceil(taps / LARGEST_TILE)
    first = ceil(sqrt(count))
    rounds = [count] if count <= MOST_TAPS else [first, ceil(count / first)]
    return rounds, ceil(taps / prod(rounds)) | 1


@rule("Conv")
def columns_as_channels(d: Draft, node: ir.Node) -> Result:
    """A tall kernel of two or three columns becomes one column, over shifted copies of the input."""
    weights, axes = constant(node.inputs[1]), windows(node)
    if weights is None or len(axes) != 2 or attribute(node, "group", 1) > 1:
        return None
    rows, w = axes
    if not 1 < w.kernel <= MOST_COLUMNS < rows.kernel or w.stride > 1:
        return None
    x = d.pad(d.x, {3: (w.before, w.overhang)})
    x = d.concat(list(d.taps(x, 3, w)), 1)
    column = weights.transpose(0, 3, 1, 2).reshape(len(weights), -1, rows.kernel, 1)
    return d.slide("Conv", x, [rows, replace(ONE_ROW, size=w.out, out=w.out)], column, operand(node, 2))


@rule("Conv")
def conv_on_its_side(d: Draft, node: ir.Node) -> Result:
    """A kernel that is longer, or strides further, down than across runs between Transposes."""
    weights, axes = constant(node.inputs[1]), windows(node)
    if weights is None or len(axes) != 2 or attribute(node, "group", 1) > 1 or not is_longer(*axes):
        return None
    y = d.slide("Conv", d.transpose(d.x, [0, 1, 3, 2]), axes[::-1], weights.swapaxes(2, 3), operand(node, 2))
    return d.transpose(y, [0, 1, 3, 2])


@rule("Conv")
def grouped_volume_as_planes(d: Draft, node: ir.Node) -> Result:
    """A grouped 3-D Conv becomes a sum of 2-D ones, one for each depth of the kernel."""
    dims, weights, groups = shape(d.x), constant(node.inputs[1]), attribute(node, "group", 1)
    if len(dims) != 5 or dims[0] > 1 or weights is None or groups == 1 or weights.shape[2] > MOST_TAPS:
        return None
    depth, *axes = windows(node)
    x = d.transpose(d.pad(d.around(d.x, [2]), {2: (depth.before, depth.overhang)}), [0, 2, 1, 3])
    parts = []
    for tap, met in enumerate(d.taps(x, 1, depth)):
        planes = d.reshape(met, [depth.out, dims[1], *dims[3:]])
        parts.append(d.slide("Conv", planes, axes, weights[:, :, tap], None if tap else operand(node, 2), group=groups))
    y = d.chain("Add", parts)
    return d.finish(d.transpose(d.reshape(y, [1, depth.out, len(weights), prod(shape(y)[2:])]), [0, 2, 1, 3]))


@rule("Conv")
def computed_kernel_as_matmul(d: Draft, node: ir.Node) -> Result:
    """With a kernel that is computed, Slices lay out the windows, and a MatMul applies it to them."""
    dims, kernel, axes = shape(d.x), reads(node)[1], windows(node)
    if is_weight(kernel) or len(dims) not in (3, 4) or dims[0] > 1 or any(w.kernel > MOST_TAPS for w in axes):
        return None
    x, _ = padded(d, axes)
    for axis, w in reversed(list(enumerate(axes, 2))):
        x = d.concat(list(d.taps(x, axis, w)), 1)
    taps, places = prod(w.kernel for w in axes), prod(w.out for w in axes)
    groups, filters = attribute(node, "group", 1), shape(kernel)[0]
    x = d.transpose(d.reshape(x, [1, taps, dims[1], places]), [0, 2, 1, 3])
    inner = dims[1] // groups * taps
    rows = d.reshape(kernel, [1, groups, filters // groups, inner])
    y = d.finish(d.op("MatMul", rows, d.reshape(x, [1, groups, inner, places])))
    if (bias := operand(node, 2)) is None:
        return y
    sizes, data = [filters, *[1] * len(axes)], constant(bias)
    return d.op("Add", y, d.reshape(bias, sizes) if data is None else data.reshape(sizes))
