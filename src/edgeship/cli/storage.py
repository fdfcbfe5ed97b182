"""`edgeship status`, `gc` and `publish`."""

import shutil
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from edgeship.cli.output import report
from edgeship.errors import UserError
from edgeship.flows.project import Project
from edgeship.pipeline import dvc
from edgeship.pipeline.entry import Entry, Recipe, entry_name
from edgeship.pipeline.product import runs_of
from edgeship.pipeline.run import Run, kept_failure
from edgeship.pipeline.store import Store
from edgeship.pipeline.work import prepare
from edgeship.report.terminal import columns

REASONS_SHOWN = 4


def status(overrides: list[str], as_json: bool) -> int:
    project = Project(Path.cwd())
    rows = []
    for run in runs_of(project.start(overrides)):
        standing = dict(_look_up(run, project.store))
        if run.config.flow.until == "deploy" and run.config.device.kind != "none":
            standing["deploy"] = "never cached: it asks the device"
        build = {"board": run.board, "model": run.name} if run.board else {}
        rows += [{**build, "stage": stage, "standing": verdict} for stage, verdict in standing.items()]
    report(rows, columns([list(row.values()) for row in rows]), as_json)
    return 0


def gc(days: float, everything: bool, as_json: bool) -> int:
    entries, size = Store(Path.cwd()).collect(days, keep_latest=not everything)
    report({"entries": entries, "bytes": size}, f"Removed {entries} entries and freed {size / 1e6:.1f} MB.", as_json)
    return 0


def publish(overrides: list[str], multirun: bool, as_json: bool) -> int:
    project = Project(Path.cwd())
    store = project.store
    entries: dict[str, Entry] = {}
    with store.in_use():
        points = project.composer.grid(overrides) if multirun else [overrides]
        for run in (run for point in points for run in runs_of(project.start(point))):
            for name, verdict in _look_up(run, store):
                if name not in run.entries:
                    cause = f"The {name} stage of `{' '.join(run.overrides)}` has no result: it {verdict}"
                    raise UserError(cause, "Run it with the same settings first.")
                if kept_failure(run.entries[name]):
                    break
            entries |= {entry_name(entry.recipe): entry for entry in run.entries.values()}
        folders = [store.data / "published" / name for name in entries]
        for folder, entry in zip(folders, entries.values()):
            if folder != entry.folder:  # it may be one that was pulled
                shutil.copytree(entry.folder, folder, dirs_exist_ok=True)
    dvc.track(store.project, folders)
    text = f"Published {len(folders)} results. To share them:\n  git add data/published && git commit && dvc push"
    if not (store.project / "dvc.lock").exists():
        text += "\nAs `dvc repro` has never run here, colleagues need `dvc pull --allow-missing`."
    report({"published": list(entries)}, text, as_json)
    return 0


def _look_up(run: Run, store: Store) -> Iterator[tuple[str, str]]:
    """Each stage's standing, without computing any. Those found are added to the run's entries."""
    if run.error:
        raise run.error
    for stage in run.plan:
        if waiting := sorted({source.partition("/")[0] for source in stage.inputs} - run.entries.keys()):
            yield stage.name, f"would run after {', '.join(waiting)}, unless its inputs turn out the same as before"
            continue
        try:
            recipe = prepare(stage, run.config, stage.needs(run.config), run.entries).recipe
        except UserError as error:
            yield stage.name, f"would fail: {error}"
            continue
        if entry := store.find(recipe) or store.pulled(recipe):
            run.entries[stage.name] = entry
            yield stage.name, f"cached, and fails: {failure}" if (failure := kept_failure(entry)) else "cached"
        else:
            yield stage.name, f"would run: {_why(recipe, store)}"


def _why(recipe: Recipe, store: Store) -> str:
    if (store.entries / entry_name(recipe)).exists():
        return "its stored result is damaged"
    earlier = min(
        (entry.recipe for entry in store.unchecked(recipe["stage"])), key=partial(_distance, recipe), default=None
    )
    if earlier is None:
        return "it has never run"
    reasons = ["its code changed"] if earlier["code"] != recipe["code"] else []
    values = [*_changes(earlier["params"], recipe["params"]), *_changes(earlier["libraries"], recipe["libraries"])]
    reasons += [f"{key} was {old}, is {new}" for key, old, new in values]
    files = [*_changes(earlier["sources"], recipe["sources"]), *_changes(earlier["inputs"], recipe["inputs"])]
    reasons += [f"{key} {_what_became_of(old, new)}" for key, old, new in files]
    if len(reasons) > REASONS_SHOWN:
        reasons[REASONS_SHOWN:] = [f"and {len(reasons) - REASONS_SHOWN} more"]
    return "; ".join(reasons)


def _distance(recipe: Recipe, earlier: Recipe) -> tuple[int, int]:
    """A store holds other models' results too. This one's is the latest of the same files, or else the most alike."""
    files = len([*_changes(earlier["sources"], recipe["sources"]), *_changes(earlier["inputs"], recipe["inputs"])])
    return files, len(list(_changes(earlier["params"], recipe["params"]))) if files else 0


def _what_became_of(old_hash: object, new_hash: object) -> str:
    if old_hash is None:
        return "is new"
    return "is gone" if new_hash is None else "changed"


def _changes(
    old: Mapping[str, object], new: Mapping[str, object], prefix: str = ""
) -> Iterator[tuple[str, object, object]]:
    """The dotted key, the old value and the new value of each difference between two nested mappings."""
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _changes(before, after, f"{prefix}{key}.")
        elif before != after:
            yield prefix + key, before, after
