"""Compiling a model until the vendor's compiler has taken all that it can, and recording where each layer runs."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

import onnx_ir as ir

from edgeship.errors import UserError
from edgeship.frames.frameset import Feed
from edgeship.graph.ir.files import load
from edgeship.graph.partition.constraints import Profile, Refusal
from edgeship.graph.partition.offload import offload_record, placements, refusals
from edgeship.quantize.quantizer import quantize
from edgeship.quantize.settings import QuantizeSettings
from edgeship.results.bundle import LayerPlacement
from edgeship.results.model import IMPORT, Offload, OutlineNode
from edgeship.results.quantization import CAME_QUANTISED, QUANTIZATION, qdq_file
from edgeship.results.task import TASK
from edgeship.targets.base import Build
from edgeship.targets.last_word.answer import CompilerAnswer
from edgeship.targets.last_word.crashes import first_failing_layer
from edgeship.targets.last_word.learning import Learner
from edgeship.targets.last_word.names import owners

Answer = TypeVar("Answer", bound=CompilerAnswer)

MOST_ROUNDS = 4
REMEDY = (
    "Cut the model before it with model.outputs, or export it with other operators. The compiler's log is in notes/."
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settled(Generic[Answer]):
    """The best that the compiler made of a model."""

    model: ir.Model  # as it was given to the compiler: the quantize stage's, unless layers were rewritten again
    answer: Answer
    owners: dict[str, str]  # for each of the model's nodes, its layer in float.onnx
    offload: Offload
    layers: list[LayerPlacement]
    findings: list[str]
    failure: UserError | None  # for the back end to raise, once it has saved the log


@dataclass(frozen=True)
class _Try(Generic[Answer]):
    model: ir.Model
    answer: Answer
    owners: dict[str, str]
    blamed: dict[str, str]  # the nodes that were refused, or at which the compiler crashed, with its words


def settle(job: Build, profile: Profile, compile_model: Callable[[ir.Model], Answer]) -> Settled[Answer]:
    """Compiles the QDQ model. Layers that the compiler refuses, or crashes at, are rewritten if that helps.

    `compile_model` must leave its model unchanged, and write nothing into the bundle: it is also given trial models.
    It raises UserError for a failure that no layer can explain, such as a time limit.
    """
    imported = IMPORT.read(job.imported)
    outline = imported["graph"]
    layers = [node["name"] for node in outline]

    def attempt(model: ir.Model, made_from: Mapping[str, str] | None = None) -> _Try[Answer]:
        answer = compile_model(model)
        blamed = dict(answer.refused)
        if answer.crash is not None:
            culprit = first_failing_layer(model, lambda start: compile_model(start).crash is not None)
            blamed = {culprit: f"that it fails once it is given this layer: {answer.crash}"} if culprit else {}
        return _Try(model, answer, owners(model.graph, layers, made_from), blamed)

    best = attempt(load(qdq_file(job.quantized)))
    findings: list[str] = []
    if best.blamed and (again := _rewritten(job, profile, best, attempt, outline)):
        best, findings = again
    expected = refusals(imported["offload"])  # where the import foresaw a refusal, its reason says more
    refused = {name: expected.get(name, why) for name, why in _refusals(best, profile).items()}
    offload = offload_record(outline, refused)
    failure = _failure(best, offload, profile)
    return Settled(best.model, best.answer, best.owners, offload, placements(outline, offload), findings, failure)


def _rewritten(
    job: Build,
    profile: Profile,
    first: _Try[Answer],
    attempt: Callable[[ir.Model, Mapping[str, str]], _Try[Answer]],
    outline: list[OutlineNode],
) -> tuple[_Try[Answer], list[str]] | None:
    """A better result than `first`, with sentences on how it came about, or None if no rewrite gives one.

    Trial models are quantised on one frame. Only the one that wins is worth the user's method and all the frames.
    """
    record = QUANTIZATION.read(job.quantized)
    if job.quantize_again is None or record["method"] in CAME_QUANTISED:
        return None
    learner = Learner(load(job.imported / "float.onnx"), profile)
    latest, lowest, winner = first, _loss(first, outline), None
    for _ in range(MOST_ROUNDS):
        in_float = owners(latest.model.graph, [str(node.name) for node in learner.model.graph])
        if not learner.rewrite({in_float[name] for name in latest.blamed if name in in_float}):
            break
        rough = quantize(learner.model, [job.calibration[0]], job.scheme, QuantizeSettings("minmax", mixed=False))
        latest = attempt(rough.model, learner.made_from)
        if (loss := _loss(latest, outline)) < lowest:
            lowest = loss
            winner = learner.model.clone(), {layer: " + ".join(rules) for layer, rules in learner.rules.items()}
    if winner is None:
        return None
    model, rules = winner
    logger.info("Quantising again, as %d layer(s) were rewritten for the compiler", len(rules))
    frames = cast(Sequence[Feed], job.calibration)
    quantised = quantize(model, frames, job.scheme, job.quantize_again, job.thresholds, TASK.find(job.quantized))
    final = attempt(quantised.model, learner.made_from)
    if _loss(final, outline) >= _loss(first, outline):
        return None
    listed = "; ".join(f"'{layer}' by {rule}" for layer, rule in list(rules.items())[:5])
    return final, [f"The compiler refused {len(rules)} layer(s), which were rewritten and quantised again: {listed}."]


def _loss(tried: _Try[Answer], outline: list[OutlineNode]) -> tuple[int, int, int]:
    """Lower is better: no crash, or else a later one; then the least work, and the fewest layers, off the NPU."""
    blamed = {tried.owners.get(name) for name in tried.blamed}
    if tried.answer.crash is not None:
        return 1, -max((index for index, node in enumerate(outline) if node["name"] in blamed), default=-1), 0
    return 0, sum(node["macs"] for node in outline if node["name"] in blamed), len(blamed)


def _refusals(tried: _Try[Answer], profile: Profile) -> dict[str, Refusal]:
    rule = f"The compiler for {profile.name} has the last word"
    return {
        tried.owners[name]: Refusal(rule, words, REMEDY) for name, words in tried.blamed.items() if name in tried.owners
    }


def _failure(tried: _Try[Answer], offload: Offload, profile: Profile) -> UserError | None:
    if tried.answer.crash is None and (profile.cpu_fallback or not tried.blamed):
        return None
    if not offload["refused"]:
        words = tried.answer.crash or next(iter(tried.blamed.values()))
        return UserError(f"The compiler for {profile.name} failed: {words}", "Its log is in notes/.")
    first = offload["refused"][0]
    return UserError(
        f"The compiler for {profile.name} refuses {len(offload['refused'])} layer(s), and no exact rewrite helps. "
        f"The first is {first['op']} '{first['node']}'; found {first['found']}",
        first["remedy"],
    )
