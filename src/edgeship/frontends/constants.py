"""Inputs that `model.constants` pins to one value."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from edgeship.errors import UserError
from edgeship.graph.ir.nodes import constant, reads
from edgeship.pasting import mapping_override

MOST_OFFERED = 8  # elements of an input that is likelier a setting than data


def pin_inputs(graph: ir.Graph, constants: Mapping[str, object]) -> None:
    """Turns these inputs into constants. One number fills an input whose shape is fixed."""
    inputs = {str(value.name): value for value in graph.inputs}
    for name, given in constants.items():
        if (value := inputs.get(str(name))) is None:
            raise UserError(f"model.constants names '{name}', which is no input", f"Use: {', '.join(inputs)}.")
        array = _as_array(value, given)
        graph.inputs.remove(value)
        value.const_value, value.shape = ir.Tensor(array), ir.Shape(array.shape)
        graph.register_initializer(value)
    if constants and not graph.inputs:
        raise UserError("model.constants pins every input", "Leave out the input that takes the data.")


def _as_array(value: ir.Value, given: object) -> np.ndarray:
    dtype = (value.dtype or ir.DataType.FLOAT).numpy()
    problem = UserError(
        f"model.constants gives '{value.name}' as {given}, but that input is {dtype} of shape {value.shape}",
        "Give one number of that type, or a list with one for each element.",
    )
    try:
        numbers = np.array(given)
        if numbers.dtype.kind not in "biuf" or not np.isfinite(numbers).all():
            raise problem
        array = numbers.astype(dtype)
        if dtype.kind != "f" and not np.array_equal(array, numbers):
            raise problem
        if value.shape is None:
            return array
        declared = [size if isinstance(size, int) and size > 0 else None for size in value.shape]
        if array.ndim > len(declared):
            raise problem
        given_sizes = (1,) * (len(declared) - array.ndim) + array.shape
        return np.broadcast_to(array, [size or found for size, found in zip(declared, given_sizes)]).copy()
    except ValueError:
        raise problem from None


def pinning_offer(condition: ir.Value) -> str | None:
    """The `model.constants` override that decides a condition, if it depends only on inputs that look like settings.

    An input gets the value that it is compared with for equality, and otherwise 1.
    """
    inputs: dict[ir.Value, object] = {}
    pending: list[tuple[ir.Value, object]] = [(condition, None)]
    seen = set()
    while pending:
        value, wanted = pending.pop()
        if value in seen or constant(value) is not None:
            continue
        seen.add(value)
        if (node := value.producer()) is None:
            inputs[value] = 1 if wanted is None else wanted
            continue
        if node.op_type == "Equal":
            wanted = next((data.tolist() for data in map(constant, node.inputs) if data is not None), None)
        pending += [(source, wanted) for source in reads(node)]
    if not inputs or any(value.shape is None or np.prod(value.shape.numpy()) > MOST_OFFERED for value in inputs):
        return None
    return mapping_override("model.constants", {str(value.name): wanted for value, wanted in inputs.items()})
