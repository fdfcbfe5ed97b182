"""Overrides as people type them, and as a Prefect deployment may be sent them."""

import difflib
import os
import re
from collections.abc import Callable, Collection
from dataclasses import MISSING, Field
from typing import Any

from edgeship.errors import UserError
from edgeship.pipeline.config import Config, marked

GROUP_CHOICE = re.compile(r"\w+=[\w-]+")


def for_hydra(overrides: list[str], settings: dict[str, Field[Any]], *, sweep: bool = False) -> list[str]:
    spelt = []
    for override in overrides:
        key, equals, value = override.partition("=")
        setting = settings.get(".".join(key.lstrip("+").split(".")[:2]))
        if setting and equals and setting.metadata.get("path") and _is_literal(value):
            # Hydra's grammar has no room for brackets or accents, and reads `2024` as a number, unless they are quoted.
            paths = re.split(r",(?![^{]*\})", value) if sweep and not os.path.lexists(value) else [value]
            override = f"{key}={','.join(quoted(path, interpolating=_interpolates(path)) for path in paths)}"
        elif setting and equals and not key.startswith("+") and _adds_names(key, value, setting):
            override = f"++{override}"
        spelt.append(override)
    return spelt


def _is_literal(value: str) -> bool:
    return os.path.lexists(value) or not (value in ("", "null") or re.match(r"['\"]|(choice|glob)\(", value))


def _interpolates(path: str) -> bool:
    return not os.path.lexists(path) and re.search(r"\$\{\w.*\}", path) is not None


def _adds_names(key: str, value: str, setting: Field[Any]) -> bool:
    """Hydra wants a `+` before each new name in a mapping, though the names there are the user's own."""
    has_names = key.count(".") > 1 or value.startswith("{")
    return setting.default_factory is dict or (has_names and setting.type in (Any, "Any"))


def quoted(text: str, *, interpolating: bool = False) -> str:
    if not interpolating:
        text = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)  # OmegaConf's interpolation
    return "'" + re.sub(r"(\\*)('|\Z)", lambda match: match[1] * 2 + match[2].replace("'", "\\'"), text) + "'"


def misspelt(key: str, known: Collection[str]) -> UserError:
    if key in known and key.startswith("target."):
        return UserError(f"The chosen target has no setting '{key}'", "Set target= to one that has, or leave it out.")
    close = difflib.get_close_matches(key, sorted(set(known) - {key}), n=1)
    remedy = f"Did you mean '{close[0]}'?" if close else "`edgeship config` prints every key."
    return UserError(f"There is no setting '{key}'", remedy)


def refuse_indirection(overrides: list[str]) -> None:
    """Asked before composing: these reach code, the environment or files outside conf/ while Hydra composes."""
    for override in overrides:
        key, _, value = override.partition("=")
        plain_key = re.fullmatch(r"[+~]{0,2}\w+(\.[\w./:-]+)?", key) and key.lstrip("+~").split(".")[0] != "hydra"
        other_file = "." not in key and key != "out" and re.search(r"[/\\]|\.\.", value)
        if not plain_key or other_file or "$" in value:
            raise _refused(override)


def compose_without_code(overrides: list[str], compose: Callable[[list[str]], Config]) -> Config:
    """Whoever may start a deployment may choose among the project's files, but may not name code or a command."""
    refuse_indirection(overrides)
    config = compose(overrides)
    groups = {name for name in vars(config) if name not in ("out", "board")}
    chosen = [text for text in overrides if GROUP_CHOICE.fullmatch(text) and text.partition("=")[0] in groups]
    trusted = {key: getattr(section, name) for key, section, name in marked(compose(chosen), "code")}
    for key, section, name in marked(config, "code"):
        if getattr(section, name) != trusted.get(key, MISSING):
            raise _refused(key)
    return config


def _refused(what: str) -> UserError:
    return UserError(
        f"{what} could name code or a command to run, so it is not accepted from a deployment's parameters",
        "Set it in the project's conf/ folder.",
    )
