"""Lowering a graph to an IR version and opset that TI's ONNX Runtime loads."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from edgeship.errors import UserError
from edgeship.graph.ir.edit import set_attributes, set_input
from edgeship.graph.ir.inference import OPSET
from edgeship.graph.ir.nodes import attribute, constant, operand, shape
from edgeship.targets.tidl.releases import RELEASES

# 17 is the last in which a reduction's axes are an attribute, as in the models that TI validates its patterns on.
PREFERRED = 17
OLD_SAMPLING_MODES = {"linear": "bilinear", "cubic": "bicubic"}


def lower(model: ir.Model, release: str, least: int = PREFERRED) -> None:
    """Edits the model to the oldest opset from `least` on that expresses it, or names a node that the release lacks."""
    nodes = [node for node in model.graph.all_nodes() if node.domain == ""]
    for node in nodes:
        if node.op_type in RESPELL:
            RESPELL[node.op_type](node)
        _drop_new_defaults(node)
    needs = {node: _oldest_opset(node) for node in nodes}
    opset = max([least, *needs.values()])
    if opset > (highest := RELEASES[release].opset):
        node = max(needs, key=needs.__getitem__)
        raise UserError(
            f"Node '{node.name}' ({node.op_type}) needs opset {opset}, and TIDL {release} loads {highest}",
            f"Export the model at opset {PREFERRED}, or cut it before that node with model.outputs.",
        )
    for node in nodes:
        node.version = None
        if opset == PREFERRED and _takes_axes_as_input(node):
            axes = constant(operand(node, 1))
            set_attributes(node, axes=axes if axes is not None and axes.size else None)
            _keep_inputs(node, 1)
    used = {node.domain for node in model.graph.all_nodes()}
    for domain in set(model.opset_imports) - used:
        del model.opset_imports[domain]
    model.opset_imports[""] = opset
    model.ir_version = 8 if opset < 19 else 9


def _oldest_opset(node: ir.Node) -> int:
    for opset in range(PREFERRED, OPSET):
        if onnx.defs.has(node.op_type, opset):
            schema = onnx.defs.get_schema(node.op_type, opset)
            folds_axes = _takes_axes_as_input(node) and constant(operand(node, 1)) is not None
            input_count = len(node.inputs) - 1 if folds_axes else len(node.inputs)
            fits = set(node.attributes) <= set(schema.attributes) and input_count <= schema.max_input
            if fits and not schema.deprecated and opset >= _newest_value(node):
                return opset
    return OPSET


def _newest_value(node: ir.Node) -> int:
    """The opset that brought an attribute's value or a meaning, where the schemas do not tell."""
    if attribute(node, "mode") == "wrap" or attribute(node, "coordinate_transformation_mode") == "half_pixel_symmetric":
        return 19
    if node.op_type == "GridSample" and len(shape(node.inputs[0])) != 4:
        return 20
    return 18 if attribute(node, "reduction") in ("min", "max") else PREFERRED


def _takes_axes_as_input(node: ir.Node) -> bool:
    return node.op_type.startswith("Reduce") and node.op_type != "ReduceSum"


def _drop_new_defaults(node: ir.Node) -> None:
    """An attribute that came after opset 17 says nothing while it has its default value."""
    if onnx.defs.has(node.op_type, PREFERRED):
        old, new = (onnx.defs.get_schema(node.op_type, opset).attributes for opset in (PREFERRED, OPSET))
        for name in set(node.attributes) - set(old):
            default: Any = onnx.helper.get_attribute_value(new[name].default_value)
            value = attribute(node, name)
            if isinstance(default, bytes):
                default = default.decode()
            undilated = name == "dilations" and set(value) == {1}
            if value == default or undilated:
                del node.attributes[name]


def _keep_inputs(node: ir.Node, count: int) -> None:
    for index in range(count, len(node.inputs)):
        set_input(node, index, None)
    node.resize_inputs(min(count, len(node.inputs)))


def _on_every_axis(values: np.ndarray, axes: Sequence[int] | np.ndarray, others: Sequence[float]) -> np.ndarray:
    full = np.array(others, values.dtype)
    full[list(axes)] = values
    return full


def _split(node: ir.Node) -> None:
    if "num_outputs" in node.attributes and all(part.shape is not None for part in node.outputs):
        set_input(node, 1, np.array([shape(part)[attribute(node, "axis", 0)] for part in node.outputs], np.int64))
        set_attributes(node, num_outputs=None)


def _pad(node: ir.Node) -> None:
    pads, axes = constant(node.inputs[1]), constant(operand(node, 3))
    if pads is not None and axes is not None:
        zeros = [0] * len(shape(node.inputs[0]))
        set_input(node, 1, np.concatenate([_on_every_axis(side, axes, zeros) for side in pads.reshape(2, -1)]))
        _keep_inputs(node, 3)


def _resize(node: ir.Node) -> None:
    axes, sizes = attribute(node, "axes"), shape(node.inputs[0])
    if axes is not None and attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch":
        for index, others in ((2, [1] * len(sizes)), (3, sizes)):
            values = constant(operand(node, index))
            if values is not None and values.size and operand(node, 1) is None:
                set_input(node, index, _on_every_axis(values, axes, others))
                set_attributes(node, axes=None)


def _grid_sample(node: ir.Node) -> None:
    mode = attribute(node, "mode", "linear")
    set_attributes(node, mode=OLD_SAMPLING_MODES.get(mode, mode))


def _quantize(node: ir.Node) -> None:
    if operand(node, 2) is not None:  # the zero point has the type
        set_attributes(node, output_dtype=None)


RESPELL: dict[str, Callable[[ir.Node], None]] = {
    "Split": _split,
    "Pad": _pad,
    "Resize": _resize,
    "GridSample": _grid_sample,
    "QuantizeLinear": _quantize,
}
