"""All that is learnt from the frames, and the QDQ model that follows from it."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile

import numpy as np
import onnx_ir as ir

from edgeship.frames.frameset import FrameSet
from edgeship.graph.ir.qdq import QuantParams
from edgeship.graph.runtime import Feed, run, session
from edgeship.progress import track
from edgeship.quantize import fallbacks
from edgeship.quantize.always_wide import wide_decoding, wide_stream
from edgeship.quantize.calibration.measurer import Measurer
from edgeship.quantize.calibration.percentile import percentiles
from edgeship.quantize.calibration.ranges import extremes, least_noise, usual_noise
from edgeship.quantize.calibration.sensitivity import Sensitivity
from edgeship.quantize.calibration.sharing import Share
from edgeship.quantize.equalisation.equalise import choose_factors, equalise, time_of_splits
from edgeship.quantize.equalisation.hard_gates import fold_hard_sigmoids
from edgeship.quantize.equalisation.huge_tokens import tame, without_caps
from edgeship.quantize.equalisation.noise import NoiseModel
from edgeship.quantize.equalisation.prepare import prepare
from edgeship.quantize.equalisation.scale_groups import ScaleGroups
from edgeship.quantize.equalisation.se_gates import widen_gates
from edgeship.quantize.kernels import attention_scores
from edgeship.quantize.prefix import QuantisedPrefix
from edgeship.quantize.qdq.decoding import decoding
from edgeship.quantize.qdq.placement import QdqPlacement, TiedTensors, scalings_before_norms, unlike_outputs
from edgeship.quantize.qdq.squares import squares
from edgeship.quantize.qdq.writer import QdqWriter
from edgeship.quantize.schemes import Scheme
from edgeship.quantize.settings import QuantizeSettings
from edgeship.quantize.state import StateRanges, answers, carried, tie_state
from edgeship.quantize.tensors import name
from edgeship.quantize.weights.layers import WeightedLayer, layers_of
from edgeship.quantize.weights.rounding import QuantisedWeights, WeightSpec, clipped_peak, nearest
from edgeship.quantize.weights.solver import solve
from edgeship.quantize.workers import Workers
from edgeship.results.task import TaskRecord

log = logging.getLogger(__name__)

SOLVED_STEPS = 512  # a step of a stream gives most layers one sample, where a picture gives thousands
IDLE = 0.01  # of the mean gain or variance: a channel that was idle on the probed frames need not be on others


@dataclass(frozen=True)
class Effort:
    """How much work a method spends on each step."""

    probes: int  # frames on which sensitivity is measured
    rounds: int  # of the search for equalising factors
    solved_frames: int  # at most; with none, weights are rounded to nearest
    weight_noise: float  # the share of plain rounding's noise that the weights end up with


EFFORTS = {"solved": Effort(12, 30, 64, 0.5), "fast": Effort(4, 12, 0, 1.0)}


@dataclass(frozen=True)
class Promotion:
    """The activations and the layers' weights that have 16 bits."""

    groups: frozenset[TiedTensors] = field(default_factory=frozenset)
    layers: frozenset[str] = field(default_factory=frozenset)


@dataclass(frozen=True)
class QdqModel:
    model: ir.Model
    params: dict[ir.Value, QuantParams]  # by activation of the float model
    promotion: Promotion
    fallbacks: list[str]
    weights: dict[str, QuantisedWeights] = field(default_factory=dict)  # by layer, of those that were solved


class Calibration:
    """Measures a copy of the source on the frames, and equalises that copy if the method and `may_change` allow."""

    def __init__(
        self,
        source: ir.Model,
        frames: Sequence[Feed],
        scheme: Scheme,
        settings: QuantizeSettings,
        workers: Workers,
        may_change: bool = True,
        task: TaskRecord | None = None,
        price: float | None = None,  # of time in noise, if not the target's
        share: Share | None = None,
    ) -> None:
        self.model, self.frames, self.workers = source.clone(), frames, workers
        self.scheme, self.settings, self.price = scheme, settings, price or scheme.costs.price
        graph = self.model.graph
        self.effort = EFFORTS.get(settings.method)  # None for the baselines
        self.state = frames.state if isinstance(frames, FrameSet) else {}
        if isinstance(frames, FrameSet) and self.state and self.effort and self.effort.solved_frames:
            # The solver would take the repeats of a short sequence for evidence, and fit them too closely.
            self.effort = replace(self.effort, solved_frames=min(SOLVED_STEPS, len(set(frames.names))))
        self.changed = may_change and prepare(graph, scheme)
        self.split_gates: list[str] = []
        self.split_time = 0.0  # the share of the model's time that they add
        self.equalised_error = 0.0  # as `quantize` measures it
        effort = self.effort or EFFORTS["fast"]
        self._measurer = Measurer(self.model, frames, workers, effort.solved_frames, effort.probes, task, share)
        self.observed = self._measurer.observations()
        if self.effort and may_change and tame(self.model, frames, self.observed.stats, scheme, workers):
            self.changed, uncapped = True, self.observed.answers
            del self.observed  # its samples are large
            self.observed = replace(self._measurer.observations(), answers=uncapped)
        stats = self.observed.stats
        self.apart = [name(value) for value in unlike_outputs(graph, lambda value: stats[name(value)].peaks.max())]
        if self.state:
            carrying = set(map(name, carried(graph, self.state)))
            self.apart = [tensor for tensor in self.apart if tensor not in carrying]
        if self.apart:
            log.info("The parts of %s differ in range, and keep their own scales", ", ".join(self.apart))
        self.decoding = [] if settings.round_decoding else [name(value) for value in decoding(graph)]
        if self.decoding:
            log.info("A detector's decoding starts at %s, and has %d tensors", self.decoding[0], len(self.decoding))
        self.placement = self._place()
        self._sensitivity: Sensitivity | None = None
        if self.effort and may_change:
            self._equalise(self.effort)

    def _place(self) -> QdqPlacement:
        in_float = {*self.apart, *(self.decoding if self.scheme.float_decoding else ())}
        graph = self.model.graph
        if self.scheme.onnxruntime_kernels:
            in_float.update(map(name, attention_scores(graph)))
        if self.state and self.scheme.onnxruntime_kernels:  # which would compute 16 bits in float in any case
            in_float.update(map(name, [*carried(graph, self.state), *self._squares()]))
        if self.scheme.float_norms:
            in_float.update(map(name, scalings_before_norms(graph)))
        placement = QdqPlacement(graph, self.scheme, in_float)
        self.carriers = tie_state(placement, graph, self.state) if self.state else []
        return placement

    @cached_property
    def float_answers(self) -> list[Feed]:
        """Of a model with state, at every step."""
        return answers(self.model, self.frames, self.state)

    def _wide_stream(self) -> set[TiedTensors]:
        return wide_stream(self.model.graph, self.placement, self.carriers, self._squares()) if self.state else set()

    def _squares(self) -> list[ir.Value]:
        """Those of a stream, whose loud and quiet steps share each scale, have more than 8 bits in every build."""
        declined = not self.settings.mixed_budget or (self.scheme.has_16_bits and not self.settings.mixed)
        return squares(self.model.graph) if self.state and not declined else []

    @cached_property
    def _state_params(self) -> dict[TiedTensors, QuantParams]:
        wide = self.placement.spread(self._wide_stream())
        specs = {group: self.placement.spec(group, 16 if group in wide else 8) for group in self.carriers}
        specs = {group: spec for group, spec in specs.items() if not group.fixed or spec.bits > 8}
        if not specs:
            return {}
        stats = self.observed.stats
        return StateRanges(self.model, self.placement, stats, self.frames, self.state, self.float_answers).choose(specs)

    @property
    def sensitivity(self) -> Sensitivity:
        """Measured when first needed: a baseline needs it only to choose 16-bit layers."""
        if self._sensitivity is None:
            self._sensitivity = self._measurer.sensitivity(self.observed)
        return self._sensitivity

    def noise_model(self) -> NoiseModel:
        graph, stats = self.model.graph, self.observed.stats
        scale_groups = ScaleGroups(graph, stats, self.scheme.splits_gates, self.scheme.float_norms)
        weight_noise = self.effort.weight_noise if self.effort else 1
        return NoiseModel(layers_of(graph), self.placement, scale_groups, stats, self.sensitivity, weight_noise)

    def _equalise(self, effort: Effort) -> None:
        graph = self.model.graph
        self.changed |= widen_gates(graph, self.observed, self.sensitivity)
        noise_model = self.noise_model()
        factors = choose_factors(graph, noise_model, effort.rounds, self.scheme, self.price)
        self.split_time = time_of_splits(graph, noise_model.scale_groups, factors, self.scheme)
        self.split_gates = equalise(
            graph, noise_model.scale_groups, factors, self.observed, self.sensitivity, self.scheme
        )
        self.changed |= bool(self.split_gates or (factors != 1).any())
        if self.scheme.folds_hard_sigmoids:
            self.changed |= fold_hard_sigmoids(graph, self.observed, self.sensitivity, self.scheme)
        self.placement = self._place()
        log.info("Equalisation rescales %d of %d groups of channels", (factors != 1).sum(), len(factors))
        if gates := noise_model.scale_groups.gates:
            split = ", ".join(self.split_gates) or "none"
            log.info("Of %d gated activations, those worth splitting are: %s", len(gates), split)

    def activation_params(self, promotion: Promotion) -> dict[ir.Value, QuantParams]:
        """The scale and zero point of every activation that is quantised."""
        stats, groups = self.observed.stats, self.placement.groups
        always_wide = wide_decoding(self.placement, self.decoding) | self._wide_stream()
        wide = self.placement.spread(promotion.groups | always_wide)
        specs = {group: self.placement.spec(group, 16 if group in wide else 8) for group in groups}
        if self.effort:
            # A state has ranges of its own, and one that counts would pass for the noise of all the others.
            usual = usual_noise([group for group in groups if group not in self.carriers], stats, self.sensitivity)
            params = {group: least_noise(group, specs[group], stats, self.sensitivity, usual) for group in groups}
        else:
            ranges = {group: extremes(group, stats) for group in groups}
            if self.settings.method == "percentile":
                ranges = percentiles(self.model, self.frames, ranges, self.settings.percentile, self.workers)
            params = {group: specs[group].params(*ranges[group]) for group in groups}
        params |= {group: group.fixed for group in groups if group.fixed}
        params |= {group: kept for group, kept in self._state_params.items() if kept.bits == specs[group].bits}
        return {value: params[group] for group in groups for value in group.members}

    def build(self, promotion: Promotion, earlier: QdqModel | None = None) -> QdqModel:
        """Chooses the ranges, then quantises the layers in order. The calibration can be used for further builds.

        The layers that come before any difference from an `earlier` build keep its weights.
        """
        observed, params = self.observed, self.activation_params(promotion)
        writer = QdqWriter(self.model, self.placement, params, promotion.layers)
        prefix = QuantisedPrefix(writer, self.frames, observed.sampled_frames, self.workers)
        coarsened: list[str] = []
        kept = self._unchanged_weights(earlier, promotion, params) if earlier else {}

        def quantise_weights(layer: WeightedLayer, spec: WeightSpec) -> QuantisedWeights:
            spec = self._with_clipping(layer, spec)
            if name(layer.node) in kept:
                chosen = replace(kept[name(layer.node)], integers=kept[name(layer.node)].integers.astype(np.float32))
            elif (samples := observed.samples.get(name(layer.node))) and prefix.holds(samples):
                regression = prefix.regression(layer, samples, observed.stats[name(samples.tensor)])
                chosen = solve(layer, spec, regression, self.workers)
                if spec.bits == 8:
                    kept[name(layer.node)] = replace(chosen, integers=chosen.integers.astype(np.int8))
            else:
                means = observed.stats[name(layer.source)].mean
                chosen = nearest(layer, spec, means if self.effort and len(means) == layer.inputs else None)
            if chosen.coarsened:
                coarsened.append(name(layer.node))
            return chosen

        for node in track(self.model.graph, "Quantising layers", len(self.model.graph)):
            writer.write(node, quantise_weights)
        sentences = [*self._fallbacks(), *fallbacks.for_large_biases(coarsened, self.scheme)]
        return QdqModel(without_caps(writer.finish()), params, promotion, sentences, kept)

    def _unchanged_weights(
        self, earlier: QdqModel, promotion: Promotion, params: dict[ir.Value, QuantParams]
    ) -> dict[str, QuantisedWeights]:
        def is_unchanged(node: ir.Node) -> bool:
            tensors = [*filter(None, node.inputs), *map(self.placement.stored, node.outputs)]
            alike = all(params.get(value) == earlier.params.get(value) for value in tensors)
            return alike and node.name not in promotion.layers ^ earlier.promotion.layers

        layers = map(name, takewhile(is_unchanged, self.model.graph))
        return {layer: earlier.weights[layer] for layer in layers if layer in earlier.weights}

    def float_and_built(self, built: ir.Model) -> tuple[Iterable[Feed], Iterable[Feed]]:
        """Both models' answers on calibration frames. Each is fed its own state."""
        if self.state:
            return self.float_answers, answers(built, self.frames, self.state)
        runner, expected = session(built, optimise=True, threads=1), self.observed.answers
        return expected.values(), self.workers.map(lambda index: run(runner, self.frames[index]), expected)

    def _fallbacks(self) -> Iterator[str]:
        """What every build gives up, whichever layers have 16 bits."""
        yield from fallbacks.for_weight_layouts(self.model.graph, self.scheme)
        narrow = set(self.placement.groups) - wide_decoding(self.placement, self.decoding)
        rounded = {name(value) for group in narrow if not group.fixed for value in group.sources}
        yield from fallbacks.for_decoding([tensor for tensor in self.decoding if tensor in rounded])
        if self.effort:
            yield from fallbacks.for_overflows(self.sensitivity.overflowed)
        if self.effort and self.observed.samples:
            wanted = min(len(self.frames), self.effort.solved_frames)
            yield from fallbacks.for_memory(len(self.observed.sampled_frames), wanted)

    def _with_clipping(self, layer: WeightedLayer, spec: WeightSpec) -> WeightSpec:
        """Weights that share one 8-bit scale may lose less if the largest are clipped."""
        if not self.effort or spec.per_channel(layer) or spec.bits > 8:
            return spec
        gains = self.sensitivity.gains.get(name(layer.result))
        variances = self.sensitivity.variances.get(name(layer.source))
        if gains is None or variances is None or len(variances) != layer.inputs:
            return spec
        gains, variances = gains + gains.mean() * IDLE, variances + variances.mean() * IDLE
        return replace(spec, peak=clipped_peak(layer, spec, gains, variances))
