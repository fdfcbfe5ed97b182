"""What the writer may rely on a runtime to do. For each capability that a runtime lacks, it has another form."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum


class Capability(Enum):
    """Something that TFLite's specification allows. The value says what is written for a runtime that lacks it."""

    UNBIASED_MUL = "a Mul is a depthwise convolution, or two products of opposite sign whose errors cancel"
    EXACT_MIN_MAX = "a Max or Min is a saturating SUB, and then an ADD or a SUB"
    FUSED_RELU_N1_TO_1 = "a clamp to -1..1 is a layer of its own"
    RESCALING_MEAN = "a mean or a sum is a matrix product with a constant row"
    GROUPED_CONVOLUTION = "each group of a convolution is a layer of its own"
    BROADCAST_MATMUL = "the operands of a MatMul are repeated to the same batch size"
    PAD_WIDER_THAN_KERNEL = "padding as wide as the next layer's kernel is concatenated on"
    # The runtime's constraints must then refuse a bilinear half-pixel Resize that is no whole-number enlargement.
    HALF_PIXEL_RESIZE = "a bilinear enlargement takes every other sample of one that is twice as fine"
    STRIDED_CONCATENATION = "a RESHAPE copies each part into a concatenation that interleaves them"
    PAD_BEFORE_WIDE_STRIDE = "padding before a stride above 3 is concatenated on"
    FLOAT = "a LayerNormalization computes in int16"
    TABLE_LOOKUP = "a tabulated curve is a sum of ramps, made by two convolutions"
    GELU = "a Gelu is a table"
    LONG_CONCATENATION = "more than ten parts are joined ten at a time"
    WIDENING = "int8 values become int16 by way of float"
    BROADCAST_OF_FIVE_AXES = "neighbouring axes that broadcast alike are merged"
    INT16_EXP = "a 16-bit Exp computes in float"
    TILE = "a Tile or an Expand is a concatenation"
    MEAN_OF_ANY_AXES = "a mean is taken over the height or the width of a single image"
    ARG_MIN = "an ArgMin is the ARG_MAX of the negative, and either works on the last axis"
    QUICK_DEPTHWISE = "a split gate's HardSigmoid is an ADD, and its slope is part of the MUL before it"
    QUICK_INT8_MATMUL = "a large MatMul of two activations, and attention's Softmax, compute in float"
    QUICK_NARROW_INPUT = "a strided convolution of a picture reads neighbouring pixels as channels"
    STEPS_ON_ANY_AXIS = "a Slice takes its steps along the height or the width of a single image"


@dataclass(frozen=True)
class Capabilities:
    """What one runtime can do: everything but what is `missing`, each of which has the reason why."""

    missing: Mapping[Capability, str] = field(default_factory=dict)

    def has(self, capability: Capability) -> bool:
        return capability not in self.missing
