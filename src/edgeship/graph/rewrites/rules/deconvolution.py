"""A transposed convolution of any stride, as an ordinary one that computes every phase of the output as a channel.

Output pixel `q * stride + phase` is the sum over offsets j of `x[q + j] * w[phase + padding - j * stride]`.
"""

from math import ceil

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.nodes import attribute, constant, is_computed, operand, shape
from edgeship.graph.ir.windows import Window, windows
from edgeship.graph.rewrites.engine.draft import Draft
from edgeship.graph.rewrites.engine.rule import Result, rule
from edgeship.graph.rewrites.rules.convolution import planar_weights, undilated


def phase_taps(w: Window) -> tuple[int, np.ndarray]:
    """The first offset, and the kernel's index for each phase and offset; `reach` where there is none."""
    offsets = np.arange(ceil((w.before - w.reach + 1) / w.stride), (w.stride - 1 + w.before) // w.stride + 1)
    index = np.arange(w.stride)[:, None] + w.before - offsets * w.stride
    return int(offsets[0]), np.where((index >= 0) & (index < w.reach), index, w.reach)


@rule(
    "ConvTranspose", cost="each phase's kernel grows to a common size: 2.25x for 8x8 at stride 4, 1x if they are equal"
)
def deconv_as_subpixel_conv(d: Draft, node: ir.Node) -> Result:
    """A stride-1 Conv computes each phase of the output as a channel, and DepthToSpace interleaves them."""
    axes, weights, bias = windows(node), planar_weights(node), constant(operand(node, 2))
    if weights is None or "output_shape" in node.attributes or is_computed(node, 2):
        return None
    group, channels = attribute(node, "group", 1), shape(node.outputs[0])[1]
    (top, rows), (left, columns) = map(phase_taps, axes)
    # One more row and column, of zeros, for the phases and offsets that have no tap.
    weights = np.pad(undilated(weights, axes), [(0, 0), (0, 0), (0, 1), (0, 1)])
    # From [input, output in its group, y, x] to a Conv's [output, input in its group, y, x].
    weights = weights.reshape(group, -1, *weights.shape[1:]).swapaxes(1, 2).reshape(channels, -1, *weights.shape[2:])
    # Then to [output, row phase, column phase, input, row offset, column offset].
    weights = weights[:, :, rows[:, None, :, None], columns[None, :, None, :]].transpose(0, 2, 3, 1, 4, 5)
    square = len(rows) == len(columns)
    phases_first = square and group == 1  # the layout that every runtime's DepthToSpace has; groups need the other
    if bias is not None:
        bias = np.tile(bias, len(rows) * len(columns)) if phases_first else np.repeat(bias, len(rows) * len(columns))
    weights = (np.moveaxis(weights, 0, 2) if phases_first else weights).reshape(-1, *weights.shape[3:])

    phases = [
        Window(w.size, ceil(w.out / w.stride) + max(first, 0), kernel, 1, 1, max(-first, 0), 0)
        for w, first, kernel in zip(axes, (top, left), weights.shape[2:])
    ]
    y = d.slide("Conv", d.x, phases, weights, bias, group=group)
    batch, _, height, width = shape(y)
    if not square:
        y = d.transpose(d.reshape(y, [batch * channels, len(rows), len(columns), height, width]), [0, 3, 1, 4, 2])
        y = d.reshape(y, [batch, channels, height * len(rows), width * len(columns)])
    elif len(rows) > 1:
        y = d.op("DepthToSpace", y, blocksize=len(rows), mode="DCR" if phases_first else "CRD")
    starts = [max(first, 0) * w.stride for w, first in zip(axes, (top, left))]
    return d.select(y, {axis: range(start, start + w.out) for axis, (w, start) in enumerate(zip(axes, starts), 2)})
