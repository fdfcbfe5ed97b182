"""Pools and reductions."""

from collections.abc import Iterator

import onnx_ir as ir

from edgeship.graph.ir.nodes import attribute, shape
from edgeship.graph.ir.windows import windows
from edgeship.graph.partition.constraints import Constraint
from edgeship.targets.tidl.rules.convolution import not_planar
from edgeship.targets.tidl.rules.operators import axes_from_end, axis_from_end, setting
from edgeship.targets.tidl.rules.window import window
from edgeship.targets.tidl.socs import Soc
from edgeship.targets.violations import CUT

SUBSAMPLING = [(1, 1), (2, 2), (2, 1), (1, 2), (3, 1), (1, 3)]
LINES = [(1, 2), (2, 1), (1, 3), (3, 1)]
LARGEST_GLOBAL_PLANE = 1024


def unlisted(node: ir.Node) -> str | None:
    w = window(node)
    if w.dilated:
        listed = False
    elif w.kernel == (3, 3) and w.strides == (1, 1):
        listed = w.pads == (1, 1, 1, 1)
    elif w.kernel == (3, 3) and w.strides == (2, 2):
        listed = w.pads[0] == w.pads[1] and max(w.pads) <= 1
    elif w.kernel == (2, 2):
        listed = w.strides == (2, 2) and not any(w.pads[:2])
    elif w.kernel == (1, 1):
        listed = node.op_type == "MaxPool" and w.strides in SUBSAMPLING
    else:
        listed = node.op_type == "MaxPool" and w.kernel in LINES and w.strides == w.kernel and not any(w.pads)
    return None if listed else str(w)


def padded_average(node: ir.Node) -> str | None:
    """TI's kernel counts the padding above and to the left, and no other, which is neither of ONNX's modes."""
    return str(window(node)) if any(w.before or w.overhang > 0 for w in windows(node)) else None


def indices(node: ir.Node) -> str | None:
    return "the indices are an output" if len(node.outputs) > 1 else None


def large_plane(node: ir.Node) -> str | None:
    height, width = shape(node.inputs[0])[2:]
    return f"a {height}x{width} plane" if height * width > LARGEST_GLOBAL_PLANE else None


def not_over_height(node: ir.Node) -> str | None:
    axes = axes_from_end(node, 1)
    return None if axes == [-2] else f"axes {axes}"


def not_over_channels(node: ir.Node) -> str | None:
    return None if axis_from_end(node, 0) == -3 else f"axis {attribute(node, 'axis', 0)}"


def several_axes(node: ir.Node) -> str | None:
    axes = axes_from_end(node, 1)
    return None if len(axes) == 1 else f"axes {axes}"


def rules(soc: Soc, release: str) -> Iterator[Constraint]:
    pools = ("AveragePool", "MaxPool")
    yield Constraint((*pools, "GlobalAveragePool"), "The input has four axes", not_planar, "Use 2-D pools.")
    yield Constraint(
        pools,
        "The window is 2x2 at stride 2; 3x3 at stride 2, or at stride 1 with padding 1; or, for a maximum, 1xN or Nx1 "
        "(N is 2 or 3) with that stride, or 1x1 at stride 1x1, 2x2, 1xN or Nx1. No dilation",
        unlisted,
        "Build the pool from 2x2 and 3x3 ones.",
        documented=False,
    )
    remedy = "Use a depthwise Conv."
    yield Constraint(("AveragePool",), "No window reaches past the input", padded_average, remedy, documented=False)
    yield Constraint(("MaxPool",), "A pool yields values only", indices, "Upsample without them.", documented=False)
    yield setting("MaxPool", "storage_order", 0)
    if release >= "11_00":
        rule = f"The plane has at most {LARGEST_GLOBAL_PLANE} pixels"
        yield Constraint(("GlobalAveragePool",), rule, large_plane, "Pool in two steps.")
    yield Constraint(("ReduceMax", "ReduceMin"), "It reduces the height axis only", not_over_height, CUT)
    yield setting("ArgMax ArgMin ReduceMax ReduceMin", "keepdims", 1)
    yield Constraint(("ArgMax", "ArgMin"), "It runs over the channel axis", not_over_channels, CUT)
    yield setting("ArgMax ArgMin", "select_last_index", 0)
    yield Constraint(("ReduceMean", "ReduceSum"), "It reduces one axis", several_axes, CUT, documented=False)
    top_axes, words = ((-1, -2), "width or height") if release >= "11_02" else ((-2,), "height")

    def top_axis(node: ir.Node) -> str | None:
        return None if axis_from_end(node, -1) in top_axes else f"axis {attribute(node, 'axis', -1)}"

    yield Constraint(("TopK",), f"It runs over the {words} axis", top_axis, CUT)
    yield setting("TopK", "sorted", 1)
