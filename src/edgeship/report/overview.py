"""The first screen of a run's page: its key figures, and every reason to doubt them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from edgeship.report import wording
from edgeship.report.wording import count
from edgeship.results.device import Deployment
from edgeship.results.evaluation import (
    OUR_METRICS,
    EvaluationRecord,
    EvaluationSummary,
    bounds_text,
    figure_text,
    measured_what_ships,
)
from edgeship.results.summary import Summary

# The measures that need labels, each with the name of the float model's figure.
LABELLED = {"map": "map_float", "accuracy": "float_accuracy", "miou": "miou_float", "r2": "r2_float"}
FEW_FRAMES = 100
SQNR = (
    "SQNR compares the outputs with their error: at 20 dB the error is a tenth of them, and each 6 dB more halves it."
)


class Tile(NamedTuple):
    title: str
    figure: str
    note: str
    section: str  # the id of the section with the details


def tiles(summary: Summary) -> list[Tile]:
    return [tile for make in (_accuracy, _speed, _size, _offload) if (tile := make(summary))]


def caveats(summary: Summary, record: EvaluationRecord | None) -> list[str]:
    sentences = [*_about_accuracy(summary), *_about_devices(summary)]
    if (offload := summary["offload"]) and offload["refused"]:
        sentences.append(f"{summary['target']} refuses {count(len(offload['refused']), 'layer')} of the model.")
    sentences += [*summary.get("fallbacks", []), *summary["findings"]]
    if record and record["passed"]:
        sentences += record.get("unused_labels", []) + record["advice"]
    return list(dict.fromkeys(sentences))


def shared_caveats(summaries: Mapping[str, Summary]) -> list[str]:
    """Those of several builds, each once, after the names of the builds that have it unless all do."""
    having = wording.names_by_text((name, text) for name, each in summaries.items() for text in caveats(each, None))
    return [text if len(names) == len(summaries) else f"{', '.join(names)}: {text}" for text, names in having.items()]


def shipped(summary: Summary) -> str:
    """What to call the model that is compared with float."""
    return "int8" if summary["scheme"] else "compiled"


def _accuracy(summary: Summary) -> Tile | None:
    if not (evaluation := summary["evaluation"]):
        return Tile("Accuracy", "Not measured", "What ships has not run yet.", "") if summary["remaining"] else None
    metrics, check = evaluation["metrics"], evaluation.get("headline")
    frames = f"On {count(evaluation['frames'], 'held-out frame')}"
    note = f"{frames}."
    if check:
        value, least = (figure_text(number, check["unit"]) for number in (check["value"], check["least"]))
        interval = (
            bounds_text(check) if None in (check["low"], check["high"]) else f"90% interval: {bounds_text(check)}"
        )
        note = f"{frames}, {check['title']} is {value} ({interval}). The gate needs {least}."
    if name := _labelled(evaluation):
        title, unit = OUR_METRICS[name]
        pair = " → ".join(figure_text(metrics[key], unit) for key in (LABELLED[name], name))
        return Tile(f"{wording.capitalised(title)}, float → {shipped(summary)}", pair, note, "outputs")
    name = check["measure"] if check else next(name for name in OUR_METRICS if name in metrics)
    title, unit = OUR_METRICS.get(name, ("accuracy", "number"))
    figure = figure_text(check["value"], check["unit"]) if check else figure_text(metrics[name], unit)
    note += f" {SQNR}" if name == "sqnr_db" else ""
    return Tile(f"{wording.capitalised(title)} ({shipped(summary)})", figure, note, "outputs")


def _labelled(evaluation: EvaluationSummary) -> str | None:
    return next((name for name, twin in LABELLED.items() if {name, twin} <= evaluation["metrics"].keys()), None)


def _speed(summary: Summary) -> Tile | None:
    for device in sorted(summary["devices"], key=lambda device: "speed_up" not in device):
        if not device["ok"] or not (latency := device["latency_ms"]):
            continue
        took = f"{latency['median']:.2f} ms"
        where = wording.machine(device) + (" (emulated: not a board's time)" if device["emulated"] else "")
        memory = "" if device["peak_mb"] is None else f" The process took {device['peak_mb']:.0f} MB of memory."
        if (found := device.get("speed_up")) and found["times"]:
            note = f"{found['float_ms']:.2f} ms in float → {took} a frame, on {where}.{memory}"
            return Tile("Speed against float", f"{found['times']:.2f} times", note, "devices")
        return Tile("Time for a frame", took, f"On {where}. It was not compared with float.{memory}", "devices")
    if estimate := summary.get("estimate"):
        first, _, others = wording.estimated(estimate).partition(", ")
        note = "The compiler's estimate, and no measurement" + (f": {others}." if others else ".")
        return Tile("Speed, estimated", first, note, "estimate")
    return None if summary["size_bytes"] is None else Tile("Speed", "Not measured", "No device has timed it.", "")


def _size(summary: Summary) -> Tile | None:
    if summary["size_bytes"] is None:
        return None
    note = f"int8, with the scheme {summary['scheme']}." if summary["scheme"] else "edgeship did not quantise it."
    if summary.get("sixteen_bit"):
        share = f": {part:.0%} of the arithmetic" if (part := summary.get("sixteen_bit_share")) is not None else ""
        note += f" Some layers have 16 bits{share}."
    if before := summary.get("source_bytes"):
        return Tile("Size, before → after", f"{_bytes(before)} → {_bytes(summary['size_bytes'])}", note, "memory")
    return Tile("Size", _bytes(summary["size_bytes"]), note, "memory")


def _bytes(size: int) -> str:
    return f"{size / 1e6:,.1f}\xa0MB" if size >= 1e6 else f"{size / 1e3:.3g}\xa0kB"


def _offload(summary: Summary) -> Tile | None:
    if not (offload := summary["offload"]):
        return None
    note = f"In {count(offload['subgraphs'], 'subgraph')}"
    if "macs_share" in offload and summary["macs"]:
        note += f", with {offload['macs_share']:.1%} of the arithmetic ({summary['macs'] / 1e6:,.1f} M multiply-adds)"
    return Tile(
        f"Layers on {summary['target']}", f"{offload['offloaded']:,} of {offload['nodes']:,}", f"{note}.", "graph"
    )


def _about_accuracy(summary: Summary) -> Iterator[str]:
    if not (evaluation := summary["evaluation"]):
        return
    if not measured_what_ships(evaluation):
        yield "The accuracy is that of edgeship's own int8 model. What the vendor's compiler makes of it has not run."
    if not evaluation["gate"]:
        yield "The accuracy gate was switched off (evaluate.gate=false)."
    if not _labelled(evaluation):
        yield "Without labels it is only compared with float, so wrong preprocessing would not show."
    if evaluation.get("task") == "regression":
        yield "The outputs were judged as plain numbers. If they are classes, boxes or masks, say so with task=."
    frames = evaluation["frames"]
    if (worth := evaluation.get("independent_frames", frames)) < frames:
        yield f"The {frames} held-out frames are so alike that they count as {worth}."
    elif frames < FEW_FRAMES:
        yield f"It was judged on only {count(frames, 'frame')}, which can miss a fault that shows rarely."


def _about_devices(summary: Summary) -> Iterator[str]:
    devices = [device for device in summary["devices"] if device["ok"]]
    if summary["size_bytes"] is not None and not summary["devices"] and summary["status"] != "failed":
        yield "It has not run on a board."
    for device in devices:
        yield from _about_device(device)
    yield from (f"{sentence}." for _, sentence in wording.cannot_predict(devices))
    if any(device.get("real_frames") is False for device in devices):
        yield "A device was checked on made-up frames alone, and not on real ones."


def _about_device(device: Deployment) -> Iterator[str]:
    if device["host"] == wording.LOCAL:
        yield "It ran on the computer that built it, and not on a board. A board's speed will differ."
    if device["emulated"]:
        yield f"On {wording.machine(device)} it was emulated, so its times are not a board's."
    if (share := device.get("delegated")) and share["taken"] < share["of"]:
        yield f"On {device['host']}, the delegate took only {share['taken']} of {count(share['of'], 'operator')}."
    if (found := device.get("speed_up")) and (found["times"] is None or found["times"] < 1):
        sentence = wording.speed(found, wording.machine(device))
        yield f"The speed was {sentence}" if found["times"] is None else f"{sentence}."
