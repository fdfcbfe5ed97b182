"""What a deployment, a rollback, a listing and an inspection give for each host."""

from typing import Literal, NotRequired, TypedDict

from edgeship.results.model import Port
from edgeship.results.provenance import Provenance

DeviceKind = Literal["auto", "local", "none", "ssh"]
# A place in the flattened first output, and the value there. JSON holds it as a list of two.
Score = tuple[int, float]


class Latency(TypedDict):
    """The time of one inference, in milliseconds."""

    median: float
    p95: float


class HostResult(TypedDict):
    """How the visit to one host ended, and what the host is. One that did not answer has no description."""

    host: str
    ok: bool
    error: str | None
    transient: bool  # whether another try may mend the error
    offline: bool  # whether it could not be reached at all
    machine: str | None  # as `uname -m` prints it
    emulated: bool | None  # None where there is no telling
    model: NotRequired[str | None]  # the board's name in its device tree
    system: NotRequired[str]
    python: NotRequired[str]  # its version, unless the device is used through its shell
    root: NotRequired[str]
    free_mb: NotRequired[int | None]


class DelegatedShare(TypedDict):
    """How many of a model's operators the runtime's delegate took."""

    taken: int
    of: int


class OperatorTime(TypedDict):
    """What the layers of one kind take of an inference."""

    operator: str  # as the runtime calls it
    layers: int
    share: float
    slowest_layer: str


class SpeedUp(TypedDict):
    """What ships against the float model on ONNX Runtime's CPU provider, on one device."""

    times: float | None  # the float model's median latency over ours
    float_ms: float | None
    obstacle: str | None  # why those are None
    slowest: list[OperatorTime]  # only if ours is slower, and its runtime can tell


class FloatTiming(TypedDict):
    """The float model's latency on a device, or else why it does not run there."""

    latency_ms: Latency | None
    obstacle: str | None


class Verification(TypedDict):
    """What running a bundle's reference frames on a device found. The figures are None until it has passed.

    A program that runs the model in place of Python need not report its time or its memory.
    """

    latency_ms: Latency | None
    peak_mb: float | None
    max_error: float | None  # the largest distance from the reference outputs
    top: list[list[Score]]  # the five highest scores of each reference frame, the highest first
    real_frames: NotRequired[bool]  # whether the user's own were run, besides the made-up ones
    speed_up: NotRequired[SpeedUp]  # of a run that quantised, on the first of its hosts
    runs: NotRequired[int]  # how many inferences were timed
    versions: NotRequired[dict[str, str]]  # of the runtime's Python packages
    delegated: NotRequired[DelegatedShare | None]  # None if the runner loaded no delegate
    predict_lacks: NotRequired[list[str]]  # the packages without which the bundle's predict.py cannot run there
    emulated_runtime: NotRequired[bool]  # the runner says that a vendor's emulator stood in for the accelerator


class Deployment(HostResult, Verification):
    """A deployment or a rollback on one host."""

    release: str | None  # None if a rollback found no release to return to
    uploaded: bool
    activated: bool
    replaced: str | None  # the release that was current until it was activated, or while it is held
    cached: bool  # whether the figures come from an earlier verification
    models: NotRequired[dict[str, Verification]]  # of a product's release, whose own figures are its slowest model's


class HeldModel(TypedDict):
    """One model of a release."""

    folder: str  # in the release; empty unless that is a product's
    bundle: str  # the id that it would have as a release by itself, under which its verification is recorded
    inputs: list[Port]
    outputs: list[Port]
    state: dict[str, str]  # as in its manifest


class ReleaseContents(TypedDict):
    """What a release holds, and where that came from."""

    release: str
    models: list[HeldModel]
    provenance: list[Provenance]  # empty if it was deployed as a bare bundle, or by edgeship 0.1


class Order(TypedDict):
    """A decision to make a release current. Each board keeps the last that it obeyed, so others can tell they lag."""

    release: str
    at: float  # seconds since the epoch, by the clock of the machine that deployed: a board's may be years out
    hosts: list[str]  # all that it was meant for


class IntactRelease(ReleaseContents):
    """A release on a device whose files all match their hashes."""

    current: bool
    intact: Literal[True]
    target: str
    uploaded_at: float  # seconds since the epoch, by the device's clock
    size_mb: float
    latency_ms: Latency | None


class DamagedRelease(TypedDict):
    """A release on a device with a file that is missing or changed."""

    release: str
    current: bool
    intact: Literal[False]


Release = IntactRelease | DamagedRelease


class ReleaseListing(HostResult):
    """The releases on one host: the current one, then the previous one, and so on."""

    releases: list[Release]
    order: Order | None
    lags_behind: str | None  # a release that other boards were given while this one was meant to be


class Inspection(HostResult):
    """What one host is, and why it could not run a target's bundles."""

    problems: list[str]
