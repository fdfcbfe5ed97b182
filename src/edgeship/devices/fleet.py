"""Doing the same on several hosts, each with a connection and a result of its own."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from edgeship.devices.agent.errors import DeviceError
from edgeship.devices.client import AgentClient
from edgeship.devices.settings import DeviceSettings
from edgeship.devices.transport.connection import connect
from edgeship.devices.transport.ssh import UnknownHost
from edgeship.errors import UserError
from edgeship.logs import printable
from edgeship.results.device import HostResult

log = logging.getLogger(__name__)

R = TypeVar("R", bound=HostResult)
Visit = Callable[[AgentClient, R], None]  # fills in the result as it goes, so that a failure keeps what came before it

AT_ONCE = 16


def unvisited_hosts(settings: DeviceSettings) -> list[HostResult]:
    """A blank result for each host that the settings name."""
    if settings.kind == "none":
        raise UserError("device=none names no device", "Use device=local, or device=ssh device.host=NAME.")
    hosts = settings.addresses() if settings.kind == "ssh" else ["local"]
    if not hosts:
        raise UserError("device=ssh needs a host", "Add device.host=NAME, or device.hosts=[a,b] for several.")
    return [
        HostResult(host=host, ok=False, error=None, transient=False, offline=False, machine=None, emulated=None)
        for host in hosts
    ]


def visit_in_waves(
    results: list[R], visit: Visit[R], settings: DeviceSettings, project: Path, *, canary: bool = True
) -> None:
    """Visit the first host that answers alone and, if that succeeded, the others a wave at a time.

    A release that other boards have proven needs no `canary`, where one broken board would hold up the rest for ever.
    Its first wave is then just large enough to stop a rollout again that had been stopped before.
    """
    waiting, size = list(results), settings.wave if canary else min(settings.wave, settings.max_failures + 1)
    while canary and waiting:
        first = waiting.pop(0)
        visit_all([first], visit, settings, project)
        if first["ok"]:
            break
        if not first["offline"]:
            _leave_out(waiting, f"the canary {first['host']} failed", first["transient"])
            return
    failed: list[R] = []
    while waiting:
        if len(failed) > settings.max_failures:
            reason = f"{len(failed)} board(s) failed, and device.max_failures is {settings.max_failures}"
            _leave_out(waiting, reason, all(result["transient"] for result in failed))
            return
        wave, waiting, size = waiting[:size], waiting[size:], settings.wave
        visit_all(wave, visit, settings, project)
        failed += [result for result in wave if not result["ok"] and not result["offline"]]


def _leave_out(results: list[R], reason: str, transient: bool) -> None:
    for result in results:
        log.info("%s: not tried, because %s", result["host"], reason)
        result["error"] = f"Not tried, because {reason}."
        result["transient"] = transient


def visit_all(results: list[R], visit: Visit[R], settings: DeviceSettings, project: Path) -> None:
    """Visit the hosts side by side. A host's failure goes into its result, and does not stop the others."""

    def visit_one(result: R) -> None:
        try:
            with connect(result["host"], settings, project) as connection:
                result.update(connection.ask("describe"))
                visit(AgentClient(connection), result)
        except (DeviceError, UserError) as error:
            result["error"] = printable(str(error))  # it may quote the device
            result["transient"] = isinstance(error, DeviceError) and error.transient
            result["offline"] = result["machine"] is None and (result["transient"] or isinstance(error, UnknownHost))
        else:
            result["ok"] = True

    if len(results) == 1:
        visit_one(results[0])  # in this thread, so that Ctrl-C reaches it
    elif results:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(max(AT_ONCE, settings.wave)) as pool:
            list(pool.map(visit_one, results))
