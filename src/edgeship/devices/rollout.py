"""Deploying, listing and rolling back, on one device or several. Each gives one JSON-able result for each host."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from edgeship.devices.agent.manifest import LARGEST, parse, release_id
from edgeship.devices.agent.wire import CHUNK, Refused
from edgeship.devices.connection import Connection, connect
from edgeship.devices.settings import DeviceSettings
from edgeship.errors import UserError
from edgeship.files import sha256

Result = dict[str, Any]
Visit = Callable[[Connection, Result], None]

AT_ONCE = 16
NOTHING_YET: Result = {
    "uploaded": False,
    "activated": False,
    "cached": False,  # whether the figures come from an earlier verification
    "latency_ms": None,
    "peak_mb": None,
    "max_error": None,
    "top": [],
}
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Bundle:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not (folder / "manifest.json").is_file():
            raise UserError(f"{folder} is no folder with a manifest.json", "Give a run's bundle, such as out/bundle.")
        try:
            with (folder / "manifest.json").open("rb") as file:
                self.raw = file.read(LARGEST + 1)
            self.manifest = parse(self.raw)
            self.sizes = {name: (folder / name).stat().st_size for name in self.manifest["files"]}
        except OSError as error:
            raise UserError(f"Cannot read {error.filename}: {error.strerror}", "Make the bundle again.") from None
        except Refused as refusal:
            cause, _, remedy = str(refusal).partition(". ")
            raise UserError(cause, remedy) from None
        self.release = release_id(self.raw)

    def check(self) -> None:
        for name, digest in self.manifest["files"].items():
            if sha256(self.folder / name) != digest:
                raise UserError(f"{self.folder / name} was changed after the bundle was made", "Make the bundle again.")

    def send(self, device: Connection) -> None:
        """Refuses a mismatch before it copies anything."""
        self.check()
        device.ask("make_room", size=sum(self.sizes.values()) + len(self.raw))
        device.ask("accept", runner=(self.folder / "runner.py").read_text("utf-8"), manifest=self.manifest)
        device.ask("upload", self._chunks(), text=self.raw.decode(), sizes=self.sizes)

    def _chunks(self) -> Iterator[bytes]:
        for name in self.sizes:
            with (self.folder / name).open("rb") as file:
                while chunk := file.read(CHUNK):
                    yield chunk


def deploy(bundle: Path, settings: DeviceSettings, *, project: Path, activate: bool) -> list[Result]:
    """Without `activate` the release is only tried: the device keeps its record, but not its files."""
    local = Bundle(bundle)
    release = local.release

    def visit(device: Connection, result: Result) -> None:
        device.ask("lock")
        found = device.ask("recall", release=release)
        if found and _too_slow(found, settings):
            found = None  # the device may have been busy then
        if (activate or not found) and not device.ask("intact", release=release):
            local.send(device)
            result["uploaded"], found = True, None
        result["cached"] = bool(found)
        result |= found or device.ask("verify", release=release, accepted=result["uploaded"])
        if _too_slow(result, settings):
            raise Refused(
                f"The median latency is {result['latency_ms']['median']:g} ms, over the budget of "
                f"{settings.latency_budget_ms:g} ms. Use a smaller model or input, or raise device.latency_budget_ms."
            )
        if activate:
            device.ask("activate", release=release, keep=settings.keep)
            result["activated"] = True

    return _canary_first(visit, settings, project, NOTHING_YET | {"release": release})


def rollback(settings: DeviceSettings, project: Path) -> list[Result]:
    """Every host returns to the same release: `rollback_to`, or else the canary's previous one."""
    wanted = settings.rollback_to

    def visit(device: Connection, result: Result) -> None:
        nonlocal wanted
        device.ask("lock")
        held = {entry["release"]: entry for entry in device.ask("releases")}
        wanted = result["release"] = wanted or next((name for name in held if not held[name]["current"]), None)
        if wanted is None:
            raise Refused("The device has no earlier release. Deploy the model that you want with `edgeship run`.")
        if wanted not in held or not held[wanted]["intact"]:
            raise Refused(
                f"Release {wanted} is {'damaged' if wanted in held else 'not'} on the device. "
                "Choose another from `edgeship releases` with device.rollback_to, or deploy it again."
            )
        found = device.ask("recall", release=wanted)
        result["cached"] = bool(found)
        result |= found or device.ask("verify", release=wanted, accepted=False)
        device.ask("activate", release=wanted, keep=None)
        result["activated"] = True

    return _canary_first(visit, settings, project, NOTHING_YET | {"release": wanted})


def releases(settings: DeviceSettings, project: Path) -> list[Result]:
    """Under "releases": the current one, then the previous one, and so on."""

    def visit(device: Connection, result: Result) -> None:
        result["releases"] = device.ask("releases")

    return _together(_hosts(settings), visit, settings, project, {"releases": []})


def inspect(
    settings: DeviceSettings, project: Path, runner: Path | None, manifest: dict[str, Any] | None
) -> list[Result]:
    """What each device is, and under "problems" why it could not run such a bundle. Changes nothing there."""
    source = runner.read_text("utf-8") if runner and manifest is not None else None

    def visit(device: Connection, result: Result) -> None:
        result["problems"] = device.ask("survey", runner=source, manifest=manifest)
        if result["problems"]:
            raise Refused("; ".join(result["problems"]))

    return _together(_hosts(settings), visit, settings, project, {"problems": []})


def _too_slow(found: Result, settings: DeviceSettings) -> bool:
    return settings.latency_budget_ms is not None and found["latency_ms"]["median"] > settings.latency_budget_ms


def _hosts(settings: DeviceSettings) -> list[str]:
    if settings.kind == "none":
        raise UserError("device=none names no device", "Use device=local, or device=ssh device.host=NAME.")
    if settings.kind != "ssh":
        return ["local"]
    if not settings.addresses():
        raise UserError("device=ssh needs a host", "Add device.host=NAME, or device.hosts=[a,b] for several.")
    return settings.addresses()


def _blank(host: str, fields: Result) -> Result:
    return {"host": host, "ok": False, "error": None, "transient": False, "machine": None, "emulated": None} | fields


def _canary_first(visit: Visit, settings: DeviceSettings, project: Path, fields: Result) -> list[Result]:
    canary, *rest = _hosts(settings)
    [first] = _together([canary], visit, settings, project, fields)
    if first["ok"]:
        return [first, *_together(rest, visit, settings, project, fields)]
    stopped = {"error": f"Not tried, because the canary {canary} failed.", "transient": first["transient"]}
    return [first, *(_blank(host, fields) | stopped for host in rest)]


def _together(hosts: list[str], visit: Visit, settings: DeviceSettings, project: Path, fields: Result) -> list[Result]:
    def call(host: str) -> Result:
        result = _blank(host, fields)
        try:
            with connect(host, settings, project) as device:
                result |= device.ask("describe")
                visit(device, result)
        except (Refused, UserError) as refusal:
            # It may quote the device, which must not get to drive the user's terminal.
            transient = isinstance(refusal, Refused) and refusal.transient
            return result | {"error": CONTROL.sub("", str(refusal)), "transient": transient}
        return result | {"ok": True}

    if len(hosts) < 2:
        return list(map(call, hosts))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(AT_ONCE) as pool:
        return list(pool.map(call, hosts))
