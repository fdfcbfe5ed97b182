"""A picture's pixels gathered into channels by strided Slices and a Concat, as one Conv.

Taken one at a time, those Slices would become long chains of layers with rows of one element.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgeship.graph.analysis.macs import macs
from edgeship.graph.ir.edit import Builder
from edgeship.graph.ir.nodes import attribute, shape, slice_ranges
from edgeship.graph.partition.constraints import Profile
from edgeship.results.model import AppliedRewrite

MOST_CHANNELS = 16  # the Conv's work grows with the square of their number


@dataclass(frozen=True)
class Focus:
    source: ir.Value
    step: int  # the side of a block
    phases: list[tuple[int, int]]  # for each part, its row and column in the block
    slices: list[ir.Node]


def fuse_focus(graph: ir.Graph, profile: Profile, keep: Collection[str]) -> list[AppliedRewrite]:
    """Replaces each such Concat whose Slices the target refuses, if it accepts the Conv."""
    joins = [node for node in graph if node.op_type == "Concat"]
    return [done for node in joins if (done := _fuse(node, profile, keep))]


def focus_of(concat: ir.Node) -> Focus | None:
    """None unless each part is all the channels of one picture, at one place in each block of its pixels."""
    if len(shape(concat.outputs[0])) != 4 or attribute(concat, "axis") != 1:
        return None
    slices: list[ir.Node] = []
    parts = [_selection(value, slices) for value in concat.inputs if value]
    source, (_, _, first_rows, _) = parts[0]
    batch, channels, height, width = shape(source)
    step = first_rows.step
    if step < 2 or height % step or width % step:
        return None
    phases = [(kept[2].start % step, kept[3].start % step) for _, kept in parts]
    for (origin, kept), (row, column) in zip(parts, phases):
        one_phase = [range(batch), range(channels), range(row, height, step), range(column, width, step)]
        if origin is not source or kept != one_phase:
            return None
    return Focus(source, step, phases, slices)


def _fuse(concat: ir.Node, profile: Profile, keep: Collection[str]) -> AppliedRewrite | None:
    focus = focus_of(concat)
    if focus is None or not any(map(profile.refusal, focus.slices)):
        return None
    source, step, channels = focus.source, focus.step, shape(focus.source)[1]
    if channels > MOST_CHANNELS or any(node.name in keep or node.op_type in keep for node in (concat, *focus.slices)):
        return None
    weights = np.zeros((len(focus.phases), channels, channels, step, step), np.float32)
    for index, (row, column) in enumerate(focus.phases):
        weights[index, :, :, row, column] = np.eye(channels)
    build = Builder(concat)
    result = build.op("Conv", source, weights.reshape(-1, channels, step, step), strides=[step, step])
    [conv], name = build.nodes, str(concat.name)
    if profile.refusal(conv):
        build.discard()
        return None
    build.replace(result)
    return AppliedRewrite(
        node=name, op="Concat", rule="focus_as_conv", made=[name], macs_before=0, macs_after=macs(conv)
    )


def _selection(value: ir.Value, slices: list[ir.Node]) -> tuple[ir.Value, list[range]]:
    """The tensor that a chain of Slices starts from, and the indices that it keeps. Adds the chain to `slices`."""
    node = value.producer()
    cuts = slice_ranges(node) if node and node.op_type == "Slice" else {}
    if node is None or node.inputs[0] is None or not cuts or any(cut.step < 0 for cut in cuts.values()):
        return value, list(map(range, shape(value)))
    slices.append(node)
    source, kept = _selection(node.inputs[0], slices)
    for axis, cut in cuts.items():
        kept[axis] = kept[axis][cut.start : cut.stop : cut.step]
    return source, kept
