"""What summary.json holds after a run or a sweep. Keys are only ever added within one format."""

from typing import Literal, NotRequired, TypedDict

from edgeship.errors import UserError
from edgeship.results.bundle import Estimate
from edgeship.results.device import Deployment
from edgeship.results.evaluation import EvaluationSummary, Metrics
from edgeship.results.model import Offload
from edgeship.results.record import RecordFile

FORMAT = 1

# The furthest thing that a run has proven.
Status = Literal["checked", "prepared", "compiled", "deployed", "failed"]
SweepStatus = Literal["swept", "failed"]


class StageSummary(TypedDict):
    """How one stage of a run came by its result."""

    cached: bool
    seconds: float
    entry: NotRequired[str]  # its folder in the store; deployment has none


class KeptBuild(TypedDict):
    """An earlier run's results, which were set aside because no later run has made a good build."""

    folder: str
    status: Status
    command: str


class FailureFields(TypedDict, total=False):
    """These are present only if the status is `failed`."""

    error: str  # the cause and the remedy as one text
    cause: str
    remedy: str


class FolderFields(TypedDict, total=False):
    """These describe the results folder, and are added as the summary is written there."""

    edgeship: int  # the format
    files: dict[str, str | None]  # the SHA-256 of each file that this run wrote; None while it is being written
    earlier_files: dict[str, str | None]  # likewise for an earlier run's bundle, which a check leaves in place
    last_good: KeptBuild
    last_sweep: str  # the folder that holds an earlier sweep's results


class Summary(FailureFields, FolderFields):
    """The outcome of one run. A figure is None if the run did not get as far as the stage that gives it."""

    status: Status
    target: str | None  # None if the config did not compose
    command: str  # reproduces the run
    trial: bool  # whether it was to leave the device's live release alone, as a sweep's points do
    stages: dict[str, StageSummary]
    offload: Offload | None
    macs: int | None
    activation_bytes: int | None
    scheme: str | None  # None also for a model that stays in float
    sixteen_bit: list[str]  # the names of the layers
    sixteen_bit_share: float | None  # of the MACs
    fallbacks: list[str]  # a sentence for each step that was given up at a cost in accuracy
    size_bytes: int | None
    estimate: Estimate | None  # a vendor's compiler's figures, which are no measurements
    remaining: str | None  # what is left to do for a prepared bundle
    findings: list[str]
    evaluation: EvaluationSummary | None
    devices: list[Deployment]
    hashes: dict[str, str]  # of the model's files, and of the frames as a whole
    labels: list[list[str]]  # the demo's photographs, each with the device's answer
    model: NotRequired[str]  # its name
    source_bytes: NotRequired[int]  # of the model's files as they came
    next_command: NotRequired[str]  # what to try after a missed gate, if any setting would help
    other_commands: NotRequired[list[str]]  # its rivals, if only the user can say what an output is
    product: NotRequired[str]  # a product's summary has these two, and its figures are in each build's own
    builds: NotRequired[list["ProductBuild"]]
    failed_stage: NotRequired[str | None]
    traceback: NotRequired[str]  # of an error that is a bug in edgeship


class SweepPoint(TypedDict):
    """One row of a sweep's table."""

    point: str  # its number, which is also the name of its folder
    model: str  # points are ranked only against those of the same
    settings: str  # those that it does not share with every other point
    command: str
    status: Status
    error: str | None
    passed: bool  # whether it met the accuracy gate
    frames: int  # held-out frames
    margin_db: float | None  # by how much its error could grow before it missed the gate
    metrics: Metrics
    size_mb: float | None
    mmacs: float | None
    memory_mb: float | None
    offload: float | None  # the share of the nodes
    latency_ms: float | None  # the median on the slowest device
    emulated: bool
    estimated_ms: NotRequired[float | None]  # these three are a compiler's figures, and no measurements
    estimated_cycles: NotRequired[int | None]
    estimated_sram_kb: NotRequired[float | None]
    score: float | None  # the objective's value, if the point can be ranked
    pareto: bool


class ProductBuild(TypedDict):
    """One row of a product's table. Its own results are in the folder <board>/<model>."""

    board: str
    model: str
    target: str
    release: str | None  # which it shares with the board's other models
    figures: SweepPoint


class SweepSummary(FailureFields, FolderFields):
    """The outcome of a sweep. It has failed if every point has or, with sweep.strict, if any has."""

    status: SweepStatus
    objective: str
    points: list[SweepPoint]
    best: str | None  # None also if the points are of several models
    best_by_model: NotRequired[dict[str, str]]
    command: str | None  # runs the best point
    verdict: str


AnySummary = Summary | SweepSummary
SUMMARY = RecordFile[AnySummary]("summary.json")


def mark_failed(summary: AnySummary, error: UserError) -> None:
    summary.update({"status": "failed", "error": str(error), "cause": error.cause, "remedy": error.remedy})
