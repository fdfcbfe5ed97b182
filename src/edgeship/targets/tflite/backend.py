"""Writing the bundle's model.tflite, and checking it before it ships."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from edgeship.errors import UserError
from edgeship.graph.ir.files import load
from edgeship.results.quantization import qdq_file
from edgeship.targets.base import Build, Built
from edgeship.targets.tflite.delegate import DelegateSettings
from edgeship.targets.tflite.litert.releases import oldest_release
from edgeship.targets.tflite.runtime import TFLiteRuntime
from edgeship.targets.tflite.validator import WrittenOperator, violations
from edgeship.targets.tflite.writer.capabilities import Capabilities
from edgeship.targets.tflite.writer.flatbuffer import serialise, written_tensors
from edgeship.targets.tflite.writer.lowering import lower
from edgeship.targets.tflite.writer.ports import FileInterface

MODEL = "model.tflite"

log = logging.getLogger(__name__)


class TFLiteSettings(FileInterface):
    """The manifest's `runtime`, which is all that the runner needs to know."""

    name: str
    model: str
    oldest_tflite: str  # the oldest release of TensorFlow Lite that runs the file
    delegate: DelegateSettings | None


@dataclass(frozen=True)
class WrittenFile:
    file: bytes
    interface: FileInterface
    operators: list[tuple[str, str]]  # for each of the file's, its type and the node that it was written for
    in_float: list[str]  # the names of the nodes that compute in float


def write(
    model: ir.Model,
    capabilities: Capabilities,
    faults: Callable[[WrittenOperator], Iterable[str]] | None = None,
    named: bool = True,
) -> WrittenFile:
    """The model, which is left as it is, as a checked file. Unless `named`, the file has none of the user's names."""
    # Split gates are written as they are. Folding them now would save time, but cost MobileNetV3 4 dB: the later
    # layers' weights were solved for the gates as the QDQ model rounds them.
    lowered = lower(model, capabilities)
    tensors = written_tensors(lowered)
    for x in () if named else tensors:
        x.name = ""
    file = serialise(lowered)
    if found := violations(file, faults):
        raise UserError(
            f"The TFLite file would break a rule: {found[0]}",
            "This is a bug in edgeship; please report it. Until then, cut the model there with model.outputs.",
        )
    return WrittenFile(file, lowered.interface, [(x.op, x.node) for x in tensors if x.op], lowered.in_float)


def convert(model: ir.Model, runtime: TFLiteRuntime, folder: Path) -> tuple[TFLiteSettings, list[str]]:
    """Writes the file. Returns what the runner needs to know, and the names of the nodes that compute in float."""
    written = write(model, runtime.capabilities, runtime.faults)
    (folder / MODEL).write_bytes(written.file)
    settings: TFLiteSettings = {
        "name": runtime.name,
        "model": MODEL,
        "oldest_tflite": oldest_release(written.file),
        "delegate": None,
        **written.interface,
    }
    return settings, written.in_float


def require_int8(model: ir.Model, target: str) -> None:
    if not any(node.op_type == "QuantizeLinear" for node in model.graph):
        raise UserError(
            f"target={target} runs only int8 models", "Leave quantize at default, or use target=onnxruntime."
        )


def build(job: Build, runtime: TFLiteRuntime, delegate: DelegateSettings | None = None) -> Built:
    model = load(qdq_file(job.quantized))
    require_int8(model, runtime.name)
    for capability, reason in runtime.capabilities.missing.items():
        log.info("%s, so %s", reason, capability.value)
    settings, in_float = convert(model, runtime, job.bundle)
    findings = [_float_finding(in_float)] if in_float else []
    if delegate:
        settings["delegate"] = delegate
        findings.append(
            "Accuracy is measured without the delegate; a deployment compares the board's outputs with those."
        )
    return Built(settings, findings=[*findings, *runtime.findings])


def _float_finding(nodes: list[str]) -> str:
    which = f"Layer '{nodes[0]}'" if len(nodes) == 1 else f"{len(nodes)} layers, from '{nodes[0]}' on,"
    return f"{which} will compute in float between int8 tensors, for want of a quick int8 kernel."
