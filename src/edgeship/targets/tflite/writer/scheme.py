"""TFLite's int8 rules, stated to the quantiser so that it optimises for what will run."""

from dataclasses import replace

from edgeship.quantize.schemes import Scheme

# Their outputs must have their inputs' scale and zero point.
TIED = ("AveragePool", "Concat", "Resize", "Max", "Min", "ReduceMax", "ReduceMin", "GlobalMaxPool", "Expand", "Tile")
TABULATED = (
    "Abs", "Celu", "Cos", "Elu", "Erf", "Exp", "Log", "Mish", "Pow", "Reciprocal", "Selu", "Sin", "Softplus",
    "Softsign", "Sqrt",
)  # fmt: skip
FIXED_OUTPUTS = {  # the scale and zero point that the specification prescribes
    "Sigmoid": (1 / 256, -128),
    "Softmax": (1 / 256, -128),
    "Tanh": (1 / 128, 0),
    "LogSoftmax": (1 / 16, 127),
}
# A symmetric input of -3..3 then maps step for step onto the output. With 255 steps on each side, every value would be
# a rounding tie, and runtimes break ties differently.
HARD_SIGMOID = {"HardSigmoid": (1 / 254, -128)}
# These have no int16 form that both TFLite Micro and an NPU run.
ONLY_8_BITS = (
    *(op for op in TABULATED if op != "Exp"),
    "ArgMax", "ArgMin", "Gelu", "GlobalMaxPool", "HardSwish", "LogSoftmax", "MatMul", "Pad", "PRelu",
    "ReduceMax", "ReduceMin", "ReduceSum", "Resize",
)  # fmt: skip


def with_16_bit_activations(scheme: Scheme) -> Scheme:
    """TFLite's 16x8 mode, for the layers that need it."""
    return replace(scheme, has_16_bits=True, wide_weights=False, symmetric_16_bits=True, narrow_ops=ONLY_8_BITS)


def with_int8_rules(scheme: Scheme) -> Scheme:
    fixed = FIXED_OUTPUTS | (HARD_SIGMOID if scheme.asymmetric else {})
    return replace(
        scheme,
        signed_storage=True,
        tied=(*scheme.tied, *TIED),
        fixed_outputs=fixed,
        symmetric_ops=tuple(HARD_SIGMOID),
        biased_products=True,
        folds_hard_sigmoids=True,
    )
