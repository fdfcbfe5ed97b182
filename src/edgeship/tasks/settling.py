"""Settling a model's task, once, from what the user stated, the labels, the model's metadata and its outputs."""

import logging
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from edgeship.errors import UserError
from edgeship.frames.frameset import Feed
from edgeship.graph.ir.nodes import upstream, weighs_values
from edgeship.graph.ir.operators import QDQ, SHAPE_ONLY
from edgeship.results.frames import LabelKind
from edgeship.results.task import FORMAT, Head, TaskName, TaskRecord
from edgeship.tasks.detection.probing import Probe
from edgeship.tasks.detection.recognise import recognise
from edgeship.tasks.guessing import SampledOutput, readings
from edgeship.tasks.residual import change_power
from edgeship.tasks.settings import KINDS, TASKS, TaskSettings

log = logging.getLogger(__name__)

SAMPLES = 16  # feeds
MOVING = (*SHAPE_ONLY, *QDQ, "Cast")
KEEP_VALUES = ("image", "regression", "depth")  # the tasks whose outputs may be much like an input
LABELLED: dict[LabelKind | None, TaskName] = {
    "class": "classification",
    "classes": "classification",
    "mask": "segmentation",
    "values": "regression",
}
# The values that exporters give the metadata key `task`. Ultralytics' "segment" is a detector with masks.
DECLARED: dict[str, TaskName] = {"classify": "classification", **{name: name for name in TASKS}}


def settle(
    samples: list[Feed],
    model: ir.Model | None = None,
    settings: TaskSettings | None = None,
    kinds: dict[str, str] | None = None,
    labels: LabelKind | None = None,
    batch: int = 1,
    feeds: Sequence[Feed] = (),
    run: Callable[[Feed], Feed] | None = None,
) -> TaskRecord:
    """`samples` are what `run`, the float model, gave for a few `feeds`. `kinds` states single outputs' meanings."""
    frames = [frame for feed in samples for frame in frames_in(feed, batch)]
    settings, kinds = settings or TaskSettings(), kinds or {}
    if unknown := sorted(set(kinds) - set(samples[0])):
        raise UserError(f"evaluate.kinds names '{unknown[0]}', which is no output", f"Use one of {list(samples[0])}.")
    layers = {value.name: _last_layer(value) for value in model.graph.outputs} if model else {}
    outputs = [_sampled(name, frames, layers.get(name)) for name in samples[0]]
    firsts = [frames_in(feed, batch)[0] for feed in samples]
    probe = Probe(lambda feed: frames_in(run(feed), batch)[0], feeds, firsts) if run else None
    heads = _detector(frames, model, settings, kinds, probe)
    known, why = _known_task(model, settings, labels)
    # The task is about one output. If several fit it, each may as well be what it looks like.
    fitting = [output for output in outputs if known and output.name not in kinds and _fits(known, output, False)]
    in_doubt = len(fitting) > 1 and settings.name != "regression"
    for output in outputs:
        if any(output.name in head["outputs"] for head in heads):
            continue
        others = [other for other in outputs if other is not output]
        if output.name in kinds:
            heads.append(output.head(KINDS[kinds[output.name]], "evaluate.kinds says so"))
        elif known and _fits(known, output, len(outputs) == 1 and settings.name == known):
            heads.append(output.head(known, why))
            if in_doubt:
                heads += [head for head in readings(output, others) if head["task"] != known]
        else:
            heads += readings(output, others)
    if settings.name != "auto" and all(head["task"] != settings.name for head in heads) and not kinds:
        shapes = ", ".join(f"'{output.name}' is {list(output.shape)}" for output in outputs)
        raise UserError(f"No output has the shape that task={settings.name} needs: {shapes}", "Set task=auto.")
    for head in heads if labels == "classes" else ():
        if head["task"] == "classification" and head["scores"] == "logits" and head["axis"] is not None:
            head["multi_label"] = next(each for each in outputs if each.name == head["outputs"][0]).says_few_yeses
    for head in heads if feeds else ():
        if head["task"] in KEEP_VALUES and (power := change_power(feeds, samples, head["outputs"][0])):
            head["change_power"] = power
    record = TaskRecord(format=FORMAT, name=heads[0]["task"], stated=settings.name != "auto", batch=batch, heads=heads)
    _lead_with_the_main_head(record, known)
    for head in heads:
        log.info("%s is read as %s, because %s", ", ".join(head["outputs"]), head["task"], head["reason"])
    return record


def frames_in(outputs: Feed, batch: int) -> list[Feed]:
    """The outputs for each frame of a batch, or all of them as one if some do not begin with the batch's axis."""
    if batch == 1 or any(values.shape[:1] != (batch,) for values in outputs.values()):
        return [outputs]
    return [{name: values[row : row + 1] for name, values in outputs.items()} for row in range(batch)]


def _sampled(name: str, frames: list[Feed], layer: ir.Node | None) -> SampledOutput:
    values = np.nan_to_num([np.atleast_1d(frame[name]) for frame in frames])
    is_map = sum(side > 1 for side in values.shape[1:]) > 1
    weighs = is_map and layer is not None and layer.op_type == "Softmax" and weighs_values(layer.outputs[0], MOVING)
    samplers = [node for node in upstream(layer.outputs) if node.op_type == "GridSample"] if layer else []
    warps = any(node.inputs[0] is not None and node.inputs[0].is_graph_input() for node in samplers)
    return SampledOutput(name, values, layer.op_type if layer else None, weighs, warps)


def _detector(
    samples: list[Feed], model: ir.Model | None, settings: TaskSettings, kinds: dict[str, str], probe: Probe | None
) -> list[Head]:
    """Outputs whose meaning is stated one by one are no detector's, unless that is stated too."""
    if model is None or not (settings.says_detector or (settings.name == "auto" and not kinds)):
        return []
    head = recognise(model, samples, settings, probe)
    return [head] if head else []


def _known_task(
    model: ir.Model | None, settings: TaskSettings, labels: LabelKind | None
) -> tuple[TaskName | None, str]:
    if settings.name != "auto":
        return DECLARED[settings.name], "the config says so"
    if labels in LABELLED:
        return LABELLED[labels], "the labels are of that kind"
    return DECLARED.get(model.metadata_props.get("task", "") if model else ""), "the model's metadata says so"


def _fits(task: TaskName, output: SampledOutput, insisted: bool) -> bool:
    """Whether an output can be the one that the task is about. A model may have others beside it."""
    sides = sum(side > 1 for side in output.item)
    if output.weighs and not insisted:
        return task == "regression"
    if task == "classification":
        return sides <= 1 or (insisted and sides == 2)
    if task == "segmentation":
        return sides >= 2 or (insisted and sides == 1)
    if task == "embedding":
        return sides == 1 or (insisted and sides > 1)
    if task == "depth":
        return sides == 2 or insisted
    return task == "regression" or (task == "image" and sides >= 2)


def _lead_with_the_main_head(record: TaskRecord, known: TaskName | None) -> None:
    """Of several outputs, the one with the known task leads, or else the first that is more than plain numbers."""
    likeliest: dict[str, TaskName] = {}
    for head in record["heads"]:
        likeliest.setdefault(head["outputs"][0], head["task"])
    record["heads"].sort(key=lambda head: ((task := likeliest[head["outputs"][0]]) != known, task == "regression"))
    record["name"] = record["heads"][0]["task"]


def _last_layer(value: ir.Value | None) -> ir.Node | None:
    while value is not None and (node := value.producer()):
        is_scaling = node.op_type == "Mul" and any(each and each.const_value is not None for each in node.inputs[1:])
        source = node.inputs[0].shape if node.op_type == "ReduceMean" and node.inputs[0] else None
        is_mean_of_one = source is not None and all(size == 1 for size in source)
        if node.op_type not in (*MOVING, "Resize") and not is_scaling and not is_mean_of_one:
            return node
        value = node.inputs[0]
    return None
