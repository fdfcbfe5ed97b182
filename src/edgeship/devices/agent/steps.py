"""The steps that a host can ask for. It asks for each in turn, so a host that has gone can never switch a release."""

from __future__ import annotations

import base64
import hashlib
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Iterator, TypeVar

from edgeship.devices.agent.errors import DeviceError
from edgeship.devices.agent.machine import describe, fingerprint, free_bytes
from edgeship.devices.agent.protocol import MessageStream
from edgeship.devices.agent.releases.files import damaged_files, write_durably
from edgeship.devices.agent.releases.manifest import bundles_in, parse_manifest, release_id
from edgeship.devices.agent.releases.store import ReleaseStore

if TYPE_CHECKING:
    from edgeship.results.bundle import Manifest, RuntimeRequest
    from edgeship.results.device import Order, Release, ReleaseContents, Verification
    from edgeship.results.provenance import Provenance

T = TypeVar("T")
SPARE_BYTES = 1 << 20
PIECE = 4 << 20


class Agent:
    """Each public method is a step. Its arguments and its result travel as JSON."""

    def __init__(self, stream: MessageStream, version: str, root: str, time_limit: float, env: dict[str, str]) -> None:
        self.stream = stream
        self.version = hashlib.sha256(ascii([version, sorted(env.items())]).encode()).hexdigest()
        self.time_limit = time_limit
        self.store = ReleaseStore(Path.home() / root)
        self.prepared = False
        self.last_heartbeat = time.monotonic()

    def describe(self) -> dict[str, Any]:
        return describe(self.store.root)

    def problems(self, runner: str | None, manifest: RuntimeRequest | None) -> list[str]:
        from edgeship.devices.agent.executors.python_runner import problems

        return self._in_child(lambda: problems(runner, manifest))

    def releases(self) -> list[Release]:
        return self.store.listing()

    def live(self) -> ReleaseContents | None:
        current = self.store.current()
        return self.store.contents(current) if current else None

    def order(self) -> Order | None:
        return self.store.order()

    def read(self, release: str, name: str, start: int) -> str:
        """A piece of one of a release's files, in Base64. It is empty at the end."""
        with (self.store.releases / release / name).open("rb") as file:
            file.seek(start)
            return base64.b64encode(file.read(PIECE)).decode()

    def lock(self) -> None:
        self.store.history()  # refuses a folder that is somebody else's before anything is written to it
        deadline = time.monotonic() + 2 * self.time_limit
        while not self.store.try_lock():
            if time.monotonic() > deadline:
                raise DeviceError(
                    "Another deployment is still using the device. Try again when it ends.", transient=True
                )
            self._heartbeat()
            time.sleep(0.02)
        self.store.prepare()
        self.prepared = True

    def intact(self, release: str) -> bool:
        return self.store.intact(release)

    def recorded(self, release: str) -> Verification | None:
        """What an earlier verification found, if nothing that it depended on has changed."""
        record = self.store.record(release)
        if record is None or record.get("agent") != self.version:
            return None
        state = fingerprint(record["runtime_files"], record["runtime_variables"])
        return record["found"] if state == record["state"] else None

    def check_space(self, size: int) -> None:
        free = free_bytes(self.store.root)
        if free < size + SPARE_BYTES:
            raise DeviceError(
                f"The release needs {(size + SPARE_BYTES) / 1e6:.1f} MB, and {self.store.root} has {free / 1e6:.1f} MB "
                "free. Free some space there, or choose another device.root."
            )

    def upload(self, text: str, sizes: dict[str, int]) -> None:
        """Receive a release. `text` is its manifest, and the files follow the request in the manifest's order."""
        raw = text.encode()
        files = parse_manifest(raw)["files"]
        for name in files:
            write_durably(self.store.incoming / name, self._chunks(sizes[name]))
        write_durably(self.store.incoming / "manifest.json", [raw])
        if wrong := damaged_files(self.store.incoming, files):
            raise DeviceError(
                f"The upload is corrupt: {wrong[0]!r} does not match its hash on the device. "
                "Deploy again; if it recurs, check the device's storage.",
                transient=True,
            )
        self.store.install(release_id(raw), [*files, "manifest.json"])

    def check_runtime(self, runner: str, manifest: RuntimeRequest) -> None:
        if problems := self.problems(runner, manifest):
            listed = "; ".join(problem.rstrip(".") for problem in problems)
            raise DeviceError(f"The device cannot run this bundle: {listed}.")

    def verify(self, release: str, model: str, runtime_checked: bool, sizes: dict[str, int]) -> Verification:
        """Verify one model of a release. Real frames and their outputs may follow the request, as files of `sizes`."""
        from edgeship.devices.agent.executors.python_runner import verify

        real = self._in_memory(sizes)
        folder, bundle, manifest = self._bundle(release, model)
        self.store.drop_record(bundle)
        if not runtime_checked:
            self.check_runtime((folder / "runner.py").read_text("utf-8"), manifest)
        record = self._in_child(lambda: verify(folder, manifest, real))
        state = fingerprint(record["runtime_files"], record["runtime_variables"])
        self.store.keep_record(bundle, {**record, "agent": self.version, "state": state})
        return record["found"]

    def answer(self, release: str, model: str, sizes: dict[str, int]) -> dict[str, str] | None:
        """A model's outputs for the inputs that follow the request, or None if it no longer runs here."""
        from edgeship.devices.agent.executors.python_runner import answer

        inputs = self._in_memory(sizes)
        try:
            folder, _, manifest = self._bundle(release, model)
            return self._in_child(lambda: answer(folder, manifest, inputs))
        except DeviceError:
            return None

    def hold(self, release: str) -> None:
        self.store.hold(release)

    def forget(self, release: str) -> None:
        self.store.forget(release)

    def activate(
        self, order: Order, keep: int | None, provenance: list[Provenance], commands: dict[str, Any] | None
    ) -> str | None:
        release, replaced = order["release"], self.store.current()
        self.store.hold(None)
        if provenance:
            self.store.keep_provenance(release, provenance)
        if commands:
            from edgeship.devices.agent.application import Application

            Application(self.store, self._heartbeat, **commands).switch_to(release)
        self.store.activate(release, keep)
        self.store.end_probation()
        self.store.keep_order(order)
        return replaced

    def _bundle(self, release: str, model: str) -> tuple[Path, str, Manifest]:
        """A model's folder, id and manifest."""
        folder = self.store.releases / release / model
        raw = (folder / "manifest.json").read_bytes()
        return folder, release_id(raw), bundles_in(parse_manifest(raw))[""]

    def _in_memory(self, sizes: dict[str, int]) -> dict[str, bytes]:
        """Receive files that hold the user's frames, and so must never reach the disk."""
        return {name: b"".join(self._chunks(size)) for name, size in sizes.items()}

    def _chunks(self, size: int) -> Iterator[bytes]:
        while size:
            chunk = self.stream.read(size)
            size -= len(chunk)
            yield chunk

    def _in_child(self, work: Callable[[], T]) -> T:
        from edgeship.devices.agent.executors.child import in_child

        lock = [] if self.store.lock is None else [self.store.lock]
        return in_child(work, self.time_limit, self._heartbeat, [self.stream.source, self.stream.sink, *lock])

    def _heartbeat(self) -> None:
        """Tell the host that we are alive. If it is not, this raises ConnectionLost."""
        if time.monotonic() - self.last_heartbeat > 0.5:
            self.stream.send({"busy": True})
            self.last_heartbeat = time.monotonic()
