"""dvc.yaml: the stages that run edgeship, with the user's files as their dependencies."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeship.errors import UserError
from edgeship.pipeline.config import Config, marked
from edgeship.pipeline.dvc import git_root_of
from edgeship.pipeline.layers import PARAMS, read_yaml
from edgeship.pipeline.project_files import write_yaml
from edgeship.pipeline.stage import Stage

FILE = "dvc.yaml"
EXPORTS = "data/out"
KEYS = "data/edgeship/keys"
SETTINGS = "data/edgeship/settings.json"
METRICS = "data/metrics.json"
LATENCY = "data/edgeship/latency.json"
LAYERS = "data/layers.json"
OLD_KEYS = "data/keys.json"  # what an earlier dvc.yaml had for KEYS
WRITTEN = (EXPORTS, KEYS, SETTINGS, METRICS, LATENCY, LAYERS, OLD_KEYS)  # by `dvc repro`
BUILD = "build"  # a product's one stage, within which its builds run side by side
PLOT = "Error by layer"
HEADER = "`edgeship init` keeps the stages that run edgeship in step with the config, and keeps what you add.\n"


@dataclass(frozen=True)
class DvcGraph:
    """What dvc.yaml must hold for a config."""

    earlier: dict[str, list[str]]  # for each cached stage, those whose results it reads
    reads: dict[str, list[str]]  # for each of them, the user's files and folders
    files: list[str]  # all of those, and the ones that do not exist yet


def graph_of(builds: Sequence[tuple[Config, list[Stage]]], project: Path, *, product: bool) -> DvcGraph:
    """Ask each stage which files it reads. One that cannot tell, as its file is yet to be made, leaves the settings."""
    earlier: dict[str, list[str]] = {}
    reads: dict[str, set[Path]] = defaultdict(set)
    unread: set[Path] = set()
    for config, stages in builds:
        named = _named_inputs(config)
        unread |= {path for path in named if path.is_file()}  # a list of frames is in no key, but for what it says
        for stage in stages:
            name = BUILD if product else stage.name
            earlier[name] = [] if product else list(dict.fromkeys(one.partition("/")[0] for one in stage.inputs))
            try:
                if config.model.path is not None:  # the demo's files are not the project's
                    reads[name] |= _covering(stage.needs(config).sources.values(), named, config, project)
            except (UserError, OSError):
                unread |= {path for path in named if not path.exists() and not glob.has_magic(str(path))}
    every = unread.union(*reads.values())
    return DvcGraph(earlier, {name: _spelt(reads[name], project) for name in earlier}, _spelt(every, project))


def misfit(graph: DvcGraph, project: Path) -> str | None:
    """Why the project's dvc.yaml is not this graph, if it is not."""
    stages = _ours(read_yaml(project / FILE)) if (project / FILE).exists() else {}
    if missing := [name for name in ("configure", *graph.earlier, "deploy") if name not in stages]:
        return f"it has no stage '{missing[0]}'"
    if extra := stages.keys() - {"configure", *graph.earlier, "deploy"}:
        return f"the config has no stage '{min(extra)}'"
    if KEYS not in map(_name, stages["configure"].get("outs") or []):
        return "an earlier edgeship wrote it, and the model and frames are not among its deps"
    present = [Path(_name(dep)) for dep in stages["configure"].get("deps") or []]
    for file in graph.files:
        if not any(Path(file).is_relative_to(dep) for dep in present):
            return f"{file} is not among its deps"
    return None


def write(graph: DvcGraph, project: Path) -> None:
    """Bring our stages up to date. Other stages, comments, and what the user added to ours all stay."""
    path = project / FILE
    document = read_yaml(path, to_edit=True) if path.exists() else {}
    existing, wanted = _ours(document), _stages(graph)
    if not document.get("stages"):
        document["stages"] = {}
    stages = document["stages"]
    if taken := (stages.keys() & wanted.keys()) - existing.keys():
        cause = f"{path} has a stage of yours called '{min(taken)}', and edgeship needs that name"
        raise UserError(cause, "Rename yours, or use a folder of its own: edgeship init deploy.")
    gone = existing.keys() - wanted.keys()
    outdated = {*WRITTEN, "overrides", *(existing.get("configure", {}).get("meta") or {}).get("edgeship", [])}
    if edited := [name for name in sorted(gone) if _is_edited(name, existing[name], outdated)]:
        cause = f"The config no longer has the stage '{edited[0]}', which you have edited in {path}"
        raise UserError(cause, "Keep what you need of it elsewhere, delete the stage, and run this again.")
    for name in gone:
        del stages[name]
        outdated |= {f"{EXPORTS}/{name}", f"{EXPORTS}/{name}/entry.json"}
    for name, stage in wanted.items():
        _update(stages.setdefault(name, {}), stage, outdated)
    plot = {"x": "layer", "y": {LAYERS: ["alone_db", "accumulated_db"]}, "y_label": "SQNR, dB"}
    plots = [one for one in document.get("plots") or [] if _name(one) == PLOT] or [{PLOT: plot}]
    _update(document, {"params": [SETTINGS], "plots": plots if "evaluate" in wanted else []}, {PLOT}, lists=("plots",))
    write_yaml(path, document, HEADER)
    if existing:
        (project / OLD_KEYS).unlink(missing_ok=True)


def _stages(graph: DvcGraph) -> dict[str, dict[str, Any]]:
    # `configure` always runs, as DVC cannot see a new edgeship, library or vendor's tool. It writes each stage's key.
    stages: dict[str, dict[str, Any]] = {}
    stages["configure"] = {
        "cmd": "edgeship configure",
        "always_changed": True,
        "deps": ["conf", *graph.files],
        "params": [{PARAMS: None}],
        "outs": [_in_git(KEYS), _in_git(SETTINGS)],
        "meta": {"edgeship": graph.files},  # tells these deps from the user's, the next time
    }
    for name, earlier in graph.earlier.items():
        stages[name] = {
            "cmd": f"edgeship stage {name}",
            "deps": [f"{KEYS}/{name}", *graph.reads[name], *(f"{EXPORTS}/{one}" for one in earlier)],
            "outs": [f"{EXPORTS}/{name}"],
        }
    if "evaluate" in stages:
        stages["evaluate"]["outs"].append(_in_git(LAYERS))
        stages["evaluate"]["metrics"] = [_in_git(METRICS)]
        # A small file of each result is enough to order the stages, and spares DVC a second look at the large ones.
        results = [f"{EXPORTS}/{name}/entry.json" for name in graph.earlier]
    else:
        stages[BUILD]["metrics"] = [_in_git(METRICS)]
        results = [METRICS]
    stages["deploy"] = {
        "cmd": "edgeship stage deploy",
        "always_changed": True,  # only the device knows what it holds
        "deps": results,
        "metrics": [_in_git(LATENCY)],
    }
    return stages


def _update(
    existing: Any, wanted: dict[str, Any], outdated: set[str], lists: Iterable[str] = ("deps", "params", "outs")
) -> None:
    """Give `existing` our items in each list, before the user's own. A value that the user changed stays."""
    emptied: dict[str, Any] = {key: [] for key in lists if key not in wanted}
    for key, value in (wanted | emptied).items():
        if isinstance(value, dict):
            existing.setdefault(key, {}).update(value)
        elif not isinstance(value, list):
            existing.setdefault(key, value)
        else:
            present = {_name(item): item for item in existing.get(key) or []}
            items = [present.get(_name(item), item) for item in value]
            items += [item for name, item in present.items() if name not in {*outdated, *map(_name, value)}]
            if not items:
                existing.pop(key, None)
            elif items != existing.get(key):
                existing[key] = items


def _ours(document: Any) -> dict[str, Any]:
    """The stages that run edgeship's stage of their own name. Any other is the user's, whatever it runs."""
    ours = {}
    for name, stage in (document.get("stages") or {}).items():
        call = name if name == "configure" else f"stage {name}"
        if isinstance(stage, dict) and re.search(rf"\bedgeship\b.* {re.escape(call)}\b", str(stage.get("cmd"))):
            ours[name] = stage
    return ours


def _is_edited(name: str, stage: dict[str, Any], our_files: set[str]) -> bool:
    lists = ("deps", "params", "outs", "metrics")
    items = [_name(item) for key in lists for item in stage.get(key) or []]
    added = [item for item in items if item not in our_files and not item.startswith((f"{EXPORTS}/", f"{KEYS}/"))]
    return bool(added or stage.keys() - {"cmd", *lists}) or stage["cmd"] != f"edgeship stage {name}"


def _name(item: object) -> str:
    """An item of dvc.yaml's lists is a name, or a mapping from a name to its options."""
    return str(next(iter(item), "") if isinstance(item, dict) else item)


def _in_git(path: str) -> dict[str, Any]:
    """An output that is small enough for git to version."""
    return {path: {"cache": False}}


def _named_inputs(config: Config) -> list[Path]:
    tools = {key for key, _, _ in marked(config, "code")}
    paths = [getattr(section, name) for key, section, name in marked(config, "path") if key not in {*tools, "out"}]
    return [Path(path) for path in paths if path]


def _covering(sources: Iterable[Path], named: list[Path], config: Config, project: Path) -> set[Path]:
    """Few paths that hold all the sources: what a setting names, or else their folders, where those are inputs only."""
    results = [project / EXPORTS, Path(config.out)]

    def only_inputs(folder: Path) -> bool:
        return not any(result.is_relative_to(folder) for result in results)

    by_folder: dict[str, set[str]] = defaultdict(set)
    for source in sources:
        folder, name = os.path.split(os.path.normpath(source))
        by_folder[folder].add(name)
    paths = set()
    for text, names in by_folder.items():
        parent = Path(text)
        if holders := [path for path in named if parent.is_relative_to(path) and only_inputs(path)]:
            paths.add(holders[0])
        elif len(names) > 8 and only_inputs(parent):  # the pictures of a list, and not a model with its weights
            paths.add(parent)
        else:
            paths |= {parent / name for name in names}
    return paths


def _spelt(paths: Iterable[Path], project: Path) -> list[str]:
    """As dvc.yaml has them: relative where they lie in the repository, and with nothing for DVC to interpolate."""
    root = git_root_of(project) or project
    names = {os.path.relpath(path, project) if path.is_relative_to(root) else str(path) for path in paths}
    return sorted(name.replace("${", r"\${") for name in names)
