"""Which files a frames path stands for. Cache keys are made from this, so it decodes nothing and imports little."""

import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from edgeship.errors import UserError
from edgeship.frames.settings import AMPLE_FRAMES
from edgeship.frames.table import Row, Written, table_rows
from edgeship.frames.text import text_lines

# HEIC is listed so that such pictures are refused by name and not passed over.
PICTURES = "jpg jpeg jpe jfif png bmp tif tiff webp gif ppm pgm pnm jp2 avif heic heif"
SUFFIXES = {"picture": PICTURES, "tensors": "npy npz", "video": "mp4 m4v mov avi mkv webm mpg mpeg h264"}
KINDS = {f".{suffix}": kind for kind, suffixes in SUFFIXES.items() for suffix in suffixes.split()}
CLUTTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")  # as well as every name that starts with a dot
SIDECARS = ("", ".txt", ".json", ".xml", ".xmp", ".csv", ".yaml", ".yml", ".md", ".py", ".pyc", ".dvc", ".log")
MAX_FILES = 200_000
MAX_LINE = 4096

PATH_END = re.compile(rf"""({"|".join(map(re.escape, KINDS))})["']?([\s,;|]+|$)""", re.IGNORECASE)
LABEL = re.compile(r"""["']?([0-9]{1,9})(\.0{0,2})?["']?""")
SEPARATORS = " \t,;|\N{NO-BREAK SPACE}"
ACCEPTED = "a folder of pictures, a list file, a video, or .npy or .npz tensors"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FrameFiles:
    """The files that hold one frame or, if they are videos or arrays, several."""

    name: str  # empty for a source that is one file, whose name must not matter
    files: tuple[Path, ...]  # one for each model input, or one for all
    label: int | None = None  # the index of its class
    written: Written | None = None  # a table's label, which may need the classes' names to be understood


@dataclass(frozen=True)
class FrameListing:
    entries: list[FrameFiles]
    passed_over: list[FrameFiles] = field(default_factory=list)  # a folder's tensors and videos, beside its pictures


def kind(file: Path) -> str | None:
    """One of the keys of SUFFIXES, or None for a file that holds no frames."""
    return KINDS.get(file.suffix.lower())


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
            found = FrameListing([FrameFiles("", (path,))] if kind(path) else _list_file(path))
    except OSError as error:
        raise UserError(f"{key} cannot be read: {error}", "Check the path and its permissions.") from error
    if not found.entries:
        raise UserError(f"{key} is {path}, which holds no frames", f"Set it to {ACCEPTED}.")
    return found


def files_under(root: Path) -> Iterator[tuple[str, Path]]:
    """The name within the folder and the path of each file at any depth, but for clutter and our own results."""
    pending, files = [(root, "", frozenset([root.resolve()]))], 0
    while pending:
        folder, prefix, above = pending.pop()
        try:
            items = os.scandir(folder)
        except OSError as error:
            raise UserError(f"{folder} cannot be read: {error.strerror}", "Check its permissions.") from error
        for item in items:
            if item.name.startswith(".") or item.name in CLUTTER:
                continue
            if (files := files + 1) > MAX_FILES:
                raise UserError(f"{root} holds over {MAX_FILES:,} files", "Give a smaller folder, or a list file.")
            path, name = folder / item.name, prefix + _printable(item.name)
            if not item.is_dir():
                yield name, path
            elif (real := path.resolve()) not in above and not _is_ours(path):
                pending.append((path, f"{name}/", above | {real}))


def _folder(root: Path) -> FrameListing:
    """Lists a folder's pictures; failing that its tensors; failing that its videos."""
    found: dict[str | None, list[FrameFiles]] = {}
    for name, path in sorted(files_under(root), key=lambda file: _natural(file[0])):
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


def _natural(name: str) -> tuple[str, str]:
    """Sorts frame_2 before frame_10, as they were taken."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name), name


def _is_ours(folder: Path) -> bool:
    """Whether it is the store, a stage's result or a bundle, whose files `frames.path=.` would take in."""
    marks = ([".tmp/store.lock"], ["entry.json"], ["manifest.json", "runner.py"])
    return any(all((folder / name).exists() for name in names) for names in marks)


def _printable(name: str) -> str:
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))


def _list_file(path: Path) -> list[FrameFiles]:
    lines = text_lines(path)
    if sum(map(bool, lines)) > MAX_FILES:
        raise UserError(f"{path} has over {MAX_FILES:,} lines", "Give a shorter list.")
    rows = table_rows(path, lines, lambda cell: _existing(cell, path.parent) is not None)
    found = _plain_list(path, lines) if rows is None else [_row(row, path.parent) for row in rows]
    if all(kind(entry.files[0]) == "picture" for entry in found):  # a shuffled list would hide its bursts
        found.sort(key=lambda entry: _natural(str(entry.files[0])))
    return found


def _row(row: Row, folder: Path) -> FrameFiles:
    files = []
    for cell in row.files:
        if (file := _existing(cell, folder)) is None:
            raise UserError(
                f"{row.where} names no existing picture, video or tensor file: {cell[:200]!r}",
                "Write paths in full, absolute or relative to the list.",
            )
        files.append(file)
    return FrameFiles(_printable(files[0].name), tuple(files), written=row.label)


def _plain_list(path: Path, text: list[str]) -> list[FrameFiles]:
    lines = [(number, line.strip().strip(SEPARATORS)) for number, line in enumerate(text, 1)]
    lines = [(number, line) for number, line in lines if line and (line[0] != "#" or _names_file(path, line))]
    if len(lines) > 1 and not re.search(r"[./\\]", lines[0][1]):  # a spreadsheet's header
        del lines[0]
    found = {number: _line(line, path.parent, f"Line {number} of {path}") for number, line in lines}
    first = min(found, default=0)
    for number, entry in found.items():
        if (entry.label is None) != (found[first].label is None):
            raise UserError(f"Only one of lines {first} and {number} of {path} has a label", "Label all or none.")
    return list(found.values())


def _names_file(path: Path, line: str) -> bool:
    return _leading_file(line[:MAX_LINE], path.parent) is not None


def _line(line: str, folder: Path, where: str) -> FrameFiles:
    """Paths may hold spaces and commas, so each ends at the first known suffix that completes a file's name."""
    if len(line) > MAX_LINE:
        raise UserError(f"{where} has over {MAX_LINE} characters", f"Frames are {ACCEPTED}.")
    files, rest = [], line
    while found := _leading_file(rest, folder):
        file, rest = found
        files.append(file)
    if not files or PATH_END.search(rest):
        raise UserError(
            f"{where} names no existing picture, video or tensor file: {rest[:200]!r}",
            "Write `path` or `path label` on each line, in UTF-8, with paths absolute or relative to the list.",
        )
    label = LABEL.fullmatch(rest)
    if rest and not label:
        raise UserError(
            f"{where} has the label {rest[:50]!r}",
            "A label is the index of a class, counted from 0. For names, begin with the header `path,label`.",
        )
    return FrameFiles(_printable(files[0].name), tuple(files), int(label[1]) if label else None)


def _leading_file(text: str, folder: Path) -> tuple[Path, str] | None:
    """The existing file whose path starts the text, and the rest of the text."""
    for end in PATH_END.finditer(text):
        if file := _existing(text[: end.end(1)], folder):
            return file, text[end.end() :]
    return None


def _existing(written: str, folder: Path) -> Path | None:
    """The file of frames that a list in this folder means."""
    cleaned = re.sub("^[\"']", "", written).replace("\\", "/")  # unquoted, and without Windows's separators
    for name in dict.fromkeys((written, cleaned)):
        for candidate in (folder / name, Path(name).absolute()):
            if kind(candidate) and os.path.isfile(candidate):  # noqa: PTH113  (pathlib raises on names that are too long)
                return candidate
    return None
