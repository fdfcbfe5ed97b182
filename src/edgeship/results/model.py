"""What the shapes and import stages record about a model: io.json, source.json and import.json."""

from typing import Literal, NotRequired, TypedDict

from edgeship.results.record import RecordFile

CLASS_NAME_KEYS = ("names", "class_names", "classes", "labels", "id2label")  # in metadata, the likeliest first


class Port(TypedDict):
    """One input or output of a model."""

    name: str
    shape: list[int]
    dtype: str  # NumPy's name for it


class Interface(TypedDict):
    """A model's inputs and outputs, in their order."""

    inputs: list[Port]
    outputs: list[Port]
    metadata: NotRequired[dict[str, str]]  # what the source says of its classes and task; in the shapes stage only
    state: NotRequired[dict[str, str]]  # for each input that is fed from the step before, its output; likewise
    possible_state: NotRequired[dict[str, str]]  # further pairs, which the user has to confirm or deny; likewise
    feedable: NotRequired[list[list[str]]]  # inputs, each with an output of its shape: the frames tell; likewise


class SourceRecord(TypedDict):
    """What the import needs to know about the user's file, which it never opens."""

    layers: dict[str, int]  # the number of nodes of each operator
    steps: dict[str, int]  # how often the front end made each change
    max_error: float  # of the static model against the file, as a share of an output's range
    tensors: list[str]  # the file's tensors that still exist, at which model.outputs can cut


class RefusedNode(TypedDict):
    """A node that does not run on the accelerator."""

    node: str
    op: str
    reason: str  # `rule` and `found` as one sentence
    rule: str
    found: str
    remedy: str


class OffloadCounts(TypedDict):
    nodes: int
    offloaded: int
    subgraphs: int


class Offload(OffloadCounts):
    """How much of a graph runs on the accelerator. Only `graph.partition.offload.offload_record` makes one."""

    macs_share: float  # of the MACs, from 0 to 1; of the nodes, in a model that has none
    refused: list[RefusedNode]


# One node of float.onnx. "from" holds the positions of the nodes that it reads, "shape" is that of its first output,
# and "subgraph" is None on the CPU.
OutlineNode = TypedDict(
    "OutlineNode",
    {"name": str, "op": str, "from": list[int], "shape": list[int], "subgraph": int | None, "macs": int},
)


class MemoryPlan(TypedDict):
    """Where each activation lies in one arena, when the nodes run in their order."""

    dtype: Literal["int8", "float32"]
    peak_bytes: int
    lower_bound_bytes: int  # the most that is live at once
    live_bytes: list[int]  # while each node runs
    offsets: dict[str, int]  # by tensor


class PassCount(TypedDict):
    """How many places a pass changed."""

    name: str
    count: int


class AppliedRewrite(TypedDict):
    """A refused node that was replaced by accepted ones."""

    node: str
    op: str
    rule: str  # several are joined by " + "
    made: list[str]  # the new nodes
    macs_before: int
    macs_after: int


class OfferedRewrite(TypedDict):
    """An approximate rewrite that would help. It changes the results, so it is suggested and never applied."""

    node: str
    rule: str
    note: str


class UndoneStep(TypedDict):
    """A pass or rewrite that was left out because it changed the results, or raised."""

    name: str
    detail: str


class ImportRecord(TypedDict):
    """What the import did to the model, and how the target takes the result."""

    layers_before: dict[str, int]
    layers_after: dict[str, int]
    macs: int
    macs_before: int
    passes: list[PassCount]
    rewrites: list[AppliedRewrite]
    offers: list[OfferedRewrite]
    undone: list[UndoneStep]
    max_error: float  # against the user's file, as a share of an output's range
    offload: Offload
    offload_before: OffloadCounts  # without the rewrites
    graph: list[OutlineNode]
    memory: MemoryPlan  # with the offloaded nodes in int8, if the target has it
    float_memory: MemoryPlan


INTERFACE = RecordFile[Interface]("io.json")
SOURCE = RecordFile[SourceRecord]("source.json")
IMPORT = RecordFile[ImportRecord]("import.json")


def placed_outline(outline: list[OutlineNode], offload: Offload) -> list[OutlineNode]:
    """A copy of the import's outline in which every node that a back end has refused since is on the CPU."""
    refused = {entry["node"] for entry in offload["refused"]}
    placed = [node.copy() for node in outline]
    for node in placed:
        if node["name"] in refused:
            node["subgraph"] = None
    return placed
