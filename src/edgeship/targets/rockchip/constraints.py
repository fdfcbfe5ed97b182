"""What Rockchip's compiler keeps on the NPU. Tests hold these rules against the compiler, in both directions."""

import onnx_ir as ir

from edgeship.graph.ir.nodes import attribute, constant, is_weight, shape
from edgeship.graph.ir.operators import POOLS
from edgeship.graph.partition.constraints import Constraint, Profile
from edgeship.targets.violations import output_padding_beyond_pads, stepped_slice

MOST_SUBGRAPHS = 10_000  # the runtime goes between the NPU and the CPU as often as it must
MOST_STRIDE = 7
MOST_TAPS = 16  # along an axis. The compiler cuts a longer kernel up, and runs the pieces in float16
OPS = frozenset((
    "Conv", "ConvTranspose", "Gemm", "MatMul", *POOLS, "GlobalAveragePool", "GlobalMaxPool",
    "Add", "Sub", "Mul", "Div", "Max", "Sum", "Pow", "Neg", "Abs", "Cast",
    "Relu", "Clip", "LeakyRelu", "PRelu", "Elu", "Gelu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Softplus",
    "Softmax", "BatchNormalization", "LayerNormalization", "InstanceNormalization",
    "ReduceMean", "ReduceSum", "ReduceL2",
    "Reshape", "Identity", "Transpose", "Concat", "Split", "Slice", "Gather", "Pad", "Expand", "DepthToSpace", "Resize",
))  # fmt: skip


def profile(soc: str) -> Profile:
    rules = (
        (("Conv",), f"A stride is at most {MOST_STRIDE}", _long_stride),
        (("Conv",), f"To stay in int8, an ungrouped kernel is at most {MOST_TAPS}x{MOST_TAPS}", _long_kernel),
        (("ConvTranspose",), "The kernel covers the stride, and output_padding is at most the padding", _gaps),
        (("AveragePool",), "Padding counts as zeros", _uncounted_padding),
        (("Div",), "The divisor is constant", _computed_divisor),
        (("Max",), "Both operands are computed", _constant_operand),
        (("Pow",), "The exponent is 2", _other_exponent),
        (("Slice",), "Every step is 1", stepped_slice),
        (("Pad",), "Only the last two axes are padded", _leading_padding),
        (("DepthToSpace",), "The block size is 2", _other_block),
        (("Resize",), "It is nearest, or linear by whole factors without align_corners", _other_resize),
    )
    constraints = tuple(Constraint(ops, rule, violation, documented=False) for ops, rule, violation in rules)
    return Profile(soc, OPS, constraints, cpu_fallback=True, max_subgraphs=MOST_SUBGRAPHS, takes_deny=False)


def _long_stride(node: ir.Node) -> str | None:
    strides = attribute(node, "strides", [1])
    return f"strides {strides}" if max(strides) > MOST_STRIDE else None


def _long_kernel(node: ir.Node) -> str | None:
    """A grouped one is left in float16: in int8 it could only be a sum of tiles, each of them rounded."""
    kernel = shape(node.inputs[1])[2:]
    is_plain = attribute(node, "group", 1) == 1 and is_weight(node.inputs[1]) and len(kernel) <= 2
    return f"kernel {list(kernel)}" if is_plain and max(kernel) > MOST_TAPS else None


def _gaps(node: ir.Node) -> str | None:
    kernel, strides = shape(node.inputs[1])[2:], attribute(node, "strides", [1])
    if any(size < stride for size, stride in zip(kernel, strides)):
        return f"kernel {list(kernel)} and strides {strides}"
    return output_padding_beyond_pads(node)


def _uncounted_padding(node: ir.Node) -> str | None:
    is_padded = any(attribute(node, "pads", []))
    return "count_include_pad=0" if is_padded and not attribute(node, "count_include_pad") else None


def _computed_divisor(node: ir.Node) -> str | None:
    return None if is_weight(node.inputs[1]) else "a computed one"


def _constant_operand(node: ir.Node) -> str | None:
    return "a constant" if any(map(is_weight, node.inputs)) else None


def _other_exponent(node: ir.Node) -> str | None:
    exponent = constant(node.inputs[1])
    return None if exponent is not None and (exponent == 2).all() else "another"


def _leading_padding(node: ir.Node) -> str | None:
    before, after = shape(node.inputs[0]), shape(node.outputs[0])
    return f"{list(before)} padded to {list(after)}" if before[:-2] != after[:-2] else None


def _other_block(node: ir.Node) -> str | None:
    size = attribute(node, "blocksize")
    return None if size == 2 else str(size)


def _other_resize(node: ir.Node) -> str | None:
    mode, sampling = attribute(node, "mode", "nearest"), attribute(node, "coordinate_transformation_mode", "half_pixel")
    before, after = shape(node.inputs[0]), shape(node.outputs[0])
    is_whole = all(new % old == 0 for old, new in zip(before, after))
    if mode == "nearest" or (mode == "linear" and is_whole and sampling != "align_corners"):
        return None
    return f"{mode} with {sampling}, from {list(before)} to {list(after)}"
