"""Layers that move values without computing on them."""

from collections.abc import Iterator
from functools import partial
from math import prod

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.nodes import attribute, constant, is_weight, operand, shape
from edgeship.graph.partition.constraints import Constraint
from edgeship.targets.tidl.rules.operators import axes_from_end, axis_from_end, setting
from edgeship.targets.tidl.socs import Soc
from edgeship.targets.violations import CUT, stepped_slice


def where(node: ir.Node, axes: list[int]) -> str:
    """Names the given axes of a node's first input, for a message."""
    dims = shape(node.inputs[0])
    return f"axis {', '.join(str(axis % len(dims)) for axis in axes)} of {list(dims)}"


def cut_axes(node: ir.Node) -> list[int]:
    return axes_from_end(node, 3) if node.op_type == "Slice" else [axis_from_end(node, 0)]


def cut_outside_a_frame(node: ir.Node) -> str | None:
    dims = shape(node.inputs[0])
    return where(node, cut_axes(node)) if len(dims) > 4 or prod(dims[:-3]) > 1 else None


def cuts_the_batch(node: ir.Node) -> str | None:
    rank = len(shape(node.inputs[0]))
    return where(node, cut_axes(node)) if rank >= 4 and -rank in cut_axes(node) else None


def several_axes(node: ir.Node) -> str | None:
    return where(node, cut_axes(node)) if len(cut_axes(node)) > 1 else None


def concat_above_channel(node: ir.Node) -> str | None:
    return where(node, [axis_from_end(node, 0)]) if axis_from_end(node, 0) < -3 else None


def concat_off_channel(node: ir.Node) -> str | None:
    axis = axis_from_end(node, 0)
    flat = axis == -1 and prod(shape(node.inputs[0])[:-1]) == 1
    return None if axis == -3 or flat else where(node, [axis])


def transpose_over_four_axes(node: ir.Node) -> str | None:
    return f"order {attribute(node, 'perm')}" if len(shape(node.inputs[0])) > 4 else None


def moves_width_outermost(node: ir.Node) -> str | None:
    order = attribute(node, "perm", [])
    outermost = order[: max(len(order) - 4, 0)]
    return f"order {order}" if len(order) - 1 in outermost else None


def moves_batch(node: ir.Node) -> str | None:
    order = attribute(node, "perm", [-1])
    return f"order {order}" if len(shape(node.inputs[0])) == 4 and order[0] != 0 else None


def not_zeros(node: ir.Node) -> str | None:
    value = constant(operand(node, 2))
    return f"value {value.item():g}" if value is not None and value.any() else None


def odd_padding(node: ir.Node) -> str | None:
    amounts, axes = constant(node.inputs[1]), axes_from_end(node, 3)
    assert amounts is not None
    outside = any(axis < -2 and amount for axis, amount in zip(axes * 2, amounts))
    return f"pads {amounts.tolist()}" if outside or (amounts < 0).any() else None


def odd_factor(node: ir.Node) -> str | None:
    before, after, scales = shape(node.inputs[0]), shape(node.outputs[0]), constant(operand(node, 2))
    factor = after[-1] // before[-1]
    if scales is not None and (scales % 1).any():
        return f"scales {scales.tolist()}"
    if len(before) == 4 and factor.bit_count() == 1:
        batch, channels, height, width = before
        if after == (batch, channels, height * factor, width * factor):
            return None
    return f"{list(before)} to {list(after)}"


def odd_sampling(roundings: tuple[str, ...], node: ir.Node) -> str | None:
    """11_02 lets align_corners through, but its layer has no field for it and samples on pixel centres."""
    mode = attribute(node, "mode", "nearest")
    grid = attribute(node, "coordinate_transformation_mode", "half_pixel")
    rounding = attribute(node, "nearest_mode", "round_prefer_floor")
    centred = grid in ("half_pixel", "pytorch_half_pixel")
    if mode != "nearest":
        return None if mode == "linear" and centred else f"{mode}, {grid}"
    listed = rounding in roundings if centred else (grid, rounding) == ("asymmetric", "floor")
    return None if listed else f"nearest, {grid}, {rounding}"


def odd_block(node: ir.Node) -> str | None:
    return None if attribute(node, "blocksize") in (2, 4, 8) else f"block {attribute(node, 'blocksize')}"


def odd_gather(node: ir.Node) -> str | None:
    dims, indices = shape(node.inputs[0]), shape(node.inputs[1])
    if is_weight(node.inputs[0]):
        return "the data is a constant"
    if len(indices) != 1:
        return f"indices of shape {list(indices)}"
    axis = axis_from_end(node, 0)
    return where(node, [axis]) if len(dims) < 2 or prod(dims[:axis]) > 1 else None


def odd_gather_but_for_runs(node: ir.Node) -> str | None:
    """The importer turns a run of indices into a Slice."""
    data, indices = node.inputs[0], constant(node.inputs[1])
    is_run = indices is not None and indices.ndim == 1 and bool((indices >= 0).all() and (np.diff(indices) == 1).all())
    can_slice = not is_weight(data) and len(shape(data)) > 1 and axis_from_end(node, 0) >= -3
    return None if is_run and can_slice else odd_gather(node)


def not_rows(node: ir.Node) -> str | None:
    return None if axis_from_end(node, 0) == -2 else where(node, [axis_from_end(node, 0)])


def odd_scatter(node: ir.Node) -> str | None:
    updates = shape(node.inputs[2])
    if node.op_type == "ScatterElements" and axis_from_end(node, 0) != -1:
        return where(node, [axis_from_end(node, 0)])
    return f"updates of shape {list(updates)}" if prod(updates[:-2]) > 1 else None


def computed_grid(node: ir.Node) -> str | None:
    return "the grid is computed at run time" if constant(node.inputs[1]) is None else None


def rules(soc: Soc, release: str) -> Iterator[Constraint]:
    cuts = ("Slice", "Split")
    if release >= "11_02":
        yield Constraint(cuts, "It does not cut the batch axis", cuts_the_batch, CUT)
    else:
        yield Constraint(cuts, "The input has at most four axes, and batch 1", cut_outside_a_frame, CUT)
    yield Constraint(("Slice",), "It cuts one axis", several_axes, "Use one Slice an axis.")
    yield Constraint(("Slice",), "The step is 1", stepped_slice, "Subsample with a pool.")
    if release == "09_02":
        yield Constraint(("Concat",), "It joins channels, or flattened tensors", concat_off_channel, CUT)
    else:
        yield Constraint(("Concat",), "It joins along the channel, height or width axis", concat_above_channel, CUT)
    if release < "11_00":
        yield Constraint(("Transpose",), "The input has at most four axes", transpose_over_four_axes, CUT)
        yield Constraint(("DepthToSpace",), "The block is 2, 4 or 8", odd_block, "Use a newer release.")
    if release >= "11_01":
        rule = "Of five or six axes, the width stays among the last four"
        yield Constraint(("Transpose",), rule, moves_width_outermost, CUT, documented=False)
    if release.startswith("10_"):
        yield Constraint(("Transpose",), "The batch axis stays first", moves_batch, CUT)
    yield setting("Pad", "mode", "constant")
    yield Constraint(("Pad",), "It adds to height and width only", odd_padding, "Use Concat or Slice.")
    yield Constraint(("Pad",), "The value is zero", not_zeros, "Pad with zeros.", documented=False)
    yield from resizing(release)
    yield from indexing(release)


def resizing(release: str) -> Iterator[Constraint]:
    # At a whole factor no sample lies halfway between two pixels, so the two roundings agree.
    roundings = ("round_prefer_ceil", "round_prefer_floor") if release >= "11_02" else ("round_prefer_ceil",)
    resize = ("Resize",)
    yield Constraint(resize, "Height and width grow by the same power of two", odd_factor, "Upsample by 2, 4 or 8.")
    yield Constraint(
        resize,
        "Sampling is linear on pixel centres, or nearest: `asymmetric` with `floor`, or centres with "
        + " or ".join(f"`{rounding}`" for rounding in roundings),
        partial(odd_sampling, roundings),
        "Export with align_corners=False.",
    )
    yield setting("Resize", "antialias", 0)
    yield setting("Resize", "exclude_outside", 0)
    yield setting("Resize", "keep_aspect_ratio_policy", "stretch")


def indexing(release: str) -> Iterator[Constraint]:
    newest = release >= "11_00"
    rule = "Computed data of two axes or more is indexed by a vector, along its first axis longer than 1"
    if release >= "11_02":
        rule += "; or by a constant run of indices, along the channel, height or width axis"
        yield Constraint(("Gather",), rule, odd_gather_but_for_runs, CUT, documented=False)
    else:
        yield Constraint(("Gather",), rule, odd_gather, CUT)
    if not newest:
        yield Constraint(("Gather",), "It gathers whole rows", not_rows, CUT)

    def odd_base(node: ir.Node) -> str | None:
        base = constant(node.inputs[0])
        if base is None:
            return "the data is computed at run time" if release == "09_02" else None
        return "a constant that is not zero" if base.any() else None

    def odd_reduction(node: ir.Node) -> str | None:
        found = attribute(node, "reduction", "none")
        allowed = found == "none" or (newest and node.op_type == "ScatterND" and found != "mul")
        return None if allowed else f"reduction {found}"

    def odd_grid_sample(node: ir.Node) -> str | None:
        mode, dims = attribute(node, "mode", "linear"), shape(node.inputs[0])
        allowed = len(dims) == 4 and (mode == "nearest" or (newest and mode == "linear"))
        return None if allowed else f"{mode} on {list(dims)}"

    scatters = ("ScatterElements", "ScatterND")
    yield Constraint(scatters, "Updates run along the width and have one channel", odd_scatter, CUT)
    rule = "The data is all zeros" if release == "09_02" else "Constant data is all zeros"
    yield Constraint(scatters, rule, odd_base, CUT)
    rule = "There is no reduction" + (", except that ScatterND may add or take extremes" if newest else "")
    yield Constraint(scatters, rule, odd_reduction, CUT)
    rule = f"Sampling is 2-D and {'nearest or linear' if newest else 'nearest'}"
    yield Constraint(("GridSample",), rule, odd_grid_sample, CUT)
    yield setting("GridSample", "padding_mode", "zeros")
    if not newest:
        yield Constraint(("GridSample",), "The grid is a constant", computed_grid, CUT)
