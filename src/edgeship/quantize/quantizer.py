"""From a canonical float graph and calibration frames to a QDQ model."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import onnx_ir as ir
from threadpoolctl import threadpool_limits

from edgeship.errors import UserError
from edgeship.evaluate.settings import Thresholds
from edgeship.graph.ir.qdq import QuantParams
from edgeship.graph.runtime import Feed
from edgeship.graph.verify.equivalence import difference
from edgeship.quantize import fallbacks
from edgeship.quantize.calibration.sharing import Share
from edgeship.quantize.calibrator import Calibration, Promotion, QdqModel
from edgeship.quantize.copying import CopyBuilder
from edgeship.quantize.equalisation.huge_tokens import without_caps
from edgeship.quantize.mixed import Attempt, Goal, attempt, could_go_further, promote, share_of_macs
from edgeship.quantize.qdq.partial import complete, with_gaps
from edgeship.quantize.qdq.portable import portable
from edgeship.quantize.qdq.prequantised import given_params, is_quantised
from edgeship.quantize.quickest import quickest
from edgeship.quantize.schemes import Scheme
from edgeship.quantize.settings import QuantizeSettings
from edgeship.quantize.subgraphs import feed_for, subgraph_session
from edgeship.quantize.tensors import is_activation, name
from edgeship.quantize.workers import Workers
from edgeship.results.quantization import FORMAT, Method, MixedPrecision, Quantization, SixteenBitLayer
from edgeship.results.task import TaskRecord

log = logging.getLogger(__name__)

TOLERANCE = 1e-3  # of an output's largest value, between the equalised model and its source


@dataclass(frozen=True)
class Quantized:
    model: ir.Model  # with the scheme's integer types; the one given, if it was passed through
    equalised: ir.Model | None  # the float model that was quantised, if it is not the one given
    record: Quantization


def quantize(
    model: ir.Model,
    frames: Sequence[Feed],
    scheme: Scheme | None,
    settings: QuantizeSettings,
    thresholds: Thresholds | None = None,
    task: TaskRecord | None = None,
    share: Share | None = None,
) -> Quantized:
    """Quantises a copy of the model. The gate, by `thresholds` and `task`, decides whether a layer needs 16 bits.

    `share` keeps what is measured for other builds of this model on these frames.
    """
    if scheme is None or settings.method == "none":
        log.info("The model stays in float")
        return Quantized(model, None, _record(None, "none", {}, model.graph))
    if is_quantised(model.graph):
        return _keeping_scales(model, frames, scheme, settings)
    if not any(is_activation(value) for node in model.graph for value in node.outputs):
        raise UserError("The model computes nothing in float32, so there is nothing to quantise", "Set quantize=none.")
    log.info("Quantising to scheme %s by method %s, on %d frames", scheme.name, settings.method, len(frames))
    goal, may_widen = Goal(thresholds or Thresholds(), task), settings.mixed and scheme.has_16_bits
    with threadpool_limits(1), Workers(model.graph) as workers:
        at_price = partial(_calibrated, model, frames, scheme, settings, workers, task, share)
        calibration = at_price(scheme.costs.price)
        usual_time, mixed = calibration.split_time, None
        if may_widen or (settings.optimise == "speed" and usual_time):
            plain = attempt(calibration, Promotion(), goal)
            if settings.optimise == "speed":
                calibration, plain = quickest(calibration, plain, at_price, goal)
            built, mixed = _with_mixed_precision(calibration, plain, goal) if may_widen else (plain.built, None)
        else:
            built = calibration.build(Promotion())
    error = calibration.equalised_error
    params = {name(value): found for value, found in built.params.items()}
    record = _record(scheme, cast(Method, settings.method), params, calibration.model.graph, built.promotion.layers)
    record["mixed"] = mixed
    record["split_gates"] = calibration.split_gates
    record["kept_apart"] = calibration.apart
    record["equalised_error"] = error
    record["fallbacks"] = [*fallbacks.for_equalisation(error, TOLERANCE), *built.fallbacks]
    if settings.optimise == "speed":
        record["fallbacks"] += fallbacks.for_speed(usual_time, calibration.split_time)
    if mixed:
        promoted = bool(built.promotion.layers)
        record["fallbacks"] += fallbacks.for_mixed_precision(
            mixed["passed"], promoted, settings.mixed_budget, mixed["budget_was_the_limit"]
        )
    for sentence in record["fallbacks"]:
        log.info("%s", sentence)
    written = portable(built.model) if scheme.onnxruntime_kernels else built.model
    return Quantized(written, without_caps(calibration.model) if calibration.changed else None, record)


def _calibrated(
    model: ir.Model,
    frames: Sequence[Feed],
    scheme: Scheme,
    settings: QuantizeSettings,
    workers: Workers,
    task: TaskRecord | None,
    share: Share | None,
    price: float,
) -> Calibration:
    """Equalised, if the result can be shown to equal the source."""
    calibration = Calibration(model, frames, scheme, settings, workers, task=task, price=price, share=share)
    error = _equalised_error(model, without_caps(calibration.model), frames[0], workers) if calibration.changed else 0.0
    if error > TOLERANCE:  # as when a sort turns on the last bits of its input
        calibration = Calibration(model, frames, scheme, settings, workers, may_change=False, task=task)
    calibration.equalised_error = error
    return calibration


def _keeping_scales(model: ir.Model, frames: Sequence[Feed], scheme: Scheme, settings: QuantizeSettings) -> Quantized:
    """For a model that arrives quantised, in whole or in part."""
    given = given_params(model.graph, scheme)
    if (unquantised := with_gaps(model, scheme)) is None:
        log.info("The model is already quantised, and keeps its scales")
        return Quantized(model, None, _record(scheme, "prequantized", given, model.graph))
    with threadpool_limits(1), Workers(unquantised.model.graph) as workers:
        built = complete(unquantised, frames, scheme, settings, workers)
    params = {name(value): found for value, found in built.params.items()}
    record = _record(scheme, "partial", params, unquantised.model.graph)
    record["fallbacks"] = built.fallbacks
    log.info("%s", *built.fallbacks)
    return Quantized(portable(built.model) if scheme.onnxruntime_kernels else built.model, None, record)


def _with_mixed_precision(
    calibration: Calibration, plain: Attempt, goal: Goal
) -> tuple[QdqModel, MixedPrecision | None]:
    """The 8-bit model if it is good enough; otherwise the result of the search for 16-bit layers, and its record."""
    if plain.good:
        return plain.built, None
    budget = calibration.settings.mixed_budget
    best = promote(calibration, plain, goal, budget)
    log.info("%d layers get 16 bits", len(best.built.promotion.layers))
    return best.built, {
        "sqnr_db_before": plain.verdict.sqnr_db,
        "sqnr_db": best.verdict.sqnr_db,
        "passed": best.passes,
        "share_of_macs": share_of_macs(calibration.model.graph, best.built.promotion.layers),
        "budget_was_the_limit": not best.good and could_go_further(calibration, plain, best, goal, budget),
    }


def _record(
    scheme: Scheme | None,
    method: Method,
    params: dict[str, QuantParams],
    graph: ir.Graph,
    promoted: Collection[str] = (),
) -> Quantization:
    """The record of a model for which nothing was changed, searched for or given up."""
    wide = {tensor for tensor, found in params.items() if found.bits == 16}
    sixteen_bit_layers: list[SixteenBitLayer] = []
    for node in graph:
        output = any(value.name in wide for value in node.outputs)
        if output or node.name in promoted:
            sixteen_bit_layers.append({"name": name(node), "output": output})
    return {
        "format": FORMAT,
        "scheme": scheme.name if scheme else None,
        "method": method,
        "ranges": {tensor: list(found.range) for tensor, found in params.items()},
        "sixteen_bit_layers": sixteen_bit_layers,
        "sixteen_bit_share": share_of_macs(graph, {layer["name"] for layer in sixteen_bit_layers}),
        "mixed": None,
        "split_gates": [],
        "kept_apart": [],
        "equalised_error": 0.0,
        "fallbacks": [],
    }


def _equalised_error(source: ir.Model, equalised: ir.Model, frame: Feed, workers: Workers) -> float:
    """The largest difference between the two models' outputs on one frame, as a share of that output's peak."""

    def answers(model: ir.Model) -> list[np.ndarray]:
        runner = subgraph_session(CopyBuilder.whole(model), model.graph.outputs, optimise=False)
        return runner.run(None, feed_for(runner, frame))

    errors = []
    for expected, found in zip(*workers.all(answers, (source, equalised))):
        if expected.dtype.kind == "f":
            # The 1 is a floor for the peak, as scores that are all near zero differ by their last bits.
            errors.append(difference(np.append(expected, np.float32(1)), np.append(found, np.float32(1))))
        else:  # near-ties may turn a few of an ArgMax's answers
            errors.append(float(np.mean(expected != found)))
    return float(min(max(errors), 1))
