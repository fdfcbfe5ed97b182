"""The release store: the releases on a device, and which of them is live.

    current -> releases/<id>    the one truth about what is live; only ever replaced by a rename
    releases/<id>/              a bundle, or a product's bundles, each in a folder
    records/<id>.json           what its verification found
    origins/<id>.json           its provenance
    edgeship.json               the releases that have been live, the latest first
    order.json                  when the current release was chosen, and for which boards
    held.json                   a verified release that waits for its switch
    probation.json              the releases that the application has yet to prove

Every change is a rename, in an order that leaves all this consistent wherever the process dies. The store reaches the
files through a `Disk`, so the same code runs on a board that has Python, and on the host for one that has not.
"""

from __future__ import annotations

import contextlib
import json
from pathlib import PurePath
from shlex import quote
from typing import TYPE_CHECKING, Any

from edgeship.devices.agent.errors import DeviceError
from edgeship.devices.agent.releases.disk import Disk, damaged_files
from edgeship.devices.agent.releases.manifest import RELEASE_ID, held_models, parse_manifest, release_id

if TYPE_CHECKING:
    from edgeship.results.bundle import Manifest, ProductManifest
    from edgeship.results.device import Order, Release, ReleaseContents
    from edgeship.results.provenance import Provenance

FORMAT = 1
MOST_RECORDS = 2000


class ReleaseStore:
    """The folder `device.root`. Whoever changes it holds its lock."""

    def __init__(self, disk: Disk, root: PurePath) -> None:
        self.disk = disk
        self.root = root
        self.link = root / "current"
        self.releases = root / "releases"
        self.incoming = self.releases / ".incoming"
        self.records = root / "records"
        self.origins = root / "origins"
        self.order_file = root / "order.json"
        self.held = root / "held.json"
        self.probation = root / "probation.json"
        self.index = root / "edgeship.json"

    def try_lock(self) -> bool:
        return self.disk.try_lock(self.root / ".edgeship.lock")

    def prepare(self) -> None:
        """Make the folders and the index, and remove what an interrupted deployment left."""
        self._write_index(self.history())
        self.disk.make_folders(self.releases, self.records)
        self.prune()

    def current(self) -> str | None:
        destination = self.disk.destination(self.link)
        if destination is None:
            return None
        folder, _, name = destination.partition("/")
        if folder != "releases" or not RELEASE_ID.fullmatch(name):
            raise DeviceError(
                f"{self.link} is not a link to one of our releases. Move it, or choose another device.root."
            )
        return name

    def history(self) -> list[str]:
        """The current release, then the previous one, and so on."""
        current, present = self.current(), self.disk.names(self.releases)
        names = dict.fromkeys([current, *(self._read_index() or [])])
        return [name for name in names if name and (name == current or name in present)]

    def manifest(self, name: str) -> Manifest | ProductManifest | None:
        """A release's manifest, or None if that is missing or is not the one that the release is named after."""
        with contextlib.suppress(OSError, DeviceError):
            raw = self.disk.read(self.releases / name / "manifest.json") or b""
            return parse_manifest(raw) if release_id(raw) == name else None
        return None

    def intact(self, name: str) -> bool:
        manifest = self.manifest(name)
        return manifest is not None and not damaged_files(self.disk, self.releases / name, manifest["files"])

    def contents(self, name: str) -> ReleaseContents | None:
        """None if its manifest is damaged."""
        manifest = self.manifest(name)
        if manifest is None:
            return None
        return {"release": name, "models": held_models(name, manifest), "provenance": self._provenance(name)}

    def keep_provenance(self, name: str, provenance: list[Provenance]) -> None:
        if provenance != self._provenance(name):
            self.disk.make_folders(self.origins)
            self._write(self.origins / f"{name}.json", {"models": provenance})

    def order(self) -> Order | None:
        order = self._read(self.order_file).get("order")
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
        subfolders = {folder / parent for file in files for parent in PurePath(file).parents}
        if name in self.disk.names(self.releases):
            self.disk.make_folders(*subfolders)
            for file in files:
                self.disk.rename(self.incoming / file, folder / file)
        else:
            self.disk.rename(self.incoming, folder)
        self.disk.sync(self.releases, *subfolders)

    def activate(self, name: str, keep: int | None) -> None:
        """Make a release current, and cut the history to `keep` releases if that is given."""
        history = self.history()
        switches = self.current() != name
        if switches:
            self._write_index(history)
            self.disk.relink(self.link, f"releases/{name}", self.records)
        # The release is live now, so nothing below may report a failure. The next deployment catches up.
        with contextlib.suppress(OSError):
            if switches:
                self.disk.sync(self.root)
            self.disk.remove(self.probation)
            self._write_index(list(dict.fromkeys([name, *history]))[:keep])

    def proven_history(self) -> list[str]:
        """The history, without a current release whose restart and health check were cut short."""
        unproven = self.current() in self._read(self.probation).get("releases", [])
        return self.history()[unproven:]

    def begin_probation(self, name: str, earlier: list[str]) -> None:
        """The index holds only the `earlier` releases meanwhile, so that the link alone undoes the switch."""
        unproven = [other for other in self.history() if other not in earlier]
        with contextlib.suppress(OSError):  # a full disk must not stop a rollback
            self._write(self.probation, {"releases": [name, *unproven]})
        self._write_index(earlier)

    def switching(self, name: str | None) -> str:
        """The switch to a release, or to none, as a command for a script that has `scripts.RELINK`."""
        link = quote(str(self.link))
        return f"relink {link} releases/{name} {quote(str(self.records))}" if name else f"rm -f {link}"

    def ending_probation(self) -> str:
        return f"rm -f {quote(str(self.probation))}"

    def hold(self, name: str | None) -> None:
        if name:
            self._write(self.held, {"release": name})
        else:
            self.disk.remove(self.held)

    def forget(self, name: str) -> None:
        if self.current() == name:
            self.disk.remove(self.link)
        self._write_index([other for other in self.history() if other != name])

    def prune(self) -> None:
        """Remove what is not in the history: pruned releases, trials, failures and broken uploads."""
        kept = [*self.history(), self._read(self.held).get("release")]
        paths = {self.releases / name: name for name in self.disk.names(self.releases)}
        paths.update({self.origins / file: file.rpartition(".json")[0] for file in self.disk.names(self.origins)})
        unwanted = [path for path, name in paths.items() if RELEASE_ID.fullmatch(name) and name not in kept]
        self.disk.remove(self.incoming, *unwanted)

    def record(self, name: str) -> dict[str, Any]:
        """What was recorded when the release last passed its verification. It is empty if it never did."""
        return self._read(self.records / f"{name}.json")

    def drop_record(self, name: str) -> None:
        self.disk.remove(self.records / f"{name}.json")

    def keep_record(self, name: str, record: dict[str, Any]) -> None:
        """A record only saves time, so a full disk does not stop a rollback here."""
        with contextlib.suppress(OSError):
            self._write(self.records / f"{name}.json", record)
            names = [name for name in self.disk.names(self.records) if RELEASE_ID.fullmatch(name.partition(".")[0])]
            if len(names) > MOST_RECORDS:
                self.disk.remove(*(self.records / name for name in names[: MOST_RECORDS // 10]))

    def _describe(self, name: str, current: bool) -> Release:
        manifest = self.manifest(name)
        folder = self.releases / name
        if manifest is None or damaged_files(self.disk, folder, manifest["files"]):
            return {"release": name, "current": current, "intact": False}
        models = held_models(name, manifest)
        latencies = [self.record(model["bundle"]).get("found", {}).get("latency_ms") for model in models]
        return {
            "release": name,
            "current": current,
            "intact": True,
            "target": manifest["target"],
            "uploaded_at": self.disk.modified(folder / "manifest.json"),
            "size_mb": self.disk.size([folder / file for file in manifest["files"]]) / 1e6,
            "latency_ms": max(filter(None, latencies), key=lambda latency: latency["median"], default=None),
            "models": models,
            "provenance": self._provenance(name),
        }

    def _provenance(self, name: str) -> list[Provenance]:
        return self._read(self.origins / f"{name}.json").get("models", [])

    def _read(self, path: PurePath) -> dict[str, Any]:
        try:
            data = json.loads(self.disk.read(path) or b"{}")
        except (OSError, ValueError):
            return {}
        return data if isinstance(data, dict) and data.get("format") == FORMAT else {}

    def _read_index(self) -> list[str] | None:
        """None in a folder that is not a store yet."""
        text = self.disk.read(self.index)
        if text is None:
            if any(self.disk.destination(folder) is not None for folder in (self.releases, self.records)):
                raise DeviceError(f"{self.root} holds releases that edgeship did not make. Choose another device.root.")
            return None
        with contextlib.suppress(ValueError, LookupError, TypeError):
            index = json.loads(text)
            if index["format"] == FORMAT and all(map(RELEASE_ID.fullmatch, index["history"])):
                return index["history"]
        raise DeviceError(
            f"{self.index} is damaged, or a newer edgeship wrote it. Update edgeship, or to forget all releases but "
            f'the current one, replace its text with {{"format": {FORMAT}, "history": []}}.'
        )

    def _write_index(self, history: list[str]) -> None:
        written = self._read_index()
        if history == written:
            return
        try:
            self._write(self.index, {"history": history})
        except OSError:
            if written is None or not set(history) <= set(written):
                raise
            return  # it lacks no release, and a full disk must not stop a rollback
        self.disk.sync(self.root)

    def _write(self, path: PurePath, data: dict[str, Any]) -> None:
        draft, text = self.root / ".edgeship.draft", json.dumps({"format": FORMAT, **data}).encode()
        self.disk.write(draft, len(text), [text])
        self.disk.rename(draft, path)
