"""Composing many configs that choose the same files, as the points of a sweep do."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.types import Override
from hydra.errors import ConfigCompositionException, HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from edgeship.pipeline.compose.grammar import parse
from edgeship.pipeline.layers import layered

PRIMARY = "config"
NAMES_PRIMARY = "hydra.job.config_name"  # what --config-name stands for
PRODUCT = "product"  # its files hold many configs, so they are no group of Hydra's
UNCOMPOSED = "uncomposed"  # the job name of a sweep's point whose overrides do not compose
Merged = tuple[DictConfig, dict[str, Any]]  # a config, and its single values by their dotted keys


class MergingOnce:
    """Merges the files once for each choice of them, and sets a config's own values on the result."""

    def __init__(self, loader: ConfigLoader) -> None:
        self.loader = loader
        self.groups = set(loader.list_groups("")) - {PRODUCT}
        self.merged: dict[tuple[str, ...], Merged] = {}  # by choice of files

    def load(self, overrides: list[str]) -> DictConfig:
        values = self._values(overrides)
        if not all(map(_only_sets, values)):
            return self.from_files(overrides)
        return _with_values(copy.deepcopy(self._merged(overrides)[0]), values, overrides)

    @contextmanager
    def lent(self, overrides: list[str]) -> Iterator[DictConfig]:
        """The same config for the length of a block. If it sets only single values, it is not copied but put back."""
        values = self._values(overrides)
        if all(_only_sets(override) and not isinstance(override.value(), dict) for override in values):
            merged, originals = self._merged(overrides)
            touched = {"out", *(override.key_or_group for override in values)}
            if touched <= originals.keys():
                try:
                    yield _with_values(merged, values, overrides)
                finally:
                    for key in touched:
                        OmegaConf.update(merged, key, originals[key], merge=False)
                return
        yield self.load(overrides)

    def from_files(self, overrides: list[str], run_mode: RunMode = RunMode.RUN) -> DictConfig:
        load = partial(self.loader_for(overrides).load_configuration, primary(overrides), run_mode=run_mode)
        hydras = without_product(overrides)
        try:
            composed = load(hydras)
        except ConfigCompositionException as error:
            if "Could not override 'task'" not in str(error):
                raise
            # A project's own config.yaml may be older than the group, and so not list it.
            choices = [text for text in hydras if text.startswith("task=")]
            composed = load([*(text for text in hydras if text not in choices), f"+{choices[-1]}"])
        for override in map(parse, overrides):
            if override.key_or_group == PRODUCT:
                composed[PRODUCT] = override.value()
        return composed

    def loader_for(self, overrides: list[str]) -> ConfigLoader:
        """Hydra looks for the primary file before it reads hydra.searchpath, so that needs a loader of its own."""
        named = [one.value() for one in map(parse, overrides) if one.key_or_group == "hydra.searchpath"]
        if primary(overrides) == PRIMARY or not named or not isinstance(named[0], list):
            return self.loader
        search_path = copy.deepcopy(self.loader.get_search_path())
        for folder in named[0]:
            search_path.prepend("command-line", str(folder), SearchPathQuery(provider="schema"))
        return cast(ConfigLoader, cast(Any, type(self.loader))(search_path))

    def _values(self, overrides: list[str]) -> list[Override]:
        values = [parse(text) for text in overrides if not self._chooses_files(parse(text))]
        for override in values:
            if override.key_or_group in self.groups and isinstance(override.value(), list):
                raise ConfigCompositionException(f"{override.key_or_group} takes the name of one file, not a list")
        return values

    def _merged(self, overrides: list[str]) -> Merged:
        choices = tuple(text for text in overrides if self._chooses_files(parse(text)))
        if choices not in self.merged:
            composed = self.from_files(list(choices))
            self.merged[choices] = (
                composed,
                dict(_single_values(cast(dict[str, Any], OmegaConf.to_container(composed)))),
            )
        return self.merged[choices]

    def _chooses_files(self, override: Override) -> bool:
        names_a_file = override.key_or_group in self.groups and not isinstance(override.value(), dict | list)
        return names_a_file or override.is_hydra_override()


def _with_values(composed: DictConfig, values: list[Override], overrides: list[str]) -> DictConfig:
    for override in values:
        key, value = override.key_or_group, override.value()
        try:
            # A mapping adds to a mapping, and replaces anything else, as when shapes by name follow a bare one.
            adds = isinstance(value, dict) and isinstance(_current(composed, key), DictConfig)
            OmegaConf.update(composed, key, value, merge=adds, force_add=override.is_force_add())
        except OmegaConfBaseException as error:
            raise ConfigCompositionException(f"Cannot set {override.input_line}") from error
    composed.hydra.overrides.task = [text for text in overrides if not parse(text).is_hydra_override()]
    return composed


def name_overrides(composed: DictConfig, typed: list[str]) -> None:
    """Hydra names only the overrides that it was given, which are the choices of files, with those of params.yaml."""
    job = composed.hydra.job
    style = job.config.override_dirname
    own = [one for one in map(parse, typed) if not one.is_hydra_override() and "${" not in str(one.input_line)]
    named = sorted(str(one.input_line) for one in own if one.key_or_group not in style.exclude_keys)
    job.override_dirname = style.item_sep.join(named).replace("=", style.kv_sep)


def _single_values(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        if isinstance(value, dict):
            yield from _single_values(value, f"{prefix}{name}.")
        elif "." not in str(name):
            yield f"{prefix}{name}", value


def _current(composed: DictConfig, key: str) -> object:
    return OmegaConf.select(composed, key, throw_on_resolution_failure=False)


def primary(overrides: list[str]) -> str:
    named = [str(one.value()) for one in map(parse, overrides) if one.key_or_group == NAMES_PRIMARY]
    return named[-1] if named else PRIMARY


def without_product(overrides: list[str]) -> list[str]:
    return [text for text in overrides if parse(text).key_or_group != PRODUCT]


def _only_sets(override: Override) -> bool:
    return not (override.is_add() or override.is_delete() or override.is_sweep_override() or override.package)


class SweepLoader:
    """The part of a ConfigLoader that sweepers and launchers call.

    Hydra would give up a sweep for one point that does not compose, or for a key that only some of its targets have.
    Such a point gets a config that holds only Hydra's own settings, and fails alone when it runs.
    """

    def __init__(self, merging: MergingOnce, saved: list[str]) -> None:
        self.merging = merging
        self.saved = saved  # the project's own settings, which every point starts from
        self._validated: dict[tuple[str, ...], DictConfig] = {}

    def __getstate__(self) -> dict[str, object]:
        """A launcher sends the loader with each job, which needs no other job's config."""
        return vars(self) | {"_validated": {}}

    def load_configuration(self, config_name: str, overrides: list[str], run_mode: RunMode, **_: Any) -> DictConfig:
        try:
            return self._load(self.saved, overrides, run_mode)
        except (HydraException, OmegaConfBaseException):
            hydras_own = [text for text in overrides if parse(text).is_hydra_override()]
        bare = self._load([], hydras_own, run_mode)
        bare.hydra.overrides.task = [text for text in overrides if text not in hydras_own]
        bare.hydra.job.name = UNCOMPOSED
        return bare

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        """A sweeper asks for each point only to validate it, and its launcher then asks again."""
        point = self._validated.pop(key := tuple(sweep_overrides), None)
        if point is not None and OmegaConf.is_missing(point.hydra.job, "num"):  # no launcher has had it
            return point
        hydras_own = cast(list[str], OmegaConf.to_container(master_config.hydra.overrides.hydra))  # not interpolated
        point = self._validated[key] = self.load_configuration(PRIMARY, [*hydras_own, *sweep_overrides], RunMode.RUN)
        OmegaConf.copy_cache(master_config, point)  # so that ${now:...} is the same for every point
        return point

    def get_group_options(self, *arguments: Any, **options: Any) -> list[str]:
        return self.merging.loader.get_group_options(*arguments, **options)

    def _load(self, saved: list[str], overrides: list[str], run_mode: RunMode) -> DictConfig:
        if run_mode is RunMode.MULTIRUN:
            return self.merging.from_files(overrides, run_mode)
        point = self.merging.load(layered(saved, overrides))
        point.hydra.overrides.task = [text for text in overrides if not parse(text).is_hydra_override()]
        name_overrides(point, overrides)
        return point
