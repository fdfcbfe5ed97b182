"""One project's configs: a single one, the points of a grid, or a multirun."""

import copy
import re
from collections.abc import Callable, Sequence
from dataclasses import MISSING
from functools import partial, reduce
from operator import getitem
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from edgeship.errors import UserError
from edgeship.pipeline import project_code
from edgeship.pipeline.compose.errors import plain_errors
from edgeship.pipeline.compose.grammar import alternatives, as_typed, grid_points, parse_sweep
from edgeship.pipeline.compose.loader import (
    NAMES_PRIMARY,
    PRIMARY,
    UNCOMPOSED,
    MergingOnce,
    SweepLoader,
    name_overrides,
    primary,
    without_product,
)
from edgeship.pipeline.compose.schema import known_keys, settle_output, typed
from edgeship.pipeline.compose.sources import hydra_for
from edgeship.pipeline.config import Config
from edgeship.pipeline.layers import layered, saved_overrides
from edgeship.pipeline.overrides import for_hydra, quoted

# The model is one of these, as it may be among the results to be cleared.
SWEEP_WIDE = re.compile(r"(out|sweep|report|flow|product|model\.path|hydra\.(searchpath|job\.config_name|run\.dir))\b")
NO_FILES_OR_LOGGING = ["hydra/job_logging=none", "hydra/hydra_logging=none", "hydra.output_subdir=null"]
# Takes a way to get the point's config, its overrides and its number, and returns its merit: higher is better.
RunPoint = Callable[[Callable[[], Config], list[str], int], float]


class Composer:
    """Composes configs for one project. Files in its conf/ folder come before the packaged ones."""

    def __init__(self, project: Path) -> None:
        self.project = project
        self._hydra = hydra_for(project)
        self._merging = MergingOnce(self._hydra.config_loader)
        self._saved = saved_overrides(project)
        project_code.make_importable(project)  # a config may name the project's own stages and metrics

    def compose(self, overrides: list[str], declared: Sequence[str] = ()) -> Config:
        """conf/, then params.yaml, then what a product `declared` for this build, and then the overrides."""
        with plain_errors(overrides), self._merging.lent(self._layered(overrides, declared)) as composed:
            name_overrides(composed, for_hydra(overrides, known_keys()))
            return typed(composed, self.project)

    def as_yaml(self, overrides: list[str], part: str, package: str | None, *, resolve: bool) -> str:
        """What Hydra's --cfg prints: the `job`'s config, `hydra`'s own, or `all`."""
        with plain_errors(overrides):
            composed = self._merging.load(self._layered(overrides))
            name_overrides(composed, for_hydra(overrides, known_keys()))
            settle_output(composed)
            keys = [str(key) for key in composed if part == "all" or (key == "hydra") == (part == "hydra")]
            if package is None:
                return "".join(_yaml(composed, key, resolve) for key in keys)
            return _yaml(composed, package, resolve)

    def show_info(self, overrides: list[str], topic: str) -> None:
        """Print what Hydra's --info does."""
        with plain_errors(overrides):
            every = self._layered(overrides)
            hydra = copy.copy(self._hydra)
            hydra.config_loader = self._merging.loader_for(every)
            hydra.show_info(topic, primary(every), without_product(every))

    def choices(self) -> dict[str, list[str]]:
        """The files of each group."""
        loader = self._merging.loader
        groups = sorted(set(loader.list_groups("")) - {"hydra", "__pycache__"})
        return {
            group: [one for one in loader.get_group_options(group) if not one.endswith("schema")] for group in groups
        }

    def _layered(self, overrides: list[str], declared: Sequence[str] = ()) -> list[str]:
        return for_hydra(layered(self._saved, list(declared), overrides), known_keys())

    def grid(self, overrides: list[str]) -> list[list[str]]:
        """The overrides of each point of a grid."""
        with plain_errors(overrides):
            return grid_points(overrides)

    def shared(self, overrides: list[str]) -> Config:
        """The settings of a sweep as a whole. No point's own are among them, as they may be wrong."""
        with plain_errors(overrides):
            sweep_wide = [one for one in parse_sweep(overrides) if _is_sweep_wide(one)]
            listed = [one for one in sweep_wide if not one.is_sweep_override() or one.is_choice_sweep()]
            return self.compose([alternatives(override)[0] for override in listed])

    def multirun(self, overrides: list[str], run_point: RunPoint, scratch: Path) -> None:
        """Hydra's multirun, with whichever launcher and sweeper the overrides choose."""
        # Hydra's documented way, @hydra.main, merges every file twice for each point, which makes a cached sweep
        # several times slower (docs/api.md). So this calls the object behind GlobalHydra, with a loader of ours.
        hydra = copy.copy(self._hydra)
        hydra.config_loader = SweepLoader(self._merging, self._layered([]))
        ours = [*NO_FILES_OR_LOGGING, f"hydra.sweep.dir={quoted(str(scratch))}"]
        with plain_errors(overrides):
            theirs = for_hydra(overrides, known_keys(), sweep=True)
            hydra.multirun(PRIMARY, partial(_job, self.project, run_point), ours + theirs)


def _is_sweep_wide(override: Override) -> bool:
    is_helper = override.is_add() and not {".", "/"} & set(override.key_or_group)  # `out` may refer to one
    return is_helper or SWEEP_WIDE.match(override.key_or_group) is not None


def _yaml(composed: DictConfig, key: str, resolve: bool) -> str:
    value = OmegaConf.select(composed, key, default=MISSING)
    if value is MISSING:
        raise UserError(f"The config has no '{key}'", "`edgeship run --cfg job` prints every key.")
    if OmegaConf.is_config(value):
        value = OmegaConf.to_container(value, resolve=resolve)
    elif not resolve:  # selecting a single value resolves it
        value = reduce(getitem, key.split("."), cast(Any, OmegaConf.to_container(composed)))
    return OmegaConf.to_yaml({key: value})


def _job(project: Path, run_point: RunPoint, composed: DictConfig) -> float:
    project_code.make_importable(project)  # a launcher may have started another process
    state = HydraConfig.get()
    sources = [text for text in state.overrides.hydra if text.startswith(("hydra.searchpath=", f"{NAMES_PRIMARY}="))]
    overrides = [*sources, *as_typed(state.overrides.task)]

    def config() -> Config:
        if state.job.name == UNCOMPOSED:
            return Composer(project).compose(overrides)  # raises the reason
        with plain_errors(overrides):
            return typed(composed, project)

    merit = run_point(config, overrides, int(state.job.num))
    minimises = "minimize" in str(state.sweeper.get("direction"))  # as Optuna does by default
    return -merit if minimises else merit
