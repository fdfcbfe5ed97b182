"""The quantisation schemes, as data. A target selects one and adds its own rules with dataclasses.replace."""

from dataclasses import dataclass, field
from typing import Literal

from edgeship.graph.ir.operators import ARITHMETIC, CLAMPS, SHAPE_ONLY, WEIGHTED


@dataclass(frozen=True)
class LayerCosts:
    """What layers take on a target, in the time of one 8-bit MAC of a convolution. `costs.py` adds them up.

    The defaults are assumed for an accelerator that was not measured: MACs are cheap, and passes over a tensor are not.
    """

    value: float = 16.0  # each value that a layer writes
    weight: float = 16.0  # fetching each weight
    depthwise: float = 8.0  # one MAC of a depthwise convolution
    sixteen_bits: float = 2.0  # a layer's time with 16 bits, over its time with 8
    # By operator, for each value of its input: what it adds to split that layer. Any other adds one `value`.
    # Below 0, the split form is the quicker one.
    splits: dict[str, float] = field(default_factory=lambda: {"HardSwish": 32.0})
    # A split that adds 1% to the model's time must save this many per cent of the noise. By default it is about what
    # the last 16-bit layers save that a model needs without those splits.
    price: float = 1.0


@dataclass(frozen=True)
class Scheme:
    """The rules that a target sets for a QDQ model."""

    name: str
    per_channel: bool  # weights: one scale for each output channel
    asymmetric: bool  # activations may have any zero point; otherwise int8 at 0, or uint8 at 0 if never negative
    power_of_two: bool = False
    signed_storage: bool = False  # store every activation as int8, never uint8
    bias_bits: int = 32
    has_16_bits: bool = False
    wide_weights: bool = True  # a 16-bit layer's weights have 16 bits too; otherwise only its activations do
    symmetric_16_bits: bool = False  # whatever has 16 bits is int16 with a zero point of 0
    float_decoding: bool = False  # a detector's decoding stays in float; otherwise it has 16 bits, if there are any
    wide_decoding: bool = False  # it has them even though no other layer may
    wide_roots: bool = False  # a stream's squares and square roots may have 16 bits, whatever `narrow_ops` says
    narrow_ops: tuple[str, ...] = ()  # these never run in 16 bits
    converts_bits: tuple[str, ...] | None = None  # only these can take 8 bits and give 16, or the reverse; None for all
    weights_fill_range: bool = False  # the compiler scales weights anew, so that the largest is the largest integer
    shifts_only: bool = False  # a layer's sums become its output by a shift, which leaves its weights' scale not free
    tied: tuple[str, ...] = SHAPE_ONLY  # data inputs and outputs share one scale and zero point
    fixed_outputs: dict[str, tuple[float, int]] = field(default_factory=dict)  # operator: scale, int8 zero point
    symmetric_ops: tuple[str, ...] = ()  # their inputs and outputs are symmetric even if `asymmetric`
    symmetric_inputs: bool = False  # so are the model's inputs
    per_tensor_ops: tuple[str, ...] = ()  # their weights have one scale even if `per_channel`
    fuses: tuple[str, ...] = (*WEIGHTED, "BatchNormalization", *ARITHMETIC)
    fused_activations: tuple[str, ...] = CLAMPS  # no Q/DQ between one of `fuses` and one of these
    fused_silu: bool = False  # no Q/DQ between the Sigmoid and the Mul of x * Sigmoid(x)
    # What the operands of a product of two activations must be; "signed" is symmetric and never uint8.
    activation_products: Literal["any", "symmetric", "signed"] = "any"
    # ONNX Runtime runs the model itself: its weights are bounded in pairs (weights/pairs.py), and all else is uint8.
    onnxruntime_kernels: bool = False
    splits_gates: bool = True  # x * gate(x) may gain a per-channel Mul, so that x can be equalised
    convolved_gates: bool = False  # that Mul is quicker as a depthwise Conv, which it becomes if `per_channel`
    folds_hard_sigmoids: bool = False  # the layer before one computes its line, and a fused Clip its ends
    float_norms: bool = False  # a LayerNormalization computes in float, where a Mul before it need not round
    biased_products: bool = False  # a MatMul and its bias may become one Gemm between two Reshapes
    costs: LayerCosts = field(default_factory=LayerCosts)


SCHEMES = {
    scheme.name: scheme
    for scheme in (
        Scheme("per_channel", per_channel=True, asymmetric=True),
        Scheme("per_tensor", per_channel=False, asymmetric=False),
        Scheme("power_of_two", per_channel=False, asymmetric=False, power_of_two=True),
    )
}
