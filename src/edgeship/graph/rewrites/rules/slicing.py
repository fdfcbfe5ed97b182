"""Taking parts of a tensor, and padding it."""

from itertools import accumulate

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.nodes import attribute, constant, has_constant_parameters, operand, shape, slice_ranges
from edgeship.graph.rewrites.engine.draft import Draft, runs
from edgeship.graph.rewrites.engine.rule import Result, rule

MOST_RUNS = 32  # beyond this, a Slice for each run costs more than it gains
WIDEST_SLICED_BORDER = 4  # a mirrored border takes a Slice for each position
LARGEST_SELECTION = 1 << 22  # elements of a selection matrix


@rule("Slice")
def slice_by_axis(d: Draft, node: ir.Node) -> Result:
    """It becomes one Slice an axis, and a Gather for an axis that runs backwards."""
    cuts, x = slice_ranges(node), d.x
    if len(cuts) < 2 and all(kept.step > 0 for kept in cuts.values()):
        return None
    for axis, kept in cuts.items():
        x = d.select(x, {axis: kept}) if kept.step > 0 else d.op("Gather", x, list(kept), axis=axis)
    return x


@rule("Slice")
def slice_as_pool(d: Draft, node: ir.Node) -> Result:
    """Steps along height and width become strides of 1x1 MaxPools."""
    cuts, dims = slice_ranges(node), shape(d.x)
    if len(dims) != 4 or any(kept.step < 0 or (axis < 2 and kept.step > 1) for axis, kept in cuts.items()):
        return None
    steps = [cuts[axis].step if axis in cuts else 1 for axis in (2, 3)]
    if steps == [1, 1]:
        return None
    x = d.select(d.x, {axis: range(kept.start, kept.stop) for axis, kept in cuts.items()})
    for strides in ((2, 2), (2, 1), (1, 2), (3, 1), (1, 3)):
        while not any(step % stride for step, stride in zip(steps, strides)):
            x = d.op("MaxPool", x, kernel_shape=[1, 1], strides=strides)
            steps = [step // stride for step, stride in zip(steps, strides)]
    return x if steps == [1, 1] else None


@rule("Slice")
def slice_of_blocks(d: Draft, node: ir.Node) -> Result:
    """A step along any axis becomes a Reshape into blocks, of which a Slice takes the first element."""
    cuts = slice_ranges(node)
    if len(cuts) != 1:
        return None
    [(axis, kept)] = cuts.items()
    if kept.step <= 1:
        return None
    size, length = shape(d.x)[axis], len(kept) * kept.step
    start = max(min(kept.start, size - length), 0)  # whole blocks, with as little padding as may be
    x = d.pad(d.around(d.x, [axis]), {2: (-start, start + length - size)})
    _, before, _, after = shape(x)
    x = d.reshape(x, [1, before * len(kept), kept.step, after])
    return d.finish(d.slice(x, 2, kept.start - start, kept.start - start + 1))


@rule("Split")
def split_as_slices(d: Draft, node: ir.Node) -> Result:
    """Each output becomes a Slice."""
    axis = attribute(node, "axis", 0) % len(shape(d.x))
    ends = list(accumulate(shape(value)[axis] for value in node.outputs))
    return [d.slice(d.x, axis, start, stop) for start, stop in zip([0, *ends], ends)]


def gathered(node: ir.Node) -> tuple[int, list[int]]:
    """The axis and the constant indices, if they are that."""
    dims, indices = shape(node.inputs[0]), constant(node.inputs[1])
    axis = attribute(node, "axis", 0) % len(dims)
    return axis, [] if indices is None else (indices.ravel() % dims[axis]).tolist()


@rule("Gather")
def gather_as_slices(d: Draft, node: ir.Node) -> Result:
    """Each run of constant indices becomes a Slice."""
    axis, indices = gathered(node)
    return d.finish(d.take(d.x, axis, indices)) if indices and len(runs(indices)) <= MOST_RUNS else None


@rule("Gather", cost="the axis's length an output element", last_resort=True)
def gather_as_product(d: Draft, node: ir.Node) -> Result:
    """Constant indices become a MatMul with a matrix of zeros and ones."""
    axis, indices = gathered(node)
    size = shape(d.x)[axis]
    if not 0 < size * len(indices) <= LARGEST_SELECTION:
        return None
    return d.finish(mix_along(d, d.x, axis, np.equal.outer(indices, range(size)).astype(np.float32)))


def mix_along(d: Draft, x: ir.Value, axis: int, matrix: np.ndarray) -> ir.Value:
    """Each row of `matrix` says how to make one position of the axis from the old ones."""
    dims = shape(x)
    y = d.op("MatMul", d.transpose(d.around(x, [axis]), [0, 1, 3, 2]), matrix.T)
    return d.reshape(d.transpose(y, [0, 1, 3, 2]), [*dims[:axis], len(matrix), *dims[axis + 1 :]])


@rule("Pad")
def pad_as_concat(d: Draft, node: ir.Node) -> Result:
    """The border is joined on: Slices of the input, a Gather if it is wide, or a constant."""
    if not has_constant_parameters(node):
        return None
    amounts, fill, axes = (constant(operand(node, index)) for index in (1, 2, 3))
    assert amounts is not None
    x, mode, rank = d.x, attribute(node, "mode", "constant"), len(shape(d.x))
    for axis, before, after in zip(range(rank) if axes is None else axes % rank, *amounts.reshape(2, -1).tolist()):
        if shape(x)[axis] + min(before, 0) + min(after, 0) <= 0:
            return None
        x = d.pad(x, {axis: (min(before, 0), min(after, 0))})
        dims, widths = shape(x), (max(before, 0), max(after, 0))
        if mode != "constant":
            sources = np.pad(np.arange(dims[axis]), widths, mode)
            if max(widths) <= WIDEST_SLICED_BORDER or mode == "wrap":
                x = d.take(x, axis, sources.tolist())
            else:
                head, _, tail = np.split(sources, [widths[0], widths[0] + dims[axis]])
                x = d.concat([*_border(d, x, axis, head), x, *_border(d, x, axis, tail)], axis)
            continue
        value = 0.0 if fill is None else fill.item()
        first, last = (np.full((*dims[:axis], width, *dims[axis + 1 :]), value) for width in widths)
        x = d.concat([part for part in (first, x, last) if isinstance(part, ir.Value) or part.size], axis)
    return x


def _border(d: Draft, x: ir.Value, axis: int, sources: np.ndarray) -> list[ir.Value]:
    """These positions of an axis, gathered from the smallest Slice that holds them. Empty if there are none."""
    if not sources.size:
        return []
    edge = d.slice(x, axis, sources.min(), sources.max() + 1)
    return [d.op("Gather", edge, sources - sources.min(), axis=axis)]
