"""The agent's steps, as the host calls them. Each raises DeviceError if it fails."""

import base64
from pathlib import Path

from edgeship.devices.agent.errors import DeviceError
from edgeship.devices.agent.protocol import PIECE
from edgeship.devices.agent.releases.disk import OwnDisk, damaged_files
from edgeship.devices.agent.releases.manifest import parse_manifest, release_id
from edgeship.devices.bundle import BundleFolder, chunks_of
from edgeship.devices.settings import DeviceSettings
from edgeship.devices.transport.connection import Conversation
from edgeship.results.bundle import Manifest, RuntimeRequest
from edgeship.results.device import FloatTiming, Order, Release, ReleaseContents, Verification
from edgeship.results.provenance import Provenance


class AgentClient:
    def __init__(self, connection: Conversation) -> None:
        self._ask = connection.ask

    def lock(self) -> None:
        """Wait until no other deployment uses the device. Every step that changes the device needs this first."""
        self._ask("lock")

    def problems(self, runner: str | None, request: RuntimeRequest | None) -> list[str]:
        """Why the device could not run a bundle with this source in its runner.py."""
        return self._ask("problems", runner=runner, manifest=request)

    def releases(self) -> list[Release]:
        """The current release, then the previous one, and so on."""
        return self._ask("releases")

    def live(self) -> ReleaseContents | None:
        """The current release, unless there is none or its manifest is damaged."""
        return self._ask("live")

    def order(self) -> Order | None:
        """The decision that made the current release current."""
        return self._ask("order")

    def intact(self, release: str) -> bool:
        """Whether the device holds every file of the release, unchanged."""
        return self._ask("intact", release=release)

    def upload(self, bundle: BundleFolder) -> None:
        """Copy a bundle into the release store. One that does not fit or cannot run there is refused first."""
        bundle.check_hashes()
        self._ask("check_space", size=sum(bundle.sizes.values()) + len(bundle.raw))
        for folder, manifest in bundle.bundles.items():
            runner = (bundle.folder / folder / "runner.py").read_text("utf-8")
            self._ask("check_runtime", runner=runner, manifest=manifest)
        self._ask("upload", bundle.chunks(), text=bundle.raw.decode(), sizes=bundle.sizes)

    def download(self, release: str, folder: Path) -> None:
        """Copy a release into an empty folder. Its id vouches for the manifest, and that for every file."""

        def fetch(name: str) -> Path:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("wb") as file:
                written = PIECE
                while written == PIECE:
                    piece = self._ask("read", release=release, name=name, start=file.tell())
                    written = file.write(base64.b64decode(piece))
            return folder / name

        raw = fetch("manifest.json").read_bytes()
        files = parse_manifest(raw)["files"] if release_id(raw) == release else {}
        for name in files:
            fetch(name)
        if not files or damaged_files(OwnDisk(), folder, files):
            raise DeviceError("What arrived does not match the release's hashes.", transient=True)

    def recorded(self, release: str) -> Verification | None:
        """What an earlier verification found, if nothing that it depended on has changed."""
        return self._ask("recorded", release=release)

    def verify(self, release: str, model: str, real_frames: Path | None, *, runtime_checked: bool) -> Verification:
        """Run a model's reference frames and compare the outputs. `runtime_checked` spares a check that `upload` made.

        `real_frames` has a reference/ folder of its own, which the device checks as well, and holds only in memory.
        """
        files = {}
        if real_frames:
            files = {f"reference/{path.name}": path.read_bytes() for path in real_frames.glob("reference/*.npy")}
        request = {"release": release, "model": model, "runtime_checked": runtime_checked}
        return self._ask("verify", files.values(), sizes=_sizes(files), **request)

    def answer(self, release: str, model: str, inputs: dict[str, bytes]) -> dict[str, bytes] | None:
        """A model's outputs, or None if it does not run. Both they and the inputs are .npy files of stacked frames."""
        outputs = self._ask("answer", inputs.values(), release=release, model=model, sizes=_sizes(inputs))
        return outputs and {name: base64.b64decode(text) for name, text in outputs.items()}

    def recorded_timing(self, key: str) -> FloatTiming | None:
        return self._ask("recorded", release=key)

    def time_float(self, key: str, manifest: Manifest, files: dict[str, Path], *, runtime_proven: bool) -> FloatTiming:
        """Send a model with its runner.py and reference inputs, if it can run there, and record its time as `key`."""
        sizes = {name: path.stat().st_size for name, path in files.items()}
        runner = None if runtime_proven else files["runner.py"].read_text("utf-8")
        refusal = self._ask("float_obstacle", key=key, size=sum(sizes.values()), runner=runner, manifest=manifest)
        return refusal or self._ask("time_float", chunks_of(files.values()), key=key, manifest=manifest, sizes=sizes)

    def layer_times(self, key: str, release: str, model: str, profiler: str) -> list[tuple[str, str, float]]:
        """Each layer's operator, name and seconds, as recorded under `key` or else by this source. May be empty."""
        return self._ask("layer_times", key=key, release=release, model=model, profiler=profiler)

    def hold(self, release: str) -> None:
        """Keep a release that has not been live, until the next switch or until another is held."""
        self._ask("hold", release=release)

    def forget(self, release: str) -> None:
        """Take a release out of the history. If it is current, none then is."""
        self._ask("forget", release=release)

    def activate(
        self, order: Order, settings: DeviceSettings, provenance: list[Provenance], *, prune: bool
    ) -> str | None:
        """Make a release current, and restart and check the application. If that fails, the earlier one returns.

        The result is the release that was current before.
        """
        commands = None
        if settings.restart or settings.health:
            commands = {"restart": settings.restart, "health": settings.health, "limit": settings.command_time_limit}
        keep = settings.keep if prune else None
        return self._ask("activate", order=order, keep=keep, provenance=provenance, commands=commands)


def _sizes(files: dict[str, bytes]) -> dict[str, int]:
    return {name: len(content) for name, content in files.items()}
