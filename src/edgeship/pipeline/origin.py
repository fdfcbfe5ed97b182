"""Finding in the store what a bundle was made from. A bundle holds neither the user's frames nor a path to them."""

from collections.abc import Mapping

from edgeship.pipeline.entry import Entry, digest, open_entry
from edgeship.pipeline.store import Store
from edgeship.results.bundle import MANIFEST, Manifest


def compiled_entry(manifest: Manifest, store: Store) -> Entry | None:
    """The result of the compile stage whose bundle has exactly these files."""
    for found in store.unchecked("compile"):
        if _bundle_files(found) == manifest["files"] and (entry := open_entry(found.folder)):
            return entry
    return None


def frames_entry(manifest: Manifest, store: Store) -> Entry | None:
    """The frames on which the bundle was calibrated, with those that were held out from them.

    Its reference inputs tell them, as they are made from them and stay the same when a bundle is finished elsewhere.
    """
    references = _reference_inputs(manifest["files"])
    builds = [found for found in store.unchecked("compile") if _reference_inputs(_bundle_files(found)) == references]
    calibrations = {build.recipe["inputs"].get("frames/calibration") for build in builds}
    for found in store.unchecked("frames"):
        if digest(found.part("calibration")) in calibrations and (entry := open_entry(found.folder)):
            return entry
    return None


def _bundle_files(compiled: Entry) -> dict[str, str]:
    files = {name.removeprefix("bundle/"): sha for name, sha in compiled.part("bundle").items()}
    return {name: sha for name, sha in files.items() if name != MANIFEST.name}


def _reference_inputs(files: Mapping[str, str]) -> dict[str, str]:
    return {name: sha for name, sha in files.items() if name.startswith("reference/input_")}
