"""Reading a list of frames, as a table or as lines of paths with or without a label."""

import os
import re
from pathlib import Path

from edgeship.errors import UserError
from edgeship.frames.files import ACCEPTED, KINDS, MAX_FILES, FrameFiles, kind, natural_order, printable_name
from edgeship.frames.table import Row, table_rows
from edgeship.frames.text import text_lines

MAX_LINE = 4096
PATH_END = re.compile(rf"""({"|".join(map(re.escape, KINDS))})["']?([\s,;|]+|$)""", re.IGNORECASE)
LABEL = re.compile(r"""["']?([0-9]{1,9})(\.0{0,2})?["']?""")
SEPARATORS = " \t,;|\N{NO-BREAK SPACE}"


def read_list(path: Path) -> list[FrameFiles]:
    lines = text_lines(path)
    if sum(map(bool, lines)) > MAX_FILES:
        raise UserError(f"{path} has over {MAX_FILES:,} lines", "Give a shorter list.")
    rows = table_rows(path, lines, lambda cell: _existing(cell, path.parent) is not None)
    found = _plain_list(path, lines) if rows is None else [_row(row, path.parent) for row in rows]
    if all(kind(entry.files[0]) == "picture" for entry in found):  # a shuffled list would hide its bursts
        found.sort(key=lambda entry: natural_order(str(entry.files[0])))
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
    return FrameFiles(printable_name(files[0].name), tuple(files), written=row.label)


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
    return FrameFiles(printable_name(files[0].name), tuple(files), int(label[1]) if label else None)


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
