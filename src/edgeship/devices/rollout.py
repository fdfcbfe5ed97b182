"""Deploying and rolling back, on one device or several. Each gives a result for each host."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from edgeship.devices import identity, speed_up
from edgeship.devices import real_frames as kept_frames
from edgeship.devices.agent.errors import DeviceError
from edgeship.devices.agent.protocol import ConnectionLost
from edgeship.devices.bundle import BundleFolder
from edgeship.devices.client import AgentClient
from edgeship.devices.fleet import unvisited_hosts, visit_all, visit_in_waves
from edgeship.devices.settings import DeviceSettings
from edgeship.devices.survey import previous_release
from edgeship.devices.verifying import on_record, over_budget, verify
from edgeship.errors import UserError
from edgeship.results.device import Deployment, HeldModel, HostResult, Order, ReleaseContents
from edgeship.results.provenance import Provenance

if TYPE_CHECKING:
    from edgeship.frames.frameset import Feed

log = logging.getLogger(__name__)

RunsLive = Callable[[str, HeldModel, Iterable["Feed"]], Iterator["Feed"]]  # runs a model of a release on the device
# Given the live release and the new one, it raises UserError if the new one should not go live.
Guard = Callable[[ReleaseContents, ReleaseContents, RunsLive], None]


def deploy(
    bundle: Path,
    settings: DeviceSettings,
    *,
    project: Path,
    activate: bool,
    hold: bool = False,
    provenance: Sequence[Provenance] = (),
    real_frames: Mapping[str, Path] | None = None,
    guard: Guard | None = None,
    order: Order | None = None,
    floats: Mapping[str, speed_up.FloatModel] | None = None,
) -> list[Deployment]:
    """Upload a bundle, or a product's bundles, verify it on each host and make it current there.

    Without `activate` the release is only tried: the device keeps its record, but not its files. With `hold` it
    goes through all but the switch, and its files stay for a later deployment; a lone host that has nothing to switch
    and no approval to wait for is spared that one. `real_frames` has, by each model's folder, what
    `AgentClient.verify` takes; by default, what the project has kept. `order` is an earlier one that these hosts
    missed. The first host then times the `floats`, which are likewise by folder.
    """
    folder = BundleFolder(bundle)
    _refuse_unproven(folder)
    release = folder.release
    new = ReleaseContents(release=release, models=folder.models, provenance=list(provenance))
    missed, order = order, order or _order(release, settings)
    meant, untimed = activate or hold, dict(floats or {})
    given = {model: frames for model, frames in (real_frames or {}).items() if frames.is_dir()}
    real = kept_frames.by_folder(project, folder.models) | given

    def visit(device: AgentClient, result: Deployment) -> None:
        host = result["host"]
        device.lock()
        if missed and (latest := device.order()) and latest["at"] > missed["at"]:
            raise DeviceError(f"Release {latest['release']} has gone live since, and was left so.", transient=True)
        live = device.live() if meant else None
        predecessor = None if settings.replace else _predecessor(live, new, settings)
        recorded = on_record(device, folder.models, real)
        for model, figures in recorded.items():
            if figures and over_budget(figures, settings):
                log.info("%s: the recorded latency is over the budget, but the device may have been busy then", host)
                recorded[model] = None
        needs_files = meant or not all(recorded.values())
        if needs_files and not device.intact(release):
            log.info("%s: uploading release %s, which is missing or damaged there", host, release)
            device.upload(folder)
            result["uploaded"] = True
            recorded = dict.fromkeys(recorded)
        verify(device, release, recorded, real, result)
        if settings.latency_budget_ms and not result["latency_ms"]:
            raise DeviceError("The program there reports no times, so device.latency_budget_ms cannot be checked.")
        if complaint := over_budget(result, settings):
            raise DeviceError(f"{complaint} Use a smaller model or input, or raise device.latency_budget_ms.")
        if predecessor and guard:
            guard(predecessor, new, partial(_run, device))
        if hold and not (live and live["release"] == release and len(results) == 1 and not settings.approval):
            device.hold(release)
            result["replaced"] = live["release"] if live else None
            log.info("%s: release %s is verified, and waits for the switch", host, release)
            return
        if meant:
            _note_activation(result, device.activate(order, settings, new["provenance"], prune=True))
        else:
            log.info("%s: release %s was only tried, so the current release stays", host, release)
        _compare_with_floats(device, folder, untimed, result)

    results = [_not_deployed(host, release) for host in unvisited_hosts(settings)]
    for model in folder.models if meant else ():
        if frames := real.get(model["folder"]):
            kept_frames.keep(project, model["bundle"], frames)
    visit_in_waves(results, visit, settings, project, canary=not missed)
    return results


def rollback(settings: DeviceSettings, project: Path) -> list[Deployment]:
    """Return every host to the same release: `rollback_to`, or else the canary's previous one."""
    order = _order(settings.rollback_to or "", settings)

    def visit(device: AgentClient, result: Deployment) -> None:
        device.lock()
        held = device.releases()
        wanted = result["release"] = order["release"] or previous_release(held)
        if wanted is None:
            raise DeviceError("The device has no earlier release. Deploy the model that you want with `edgeship run`.")
        order["release"] = wanted
        entry = next((entry for entry in held if entry["release"] == wanted), None)
        if entry is None or entry["intact"] is False:
            raise DeviceError(
                f"Release {wanted} is {'damaged' if entry else 'not'} on the device. "
                "Choose another from `edgeship releases` with device.rollback_to, or deploy it again."
            )
        real = kept_frames.by_folder(project, entry["models"])
        verify(device, wanted, on_record(device, entry["models"], real), real, result)
        _note_activation(result, device.activate(order, settings, [], prune=False))

    results = [_not_deployed(host, settings.rollback_to) for host in unvisited_hosts(settings)]
    visit_in_waves(results, visit, settings, project)
    return results


def undo(deployed: list[Deployment], settings: DeviceSettings, project: Path) -> list[Deployment]:
    """Take a deployment back wherever it switched: each host returns to what it had, and forgets the new release.

    A host that is not known to have been activated is asked, and has no result if it has not switched.
    """
    switched = {each["host"]: each for each in deployed if each["replaced"] != each["release"]}
    now, unchanged = time.time(), set()

    def visit(device: AgentClient, result: Deployment) -> None:
        release, earlier = str(switched[result["host"]]["release"]), result["release"]
        device.lock()
        current = live["release"] if (live := device.live()) else None
        if current != release and not switched[result["host"]]["activated"]:
            unchanged.add(result["host"])
            return
        if current not in (release, None):
            raise DeviceError(f"Release {current} has gone live since, and was left so.")
        if earlier:
            hosts = [host for host, each in switched.items() if each["replaced"] == earlier]
            order = Order(release=earlier, at=now, hosts=hosts)
            _note_activation(result, device.activate(order, settings, [], prune=False))
        device.forget(release)

    hosts = [host for host in unvisited_hosts(settings) if host["host"] in switched]
    results = [_not_deployed(host, switched[host["host"]]["replaced"]) for host in hosts]
    visit_all(results, visit, settings, project)
    return [result for result in results if result["host"] not in unchanged]


def _not_deployed(host: HostResult, release: str | None) -> Deployment:
    return {
        **host,
        "uploaded": False,
        "activated": False,
        "replaced": None,
        "cached": False,
        "latency_ms": None,
        "peak_mb": None,
        "max_error": None,
        "top": [],
        "release": release,
    }


def _order(release: str, settings: DeviceSettings) -> Order:
    return Order(release=release, at=time.time(), hosts=settings.addresses())


def _refuse_unproven(folder: BundleFolder) -> None:
    for manifest in folder.bundles.values():
        evaluation = manifest.get("evaluation")
        if evaluation and evaluation.get("gate") and evaluation.get("verdict", "passed") != "passed":
            raise UserError(
                f"The accuracy gate was {evaluation['verdict']} for this bundle, so it cannot go live",
                "Run it again with more held-out frames, or with evaluate.gate=false to ship it regardless.",
            )


def _predecessor(
    live: ReleaseContents | None, new: ReleaseContents, settings: DeviceSettings
) -> ReleaseContents | None:
    """The live release, if it is another version of the new one. Raises if it is another project's."""
    if live is None or live["release"] == new["release"]:
        return None
    if settings.is_projects_own() and not live["provenance"]:
        return None  # it has no name, and may be any model that was tried there
    difference = identity.difference(live, new)
    if difference and not settings.is_projects_own():
        raise DeviceError(
            f"{difference}. Give each project a device.root of its own, and all versions of a model one model.name. "
            "To replace the live model all the same, add device.replace=true."
        )
    return None if difference else live


def _run(device: AgentClient, release: str, model: HeldModel, frames: Iterable["Feed"]) -> Iterator["Feed"]:
    from edgeship.devices.answers import answers  # which loads NumPy

    return answers(device, release, model, frames)


def _compare_with_floats(
    device: AgentClient, bundle: BundleFolder, untimed: dict[str, speed_up.FloatModel], result: Deployment
) -> None:
    """The deployment is over by now, so nothing here can fail it."""
    try:
        for model in bundle.models:
            source = untimed.pop(model["folder"], None)
            if source and (found := speed_up.measure(device, bundle, model, source, result)):
                (result["models"][model["folder"]] if "models" in result else result)["speed_up"] = found
    except (DeviceError, ConnectionLost) as error:
        log.warning("%s: the float model could not be timed. %s", result["host"], error)


def _note_activation(result: Deployment, replaced: str | None) -> None:
    result["activated"], result["replaced"] = True, replaced
    log.info("%s: release %s is current", result["host"], result["release"])
