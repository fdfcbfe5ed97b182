"""Which operators have a layer at all, and what holds for every one of them."""

from collections.abc import Iterator
from dataclasses import replace

import onnx_ir as ir

from edgeship.graph.ir.nodes import attribute, constant, is_weight, operand, shape
from edgeship.graph.partition.constraints import Constraint, constant_parameters
from edgeship.targets.tidl.socs import Soc
from edgeship.targets.violations import CUT

# Gelu and LayerNormalization stand for the spelt-out patterns that every release fuses.
ADDED_IN = {
    "09_02": """
        Add ArgMax AveragePool BatchNormalization Clip Concat Conv ConvTranspose DepthToSpace Div Elu Flatten Gather
        Gelu Gemm GlobalAveragePool HardSigmoid LayerNormalization LeakyRelu MatMul MaxPool Mul PRelu Pad Relu Reshape
        Resize ScatterND Sigmoid Slice Softmax Split Tanh Transpose""",
    "10_00": "Cast GridSample ReduceMax ReduceMin ScatterElements Squeeze Sub Sum",
    "10_01": "Abs Asin Asinh Exp Floor HardSwish Log Max Mish Pow Sin Sqrt TopK",
    "11_00": "Acos Atan Cos Cosh DeformConv InstanceNormalization Neg Sinh SpaceToDepth Tan Unsqueeze",
    "11_02": "ArgMin Erf Expand Min ReduceMean ReduceSum",
}


def operators(soc: Soc, release: str) -> frozenset[str]:
    names = frozenset(name for since, added in ADDED_IN.items() if since <= release for name in added.split())
    return names - {"DepthToSpace"} if soc.small and release < "11_00" else names


def variables(node: ir.Node) -> list[ir.Value]:
    """The operands that are computed at run time."""
    return [value for value in node.inputs if value is not None and not is_weight(value)]


def long_axes(value: ir.Value | None) -> int:
    """Counts the axes that are longer than 1."""
    return sum(size > 1 for size in shape(value))


def setting(ops: str, name: str, wanted: object) -> Constraint:
    """The constraint that an attribute keeps ONNX's default, which is `wanted`."""

    def violation(node: ir.Node) -> str | None:
        found = attribute(node, name, wanted)
        return None if found == wanted else f"{name} is {found}"

    remedy = f"Export the layer with {name}={wanted}."
    return Constraint(tuple(ops.split()), f"`{name}` must be {wanted}", violation, remedy)


def over_six_axes(node: ir.Node) -> str | None:
    dims = max((shape(value) for value in (*variables(node), node.outputs[0])), key=len)
    return f"shape {list(dims)}" if len(dims) > 6 else None


def over_four_long_axes(node: ir.Node) -> str | None:
    return next((f"shape {list(shape(value))}" for value in variables(node) if long_axes(value) > 4), None)


def not_real(node: ir.Node) -> str | None:
    dtype = node.outputs[0].dtype
    return None if dtype == ir.DataType.FLOAT else f"{dtype} tensor"


def inner_cast(node: ir.Node) -> str | None:
    source = variables(node)
    at_an_end = node.outputs[0].is_graph_output() or any(value.is_graph_input() for value in source)
    return None if at_an_end else "a Cast between two layers"


def general(soc: Soc, release: str) -> Iterator[Constraint]:
    known = operators(soc, release)
    yield Constraint(tuple(sorted(known)), "A tensor has at most six axes", over_six_axes, "Merge some of its axes.")
    yield Constraint(
        tuple(sorted(known - {"ArgMax", "ArgMin", "Cast", "Reshape"})),
        "A layer's tensors are float32",
        not_real,
        "Export it in float32, or cut the model before it with model.outputs.",
        documented=False,
    )
    flatten = ("Flatten",) if release.startswith("10_") else ()
    yield Constraint(
        ("ArgMax", "ArgMin", "Gemm", "MatMul", "ScatterElements", "ScatterND", *flatten),
        "At most four axes of an input are longer than 1",
        over_four_long_axes,
        "Merge some of its axes.",
    )
    for documented, ops in (
        (True, "Conv ConvTranspose Expand Gemm PRelu Reshape Slice Split TopK"),
        (False, "ReduceMean ReduceSum"),
        (False, "BatchNormalization Clip InstanceNormalization LayerNormalization Pad Pow ReduceMax ReduceMin Resize"),
    ):
        rule = "Only the first input is computed at run time"
        yield replace(constant_parameters(tuple(ops.split()), CUT, rule), documented=documented)
    yield Constraint(("Cast",), "A Cast stands only at an input or an output of the model", inner_cast, CUT)


def axes_from_end(node: ir.Node, index: int) -> list[int]:
    """The axes that input `index` lists, counted as TIDL does: -1 is width, -2 height and -3 channel."""
    rank = len(shape(node.inputs[0]))
    axes = constant(operand(node, index))
    if not rank:
        return []
    listed = range(rank) if axes is None else axes
    return [int(axis) % rank - rank for axis in listed]


def axis_from_end(node: ir.Node, default: int) -> int:
    rank = len(shape(node.inputs[0]))
    return int(attribute(node, "axis", default)) % rank - rank
