"""Finding the inputs of a streaming model that are fed from its outputs of the step before."""

import re
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from edgeship.errors import UserError
from edgeship.graph.ir.edit import GraphBuilder, fresh_name
from edgeship.graph.ir.nodes import reads, shape, upstream
from edgeship.graph.ir.operators import SHAPE_ONLY

RECURRENT = ("LSTM", "GRU", "RNN")
FIRST_STATE = 5  # the place among a recurrent layer's inputs from which its two states are given
IN_TIME = {"next", "new", "updated", "present", "prev", "previous", "past", "last", "old"}
DIRECTIONS = {"in", "input", "inputs", "out", "output", "outputs", "initial", "init", "final", "n"}
STATE_WORD = re.compile(r"states?|hidden|cell|caches?|mem|memory|[hc]x?")
STATE_LETTERS = re.compile(r"([hc])[0n]|(r\d+)[io]")  # h0 and hn; r1i and r1o

Pairs = dict[str, str]  # for each state input, the output that feeds it


def find_state(graph: ir.Graph, stated: Mapping[str, str] | None) -> tuple[Pairs, Pairs]:
    """The pairs that are certain, and a guess for each further input that only the user can tell about."""
    if stated is not None:
        return _checked(graph, {str(name): str(output) for name, output in stated.items()}), {}
    inputs, outputs = list(graph.inputs), list(graph.outputs)
    certain: Pairs = {}
    for belong_together in (_named_alike, _through_one_layer):
        for value in list(inputs):
            matches = [output for output in outputs if _fits(value, output) and belong_together(value, output)]
            if len(matches) == 1 and len(inputs) > 1:
                certain[str(value.name)] = str(matches[0].name)
                inputs.remove(value)
                outputs.remove(matches[0])
    guesses = _guesses(inputs, outputs)
    for name, output in feedable(graph, certain | guesses) if guesses else ():  # one question covers them all
        if name not in guesses and output not in guesses.values() and len(guesses) + 1 < len(inputs):
            guesses[name] = output
    return certain, (_unfitting(inputs, outputs) if len(inputs) > 1 else {}) | guesses


def feedable(graph: ir.Graph, known: Pairs) -> list[list[str]]:
    """Each further input and output that could be a pair, the likeliest first. Only the frames can tell."""
    inputs = [value for value in graph.inputs if value.name not in known]
    outputs = [output for output in graph.outputs if output.name not in known.values()]
    pairs = ((value, output) for value in reversed(inputs) for output in reversed(outputs) if _fits(value, output))
    return [[str(value.name), str(output.name)] for value, output in pairs if _is_mixed_into(value, output, inputs)]


def _is_mixed_into(value: ir.Value, output: ir.Value, inputs: list[ir.Value]) -> bool:
    sources = {read for node in upstream([output]) for read in reads(node)}.intersection(inputs)
    return value in sources and len(sources) > 1


def shape_like_inputs(graph: ir.Graph, state: Pairs) -> dict[str, int]:
    """Gives each state output the very shape of its input, so that it is fed back as it is. Returns those steps."""
    inputs, steps = {value.name: value for value in graph.inputs}, {}
    for name, output in state.items():
        place = [value.name for value in graph.outputs].index(output)
        if (old := graph.outputs[place]).shape != inputs[name].shape:
            old.name = fresh_name(graph, f"{output}/as_exported")
            new = GraphBuilder(graph).op("Reshape", old, np.array(shape(inputs[name]), np.int64))
            new.name, new.dtype, new.shape = output, old.dtype, inputs[name].shape
            graph.outputs[place] = new
            steps[f"give output '{output}' the shape of input '{name}'"] = 1
    return steps


def _unfitting(inputs: list[ir.Value], outputs: list[ir.Value]) -> Pairs:
    """Pairs by name that the application has to cut or convert, as with a cache that grows."""
    pairs = ((value, output) for value in inputs for output in outputs if not _fits(value, output))
    return {str(value.name): str(output.name) for value, output in pairs if _named_alike(value, output)}


def _guesses(inputs: list[ir.Value], outputs: list[ir.Value]) -> Pairs:
    """Some input must be left to bring news. Exporters put state last."""
    guesses: Pairs = {}
    for value in sorted(inputs, key=lambda value: (_looks_like_state(value), inputs.index(value)), reverse=True):
        for output in reversed(outputs):
            if _fits(value, output) and output.name not in guesses.values() and len(guesses) + 1 < len(inputs):
                beside_an_answer = len(guesses) + 1 < len(outputs) and _is_mixed_into(value, output, inputs)
                if beside_an_answer or _looks_like_state(value) or _is_named_as_next(value, output):
                    guesses[str(value.name)] = str(output.name)
                    break
    return guesses


def _checked(graph: ir.Graph, stated: Pairs) -> Pairs:
    inputs, outputs = ({str(value.name): value for value in values} for values in (graph.inputs, graph.outputs))
    for name, output in stated.items():
        if name not in inputs:
            raise UserError(f"model.state names '{name}', which is no input", f"Use one of {list(inputs)}.")
        if output not in outputs:
            raise UserError(f"model.state names '{output}', which is no output", f"Use one of {list(outputs)}.")
        if not _fits(inputs[name], outputs[output]):
            first, second = (f"{value.dtype}{value.shape}" for value in (inputs[name], outputs[output]))
            raise UserError(
                f"Input '{name}' is {first}, so it cannot be fed from output '{output}', which is {second}",
                "Pair it with an output of its own shape and type in model.state.",
            )
    if len(stated) == len(inputs):
        raise UserError("model.state names every input", "Leave out the one that takes the frames.")
    return stated


def _fits(value: ir.Value, output: ir.Value) -> bool:
    """Axes of size 1 aside, which exporters add and drop."""
    first, second = ([size for size in shape(each) if size != 1] for each in (value, output))
    return value.dtype == output.dtype and first == second


def _words(value: ir.Value) -> list[str]:
    name = str(value.name)
    if letters := STATE_LETTERS.fullmatch(name.lower()):
        return ["state", letters[1] or letters[2]]
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]


def _stem(value: ir.Value) -> list[str]:
    return [word for word in _words(value) if word not in {*IN_TIME, *DIRECTIONS, "state"}]


def _has_a_state_name(value: ir.Value) -> bool:
    return any(STATE_WORD.fullmatch(word) or word in IN_TIME for word in _words(value))


def _named_alike(value: ir.Value, output: ir.Value) -> bool:
    """As are state and stateN. A transformer's hidden states go in and out under one name, and are no memory."""
    words = {*_words(value), *_words(output)}
    if {"hidden", "states"} <= words or _stem(value) != _stem(output):
        return False
    if not _stem(value):
        return "state" in _words(value) and "state" in _words(output)
    # The previous picture of a pair is an input like any other, and the next one may be a prediction.
    return any(STATE_WORD.fullmatch(word) for word in words)


def _is_named_as_next(value: ir.Value, output: ir.Value) -> bool:
    """As is next_offset, which a stream counts up from offset alone."""
    return _stem(value) == _stem(output) != [] and not IN_TIME.isdisjoint(_words(output))


def _looks_like_state(value: ir.Value) -> bool:
    is_named = _has_a_state_name(value) and len(str(value.name)) > 1
    return is_named or bool(_layer_states(value))


def _layer_states(value: ir.Value) -> set[ir.Value]:
    """The last states of the recurrent layers whose first states are cut from this tensor."""
    found: set[ir.Value] = set()
    for node, place in value.uses():
        if node.op_type in RECURRENT and FIRST_STATE <= place <= FIRST_STATE + 1:
            found.update(node.outputs[place - FIRST_STATE + 1 :][:1])
        elif node.op_type in SHAPE_ONLY and place == 0:
            found.update(state for output in node.outputs for state in _layer_states(output))
    return found


def _through_one_layer(value: ir.Value, output: ir.Value) -> bool:
    """Whether the output holds just what the layers make of this input."""
    return _layer_states(value) == _parts(output)


def _parts(value: ir.Value | None) -> set[ir.Value | None]:
    node = value.producer() if value else None
    if node is None or node.op_type not in (*SHAPE_ONLY, "Concat"):
        return {value}
    return {
        part for source in (node.inputs if node.op_type == "Concat" else node.inputs[:1]) for part in _parts(source)
    }
