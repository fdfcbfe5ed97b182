"""What each SoC allows of a quantised model."""

from dataclasses import replace

from edgeship.quantize.schemes import SCHEMES, Scheme
from edgeship.targets.tidl.socs import Soc

PER_TENSOR_WEIGHTS = ("ConvTranspose", "BatchNormalization", "DeformConv", "PRelu")
# Only Conv, Gemm, MatMul, Add, Concat, Softmax and LayerNormalization can use a zero point, and only Reshape,
# Flatten and Transpose pass one on.
SYMMETRIC = (
    *PER_TENSOR_WEIGHTS, "Mul", "Sub", "Div", "Sum", "Max", "Pow",
    "Relu", "Clip", "LeakyRelu", "Elu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Gelu", "Mish",
    "Abs", "Neg", "Floor", "Sqrt", "Exp", "Log", "Sin", "Cos", "Tan", "Sinh", "Cosh", "Asin", "Acos", "Atan", "Asinh",
    "MaxPool", "AveragePool", "GlobalAveragePool", "Resize", "GridSample", "InstanceNormalization",
    "ArgMax", "TopK", "ReduceMin", "ReduceMax", "Gather", "ScatterND", "ScatterElements",
    "DepthToSpace", "SpaceToDepth", "Slice", "Split", "Pad", "Squeeze", "Unsqueeze",
)  # fmt: skip


def schemes_of(soc: Soc) -> list[Scheme]:
    """The default comes first."""
    schemes = [replace(scheme, has_16_bits=True, fused_silu=True, biased_products=True) for scheme in SCHEMES.values()]
    if not soc.per_channel:
        # TDA4VM has a 16-bit bias, and cannot multiply a signed matrix by an unsigned one.
        return [
            replace(scheme, bias_bits=16, activation_products="signed") for scheme in schemes if not scheme.per_channel
        ]
    return [
        replace(
            scheme,
            symmetric_ops=SYMMETRIC,
            symmetric_inputs=True,
            per_tensor_ops=PER_TENSOR_WEIGHTS,
            activation_products="symmetric",
            narrow_ops=("ConvTranspose",) if soc.small else (),
        )
        for scheme in schemes
    ]
