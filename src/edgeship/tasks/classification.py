"""Classification: one class of many, any number of them, or a lone probability."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy import special

from edgeship.errors import UserError
from edgeship.frames.frameset import Feed
from edgeship.results.task import Head
from edgeship.tasks.base import ABOVE_CHANCE, Figure, Label, Score, Task, above_chance, narrowed
from edgeship.tasks.evidence import Evidence, Interval
from edgeship.tasks.minorities import FEWEST_RARE, LOST, ByClass, lost_class
from edgeship.tasks.settings import Limits

CONTENDERS = 20  # their error predicts changed answers far better than that of all the scores
FAINTEST = 1 / 256  # the least probability that 8 bits can hold
CROWDING = 2.0  # allows for close calls being commoner than the typical gap between scores suggests
COST_OF_CHANGES = 0.5  # in accuracy, at most, as benchmarks/gate_threshold.py finds it
SHOWN = 3
LONGEST_RANKING = 10  # a longer list of the best indices is a set, such as of keypoints, whose order is of no account


@dataclass(frozen=True)
class Hits:
    """One frame against its label. With several classes a frame, a hit is the overlap of the two sets."""

    label: tuple[int, ...]
    float_model: float
    ours: float
    float_top5: bool
    top5: bool


@dataclass(frozen=True)
class ClassTally:
    answer: tuple[int, ...]  # the float model's
    ours: tuple[int, ...]
    changed: float  # 0 or 1; with several classes a frame, the share of them that changed
    gap: float  # in logits, between the float model's answer and the next
    shift: float | None  # how far our error moves such a gap; None if the output hides it
    signal: float
    noise: float
    hits: Hits | None


class Classification(Task[np.ndarray, ClassTally]):
    """An answer is a row of scores, or of indices, for each decision in a frame. Nearly always there is one."""

    labels = ("class", "classes")
    classes = 2

    def decode(self, outputs: Feed) -> np.ndarray:
        values, axis = outputs[self.head["outputs"][0]], self.head["axis"]
        if self.head["scores"] == "indices":
            return values.reshape(-1, self.head.get("ranked", 1)).astype(np.int64)
        if axis is not None:
            return np.moveaxis(values, axis, -1).reshape(-1, values.shape[axis]).astype(np.float64)
        score = values.reshape(-1, 1).astype(np.float64)  # of class 1 against class 0
        return np.hstack([np.zeros_like(score) if self.head["scores"] == "logits" else 1 - score, score])

    def class_count(self, outputs: Feed) -> int | None:
        return None if self.head["axis"] is None else self.decode(outputs).shape[1]

    @property
    def multi_label(self) -> bool:
        has_sigmoids = self.head["scores"] == "sigmoid" and self.head["axis"] is not None
        return has_sigmoids or self.head.get("ranked", 1) > LONGEST_RANKING

    def chosen(self, answer: np.ndarray) -> tuple[int, ...]:
        if self.head["scores"] == "indices":
            return tuple((np.unique(answer) if self.multi_label else answer[:, 0]).tolist())
        return tuple((np.flatnonzero(answer > 0.5) if self.multi_label else answer.argmax(1)).tolist())

    def compare(self, expected: np.ndarray, actual: np.ndarray, label: Label | None) -> ClassTally:
        wanted, got = self.chosen(expected), self.chosen(actual)
        changed = 1 - _overlap(wanted, got) if self.multi_label else float(np.not_equal(wanted, got).mean())
        truth = label.truth.classes if label and len(expected) == 1 else None
        hits = None if truth is None else self._hits(truth, expected, actual)
        if self.head["scores"] == "indices":  # the distance between two of them means nothing
            self.classes = max(self.classes, max(wanted) + 1)
            return ClassTally(wanted, got, changed, 0, None, 1, changed, hits)
        self.classes = expected.shape[1]
        ranking = expected.copy()
        np.put_along_axis(ranking, actual.argmax(1, keepdims=True), np.inf, 1)  # our answer contends
        top = np.argsort(-ranking, 1, kind="stable")[:, :CONTENDERS]
        exact, ours = np.take_along_axis(expected, top, 1), np.take_along_axis(actual, top, 1)
        # A shift of every score changes no answer.
        signal, noise = float(exact.var(1).mean()), float((ours - exact).var(1).mean())
        return ClassTally(wanted, got, changed, *self._gap_and_shift(exact, ours), signal, noise, hits)

    def _gap_and_shift(self, exact: np.ndarray, ours: np.ndarray) -> tuple[float, float | None]:
        if self.multi_label or len(exact) > 1:
            return 0, None
        exact, ours = exact[0], ours[0]
        if self.head["scores"] != "logits":  # near 0 and 1 a probability hides any error
            visible = np.maximum(exact, ours) > FAINTEST
            if visible.sum() < 2:
                return -math.log(FAINTEST), None
            exact, ours = (np.log(np.maximum(each[visible], FAINTEST / 2)) for each in (exact, ours))
        second, first = np.argsort(exact, kind="stable")[-2:]
        error = ours - exact
        usual = 2 / math.sqrt(math.pi) * error.std(ddof=1)  # the mean distance between two normal errors
        return float(exact[first] - exact[second]), float(max(usual, abs(error[first] - error[second])))

    def _hits(self, truth: tuple[int, ...], expected: np.ndarray, actual: np.ndarray) -> Hits:
        if self.head["scores"] != "indices" and max(truth, default=0) >= expected.shape[1]:
            raise UserError(
                f"A frame is labelled as class {max(truth)}, and the model has {expected.shape[1]} classes",
                "Count the labels from 0, in the model's order.",
            )
        exact, ours = (_overlap(self.chosen(answer), truth) for answer in (expected, actual))
        float_top5, top5 = (
            any((each > each[0, one]).sum() < 5 for one in truth if one < each.shape[1]) for each in (expected, actual)
        )
        return Hits(truth, exact, ours, float_top5, top5)

    def score(self, evidence: Evidence[ClassTally]) -> Score:
        tallies, limits = evidence.tallies, self.limits
        agreement = self._agreement(evidence)
        figures = [agreement]
        sqnr = evidence.decibels([tally.signal for tally in tallies], [tally.noise for tally in tallies])
        commonest, count = Counter(tally.answer for tally in tallies).most_common(1)[0]
        if count >= limits.min_agreement * len(tallies):  # a model that always gave it would agree often enough
            rare = evidence.where(lambda tally: tally.answer != commonest)
            kept = _rare_answers(rare)
            if self.head["scores"] == "indices":  # then nothing but the other answers can tell the two apart
                figures.append(kept)
            else:
                if len(rare.tallies) >= FEWEST_RARE and kept.interval.value < LOST:
                    figures.append(kept)
                figures.append(Figure("sqnr_db", "the SQNR", sqnr, limits.sqnr_db, "dB"))
        figures += lost_class(evidence, [self._by_class(tally) for tally in tallies], self.class_name)
        metrics = {"sqnr_db": sqnr.value}
        hits = [tally.hits for tally in tallies if tally.hits]
        if not hits:
            return Score(figures, metrics)
        retained = self._retained(hits, evidence, agreement.interval)
        metrics["accuracy"] = float(np.mean([hit.ours for hit in hits]))
        metrics["float_accuracy"] = float(np.mean([hit.float_model for hit in hits]))
        if self.classes > 5 and self.head["scores"] in ("logits", "softmax"):
            metrics["top5"] = float(np.mean([hit.top5 for hit in hits]))
            metrics["top5_float"] = float(np.mean([hit.float_top5 for hit in hits]))
        sound = above_chance("accuracy", evidence.share(metrics["float_accuracy"]), self._chance(evidence))
        return Score([retained, *figures, sound], metrics)

    def _by_class(self, tally: ClassTally) -> ByClass:
        kept = np.isin(tally.answer, tally.ours) if self.multi_label else np.equal(tally.answer, tally.ours)
        return ByClass(np.array(tally.answer, np.int64), kept, np.ones(len(kept)))

    def _agreement(self, evidence: Evidence[ClassTally]) -> Figure:
        """The count, with a closer bound on few frames if our error is small beside the gaps between scores."""
        counted = evidence.share(1 - float(np.mean([tally.changed for tally in evidence.tallies])))
        low, forecast = counted.low, None
        telling = evidence.where(lambda tally: tally.shift is not None)
        gaps = [tally.gap for tally in evidence.tallies]
        typical_gap = min(float(np.mean(gaps)), float(np.median(gaps)) / math.log(2))
        if len(telling.tallies) > 1 and typical_gap > 0:
            # Gaps are spread about exponentially, and a shift that is larger than the gap closes it half of the time.
            shift = telling.mean([tally.shift or 0.0 for tally in telling.tallies])
            forecast = (counted.value + max(0, 1 - shift.value / typical_gap / 2)) / 2
            least_gap = typical_gap * evidence.variance_factors(2 * evidence.independent)[0]
            if evidence.independent < self.limits.enough_frames:
                low = max(low, min(counted.value, 1 - CROWDING * shift.high / least_gap / 2))
        interval = counted._replace(low=low)
        return Figure(
            "agreement", "the share of unchanged answers", interval, self.limits.min_agreement, forecast=forecast
        )

    def _retained(self, hits: list[Hits], evidence: Evidence[ClassTally], agreement: Interval) -> Figure:
        exact, ours = np.array([[hit.float_model, hit.ours] for hit in hits]).T
        interval = Interval(1, -math.inf, math.inf)
        if right := float(exact.sum()):
            value = float(ours.sum()) / right
            # Only frames on which the two differ carry news. One more is assumed, in case there is none.
            variance = (np.square(ours - exact).sum() + 1) * len(hits) / evidence.independent
            reach = float(special.ndtri(1 - evidence.risk)) * math.sqrt(variance) / right
            at_worst = 1 - (1 - agreement.low) / float(exact.mean())  # if every changed answer had been right
            interval = Interval(value, min(value, max(value - reach, at_worst, 0)), value + reach)
            interval = narrowed(interval, agreement, COST_OF_CHANGES)
        title = "the share of the float model's accuracy that is kept"
        least = self.limits.min_retained
        return Figure("retained", title, interval, least, ours=float(ours.mean()), float_model=float(exact.mean()))

    def _chance(self, evidence: Evidence[ClassTally]) -> float:
        """How often the float model's answers would be right if they were dealt to the frames at random."""
        answers = Counter(tally.answer for tally in evidence.tallies)
        labels = Counter(tally.hits.label for tally in evidence.tallies if tally.hits)
        dealt = sum(count * labels[answer] for answer, count in answers.items()) / len(evidence.tallies) ** 2
        right = np.mean([tally.hits.float_model for tally in evidence.tallies if tally.hits])
        rare_labels = labels.total() - max(labels.values())
        if rare_labels >= FEWEST_RARE and right < dealt + ABOVE_CHANCE * (1 - dealt):
            return max(1 / self.classes, dealt)  # always giving the commonest label is guessing too
        return max(1 / self.classes, min(dealt, 0.5))

    def badness(self, tally: ClassTally) -> float:
        return tally.changed + tally.noise / (tally.noise + tally.signal or 1)

    def difference(self, tally: ClassTally) -> str:
        return "The answer changed." if tally.changed else "The answer is the same; only its scores moved."

    def describe(self, answer: np.ndarray) -> list[tuple[str, float]]:
        if self.head["scores"] == "indices":
            return [(self.class_name(index), 1.0) for index in self.chosen(answer)[:SHOWN]]
        scores = special.softmax(answer[0]) if self.head["scores"] == "logits" else answer[0]
        best = np.argsort(-scores, kind="stable")[:SHOWN].tolist()
        return [(self.class_name(index), float(scores[index])) for index in best]


class MultiLabelLogits(Classification):
    """Any number of classes, from a model that leaves the sigmoid to its application."""

    def __init__(self, head: Head, limits: Limits, class_names: list[str]) -> None:
        super().__init__(head | {"scores": "sigmoid"}, limits, class_names)

    def decode(self, outputs: Feed) -> np.ndarray:
        return special.expit(super().decode(outputs))


def _rare_answers(rare: Evidence[ClassTally]) -> Figure:
    title = "the share of the rarer answers that are unchanged"
    if not rare.tallies:
        remedy = "The float model gives one answer to every frame, as a broken one would: add frames of other classes."
        note = "as there are none"
        return Figure("rare_agreement", title, Interval(0, 0, 1), LOST, remedy=remedy, note=note)
    kept = rare.share(1 - float(np.mean([tally.changed for tally in rare.tallies])))
    return Figure("rare_agreement", title, kept, LOST)


def _overlap(one: tuple[int, ...], other: tuple[int, ...]) -> float:
    either = {*one, *other}
    return len(set(one) & set(other)) / len(either) if either else 1.0
