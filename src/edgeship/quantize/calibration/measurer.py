"""The passes over the frames. They do not depend on the scheme, so builds that differ in nothing else share them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import onnx_ir as ir

from edgeship.graph.ir.nodes import shape
from edgeship.graph.runtime import Feed
from edgeship.quantize.calibration.objects import Objects, detector_layout, importance
from edgeship.quantize.calibration.samples import spread
from edgeship.quantize.calibration.sensitivity import Sensitivity, measure
from edgeship.quantize.calibration.sharing import Share, shared_observations, shared_sensitivity
from edgeship.quantize.calibration.statistics import SLOTS, Observations, observe
from edgeship.quantize.qdq.placement import QdqPlacement
from edgeship.quantize.schemes import SCHEMES
from edgeship.quantize.workers import Workers
from edgeship.results.task import TaskRecord, may_have_scores

SHARED_ANSWERS = 2_000_000  # values; larger answers, like the solver's samples, are made again rather than stored


@dataclass(frozen=True)
class Measurer:
    model: ir.Model  # as it is when each pass is asked for
    frames: Sequence[Feed]
    workers: Workers
    solved_frames: int
    probes: int
    task: TaskRecord | None
    share: Share | None

    def observations(self) -> Observations:
        def compute() -> Observations:
            layout = detector_layout(self.model.graph, self.task)
            objects = Objects(layout) if layout and self.solved_frames else None
            return observe(self.model, self.frames, self.workers, self.solved_frames, objects)

        answers = SLOTS * sum(prod(shape(value)) for value in self.model.graph.outputs)
        if self.share is None or self.solved_frames or answers > SHARED_ANSWERS:
            return compute()
        return shared_observations(self.share, self._key(), compute)

    def sensitivity(self, observed: Observations) -> Sensitivity:
        def compute() -> Sensitivity:
            groups = QdqPlacement(self.model.graph, SCHEMES["per_channel"]).groups  # no scheme rounds more tensors
            rounded = {value for group in groups for value in group.sources}
            has_scores, objects = self.task is None or may_have_scores(self.task), self._importance(observed)
            return measure(
                self.model, self.frames, observed.stats, self.workers, self.probes, rounded, has_scores, objects
            )

        return shared_sensitivity(self.share, self._key(), compute) if self.share else compute()

    def _importance(self, observed: Observations) -> dict[int, Feed] | None:
        """For a detector: of each output value, on the frames to probe."""
        if (layout := detector_layout(self.model.graph, self.task)) is None:
            return None
        known = list(observed.answers)
        chosen = [known[index] for index in spread(len(known), self.probes)]
        return {index: importance(layout, observed.answers[index]) for index in chosen}

    def _key(self) -> dict[str, object]:
        """Whoever shares knows the source and the frames. What was done to the source since shows in its wiring."""
        wiring = [[node.op_type, *(value and value.name for value in node.inputs)] for node in self.model.graph]
        graph = hashlib.sha256(repr(wiring).encode()).hexdigest()
        return {"graph": graph, "solved_frames": self.solved_frames, "probes": self.probes, "task": self.task}
