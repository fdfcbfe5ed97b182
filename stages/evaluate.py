"""The accuracy of what ships, on held-out frames, and the gate.

Where what ships cannot run yet, edgeship's int8 model stands in. Without one there is nothing to measure, and the stage
leaves no evaluation.json.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from edgeship.errors import UserError
from edgeship.pipeline.purity import run_token
from edgeship.pipeline.stage import Job, Needs, Stage
from edgeship.results.bundle import MANIFEST
from edgeship.results.evaluation import EvaluationRecord
from edgeship.results.finished import as_shipped
from edgeship.results.frames import FRAMES
from edgeship.results.quantization import CAME_QUANTISED, QUANTIZATION, Quantization
from edgeship.results.task import TASK

if TYPE_CHECKING:
    from edgeship.evaluate.diagnosis.causes import MoreEffort
    from edgeship.pipeline.config import Config
    from edgeship.quantize.schemes import Scheme


def needs(config: Config) -> Needs:
    settings, target = config.evaluate, config.target
    own = [reference.partition(":")[0] for reference in (settings.metric, config.task.code) if reference]
    params = {
        "thresholds": settings.thresholds(),
        "gate": settings.gate,
        "metric": settings.metric,
        "min_metric": settings.min_metric,
        "task": config.task.code,
        "run": run_token(own),
        "target": target.build_key(),
        "mixed": config.quantize.mixed,
        "slow": target.run_is_slow(),
    }
    libraries = ("numpy", "scipy", "onnx-ir", "onnxruntime", "pillow", "hotcoco")
    return Needs(params, libraries=libraries, modules=(type(target).__module__, *own))


def run(job: Job) -> None:
    from edgeship.evaluate.evaluation import Subject, evaluate
    from edgeship.frames.classes import class_names
    from edgeship.frames.frameset import FrameSet

    target, frames, bundle = job.config.target, job.inputs["frames"], job.inputs["compile"] / "bundle"
    imported, quantized = (as_shipped(job.inputs["compile"], job.inputs[stage]) for stage in ("import", "quantize"))
    float_model, equalised = imported / "float.onnx", quantized / "equalised.onnx"
    prepared = MANIFEST.read(bundle)["status"] == "prepared"
    quantization = QUANTIZATION.read(job.inputs["quantize"])
    method = quantization["method"]
    if prepared and method in ("none", "prequantized"):
        return  # the model would be compared with itself
    if not equalised.exists():
        equalised = float_model
    subject = Subject(
        float_model=float_model,
        quantized=quantized / "quantized.onnx",
        equalised=None if method == "none" else equalised,
        shipped=None if prepared else partial(target.run, bundle),
        runtime=target.host_runtime(),
        calibrated_on=len(FRAMES.read(frames)["calibration"]),
        task=TASK.read(quantized),
        class_names=partial(class_names, frames),
        slow=not prepared and target.run_is_slow(),
        more_effort=more_effort(quantization, target.schemes(), job.config.quantize.mixed),
        own_task=job.config.task.code,
    )
    record = evaluate(subject, FrameSet(frames / "heldout"), job.config.evaluate, job.out)
    if record["gate"] and not record["passed"]:
        job.fail(refusal(record))


def more_effort(quantization: Quantization, schemes: list[Scheme], may_mix: bool) -> MoreEffort:
    """Only those settings that the target has, and that this build did not use already."""
    from edgeship.evaluate.diagnosis.causes import MoreEffort

    if quantization["method"] in CAME_QUANTISED:
        return MoreEffort("The model came with its scales, which are kept: give edgeship the float model.")
    mixed, unused = quantization["mixed"], {scheme.name for scheme in schemes} - {quantization["scheme"]}
    has_16_bits = any(scheme.has_16_bits for scheme in schemes if scheme.name == quantization["scheme"])
    would_help = {
        "quantize.method=solved": quantization["method"] not in ("solved", "none"),
        "quantize.scheme=per_channel": "per_channel" in unused,
        "quantize.mixed=true": has_16_bits and not may_mix,
        "quantize.mixed_budget=1": mixed and mixed["budget_was_the_limit"],
    }
    if settings := [setting for setting, applies in would_help.items() if applies]:
        return MoreEffort(f"For a closer model, add {' '.join(settings)} to the command.", tuple(settings))
    advice = "This target has no better setting: try quantisation-aware training, whose scales are kept."
    return MoreEffort(advice, costly=True)


def refusal(record: EvaluationRecord) -> UserError:
    failures = [check["failure"] for check in record["checks"] if check["verdict"] == "failed"]
    doubts = [check["failure"] for check in record["checks"] if check["verdict"] == "inconclusive"]
    frames = f"{record['frames']} held-out frame{'s' * (record['frames'] != 1)}"
    outcome = f"failed on {frames}."
    if record["verdict"] == "inconclusive":
        outcome = f"is inconclusive on {frames}, so the bundle is kept and nothing goes live."
    sentences = [f"{sentence}." for sentence in (failures or doubts)[:3]]
    cause = " ".join([f"The accuracy gate {outcome}", *sentences, *record["diagnosis"][:2]])
    return UserError(
        cause, " ".join([*record["advice"][:3], "evaluate.gate=false ships it regardless, and records that."])
    )


FRAMES_READ = ("frames/heldout", "frames/frames.json", "frames/classes.json", "frames/preprocess.json")
INPUTS = ("import/float.onnx", "quantize", "compile", *FRAMES_READ)
STAGE = Stage("evaluate", INPUTS, needs, run)
