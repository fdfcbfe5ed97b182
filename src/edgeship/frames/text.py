"""Users' text files: lists, tables, labels and class names."""

import json
from pathlib import Path
from typing import Any

import yaml

from edgeship.errors import UserError

MAX_TEXT_BYTES = 64 << 20
MAX_YAML_BYTES = 1 << 20
MAX_LINES = 1_000_000


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    try:
        if path.stat().st_size > limit:
            raise UserError(f"{path} is over {limit >> 20} MB, the limit for such a file", "Give a shorter one.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(
            f"{path} is not UTF-8 text", "Check that it is the right file, and save it as UTF-8."
        ) from error
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}", "Check the path and its permissions.") from error


def text_lines(path: Path) -> list[str]:
    """Leading tabs stay, as they are a table's empty cells. Files that were joined have a BOM each."""
    text = read_text(path).replace("\ufeff", "").removesuffix("\n")
    if text.count("\n") >= MAX_LINES:
        raise UserError(f"{path} has over {MAX_LINES:,} lines, the limit for such a file", "Give a shorter one.")
    return [line.rstrip().lstrip(" ") for line in text.split("\n")]


def _mapping(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """Parsers keep the last of a repeated key, which would lose a class whose line was copied."""
    found: dict[Any, Any] = {}
    for key, value in pairs:
        if key in found and key.isdecimal():
            raise ValueError(f"the index {key} is there twice")
        found[key] = value
    return found


class _TextLoader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        return _mapping(self.construct_pairs(node, deep))


def read_yaml(path: Path) -> Any:
    """YAML or JSON. Every value stays text, so that a class called `no` or `007` keeps its name."""
    text, form = read_text(path, MAX_YAML_BYTES), "JSON" if path.suffix.lower() == ".json" else "YAML"
    try:
        if form == "JSON":  # YAML has no room for its tabs
            return json.loads(text, object_pairs_hook=_mapping, parse_int=str, parse_float=str)
        return yaml.load(text, _TextLoader)
    except (yaml.YAMLError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise UserError(f"{path} is not valid {form}: {' '.join(str(error).split())[:300]}", "Mend it.") from error
