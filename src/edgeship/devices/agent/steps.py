"""The steps that a host can ask for. It asks for each in turn, so a host that has gone can never switch a release."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import time
from pathlib import Path
from typing import Any, Callable, Iterator

from edgeship.devices.agent.machine import describe, fingerprint, free_bytes
from edgeship.devices.agent.manifest import parse, release_id
from edgeship.devices.agent.shelf import Shelf, damaged, write_durably
from edgeship.devices.agent.wire import Lost, Refused, Wire

HOST_PATIENCE = 60.0  # after a pulled cable nothing else would make us give up the lock
SPARE_BYTES = 1 << 20


class Steps:
    def __init__(self, wire: Wire, version: str, root: str, time_limit: float, env: dict[str, str]) -> None:
        self.wire = wire
        self.version = hashlib.sha256(ascii([version, sorted(env.items())]).encode()).hexdigest()
        self.time_limit = time_limit
        self.shelf = Shelf(Path.home() / root)
        self.prepared = False
        self.last_tick = time.monotonic()

    def describe(self) -> dict[str, Any]:
        return describe(self.shelf.root)

    def survey(self, runner: str | None, manifest: dict[str, Any] | None) -> list[str]:
        from edgeship.devices.agent.verify import survey

        return self._in_child(lambda: survey(runner, manifest))

    def releases(self) -> list[dict[str, Any]]:
        current = self.shelf.current()
        return [{"release": name, "current": name == current, **self._about(name)} for name in self.shelf.history()]

    def lock(self) -> None:
        self.shelf.history()  # refuses a folder that is somebody else's before anything is written to it
        deadline = time.monotonic() + 2 * self.time_limit
        while not self.shelf.try_lock():
            if time.monotonic() > deadline:
                raise Refused("Another deployment is still using the device. Try again when it ends.", transient=True)
            self._tick()
            time.sleep(0.02)
        self.shelf.prepare()
        self.prepared = True

    def intact(self, release: str) -> bool:
        return self.shelf.intact(release)

    def recall(self, release: str) -> dict[str, Any] | None:
        """What an earlier verification found, if nothing that it depended on has changed."""
        record = self.shelf.record(release)
        if record and record.get("agent") == self.version and record["state"] == fingerprint(record["runtime_files"]):
            return record["found"]
        return None

    def make_room(self, size: int) -> None:
        free = free_bytes(self.shelf.root)
        if free < size + SPARE_BYTES:
            raise Refused(
                f"The release needs {(size + SPARE_BYTES) / 1e6:.1f} MB, and {self.shelf.root} has {free / 1e6:.1f} MB "
                "free. Free some space there, or choose another device.root."
            )

    def upload(self, text: str, sizes: dict[str, int]) -> None:
        """The files follow the request, in the manifest's order."""
        raw = text.encode()
        files = parse(raw)["files"]
        for name in files:
            write_durably(self.shelf.incoming / name, self._chunks(sizes[name]))
        write_durably(self.shelf.incoming / "manifest.json", [raw])
        if wrong := damaged(self.shelf.incoming, files):
            raise Refused(
                f"The upload is corrupt: {wrong[0]!r} does not match its hash on the device. "
                "Deploy again; if it recurs, check the device's storage.",
                transient=True,
            )
        self.shelf.shelve(release_id(raw), [*files, "manifest.json"])

    def accept(self, runner: str, manifest: dict[str, Any]) -> None:
        from edgeship.devices.agent.verify import refuse

        refuse(self.survey(runner, manifest))

    def verify(self, release: str, accepted: bool) -> dict[str, Any]:
        from edgeship.devices.agent.verify import verify

        folder = self.shelf.releases / release
        manifest = parse((folder / "manifest.json").read_bytes())
        self.shelf.drop_record(release)
        if not accepted:
            self.accept((folder / "runner.py").read_text("utf-8"), manifest)
        record = self._in_child(lambda: verify(folder, manifest))
        state = fingerprint(record["runtime_files"])
        self.shelf.keep_record(release, {**record, "agent": self.version, "state": state})
        return record["found"]

    def activate(self, release: str, keep: int | None) -> None:
        self.shelf.activate(release, keep)

    def _about(self, release: str) -> dict[str, Any]:
        manifest = self.shelf.manifest(release)
        if manifest is None or not self.shelf.intact(release):
            return {"intact": False}
        folder = self.shelf.releases / release
        return {
            "intact": True,
            "target": manifest["target"],
            "uploaded_at": (folder / "manifest.json").stat().st_mtime,
            "size_mb": sum((folder / name).stat().st_size for name in manifest["files"]) / 1e6,
            "latency_ms": (self.shelf.record(release) or {}).get("found", {}).get("latency_ms"),
        }

    def _chunks(self, size: int) -> Iterator[bytes]:
        while size:
            chunk = self.wire.read(size)
            size -= len(chunk)
            yield chunk

    def _in_child(self, work: Callable[[], Any]) -> Any:
        from edgeship.devices.agent.child import in_child

        lock = [] if self.shelf.lock is None else [self.shelf.lock]
        return in_child(work, self.time_limit, self._tick, [self.wire.source, self.wire.sink, *lock])

    def _tick(self) -> None:
        """Tells the host that we are alive, and us if it is not."""
        if time.monotonic() - self.last_tick > 0.5:
            self.wire.send({"busy": True})
            self.last_tick = time.monotonic()


def serve(version: str) -> None:
    wire = Wire(os.dup(0), os.dup(1), HOST_PATIENCE)
    with contextlib.suppress(Lost, KeyboardInterrupt):
        wire.send({"value": "ready"})
        steps = Steps(wire, version, **wire.receive())
        wire.patience = min(HOST_PATIENCE, steps.time_limit)
        try:
            while "error" not in (reply := _answer(steps, wire.receive())):
                wire.send(reply)
            wire.send(reply)
        finally:
            if steps.prepared:
                with contextlib.suppress(OSError, Refused):
                    steps.shelf.tidy()


def _answer(steps: Steps, request: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"value": getattr(steps, request.pop("step"))(**request)}
    except Refused as refusal:
        return {"error": str(refusal), "transient": refusal.transient}
    except OSError as error:
        remedy = "Free some space there" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Mend that"
        where = error.filename or steps.shelf.root
        text = f"The device cannot use {where}: {error.strerror}. {remedy}, or choose another device.root."
        return {"error": text, "transient": False}
