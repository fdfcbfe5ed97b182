"""The quantisation schemes, as data. A target selects one and adds its own rules with dataclasses.replace."""

from dataclasses import dataclass, field

SHAPE_ONLY = (
    "Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Split", "Gather", "Pad",
    "DepthToSpace", "SpaceToDepth", "MaxPool", "Identity",
)  # fmt: skip


@dataclass(frozen=True)
class Scheme:
    name: str
    per_channel: bool  # weights: one scale for each output channel
    asymmetric: bool  # activations may have any zero point; otherwise int8 at 0, or uint8 at 0 if never negative
    power_of_two: bool = False
    signed_storage: bool = False  # store every activation as int8, never uint8
    bias_bits: int = 32
    has_16_bits: bool = False
    narrow_ops: tuple[str, ...] = ()  # these never run in 16 bits
    tied: tuple[str, ...] = SHAPE_ONLY  # data inputs and outputs share one scale and zero point
    fixed_outputs: dict[str, tuple[float, int]] = field(default_factory=dict)  # operator: scale, int8 zero point
    symmetric_ops: tuple[str, ...] = ()  # their inputs and outputs are symmetric even if `asymmetric`
    symmetric_inputs: bool = False  # so are the model's inputs
    per_tensor_ops: tuple[str, ...] = ()  # their weights have one scale even if `per_channel`
    fuses: tuple[str, ...] = (
        "Conv",
        "ConvTranspose",
        "Gemm",
        "MatMul",
        "BatchNormalization",
        "Add",
        "Sub",
        "Mul",
        "Div",
    )
    fused_activations: tuple[str, ...] = ("Relu", "Clip")  # no Q/DQ between one of `fuses` and one of these
    fused_silu: bool = False  # no Q/DQ between the Sigmoid and the Mul of x * Sigmoid(x)
    activation_products: str = "any"  # a product of two activations is "symmetric", or "signed" (never uint8) too
    splits_gates: bool = True  # x * gate(x) may gain a per-channel Mul, so that x can be equalised
    biased_products: bool = False  # a MatMul and its bias may become one Gemm between two Reshapes


SCHEMES = {
    scheme.name: scheme
    for scheme in (
        Scheme("per_channel", per_channel=True, asymmetric=True),
        Scheme("per_tensor", per_channel=False, asymmetric=False),
        Scheme("power_of_two", per_channel=False, asymmetric=False, power_of_two=True),
    )
}
