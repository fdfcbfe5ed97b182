"""One stage of one config: its recipe, and computing it unless the store has it."""

import gc
import json
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from edgeship import memory
from edgeship.errors import UserError
from edgeship.files import sha256
from edgeship.pipeline.config import Config
from edgeship.pipeline.entry import Entry, Recipe, digest
from edgeship.pipeline.fingerprint import edited_since_hashed, fingerprint, imported_libraries
from edgeship.pipeline.hashes import until_touched
from edgeship.pipeline.stage import Job, Needs, Stage
from edgeship.pipeline.store import Store

log = logging.getLogger(__name__)
_hash_of = until_touched(sha256)

Labels = dict[str, str]  # what tells a run from others: its model, target, board and point


@dataclass(frozen=True)
class Work:
    """A stage that is ready to run, as the results that it reads exist."""

    stage: Stage
    config: Config
    recipe: Recipe
    inputs: dict[str, Entry]
    sources: dict[str, Path]
    modules: tuple[str, ...]  # those that its needs name
    labels: tuple[Labels, ...] = ()  # those of each run that needs it


@dataclass(frozen=True)
class Done:
    """A stage's result, and how it was come by."""

    entry: Entry
    cached: bool
    seconds: float
    pointer: str | None = None  # where a worker on another disk put the entry, as DVC describes it


def own_recipe(stage: Stage, needs: Needs) -> Recipe:
    """The part of a recipe that is known before any stage has run."""
    return {
        "stage": stage.name,
        "code": fingerprint(stage.run.__module__, *needs.modules, shipped=needs.shipped),
        "libraries": {name: _version(name) for name in (*needs.libraries, *imported_libraries(tuple(needs.modules)))},
        "params": _as_json(needs.params),
        "sources": _source_hashes(needs.sources),
    }


def prepare(stage: Stage, config: Config, needs: Needs, earlier: dict[str, Entry]) -> Work:
    """Complete the recipe with the hashes of those parts of the `earlier` results that the stage names."""
    parts = {name: name.partition("/")[::2] for name in stage.inputs}
    hashes = {}
    for name, (source, part) in parts.items():
        files = earlier[source].part(part)
        if part and not files:  # its key would never change
            held = sorted({file.partition("/")[0] for file in earlier[source].files})
            cause = f"Stage '{stage.name}' reads '{name}', which is not there"
            raise UserError(cause, f"Choose from what {source} leaves: {', '.join(held)}.")
        hashes[name] = digest(files)
    inputs = {source: earlier[source] for source, _ in parts.values()}
    recipe = own_recipe(stage, needs)
    recipe["inputs"] = hashes
    return Work(stage, config, recipe, inputs, needs.sources, tuple(needs.modules))


def perform(work: Work, store: Store) -> Done:
    """Find the work's result in the store, or compute and store it."""

    def share(params: Mapping[str, object], fill: Callable[[Path], None]) -> Path:
        recipe = work.recipe.copy()
        recipe["stage"], recipe["params"] = f"shared.{work.stage.name}", _as_json(params)

        def checked(out: Path) -> None:
            fill(out)
            _require_unchanged(work)

        return (store.find_or_adopt(recipe) or store.ensure(recipe, checked)[0]).folder

    def compute(out: Path) -> None:
        log.info("%s: cache miss, computing %s", work.stage.name, out.name)
        memory.require_room_for_libraries()
        inputs = {name: entry.folder for name, entry in work.inputs.items()}
        ageings = _ageings()
        try:
            work.stage.run(Job(work.config, inputs, work.sources, out, share))
        except UserError as error:
            error.notes = {f"notes/{file.name}": file.read_bytes() for file in out.glob("notes/*") if file.is_file()}
            raise
        # A graph's reference cycles would keep its weights alive through later stages. A full collection is slow.
        gc.collect(1 if _ageings() == ageings else 2)
        _require_unchanged(work)

    start = time.perf_counter()
    found = store.find_or_adopt(work.recipe)
    entry, cached = (found, True) if found else store.ensure(work.recipe, compute)
    if cached:
        log.info("%s: cache hit, %s", work.stage.name, entry.folder.name)
    return Done(entry, cached, time.perf_counter() - start)


def _as_json(params: Mapping[str, object]) -> dict[str, object]:
    return json.loads(json.dumps(params, default=asdict))


def _ageings() -> int:
    """How often objects have moved to the garbage collector's oldest generation."""
    return sum(generation["collections"] for generation in gc.get_stats()[1:])


def _require_unchanged(work: Work) -> None:
    if work.sources and _source_hashes(work.stage.needs(work.config).sources) != work.recipe["sources"]:
        raise UserError(f"The files that the {work.stage.name} stage reads changed during the run", "Run again.")
    if edited := edited_since_hashed(work.modules):
        raise UserError(f"The module {edited[0]} was edited during the run", "Run again.")


def _source_hashes(sources: dict[str, Path]) -> dict[str, str]:
    return {label: _source_hash(path) for label, path in sources.items()}


def _source_hash(path: Path) -> str:
    try:
        return _hash_of(path)
    except OSError as error:
        remedy = "Check the path and its permissions; if DVC tracks the file, run `dvc pull`."
        raise UserError(f"Cannot read {path}: {error.strerror}", remedy) from error


@cache
def _version(library: str) -> str | None:
    import importlib.metadata

    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        return None
