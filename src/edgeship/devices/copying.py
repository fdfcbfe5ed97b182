"""Taking a release from a device that has it to others: promoting it, and bringing lagging boards up to date."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from edgeship.devices import rollout, survey
from edgeship.devices.agent.errors import DeviceError
from edgeship.devices.client import AgentClient
from edgeship.devices.fleet import unvisited_hosts, visit_all
from edgeship.devices.settings import DeviceSettings
from edgeship.errors import UserError
from edgeship.results.device import Deployment, HostResult, Order, ReleaseListing
from edgeship.results.provenance import Provenance


def promote(
    release: str,
    source: DeviceSettings,
    destination: DeviceSettings,
    project: Path,
    guard: Callable[[Path], rollout.Guard | None] = lambda bundle: None,
) -> list[Deployment]:
    """Deploy a release that has been live on `source`, as it is and with its provenance. `guard` gets its copy."""
    with _fetched(release, source, project) as (bundle, provenance):
        return rollout.deploy(
            bundle, destination, project=project, activate=True, provenance=provenance, guard=guard(bundle)
        )


def sync(settings: DeviceSettings, project: Path) -> tuple[list[ReleaseListing], list[Deployment]]:
    """Give each board the release that it missed. Returns how the boards were found, and what was then deployed."""
    listings = survey.releases(settings, project)
    missed: dict[str, tuple[Order, list[str]]] = {}
    for listing in listings:
        if order := survey.missed_order(listing, listings):
            missed.setdefault(f"{order['release']} {order['at']}", (order, []))[1].append(listing["host"])
    results = []
    for order, hosts in missed.values():
        holders = [listing["host"] for listing in listings if listing["order"] == order]
        with _fetched(order["release"], replace(settings, host=None, hosts=holders), project) as (bundle, provenance):
            lagging = replace(settings, host=None, hosts=hosts)
            results += rollout.deploy(
                bundle, lagging, project=project, activate=True, provenance=provenance, order=order
            )
    return listings, results


@contextmanager
def _fetched(release: str, source: DeviceSettings, project: Path) -> Iterator[tuple[Path, list[Provenance]]]:
    """A copy of the release from the first host that has it whole."""
    provenance: list[Provenance] = []

    def visit(device: AgentClient, _: HostResult) -> None:
        held = next((entry for entry in device.releases() if entry["release"] == release), None)
        if held is None or held["intact"] is False:
            raise DeviceError(f"It is {'damaged' if held else 'not'} there.")
        device.download(release, folder)
        provenance.extend(held["provenance"])

    hosts = unvisited_hosts(source)
    for host in hosts:
        with tempfile.TemporaryDirectory(prefix="edgeship-") as name:
            folder = Path(name)
            visit_all([host], visit, source, project)
            if host["ok"]:
                yield folder, provenance
                return
    causes = " ".join(f"{host['host']}: {host['error']}" for host in hosts)
    raise UserError(f"Cannot fetch release {release}. {causes}", "Choose an id that `edgeship releases` lists.")
