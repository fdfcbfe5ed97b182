"""Choosing the static shape of each input, from what the model declares and what `model.shape` gives."""

import re
from collections.abc import Callable, Sequence
from itertools import product
from typing import NoReturn

import onnx_ir as ir

from edgeship.errors import UserError
from edgeship.frontends.settings import GivenShape
from edgeship.pasting import mapping_override

Shapes = dict[str, list[int]]  # by input name
Declared = list[int | None] | None  # None stands for an open axis, or for a shape of which even the rank is open
AxisName = tuple[int, str]  # with its position, as some exporters give every open axis one name
BATCH = re.compile("batch(_?size)?", re.IGNORECASE)
STATE = re.compile("state(?!s)", re.IGNORECASE)  # a transformer's hidden states are a sequence
EXAMPLE_SIZES = (224, 512)
MOST_NAMED = 3  # further open inputs in one message; the example has them all
FROM_OTHER_LAYOUT = {"NCHW": (0, 3, 1, 2), "NHWC": (0, 2, 3, 1)}


def input_shapes(graph: ir.Graph, given: GivenShape, fits: Callable[[Shapes], bool]) -> Shapes:
    """An open axis takes the size given for its namesake in another input; failing that, a batch axis becomes 1.

    `fits` says whether the model works at some shapes. It is asked only if a size is still open after that.
    """
    declared = {str(value.name): _declared(value) for value in graph.inputs}
    chosen = _by_name(declared, given)
    for name in chosen:
        _check_fit(name, declared[name], chosen)
    names = {str(value.name): _axis_names(value) for value in graph.inputs}
    named: dict[AxisName | None, int] = {}
    for name, sizes in chosen.items():
        named |= {axis: size for axis, size in zip(names[name], sizes) if axis}
    batches = {axis[1]: size for axis, size in named.items() if axis and BATCH.fullmatch(axis[1])}
    left_open: dict[str, Declared] = {}
    for name, axes in declared.items():
        if name in chosen:
            continue
        known = None if axes is None else [size or named.get(axis) for size, axis in zip(axes, names[name])]
        for position, axis in enumerate(names[name]):
            if known and axis and BATCH.fullmatch(axis[1]):
                known[position] = known[position] or batches.get(axis[1], 1)
        if known is None or None in known[1:]:
            left_open[name] = known
        else:
            chosen[name] = [size or 1 for size in known]
    if left_open:
        chosen |= _tied_to_batch(chosen, left_open, fits) or _ask_for_sizes(declared, chosen, left_open, fits)
    return {name: chosen[name] for name in declared}


def _tied_to_batch(chosen: Shapes, left_open: dict[str, Declared], fits: Callable[[Shapes], bool]) -> Shapes | None:
    """A recurrent state has its batch on an inner axis, often unnamed. It is known by fitting at no other size."""
    if not chosen or not all(map(_has_one_open_axis, left_open.values())):
        return None
    batch = next((sizes[0] for sizes in chosen.values() if sizes), 1)

    def at(size: int) -> Shapes:
        return chosen | {name: _example(axes, size, size) for name, axes in left_open.items()}

    # An axis of size 1 also fits wherever it is broadcast, and then so does the size that it is broadcast to.
    rivals = {batch + 1, *(size for sizes in chosen.values() for size in sizes)} - {batch}
    return at(batch) if fits(at(batch)) and not any(fits(at(size)) for size in sorted(rivals)) else None


def _has_one_open_axis(axes: Declared) -> bool:
    return axes is not None and axes.count(None) == 1


def _ask_for_sizes(
    declared: dict[str, Declared], chosen: Shapes, left_open: dict[str, Declared], fits: Callable[[Shapes], bool]
) -> NoReturn:
    """Raises UserError, with an example at which the model works if one of a few does."""
    examples: list[Shapes] = []
    # A state that is broadcast against the input fits at any size, so there fitting says nothing.
    states = {name for name in left_open if STATE.search(name)}
    for size, inner_batch in product(EXAMPLE_SIZES, (False, True)):
        guessed = {
            name: _example(axes, 1 if (inner_batch or name in states) and _has_one_open_axis(axes) else size)
            for name, axes in left_open.items()
        }
        if (example := {name: (chosen | guessed)[name] for name in declared}) not in examples:
            examples.append(example)
    first, *others = left_open
    also = "".join(f"; so is that of '{name}': {_show(declared[name])}" for name in others[:MOST_NAMED])
    raise UserError(
        f"The size of input '{first}' is left open: {_show(declared[first])}{also}",
        f"Give the size that you will run at, as in {shape_setting(next(filter(fits, examples), examples[0]))}",
    )


def in_layout(shape: Sequence[int], layout: str) -> list[int]:
    """A four-axis shape that is in the other layout, restated in this one."""
    return [shape[axis] for axis in FROM_OTHER_LAYOUT[layout]] if len(shape) == 4 else list(shape)


def wrong_layout(layout: str, right: Shapes) -> UserError:
    other = "NHWC" if layout == "NCHW" else "NCHW"
    return UserError(f"model.shape is in {other} order, but the model takes {layout}", f"Use {shape_setting(right)}")


def shape_setting(shapes: Shapes) -> str:
    """The `model.shape` override that gives these shapes."""
    if len(shapes) == 1:
        return f"model.shape={_show(*shapes.values())}"
    return mapping_override("model.shape", shapes)


def _declared(value: ir.Value) -> Declared:
    if not isinstance(value.type, ir.TensorType):
        raise UserError(f"Input '{value.name}' is not a tensor", "Export the model with plain tensors as its inputs.")
    if value.shape is None:
        return None
    return [size if isinstance(size, int) and size > 0 else None for size in value.shape]


def _axis_names(value: ir.Value) -> list[AxisName | None]:
    """The symbolic name of each axis that has one. Paddle's "?" and "-1" are no names."""
    names = ["" if isinstance(size, int) else size.value or "" for size in value.shape or ()]
    return [(axis, name) if name.isidentifier() else None for axis, name in enumerate(names)]


def _by_name(declared: dict[str, Declared], given: GivenShape) -> Shapes:
    """A bare shape is for the only input that has an open axis and as many axes, or else for the only input."""
    if given is None:
        return {}
    if isinstance(given, dict):
        for name in given:
            if str(name) not in declared:
                raise UserError(f"model.shape names '{name}', which is no input", f"Use: {', '.join(declared)}.")
        return {str(name): list(shape) for name, shape in given.items()}
    shape = list(given)
    names = [name for name, axes in declared.items() if axes is None or None in axes] or list(declared)
    names = [name for name in names if len(declared[name] or shape) == len(shape)] or names
    if len(names) > 1:
        raise UserError(
            f"model.shape is one shape, but the model has {len(declared)} inputs",
            f"Give them by name, as in {shape_setting(dict.fromkeys(names, shape))}",
        )
    return {names[0]: shape}


def _check_fit(name: str, declared: Declared, chosen: Shapes) -> None:
    """Other fixed axes may be overridden, as exporters fix sizes that the layers do not depend on."""
    given = chosen[name]
    if declared is None:
        return
    if len(given) != len(declared):
        raise UserError(
            f"model.shape gives input '{name}' {len(given)} axes, but it is {_show(declared)}",
            f"Give {len(declared)} sizes, as in {_show(_example(declared))}.",
        )
    if len(given) == 4:
        for layout, channel_axis, other_axis in (("NCHW", 1, 3), ("NHWC", 3, 1)):
            channels = declared[channel_axis]
            is_picture = channels is not None and channels <= 4
            if is_picture and given[channel_axis] != channels and given[other_axis] == channels:
                raise wrong_layout(layout, chosen | {name: in_layout(given, layout)})


def _example(axes: Declared, length: int = EXAMPLE_SIZES[0], batch: int = 1) -> list[int]:
    if axes is None:
        return [batch, 3, length, length]
    return [size or (length if axis else batch) for axis, size in enumerate(axes)]


def _show(axes: Sequence[int | None] | None) -> str:
    return "any shape" if axes is None else "[" + ",".join("?" if size is None else str(size) for size in axes) + "]"
