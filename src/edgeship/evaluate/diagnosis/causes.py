"""From measurements to sentences: what caused the error, and what would help."""

from dataclasses import dataclass, field

from edgeship.evaluate.checks import MOST_FRAMES, verdict_of
from edgeship.evaluate.diagnosis.layers import LayerError
from edgeship.evaluate.verdict import Verdict
from edgeship.graph.analysis.ranges import REARRANGING
from edgeship.tasks.settings import DEFAULT_SQNR_DB

SOUND_DB = 25.0  # a layer above this, alone, is not worth naming
WIDE_SPREAD = 10.0
FEW_STEPS = 3.0
NEAR_DB = 3.0  # an error this close to a layer's whole error is at least half of it
MUCH_CLIPPED = 0.005  # of all activations; ranges chosen for least error clip a tenth of that
FEW_CALIBRATION_FRAMES = 32
MANY_FRAMES = 1000  # with fewer, an estimate may land on its limit by chance
FARTHEST_FORECAST = 100  # times the frames that it rests on
NAMED_LAYERS = 3
OUTCOMES = {"passed": "passed", "failed": "failed", "inconclusive": "is undecided"}
MORE_FRAMES = "Calibrate on more frames, and on frames like the held-out ones (frames.path, frames.count)."


@dataclass(frozen=True)
class MoreEffort:
    """What would quantise this model better for this target."""

    advice: str = ""
    overrides: tuple[str, ...] = ()
    costly: bool = False  # such as training again, which only a sure loss justifies


@dataclass
class Diagnosis:
    findings: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    at_fault: str | None = None
    retry: list[str] = field(default_factory=list)
    retry_instead: list[str] = field(default_factory=list)

    def add(self, finding: str | None, advice: str | None = None) -> None:
        self.findings += [finding] if finding else []
        self.advice += [advice] if advice and advice not in self.advice else []


def clipped_share(layers: list[LayerError]) -> float:
    return sum(layer.clipped for layer in layers) / len(layers)


def diagnose(
    verdict: Verdict, layers: list[LayerError], calibrated_on: int, blame_runtime: bool, more_effort: MoreEffort
) -> Diagnosis:
    result = Diagnosis()
    _evidence(result, verdict)
    is_sure = verdict.name == "failed" or (verdict.independent >= MANY_FRAMES and not verdict.disputed)
    if more_effort.costly and not (is_sure and calibrated_on >= FEW_CALIBRATION_FRAMES):
        more_effort = MoreEffort()
    if blame_runtime:
        result.add(
            "The compiled model is much further from float than quantized.onnx is, so the error arises in the target.",
            "Try another version of the target's runtime.",
        )
    _outputs(result, verdict)
    lossy = any(figure.interval.value < figure.least and not figure.remedy for figure in verdict.figures)
    lossy = not verdict.passed and (lossy or bool(verdict.broken))
    weak = [layer for layer in layers if layer.db("alone") < SOUND_DB and layer.op not in REARRANGING]
    weak.sort(key=lambda layer: layer.db("alone"))
    for layer in weak[: NAMED_LAYERS if lossy else 1]:
        cause, words = _cause(layer, layers)
        finding = f"Layer '{layer.name}' ({layer.op}) alone has an SQNR of {layer.db('alone'):.1f} dB: {words}."
        remedy = MORE_FRAMES if cause == "clipping" else more_effort.advice
        result.add(finding, remedy if lossy and not blame_runtime else None)
    if layers and lossy and not result.findings:
        result.add(
            "No one layer is at fault: small errors add up, or the model's answers are close calls on these frames.",
            "Check the preprocessing and the input size against those of training.",
        )
    if layers and lossy and not blame_runtime:
        result.add(None, more_effort.advice)
        result.at_fault = weak[0].name if weak and verdict.name == "failed" else None
        result.retry = result.retry or list(more_effort.overrides)
    if layers:
        _calibration(result, layers, calibrated_on)
    return result


def _outputs(result: Diagnosis, verdict: Verdict) -> None:
    for name, errors in verdict.errors.items():
        if all(each.verdict == "passed" for each in verdict.judged if name in each.reading.task.head["outputs"]):
            continue
        parts = errors.parts()
        reach = max(max(part.high, -part.low) for part in parts)
        for part in (part for part in parts if part.sqnr_db < DEFAULT_SQNR_DB):
            own = max(part.high, -part.low)
            if reach > 8 * own:
                result.add(
                    f"Output '{name}' joins values of up to {reach:.3g} with {part.title}, of up to {own:.3g}.",
                    f"Keep the parts of '{name}' apart: end the model before they are joined (model.outputs).",
                )
            if part.scores and part.high < 0.1:
                advice = (
                    f"The scores of '{name}' stay below {part.high:.2g}: use frames that show what the model finds."
                )
                result.add(None, advice)


def _cause(layer: LayerError, layers: list[LayerError]) -> tuple[str, str]:
    alone = layer.db("alone")
    if layer.db("clipping") < alone + NEAR_DB:
        return "clipping", f"{_share(layer.clipped)} of its values fall outside its calibrated range"
    own = layer.db("stored") < alone + NEAR_DB
    suspects = [layer] if own else [other for other in layers if other.tensor in layer.reads]
    widest = max(suspects, key=lambda other: other.spread, default=None)
    if widest and widest.spread >= WIDE_SPREAD:
        whose = "its output" if own else f"its input '{widest.tensor}'"
        return "channels", f"the largest channel of {whose} has {widest.spread:.0f} times the range of the median one"
    if own:
        return "outliers", "its range is far wider than most of its values, so the steps are coarse"
    if cut := next((other for other in suspects if other.db("clipping") < alone + NEAR_DB), None):
        return "clipping", f"{_share(cut.clipped)} of its input '{cut.tensor}' falls outside the calibrated range"
    if coarse := next((other for other in suspects if other.steps < FEW_STEPS), None):
        return "outliers", f"the median channel of its input '{coarse.tensor}' varies by only {coarse.steps:.1f} steps"
    if layer.has_weights:
        return "weights", "the error comes from its rounded weights, or from how they magnify its input's rounding"
    return "inputs", "it magnifies the rounding of its inputs"


def _share(clipped: float) -> str:
    """A few huge values can be the whole error."""
    return f"{clipped:.2%}" if clipped >= 1e-4 else "under 0.01%"


def _calibration(result: Diagnosis, layers: list[LayerError], calibrated_on: int) -> None:
    share = clipped_share(layers)
    if share > MUCH_CLIPPED:
        finding = f"{share:.1%} of held-out activations fall outside the calibrated ranges."
        advice = f"The calibration set ({calibrated_on} frames) is too small, or unlike the held-out frames: add more."
        result.add(finding, advice)
    elif calibrated_on < FEW_CALIBRATION_FRAMES:
        result.add(None, f"{calibrated_on} calibration frames are too small a set for a product: give 64 or more.")


def _evidence(result: Diagnosis, verdict: Verdict) -> None:
    """What stands between these frames and a verdict, other than quantisation."""
    for figure in verdict.figures:
        if figure.remedy and verdict_of(figure) != "passed" and figure.interval.value < figure.least:
            result.add(None, figure.remedy)
    for rivals in verdict.rivals:
        if len({each.verdict == "passed" for each in rivals}) < 2:
            continue
        name = rivals[0].reading.output
        outcomes = " and ".join(f"{OUTCOMES[each.verdict]} as {each.reading.name}" for each in rivals)
        key = "task" if len(verdict.errors) == 1 else f"evaluate.kinds.{name}"
        choices = [f"{key}={each.reading.name}" for each in rivals]
        finding = f"Output '{name}' {outcomes}, and edgeship cannot tell which it is."
        result.add(finding, f"Say which: {' or '.join(choices)}.")
        if not result.retry:  # one question at a time, or the commands would multiply
            result.retry, result.retry_instead = choices[:1], choices[1:]
    for each in verdict.judged:
        if not each.score.figures:
            finding = f"The float model finds nothing in these frames (output '{each.reading.output}')."
            result.add(finding, "Use frames that show what the model looks for, and check the preprocessing.")
    if more := verdict.more_frames:
        worth = round(verdict.independent)
        if worth < verdict.frames:
            result.add(f"The frames are neighbours in a video or a burst, and count as {worth} independent ones.")
        if worth < MANY_FRAMES and more >= min(FARTHEST_FORECAST * verdict.frames, MOST_FRAMES):
            advice = f"Try {10 * verdict.frames:,} held-out frames (frames.path or evaluate.frames)"
            result.add(None, f"{advice}: these are too few to tell on which side of the limit the model is.")
        elif more < MOST_FRAMES:
            result.add(None, f"About {more:,} more held-out frames would settle it (frames.path or evaluate.frames).")
        else:
            result.add(None, "The model sits at the limit, where more frames would hardly settle it.")
