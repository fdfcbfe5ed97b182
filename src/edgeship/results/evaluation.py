"""What the evaluate stage records: how close the model that ships is to the float model, on the held-out frames."""

from typing import Literal, NotRequired, TypedDict

from edgeship.results.record import RecordFile

FORMAT = 2
QDQ_SIMULATION = "quantized.onnx"  # the value of `ran_on` where a vendor's compiler has yet to make what ships

VerdictName = Literal["passed", "failed", "inconclusive"]
Unit = Literal["share", "dB", "number"]

# Always "sqnr_db", of the worst output or part; those of OUR_METRICS that apply; and the user's own, by their names.
Metrics = dict[str, float]
OUR_METRICS: dict[str, tuple[str, Unit]] = {  # each with a short title. The most direct measures of accuracy come first
    "map": ("mAP", "share"),
    "accuracy": ("accuracy", "share"),
    "miou": ("mIoU", "share"),
    "r2": ("R²", "number"),
    "box_agreement": ("box agreement", "share"),
    "mask_agreement": ("mask overlap", "share"),
    "agreement": ("answers unchanged", "share"),
    "depth_accuracy": ("depth accuracy", "share"),
    "psnr_db": ("PSNR", "dB"),
    "change_db": ("SQNR of its own change", "dB"),
    "cosine": ("cosine", "number"),
    "sqnr_db": ("SQNR", "dB"),
    "map_float": ("mAP in float", "share"),
    "float_accuracy": ("in float", "share"),
    "miou_float": ("mIoU in float", "share"),
    "r2_float": ("R² in float", "number"),
    "top5": ("top-5", "share"),
    "top5_float": ("top-5 in float", "share"),
    "retained": ("kept", "share"),
    "depth_agreement": ("depths within 25%", "share"),
    "neighbours": ("neighbours kept", "share"),
    "class_agreement": ("worst class kept", "share"),
    "rare_agreement": ("rarer answers unchanged", "share"),
    "changes_followed": ("changes followed", "share"),
    "clipped": ("clipped", "share"),
}


class GateCheck(TypedDict):
    """One measure held against its limit."""

    task: str  # the reading of the output that asks for it, or "any"
    output: str
    part: str
    measure: str  # its name among the metrics
    title: str
    unit: Unit
    value: float
    low: float | None  # the ends of its confidence interval; None where the frames set no bound
    high: float | None
    least: float
    ours: float | None  # if `value` is the share of a metric that is kept: that metric for what ships,
    float_model: float | None  # and for the float model
    verdict: VerdictName
    failure: str | None  # a sentence, or None if the check passed


class PartRecord(TypedDict):
    """Channels of an output that have a range of their own, such as a detector's boxes beside its scores."""

    name: str  # "all", or which channels
    sqnr_db: float
    range: list[float]  # the float model's lowest and highest value
    int8_range: list[float]
    sample: list[list[float]]  # pairs of a float value and the int8 model's


class OutputRecord(TypedDict):
    name: str
    task: str | None  # None if it is not judged
    passed: bool
    metrics: Metrics  # with "error_rms"
    parts: list[PartRecord]


class LayerErrorRecord(TypedDict):
    """The quantisation error at one tensor, named after the layer that computes it."""

    name: str
    op: str
    tensor: str
    members: list[str]  # every layer between it and the quantised tensors before it
    bits: int
    alone_db: float  # the SQNR when this layer is given the float model's inputs
    accumulated_db: float  # the SQNR as the whole model runs
    clipped: float  # the share of its values outside its calibrated range


class ClassScore(TypedDict):
    label: str
    score: float


class WorstFrame(TypedDict):
    """A frame on which the models differ most: each one's answer in words, as a picture, or both."""

    index: int  # into the held-out frames of frames.json
    name: str
    label: str | None  # the name of its true class
    output: str
    task: str
    difference: str  # a sentence on what the task's measure counts against this frame; it may be empty
    float: list[ClassScore] | None
    float_map: str | None  # a PNG's path, relative to the record
    int8: list[ClassScore] | None
    int8_map: str | None


class EvaluationOutcome(TypedDict):
    """What the full record and its short form have in common."""

    gate: bool  # whether a failed check blocks the run
    verdict: VerdictName  # edgeship 0.1 wrote only `gate`, `passed`, `frames`, `ran_on` and `metrics`
    passed: bool  # whether the verdict is "passed"
    task: str
    chosen: list[str]  # sentences on how each output is judged, and why
    headline: GateCheck | None  # the check that decided the verdict, or the task's main one
    frames: int  # the held-out frames that were run
    independent_frames: int  # what they are worth, if some are neighbours
    more_frames: int | None  # about how many more would settle an inconclusive verdict
    margin_db: float  # by how much the error could grow before an estimate misses its limit
    ran_on: str  # the runtime or simulator that computed the outputs, or QDQ_SIMULATION
    metrics: Metrics


class EvaluationRecord(EvaluationOutcome):
    format: int
    checks: list[GateCheck]
    outputs: list[OutputRecord]
    layers: list[LayerErrorRecord]  # in the model's order; empty for a float target
    diagnosis: list[str]  # sentences on the cause of the error
    unused_labels: NotRequired[list[str]]  # a sentence on why, if there were labels and none was used
    advice: list[str]  # sentences on what would help
    at_fault: str | None  # the layer that adds the most error, if quantisation is why the gate failed
    retry: list[str]  # the overrides that the advice comes to; empty if no setting would help
    retry_instead: NotRequired[list[str]]  # if only the user can choose: each other choice, in place of `retry`
    worst: list[WorstFrame]  # worst first


class EvaluationSummary(EvaluationOutcome):
    """The short form, which a run's summary and a bundle's manifest carry."""

    outputs: dict[str, Metrics]


EVALUATION = RecordFile[EvaluationRecord]("evaluation.json")


def summarise_evaluation(record: EvaluationRecord) -> EvaluationSummary:
    return {
        "gate": record["gate"],
        "verdict": record["verdict"],
        "passed": record["passed"],
        "task": record["task"],
        "chosen": record["chosen"],
        "headline": record["headline"],
        "frames": record["frames"],
        "independent_frames": record["independent_frames"],
        "more_frames": record["more_frames"],
        "margin_db": record["margin_db"],
        "ran_on": record["ran_on"],
        "metrics": record["metrics"],
        "outputs": {output["name"]: output["metrics"] for output in record["outputs"]},
    }


def figure_text(value: float, unit: Unit) -> str:
    return {"share": f"{value:.1%}", "dB": f"{value:.1f} dB", "number": f"{value:.4g}"}[unit]


def bounds_text(check: GateCheck) -> str:
    if check["low"] is None or check["high"] is None:
        return "too few frames for an interval"
    return f"{figure_text(check['low'], check['unit'])} to {figure_text(check['high'], check['unit'])}"


def measured_what_ships(evaluation: EvaluationOutcome) -> bool:
    """Whether the figures are those of the shipped file, and not of the QDQ model that it was made from."""
    return evaluation["ran_on"] != QDQ_SIMULATION
