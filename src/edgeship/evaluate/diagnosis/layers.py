"""Where a QDQ model's error arises: each quantised tensor against the float model's, on a few frames.

`accumulated` is the error as the model runs. `alone` is what one layer adds when given the float model's inputs,
rounded. A copy of the model that is cut at every quantised tensor gives that for all layers in one pass.
"""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import onnx_ir as ir

from edgeship.frames.frameset import Feed
from edgeship.graph import runtime
from edgeship.graph.analysis.ranges import gate_floor, is_logits_or_mask, useful_range
from edgeship.graph.ir.operators import QDQ, WEIGHTED
from edgeship.graph.ir.qdq import QuantParams, activation_params
from edgeship.tasks.parts import decibels

SAMPLE = 20_000  # values of a tensor that are compared on each frame

# "stored" is the rounding and clipping of this tensor only.
ErrorSource = Literal["accumulated", "alone", "stored", "clipping"]


@dataclass
class LayerError:
    """The error at one quantised tensor, and the layers that compute it from earlier ones."""

    name: str
    op: str
    tensor: str
    params: QuantParams
    useful: tuple[float, float]  # its readers cannot tell values beyond these apart
    floor: np.ndarray | None  # the same for each channel, where they differ
    has_weights: bool
    reads: list[str]
    members: list[str]  # the names of those layers
    energy: dict[str, float] = field(default_factory=dict)
    values: int = 0
    outside: int = 0
    peaks: np.ndarray | None = None
    steps: float = math.inf  # by how many its median channel varies

    def db(self, error: ErrorSource) -> float:
        """The SQNR that this error alone would give."""
        return decibels(self.energy["signal"], self.energy[error])

    @property
    def clipped(self) -> float:
        return self.outside / self.values

    @property
    def spread(self) -> float:
        """The range of its largest channel over that of its median one."""
        live = () if self.peaks is None else self.peaks[self.peaks > 0]
        return float(np.max(live) / np.median(live)) if len(live) > 1 else 1.0

    def observe(self, exact: np.ndarray, codes: dict[str, np.ndarray]) -> None:
        if exact.ndim == 4:
            peaks = np.minimum(exact.max((0, 2, 3)), self.useful[1]), -np.maximum(exact.min((0, 2, 3)), self.useful[0])
            self.peaks = np.max([*peaks, peaks[0] if self.peaks is None else self.peaks], 0)
            if math.isinf(self.steps) and exact[0, 0].size >= 16:
                self.steps = float(np.median(exact[:, :, ::2].std((0, 2, 3), np.float64))) / self.params.scale
        step = _stride(exact.size)
        floor = self.useful[0] if self.floor is None else np.broadcast_to(self.floor, exact.shape).flat[::step]
        wanted = exact.reshape(-1)[::step].astype(np.float64).clip(floor, self.useful[1])
        low, high = self.params.range
        self.values += wanted.size
        self.outside += int(((wanted < low - self.params.scale) | (wanted > high + self.params.scale)).sum())
        offset = wanted.mean() if np.ptp(wanted) else 0  # where nothing varies, the level is all there is to keep
        errors = {"signal": wanted - offset, "clipping": wanted.clip(low, high) - wanted}
        if self.useful[0] < -1 and self.useful[1] < math.inf:  # a gate's input may well be saturated throughout
            errors["signal"] = np.hypot(errors["signal"], 1)
        for name, found in codes.items():
            got = self.params.dequantize(found.reshape(-1)[::step], np.float64)
            errors[name] = got.clip(floor, self.useful[1]) - wanted
        for name, error in errors.items():
            self.energy[name] = self.energy.get(name, 0.0) + float(np.square(error).sum())


def _stride(size: int) -> int:
    """Prime to the size, so that the sample favours no row, column or channel."""
    step = max(1, size // SAMPLE)
    while math.gcd(step, size) > 1:
        step += 1
    return step


def measure(reference: Path, quantized: Path, frames: list[Feed]) -> list[LayerError]:
    """`reference` is the float model that was quantised. Empty if nothing in `quantized` is."""
    exact_model, model = ir.load(reference), ir.load(quantized)
    exact = {value.name: value for node in exact_model.graph for value in node.outputs}
    exact |= {value.name: value for value in exact_model.graph.inputs}
    found = {node: layer for node in model.graph if (layer := _layer(node, exact))}
    if not found:
        return []
    _expose(exact_model, [exact[layer.tensor] for layer in found.values() if exact[layer.tensor].producer()])
    exact_session = runtime.session(exact_model, pooled=False)
    model.graph.outputs.clear()
    for node, layer in found.items():
        node.outputs[0].dtype = ir.DataType.from_numpy(np.dtype(layer.params.dtype))
    _expose(model, [node.outputs[0] for node in found])
    whole = runtime.session(model, pooled=False)
    for node in found:
        written = node.outputs[0]
        cut = ir.Value(name=f"{written.name}/cut", type=written.type, shape=exact[found[node].tensor].shape)
        for reader, position in tuple(written.uses()):
            reader.replace_input_with(position, cut)
        model.graph.inputs.append(cut)
    apart = runtime.session(model, pooled=False)
    layers = {str(node.outputs[0].name): layer for node, layer in found.items()}
    for feed in frames:
        values = feed | runtime.run(exact_session, feed)
        stored = {
            f"{code}/cut": layer.params.quantize(values[layer.tensor], np.float32) for code, layer in layers.items()
        }
        accumulated, alone = runtime.run(whole, feed), runtime.run(apart, feed | stored)
        for code, layer in layers.items():
            codes = {"accumulated": accumulated[code], "alone": alone[code], "stored": stored[f"{code}/cut"]}
            layer.observe(values[layer.tensor], codes)
        del values, stored, accumulated, alone  # before the next frame's are made
    return list(layers.values())


def _expose(model: ir.Model, values: list[ir.Value]) -> None:
    model.graph.outputs.extend(value for value in dict.fromkeys(values) if not value.is_graph_output())


def _layer(node: ir.Node, exact: dict[str | None, ir.Value]) -> LayerError | None:
    params = activation_params(node)
    if params is None or (source := node.inputs[0]) is None:
        return None
    # Before a graph output, it is the DequantizeLinear that writes the float model's name.
    names = [source.name, *(reader.outputs[0].name for reader in node.outputs[0].consumers())]
    tensor = next((name for name in names if name in exact), None)
    if tensor is None:
        return None
    group, reads = _group(source)
    ops = [member.op_type for member in group]
    main = next((member for member in group if member.op_type in WEIGHTED), group[0] if group else None)
    return LayerError(
        name=str(main.name if main else tensor),
        op="+".join(ops[:4]) or "Input",
        tensor=tensor,
        params=params,
        useful=(params.range[0], math.inf) if is_logits_or_mask(exact[tensor]) else useful_range(exact[tensor]),
        floor=gate_floor(exact[tensor]),
        has_weights=any(op in WEIGHTED for op in ops),
        reads=reads,
        members=[str(member.name) for member in group],
    )


def _group(value: ir.Value) -> tuple[list[ir.Node], list[str]]:
    """The float nodes behind a value, first to last, and the quantised tensors that they read."""
    nodes: list[ir.Node] = []
    reads: list[str] = []
    pending: list[ir.Value | None] = [value]
    while pending:
        producer = current.producer() if (current := pending.pop()) else None
        if producer is None or producer in nodes:
            continue
        if producer.op_type not in QDQ:
            nodes.append(producer)
            pending += producer.inputs
        elif (code := producer.inputs[0]) and (quantiser := code.producer()) and (source := quantiser.inputs[0]):
            reads.append(str(source.name))
    return nodes[::-1], reads
