"""Equalisation: an equal float model whose channels make better use of the ranges that they share."""

import numpy as np
import onnx_ir as ir

from edgeship.graph.analysis.ranges import useful_range
from edgeship.graph.ir.edit import Builder, set_input
from edgeship.graph.ir.nodes import constant, operand, shape
from edgeship.graph.ir.operators import NORMALISATIONS
from edgeship.quantize.calibration.sensitivity import Sensitivity
from edgeship.quantize.calibration.statistics import ChannelStats, Observations
from edgeship.quantize.costs import model_time, split_time
from edgeship.quantize.equalisation.noise import NoiseModel
from edgeship.quantize.equalisation.scale_groups import GatedActivation, ScaleGroups
from edgeship.quantize.schemes import Scheme
from edgeship.quantize.tensors import ChannelAxes, is_activation, name
from edgeship.quantize.weights.layers import WeightedLayer

LEAST_TIME = 0.001  # of the model's: a layer has to be started, however few values it has

Factors = dict[ir.Value, np.ndarray]


def choose_factors(graph: ir.Graph, noise_model: NoiseModel, rounds: int, scheme: Scheme, price: float) -> np.ndarray:
    """A factor for each scale group. A first search, with every gate split, shows which splits are worth their time."""
    scale_groups = noise_model.scale_groups
    ones, pinned = np.ones(scale_groups.count), scale_groups.pinned.copy()
    factors = noise_model.minimise(ones, pinned, rounds)
    if scale_groups.gates:
        best = noise_model.noise(factors)
        saved = noise_model.savings(noise_model.noise(ones), best)
        indices = [scale_groups.indices[gate.source] for gate in scale_groups.gates]
        whole = model_time(graph, scheme.costs)
        added = [split_time(gate.node, gate.source, scheme.costs) / whole for gate in scale_groups.gates]
        gained = [saved[own][~pinned[own]].sum() for own in indices]
        worth = [time <= 0 or gain > price * max(time, LEAST_TIME) * best.total for gain, time in zip(gained, added)]
        # Where gates share factors, one that is worth splitting has the last word.
        for own, split in sorted(zip(indices, worth), key=lambda pair: pair[1]):
            pinned[own] = scale_groups.pinned[own] | (not split)
        factors = noise_model.minimise(factors, pinned, rounds // 2)
    _make_exact(graph, scale_groups, factors, pinned, scheme)
    return factors


def time_of_splits(graph: ir.Graph, scale_groups: ScaleGroups, factors: np.ndarray, scheme: Scheme) -> float:
    """The share of the model's time that these factors add, by the gates that they split."""
    gates = [gate for gate in scale_groups.gates if (factors[scale_groups.indices[gate.source]] != 1).any()]
    added = sum(max(0, split_time(gate.node, gate.source, scheme.costs)) for gate in gates)
    return added / model_time(graph, scheme.costs)


def _make_exact(
    graph: ir.Graph, scale_groups: ScaleGroups, factors: np.ndarray, pinned: np.ndarray, scheme: Scheme
) -> None:
    """Lowers factors until the 8-bit constants that carry them are exact."""
    for node in graph:
        if node.op_type in NORMALISATIONS and (gains := constant(node.inputs[1])) is not None:
            own = scale_groups.indices.get(node.outputs[0])
            if own is not None and not pinned[own].any() and gains.any():
                scaled = np.abs(gains) * factors[own]
                step = _binary_step(scaled, 127)
                wanted = np.maximum(np.floor(scaled / step), 1) * step
                factors[own] *= np.divide(wanted, scaled, out=np.ones_like(scaled), where=scaled > step / 2)
    # Where gates share factors, multiples of a coarser step are still multiples of a finer one.
    by_mul = [gate for gate in scale_groups.gates if not _splits_by_conv(gate, scale_groups, scheme)]
    gated = [scale_groups.indices[gate.source] for gate in by_mul]
    for own in sorted(gated, key=lambda own: -factors[own].min()):
        step = min(_binary_step(1 / factors[own], 255), 1)
        factors[own] = 1 / (np.ceil(1 / factors[own] / step - 1e-9) * step)


def _binary_step(values: np.ndarray, levels: int) -> float:
    return float(2 ** np.ceil(np.log2(values.max() / levels)))


def rescale(graph: ir.Graph, scale_groups: ScaleGroups, factors: Factors) -> None:
    """Multiplies each activation by its factors, by changing the constants around it."""
    for node in graph:
        result = node.outputs[0]
        if layer := WeightedLayer.of(node):
            rescale_layer(layer, factors.get(layer.source), factors.get(result))
        elif (own := factors.get(result)) is not None and node.op_type in ("Add", "Sub", *NORMALISATIONS):
            for index, value in enumerate(node.inputs[:3]):
                if (array := constant(value)) is not None:
                    shaped = own if node.op_type in NORMALISATIONS else scale_groups.channels.along(result, own)
                    set_input(node, index, array * shaped)


def rescale_layer(layer: WeightedLayer, ins: np.ndarray | None, outs: np.ndarray | None) -> None:
    """Changes the weights and bias to suit an input multiplied by `ins` and an output multiplied by `outs`."""
    if ins is None and outs is None:
        return
    weights = layer.weights()
    groups, outputs, inputs, taps = weights.shape
    scaled = weights.reshape(groups, outputs, -1) * (np.float32(1) if outs is None else outs.reshape(groups, -1, 1))
    if ins is not None:
        scaled /= np.repeat(ins, taps).reshape(groups, 1, inputs * taps)
    if outs is not None and operand(layer.node, 2) is not None:
        set_input(layer.node, 2, layer.bias() * outs)
    set_input(layer.node, 1, layer.stored(scaled))


def scale_and_shift(
    layer: WeightedLayer, factors: np.ndarray, shift: np.ndarray, observed: Observations, sensitivity: Sensitivity
) -> None:
    """Makes the layer give factors * y + shift in place of y, and changes what was measured of y to match."""
    bias = layer.bias() * factors + shift
    rescale_layer(layer, None, factors)
    set_input(layer.node, 2, bias)
    rescale_measurements({layer.result: factors}, observed, sensitivity)
    stats = observed.stats[name(layer.result)]
    observed.stats[name(layer.result)] = ChannelStats(stats.low + shift, stats.high + shift, stats.mean + shift)
    if samples := observed.samples.get(name(layer.node)):
        samples.values += shift[:, None, None]


def is_image(value: ir.Value, channels: ChannelAxes) -> bool:
    """Whether any target can run a depthwise Conv on it."""
    return len(shape(value)) == 4 and shape(value)[0] == 1 and channels.axis(value) == 1


def by_channel(builder: Builder, image: ir.Value, factors: np.ndarray) -> ir.Value:
    """Multiplies each channel by its factor, with a depthwise Conv."""
    return builder.op("Conv", image, factors.reshape(-1, 1, 1, 1), group=len(factors))


def _splits_by_conv(gate: GatedActivation, scale_groups: ScaleGroups, scheme: Scheme) -> bool:
    """A scale for each channel holds any factors exactly."""
    is_gate = gate.node.op_type not in NORMALISATIONS
    return scheme.convolved_gates and scheme.per_channel and is_gate and is_image(gate.source, scale_groups.channels)


def split(gate: GatedActivation, scale_groups: ScaleGroups, factors: np.ndarray, scheme: Scheme) -> ir.Node:
    """Adds a layer that takes the factors out again for the gate alone, and returns the node that computes the gate."""
    builder = Builder(gate.node)
    if _splits_by_conv(gate, scale_groups, scheme):
        unscaled = by_channel(builder, gate.source, 1 / factors)
    else:
        unscaled = builder.op("Mul", gate.source, scale_groups.channels.along(gate.source, 1 / factors))
    if gate.node.op_type != "HardSwish":
        set_input(gate.node, 0, unscaled)
        return gate.node
    gate_value = builder.op("HardSigmoid", unscaled, alpha=1 / 6, beta=0.5)
    product = builder.op("Mul", gate.source, gate_value)
    product.producer().name = gate.node.name
    builder.replace(product)
    return gate_value.producer()


def equalise(
    graph: ir.Graph,
    scale_groups: ScaleGroups,
    chosen: np.ndarray,
    observed: Observations,
    sensitivity: Sensitivity,
    scheme: Scheme,
) -> list[str]:
    """Changes the graph, and what was measured on it to match. Returns the names of the gates that were split."""
    factors = {
        value: chosen[own].astype(np.float32) for value, own in scale_groups.indices.items() if (chosen[own] != 1).any()
    }
    rescale(graph, scale_groups, factors)
    stats = observed.stats
    # Some targets are quicker with a split gate than with their own kernel for the whole.
    unscaled = {
        gate: stats[name(gate.source)]
        for gate in scale_groups.gates
        if gate.source in factors or split_time(gate.node, gate.source, scheme.costs) < 0
    }
    rescale_measurements(factors, observed, sensitivity)
    # The last comes first, as a split replaces a tensor that may be the source of the next gate.
    for gate, before in reversed(unscaled.items()):
        node = split(gate, scale_groups, chosen[scale_groups.indices[gate.source]], scheme)
        source = node.inputs[0]
        assert source is not None and is_activation(source)
        stats[name(source)] = before.within(useful_range(source))
        zero_to_one = ChannelStats(before.low * 0, before.high * 0 + 1, before.mean * 0 + 0.5)
        stats.setdefault(name(node.outputs[0]), zero_to_one)
    return [name(gate.node) for gate in unscaled]


def rescale_measurements(factors: Factors, observed: Observations, sensitivity: Sensitivity) -> None:
    """Scales what was measured as the tensors themselves were scaled."""
    for value, own in factors.items():
        key, producer = name(value), value.producer()
        observed.stats[key] = observed.stats[key].times(own)
        for table, power in ((sensitivity.gains, -2), (sensitivity.peak_gains, -2), (sensitivity.variances, 2)):
            if key in table:
                table[key] = table[key] * own**power
        if producer is not None and (samples := observed.samples.get(name(producer))):
            samples.values *= own[:, None, None]
