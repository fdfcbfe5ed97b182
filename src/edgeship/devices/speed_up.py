"""How much faster than its float model a release is on a device and, if it is slower, where its time goes.

The device records both, so a float model crosses the network once for each board, whatever is built from it.
"""

import logging
from dataclasses import dataclass
from pathlib import Path

from edgeship.devices.agent.releases.manifest import reference_path, release_id
from edgeship.devices.bundle import BundleFolder
from edgeship.devices.client import AgentClient
from edgeship.results.bundle import Manifest
from edgeship.results.device import Deployment, HeldModel, OperatorTime, SpeedUp
from edgeship.targets.registry import installed

log = logging.getLogger(__name__)

FLOAT_RUNTIME = {"name": "onnxruntime", "model": "float.onnx"}
OPERATORS_KEPT = 5


@dataclass(frozen=True)
class FloatModel:
    """What a bundle was quantised from."""

    file: Path
    sha256: str
    profiler: Path | None  # as `Target.profiler` gives it, for the bundle


def measure(
    device: AgentClient, bundle: BundleFolder, model: HeldModel, source: FloatModel, result: Deployment
) -> SpeedUp | None:
    """None if the device's own times mean nothing."""
    manifest = bundle.bundles[model["folder"]]
    own = result["models"][model["folder"]]["latency_ms"] if "models" in result else result["latency_ms"]
    if result["emulated"] or not own or not own["median"]:
        return None
    runtime_proven = manifest["runtime"].get("name") == FLOAT_RUNTIME["name"]
    if not runtime_proven and "python" not in result:
        return SpeedUp(times=None, float_ms=None, obstacle="the device's program is for another runtime", slowest=[])
    key = release_id(source.sha256.encode())
    timing = device.recorded_timing(key)
    if timing is None:
        log.info("%s: timing the float model", result["host"])
        names = (reference_path("input", position) for position in range(len(manifest["inputs"])))
        files = {name: bundle.folder / model["folder"] / name for name in names}
        runner = installed().built_in[FLOAT_RUNTIME["name"]](FLOAT_RUNTIME["name"]).runner()
        files |= {"runner.py": runner, FLOAT_RUNTIME["model"]: source.file}
        # The plain runner keeps no state, so it is given the one that each reference frame holds.
        twin: Manifest = {**manifest, "runtime": FLOAT_RUNTIME, "state": {}}
        timing = device.time_float(key, twin, files, runtime_proven=runtime_proven)
    if not timing["latency_ms"]:
        return SpeedUp(times=None, float_ms=None, obstacle=timing["obstacle"], slowest=[])
    times = timing["latency_ms"]["median"] / own["median"]
    slowest = []
    if times < 1 and source.profiler:
        profiler = source.profiler.read_text("utf-8")
        key = release_id((profiler + model["bundle"]).encode())
        slowest = by_operator(device.layer_times(key, bundle.release, model["folder"], profiler))
    return SpeedUp(times=round(times, 3), float_ms=timing["latency_ms"]["median"], obstacle=None, slowest=slowest)


def by_operator(layers: list[tuple[str, str, float]]) -> list[OperatorTime]:
    """In a deep network no one layer takes much of the time, but one kind may."""
    total = sum(seconds for _, _, seconds in layers)
    kinds: dict[str, list[tuple[float, str]]] = {}
    for operator, name, seconds in layers if total else ():
        kinds.setdefault(operator, []).append((seconds, name))
    found = [
        OperatorTime(
            operator=operator,
            layers=len(each),
            share=round(sum(seconds for seconds, _ in each) / total, 4),
            slowest_layer=max(each)[1],
        )
        for operator, each in kinds.items()
    ]
    return sorted(found, key=lambda kind: -kind["share"])[:OPERATORS_KEPT]
