"""The release store: the releases on a device, and which of them is live.

    current -> releases/<id>    the one truth about what is live; only ever replaced by a rename
    releases/<id>/              a bundle, or a product's bundles, each in a folder
    records/<id>.json           what its verification found
    origins/<id>.json           its provenance
    edgeship.json               the releases that have been live, the latest first
    order.json                  when the current release was chosen, and for which boards
    probation.json              while the application has yet to prove a release: the history before it

Every change is a rename, in an order that leaves all this consistent wherever the process dies.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgeship.devices.agent.errors import DeviceError
from edgeship.devices.agent.releases.files import damaged_files, sync_folder, write_durably
from edgeship.devices.agent.releases.manifest import RELEASE_ID, held_models, parse_manifest, release_id

if TYPE_CHECKING:
    from edgeship.results.bundle import Manifest, ProductManifest
    from edgeship.results.device import Order, Release, ReleaseContents
    from edgeship.results.provenance import Provenance

FORMAT = 1
MOST_RECORDS = 2000


class ReleaseStore:
    """The folder `device.root`. Whoever changes it holds its lock."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.link = root / "current"
        self.releases = root / "releases"
        self.incoming = self.releases / ".incoming"
        self.records = root / "records"
        self.origins = root / "origins"
        self.order_file = root / "order.json"
        self.probation = root / "probation.json"
        self.index = root / "edgeship.json"
        self.lock: int | None = None

    def try_lock(self) -> bool:
        """Take the lock if it is free. The kernel drops it when this process ends, however it ends."""
        if self.lock is None:
            self.root.mkdir(parents=True, exist_ok=True)
            self.lock = os.open(self.root / ".edgeship.lock", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def prepare(self) -> None:
        """Make the folders and the index, and remove what an interrupted deployment left."""
        self._write_index(self.history())
        self.releases.mkdir(exist_ok=True)
        self.records.mkdir(exist_ok=True)
        self.prune()

    def current(self) -> str | None:
        if not os.path.lexists(self.link):
            return None
        destination = os.readlink(self.link) if self.link.is_symlink() else ""
        folder, _, name = destination.partition("/")
        if folder != "releases" or not RELEASE_ID.fullmatch(name):
            raise DeviceError(
                f"{self.link} is not a link to one of our releases. Move it, or choose another device.root."
            )
        return name

    def history(self) -> list[str]:
        """The current release, then the previous one, and so on."""
        current = self.current()
        names = dict.fromkeys([current, *self._read_index()])
        return [name for name in names if name and (name == current or (self.releases / name).is_dir())]

    def manifest(self, name: str) -> Manifest | ProductManifest | None:
        """A release's manifest, or None if that is missing or is not the one that the release is named after."""
        with contextlib.suppress(OSError, DeviceError):
            raw = (self.releases / name / "manifest.json").read_bytes()
            return parse_manifest(raw) if release_id(raw) == name else None
        return None

    def intact(self, name: str) -> bool:
        manifest = self.manifest(name)
        return manifest is not None and not damaged_files(self.releases / name, manifest["files"])

    def contents(self, name: str) -> ReleaseContents | None:
        """None if its manifest is damaged."""
        manifest = self.manifest(name)
        if manifest is None:
            return None
        return {"release": name, "models": held_models(name, manifest), "provenance": self._provenance(name)}

    def keep_provenance(self, name: str, provenance: list[Provenance]) -> None:
        if provenance != self._provenance(name):
            self.origins.mkdir(exist_ok=True)
            self._write(self.origins / f"{name}.json", {"models": provenance})

    def order(self) -> Order | None:
        order = (self._read(self.order_file) or {}).get("order")
        return order if order and order["release"] == self.current() else None

    def keep_order(self, order: Order) -> None:
        with contextlib.suppress(OSError):  # the release is live by now
            self._write(self.order_file, {"order": order})

    def listing(self) -> list[Release]:
        """Describe each release of the history."""
        current = self.current()
        return [self._describe(name, name == current) for name in self.history()]

    def install(self, name: str, files: list[str]) -> None:
        """Make the upload in `incoming` a release. One of that name is mended file by file, because it may be live."""
        folder = self.releases / name
        if folder.is_dir():
            for file in files:
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                (self.incoming / file).replace(folder / file)
        else:
            self.incoming.rename(folder)
        subfolders = {folder / parent for file in files for parent in Path(file).parents}
        for path in {self.releases, *subfolders}:
            sync_folder(path)

    def activate(self, name: str, keep: int | None) -> None:
        """Make a release current, and cut the history to `keep` releases if that is given."""
        history = self.history()
        if self.current() != name:
            self._write_index(history)
            self._point_at(name)
        # The release is live now, so nothing below may report a failure. The next deployment catches up.
        with contextlib.suppress(OSError):
            if history[:1] != [name]:
                sync_folder(self.root)
            self._write_index(self.history()[:keep])

    def proven_history(self) -> list[str]:
        """The history, without a release whose restart and health check were cut short."""
        probation = self._read(self.probation)
        return probation["earlier"] if probation and probation["release"] == self.current() else self.history()

    def begin_probation(self, name: str, earlier: list[str]) -> None:
        with contextlib.suppress(OSError):  # a full disk must not stop a rollback
            self._write(self.probation, {"release": name, "earlier": earlier})

    def end_probation(self) -> None:
        with contextlib.suppress(OSError):
            self.probation.unlink()

    def restore(self, history: list[str]) -> None:
        """Undo a switch, so that not even a rollback returns to its release."""
        if history:
            self._point_at(history[0])
        else:
            self.link.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            sync_folder(self.root)
            self._write_index(history)
        self.end_probation()

    def hold(self, name: str | None) -> None:
        if name:
            self._write(self.root / "held.json", {"release": name})
        else:
            (self.root / "held.json").unlink(missing_ok=True)

    def forget(self, name: str) -> None:
        if self.current() == name:
            self.link.unlink()
        self._write_index([other for other in self.history() if other != name])

    def prune(self) -> None:
        """Remove what is not in the history: pruned releases, trials, failures and broken uploads."""
        kept = [*self.history(), (self._read(self.root / "held.json") or {}).get("release")]
        for path in self.releases.iterdir():
            if path == self.incoming or (RELEASE_ID.fullmatch(path.name) and path.name not in kept):
                shutil.rmtree(path, ignore_errors=True)
        for path in self.origins.glob("*.json"):
            if RELEASE_ID.fullmatch(path.stem) and path.stem not in kept:
                path.unlink()

    def record(self, name: str) -> dict[str, Any] | None:
        """What was recorded when the release last passed its verification, if it did."""
        return self._read(self.records / f"{name}.json")

    def drop_record(self, name: str) -> None:
        (self.records / f"{name}.json").unlink(missing_ok=True)

    def keep_record(self, name: str, record: dict[str, Any]) -> None:
        """A record only saves time, so a full disk does not stop a rollback here."""
        with contextlib.suppress(OSError):
            self._write(self.records / f"{name}.json", record)
            records = [path for path in self.records.iterdir() if RELEASE_ID.fullmatch(path.stem)]
            if len(records) > MOST_RECORDS:
                for path in sorted(records, key=os.path.getmtime)[: MOST_RECORDS // 10]:
                    path.unlink()

    def _describe(self, name: str, current: bool) -> Release:
        manifest = self.manifest(name)
        folder = self.releases / name
        if manifest is None or damaged_files(folder, manifest["files"]):
            return {"release": name, "current": current, "intact": False}
        models = held_models(name, manifest)
        records = [self.record(model["bundle"]) for model in models]
        latencies = [record["found"]["latency_ms"] for record in records if record and "found" in record]
        return {
            "release": name,
            "current": current,
            "intact": True,
            "target": manifest["target"],
            "uploaded_at": (folder / "manifest.json").stat().st_mtime,
            "size_mb": sum((folder / file).stat().st_size for file in manifest["files"]) / 1e6,
            "latency_ms": max(latencies, key=lambda latency: latency["median"], default=None),
            "models": models,
            "provenance": self._provenance(name),
        }

    def _provenance(self, name: str) -> list[Provenance]:
        return (self._read(self.origins / f"{name}.json") or {}).get("models", [])

    def _point_at(self, name: str) -> None:
        link = self.root / ".edgeship.link"
        link.unlink(missing_ok=True)
        link.symlink_to(f"releases/{name}")
        link.replace(self.link)

    def _read(self, path: Path) -> dict[str, Any] | None:
        try:
            data = json.loads(path.read_bytes())
        except (OSError, ValueError):
            return None
        return data if isinstance(data, dict) and data.get("format") == FORMAT else None

    def _read_index(self) -> list[str]:
        if not self.index.exists():
            if self.releases.exists() or self.records.exists():
                raise DeviceError(f"{self.root} holds releases that edgeship did not make. Choose another device.root.")
            return []
        with contextlib.suppress(ValueError, LookupError, TypeError):
            index = json.loads(self.index.read_bytes())
            if index["format"] == FORMAT and all(map(RELEASE_ID.fullmatch, index["history"])):
                return index["history"]
        raise DeviceError(
            f"{self.index} is damaged, or a newer edgeship wrote it. Update edgeship, or to forget all releases but "
            f'the current one, replace its text with {{"format": {FORMAT}, "history": []}}.'
        )

    def _write_index(self, history: list[str]) -> None:
        if history != self._read_index() or not self.index.exists():
            self._write(self.index, {"history": history})
            sync_folder(self.root)

    def _write(self, path: Path, data: dict[str, Any]) -> None:
        draft = self.root / ".edgeship.draft"
        write_durably(draft, [json.dumps({"format": FORMAT, **data}).encode()])
        draft.replace(path)
