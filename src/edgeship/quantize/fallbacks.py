"""What the quantiser says when it gives up a step at a cost in accuracy. Each function yields a sentence, or none."""

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from edgeship.graph.ir.nodes import constant
from edgeship.graph.ir.operators import WEIGHTED
from edgeship.quantize.qdq.placement import data_inputs
from edgeship.quantize.schemes import Scheme
from edgeship.quantize.tensors import name
from edgeship.quantize.weights.layers import WeightedLayer, layers_of

MOST_NAMED = 3


def for_equalisation(error: float, tolerance: float) -> Iterator[str]:
    if error > tolerance:
        yield (
            f"Equalisation was dropped: the equalised model differs from its source by {error:.2%} of an output, "
            f"above the {tolerance:.1%} allowed. If the model ends in a sort or a threshold, cut that off with "
            "model.outputs."
        )


def for_speed(usual: float, added: float) -> Iterator[str]:
    """Both are the share of the model's time that split gates add: by default, and in this build."""
    if added < usual:
        saved = (usual - added) / (1 + usual)
        yield f"quantize.optimise=speed splits fewer gates, which saves {saved:.1%} of the time by the target's costs."
    else:
        why = "the gate has no accuracy to spare" if usual else "no layer that was added for accuracy takes time here"
        yield f"quantize.optimise=speed gives the usual build, as {why}."


def for_weight_layouts(graph: ir.Graph, scheme: Scheme) -> Iterator[str]:
    unsolved = [
        name(node)
        for node in graph
        if node.op_type in WEIGHTED
        and not WeightedLayer.of(node)
        and any(constant(value) is not None for value in data_inputs(node) if value in node.inputs[:2])
    ]
    if unsolved:
        yield (
            f"The weights of {_listed(unsolved)} are rounded to nearest with one scale, and are not equalised: that "
            "needs a layer that multiplies an activation by a constant kernel or matrix and adds a plain bias."
        )
    one_scale = [
        name(layer.node)
        for layer in layers_of(graph)
        if scheme.per_channel and layer.node.op_type not in scheme.per_tensor_ops and not layer.has_output_axis
    ]
    if one_scale:
        yield (
            f"The weights of {_listed(one_scale)} have one scale, not one for each channel: a grouped ConvTranspose "
            "has no axis that counts its outputs."
        )


def for_decoding(tensors: Sequence[str]) -> Iterator[str]:
    if tensors:
        yield (
            f"The decoding of boxes is rounded to 8 bits at {_listed(tensors)}, where the target has neither float nor "
            "16 bits. To decode in your application, cut the model before that with model.outputs."
        )


def for_overflows(tensors: Sequence[str]) -> Iterator[str]:
    if tensors:
        yield (
            f"The sensitivity of {_listed(tensors)} could not be measured, as the gradient is not finite there. Ranges "
            "and equalisation take no account of the noise in those channels."
        )


def for_memory(frames: int, wanted: int) -> Iterator[str]:
    if frames < wanted:
        yield f"Weights were solved on {frames} calibration frames, not {wanted}: more would take too much memory."


def for_large_biases(layers: Sequence[str], scheme: Scheme) -> Iterator[str]:
    if layers:
        yield (
            f"The weights of {_listed(layers)} lose a bit or more: at their own scale, the bias would not fit "
            f"{scheme.bias_bits} bits."
        )


def for_mixed_precision(passed: bool, promoted: bool, budget: float, budget_was_the_limit: bool) -> Iterator[str]:
    if not passed and not promoted:
        remedy = " Raise quantize.mixed_budget, up to 1." if budget_was_the_limit else ""
        yield (
            "Every layer keeps 8 bits, though that misses the gate on the calibration frames: no choice of 16-bit "
            f"layers that was worth trying, within {budget:.0%} of the MACs, passes either.{remedy}"
        )


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(f"'{item}'" for item in names[:MOST_NAMED])
    return shown if len(names) <= MOST_NAMED else f"{shown} and {len(names) - MOST_NAMED} more"
