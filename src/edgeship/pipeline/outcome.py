"""What a run comes to: its summary, and the files that it leaves."""

import json
import shlex
from dataclasses import asdict

from edgeship.pipeline.entry import Entry, digest
from edgeship.pipeline.folder import Files, Stored
from edgeship.pipeline.run import Run
from edgeship.results.bundle import COMPILE, MANIFEST
from edgeship.results.evaluation import EVALUATION, EvaluationSummary, summarise_evaluation
from edgeship.results.finished import as_shipped
from edgeship.results.frames import FRAMES
from edgeship.results.model import IMPORT
from edgeship.results.quantization import QUANTIZATION
from edgeship.results.summary import Summary, mark_failed
from edgeship.results.task import TASK

CONFIG = "resolved.json"
# The parts of the stages' results that appear in `out` as they are.
SHOWN = {"import": "float.onnx", "quantize": "quantized.onnx", "compile": "notes"}


def bundle_files(run: Run) -> Files:
    """The compiled bundle, its manifest saying how it was judged. Empty if any stage up to deployment failed.

    A gate that cannot tell has found nothing wrong with the bundle, so it stays. Its manifest keeps it off devices.
    """
    evaluation = _evaluation(run)
    undecided = run.failed_stage == "evaluate" and evaluation is not None and evaluation["verdict"] == "inconclusive"
    if "compile" not in run.entries or not (run.failed_stage in (None, "deploy") or undecided):
        return {}
    entry = run.entries["compile"]
    files = {name.removeprefix("bundle/"): content for name, content in _stored(entry, "bundle").items()}
    manifest = MANIFEST.read(entry.folder / "bundle")
    manifest["evaluation"] = evaluation
    manifest["task"] = TASK.read(as_shipped(entry.folder, run.entries["quantize"].folder))
    return files | {MANIFEST.name: json.dumps(manifest, indent=1).encode() + b"\n"}


def result_files(run: Run) -> Files:
    """Every file that the run leaves in `out`, but for its summary and its page."""
    files = {f"bundle/{name}": content for name, content in bundle_files(run).items()}
    files[CONFIG] = json.dumps(asdict(run.config), indent=1, default=str).encode()
    for stage, part in SHOWN.items():
        if entry := run.entries.get(stage):
            files |= _stored(entry, part)
    for stage in run.config.flow.stages:
        if entry := run.entries.get(stage):
            files |= {f"stages/{stage}/{name}": content for name, content in _stored(entry).items()}
    return files | (run.error.notes if run.error else {})


def summarise(run: Run) -> Summary:
    summary = blank_summary(command(run.overrides, run.verb), trial=run.trial)
    summary["model"] = run.name
    summary["target"] = run.config.target.name
    summary["stages"] = run.stages
    summary["hashes"] = source_hashes(run)
    if "shapes" in run.entries and "shapes" in run.needs:
        summary["source_bytes"] = sum(
            path.stat().st_size for path in run.needs["shapes"].sources.values() if path.exists()
        )
    if imported := run.read("import", IMPORT):
        plan = imported["float_memory"] if run.config.quantize.method == "none" else imported["memory"]
        summary["offload"] = imported["offload"]
        summary["macs"] = imported["macs"]
        summary["activation_bytes"] = plan["peak_bytes"]
    if quantized := run.read("quantize", QUANTIZATION):
        summary["scheme"] = quantized["scheme"]
        summary["sixteen_bit"] = [layer["name"] for layer in quantized["sixteen_bit_layers"]]
        summary["sixteen_bit_share"] = quantized["sixteen_bit_share"]
        summary["fallbacks"] = quantized["fallbacks"]
    if compiled := run.read("compile", COMPILE):
        summary["status"] = compiled["status"]
        summary["offload"] = compiled["offload"] or summary["offload"]  # a back end has the last word
        summary["size_bytes"] = compiled["size_bytes"]
        summary["estimate"] = compiled.get("estimate")
        summary["remaining"] = compiled["remaining"]
        summary["findings"] = compiled["findings"]
    elif run.failed_stage == "compile":
        summary["offload"] = None  # the import only foresaw it
    summary["evaluation"] = _evaluation(run)
    if summary["evaluation"] and not summary["evaluation"]["passed"] and (commands := _next_commands(run)):
        summary["next_command"], *others = commands
        if others:
            summary["other_commands"] = others
    summary["devices"] = run.devices
    if any(device["activated"] for device in run.devices):
        summary["status"] = "deployed"
    if run.error:
        mark_failed(summary, run.error)
        summary["failed_stage"] = run.failed_stage
    if run.trace:
        summary["traceback"] = run.trace
    return summary


def blank_summary(command: str, *, trial: bool) -> Summary:
    """The summary of a run that has got through no stage."""
    return Summary(
        status="checked",
        target=None,
        command=command,
        trial=trial,
        stages={},
        offload=None,
        macs=None,
        activation_bytes=None,
        scheme=None,
        sixteen_bit=[],
        sixteen_bit_share=None,
        fallbacks=[],
        size_bytes=None,
        estimate=None,
        remaining=None,
        findings=[],
        evaluation=None,
        devices=[],
        hashes={},
        labels=[],
    )


def command(overrides: list[str], verb: str = "run") -> str:
    return shlex.join(["edgeship", verb, *overrides])


def _stored(entry: Entry, part: str = "") -> Files:
    return {name: Stored(entry.folder / name, sha) for name, sha in entry.part(part).items()}


def source_hashes(run: Run) -> dict[str, str]:
    hashes = dict(run.entries["shapes"].recipe["sources"]) if "shapes" in run.entries else {}
    if "frames" in run.entries:
        hashes["frames"] = digest(run.entries["frames"].recipe["sources"])
    return hashes


def _next_commands(run: Run) -> list[str]:
    """What may get a model past the gate: the diagnosis's overrides, and the frames that were there but unused."""
    record, frames = run.read("evaluate", EVALUATION), run.read("frames", FRAMES)
    if record is None or frames is None:
        return []
    more, held_out = [], len(frames["heldout"])
    if record["more_frames"] and frames["unused"] and run.config.frames.max_heldout == held_out:
        more.append(f"frames.max_heldout={held_out + min(record['more_frames'], frames['unused'])}")
    choices = [record["retry"], *([choice] for choice in record.get("retry_instead", []))]
    return [_command_with(run, [*choice, *more]) for choice in choices if choice or more]


def _command_with(run: Run, overrides: list[str]) -> str:
    keys = {text.partition("=")[0] for text in overrides}
    others = [text for text in run.overrides if text.partition("=")[0] not in keys]
    return command([*others, *overrides], run.verb)


def _evaluation(run: Run) -> EvaluationSummary | None:
    record = run.read("evaluate", EVALUATION)
    return summarise_evaluation(record) if record else None
