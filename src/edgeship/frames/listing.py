"""Which files a frames path stands for. Cache keys are made from this, so it decodes nothing and imports little."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from edgeship.errors import UserError
from edgeship.frames.files import ACCEPTED, SUFFIXES, FrameFiles, files_under, kind, natural_order
from edgeship.frames.list_file import read_list
from edgeship.frames.settings import AMPLE_FRAMES

SIDECARS = ("", ".txt", ".json", ".xml", ".xmp", ".csv", ".yaml", ".yml", ".md", ".py", ".pyc", ".dvc", ".log")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FrameListing:
    entries: list[FrameFiles]
    passed_over: list[FrameFiles] = field(default_factory=list)  # a folder's tensors and videos, beside its pictures


def listing(source: str | None, key: str) -> FrameListing:
    """Lists the frames of a folder, a list file or one file. `key` is the config key that named it, for messages."""
    if source is None:
        raise UserError("No calibration frames were given", f"Set {key} to {ACCEPTED}.")
    path = Path(source)
    try:
        if path.is_dir():
            found = _folder(path)
        elif not path.is_file():
            raise UserError(f"{key} is {path}, which does not exist", f"Set it to {ACCEPTED}.")
        else:
            found = FrameListing([FrameFiles("", (path,))] if kind(path) else read_list(path))
    except OSError as error:
        raise UserError(f"{key} cannot be read: {error}", "Check the path and its permissions.") from error
    if not found.entries:
        raise UserError(f"{key} is {path}, which holds no frames", f"Set it to {ACCEPTED}.")
    return found


def _folder(root: Path) -> FrameListing:
    """Lists a folder's pictures; failing that its tensors; failing that its videos."""
    found: dict[str | None, list[FrameFiles]] = {}
    for name, path in sorted(files_under(root), key=lambda file: natural_order(file[0])):
        found.setdefault(kind(path), []).append(FrameFiles(name, (path,)))
    chosen, *others = [found[key] for key in SUFFIXES if key in found] or [[]]
    for entry in chosen:
        if not entry.files[0].is_file():
            raise UserError(f"{entry.files[0]} is a broken link or not a file", "Restore it or remove it.")
    suffixes = Counter(entry.files[0].suffix.lower() for entry in found.get(None, []))
    for suffix, count in suffixes.items():
        if chosen and suffix not in SIDECARS and count > len(chosen):
            pass_over(f"{count} {suffix} files in {root}, which we cannot read,", len(chosen), "Convert them to PNG")
    return FrameListing(chosen, [entry for group in others for entry in group if entry.files[0].is_file()])


def pass_over(what: str, used: int, remedy: str) -> None:
    """Most of a folder goes unused. That is an error unless what is used is ample."""
    if used < AMPLE_FRAMES:
        raise UserError(
            f"{what} would be passed over for only {used} other frame(s)",
            f"{remedy}, or give a folder or a list that has only the frames to use.",
        )
    log.warning("%s are passed over for %d other frames", what, used)
