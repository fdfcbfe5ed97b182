"""What a build was made from: its files, its settings and the project's commit."""

import os
import subprocess
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path

from edgeship.errors import UserError
from edgeship.files import sha256
from edgeship.pipeline import dvc
from edgeship.pipeline.config import Config, marked
from edgeship.pipeline.dvc_graph import WRITTEN
from edgeship.pipeline.entry import digest
from edgeship.pipeline.fingerprint import OURS, code_units
from edgeship.pipeline.layers import PARAMS
from edgeship.pipeline.outcome import source_hashes
from edgeship.pipeline.run import Run
from edgeship.pipeline.store import Store
from edgeship.results.evaluation import EVALUATION
from edgeship.results.provenance import Provenance, Revision

NOT_OF_THE_BUILD = ("device", "flow", "sweep", "report", "out")  # and a device's environment may hold secrets


def provenance_of(run: Run, store: Store) -> Provenance:
    project = store.project
    git = revision(project, _read_by(run, project))
    if git and not git["dirty"]:
        git["dirty"] = _differs_from_dvc(run, store)
    evaluation = run.read("evaluate", EVALUATION)
    verdict = None
    if evaluation:
        verdict = str(evaluation.get("verdict") or ("passed" if evaluation["passed"] else "failed"))
    return Provenance(
        model=run.name,
        hashes=source_hashes(run),
        git=git,
        config=build_settings(run.config, project),
        verdict=verdict,
        flow_run=run.flow_run,
    )


def build_settings(config: Config, project: Path) -> dict[str, object]:
    """The settings that decide a build, the same in every clone: its paths are relative to the project."""
    settings = asdict(config)
    for key, section, name in marked(config, "path"):
        if (path := getattr(section, name)) and Path(path).is_relative_to(project):
            holder = settings
            for parent in key.split(".")[:-1]:
                holder = holder[parent]
            holder[name] = os.path.relpath(path, project)
    return {group: values for group, values in settings.items() if group not in NOT_OF_THE_BUILD}


def revision(project: Path, read: set[Path]) -> Revision | None:
    """It is dirty if a tracked file has changed, or if what was `read` holds a file that git was never given."""
    if (state := _git_state(project)) is None:
        return None
    commit, changed, untracked = state
    paths = [Path(os.path.normpath(path)) for path in read] if untracked else []
    covered = {folder for path in paths for folder in (path, *path.parents)}
    covered |= {Path(f"{path}.dvc") for path in covered}
    unknown = any(path in covered or path.is_relative_to(project / "conf") for path in untracked)
    return Revision(commit=commit, dirty=changed or unknown)


def _differs_from_dvc(run: Run, store: Store) -> bool:
    """Git does not see a file that was replaced after `dvc add`, until `dvc repro` has recorded that.

    Asking DVC takes as long as a cached run, so it is asked once for the same pointers and content.
    """
    if dvc.in_stage() or not dvc.root_of(store.project):
        return False
    sources = {path for needs in run.needs.values() for path in needs.sources.values()}
    folders = {path.parent for path in sources}
    places = sources.union(folders, *(folder.parents for folder in folders))
    named = {Path(f"{path}.dvc") for path in places if path.name}
    if not (pointers := sorted(filter(Path.is_file, named))):
        return False
    read = [entry.recipe["sources"] for entry in run.entries.values()]
    unchanged = store.temporary / "hashes" / f"dvc-{digest([list(map(sha256, pointers)), read])}"
    if unchanged.exists():
        return False
    with suppress(UserError, ValueError):  # if DVC cannot tell, the commit is not vouched for
        if not dvc.has_changed(store.project, pointers):
            with suppress(OSError):
                unchanged.parent.mkdir(exist_ok=True)
                unchanged.touch()
            return False
    return True


def _read_by(run: Run, project: Path) -> set[Path]:
    """The user's files behind a build: its settings, its inputs and their own code."""
    modules = {module for needs in run.needs.values() for module in needs.modules if not module.startswith(f"{OURS}.")}
    code = {file for unit in code_units(modules).values() for file in unit.files}
    sources = {path for needs in run.needs.values() for path in needs.sources.values()}
    return {project / "conf", project / PARAMS, *code, *sources}


@cache
def _git_state(project: Path) -> tuple[str, bool, list[Path]] | None:
    """The commit, whether a tracked file differs from it, and the untracked files and folders.

    Asked once in a process, so that all of a product's builds name the same state.
    """

    def git(*words: str) -> bytes:
        command = ["git", "--no-optional-locks", *words]
        return subprocess.run(command, cwd=project, capture_output=True, check=True).stdout

    rewritten = [f":(exclude){path}" for path in ("dvc.lock", *WRITTEN)]
    with suppress(OSError, subprocess.CalledProcessError):
        lines = git("status", "--porcelain=v2", "--branch", "-uno", "--", ":/", *rewritten).splitlines()
        commit = lines[0].removeprefix(b"# branch.oid ").decode()
        if commit != "(initial)":
            names = git("ls-files", "-z", "--others", "--exclude-standard", "--directory", "--no-empty-directory", ":/")
            untracked = [Path(os.path.normpath(project / os.fsdecode(name))) for name in names.split(b"\0") if name]
            return commit, not all(line.startswith(b"#") for line in lines), untracked
    return None
