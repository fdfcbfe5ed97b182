"""A table of frames and labels, whose header says which column is which."""

import csv
import logging
import math
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from edgeship.errors import UserError

FILE_COLUMN = re.compile(r"(image|img|picture|photo|frame)?(file)?(path|name)?")
INDEX_COLUMN = re.compile(r"(label|class|category)(id|index|idx)")
CLASS_COLUMN = re.compile(r"(label|class|category)(name)?|target")
CLASSES_COLUMN = re.compile(r"labels|classes|categories|tags")
VALUE_COLUMN = re.compile(r"value.*")
INDEX = re.compile(r"([0-9]{1,9})(\.0{0,2})?")
NO_NAME = re.compile(
    r"nan|-?inf|n/a|null|#.*[!?a]|[0-9.]+e[+-][0-9]+", re.IGNORECASE
)  # as tools write a gap or a number
DELIMITERS = ",;\t|"
MAX_CELLS = 20_000_000
HEADER_WITHIN = 10  # lines, so that a title may stand above it

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Written:
    """A label as a table gives it. A class is its name, or its index in digits."""

    classes: tuple[str, ...] = ()
    values: tuple[float, ...] = ()
    several: bool = False  # whether a frame may have any number of classes


@dataclass(frozen=True)
class Row:
    where: str  # for messages
    files: tuple[str, ...]
    label: Written | None


def table_rows(path: Path, lines: list[str], is_file: Callable[[str], bool]) -> list[Row] | None:
    """The rows, or None if no header names a column that we know. `is_file` says whether a cell is a frame's path."""
    if (found := _header(lines)) is None:
        return None
    start, delimiter = found
    if (lines[start].count(delimiter) + 1) * len(lines) > MAX_CELLS:
        raise UserError(f"{path} has over {MAX_CELLS:,} cells", "Keep only the columns of paths and labels.")
    reader = csv.reader(
        (f"{line}\n" for line in lines[start:]), delimiter=delimiter, skipinitialspace=True, strict=False
    )
    try:
        header = next(reader)
        numbered = [(start + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise UserError(f"Line {start + reader.line_num} of {path} is not CSV: {error}", "Mend it.") from error
    for number, cells in [(start + 1, header), *numbered]:
        _check_quotes(cells, delimiter, is_file, f"line {number} of {path}")
    names = [_plain(cell) for cell in header]
    body = {
        number: cells + [""] * (len(names) - len(cells))
        for number, cells in numbered
        if any(cells) and not _is_remark(cells, names, is_file)
    }
    if not body:
        return []
    first = next(iter(body.values()))
    files = [column for column in range(len(names)) if is_file(first[column])] or _matching(names, FILE_COLUMN)[:1]
    if not files:
        raise UserError(f"No column of {path} names the frames' files", "Give that column the header `path`.")
    others = ["" if column in files else name for column, name in enumerate(names)]
    read = _label_reader(others, first, path)
    rows = []
    labels: dict[tuple[str, ...], Written | None] = {}
    for number, cells in body.items():
        where = f"Line {number} of {path}"
        if any(cells[len(names) :]):
            raise UserError(f"{where} has more fields than the header", f"Quote a field that holds {delimiter!r}.")
        rows.append(Row(where, tuple(cells[column] for column in files), read(cells, where) if read else None))
        if labels.setdefault(rows[-1].files, rows[-1].label) != rows[-1].label:
            raise UserError(
                f"{where} gives {rows[-1].files[0][:200]} a second label",
                "Give each frame one row, with several classes in a column `labels`. Boxes need YOLO or COCO files.",
            )
    return rows


def _check_quotes(cells: list[str], delimiter: str, is_file: Callable[[str], bool], where: str) -> None:
    """A cell may have several lines, but one whose quote is left open takes in the rows below it."""
    below = (line for cell in cells for line in cell.split("\n")[1:])
    if any(is_file(part.strip('" ')) for line in below for part in line.split(delimiter)):
        raise UserError(f"A quote is left open, and takes in rows near {where}", 'Close it, or remove the ".')


def _plain(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def _matching(names: list[str], *patterns: re.Pattern[str]) -> list[int]:
    return [column for column, name in enumerate(names) if name and any(item.fullmatch(name) for item in patterns)]


def _header(lines: list[str]) -> tuple[int, str] | None:
    """The header's line and the delimiter."""
    label_columns = (INDEX_COLUMN, CLASS_COLUMN, CLASSES_COLUMN, VALUE_COLUMN)
    for number, line in enumerate(lines[:HEADER_WITHIN]):
        if re.search(r"\.\w|[/\\]", line):  # a path or a number, so no header
            continue
        for delimiter in DELIMITERS:
            names = [_plain(cell) for cell in line.split(delimiter)]
            is_used = any(delimiter in below for below in lines[number + 1 : number + HEADER_WITHIN])
            if len(names) > 1 and is_used and _matching(names, FILE_COLUMN, *label_columns):
                return number, delimiter
        names = [_plain(cell) for cell in line.split()]
        if _matching(names[:1], *label_columns) and _matching(names[1:], FILE_COLUMN):
            return number, " "
    return None


def _is_remark(cells: list[str], names: list[str], is_file: Callable[[str], bool]) -> bool:
    """A comment, or the header again where two tables were joined."""
    return (cells[0].startswith("#") or list(map(_plain, cells)) == names) and not any(map(is_file, cells))


def _label_reader(names: list[str], first: list[str], path: Path) -> Callable[[list[str], str], Written] | None:
    for pattern in (INDEX_COLUMN, CLASS_COLUMN, CLASSES_COLUMN):
        if len(columns := _matching(names, pattern)) > 1:
            raise UserError(
                f"{path} has the columns {[names[column] for column in columns]}, and each could be the label",
                "Keep one, and rename the others.",
            )
        if columns:
            return _class_reader(columns[0], several=pattern is CLASSES_COLUMN)
    if columns := _matching(names, VALUE_COLUMN):
        return lambda cells, where: Written(values=tuple(_number(cells[column], where) for column in columns))
    others = [column for column, name in enumerate(names) if name]
    if len(others) == 1 and others[0] == len(names) - 1 and INDEX.fullmatch(first[others[0]]):
        return _class_reader(others[0], several=False)  # `path label`, whatever the header calls it
    if others:
        log.warning("No column of %s is called label, labels or value, so its frames have no labels", path)
    return None


def _class_reader(column: int, *, several: bool) -> Callable[[list[str], str], Written]:
    def read(cells: list[str], where: str) -> Written:
        cell = cells[column]
        if several:
            separators = r"[,;|\s]" if re.fullmatch(r"[\[\]0-9,;|\s]*", cell) else r"[,;|\n]"
            words = [word.strip("[]'\" ") for word in re.split(separators, cell)]
            return Written(classes=tuple(_class(word, where) for word in words if word), several=True)
        if not cell:
            raise UserError(f"{where} has no label", "Label all or none.")
        return Written(classes=(_class(cell, where),))

    return read


def _class(word: str, where: str) -> str:
    word = " ".join(unicodedata.normalize("NFKC", word).split())
    if index := INDEX.fullmatch(word):
        return str(int(index[1]))
    if NO_NAME.fullmatch(word) or not any(map(str.isalpha, word)):
        raise UserError(
            f"{where} has the label {word[:50]!r}",
            "A label is a class's name, or its index counted from 0. "
            "Call the column `labels` for several classes, or `value` for a number.",
        )
    return word


def _number(cell: str, where: str) -> float:
    try:
        if math.isfinite(number := float(cell.replace("\N{MINUS SIGN}", "-"))):
            return number
    except ValueError:
        pass
    raise UserError(f"{where} has the value {cell[:50]!r}", "Write a plain number, with a point for decimals.")
