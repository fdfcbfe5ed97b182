"""From conf/ and overrides to a typed config. The one module that imports Hydra."""

import copy
import importlib
import pkgutil
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import Field, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

import edgeship.conf
import edgeship.targets
from edgeship.errors import UserError, missing_extra
from edgeship.pipeline.config import Config, marked
from edgeship.pipeline.overrides import for_hydra, misspelt, quoted

PACKAGED = Path(edgeship.conf.__file__).parent
SCHEMA = "edgeship_schema"
UNCOMPOSED = "uncomposed"
SWEEP_WIDE = re.compile(r"(out|sweep|flow|model\.path)\b")  # the model may be among the results to be cleared
Point = Callable[[Callable[[], Config], list[str], int], float]  # config, overrides, number: merit, higher is better


class _Loader(ConfigLoaderImpl):
    """Hydra reads and merges every file twice for each point of a sweep, which takes longer than a cached point."""

    def __init__(self, search_path: ConfigSearchPath) -> None:
        super().__init__(search_path)
        self.merged: dict[tuple[str, ...], DictConfig] = {}  # by choice of files
        self.sweeping = False

    def load_configuration(
        self, config_name: str | None, overrides: list[str], run_mode: RunMode, *_: Any, **__: Any
    ) -> DictConfig:
        """Hydra would give up a sweep for one point that does not compose, or for a key that only its targets have."""
        try:
            return self._load(config_name, overrides, run_mode)
        except (HydraException, OmegaConfBaseException):
            if not self.sweeping:
                raise
        hydras = [text for text in overrides if _parse(text).is_hydra_override()]
        bare = self._load(config_name, hydras, run_mode)
        bare.hydra.overrides.task = [text for text in overrides if text not in hydras]
        bare.hydra.job.name = UNCOMPOSED
        return bare

    def _load(self, config_name: str | None, overrides: list[str], run_mode: RunMode) -> DictConfig:
        if run_mode is RunMode.MULTIRUN:
            return super().load_configuration(config_name, overrides, run_mode)
        parsed = [_parse(override) for override in overrides]
        self.validate_sweep_overrides_legal(parsed, run_mode, from_shell=True)
        choices = tuple(text for text, override in zip(overrides, parsed) if self._chooses(override))
        if choices not in self.merged:
            self.merged[choices] = super().load_configuration(config_name, list(choices), run_mode)
        composed = copy.deepcopy(self.merged[choices])
        self._apply_overrides_to_config([override for override in parsed if not self._chooses(override)], composed)
        composed.hydra.overrides.task = [text for text, one in zip(overrides, parsed) if not one.is_hydra_override()]
        return composed

    def _chooses(self, override: Override) -> bool:
        key = override.key_or_group
        named = not isinstance(override.value(), dict | list)
        is_group = "." not in key and named and self.repository.group_exists(key)
        return override.is_hydra_override() or is_group


class Composer:
    """Composes configs for one project. Files in its conf/ folder come before the packaged ones."""

    def __init__(self, project: Path) -> None:
        self.project = project
        own = project / "conf"
        _register_schemas()
        search_path = create_config_search_path(str(own) if own.is_dir() and not is_foreign(own) else None)
        search_path.prepend("edgeship", str(PACKAGED), anchor=SearchPathQuery(provider="schema"))
        version.setbase("1.3")
        GlobalHydra.instance().clear()
        self.loader = _Loader(search_path)
        self.hydra = Hydra("edgeship", self.loader)
        GlobalHydra.instance().initialize(self.hydra)
        if str(project) not in sys.path:
            sys.path.append(str(project))  # for the project's own stages and metrics

    def compose(self, overrides: list[str]) -> Config:
        with _plain_errors(overrides):
            composed = self.hydra.compose_config("config", for_hydra(overrides, _keys()), RunMode.RUN)
            return _typed(composed, self.project)

    def grid(self, overrides: list[str]) -> list[list[str]]:
        """The overrides of each point, as Hydra's own sweeper lists them."""
        with _plain_errors(overrides):
            return list(map(_as_typed, BasicSweeper.split_arguments(_parsed(overrides), None)[0]))

    def shared(self, overrides: list[str]) -> Config:
        """The settings of a sweep as a whole. No point's own are among them, as they may be wrong."""
        with _plain_errors(overrides):
            whole = [one for one in _parsed(overrides) if SWEEP_WIDE.match(one.key_or_group)]
            listed = [one for one in whole if not one.is_sweep_override() or one.is_choice_sweep()]
            return self.compose([BasicSweeper.split_arguments([override], None)[0][0][0] for override in listed])

    def multirun(self, overrides: list[str], point: Point, scratch: Path) -> None:
        """Hydra's multirun, with whichever launcher and sweeper the overrides choose."""
        project = self.project

        def job(composed: DictConfig) -> float:
            state = HydraConfig.get()
            sys.path += {str(project)} - set(sys.path)  # a launcher may have started another process
            own = _as_typed(state.overrides.task)

            def config() -> Config:
                if state.job.name == UNCOMPOSED:
                    return Composer(project).compose(own)  # says why
                with _plain_errors(own):
                    return _typed(composed, project)

            merit = point(config, own, int(state.job.num))
            return -merit if "minimize" in str(state.sweeper.get("direction")) else merit  # Optuna's default

        quiet = ["hydra/job_logging=none", "hydra/hydra_logging=none", "hydra.output_subdir=null"]
        ours = [*quiet, f"hydra.sweep.dir={quoted(str(scratch))}"]
        self.loader.sweeping = True
        with _plain_errors(overrides):
            self.hydra.multirun("config", job, ours + for_hydra(overrides, _keys(), sweep=True))


def is_foreign(conf: Path) -> bool:
    """Whether conf/ is another program's, as in many a training repository."""
    primary = conf / "config.yaml"
    if not primary.is_file() or SCHEMA.encode() in primary.read_bytes():
        return False
    with suppress(yaml.YAMLError, TypeError, AttributeError):
        content = yaml.safe_load(primary.read_bytes())
        groups = [next(iter(item)) for item in content.get("defaults", []) if isinstance(item, dict)]
        if {*content, *groups} - {*_keys(), "defaults"}:
            return True
    raise UserError(
        f"{primary} does not list {SCHEMA} among its defaults",
        "Start from the UTF-8 file that `edgeship init` writes, or run edgeship in another folder.",
    )


def _parsed(overrides: list[str]) -> list[Override]:
    return list(map(_parse, for_hydra(overrides, _keys(), sweep=True)))


def _as_typed(overrides: Iterable[str]) -> list[str]:
    """Without the quotes that only Hydra needed, for the commands that we show."""
    plain = {text: f"{text.partition('=')[0]}={_parse(text).value()}" for text in overrides}
    return [bare if for_hydra([bare], _keys()) == [text] else text for text, bare in plain.items()]


@cache
def _parse(override: str) -> Override:
    return OverridesParser.create().parse_overrides([override])[0]


def _typed(composed: DictConfig, project: Path) -> Config:
    sections: dict[str, Any] = {}
    for name in map(str, composed):
        if name != "hydra":
            sections[name] = _section(name, composed[name])
    config = Config(**sections)
    for _, section, name in marked(config, "path"):
        if (path := getattr(section, name)) is not None:
            setattr(section, name, str(project / Path(path).expanduser()))
    return config


def _section(name: str, section: Any) -> Any:
    """`+key=value` gets past Hydra's own check of the keys."""
    kind = OmegaConf.get_type(section) if isinstance(section, DictConfig) else None
    if name not in _keys():
        raise misspelt(name, _keys())
    if not (kind and is_dataclass(kind)):
        return section
    if unknown := set(map(str, section)) - {setting.name for setting in fields(kind)}:
        raise misspelt(f"{name}.{min(unknown)}", _keys())
    return OmegaConf.to_object(section)


@cache
def _targets() -> dict[str, type]:
    folders = [module.name for module in pkgutil.iter_modules(edgeship.targets.__path__) if module.ispkg]
    return {name: importlib.import_module(f"edgeship.targets.{name}.target").TARGET for name in folders}


@cache
def _register_schemas() -> None:
    schemas = ConfigStore.instance()
    schemas.store(SCHEMA, Config)
    for folder, target in _targets().items():
        schemas.store(f"{folder}_schema", target, "target")


@cache
def _keys() -> dict[str, Field[Any]]:
    """Every key of any config."""
    sections = [*vars(Config()).items(), *(("target", target) for target in _targets().values())]
    settings = [(f"{group}.", setting) for group, kind in sections if is_dataclass(kind) for setting in fields(kind)]
    return {prefix + setting.name: setting for prefix, setting in [*settings, *(("", one) for one in fields(Config))]}


@contextmanager
def _plain_errors(overrides: list[str]) -> Iterator[None]:
    """Hydra's messages advise adding an unknown key with `+`, which a typed config refuses as well."""
    try:
        yield
    except MissingConfigException as error:
        if error.missing_cfg_file in ("hydra/launcher/joblib", "hydra/sweeper/optuna"):
            raise missing_extra(error.missing_cfg_file, "sweep") from error
        choices = [name for name in error.options or () if not name.endswith("schema")]
        remedy = f"Choose from: {', '.join(choices)}." if choices else "Check its name and the defaults in conf/."
        raise UserError(f"There is no config '{error.missing_cfg_file}'", remedy) from error
    except OverrideParseException as error:
        remedy = "Write key=value, a list as key=[a,b], and text with odd characters as \"key='text'\"."
        raise UserError(f"Cannot read the setting {error.override}", remedy) from error
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        cause = f"A file in conf/ is not valid YAML: {' '.join(str(error).split())}"
        raise UserError(cause, "Mend it there, and save it as UTF-8.") from error
    except (HydraException, OmegaConfBaseException) as error:
        raise _config_error(error, overrides) from error


def _config_error(error: BaseException, overrides: list[str]) -> UserError:
    root = error
    while not isinstance(root, OmegaConfBaseException) and (earlier := root.__cause__ or root.__context__):
        root = earlier
    message, key = str(root).splitlines()[0], getattr(root, "full_key", None)
    if key and re.match("Key '.*' (is )?not in", message):
        return misspelt(str(key), _keys())
    if "Ambiguous value" in str(error):
        cause = f"Several values are given in {next((text for text in overrides if ',' in text), 'a setting')}"
        return UserError(cause, "Add -m to sweep over them, or write a list as key=[a,b].")
    where = str(error).splitlines()[0]
    cause = f"{key}: {message}" if key else where if where == message else f"{where}: {message}"
    return UserError(cause, "`edgeship config` prints every key with its value.")
