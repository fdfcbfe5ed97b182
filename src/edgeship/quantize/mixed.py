"""Mixed precision: 16 bits for the least time with which the model passes the gate."""

import logging
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgeship.evaluate.checks import margin_db
from edgeship.evaluate.gate import judge
from edgeship.evaluate.settings import Thresholds
from edgeship.evaluate.verdict import Verdict
from edgeship.graph.analysis.macs import macs
from edgeship.graph.ir.nodes import attribute, producer, shape
from edgeship.quantize.calibrator import Calibration, Promotion, QdqModel
from edgeship.quantize.costs import model_time, widening_time
from edgeship.quantize.qdq.placement import TiedTensors
from edgeship.quantize.tensors import name
from edgeship.results.task import TaskRecord

log = logging.getLogger(__name__)

OPTIMISM_DB = 3.0  # ranges and weights are fitted to the calibration frames, which come out up to this much too well
AIM_DB = 6.0  # the margin sought once promoting: a model that stops at the gate's edge misses it on new frames
BUILDS = 3  # at most, after the build in 8 bits
CHEAP = 0.1  # of the model's time: what a margin is worth, where passing is worth the whole budget
FEW_FRAMES = 16  # on fewer, a count of changed answers may be chance, and the fit flatters more


@dataclass(frozen=True)
class Goal:
    """The gate that the model will face. Without a task, its outputs settle one."""

    thresholds: Thresholds
    task: TaskRecord | None = None


@dataclass(frozen=True)
class Attempt:
    """A build, and what the gate says of it on the calibration frames. They are few, so only its estimates count."""

    built: QdqModel
    verdict: Verdict

    @property
    def passes(self) -> bool:
        return self.verdict.margin_db >= 0

    @property
    def likely(self) -> bool:
        """To pass on new frames too."""
        return self.verdict.margin_db >= OPTIMISM_DB / 2

    @property
    def good(self) -> bool:
        return self.verdict.margin_db >= OPTIMISM_DB

    @property
    def in_doubt(self) -> bool:
        """Whether a narrow miss may be chance. An SQNR is no count of answers, and few frames only flatter it."""
        verdict = self.verdict
        noisy = any(figure.name == "sqnr_db" and margin_db(figure) < OPTIMISM_DB / 2 for figure in verdict.figures)
        narrow = verdict.name != "failed" and verdict.margin_db > -OPTIMISM_DB
        return verdict.frames < FEW_FRAMES and narrow and not noisy

    @property
    def error(self) -> float:
        """The power of its error, where 1 is all that the gate allows."""
        return float(10 ** (-max(self.verdict.margin_db, -100) / 10))


@dataclass(frozen=True)
class PromotionStep:
    promotion: Promotion
    noise_left: float  # as a share of that with 8 bits, by the noise model
    added_time: float  # as a share of the model's, by the target's costs


@dataclass(frozen=True)
class Candidate:
    """One layer's weights, or one group of activations, that could be given 16 bits."""

    noise: float  # that it makes with 8 bits
    group: TiedTensors | None  # None for weights
    nodes: list[ir.Node]  # a layer runs in 16 bits if its weights, its input or its output has them
    reached: list[ir.Node]  # those, and the layers that their 16 bits spread to


def attempt(calibration: Calibration, promotion: Promotion, goal: Goal, earlier: QdqModel | None = None) -> Attempt:
    built = calibration.build(promotion, earlier)
    tried = Attempt(built, judge(*calibration.float_and_built(built.model), goal.thresholds, goal.task))
    log.info(
        "With %d layers (%.0f%% of the MACs) in 16 bits, the calibration frames %s the gate, by %.1f dB",
        len(promotion.layers),
        100 * share_of_macs(calibration.model.graph, promotion.layers),
        "pass" if tried.passes else "miss",
        abs(tried.verdict.margin_db),
    )
    return tried


def promote(calibration: Calibration, plain: Attempt, goal: Goal, budget: float) -> Attempt:
    """Builds the promotion that the noise model chooses, and a larger one only if that is unlikely to pass.

    Returns `plain` if the whole budget is no help.
    """
    choices, best = _worth_trying(calibration, plain, budget), plain
    least_db = AIM_DB if plain.verdict.frames < FEW_FRAMES else OPTIMISM_DB
    slope = plain.error  # of the gate's error against the modelled noise; each build corrects it
    for builds_left in reversed(range(BUILDS)):
        if not choices:
            break
        errors = [plain.error - slope * (1 - choice.noise_left) for choice in choices]
        place = _enough(choices, errors, least_db) if builds_left else len(choices) - 1
        choice, choices = choices[place], choices[place + 1 :]
        tried = attempt(calibration, choice.promotion, goal, plain.built)
        if tried.passes and tried.error < best.error:
            best = tried
        if best.likely:
            break
        slope = (plain.error - tried.error) / max(1 - choice.noise_left, 1e-9)
    return best


def _enough(choices: list[PromotionStep], errors: list[float], least_db: float) -> int:
    """The place of the one that comes nearest to the aim cheaply, or of a later one if `least_db` needs that."""

    def first_to_reach(spare_db: float) -> int:
        return next((place for place, error in enumerate(errors) if error <= 10 ** (-spare_db / 10)), len(errors) - 1)

    last_cheap = sum(choice.added_time <= CHEAP for choice in choices) - 1
    return max(min(first_to_reach(AIM_DB), last_cheap), first_to_reach(least_db))


def could_go_further(calibration: Calibration, plain: Attempt, best: Attempt, goal: Goal, budget: float) -> bool:
    """Whether the search for `best` ended at the budget, and a larger one would give another build."""
    last, unlimited = (_worth_trying(calibration, plain, share)[-1:] for share in (budget, 1))
    ended_sooner = best.likely and any(choice.promotion != best.built.promotion for choice in last)
    if ended_sooner or last == unlimited:
        return False
    # A promotion that misses the gate is not kept, and only a build shows whether the largest does.
    return best.passes or attempt(calibration, unlimited[0].promotion, goal, plain.built).passes


def share_of_macs(graph: ir.Graph, layers: Collection[str]) -> float:
    return sum(macs(node) for node in graph if node.name in layers) / max(1, sum(map(macs, graph)))


def _worth_trying(calibration: Calibration, plain: Attempt, budget: float) -> list[PromotionStep]:
    only_cheap = plain.likely or plain.in_doubt
    return [choice for choice in _choices(calibration, budget) if choice.added_time <= CHEAP or not only_cheap]


def _choices(calibration: Calibration, budget: float) -> list[PromotionStep]:
    """Growing promotions within the budget, each of which leaves a fifth less noise than the one before."""
    graph, costs, candidates = calibration.model.graph, calibration.scheme.costs, _candidates(calibration)
    macs_left, whole_time = budget * sum(map(macs, graph)), model_time(graph, costs)
    noise_left = noise_at_last_choice = all_noise = sum(candidate.noise for candidate in candidates) or 1.0
    groups: set[TiedTensors] = set()
    nodes: set[ir.Node] = set()
    reached: set[ir.Node] = set()
    choices: list[PromotionStep] = []

    def step() -> PromotionStep:
        added_time = widening_time((node for node in graph if node in nodes), costs) / whole_time
        promotion = Promotion(frozenset(groups), frozenset(map(name, nodes)))
        return PromotionStep(promotion, noise_left / all_noise, added_time)

    for candidate in candidates:
        cost = sum(macs(node) for node in set(candidate.reached) - reached)
        forbidden = any(node.op_type in calibration.scheme.narrow_ops for node in candidate.reached)
        if cost > macs_left or not budget or forbidden:
            continue
        macs_left -= cost
        noise_left -= candidate.noise
        nodes.update(candidate.nodes)
        reached.update(candidate.reached)
        if candidate.group:
            groups.add(candidate.group)
        if noise_left < 0.8 * noise_at_last_choice:
            choices.append(step())
            noise_at_last_choice = noise_left
    whole = step()
    return [*(choice for choice in choices if choice.promotion != whole.promotion), whole] if nodes else []


def _candidates(calibration: Calibration) -> list[Candidate]:
    """Those that make the most noise for their cost come first."""
    noise_model = calibration.noise_model()
    noise = noise_model.noise(np.ones(noise_model.scale_groups.count))
    layers = [term.layer.node for term in noise_model.weights] if calibration.scheme.wide_weights else []
    found = [Candidate(amount, None, [layer], [layer]) for layer, amount in zip(layers, noise.weights)]
    for group, amount in zip(noise_model.activations.groups, noise.activations):
        if not group.fixed:
            # What comes after the tensors that were measured is an output, and cheap to widen.
            unmeasured = any(name(value) not in calibration.sensitivity.gains for value in group.sources)
            estimate = noise.total / len(noise.activations) if unmeasured else amount * _lost_attention(group)
            reached = _layers_around(calibration, calibration.placement.spread([group]))
            # A narrow bias has no room beside a 16-bit input, so there every layer that is reached gets 16-bit weights.
            nodes = reached if calibration.scheme.bias_bits < 32 else _layers_around(calibration, [group])
            found.append(Candidate(estimate, group, nodes, reached))
    costs = calibration.scheme.costs
    return sorted(found, key=lambda candidate: -candidate.noise / (1 + widening_time(candidate.nodes, costs)))


def _lost_attention(group: TiedTensors) -> float:
    """Rounding errors are taken to cancel. But a Softmax over more keys than it has steps rounds most of them down."""
    softmaxes = [node for value in group.sources if (node := producer(value, "Softmax"))]
    keys = max((shape(node.outputs[0])[attribute(node, "axis", -1)] for node in softmaxes), default=0)
    return max(1.0, keys / 256) ** 2


def _layers_around(calibration: Calibration, groups: Collection[TiedTensors]) -> list[ir.Node]:
    nodes = [node for group in sorted(groups, key=lambda each: name(each.members[0])) for node in group.nodes]
    return list(dict.fromkeys(map(calibration.placement.fused_into, nodes)))
