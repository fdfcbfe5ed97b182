"""Which nodes run on the accelerator in the end. The import's answer comes before quantising and compiling."""

from collections.abc import Collection

from edgeship.graph.ir.operators import RESHAPES
from edgeship.graph.partition.constraints import Refusal
from edgeship.graph.partition.offload import offload_record, refusals
from edgeship.results.model import ImportRecord, Offload, OutlineNode

IN_FLOAT = Refusal(
    "TIDL gives a layer's output one scale, which would erase a part of this output",
    "parts with very different ranges, which are joined in float",
    "Make the parts outputs of their own, with model.outputs.",
)
NO_WORK = Refusal(
    "TIDL makes no subgraph of layers that only change a shape or a type",
    "only such layers between nodes on Arm",
    "Mend the refused nodes beside it.",
)
IDLE = ("Cast", *RESHAPES)
BY_COMPILER = Refusal("TI's compiler has the last word", "that it left the node on Arm", "Read notes/tidl.log.")


def planned(imported: ImportRecord, in_float: Collection[str], *, as_qdq: bool) -> Offload:
    """The import's offload, less the layers that the quantiser left in float, and subgraphs with nothing to compute.

    To TI's compiler, a QuantizeLinear is something to compute.
    """
    outline = imported["graph"]
    working = {node["subgraph"] for node in outline if as_qdq or node["op"] not in IDLE}
    idle = {node["name"] for node in outline if node["subgraph"] not in working}
    refused = _with_refusal(refusals(imported["offload"]), outline, in_float, IN_FLOAT)
    return offload_record(outline, _with_refusal(refused, outline, idle, NO_WORK))


def compiled(
    expected: Offload, outline: list[OutlineNode], layers: Collection[str], subgraphs: int, taken: set[str]
) -> Offload:
    """The offload once TI's compiler has `taken` some of the `layers` that it was given."""
    still_refused = {name: why for name, why in refusals(expected).items() if name not in taken}
    refused = _with_refusal(still_refused, outline, set(layers) - taken, BY_COMPILER)
    return offload_record(outline, refused, subgraphs)


def _with_refusal(
    refused: dict[str, Refusal], outline: list[OutlineNode], names: Collection[str], why: Refusal
) -> dict[str, Refusal]:
    """Adds the named nodes in the model's order. One that is refused already keeps its first reason."""
    return refused | {node["name"]: why for node in outline if node["name"] in names and node["name"] not in refused}
