"""A run's verdict, next step and key figures, in the words that the terminal and the page share."""

from typing import Any

NAMED = 5  # 16-bit layers; the report lists them all
SHARES = {
    "agreement": "answers unchanged",
    "mask_agreement": "mask overlap",
    "accuracy": "accuracy",
    "float_accuracy": "in float",
}


def answer(summary: dict[str, Any]) -> tuple[str, str]:
    """Can I ship this? The tone, and the answer in a few words."""
    evaluation = summary.get("evaluation")
    if summary["status"] == "failed" or (evaluation and not evaluation["passed"]):
        return "bad", "Do not ship this"
    if summary["status"] == "deployed":
        return "good", "Verified and deployed"
    return ("good", "Ready to deploy") if evaluation and summary["status"] == "compiled" else ("wait", "Not yet")


def verdict(summary: dict[str, Any]) -> str:
    evaluation, status = summary.get("evaluation"), summary["status"]
    if status == "failed":
        stage = summary.get("failed_stage")
        return f"The run stopped at {stage}." if stage else "The run did not finish."
    if status == "checked" and (refused := summary["offload"] and summary["offload"]["refused"]):
        return f"The model was read, but {summary['target']} refuses {count(len(refused), 'node')} of it."
    if status == "checked":
        return "The model was read and checked. Nothing is compiled yet."
    if evaluation is None:
        return f"A bundle was made, but its accuracy was not measured. {summary['remaining'] or ''}".rstrip()
    if not evaluation["passed"]:
        missed = "The model misses the accuracy gate, and went on only because evaluate.gate=false."
        return f"{missed} {summary['remaining'] or ''}".rstrip()
    if status == "prepared":
        return summary["remaining"]
    if status == "deployed":
        return "It passed the gate, and the device reproduced its outputs. It is the current release."
    if summary["devices"]:
        return "It passed the gate, and the device reproduced its outputs. The live release was left alone."
    return "It passed the gate here. It has not run on a device."


def next_step(summary: dict[str, Any]) -> str:
    evaluation = summary.get("evaluation")
    if summary["status"] == "failed":
        return summary["remedy"]
    if summary["status"] == "checked":
        mend = "Apply the remedies below, or accept those nodes off the accelerator. "
        refused = summary["offload"] and summary["offload"]["refused"]
        return mend * bool(refused) + "To quantise and compile it, use edgeship run with frames.path and preprocess."
    if "evaluate" not in summary["stages"]:
        return "Run it without flow.until, to measure it."
    if evaluation and not evaluation["passed"]:
        return "Read the diagnosis below before you rely on it."
    if summary["status"] == "prepared":
        return "Finish the build with the vendor's tools, as said above."
    if summary["status"] == "deployed":
        return "Have your application load the device's current release."
    return "Run it as a single run, with device=ssh and device.host set for a board."


def facts(summary: dict[str, Any]) -> list[tuple[str, str]]:
    rows = []
    if offload := summary.get("offload"):
        nodes = f"{offload['offloaded']} of {offload['nodes']} nodes in {count(offload['subgraphs'], 'subgraph')}"
        rows.append(("Offload", f"{nodes} on {summary['target']}; {summary['macs'] / 1e6:,.1f} M MACs"))
    if summary.get("size_bytes") is not None:
        precision = f"int8, {summary['scheme']}" if summary["scheme"] else "not quantised by edgeship"
        wide = f", {count(len(layers), 'layer')} in 16 bits" if (layers := summary.get("sixteen_bit")) else ""
        rows.append(("Size", f"{summary['size_bytes'] / 1e6:,.2f} MB ({precision}{wide})"))
        if layers:
            more = f", and {len(layers) - NAMED} more" * (len(layers) > NAMED)
            rows.append(("16 bits", ", ".join(layers[:NAMED]) + more))
    if evaluation := summary.get("evaluation"):
        frames = count(evaluation["frames"], "held-out frame")
        stand_in = f" (of {evaluation['ran_on']}: what ships has not run yet)" if summary["remaining"] else ""
        rows.append(("Accuracy", f"{measures(evaluation['metrics'])}, on {frames}{stand_in}"))
    elif summary.get("remaining"):
        rows.append(("Accuracy", "not measured: what ships has not run yet"))
    for device in summary.get("devices", []):
        rows.append(("Device", f"{device['host']}: {_timing(device) if device['ok'] else 'failed'}"))
    return rows


def measures(metrics: dict[str, float]) -> str:
    return ", ".join(_measure(name, value) for name, value in metrics.items() if name != "clipped")


def _timing(device: dict[str, Any]) -> str:
    latency = device["latency_ms"]
    emulated = " (emulated: not a board's time)" if device.get("emulated") else ""
    return f"{latency['median']:.2f} ms median, {latency['p95']:.2f} ms p95{emulated}, {device['peak_mb']:.0f} MB"


def _measure(name: str, value: float) -> str:
    if name in SHARES:
        return f"{SHARES[name]} {value:.1%}"
    return f"SQNR {value:.1f} dB" if name == "sqnr_db" else f"{name} {value:.4g}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
