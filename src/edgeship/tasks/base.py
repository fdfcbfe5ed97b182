"""What a task is. The gate decodes both models' outputs, keeps a small tally of each frame, and scores the tallies."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar

from PIL import Image

from edgeship.frames.frameset import Feed
from edgeship.frames.geometry import Geometry
from edgeship.frames.truth import Truth
from edgeship.results.evaluation import Unit
from edgeship.results.frames import LabelKind
from edgeship.results.task import Head
from edgeship.tasks.evidence import Evidence, Interval, Tally
from edgeship.tasks.settings import Limits

Answer = TypeVar("Answer")

ABOVE_CHANCE = 0.1  # of the way from guessing to a perfect score


@dataclass(frozen=True)
class Label:
    """What is true of one frame."""

    truth: Truth
    geometry: Geometry | None = None  # from the picture's pixels to the model's; None for tensors
    category_ids: list[int] = field(default_factory=list)  # COCO's own number for each class


@dataclass(frozen=True)
class Figure:
    """A measure of which more is better. It passes if its whole interval reaches `least`, and fails if none does."""

    name: str  # its key among the run's metrics
    title: str  # for a sentence, as in "the share of unchanged answers"
    interval: Interval
    least: float
    unit: Unit = "share"
    part: str = "all"  # which of the output's values it is about
    ours: float | None = None  # for a share that is retained: our metric against the labels,
    float_model: float | None = None  # and the float model's
    remedy: str | None = None  # only if quantisation is not to blame, as when the float model is near chance
    forecast: float | None = None  # a steadier estimate than a count of few frames, for a search to steer by
    note: str | None = None  # completes the sentence about a figure that misses its limit


@dataclass(frozen=True)
class Score:
    """`figures` are gated, the most telling first; without any, the frames showed nothing to judge by."""

    figures: list[Figure]
    metrics: dict[str, float] = field(default_factory=dict)  # further numbers, which are only reported


class Change(NamedTuple):
    """How much the float model's answer changed between two frames, and how much of that ours followed."""

    followed: float
    whole: float


class Task(Generic[Answer, Tally]):
    """A subclass defines `decode`, `compare` and `score`."""

    labels: tuple[LabelKind, ...] = ()  # the kinds that it can use; `compare` is given no others

    def __init__(self, head: Head, limits: Limits, class_names: list[str]) -> None:
        self.head = head
        self.limits = limits
        self.class_names = class_names

    def decode(self, outputs: Feed) -> Answer:
        """The answer in one frame's outputs, which keep their batch axis."""
        raise NotImplementedError

    def compare(self, expected: Answer, actual: Answer, label: Label | None) -> Tally:
        """All that `score` needs of one frame, in little memory."""
        raise NotImplementedError

    def score(self, evidence: Evidence[Tally]) -> Score:
        """Judges a set of frames. It may be called again as the set grows."""
        raise NotImplementedError

    def change(self, expected: Sequence[Answer], actual: Sequence[Answer]) -> Change | None:
        """Given each model's answers to an earlier frame and to this one. None if the float model's are alike."""
        return None

    def class_count(self, outputs: Feed) -> int | None:
        """How many class names the model needs, if its outputs tell."""
        return None

    def badness(self, tally: Tally) -> float:
        """Ranks the frames that the report shows: 0 if the models agree, and about 1 if the answer is another."""
        return 0.0

    def difference(self, tally: Tally) -> str:
        """What `badness` counts, as a sentence about one frame."""
        return ""

    def describe(self, answer: Answer) -> list[tuple[str, float]]:
        """The answer in a few words for the report: names, each with a score or a value."""
        return []

    def draw(self, answer: Answer, reference: Answer, picture: Image.Image | None) -> Image.Image | None:
        """The answer on the picture that the model saw, if it saw one. The float model's `reference` sets scales."""
        return None

    def class_name(self, index: int) -> str:
        known = 0 <= index < len(self.class_names) and self.class_names[index]
        return known or f"class {index}"


def narrowed(retained: Interval, agreement: Interval, usual_cost: float) -> Interval:
    """A metric's kept share, bounded also by how few answers change, which the same frames show far more closely.

    Most changes are close calls that cost nothing or gain. They are taken to lose `usual_cost` of the metric for each
    share of the answers, or what they lose on these frames if that is more.
    """
    cost = max(usual_cost, (1 - retained.value) / max(1 - agreement.value, 1e-9))
    return retained._replace(low=max(retained.low, min(retained.value, 1 - cost * (1 - agreement.low))))


def above_chance(title: str, metric: Interval, chance: float) -> Figure:
    """The float model against its labels. If it does no better than guessing, keeping its answers is worth nothing."""
    return Figure(
        "float_against_chance",
        f"the float model's own {title}",
        metric,
        chance + ABOVE_CHANCE * (1 - chance),
        note="which is hardly more than guessing",
        remedy="Check the preprocessing (channel order, scale and mean), and that the labels count from 0 in the "
        "model's order.",
    )


def against_labels(retained: Figure, sound: Figure, others: list[Figure]) -> list[Figure]:
    """A share of next to nothing is all noise, so it is left out if the float model is only guessing."""
    if sound.interval.value < sound.least:
        return [replace(sound, ours=retained.ours, float_model=retained.float_model), *others]
    return [retained, *others, sound]


AnyTask = Task[Any, Any]
