"""Overrides for remedies, spelt so that a shell and then Hydra read them as they are meant."""

import re
from collections.abc import Iterable, Mapping


def list_override(key: str, names: Iterable[str]) -> str:
    """The override that sets a key to a list of names."""
    return shell_override(key, "[" + ",".join(map(_quoted, names)) + "]")


def mapping_override(key: str, entries: Mapping[str, object]) -> str:
    """The override that maps names to names, numbers or lists of numbers."""
    items = (_quoted(item) if isinstance(item, str) else str(item).replace(" ", "") for item in entries.values())
    return shell_override(key, "{" + ",".join(f"{escaped(name)}:{item}" for name, item in zip(entries, items)) + "}")


def shell_override(key: str, value: str) -> str:
    return "'" + f"{key}={value}".replace("'", "'\\''") + "'"


def escaped(name: str) -> str:
    """A name as the key of a mapping, which Hydra does not take in quotes."""
    return re.sub(r"([\\()\[\]{}:=, ])", r"\\\1", name)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '\\"') + '"'
