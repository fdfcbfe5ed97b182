"""Listing the releases on each device, and inspecting it. Nothing there is changed."""

from pathlib import Path

from edgeship.devices.agent.errors import DeviceError
from edgeship.devices.client import AgentClient
from edgeship.devices.fleet import unvisited_hosts, visit_all
from edgeship.devices.settings import DeviceSettings
from edgeship.results.bundle import RuntimeRequest
from edgeship.results.device import Inspection, Order, Release, ReleaseListing


def releases(settings: DeviceSettings, project: Path) -> list[ReleaseListing]:
    """List the releases on each host, and find the hosts that lag."""

    def visit(device: AgentClient, result: ReleaseListing) -> None:
        result["releases"] = device.releases()
        result["order"] = device.order()

    results: list[ReleaseListing] = [
        {**host, "releases": [], "order": None, "lags_behind": None} for host in unvisited_hosts(settings)
    ]
    visit_all(results, visit, settings, project)
    for result in results:
        if order := missed_order(result, results):
            result["lags_behind"] = order["release"]
    return results


def missed_order(board: ReleaseListing, fleet: list[ReleaseListing]) -> Order | None:
    """The latest order that was meant for a board, if only other boards have obeyed it."""
    orders = [order for other in fleet if (order := other["order"])]
    meant = [order for order in orders if order is board["order"] or board["host"] in order["hosts"]]
    latest = max(meant, key=lambda order: order["at"], default=None)
    current = next((entry["release"] for entry in board["releases"] if entry["current"]), None)
    return latest if board["ok"] and latest and latest["release"] != current else None


def inspect(
    settings: DeviceSettings, project: Path, runner: Path | None, request: RuntimeRequest | None
) -> list[Inspection]:
    """Find what each device is, and why it could not run a bundle with this runner. Nothing there is changed."""
    source = runner.read_text("utf-8") if runner and request is not None else None

    def visit(device: AgentClient, result: Inspection) -> None:
        result["problems"] = device.problems(source, request)
        if result["problems"]:
            raise DeviceError("; ".join(result["problems"]))

    results: list[Inspection] = [{**host, "problems": []} for host in unvisited_hosts(settings)]
    visit_all(results, visit, settings, project)
    return results


def previous_release(held: list[Release]) -> str | None:
    """The release that was live before the current one."""
    return next((entry["release"] for entry in held if not entry["current"]), None)
