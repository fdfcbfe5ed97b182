"""TFLite's int8 rules, stated to the quantiser so that it optimises for what will run."""

from dataclasses import replace

from edgeship.quantize.schemes import Scheme

TIED = ("AveragePool", "Concat", "Resize", "Max", "Min", "ReduceMax", "ReduceMin", "GlobalMaxPool", "Expand", "Tile")
FIXED_OUTPUTS = {
    "Sigmoid": (1 / 256, -128),
    "Softmax": (1 / 256, -128),
    "Tanh": (1 / 128, 0),
    "LogSoftmax": (1 / 16, 127),
}


def with_int8_rules(scheme: Scheme) -> Scheme:
    return replace(scheme, signed_storage=True, tied=(*scheme.tied, *TIED), fixed_outputs=FIXED_OUTPUTS)
