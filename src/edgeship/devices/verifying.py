"""Verifying each model of a release on a device, unless the device has that on record."""

import logging
from collections.abc import Mapping
from pathlib import Path

from edgeship.devices.client import AgentClient
from edgeship.devices.settings import DeviceSettings
from edgeship.results.device import Deployment, HeldModel, Verification

log = logging.getLogger(__name__)

Recorded = dict[str, Verification | None]  # by the model's folder


def on_record(device: AgentClient, models: list[HeldModel], real: Mapping[str, Path]) -> Recorded:
    """A verification on made-up frames alone does not stand for one that has real frames as well."""
    recorded = {model["folder"]: device.recorded(model["bundle"]) for model in models}
    return {
        model: found if found and (found.get("real_frames") or model not in real) else None
        for model, found in recorded.items()
    }


def verify(
    device: AgentClient, release: str, recorded: Recorded, real_frames: Mapping[str, Path], result: Deployment
) -> None:
    """Put each model's figures into the result: the recorded ones if there are any, or else new ones."""
    result["cached"] = all(recorded.values())
    if result["cached"]:
        log.info("%s: nothing has changed since release %s was verified there", result["host"], release)
    else:
        log.info("%s: running the reference frames of release %s", result["host"], release)
    found = {
        model: figures or device.verify(release, model, real_frames.get(model), runtime_checked=result["uploaded"])
        for model, figures in recorded.items()
    }
    result.update({**max(found.values(), key=_median)})
    if any(figures.get("emulated_runtime") for figures in found.values()):
        result["emulated"] = True
    if "" not in found:
        result["models"] = found


def _median(verification: Verification) -> float:
    return verification["latency_ms"]["median"] if verification["latency_ms"] else 0


def over_budget(verification: Verification, settings: DeviceSettings) -> str | None:
    """A sentence if the median latency is over the budget, and otherwise None."""
    latency, budget = verification["latency_ms"], settings.latency_budget_ms
    if latency is None or budget is None or latency["median"] <= budget:
        return None
    return f"The median latency is {latency['median']:g} ms, over the budget of {budget:g} ms."
