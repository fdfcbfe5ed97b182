"""What the compile stage records: the bundle's manifest.json, and compile.json beside the bundle."""

from collections.abc import Mapping
from typing import Literal, NotRequired, TypedDict

from edgeship.results.evaluation import EvaluationSummary
from edgeship.results.frames import InputPreprocessing
from edgeship.results.model import Offload, Port
from edgeship.results.record import RecordFile
from edgeship.results.task import TaskRecord

FORMAT = 1
DECODER, PREDICT = "decoder.onnx", "predict.py"  # in the bundle
REAL_FRAMES = "real"  # beside the bundle: calibration frames and their outputs, which a device checks but never keeps

# A `prepared` bundle still needs a vendor's compiler, and cannot be deployed.
BundleStatus = Literal["compiled", "prepared"]

# JSON values that a target writes for its own runner. Nothing else reads them, so each target declares their keys.
RuntimeSettings = Mapping[str, object]


class RuntimeRequest(TypedDict):
    """The part of a manifest that is known before a build, and that is enough for a runner's `problems`."""

    target: str
    runtime: RuntimeSettings


class DecoderRecord(TypedDict):
    """A small model from one frame's outputs to its answers."""

    file: str  # in ONNX
    gives: Literal["labels", "boxes", "mask"]
    reads: dict[str, list[int]]  # for each of its inputs in order, the output that it takes as float32, and the shape
    mask: NotRequired[list[int]]  # the height and width of the mask that it gives
    native: NotRequired[str]  # the same in the format of the bundle's model, if that is another


class Description(TypedDict, total=False):
    """What an application needs besides the model. Bundles of edgeship 0.1 lack it."""

    preprocess: dict[str, InputPreprocessing | None]  # by input; None for one that takes tensors
    classes: list[str]  # by index, with "" for a class without a name
    decoder: DecoderRecord  # none for plain numbers


class Manifest(RuntimeRequest, Description):
    """What a bundle holds and how to run it. Its hash names the release on a device."""

    format: int
    status: BundleStatus
    remaining: str | None  # what is left to do for a prepared bundle, as a sentence
    inputs: list[Port]
    outputs: list[Port]
    tolerance: float  # how far a device may be from the reference outputs: RMS error over their RMS spread
    files: dict[str, str]  # the SHA-256 of every other file, by its path in the bundle
    state: NotRequired[dict[str, str]]  # for each input that the runner feeds from the step before, its output
    evaluation: NotRequired[EvaluationSummary | None]  # added when the bundle leaves the store
    task: NotRequired[TaskRecord]  # likewise
    emulation_error: NotRequired[float]  # of a bundle that was finished elsewhere, against its model on the CPU


class ProductManifest(TypedDict):
    """A release of several models, each a bundle in the folder of its name."""

    format: int
    target: str
    models: dict[str, Manifest]
    files: dict[str, str]  # as in a bundle's manifest; the bundles' own manifests are among them


class LayerPlacement(TypedDict):
    """Where a vendor's compiler put one layer, and what it expects the layer to cost."""

    node: str  # its name in float.onnx
    runs_on: Literal["accelerator", "cpu"]
    cycles: NotRequired[int]
    sram_kb: NotRequired[float]


class Estimate(TypedDict, total=False):
    """A compiler's figures for one frame. They are never measurements, and one that cannot be trusted is left out."""

    cycles: int
    latency_ms: float
    sram_kb: float


class CompileRecord(TypedDict):
    """What a run's summary and report say about the build."""

    status: BundleStatus
    remaining: str | None
    findings: list[str]  # sentences
    offload: Offload | None  # None if the import's still holds
    size_bytes: int  # of the model as it ships, without the runner and the reference frames
    reference_frames: list[str]  # the names of those in REAL_FRAMES
    layers: NotRequired[list[LayerPlacement]]  # only if the target's compiler reports them
    estimate: NotRequired[Estimate]  # likewise


MANIFEST = RecordFile[Manifest]("manifest.json")  # in the bundle
COMPILE = RecordFile[CompileRecord]("compile.json")  # in the compile stage's folder
