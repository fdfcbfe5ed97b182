"""Whether TI's compiler gets the QDQ model or a float one, and making that float one."""

import onnx_ir as ir

from edgeship.graph.ir.files import load
from edgeship.graph.ir.operators import QDQ
from edgeship.graph.rewrites.apply import rewrite_refused
from edgeship.quantize.schemes import Scheme
from edgeship.results.model import ImportRecord
from edgeship.results.quantization import Quantization
from edgeship.targets.base import Build
from edgeship.targets.tidl import ranges
from edgeship.targets.tidl.settings import TidlSettings


def obstacle_to_qdq(target: TidlSettings, scheme: Scheme | None, record: Quantization) -> str | None:
    """Why TI's compiler has to be given a float model, or None if it can take the QDQ model."""
    if scheme is None:
        return "edgeship did not quantise the model"
    if target.head:
        return "TI describes its detection layer for float models only"
    if record["sixteen_bit_layers"]:
        return "TIDL's QDQ import has no 16-bit layers"
    if not target.soc().per_channel and not scheme.power_of_two:
        return f"{target.name} takes QDQ models only with power-of-two scales"
    if target.handover == "auto" and target.tools_release() < "10_01":
        return f"QDQ import is known to fail in release {target.tools_release()}"
    return "target.handover is float" if target.handover == "float" else None


def finding(scheme: Scheme | None, obstacle: str | None) -> str:
    if obstacle is None:
        return "TI's compiler is given the QDQ model, whose ranges and weights it keeps."
    if scheme is None:
        return "TI's compiler is given the float model, and quantises it by its own calibration."
    return (
        f"TI's compiler is given the equalised float model with edgeship's ranges, as {obstacle}. "
        "Its weights are rounded already, but only TI's emulator can tell the final accuracy."
    )


def float_twin(
    job: Build, scheme: Scheme, quantised: ir.Model, record: Quantization, *, maps_alike: bool
) -> tuple[ir.Model, ranges.Carried]:
    """The float model that was quantised, with the weights that were measured, and what else it has to carry."""
    equalised = job.quantized / "equalised.onnx"
    model = load(equalised if equalised.exists() else job.imported / "float.onnx")
    ranges.put_weights_on_grid(model.graph, quantised.graph)
    record = ranges.with_outputs_alike(model.graph, record) if maps_alike else record
    return model, ranges.Carried(record, scheme, ranges.symmetric_tensors(quantised.graph))


def newly_refused(target: TidlSettings, model: ir.Model, imported: ImportRecord, *, mend: bool) -> list[str]:
    """The quantiser may replace a layer after the import has checked it. A float model can still be rewritten."""
    profile = target.profile()
    on_arm = {node["name"] for node in imported["graph"] if node["subgraph"] is None}

    def refused() -> list[str]:
        layers = (node for node in model.graph if node.op_type not in QDQ and node.name not in on_arm)
        return [str(node.name) for node in layers if profile.refusal(node)]

    if mend and target.rewrites and refused():
        rewrite_refused(model, profile, on_arm)
    return refused()
