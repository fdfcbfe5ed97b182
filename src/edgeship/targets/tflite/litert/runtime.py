"""What LiteRT accepts: all that the writer can write. Its own kernels are slow at a few forms."""

from dataclasses import replace

from edgeship.graph.partition.constraints import Profile
from edgeship.targets.tflite.runtime import TFLiteRuntime
from edgeship.targets.tflite.writer.capabilities import Capabilities, Capability
from edgeship.targets.tflite.writer.constraints import COMPUTING, WRITABLE, WRITER_CONSTRAINTS, rank_between

SLOW = {
    Capability.QUICK_INT8_MATMUL: "LiteRT's int8 BATCH_MATMUL takes seven times as long as XNNPACK's in float",
    Capability.QUICK_NARROW_INPUT: "XNNPACK's int8 convolution reads eight channels at each tap, however few there are",
}
OLD = {  # in the releases that boards have
    Capability.WIDENING: "TFLite up to 2.14 cannot QUANTIZE from int8 to int16",
    Capability.BROADCAST_OF_FIVE_AXES: "TFLite up to 2.14 aborts on some broadcasts of five axes",
}

LITERT = TFLiteRuntime(
    profile=Profile("litert", WRITABLE, (*WRITER_CONSTRAINTS, rank_between(1, 5, COMPUTING))),
    capabilities=Capabilities(SLOW | OLD),
)
WITH_DELEGATE = replace(LITERT, capabilities=Capabilities(OLD))  # which has kernels of its own, and may have no float
