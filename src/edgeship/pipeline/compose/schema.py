"""The keys that a config may have, and turning what Hydra composed into a typed config."""

import difflib
from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, cast

from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from edgeship.errors import UserError
from edgeship.frontends.settings import ModelSettings
from edgeship.pipeline.config import Config, marked
from edgeship.pipeline.overrides import misspelt
from edgeship.targets import registry

SCHEMA = "edgeship_schema"
HYDRAS_RUN_DIR = "outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}"  # its default, which `out` replaces


@cache
def register_schemas() -> dict[str, UserError]:
    """Tell Hydra the config's types. A plug-in's target needs no file in conf/, so its class is the choice itself.

    Returns the `target=` choices that could not be registered, each with the error to raise if it is chosen.
    """
    schemas = ConfigStore.instance()
    schemas.store(SCHEMA, Config)
    targets = registry.installed()
    for folder, target in targets.built_in.items():
        schemas.store(f"{folder}_schema", target, "target")
    unusable = dict(targets.unusable)
    for choice, target in targets.plug_ins.items():
        try:
            settings = OmegaConf.structured(target)
        except OmegaConfBaseException as error:
            reason = str(error).partition("\n")[0]
            cause = f"target={choice} has a field that cannot be a config key: {reason}"
            unusable[choice] = UserError(cause, "Give its fields types such as str, int, float, bool, list and dict.")
            continue
        settings.name = choice
        schemas.store(choice, settings, "target")
    return unusable


@cache
def known_keys() -> dict[str, Field[Any]]:
    """Every dotted key that a config can have, whichever target is chosen."""
    keys: dict[str, Field[Any]] = {}
    targets = [("target", target) for target in registry.installed().classes()]
    for group, section in [*vars(Config()).items(), *targets]:
        if is_dataclass(section):
            keys |= {f"{group}.{setting.name}": setting for setting in fields(section)}
    return keys | {setting.name: setting for setting in fields(Config)}


def typed(composed: DictConfig, project: Path) -> Config:
    """The config as dataclasses, with its paths made absolute."""
    if OmegaConf.get_type(composed.get("model")) is not ModelSettings:
        raise UserError("The chosen config is not built on edgeship's", "Begin it with `defaults: [config, _self_]`.")
    settle_output(composed)
    names = [name for name in map(str, composed) if name != "hydra" and not _is_helper(name)]
    sections = {name: _section(name, composed[name]) for name in names}
    config = Config(**sections)
    for _, section, name in marked(config, "path"):
        if (path := getattr(section, name)) is not None:
            setattr(section, name, str(project / Path(path).expanduser()))
    return config


def settle_output(composed: DictConfig) -> None:
    """Make ${hydra:...} work, and Hydra's output folder and `out` one and the same."""
    OmegaConf.register_new_resolver("hydra", _hydra_setting, replace=True)
    if "hydra" not in composed:  # a sweep's point
        return
    out, run_dir = _unresolved(composed, "out"), _unresolved(composed.hydra.run, "dir")
    if out == Config.out and run_dir != HYDRAS_RUN_DIR:
        composed.out = out = "${hydra:run.dir}"
    composed.hydra.runtime.output_dir = "${hydra.run.dir}" if "${hydra" in out else "${out}"


def _unresolved(section: DictConfig, key: str) -> str:
    return str(section.items_ex(resolve=False, keys=[key])[0][1])


def _hydra_setting(path: str, *, _root_: DictConfig) -> object:
    hydra = _root_.hydra if "hydra" in _root_ else HydraConfig.get()
    if (value := OmegaConf.select(cast(DictConfig, hydra), path, throw_on_missing=True, default=MISSING)) is MISSING:
        raise KeyError(f"Hydra has no setting {path}")
    return value


def _is_helper(name: str) -> bool:
    """A key that was added with `+` for others to refer to. One that is nearly a group's name is a slip."""
    return name not in known_keys() and not difflib.get_close_matches(name, vars(Config()), cutoff=0.85)


def _section(name: str, section: Any) -> Any:
    """The keys are checked again here, since `+key=value` gets past Hydra's own check."""
    kind = OmegaConf.get_type(section) if isinstance(section, DictConfig) else None
    if name not in known_keys():
        raise misspelt(name, known_keys())
    if not (kind and is_dataclass(kind)):
        return section
    if unknown := set(map(str, section)) - {setting.name for setting in fields(kind)}:
        raise misspelt(f"{name}.{min(unknown)}", known_keys())
    return OmegaConf.to_object(section)
