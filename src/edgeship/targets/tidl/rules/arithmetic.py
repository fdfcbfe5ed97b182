"""Element-wise layers, matrix products, activations and normalisations."""

from collections.abc import Iterator

import onnx_ir as ir

from edgeship.graph.ir.nodes import attribute, clip_bounds, constant, is_weight, operand, shape, sole_reader
from edgeship.graph.partition.constraints import Constraint
from edgeship.targets.tidl.rules.operators import axis_from_end, long_axes, setting, variables
from edgeship.targets.tidl.socs import Soc
from edgeship.targets.violations import CUT

BINARY = ("Add", "Div", "Max", "Min", "Mul", "Sub", "Sum")
NEVER_NEGATIVE = {"Abs", "Exp", "HardSigmoid", "Relu", "Sigmoid", "Softmax", "Sqrt"}
KEEP_SIGN = {"AveragePool", "Flatten", "GlobalAveragePool", "MaxPool", "Reshape", "Resize", "Slice", "Split"}
KEEP_SIGN |= {"DequantizeLinear", "QuantizeLinear", "Squeeze", "Transpose", "Unsqueeze"}


def not_two_inputs(node: ir.Node) -> str | None:
    return None if len(node.inputs) == 2 else f"{len(node.inputs)} inputs"


def aligned(value: ir.Value | None, node: ir.Node) -> tuple[int, ...]:
    """An operand's shape with as many axes as the result."""
    return (1,) * (len(shape(node.outputs[0])) - len(shape(value))) + shape(value)


def batch_broadcast(node: ir.Node) -> str | None:
    result = shape(node.outputs[0])
    spread = [value for value in variables(node) if len(result) >= 4 and aligned(value, node)[0] != result[0]]
    return f"{list(shape(spread[0]))} against {list(result)}" if spread else None


def width_broadcast(node: ir.Node) -> str | None:
    result = shape(node.outputs[0])
    for value in node.inputs:
        dims = aligned(value, node)
        along_width = dims[-1:] != result[-1:]
        has_rows = len(dims) > 1 and dims[-2] != 1
        if along_width and has_rows:
            return f"{list(shape(value))} against {list(result)}"
    return None


def not_by_vector(node: ir.Node) -> str | None:
    second = node.inputs[1]
    if not is_weight(second):
        return "the second operand is computed at run time"
    return f"a constant of shape {list(shape(second))}" if long_axes(second) > 1 else None


def several_exponents(node: ir.Node) -> str | None:
    return f"exponents of shape {list(shape(node.inputs[1]))}" if long_axes(node.inputs[1]) else None


def odd_bias(node: ir.Node) -> str | None:
    bias, width = operand(node, 2), shape(node.outputs[0])[1]
    if bias is None or (is_weight(bias) and shape(bias) in ((width,), (1, width))):
        return None
    return f"a bias of shape {list(shape(bias))}"


def weights_first(node: ir.Node) -> str | None:
    return "the first operand is a constant" if is_weight(node.inputs[0]) else None


def not_matrices(node: ir.Node) -> str | None:
    return f"weights of shape {list(shape(node.inputs[1]))}" if len(shape(node.inputs[1])) < 2 else None


def broadcast_above_channel(node: ir.Node) -> str | None:
    left, right = (aligned(value, node)[:-3] for value in node.inputs)
    differ = left != right and len(shape(node.inputs[1])) > 2
    return " against ".join(str(list(shape(value))) for value in node.inputs) if differ else None


def is_unsigned(value: ir.Value | None) -> bool:
    """TIDL stores a tensor unsigned when it cannot be negative."""
    while value is not None and (node := value.producer()) is not None:
        if node.op_type == "Clip":
            low = constant(operand(node, 1))
            return low is not None and bool(low >= 0)
        if node.op_type not in KEEP_SIGN:
            return node.op_type in NEVER_NEGATIVE
        value = node.inputs[0]
    return False


def signs(node: ir.Node) -> str:
    return " times ".join("unsigned" if is_unsigned(value) else "signed" for value in node.inputs)


def mixed_signs(node: ir.Node) -> str | None:
    return signs(node) if len(set(map(is_unsigned, variables(node)))) > 1 else None


def unsigned_input(node: ir.Node) -> str | None:
    both = variables(node)
    return signs(node) if len(both) == 2 and any(map(is_unsigned, both)) else None


def unsigned_result(node: ir.Node) -> str | None:
    both, reader = variables(node), sole_reader(node.outputs[0])
    rectified = reader is not None and reader.op_type == "Relu"
    return "signed inputs, then Relu" if len(both) == 2 and rectified and not any(map(is_unsigned, both)) else None


def clip_without_zero(node: ir.Node) -> str | None:
    lowest, highest = clip_bounds(node)
    return None if lowest <= 0 < highest else f"bounds {lowest:g} and {highest:g}"


def odd_layer_norm(node: ir.Node) -> str | None:
    if axis_from_end(node, -1) != -1:
        return f"axis {attribute(node, 'axis')}"
    return "its statistics are outputs" if len(node.outputs) > 1 else None


def slope_not_per_channel(node: ir.Node) -> str | None:
    dims = aligned(node.inputs[1], node)
    varying = [axis for axis, size in enumerate(dims) if size > 1]
    return None if varying in ([], [1], [len(dims) - 3]) else f"a slope of shape {list(shape(node.inputs[1]))}"


def rules(soc: Soc, release: str) -> Iterator[Constraint]:
    yield Constraint(BINARY, "It has two inputs", not_two_inputs, "Chain two-input layers.")
    yield Constraint(BINARY, "A computed operand is not broadcast over the batch", batch_broadcast, "Use batch 1.")
    if release == "09_02":
        rule = "An operand that is broadcast along the width has one value a channel"
        yield Constraint(BINARY, rule, width_broadcast, "Use a newer release.")
    if release < "11_02":
        by_vector = ("Div", "Sub") if release.startswith("10_") else ("Sub",)
        yield Constraint(by_vector, "The second operand is a constant scalar or vector", not_by_vector, CUT)
    yield Constraint(("Pow",), "There is one exponent", several_exponents, CUT, documented=False)
    yield from products(soc, release)
    yield Constraint(("Clip",), "The range includes 0 and a positive value", clip_without_zero, CUT)
    yield Constraint(("PRelu",), "There is one slope, or one a channel", slope_not_per_channel, CUT, documented=False)
    yield setting("Gelu", "approximate", "none")
    yield setting("BatchNormalization", "training_mode", 0)
    yield Constraint(("LayerNormalization",), "It normalises the width axis only", odd_layer_norm, CUT)
    axes, words = ((-1, -2), "width or height") if release >= "11_00" else ((-1,), "width")

    def softmax_axis(node: ir.Node) -> str | None:
        return None if axis_from_end(node, -1) in axes else f"axis {attribute(node, 'axis')}"

    yield Constraint(("Softmax",), f"It runs over the {words} axis", softmax_axis, CUT)


def products(soc: Soc, release: str) -> Iterator[Constraint]:
    yield setting("Gemm", "transA", 0)
    yield setting("Gemm", "alpha", 1)
    yield setting("Gemm", "beta", 1)
    yield Constraint(("Gemm",), "The bias is a constant with one value an output", odd_bias, "Add it separately.")
    yield Constraint(("MatMul",), "The second operand has two axes or more", not_matrices, "Make it a column.")
    rule, remedy = "The first operand is computed at run time", "Swap and transpose the operands."
    yield Constraint(("Gemm", "MatMul"), rule, weights_first, remedy, documented=False)
    if release == "09_02":
        rule = "Operands are broadcast along the channel axis only"
        yield Constraint(("MatMul",), rule, broadcast_above_channel, "Use a newer release.")
    else:
        rule = "Two signed computed inputs give a signed result"
        yield Constraint(("MatMul",), rule, unsigned_result, "Use LeakyRelu after it.")
    if soc.name == "tda4vm" and release == "09_02":
        yield Constraint(("MatMul",), "Two computed inputs are both signed", unsigned_input, "Use a newer SoC.")
    elif soc.name == "tda4vm" and release == "10_00":  # the importer asks for firmware 10_00_06 or later
        rule = "Two computed inputs are both signed or both unsigned"
        yield Constraint(("MatMul",), rule, mixed_signs, "Use a newer SoC.")
