"""Writing the bundle's model.tflite."""

from pathlib import Path
from typing import Any

import onnx_ir as ir

from edgeship.errors import UserError
from edgeship.targets.base import Build, Built
from edgeship.targets.tflite.lowering import lower
from edgeship.targets.tflite.validator import violations
from edgeship.targets.tflite.writer import serialise

MODEL = "model.tflite"


def convert(model: ir.Model, name: str, folder: Path) -> tuple[dict[str, Any], list[str]]:
    """Writes the file. Returns what the runner needs to know, and the nodes that compute in float."""
    lowered = lower(model, armnn=name == "armnn")
    file = serialise(lowered)
    if found := violations(file, armnn=name == "armnn"):
        raise UserError(
            f"The TFLite file would break a rule: {found[0]}",
            "This is a bug in edgeship; please report it. Until then, cut the model there with model.outputs.",
        )
    (folder / MODEL).write_bytes(file)
    return {"name": name, "model": MODEL, **lowered.interface}, lowered.in_float


def build(job: Build, name: str) -> Built:
    runtime, in_float = convert(ir.load(job.quantized / "quantized.onnx"), name, job.bundle)
    findings = []
    if in_float:
        findings.append(f"{len(in_float)} layers have no int8 kernel and compute in float, first '{in_float[0]}'.")
    if name == "armnn":
        findings.append("Accuracy is measured on LiteRT; Arm NN's outputs are compared with it on deployment.")
    return Built(runtime, findings=findings)
