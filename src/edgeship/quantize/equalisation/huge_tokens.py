"""Taming the few tokens to which a transformer gives huge activations.

One neuron of a middle layer fires on them, and adds the same huge vector to each in the residual stream, where it
stays. One 8-bit scale that holds it leaves every other token a few steps. The norms that follow see little but that
vector's direction, so its size can be cut at a small cost: the neuron is capped. The cap is a Clip while the model is
measured and solved. What ships has none, as the tensor's range ends there.
"""

import logging
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.edit import Builder, remove_unread, set_input
from edgeship.graph.ir.nodes import sole_reader
from edgeship.graph.ir.operators import RESHAPES
from edgeship.graph.runtime import Feed
from edgeship.quantize.calibration.samples import spread
from edgeship.quantize.calibration.sensitivity import heads
from edgeship.quantize.calibration.statistics import ChannelStats
from edgeship.quantize.copying import CopyBuilder
from edgeship.quantize.equalisation.rotation import flatten_streams
from edgeship.quantize.schemes import Scheme
from edgeship.quantize.subgraphs import feed_for, subgraph_session
from edgeship.quantize.tensors import is_activation, name
from edgeship.quantize.workers import Workers

log = logging.getLogger(__name__)

HUGE = 6.0  # times what all but the widest hundredth of a layer's neurons reach
MOST_CAPS = 3
TRIAL_FRAMES = 6
WORTH_A_CAP = 0.8  # of the error without it
PAST_THE_BEST = 1.3  # of the least error so far; so few frames leave smaller rises to chance
WORST_VECTORS = 0.99  # the quantile of the outputs' vectors that a cap may not make worse
CAP = "edgeship.cap"  # marks the Clip, in its metadata


def tame(
    model: ir.Model, frames: Sequence[Feed], stats: dict[str, ChannelStats], scheme: Scheme, workers: Workers
) -> bool:
    """Changes the graph, after which it must be measured again. Returns whether anything was changed."""
    neurons = _huge_neurons(model.graph, stats, scheme)
    if not neurons:
        return False
    trial_frames = [frames[index] for index in spread(len(frames), TRIAL_FRAMES)]
    changed = flatten_streams(model, trial_frames[0])
    for value, limit in _choose_caps(model, neurons, trial_frames, workers).items():
        log.info("%s reaches %.0f on a few tokens, and is capped at %.0f", value.name, neurons[value], limit)
        _cap(value, limit)
        changed = True
    return changed


def capped(graph: ir.Graph) -> list[ir.Value]:
    return [node.outputs[0] for node in graph if CAP in node.metadata_props]


def without_caps(model: ir.Model) -> ir.Model:
    """The model itself if it has none, and otherwise a copy."""
    if not capped(model.graph):
        return model
    model = model.clone()
    for result in capped(model.graph):
        clip = result.producer()
        assert clip is not None and clip.inputs[0] is not None
        source = clip.inputs[0]
        result.replace_all_uses_with(source)
        remove_unread(model.graph, [clip])
        source.name = result.name
    return model


def _huge_neurons(graph: ir.Graph, stats: dict[str, ChannelStats], scheme: Scheme) -> dict[ir.Value, float]:
    """The layers' outputs that a GELU reads and that have such neurons, each with its peak. The worst come first."""
    if not any(node.op_type == "LayerNormalization" for node in graph) or "Clip" not in scheme.fused_activations:
        return {}
    found: list[tuple[float, ir.Value, float]] = []
    for gelu in (node for node in graph if node.op_type == "Gelu"):
        value, reader = gelu.inputs[0], gelu
        while value and (producer := value.producer()) and producer.op_type in RESHAPES and sole_reader(value):
            value, reader = producer.inputs[0], producer
        producer = value.producer() if value else None
        if value and producer and producer.op_type in scheme.fuses and sole_reader(value) is reader:
            highs = stats[name(value)].high.max(0)
            if highs.max() > HUGE * (usual := float(np.quantile(highs, 0.99))) > 0:
                found.append((float(highs.max()) / usual, value, float(highs.max())))
    return {value: peak for _, value, peak in sorted(found, key=lambda entry: -entry[0])[:MOST_CAPS]}


def _choose_caps(
    model: ir.Model, peaks: dict[ir.Value, float], frames: list[Feed], workers: Workers
) -> dict[ir.Value, float]:
    """Halves each cap in turn, for as long as it saves more rounding than it does harm.

    Where the tokens are themselves an output, the mean hides that a cap loses the huge ones. So the worst count too.
    """
    outputs = list(heads(model.graph))
    plain = subgraph_session(CopyBuilder.whole(model), outputs)
    expected = workers.all(lambda frame: plain.run(None, feed_for(plain, frame)), frames)
    builder, inputs = _roughly_quantised(model, peaks)
    runner = subgraph_session(builder, outputs)

    def error(limits: dict[ir.Value, float]) -> tuple[float, float]:
        """The mean, and that of the worst vectors."""
        given = {inputs[value]: np.array(limits.get(value, np.inf), np.float32) for value in peaks}
        answers = workers.all(lambda frame: runner.run(None, feed_for(runner, frame | given)), frames)
        pairs = [(np.array(wanted), np.array(got)) for wanted, got in zip(zip(*expected), zip(*answers))]
        shares = [np.mean((got - wanted) ** 2, -1) / (wanted.var() + 1e-20) for wanted, got in pairs]
        return sum(float(each.mean()) for each in shares), sum(
            float(np.quantile(each, WORST_VECTORS)) for each in shares
        )

    chosen: dict[ir.Value, float] = {}
    least, worst_so_far = error(chosen)
    for value, peak in peaks.items():
        # The largest integer times a power of two, which every scheme can end a range at.
        limit, errors = float(2 ** np.floor(np.log2(peak / 2)) * 127 / 128), {np.inf: WORTH_A_CAP * least}
        worsts = {np.inf: worst_so_far}
        while limit > peak / 64:
            mean, worst = error(chosen | {value: limit})
            log.info("A cap of %.0f on %s leaves an error of %.3f, and %.3f at worst", limit, value.name, mean, worst)
            if mean > PAST_THE_BEST * min(errors.values()) or worst > PAST_THE_BEST * min(worsts.values()):
                break
            errors[limit], worsts[limit] = mean, worst
            limit /= 2
        if (best := min(errors, key=errors.__getitem__)) < np.inf:
            chosen[value], least, worst_so_far = best, errors[best], worsts[best]
    return chosen


def _roughly_quantised(model: ir.Model, neurons: dict[ir.Value, float]) -> tuple[CopyBuilder, dict[ir.Value, str]]:
    """A copy with an input for each cap. It rounds what the GELUs write and the norms read, to each frame's range."""
    builder, inputs = CopyBuilder(model), {}
    stand_ins: dict[ir.Value | None, ir.Value] = {}
    for node in model.graph:
        builder.copy(node, [stand_ins.get(value, value) for value in node.inputs])
        for value in filter(is_activation, node.outputs):
            if value in neurons:
                limit = builder.input(ir.val("limit", ir.DataType.FLOAT, ()), "limit")
                stand_ins[value], inputs[value] = builder.op("Min", value, limit), name(limit)
            elif node.op_type == "Gelu" or any(reader.op_type == "LayerNormalization" for reader in value.consumers()):
                stand_ins[value] = builder.op(
                    "DequantizeLinear", *builder.op("DynamicQuantizeLinear", value, outputs=3)
                )
    return builder, inputs


def _cap(value: ir.Value, limit: float) -> None:
    """The Clip's output takes over the tensor's name, as it is the one that is stored."""
    reader = value.consumers()[0]
    result = Builder(reader).op("Clip", value, None, limit)
    result.producer().metadata_props[CAP] = ""
    set_input(reader, 0, result)
    value.name, result.name = result.name, value.name
