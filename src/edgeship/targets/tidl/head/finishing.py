"""Ending a model in TI's detection layer: for TI's compiler, and for the stages that judge what ships."""

from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from edgeship.graph.ir.files import describe_io, load
from edgeship.results.detector import Layout
from edgeship.results.finished import FINISHED
from edgeship.results.model import INTERFACE
from edgeship.results.task import TASK, Head, TaskRecord
from edgeship.targets.base import Build
from edgeship.targets.tidl.head.layer import FAMILIES, as_decoded
from edgeship.targets.tidl.head.prototxt import prototxt
from edgeship.targets.tidl.head.tail import attach, rows_layout, tail
from edgeship.targets.tidl.portable.plan import CompilerOptions

PROTOTXT = "model/model.prototxt"


@dataclass(frozen=True)
class DetectionHead:
    layout: Layout  # of the maps, as TI's layer reads them
    task: TaskRecord  # of the rows that it gives

    def options(self) -> CompilerOptions:
        kind = FAMILIES[self.layout["format"]].meta_arch_type
        return {"object_detection:meta_arch_type": kind, "object_detection:meta_layers_names_list": PROTOTXT}

    def finding(self) -> str:
        assert self.layout["nms"] is not None
        return (
            f"TI's detection layer decodes the maps as {self.layout['format']}, which gave the model's own boxes. "
            f"The bundle's outputs are finished boxes that score {self.layout['nms']['min_score']:g} or more."
        )

    def write(self, job: Build, maps: dict[str, str]) -> None:
        """Writes the prototxt, and beside the bundle the models and the task by which its rows are judged."""
        (job.bundle / PROTOTXT).write_text(prototxt(self.layout, maps, self.task["heads"][0]["outputs"]))
        folder = job.bundle.with_name(FINISHED)
        folder.mkdir()
        TASK.write(folder, self.task)
        ending = tail(self.layout).graph
        for source in (job.quantized / "quantized.onnx", job.quantized / "equalised.onnx", job.imported / "float.onnx"):
            if source.exists():
                model = _ending_in(ending, source)
                ir.save(model, folder / source.name)
        INTERFACE.write(folder, describe_io(model))


def head_of(task: TaskRecord, min_score: float) -> DetectionHead:
    """`task` is that of a model that was cut at its maps."""
    layout = as_decoded(task["heads"][0]["layout"], min_score)
    rows = rows_layout(layout)
    reason = f"TI's detection layer decodes the model's {layout['format']} head"
    head = Head(task="detection", outputs=list(rows["shapes"]), reason=reason, layout=rows)
    return DetectionHead(layout, {**task, "heads": [head]})


def _ending_in(ending: ir.Graph, source: Path) -> ir.Model:
    model = load(source)
    attach(model.graph, ending, {str(value.name): value for value in model.graph.outputs})
    return model
