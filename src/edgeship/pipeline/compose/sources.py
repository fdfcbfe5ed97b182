"""Where config files are found: in the project's conf/ folder, and then among the packaged ones."""

import copy
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from hydra import initialize_config_dir
from hydra._internal.config_repository import ConfigRepository
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult
from hydra.plugins.search_path_plugin import SearchPathPlugin

import edgeship.conf
from edgeship.errors import UserError
from edgeship.pipeline.compose.schema import SCHEMA, known_keys, register_schemas

PACKAGED = Path(edgeship.conf.__file__).parent


class _PackagedConfigs(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append("edgeship", str(PACKAGED))


class _ReadingOnce(ConfigRepository):
    """For each config that it composes, Hydra would copy every schema that it knows and parse every file again."""

    def __init__(self, search_path: ConfigSearchPath) -> None:
        super().__init__(search_path)
        self._read: dict[tuple[str, ...], ConfigResult | None] = {}

    def __deepcopy__(self, memo: object) -> "_ReadingOnce":
        return copy.copy(self)  # a copy is only ever given another list of sources

    def load_config(self, config_path: str) -> ConfigResult | None:
        key = (config_path, *(source.full_path() for source in self.sources))
        if key not in self._read:
            self._read[key] = super().load_config(config_path)
        return copy.deepcopy(self._read[key])  # merging takes it apart


def hydra_for(project: Path) -> Any:
    """A Hydra that reads this project's files. It is not left as the global one, so several can be in use."""
    own = project / "conf"
    first = own if own.is_dir() and not is_foreign(own) else PACKAGED
    register_schemas()
    Plugins.instance().register(_PackagedConfigs)
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(str(first.absolute()), job_name="edgeship", version_base="1.3"):
            hydra: Any = GlobalHydra.instance().hydra
            hydra.config_loader.repository = _ReadingOnce(hydra.config_loader.get_search_path())
            return hydra
    finally:
        if outer is not None:
            GlobalHydra.instance().initialize(outer)


def is_foreign(conf: Path) -> bool:
    """Whether conf/ is another program's, as in many a training repository."""
    primary = conf / "config.yaml"
    if not primary.is_file() or SCHEMA.encode() in primary.read_bytes():
        return False
    with suppress(yaml.YAMLError, TypeError, AttributeError):
        content = yaml.safe_load(primary.read_bytes())
        groups = [next(iter(item)) for item in content.get("defaults", []) if isinstance(item, dict)]
        if {*content, *groups} - {*known_keys(), "defaults"}:
            return True
    raise UserError(
        f"{primary} does not list {SCHEMA} among its defaults",
        "Start from the UTF-8 file that `edgeship init` writes, or run edgeship in another folder.",
    )
