"""What a run comes to: its summary, and the files that it leaves."""

import json
import shlex
from typing import Any

from edgeship.pipeline.folder import Files, Stored
from edgeship.pipeline.run import Run
from edgeship.pipeline.store import digest

MANIFEST = "manifest.json"


def bundle_files(run: Run) -> Files:
    """The compiled bundle, its manifest saying how it was judged. Empty if any stage up to deployment failed."""
    if "compile" not in run.entries or run.failed_stage not in (None, "deploy"):
        return {}
    entry = run.entries["compile"]
    files: Files = {
        name.removeprefix("bundle/"): Stored(entry.folder / name, sha) for name, sha in entry.part("bundle").items()
    }
    manifest = run.record("compile", f"bundle/{MANIFEST}") | {"evaluation": _verdict(run)}
    return files | {MANIFEST: json.dumps(manifest, indent=1).encode() + b"\n"}


def result_files(run: Run) -> Files:
    files = {f"bundle/{name}": content for name, content in bundle_files(run).items()}
    shown = [("import", "float.onnx"), ("quantize", "quantized.onnx"), ("compile", "notes")]
    for stage, part in shown:
        if entry := run.entries.get(stage):
            files |= {name: Stored(entry.folder / name, sha) for name, sha in entry.part(part).items()}
    for stage in run.config.flow.stages:
        if entry := run.entries.get(stage):
            files |= {f"stages/{stage}/{name}": Stored(entry.folder / name, sha) for name, sha in entry.files.items()}
    return files | (run.error.notes if run.error else {})


def summarise(run: Run) -> dict[str, Any]:
    imported = run.record("import", "import.json") or {}
    quantized = run.record("quantize", "quantize.json") or {}
    compiled = run.record("compile", "compile.json") or {}
    memory = "float_memory" if run.config.quantize.method == "none" else "memory"
    summary = {
        "status": _status(run, compiled),
        "target": run.config.target.name,
        "command": command(run.overrides, run.verb),
        "trial": run.trial,
        "stages": run.stages,
        "offload": compiled.get("offload") or imported.get("offload"),
        "macs": imported.get("macs"),
        "activation_bytes": imported.get(memory, {}).get("peak_bytes"),
        "scheme": quantized.get("scheme"),
        "sixteen_bit": (quantized.get("mixed") or {}).get("layers") or quantized.get("sixteen_bit", []),
        "size_bytes": compiled.get("size_bytes"),
        "remaining": compiled.get("remaining"),
        "findings": compiled.get("findings", []),
        "evaluation": _verdict(run),
        "devices": run.devices,
        "hashes": _hashes(run),
    }
    if run.error:
        summary |= run.error.as_failure()
        summary |= {"failed_stage": run.failed_stage} | ({"traceback": run.trace} if run.trace else {})
    return summary


def command(overrides: list[str], verb: str = "run") -> str:
    return shlex.join(["edgeship", verb, *overrides])


def _hashes(run: Run) -> dict[str, str]:
    hashes = dict(run.entries["shapes"].recipe["sources"]) if "shapes" in run.entries else {}
    if "frames" in run.entries:
        hashes["frames"] = digest(run.entries["frames"].recipe["sources"])
    return hashes


def _verdict(run: Run) -> dict[str, Any] | None:
    evaluation = run.record("evaluate", "evaluation.json")
    if evaluation is None:
        return None
    outputs = {output["name"]: output["metrics"] for output in evaluation["outputs"]}
    return {key: evaluation[key] for key in ("gate", "passed", "frames", "ran_on", "metrics")} | {"outputs": outputs}


def _status(run: Run, compiled: dict[str, Any]) -> str:
    if run.devices and not run.trial:
        return "deployed"
    return compiled.get("status", "checked")
