"""Measures what ships against the float model, on the held-out frames."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from edgeship.evaluate.diagnosis import layers as layer_errors
from edgeship.evaluate.diagnosis.causes import MoreEffort, clipped_share, diagnose
from edgeship.evaluate.diagnosis.samples import ScatterSample, WorstCases, four_digits, report_sample
from edgeship.evaluate.gate import Comparison, judge
from edgeship.evaluate.members import members
from edgeship.evaluate.own import Metric, own_task
from edgeship.evaluate.settings import EvaluateSettings
from edgeship.evaluate.verdict import Judged, TaskReading, Verdict
from edgeship.frames.closed_loop import Model, closed_loop, steps
from edgeship.frames.frameset import Feed, FrameSet
from edgeship.graph import runtime
from edgeship.progress import track
from edgeship.results.evaluation import (
    EVALUATION,
    FORMAT,
    QDQ_SIMULATION,
    EvaluationRecord,
    LayerErrorRecord,
    OutputRecord,
)
from edgeship.results.task import TaskRecord
from edgeship.tasks.detection.names import names_in_place
from edgeship.tasks.evidence import RISK

AHEAD = 2  # feeds
LAYER_FRAMES = 4
LAYER_STRIDE = 16  # steps between those of a stream, whose first steps have next to no state
OWN_STATE = "'{1}' is state: each model is fed its own as '{0}', step after step."
RUNTIME_GAP_DB = 6.0
FLOAT_ROUNDING_DB = 80.0  # two runtimes that both compute in float32 agree better than this
# A slow run may stop after so many feeds. Each look is a chance to be wrong, so it is paid for out of RISK.
LOOKS = (32, 64, 128, 256, 512)
RISK_OF_A_LOOK = RISK / 25

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Subject:
    """The models that an evaluation compares."""

    float_model: Path
    quantized: Path
    equalised: Path | None  # the float model whose tensors correspond to the quantised one's; None if nothing is int8
    shipped: Model | None  # None if it cannot be run yet
    runtime: str  # the name of what runs `shipped`
    calibrated_on: int
    task: TaskRecord
    class_names: Callable[[int | None], list[str]] = lambda count: []  # given the model's number of classes
    slow: bool = False  # whether `shipped` is worth stopping once the verdict is settled
    more_effort: MoreEffort = field(default_factory=MoreEffort)
    own_task: str | None = None  # module:Class


def evaluate(subject: Subject, heldout: FrameSet, settings: EvaluateSettings, out: Path) -> EvaluationRecord:
    """Writes evaluation.json and the pictures that it names, and returns the record."""
    limits, names = settings.thresholds(), names_in_place(subject.task, subject.class_names)
    own = own_task(subject.own_task, subject.task, limits, names) if subject.own_task else None
    comparison = Comparison(subject.task, limits, names, heldout.label_kind, own)
    metric = Metric(settings.metric, settings.min_metric, subject.task, limits) if settings.metric else None
    scatter, worst = ScatterSample(), WorstCases()
    looks = [look for look in LOOKS if look < len(heldout)] if subject.slow and not (own or metric) else []
    if heldout.state:  # its steps must keep their order, and drift shows late
        looks = []
    # The first frames of a folder are often all of one class or scene.
    order = np.random.default_rng(0).permutation(len(heldout)).tolist() if looks else list(range(len(heldout)))
    risk = RISK - len(looks) * RISK_OF_A_LOOK
    with closing(_outputs(subject, heldout, order)) as outputs:
        for done, (position, expected, actual) in enumerate(track(outputs, "Evaluating", len(order)), 1):
            for index, wanted, got, label in members(heldout, position, expected, actual):
                if not comparison.groups:
                    _check_class_names(subject, names, comparison.readings, wanted)
                badness, reading = comparison.add(wanted, got, label, heldout.groups[index])
                worst.add(badness, index, reading, wanted, got)
                scatter.add(comparison.errors, wanted, got)
                if metric:
                    metric.add(wanted, got, label, heldout.samples[index])
            if done in looks and comparison.verdict(RISK_OF_A_LOOK).name != "inconclusive":
                log.info("The verdict is settled after %d of %d frames", len(comparison.groups), len(heldout.samples))
                risk = RISK_OF_A_LOOK
                break
    verdict = comparison.verdict(risk, same_arithmetic=subject.equalised is None and _same_outputs(comparison))
    if metric and (score := metric.score_of(comparison.groups)).figures:
        verdict.judged.append(Judged(TaskReading(metric, "own metric", ("", "metric")), score))
    few = _few(subject, heldout)
    layers = layer_errors.measure(subject.equalised, subject.quantized, few) if subject.equalised else []
    blame_runtime = not verdict.passed and _runtime_adds_error(subject, few, heldout.state, settings)
    diagnosis = diagnose(verdict, layers, subject.calibrated_on, blame_runtime, subject.more_effort)
    unused = []
    if heldout.label_kind and all(heldout.label_kind not in each.task.labels for each in comparison.readings):
        unused = [f"The labels were not used, as they do not fit the task, {subject.task['name']}."]
    elif heldout.label_kind and not own and not any(figure.remedy for figure in verdict.figures):
        unused = ["The labels were not used, as no output has their shape."]
    for sentence in unused:
        diagnosis.add(sentence)
    clipped = {"clipped": four_digits(clipped_share(layers))} if layers else {}
    record: EvaluationRecord = {
        "format": FORMAT,
        "verdict": verdict.name,
        "passed": verdict.passed,
        "gate": settings.gate,
        "task": comparison.readings[0].name,
        "chosen": [*_chosen(verdict), *unused, *(OWN_STATE.format(*pair) for pair in heldout.state.items())],
        "headline": verdict.headline,
        "frames": verdict.frames,
        "independent_frames": round(verdict.independent),
        "more_frames": verdict.more_frames,
        "ran_on": subject.runtime if subject.shipped else QDQ_SIMULATION,
        "margin_db": round(float(np.clip(verdict.margin_db, -100, 100)), 2),
        "metrics": verdict.metrics | clipped | (metric.means() if metric else {}),
        "checks": verdict.checks,
        "outputs": [_output(name, verdict, scatter) for name in verdict.errors],
        "layers": [_layer(layer) for layer in layers],
        "diagnosis": diagnosis.findings,
        "unused_labels": unused,
        "advice": diagnosis.advice,
        "at_fault": diagnosis.at_fault,
        "retry": diagnosis.retry,
        "retry_instead": diagnosis.retry_instead,
        "worst": [report_sample(case, heldout, out) for case in worst.cases],
    }
    EVALUATION.write(out, record)
    _log_decisions(record)
    return record


def _outputs(subject: Subject, heldout: FrameSet, order: list[int]) -> Generator[tuple[int, Feed, Feed]]:
    """Both models' outputs for each feed. Closing this frees the models."""
    shipped = subject.shipped or _as_written(subject.quantized)
    expected, actual = (
        closed_loop(model, heldout.state)(heldout[index] for index in order)
        for model in (_float(subject.float_model), shipped)
    )
    try:
        with closing(_ahead(expected)) as early:
            yield from zip(order, early, actual, strict=True)
    finally:
        if isinstance(actual, Generator):
            actual.close()


def _ahead(outputs: Iterator[Feed]) -> Generator[Feed]:
    """Computes the next few in a thread, on the core that decoding and scoring would leave idle."""
    with ThreadPoolExecutor(1) as thread:
        waiting = deque(thread.submit(next, outputs, None) for _ in range(AHEAD))
        while (found := waiting.popleft().result()) is not None:
            waiting.append(thread.submit(next, outputs, None))
            yield found


def _few(subject: Subject, heldout: FrameSet) -> list[Feed]:
    """The feeds on which each layer's error is measured."""
    if not heldout.state:
        return list(islice(heldout, LAYER_FRAMES))
    played = steps(_float(subject.float_model), heldout, heldout.state)
    return [feed for feed, _ in islice(played, 0, LAYER_FRAMES * LAYER_STRIDE, LAYER_STRIDE)]


def _check_class_names(subject: Subject, names: list[str], readings: list[TaskReading], outputs: Feed) -> None:
    counts = [count for reading in readings if (count := reading.task.class_count(outputs))]
    if counts and len(names) not in counts:
        subject.class_names(counts[0])  # which refuses a wrong number of names


def _same_outputs(comparison: Comparison) -> bool:
    return all(part.sqnr_db > FLOAT_ROUNDING_DB for errors in comparison.errors.values() for part in errors.parts())


def _chosen(verdict: Verdict) -> list[str]:
    """A sentence for each reading of the outputs."""
    sentences = []
    for first, *rivals in verdict.rivals:
        if first.reading.name not in ("any", "own metric"):
            also = "".join(f", and also as {rival.reading.name}, in case it is that" for rival in rivals)
            reason = first.reading.task.head["reason"]
            sentences.append(f"'{first.reading.output}' is judged as {first.reading.name}, because {reason}{also}.")
    return sentences


def _log_decisions(record: EvaluationRecord) -> None:
    log.info("Ran %d held-out frames on %s", record["frames"], record["ran_on"])
    for sentence in record["chosen"]:
        log.info("Output %s", sentence)
    for check in record["checks"]:
        message = "Output '%(output)s' (%(part)s): %(measure)s is %(value)g (%(low)s to %(high)s), and needs %(least)g"
        log.info(message, check)


def _float(path: Path) -> Model:
    return _model(path, optimise=True)


def _as_written(path: Path) -> Model:
    """Unfused, so that the result is the QDQ arithmetic and not this CPU's int8 kernels."""
    return _model(path, optimise=False)


def _model(path: Path, optimise: bool) -> Model:
    def run(frames: Iterable[Feed]) -> Iterator[Feed]:
        session = runtime.session(path, optimise=optimise)
        return (runtime.run(session, feed) for feed in frames)

    return run


def _runtime_adds_error(
    subject: Subject, frames: list[Feed], state: dict[str, str], settings: EvaluateSettings
) -> bool:
    if subject.shipped is None:
        return False
    expected = list(closed_loop(_float(subject.float_model), state)(frames))
    planned, shipped = (
        judge(expected, closed_loop(model, state)(frames), settings.thresholds(), subject.task)
        for model in (_as_written(subject.quantized), subject.shipped)
    )
    return planned.margin_db > 0 and planned.sqnr_db > shipped.sqnr_db + RUNTIME_GAP_DB


def _output(name: str, verdict: Verdict, scatter: ScatterSample) -> OutputRecord:
    judged = [each for each in verdict.judged if name in each.reading.task.head["outputs"]]
    errors = verdict.errors[name]
    return {
        "name": name,
        "task": judged[0].reading.name if judged else None,
        "passed": name not in verdict.broken and all(each.verdict == "passed" for each in judged),
        "metrics": verdict.metrics_of(name) | {"error_rms": four_digits(errors.likeliest.error_rms)},
        "parts": [
            {
                "name": part.title,
                "sqnr_db": part.sqnr_db,
                "range": [four_digits(part.low), four_digits(part.high)],
                "int8_range": [four_digits(part.actual_low), four_digits(part.actual_high)],
                "sample": scatter.of(name, part),
            }
            for part in errors.parts()
        ],
    }


def _layer(layer: layer_errors.LayerError) -> LayerErrorRecord:
    return {
        "name": layer.name,
        "op": layer.op,
        "tensor": layer.tensor,
        "members": layer.members,
        "bits": layer.params.bits,
        "alone_db": layer.db("alone"),
        "accumulated_db": layer.db("accumulated"),
        "clipped": four_digits(layer.clipped),
    }
