"""The real frames on which releases were verified. They stay in the project, for a later rollback, promotion or sync.

They are hard links into the store, under the bundle's id, so they cost nothing until `gc` removes their entry.
"""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from edgeship.files import link_or_copy
from edgeship.results.device import HeldModel

FOLDER = "data/store/released"
MOST_KEPT = 64  # bundles; the least recently used go first


def find(project: Path, bundle: str) -> Path | None:
    folder = project / FOLDER / bundle
    with contextlib.suppress(OSError):  # a colleague's, in a shared store
        os.utime(folder)
    return folder if any(folder.glob("reference/*.npy")) else None


def by_folder(project: Path, models: list[HeldModel]) -> dict[str, Path]:
    return {model["folder"]: frames for model in models if (frames := find(project, model["bundle"]))}


def keep(project: Path, bundle: str, frames: Path) -> None:
    kept = project / FOLDER
    if find(project, bundle):
        return
    with contextlib.suppress(OSError):  # a rollback then says that it had only the made-up frames
        kept.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=kept) as scratch:
            Path(shutil.copytree(frames, Path(scratch, bundle), copy_function=link_or_copy)).rename(kept / bundle)
        os.utime(kept / bundle)
        for old in sorted(kept.glob("r*"), key=os.path.getmtime)[:-MOST_KEPT]:
            shutil.rmtree(old)
