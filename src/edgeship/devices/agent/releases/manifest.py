"""Reading a bundle's manifest. Both ends check it before they use a name in it."""

from __future__ import annotations

import hashlib
import json
import re
from typing import TYPE_CHECKING, Any, cast

from edgeship.devices.agent.errors import DeviceError

if TYPE_CHECKING:
    from edgeship.results.bundle import Manifest, ProductManifest
    from edgeship.results.device import HeldModel

FORMAT = 1
LARGEST = 16 << 20
RELEASE_ID = re.compile(r"r[0-9a-f]{16}")  # the letter keeps Hydra and YAML from reading one as a number


def release_id(raw: bytes) -> str:
    """The manifest holds every other file's hash, so its own names the whole bundle."""
    return "r" + hashlib.sha256(raw).hexdigest()[:16]


def reference_path(role: str, position: int) -> str:
    """Where a bundle keeps the reference frames of its n-th "input" or "output"."""
    return f"reference/{role}_{position}.npy"


def parse_manifest(raw: bytes, *, allow_prepared: bool = False) -> Manifest | ProductManifest:
    """Read a manifest. Raise DeviceError if it is malformed or, unless `allow_prepared`, cannot be deployed yet."""
    _require(len(raw) <= LARGEST, f"it is larger than {LARGEST >> 20} MB")
    try:
        manifest = json.loads(raw.decode())
        json.dumps(manifest, allow_nan=False)
    except (ValueError, RecursionError):
        manifest = None
    _check_format(manifest)
    return _product(manifest) if "models" in manifest else _bundle(manifest, allow_prepared)


def bundles_in(manifest: Manifest | ProductManifest) -> dict[str, Manifest]:
    """Each model's manifest, by its folder in the release. That of a lone model is the empty name."""
    return cast("ProductManifest", manifest)["models"] if "models" in manifest else {"": manifest}


def held_models(release: str, manifest: Manifest | ProductManifest) -> list[HeldModel]:
    return [
        {
            "folder": folder,
            "bundle": "r" + manifest["files"][f"{folder}/manifest.json"][:16] if folder else release,
            "inputs": bundle["inputs"],
            "outputs": bundle["outputs"],
            "state": bundle.get("state", {}),
        }
        for folder, bundle in bundles_in(manifest).items()
    ]


def _check_format(manifest: Any) -> None:
    _require(isinstance(manifest, dict), "it is not a JSON object")
    _require(manifest.get("format") == FORMAT, f"its format is not {FORMAT}, the one that this edgeship reads")


def _product(manifest: Any) -> ProductManifest:
    _require(isinstance(manifest["models"], dict) and manifest["models"], "it names no models")
    _require(isinstance(manifest.get("target"), str), "it names no target")
    _check_files(manifest.get("files"))
    for folder, bundle in manifest["models"].items():
        _check_format(bundle)
        files = _bundle(bundle, allow_prepared=False)["files"]
        listed = all(manifest["files"].get(f"{folder}/{name}") == digest for name, digest in files.items())
        _require(listed and f"{folder}/manifest.json" in manifest["files"], f"it lacks a file of {folder[:80]!r}")
    return manifest


def _bundle(manifest: Any, allow_prepared: bool) -> Manifest:
    prepared = manifest.get("status") == "prepared"
    if prepared and not allow_prepared:
        raise DeviceError(f"The bundle is only prepared, so it cannot be deployed yet. {manifest.get('remaining')}")
    _require(prepared or manifest.get("status") == "compiled", "its status is neither 'compiled' nor 'prepared'")
    _require(isinstance(manifest.get("target"), str), "it names no target")
    _require(_within(manifest.get("tolerance"), 0, 1), "its tolerance is not between 0 and 1")
    _require(_is_evaluation(manifest.get("evaluation") or {}), "its evaluation is malformed")
    _check_files(manifest.get("files"))
    needed = ["runner.py"]
    for role in ("input", "output"):
        tensors = manifest.get(f"{role}s")
        _require(isinstance(tensors, list) and tensors and all(map(_is_tensor, tensors)), f"its {role}s are malformed")
        if role == "input" or not prepared:  # the outputs come with the vendor's compiler
            needed += [reference_path(role, position) for position in range(len(tensors))]
    for name in needed:
        _require(name in manifest["files"], f"it does not list {name}")
    return manifest


def _within(value: Any, low: float, high: float) -> bool:
    return type(value) in (int, float) and low <= value < high


def _is_tensor(tensor: Any) -> bool:
    return isinstance(tensor, dict) and isinstance(tensor.get("name"), str)


def _is_evaluation(evaluation: Any) -> bool:
    outputs = evaluation.get("outputs", {}) if isinstance(evaluation, dict) else None
    return isinstance(outputs, dict) and all(map(_is_metrics, outputs.values()))


def _is_metrics(metrics: Any) -> bool:
    used = ("sqnr_db", "mask_agreement", "error_rms")
    return isinstance(metrics, dict) and all(_within(metrics.get(name, 0), -1e300, 1e300) for name in used)


def _check_files(files: Any) -> None:
    _require(isinstance(files, dict), "it lists no files")
    for name, digest in files.items():
        parts = name.split("/")
        _require(len(name) <= 1024 and all(map(_is_name, parts)), f"{name[:80]!r} is not a path inside the bundle")
        _require(parts[0] != "manifest.json", "it lists itself")
        folders = ("/".join(parts[:depth]) for depth in range(1, len(parts)))
        _require(not any(folder in files for folder in folders), f"{name!r} lies inside another file")
        _require(isinstance(digest, str) and re.fullmatch("[0-9a-f]{64}", digest), f"{name!r} has no SHA-256 hash")


def _is_name(part: str) -> bool:
    return part not in ("", ".", "..") and not re.search("[\0\ud800-\udfff]", part) and len(part.encode()) <= 255


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise DeviceError(
            f"The bundle's manifest.json cannot be used: {fault}. Make the bundle again with `edgeship run`."
        )
