"""A run's verdict, next step and key figures, in the words that the terminal and the page share."""

from collections.abc import Iterable, Sequence
from typing import Literal

from edgeship.results.bundle import Estimate
from edgeship.results.device import Deployment, SpeedUp
from edgeship.results.evaluation import (
    OUR_METRICS,
    EvaluationOutcome,
    GateCheck,
    Metrics,
    bounds_text,
    figure_text,
    measured_what_ships,
)
from edgeship.results.summary import FolderFields, Summary

NAMED = 5  # 16-bit layers; the report lists them all
OPERATORS_NAMED = 3
LOCAL = "local"  # the host of a device that is this machine
Fact = tuple[str, str]  # a heading and its text


def answer(summary: Summary) -> tuple[Literal["good", "wait", "bad"], str]:
    """Whether the model can ship, as a tone for the page and in a few words."""
    evaluation = summary["evaluation"]
    if _undecided(summary):
        return "wait", "Cannot tell yet"
    if summary["status"] == "failed" or (evaluation and not evaluation["passed"]):
        return "bad", "Do not ship this"
    if summary["status"] == "deployed":
        return "good", "Verified and deployed"
    if evaluation and summary["status"] == "compiled":
        return "good", "Ready to deploy"
    return "wait", "Not yet"


def verdict(summary: Summary) -> str:
    """What the run has proven, in a sentence or two."""
    evaluation, status, remaining = summary["evaluation"], summary["status"], summary["remaining"] or ""
    if status == "failed" and _undecided(summary):
        return "The accuracy gate is inconclusive. The bundle is kept, and nothing went live."
    if status == "failed":
        stage = summary.get("failed_stage")
        return f"The run stopped at {stage}." if stage else "The run did not finish."
    if status == "checked" and (refused := _refused(summary)):
        return f"The model was read, but {summary['target']} refuses {count(refused, 'node')} of it."
    if status == "checked":
        return "The model was read and checked. Nothing is compiled yet."
    if evaluation is None:
        return f"A bundle was made, but its accuracy was not measured. {remaining}".rstrip()
    if not evaluation["passed"]:
        outcome = (
            "The accuracy gate is inconclusive, and the run"
            if _undecided(summary)
            else "The model misses the accuracy gate, and"
        )
        return f"{outcome} went on only because evaluate.gate=false. {remaining}".rstrip()
    if status == "prepared":
        return remaining
    if status == "deployed":
        return "It passed the gate, and the device reproduced its outputs. It is the current release."
    if summary["devices"]:
        return "It passed the gate, and the device reproduced its outputs. The live release was left alone."
    return "It passed the gate here. It has not run on a device."


def next_step(summary: Summary) -> str:
    evaluation = summary["evaluation"]
    if summary["status"] == "failed":
        return summary["remedy"]
    if summary["status"] == "checked":
        mend = "Apply the remedies below, or accept those nodes off the accelerator. " if _refused(summary) else ""
        return f"{mend}To quantise and compile it, use edgeship run with frames.path and preprocess."
    if "evaluate" not in summary["stages"]:
        return "Run it without flow.until, to measure it."
    if evaluation and not evaluation["passed"]:
        return "Read the diagnosis below before you rely on it."
    if summary["status"] == "prepared":
        return "Finish the build with the vendor's tools, as said above."
    if summary["status"] == "deployed" and all(device["host"] == LOCAL for device in summary["devices"]):
        return "To put it on a board, add device=ssh and device.host to the command."
    if summary["status"] == "deployed":
        return "Have your application load the device's current release."
    return "Run it as a single run, with device=ssh and device.host set for a board."


def facts(summary: Summary) -> list[Fact]:
    """The key figures of as much as the run got through."""
    rows = []
    if (offload := summary["offload"]) and summary["macs"] is not None:
        whole, subgraphs = count(offload["nodes"], "node"), count(offload["subgraphs"], "subgraph")
        nodes = f"{offload['offloaded']:,} of {whole} in {subgraphs}"
        share = f"{offload['macs_share']:.1%} of " if "macs_share" in offload else ""  # an older summary has none
        rows.append(("Offload", f"{nodes} on {summary['target']}; {share}{summary['macs'] / 1e6:,.1f} M MACs"))
    layers = summary["sixteen_bit"]
    if summary["size_bytes"] is not None:
        precision = f"int8, {summary['scheme']}" if summary["scheme"] else "not quantised by edgeship"
        wide = f", {count(len(layers), 'layer')} in 16 bits" if layers else ""
        size = summary["size_bytes"]
        shown = f"{size / 1e6:,.2f} MB" if size >= 1e5 else f"{size / 1e3:.1f} kB"
        rows.append(("Size", f"{shown} ({precision}{wide})"))
    if layers:
        more = f", and {len(layers) - NAMED} more" if len(layers) > NAMED else ""
        share = f" ({part:.0%} of the MACs)" if (part := summary.get("sixteen_bit_share")) is not None else ""
        rows.append(("16 bits", ", ".join(layers[:NAMED]) + more + share))
    if estimate := summary.get("estimate"):
        rows.append(("Estimate", f"{estimated(estimate)} (by the compiler, and not measured on a board)"))
    if evaluation := summary["evaluation"]:
        frames = count(evaluation["frames"], "held-out frame")
        if (worth := evaluation.get("independent_frames", evaluation["frames"])) < evaluation["frames"]:
            frames += f", worth {worth} independent ones"
        rows += [("Task", sentence) for sentence in evaluation.get("chosen", [])[:NAMED]]
        if headline := evaluation.get("headline"):
            rows.append(("Gate", f"{evaluation['verdict']}: {check_text(headline)}"))
        rows.append(("Accuracy", f"{measures(evaluation['metrics'])}, on {frames} ({what_ran(evaluation)})"))
    elif summary["remaining"]:
        rows.append(("Accuracy", "not measured: what ships has not run yet"))
    rows += [("Fallback", sentence) for sentence in summary["fallbacks"]]
    return rows + device_facts(summary["devices"])


def estimated(estimate: Estimate) -> str:
    forms = {"latency_ms": "{:,.2f} ms", "cycles": "{:,} cycles", "sram_kb": "{:,.1f} KiB of SRAM"}
    figures = dict(estimate)
    return ", ".join(form.format(figures[name]) for name, form in forms.items() if name in figures)


def device_facts(devices: Sequence[Deployment]) -> list[Fact]:
    rows = [("Device", f"{machine(device)}: {_timing(device)}") for device in devices]
    rows += [("Speed", speed(device["speed_up"], machine(device))) for device in devices if "speed_up" in device]
    return rows + cannot_predict(devices)


def cannot_predict(devices: Sequence[Deployment]) -> list[Fact]:
    hosts: dict[str, list[str]] = {}
    for device in devices:
        figures = device.get("models", {"": device}).values()
        if lacking := {package for each in figures for package in each.get("predict_lacks", [])}:
            hosts.setdefault(" ".join(sorted(lacking)), []).append(device["host"])
    form = "runner.py runs on {}, but predict.py needs `pip install {}` there"
    return [("Pictures", form.format(", ".join(names), packages)) for packages, names in hosts.items()]


def machine(device: Deployment) -> str:
    return "the build computer" if device["host"] == LOCAL else device["host"]


def now_current(devices: Iterable[Deployment]) -> list[str]:
    return [f"{device['host']}: release {device['release']} is current" for device in devices if device["ok"]]


def made_up_only(devices: Sequence[Deployment]) -> list[str]:
    """A sentence if a release went live without having been shown real frames."""
    figures = [each for device in devices if device["ok"] for each in device.get("models", {"": device}).values()]
    if all(each.get("real_frames") for each in figures):
        return []
    return ["It was verified on the bundle's own frames alone: this project does not hold its real ones."]


def what_ran(evaluation: EvaluationOutcome) -> str:
    """Names what really computed the figures, which need not be the target's own runtime."""
    if measured_what_ships(evaluation):
        return f"run by {evaluation['ran_on']}"
    return f"of {evaluation['ran_on']}: what ships has not run yet"


def kept(summary: FolderFields) -> list[str]:
    """A sentence for each earlier result that is still in the folder, and is not this run's own."""
    sentences = []
    if summary.get("earlier_files"):
        sentences.append("The bundle beside this report is an earlier run's, and was left as it was.")
    if build := summary.get("last_good"):
        sentences.append(f"The last good build ({build['status']}) is kept in {build['folder']}")
    if folder := summary.get("last_sweep"):
        sentences.append(f"The last sweep is kept in {folder}")
    return sentences


def check_text(check: GateCheck) -> str:
    """A figure with its interval and its limit and, where it compares the two models' scores, those as well."""
    value, least = (figure_text(number, check["unit"]) for number in (check["value"], check["least"]))
    text = f"{check['title']} is {value} ({bounds_text(check)}), and needs {least}"
    if check["ours"] is None or check["float_model"] is None:
        return text
    return f"{check['float_model']:.1%} in float and {check['ours']:.1%} as shipped; {text}"


def measures(metrics: Metrics) -> str:
    return ", ".join(_measure(name, value) for name, value in metrics.items() if name != "clipped")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def names_by_text(pairs: Iterable[tuple[str, str | None]]) -> dict[str, list[str]]:
    """From pairs of a name and a text, so that each distinct text is said once. An empty one is left out."""
    names: dict[str, list[str]] = {}
    for name, text in pairs:
        if text:
            names.setdefault(text, []).append(name)
    return names


def failures(errors: Iterable[tuple[str, str | None]]) -> list[str]:
    """Each distinct error, after the names of those that it stopped."""
    return [f"{', '.join(names)}: {error}" for error, names in names_by_text(errors).items()]


def capitalised(title: str) -> str:
    """Names such as mAP stay as they are."""
    return title if title[1:2].isupper() else title[:1].upper() + title[1:]


def _undecided(summary: Summary) -> bool:
    evaluation = summary["evaluation"]
    stopped_elsewhere = summary.get("failed_stage") not in (None, "evaluate")
    return evaluation is not None and evaluation.get("verdict") == "inconclusive" and not stopped_elsewhere


def _refused(summary: Summary) -> int:
    return len(summary["offload"]["refused"]) if summary["offload"] else 0


def _timing(device: Deployment) -> str:
    latency = device["latency_ms"]
    if not device["ok"]:
        return "failed"
    if latency is None:
        return "verified; its program reports no times"
    emulated = " (emulated: not a board's time)" if device["emulated"] else ""
    timing = f"{latency['median']:.2f} ms median, {latency['p95']:.2f} ms p95{emulated}"
    if device["peak_mb"] is not None:
        timing += f", {device['peak_mb']:.0f} MB of memory"
    if share := device.get("delegated"):
        return f"{timing}; the delegate took {share['taken']} of {count(share['of'], 'operator')}"
    return timing


def speed(found: SpeedUp, host: str) -> str:
    if found["times"] is None:
        return f"not compared with float on {host}: {found['obstacle']}"
    against = f"{found['times']:.2f} times the speed of float ({found['float_ms']:.2f} ms on ONNX Runtime, on {host})"
    if found["times"] >= 1:
        return against
    form = "{share:.0%} in {layers} {operator} (the slowest is '{slowest_layer}')"
    kinds = ", ".join(form.format(**kind) for kind in found["slowest"][:OPERATORS_NAMED])
    where = f"Its time: {kinds}" if kinds else "The layers' own times cannot be measured there"
    return f"int8 is slower: {against}. {where}"


def _measure(name: str, value: float) -> str:
    title, unit = OUR_METRICS.get(name, (name, "number"))
    return f"{title} {figure_text(value, unit)}"
