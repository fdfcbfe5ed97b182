"""A new build against an old one, on the same frames. docs/products.md gives the rules."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from edgeship.evaluate.checks import verdict_of
from edgeship.evaluate.gate import Comparison
from edgeship.evaluate.members import members
from edgeship.evaluate.settings import Thresholds
from edgeship.evaluate.verdict import Verdict
from edgeship.frames.closed_loop import without_state
from edgeship.frames.frameset import Feed, FrameSet
from edgeship.results.bundle import Manifest
from edgeship.results.device import HeldModel
from edgeship.results.difference import Difference
from edgeship.results.task import TaskRecord

LEAST_RELATION = 0.3
MOST_FEEDS = 256
Answers = Callable[[Iterable[Feed]], Iterable[Feed]]  # a model's outputs for each feed; it keeps its own state


class Relation:
    """Lin's concordance of one output: 1 less the models' distance on one frame over that on any two frames."""

    def __init__(self) -> None:
        self._count = 0
        self._distance = 0.0
        self._origin = self._old = self._new = np.zeros(())
        self._squares = 0.0

    def add(self, old: np.ndarray, new: np.ndarray) -> None:
        if not self._count:
            self._origin = old.astype(np.float64)  # a large offset would swamp the sums of squares
        old, new = old - self._origin, np.nan_to_num(new, posinf=0, neginf=0) - self._origin
        self._count += 1
        self._distance += float(np.square(old - new).sum())
        self._squares += float(np.square(old).sum() + np.square(new).sum())
        self._old, self._new = self._old + old, self._new + new

    @property
    def value(self) -> float | None:
        """None if the old output never varies, which leaves nothing to be related to."""
        if not self._old.any():
            return None
        between_frames = self._squares - 2 * float((self._old * self._new).sum()) / self._count
        return 1 - self._distance / between_frames


def incompatibility(old: Manifest | HeldModel, new: Manifest) -> Difference | None:
    """The difference of two bundles that an application could not use in the same way, if these are such."""
    for role, before, after in ("inputs", old["inputs"], new["inputs"]), ("outputs", old["outputs"], new["outputs"]):
        was, now = (sorted(f"{one['name']} {one['dtype']}{one['shape']}" for one in ports) for ports in (before, after))
        if was != now:
            reason = f"Its {role} are {', '.join(now)}, where the other's are {', '.join(was)}"
            return Difference(verdict="incompatible", reason=reason, frames=0, relation={}, agreement={}, labelled=None)
    return None


def compare(
    old: Answers, new: Answers, frames: FrameSet, task: TaskRecord, limits: Thresholds, most: int = MOST_FEEDS
) -> Difference:
    """Of more than `most` feeds, a seeded sample is used; of a streaming model's, the first steps."""
    order = np.arange(len(frames)) if frames.state else np.random.default_rng(0).permutation(len(frames))
    chosen = sorted(order[:most].tolist())
    comparison = Comparison(task, limits, [], frames.label_kind)
    relations: dict[str, Relation] = {}
    before, after = (model(frames[position] for position in chosen) for model in (old, new))
    for position, (was, now) in zip(chosen, _related(before, after, frames.state, relations), strict=True):
        for index, one_was, one_now, label in members(frames, position, was, now):
            comparison.add(one_was, one_now, label, frames.groups[index])
    return _judged(comparison.verdict(), _varying(relations))


def compare_unseen(old: Iterable[Feed], new: Iterable[Feed], state: Mapping[str, str]) -> Difference:
    """By their outputs on made-up frames, where the real ones are not to be had. Only a relation can make it fit."""
    relations: dict[str, Relation] = {}
    count = sum(1 for _ in _related(old, new, state, relations))
    relation = _varying(relations)
    found = Difference(verdict="unrelated", reason="", frames=count, relation=relation, agreement={}, labelled=None)
    finding = _unrelated(relation) if relation else "The other's outputs never vary, so there is no telling"
    if finding is None:
        found["verdict"], finding = "fit", "Its answers are related to the other's; no labels could be used"
    found["reason"] = f"Its own frames are not in this project's store, so made-up ones stood in. {finding}"
    return found


def _related(
    old: Iterable[Feed], new: Iterable[Feed], state: Mapping[str, str], relations: dict[str, Relation]
) -> Iterator[tuple[Feed, Feed]]:
    """The two models' answers to each feed, which are added to the `relations` as they pass."""
    for was, now in zip(old, new, strict=True):
        was = {name: np.nan_to_num(values, posinf=0, neginf=0) for name, values in without_state(was, state).items()}
        for name, values in was.items():
            relations.setdefault(name, Relation()).add(values, now[name])
        yield was, without_state(now, state)


def _varying(relations: dict[str, Relation]) -> dict[str, float]:
    return {name: round(value, 4) for name, each in relations.items() if (value := each.value) is not None}


def _unrelated(relation: dict[str, float]) -> str | None:
    weakest = min(relation, key=relation.__getitem__, default=None)
    if weakest is None or relation[weakest] >= LEAST_RELATION:
        return None
    figures = f"{relation[weakest]:.2f}, where 1 is the same and {LEAST_RELATION} the least"
    return f"Its output '{weakest}' bears no relation to the other's ({figures})"


def _judged(verdict: Verdict, relation: dict[str, float]) -> Difference:
    agreement = {name: value for name, value in verdict.metrics.items() if "agreement" in name or name == "sqnr_db"}
    found = Difference(
        verdict="fit", reason="", frames=verdict.frames, relation=relation, agreement=agreement, labelled=None
    )
    # A detector's rows come in no fixed order, so its boxes may agree where its numbers do not.
    same_answers = verdict.passed or agreement.get("box_agreement", 0) >= LEAST_RELATION
    scored = [figure for figure in verdict.figures if figure.name == "retained"]
    if scored and (figure := scored[0]).ours is not None and figure.float_model is not None:
        found["labelled"] = {"old": round(figure.float_model, 4), "new": round(figure.ours, 4)}
        found["reason"] = f"Against the labels it scores {figure.ours:.3g}, and the other {figure.float_model:.3g}"
        if verdict_of(figure) == "failed":
            found["verdict"] = "worse"
    elif not same_answers and (reason := _unrelated(relation)):
        found["verdict"], found["reason"] = "unrelated", reason
    else:
        found["reason"] = "Its answers are related to the other's; without labels there is no telling which is better"
    return found
