"""Cutting a graph at the tensors that `model.outputs` names, and proposing such a cut."""

import difflib
from collections.abc import Callable, Iterable, Sequence

import onnx_ir as ir

from edgeship.errors import UserError
from edgeship.graph.ir.edit import is_read
from edgeship.graph.ir.nodes import reads
from edgeship.pasting import list_override


def cut(graph: ir.Graph, names: Sequence[str]) -> None:
    """Makes `names` the outputs, if any are given, and drops whatever the outputs do not need."""
    made = {str(value.name): value for node in graph for value in node.outputs if value.name}
    for name in names:
        if name not in made:
            by_node = [str(value.name) for node in graph if node.name == name for value in node.outputs]
            near = by_node or difflib.get_close_matches(name, made) or [str(value.name) for value in graph.outputs]
            raise UserError(
                f"model.outputs names '{name}', which no layer writes", f"Did you mean {' or '.join(near)}?"
            )
    outputs = list(dict.fromkeys([made[name] for name in names] or graph.outputs))
    graph.outputs.clear()
    graph.outputs.extend(outputs)
    needed = set(outputs)
    for node in reversed(graph):
        if needed.isdisjoint(node.outputs):
            for index in range(len(node.inputs)):
                node.replace_input_with(index, None)
            graph.remove(node)
        else:
            needed.update(reads(node))
    for name in [name for name, value in graph.initializers.items() if value not in needed]:
        del graph.initializers[name]
    for value in [value for value in graph.inputs if names and not is_read(value)]:
        graph.inputs.remove(value)
    if not graph.inputs:
        raise UserError("The model's outputs depend on no input", "Export it with an input, or change model.outputs.")


def cut_before(graph: ir.Graph, nodes: Iterable[ir.Node], usable: Callable[[ir.Value], bool]) -> str | None:
    """The `model.outputs` override that leaves out `nodes` and all that follows them.

    It names only tensors that are `usable`, going further back where one is not. None if nothing would be left.
    """
    dropped = set(nodes)
    for node in graph:
        if any(value.producer() in dropped for value in reads(node)):
            dropped.add(node)
    wanted = set(graph.outputs)
    ends: list[str] = []
    for node in reversed(graph):
        outputs = [value for value in node.outputs if value in wanted]
        if outputs and (node in dropped or not all(map(usable, outputs))):
            wanted.update(reads(node))
        else:
            ends += [str(value.name) for value in reversed(outputs)]
    return list_override("model.outputs", reversed(ends)) if ends else None
