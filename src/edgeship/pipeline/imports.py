"""The imports of a Python file, found by parsing it.

Parsing all of edgeship would take a third of the time allowed for a cached run, so the answers are remembered in the
user's cache folder, by the hash of each file's content. That file may be lost at any time.
"""

import ast
import hashlib
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from edgeship.files import cache_folder, read_json, write_json

MOST_REMEMBERED = 2000  # files; beyond it the oldest are forgotten

_unsaved: dict[str, list[str]] = {}


def imported_names(code: bytes) -> list[str]:
    """Every dotted name that the code imports, in functions too. A relative one keeps its leading dots.

    `from a import b` gives "a" and "a.b", as only the import system can tell whether b is a module.
    """
    key = hashlib.sha256(code).hexdigest()
    remembered = _remembered()
    if key not in remembered:
        remembered[key] = _unsaved[key] = _parse(code)
    return remembered[key]


def remember_imports() -> None:
    """Save what has been parsed since the last call, for later processes."""
    if not _unsaved:
        return
    _unsaved.clear()
    latest = list(_remembered().items())[-MOST_REMEMBERED:]
    with suppress(OSError, RuntimeError):  # a home folder that is read-only or unknown costs only time
        file = _cache_file()
        file.parent.mkdir(parents=True, exist_ok=True)
        part = file.with_suffix(f".{os.urandom(8).hex()}")
        try:
            write_json(part, dict(latest))
            part.replace(file)
        finally:
            part.unlink(missing_ok=True)


def _parse(code: bytes) -> list[str]:
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError):
        return []  # it can import nothing, and the stage that loads it will report the error
    names: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = "." * node.level + (node.module or "")
            separator = "." if node.module else ""
            names.add(origin)
            names.update(origin + separator + alias.name for alias in node.names)
    return sorted(names)


@cache
def _remembered() -> dict[str, list[str]]:
    with suppress(OSError, RuntimeError, ValueError):
        if isinstance(saved := read_json(_cache_file()), dict):
            return saved
    return {}


def _cache_file() -> Path:
    """Its name changes with this file and with Python's grammar, since either could change the answers."""
    parser = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]
    return cache_folder() / f"imports-{sys.implementation.cache_tag}-{parser}.json"
