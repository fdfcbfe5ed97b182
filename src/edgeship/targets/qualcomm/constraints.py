"""What Qualcomm's compiler takes in 8 bits. Tests hold these rules against the compiler, in both directions."""

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.nodes import attribute, shape
from edgeship.graph.ir.operators import POOLS, RESHAPES
from edgeship.graph.partition.constraints import Constraint, Profile, constant_parameters
from edgeship.targets.violations import output_padding_beyond_pads

MOST_AXES = 5
OPS = frozenset((
    "Conv", "ConvTranspose", "Gemm", "MatMul", *POOLS, "GlobalAveragePool", "GlobalMaxPool",
    "Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Pow", "Where", "Cast",
    "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "And", "Or", "Not",
    "Relu", "Clip", "LeakyRelu", "PRelu", "Elu", "Gelu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Softplus",
    "Abs", "Neg", "Exp", "Log", "Sqrt", "Reciprocal", "Sin", "Cos", "Atan", "Asin", "Floor", "Ceil", "Round", "Sign",
    "Softmax", "LogSoftmax", "BatchNormalization", "LayerNormalization", "InstanceNormalization", "LRN",
    "ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2", "ArgMax", "ArgMin", "TopK", "CumSum",
    *RESHAPES, "Identity", "Transpose", "Concat", "Split", "Slice", "Pad", "Expand", "Tile",
    "Gather", "GatherElements", "GatherND", "ScatterND", "DepthToSpace", "SpaceToDepth", "Resize", "GridSample",
))  # fmt: skip


def profile(name: str) -> Profile:
    fixed = "Export the model with a fixed shape, so that it folds to a constant."
    constraints = (
        Constraint(tuple(sorted(OPS)), f"A tensor has at most {MOST_AXES} axes", _too_many_axes, documented=False),
        Constraint(("ConvTranspose", *POOLS), "There is no dilation", _dilated, documented=False),
        Constraint(
            ("ConvTranspose",),
            "output_padding is at most the padding at that end",
            output_padding_beyond_pads,
            documented=False,
        ),
        Constraint(
            ("Resize",),
            "Nearest sampling must not round up, nor meet a tie that rounds down",
            _rounds,
            documented=False,
        ),
        constant_parameters(("Slice", "Pad", "Resize", "Clip", "Tile", "Expand", "TopK"), fixed),
    )
    return Profile(name, OPS, constraints)


def _too_many_axes(node: ir.Node) -> str | None:
    most = max(len(shape(value)) for value in (*node.inputs, *node.outputs) if value is not None)
    return f"{most} axes" if most > MOST_AXES else None


def _dilated(node: ir.Node) -> str | None:
    dilations = attribute(node, "dilations", [1])
    return f"dilations {dilations}" if max(dilations) > 1 else None


def _rounds(node: ir.Node) -> str | None:
    """The compiler refuses `ceil`. It takes `round_prefer_floor`, and silently rounds a tie up."""
    rounding = attribute(node, "nearest_mode", "round_prefer_floor")
    if attribute(node, "mode", "nearest") != "nearest" or rounding not in ("ceil", "round_prefer_floor"):
        return None
    sampling = attribute(node, "coordinate_transformation_mode", "half_pixel")
    if rounding == "round_prefer_floor" and sampling in ("half_pixel", "pytorch_half_pixel"):
        sizes = zip(shape(node.inputs[0]), shape(node.outputs[0]))
        if not any(((2 * np.arange(new) + 1) * old % (2 * new) == 0).any() for old, new in sizes):
            return None
    return f"{rounding} with {sampling}"
