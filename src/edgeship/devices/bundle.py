"""A bundle on the host: checking it, and reading it for an upload."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from edgeship.devices.agent.errors import DeviceError
from edgeship.devices.agent.protocol import CHUNK
from edgeship.devices.agent.releases.manifest import LARGEST, bundles_in, held_models, parse_manifest, release_id
from edgeship.errors import UserError
from edgeship.files import sha256
from edgeship.results.bundle import FORMAT, Manifest, ProductManifest


def product_manifest(manifests: dict[str, bytes]) -> bytes:
    """The manifest of a release that holds each of these bundles in the folder of its name."""
    models = {name: json.loads(manifests[name]) for name in sorted(manifests)}
    files: dict[str, str] = {}
    for name, manifest in models.items():
        files |= {f"{name}/{path}": digest for path, digest in manifest["files"].items()}
        files[f"{name}/manifest.json"] = hashlib.sha256(manifests[name]).hexdigest()
    targets = "+".join(sorted({manifest["target"] for manifest in models.values()}))
    return json.dumps(ProductManifest(format=FORMAT, target=targets, models=models, files=files), indent=1).encode()


class BundleFolder:
    """A bundle, or a product's. An invalid manifest raises UserError, as does a prepared bundle by default."""

    def __init__(self, folder: Path, *, allow_prepared: bool = False) -> None:
        self.folder = folder
        if not (folder / "manifest.json").is_file():
            raise UserError(f"{folder} is no folder with a manifest.json", "Give a run's bundle, such as out/bundle.")
        try:
            with (folder / "manifest.json").open("rb") as file:
                self.raw = file.read(LARGEST + 1)
            self.manifest = parse_manifest(self.raw, allow_prepared=allow_prepared)
            self.sizes = {name: (folder / name).stat().st_size for name in self.manifest["files"]}
        except OSError as error:
            raise UserError(f"Cannot read {error.filename}: {error.strerror}", "Make the bundle again.") from None
        except DeviceError as refusal:
            cause, _, remedy = str(refusal).partition(". ")
            raise UserError(cause, remedy) from None
        self.release = release_id(self.raw)
        self.bundles = bundles_in(self.manifest)
        self.models = held_models(self.release, self.manifest)

    def only_manifest(self) -> Manifest:
        if "" not in self.bundles:
            raise UserError(
                f"{self.folder} is a product's release", f"Give one of its folders: {', '.join(self.bundles)}."
            )
        return self.bundles[""]

    def check_hashes(self) -> None:
        for name, digest in self.manifest["files"].items():
            if sha256(self.folder / name) != digest:
                raise UserError(f"{self.folder / name} was changed after the bundle was made", "Make the bundle again.")

    def chunks(self) -> Iterator[bytes]:
        """The bytes of every file, in the manifest's order."""
        return chunks_of(self.folder / name for name in self.sizes)


def chunks_of(files: Iterable[Path]) -> Iterator[bytes]:
    for path in files:
        with path.open("rb") as file:
            while chunk := file.read(CHUNK):
                yield chunk
