"""Overrides as people type them, and as a Prefect deployment may be sent them."""

import difflib
import os
import re
from collections.abc import Callable, Collection

from edgeship.errors import UserError
from edgeship.pipeline.config import Config, marked

GROUP_CHOICE = re.compile(r"\w+=[\w-]+")


def quote_paths(overrides: list[str], path_keys: Collection[str], *, sweep: bool = False) -> list[str]:
    """Hydra's grammar has no room for brackets or accents, and reads `2024` as a number, unless they are quoted."""
    quoted = []
    for override in overrides:
        key, _, value = override.partition("=")
        exists = os.path.lexists(value)
        literal = exists or not (value in ("", "null") or re.match(r"['\"]|\$\{\w|(choice|glob)\(", value))
        if key.lstrip("+") in path_keys and literal:
            paths = value.split(",") if sweep and not exists else [value]
            override = f"{key}={','.join(map(_quoted, paths))}"
        quoted.append(override)
    return quoted


def _quoted(text: str) -> str:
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
    groups = {name for name in vars(config) if name != "out"}
    chosen = [text for text in overrides if GROUP_CHOICE.fullmatch(text) and text.partition("=")[0] in groups]
    trusted = {key: getattr(section, name) for key, section, name in marked(compose(chosen), "code")}
    for key, section, name in marked(config, "code"):
        if getattr(section, name) != trusted[key]:
            raise _refused(key)
    return config


def _refused(what: str) -> UserError:
    return UserError(
        f"{what} could name code or a command to run, so it is not accepted from a deployment's parameters",
        "Set it in the project's conf/ folder.",
    )
