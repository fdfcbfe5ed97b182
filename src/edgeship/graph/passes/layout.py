"""Merging and cancelling Transposes and Reshapes."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.edit import Builder, attributes_of
from edgeship.graph.ir.nodes import attribute, constant, operand, producer, shape
from edgeship.graph.ir.operators import ELEMENT_WISE, RESHAPES
from edgeship.graph.passes.affine import as_affine

Accepts = Callable[[ir.Node], bool]
ALONG_AXES = ("Concat", "Pad", "Slice", "Softmax", "Split")
LAYOUT_FREE = ELEMENT_WISE + ALONG_AXES  # they work in any order of axes
ABSORBING = ("Conv", "ConvTranspose", "BatchNormalization", "LayerNormalization")  # a bias after one folds into it


def merge_transposes(node: ir.Node, accepts: Accepts = lambda _: True) -> bool:
    """Merges a Transpose with the one before it, or removes it if the two cancel."""
    if (first := producer(node.inputs[0], "Transpose")) is None or not shape(node.outputs[0]):
        return False
    perm = [attribute(first, "perm")[axis] for axis in attribute(node, "perm")]
    b = Builder(node)
    merged = first.inputs[0] if perm == sorted(perm) else b.op("Transpose", first.inputs[0], perm=perm)
    return _commit(b, merged, accepts)


def merge_reshapes(node: ir.Node, accepts: Accepts = lambda _: True) -> bool:
    """Replaces two layers in a row that only reshape by one Reshape, or by none."""
    first, wanted = producer(node.inputs[0], "Transpose", *RESHAPES), shape(node.outputs[0])
    if first is None or not _only_reshapes(node) or not _only_reshapes(first) or 0 in wanted:
        return False
    b, x = Builder(node), first.inputs[0]
    return _commit(b, x if shape(x) == wanted else b.op("Reshape", x, np.array(wanted, np.int64)), accepts)


def _only_reshapes(node: ir.Node) -> bool:
    """A Transpose that moves only axes of size 1 leaves the data where it is."""
    if node.op_type != "Transpose":
        return True
    long_axes = [axis for axis in attribute(node, "perm", []) if shape(node.inputs[0])[axis] > 1]
    return long_axes == sorted(long_axes)


def _commit(b: Builder, value: ir.Value | None, accepts: Accepts) -> bool:
    if value is None or not all(map(accepts, b.nodes)):
        b.discard()
        return False
    b.replace(value)
    return True


def transpose_canceller() -> Callable[[ir.Node], bool]:
    """An edit for one sweep: runs each connected group of layout-free layers transposed, if Transposes then cancel."""
    seen: set[ir.Node] = set()
    order: dict[ir.Node, int] = {}

    def cancel(node: ir.Node) -> bool:
        if node in seen or not _is_layout_free(node):
            return False
        if not order:
            order.update({item: index for index, item in enumerate(node.graph or ())})
        group = _connected_group(node)
        seen.update(group)
        if (perm := _best_permutation(group)) is None:
            return False
        for member in sorted(group, key=order.__getitem__):
            seen.add(_transpose_layer(member, perm))
        return True

    return cancel


def _is_layout_free(node: ir.Node | None) -> bool:
    if node is None or node.op_type not in LAYOUT_FREE or not (data := _data(node)):
        return False
    if node.op_type in ("Clip", "Pad", "Slice", "Split") and data != [node.inputs[0]]:
        return False
    return all(len(shape(value)) == len(shape(node.outputs[0])) > 1 for value in data)


def _data(node: ir.Node) -> list[ir.Value]:
    """The inputs that are computed at run time."""
    return [value for value in node.inputs if value is not None and value.const_value is None]


def _connected_group(start: ir.Node) -> dict[ir.Node, None]:
    group, pending = {start: None}, [start]
    crossed = set()
    while pending:
        node = pending.pop()
        for value in (*_data(node), *node.outputs):
            if value not in crossed:
                crossed.add(value)
                for other in (value.producer(), *value.consumers()):
                    if other is not None and other not in group and _is_layout_free(other):
                        group[other] = None
                        pending.append(other)
    return group


def _best_permutation(group: dict[ir.Node, None]) -> list[int] | None:
    """The order of axes in which the group needs the fewest Transposes, or None if none beats its present one."""
    entering = list(dict.fromkeys(value for node in group for value in _data(node) if value.producer() not in group))
    before = [node for value in entering if (node := producer(value, "Transpose"))]
    made = [value for node in group for value in node.outputs]
    leaving = {value: [reader for reader in value.consumers() if reader not in group] for value in made}
    after = [reader for readers in leaving.values() for reader in readers if reader.op_type == "Transpose"]
    undoing = [np.argsort(attribute(node, "perm")).tolist() for node in before]
    added = len(entering) - len(before)  # new Transposes, wherever the group's edge has none to merge with
    for value, readers in leaving.items():
        added += value.is_graph_output() or any(reader.op_type != "Transpose" for reader in readers)
    # Where it costs nothing, a bias or an activation is still better off beside its convolution.
    worthwhile = any(producer(node.inputs[0], *ABSORBING) for node in before)
    worthwhile &= all(node.op_type in ELEMENT_WISE for node in group)
    if all(map(as_affine, group)):
        worthwhile |= any(reader.op_type == "Conv" for node in after for reader in node.successors())

    def saved(perm: list[int]) -> float:
        total = sum(attribute(node, "perm") == perm for node in after) - added
        for node, undo in zip(before, undoing):
            output = node.outputs[0]
            others = [reader for reader in output.consumers() if reader not in group]
            stays = output.is_graph_output() or not all(_is_transpose_by(reader, undo) for reader in others)
            total += (undo == perm) - stays
        return total + 0.5 * worthwhile

    options = dict.fromkeys(map(tuple, undoing + [attribute(node, "perm") for node in after]))
    best = max(map(list, options), key=saved, default=None)
    return best if best is not None and saved(best) > 0 else None


def _is_transpose_by(node: ir.Node, perm: list[int]) -> bool:
    return node.op_type == "Transpose" and attribute(node, "perm") == perm


def _transpose_layer(node: ir.Node, perm: Sequence[int]) -> ir.Node:
    """The same layer on transposed tensors, between Transposes that `merge_transposes` then cancels."""
    b, back = Builder(node), np.argsort(perm)
    operands: list[ir.Value | np.ndarray | None] = list(node.inputs)
    for index, value in enumerate(node.inputs[:1] if node.op_type in ("Pad", "Slice", "Split") else node.inputs):
        if (array := constant(value)) is None:
            operands[index] = value and b.op("Transpose", value, perm=perm)
        elif array.ndim:
            array = array.reshape((1,) * (len(perm) - array.ndim) + array.shape).transpose(perm)
            operands[index] = array[0] if node.op_type == "PRelu" and len(array) == 1 else array
    attributes = attributes_of(node)
    if "axis" in attributes:
        attributes["axis"] = back[attributes["axis"]]
    if node.op_type == "Pad":
        operands[1] = np.asarray(constant(node.inputs[1])).reshape(2, -1)[:, perm].reshape(-1)
    elif node.op_type == "Slice":
        operands[3] = back[constant(operand(node, 3))]
    results = b.outputs_of(node.op_type, *operands, outputs=len(node.outputs), **attributes)
    turned = b.nodes[-1]
    b.replace([b.op("Transpose", value, perm=back) for value in results], keep=(results[0], node))
    return turned
