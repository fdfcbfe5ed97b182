"""The steps that a host can ask for. It asks for each in turn, so a host that has gone can never switch a release."""

from __future__ import annotations

import base64
import contextlib
import errno
import os
import re
import time
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Iterator, Protocol

from edgeship.devices.agent.errors import DeviceError
from edgeship.devices.agent.protocol import PIECE
from edgeship.devices.agent.releases.disk import damaged_files
from edgeship.devices.agent.releases.manifest import bundles_in, parse_manifest, release_id
from edgeship.devices.agent.releases.store import ReleaseStore

if TYPE_CHECKING:
    from edgeship.devices.agent.executors import Executor, Record
    from edgeship.results.bundle import Manifest, RuntimeRequest
    from edgeship.results.device import FloatTiming, Order, Release, ReleaseContents, Verification
    from edgeship.results.provenance import Provenance

SPARE_BYTES = 1 << 20
FLOAT_ROOM = 4  # times its size, in memory and on the disk: it is only timed, and must not crowd out the application


class Host(Protocol):
    """Whoever asks for the steps."""

    def attached(self, most: int) -> bytes:
        """At least one of the bytes that follow the request, and no more than `most`."""

    def heartbeat(self) -> None:
        """Tell the host that we are alive. If it is not, this raises ConnectionLost."""


class Agent:
    """Each public method after `close` is a step. Its arguments and its result can travel as JSON."""

    def __init__(self, host: Host, store: ReleaseStore, executor: Executor, time_limit: float) -> None:
        self.host = host
        self.store = store
        self.disk = store.disk
        self.executor = executor
        self.time_limit = time_limit
        self.prepared = False

    def perform(self, step: str, **arguments: Any) -> Any:
        try:
            return getattr(self, step)(**arguments)
        except OSError as error:
            remedy = "Free some space there" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Mend that"
            where = error.filename or self.store.root
            raise DeviceError(
                f"The device cannot use {where}: {error.strerror}. {remedy}, or choose another device.root."
            ) from None

    def close(self) -> None:
        if self.prepared:
            with contextlib.suppress(OSError, DeviceError):
                self.store.prune()

    def describe(self) -> dict[str, Any]:
        free = self.disk.free_bytes(self.store.root)
        return {**self.executor.describe(), "root": str(self.store.root), "free_mb": free and free // 10**6}

    def problems(self, runner: str | None, manifest: RuntimeRequest | None) -> list[str]:
        return self.executor.problems(runner, manifest)

    def releases(self) -> list[Release]:
        return self.store.listing()

    def live(self) -> ReleaseContents | None:
        current = self.store.current()
        return self.store.contents(current) if current else None

    def order(self) -> Order | None:
        return self.store.order()

    def read(self, release: str, name: str, start: int) -> str:
        """A piece of one of a release's files, in Base64. The last is shorter than PIECE."""
        return base64.b64encode(self.disk.read(self.store.releases / release / name, start, PIECE) or b"").decode()

    def lock(self) -> None:
        self.store.history()  # refuses a folder that is somebody else's before anything is written to it
        deadline = time.monotonic() + 2 * self.time_limit
        while not self.store.try_lock():
            if time.monotonic() > deadline:
                raise DeviceError(
                    "Another deployment is still using the device. Try again when it ends.", transient=True
                )
            self.host.heartbeat()
            time.sleep(0.02 + os.urandom(1)[0] / 1000)  # two that gave way to each other must not meet again
        self.store.prepare()
        self.prepared = True

    def intact(self, release: str) -> bool:
        return self.store.intact(release)

    def recorded(self, release: str) -> Any:
        """What an earlier verification or timing found, if nothing that it depended on has changed."""
        record = self.store.record(release)
        return record["found"] if self.executor.still_holds(record) else None

    def check_space(self, size: int) -> None:
        free = self.disk.free_bytes(self.store.root)
        if free is not None and free < size + SPARE_BYTES:
            raise DeviceError(
                f"The release needs {(size + SPARE_BYTES) / 1e6:.1f} MB, and {self.store.root} has {free / 1e6:.1f} MB "
                "free. Free some space there, or choose another device.root."
            )

    def upload(self, text: str, sizes: dict[str, int]) -> None:
        """Receive a release. `text` is its manifest, and the files follow the request in the manifest's order."""
        raw, incoming = text.encode(), self.store.incoming
        files = parse_manifest(raw)["files"]
        for name in files:
            self.disk.write(incoming / name, sizes[name], self._chunks(sizes[name]))
        self.disk.write(incoming / "manifest.json", len(raw), [raw])
        if wrong := damaged_files(self.disk, incoming, files):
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
        real = self._in_memory(sizes)
        folder, bundle, manifest = self._bundle(release, model)
        self.store.drop_record(bundle)
        if not runtime_checked:
            self.check_runtime((self.disk.read(folder / "runner.py") or b"").decode(), manifest)
        return self._kept(bundle, self.executor.verify(folder, manifest, real))

    def answer(self, release: str, model: str, sizes: dict[str, int]) -> dict[str, str] | None:
        """A model's outputs for the inputs that follow the request, or None if it no longer runs here."""
        inputs = self._in_memory(sizes)
        try:
            folder, _, manifest = self._bundle(release, model)
            return self.executor.answer(folder, manifest, inputs)
        except DeviceError:
            return None

    def float_obstacle(self, key: str, size: int, runner: str | None, manifest: Manifest) -> FloatTiming | None:
        """Why a float model should not be sent. `runner` is its source, if the runtime has yet to be checked."""
        memory = re.search(rb"MemAvailable:\s*(\d+)", self.disk.read(PurePath("/proc/meminfo")) or b"")
        rooms = {"memory": memory and int(memory[1]) << 10, "disk space": self.disk.free_bytes(self.store.root)}
        for what, free in rooms.items():
            if isinstance(free, int) and free < FLOAT_ROOM * size:
                return {"latency_ms": None, "obstacle": f"the device has too little free {what}"}
        problems = self.problems(runner, manifest) if runner else []
        return self._kept(key, self._untimed(problems[0])) if problems else None

    def time_float(self, key: str, manifest: Manifest, sizes: dict[str, int]) -> FloatTiming:
        """Time the model whose files follow the request. They go when the conversation ends."""
        for name, size in sizes.items():
            self.disk.write(self.store.incoming / name, size, self._chunks(size))
        try:
            return self._kept(key, self.executor.time(self.store.incoming, manifest))
        except DeviceError as failure:
            return self._kept(key, self._untimed(str(failure).splitlines()[0]))

    def layer_times(self, key: str, release: str, model: str, profiler: str) -> list[tuple[str, str, float]]:
        if (found := self.recorded(key)) is not None:
            return found
        try:
            folder, _, manifest = self._bundle(release, model)
            return self._kept(key, self.executor.layer_times(folder, manifest, profiler))
        except DeviceError:
            return self._kept(key, self.executor.record([]))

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
            from edgeship.devices.agent.application import switch_to

            switch_to(self.store, release, **commands)
        self.store.activate(release, keep)
        self.store.keep_order(order)
        return replaced

    def _kept(self, key: str, record: Record) -> Any:
        self.store.keep_record(key, record)
        return record["found"]

    def _untimed(self, obstacle: str) -> Record:
        return self.executor.record({"latency_ms": None, "obstacle": obstacle})

    def _bundle(self, release: str, model: str) -> tuple[PurePath, str, Manifest]:
        """A model's folder, id and manifest."""
        folder = self.store.releases / release / model
        raw = self.disk.read(folder / "manifest.json") or b""
        return folder, release_id(raw), bundles_in(parse_manifest(raw))[""]

    def _in_memory(self, sizes: dict[str, int]) -> dict[str, bytes]:
        """Receive files that hold the user's frames, and so must never reach the disk."""
        return {name: b"".join(self._chunks(size)) for name, size in sizes.items()}

    def _chunks(self, size: int) -> Iterator[bytes]:
        while size:
            chunk = self.host.attached(size)
            size -= len(chunk)
            yield chunk
