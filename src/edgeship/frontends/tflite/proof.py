"""Holding each translated layer against LiteRT, on the inputs that LiteRT gave it.

End to end, one tie that rounds the other way would grow until an int8 model no longer compared.
"""

import numpy as np

from edgeship.errors import UserError
from edgeship.frontends.tflite.translation import TO_PLANAR, SourceLayer
from edgeship.graph.verify.equivalence import TINY, TOLERANCE, difference
from edgeship.graph.verify.tracing import RunFailed, Tensors, run_nodes

MOST_STEPS = 3  # LiteRT's integer kernels round more than once
HYBRID_TOLERANCE = 0.05  # LiteRT rounds a float input to 8 bits when the weights have them; we leave it in float
SQUASHING = ("LOGISTIC", "SOFTMAX")  # their error is measured against 1, however small they come out


def prove(layer: SourceLayer, known: Tensors) -> None:
    """Raises UserError unless the layer's nodes give what LiteRT did. `known` holds what they read."""
    if not layer.nodes:
        return
    try:
        found = known | run_nodes(layer.nodes, known)
    except RunFailed as failure:
        raise _fault(layer, str(failure)) from failure
    is_hybrid = any(tensor and tensor.is_constant and tensor.grid for tensor in layer.inputs)
    for tensor in layer.outputs:
        expected = tensor.real.transpose(TO_PLANAR) if layer.planar else tensor.real
        result = found[layer.translation.values[tensor, layer.planar]]
        if tensor.grid is not None and expected.shape == result.shape:
            steps = np.abs(result - expected).max(initial=0) / tensor.grid.scale.item()
            if steps * 256 / 256**tensor.stored.itemsize > MOST_STEPS + 0.5:
                raise _fault(layer, f"it is off by {steps:.0f} steps")
            continue
        error = difference(expected, result, 1.0 if layer.kind in SQUASHING else TINY)
        if error > (HYBRID_TOLERANCE if is_hybrid else TOLERANCE):
            raise _fault(layer, f"it is off by {error:.2g} of its largest value")


def _fault(layer: SourceLayer, detail: str) -> UserError:
    return UserError(
        f"{layer.kind} '{layer.outputs[0].name}' does not give in ONNX what LiteRT gives: {detail}",
        "Unless the file is damaged, this is a fault in edgeship; please report it. An ONNX export avoids it.",
    )
