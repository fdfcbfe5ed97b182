"""From a canonical float graph and calibration frames to a QDQ model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
from threadpoolctl import threadpool_limits

from edgeship.accuracy.settings import Thresholds
from edgeship.graph.runtime import Feed
from edgeship.progress import track
from edgeship.quantize.layers import Layer
from edgeship.quantize.observe import observe
from edgeship.quantize.placement import Placement, unlike_outputs
from edgeship.quantize.ranges import extremes
from edgeship.quantize.rounding import Limits, Rounded, nearest
from edgeship.quantize.schemes import Scheme
from edgeship.quantize.settings import QuantizeSettings
from edgeship.quantize.solver import solve
from edgeship.quantize.stream import Stream
from edgeship.quantize.tensors import name
from edgeship.quantize.workers import Workers
from edgeship.quantize.writer import Writer


@dataclass(frozen=True)
class Quantized:
    model: ir.Model
    equalised: ir.Model | None  # the float model that was quantised, if it is not the one given
    record: dict[str, Any]


def quantize(
    model: ir.Model,
    frames: Sequence[Feed],
    scheme: Scheme | None,
    settings: QuantizeSettings,
    thresholds: Thresholds | None = None,
) -> Quantized:
    if scheme is None or settings.method == "none" or any(node.op_type == "DequantizeLinear" for node in model.graph):
        return Quantized(model, None, {"format": 1, "scheme": None, "ranges": {}, "sixteen_bit": []})
    with threadpool_limits(1), Workers(model.graph) as workers:
        observed = observe(model, frames, workers, settings.method == "solved")
        seen = observed.seen
        apart = unlike_outputs(model.graph, lambda value: seen[name(value)].peaks.max())
        placement = Placement(model.graph, scheme, apart)
        grids = {}
        for group in placement.groups:
            grids |= dict.fromkeys(group.members, group.fixed or placement.form(group).grid(*extremes(group, seen)))
        writer = Writer(model, placement, grids)
        stream = Stream(writer, frames, observed.sampled_frames, workers)

        def rounder(layer: Layer, limits: Limits) -> Rounded:
            if samples := observed.samples.get(name(layer.node)):
                targets = samples.values.reshape(layer.outputs, -1)
                return solve(layer, limits, stream.patches(layer, samples.positions), targets, workers)
            return nearest(layer, limits)

        for node in track(model.graph, "Quantising layers", len(model.graph)):
            writer.write(node, rounder)
    ranges = {name(value): list(grid.range) for value, grid in grids.items()}
    return Quantized(writer.finish(), None, {"format": 1, "scheme": scheme.name, "ranges": ranges, "sixteen_bit": []})
