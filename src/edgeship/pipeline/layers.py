"""Settings that are written in files, as in params.yaml and a product, and how later settings lie over them."""

import re
from collections.abc import Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from edgeship.errors import UserError
from edgeship.pasting import escaped
from edgeship.pipeline.config import Config
from edgeship.pipeline.overrides import quoted

PARAMS = "params.yaml"
CHOICE = "use"  # in a group's mapping, the file that its other keys are set on
# Every spelling that OmegaConf takes for true.
NEEDS_APPROVAL = re.compile(r"""\+*device\.approval=\s*['"]?(true|yes|y|on|[+-]?0*[1-9]\d*)['"]?\s*""", re.IGNORECASE)
MAX_SETTINGS_BYTES = 256 << 10
MAX_VALUES = 100_000
MAX_DEPTH = 20


def read_yaml(path: Path, *, to_edit: bool = False) -> Any:
    """A file that holds a mapping, read as DVC reads it. One that is read `to_edit` keeps its comments."""
    reader = YAML() if to_edit else YAML(typ="safe", pure=True)
    reader.preserve_quotes = True
    try:
        content = reader.load(path.read_bytes())
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}", "Check its permissions.") from error
    # Python's own errors come from values such as the date 2024-13-01.
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError, OverflowError, RecursionError) as error:
        cause = " ".join(str(error).partition("To suppress this check")[0].split())[:500]
        raise UserError(f"{path} is not valid YAML: {cause}", "Mend it, and save it as UTF-8.") from error
    if content is not None and not isinstance(content, dict):
        raise UserError(f"{path} holds no mapping of keys to values", "Write its lines as `key: value`.")
    return {} if content is None else content


def read_settings(path: Path) -> Any:
    """params.yaml or a product's file, within their limits."""
    if path.stat().st_size > MAX_SETTINGS_BYTES:
        raise UserError(f"{path} is over {MAX_SETTINGS_BYTES >> 10} KB, the limit for settings", "Move data elsewhere.")
    content = read_yaml(path)
    pending, values = [(content, 0)], 0
    while pending:  # an alias counts at each use, and may hold itself
        value, depth = pending.pop()
        if (values := values + 1) > MAX_VALUES or depth > MAX_DEPTH:
            cause = f"{path} has over {MAX_VALUES:,} values, or over {MAX_DEPTH} levels"
            raise UserError(cause, "Look for an alias that repeats itself.")
        if isinstance(value, dict | list | tuple):
            pending += [(item, depth + 1) for item in (value.values() if isinstance(value, dict) else value)]
    return content


def saved_overrides(project: Path) -> list[str]:
    """What params.yaml sets. One without `overrides` is another program's, and so is any key that is no setting."""
    path = project / PARAMS
    may_be_ours = path.is_file() and b"overrides" in path.read_bytes().replace(b"\0", b"")  # PowerShell writes UTF-16
    if not (may_be_ours and "overrides" in (params := read_settings(path))):
        return []
    _refuse_near_misses(params)
    listed = params["overrides"] or []
    if not isinstance(listed, list) or not all(isinstance(override, str) for override in listed):
        remedy = "Write it as: overrides: [model.path=model.onnx, 'model.shape=[1,3,224,224]']"
        raise UserError(f"`overrides` in {PARAMS} is not a list of key=value texts", remedy)
    return layered(listed, group_overrides(params))


def _refuse_near_misses(params: Mapping[object, object]) -> None:
    """A key that is all but ours would be passed over as another program's."""
    groups = vars(Config())
    for key in map(str, params):
        group, _, setting = key.strip().lower().replace("quantise", "quantize").partition(".")
        if group in groups and key not in groups:
            meant = f"{group}: {{{setting}: ...}}" if setting else f"{group}:"
            raise UserError(f"{PARAMS} has the key {key!r}, which sets nothing", f"Write `{meant}`, or rename it.")


def group_overrides(params: Mapping[str, object]) -> list[str]:
    """What those keys of params.yaml set that are named like ours."""
    return as_overrides({key: params[key] for key in vars(Config()) if key in params})


def as_overrides(settings: Mapping[str, object]) -> list[str]:
    """A word chooses a file of its group, a mapping sets the group's keys, and `use` does both. Null sets nothing."""
    overrides = []
    for group, given in settings.items():
        for key, value in given.items() if isinstance(given, dict) else [(CHOICE, given)]:
            if value is None:
                continue
            if key != CHOICE:
                overrides.append(f"{group}.{key}={_spelt(value)}")
            elif re.fullmatch(r"[\w-]+", str(value), re.ASCII):
                overrides.append(f"{group}={value}")
            else:
                overrides.append(f"{group}={_spelt(value)}")
    return overrides


def layered(*layers: list[str]) -> list[str]:
    """One list in which later layers count. Choosing a group's file drops what earlier layers set in that group.

    A demand for approval stays, or a board's `use: ssh` would go live unasked.
    """
    groups = {name for name, section in vars(Config()).items() if is_dataclass(section)}
    merged: list[str] = []
    for layer in layers:
        pairs = (override.partition("=")[::2] for override in layer)
        chosen = {key for key, value in pairs if key in groups and not value.startswith("{")}
        kept = [text for text in merged if group_of(text) not in chosen or NEEDS_APPROVAL.fullmatch(text)]
        merged = kept + layer
    return merged


def group_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0].partition(".")[0]


def _spelt(value: object) -> str:
    """A YAML value in Hydra's grammar."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{escaped(str(name))}:{_spelt(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_spelt, value)) + "]"
    if value is None:
        return "null"
    return str(value) if isinstance(value, int | float) else quoted(str(value), interpolating=True)
