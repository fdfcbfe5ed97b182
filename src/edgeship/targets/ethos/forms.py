"""The forms in which the TFLite writer keeps a layer on the NPU, and those for measuring it on TFLite Micro."""

from edgeship.targets.tflite.writer.capabilities import Capabilities, Capability

_NOT_ON_THE_NPU = {
    Capability.FLOAT: "The NPU has no floating point",
    Capability.TABLE_LOOKUP: "Vela leaves a GATHER to the CPU on the U55 and the U65",
    Capability.MEAN_OF_ANY_AXES: "Vela leaves a MEAN over channels, or of a batch, to the CPU",
    Capability.PAD_BEFORE_WIDE_STRIDE: "Vela folds a PAD into a layer with a stride above 3, and then fails on it",
    Capability.QUICK_DEPTHWISE: "The U85 runs a chain of element-wise layers as one",
    Capability.ARG_MIN: "The NPU has only ARG_MAX, over channels",
    Capability.STEPS_ON_ANY_AXIS: "The NPU steps only over the height and the width",
}
# Vela makes a table of a GELU or an EXP, and copies of the others, so both files compute the same values.
_NOT_ON_MICRO = {
    Capability.GELU: "TFLite Micro has no GELU",
    Capability.INT16_EXP: "TFLite Micro has EXP only in float",
    Capability.LONG_CONCATENATION: "TFLite Micro joins at most ten tensors",
    Capability.TILE: "TFLite Micro has no TILE",
}

FOR_VELA = Capabilities(_NOT_ON_THE_NPU)
FOR_MICRO = Capabilities(_NOT_ON_THE_NPU | _NOT_ON_MICRO)

MICRO = "micro"  # the bundle's folder for TFLite Micro
BEFORE_VELA = f"{MICRO}/before_vela.tflite"
