"""The one module that calls DVC. It has no Python API for any of this, so its commands and config files are used."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from edgeship.errors import UserError
from edgeship.pipeline.entry import Entry, Recipe, entry_name, open_entry
from edgeship.pipeline.store import Store

NO_NETWORK = {"analytics": "false", "check_update": "false"}


def in_experiment() -> bool:
    return "DVC_EXP_NAME" in os.environ or "DVC_EXP_BASELINE_REV" in os.environ


def home_of(project: Path) -> Path:
    """A queued experiment runs in a copy of the project under .dvc/tmp/exps; it shares the original's store."""
    parts = project.parts
    for index in range(len(parts)):
        if in_experiment() and parts[index : index + 3] == (".dvc", "tmp", "exps"):
            return Path(os.environ.get("DVC_ROOT") or Path(*parts[:index]))
    return project


def root_of(folder: Path) -> Path | None:
    return next((parent for parent in (folder, *folder.parents) if (parent / ".dvc" / "config").exists()), None)


def git_root_of(folder: Path) -> Path | None:
    return next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)


def initialise(project: Path) -> None:
    """Make `project` a DVC project unless it is in one. DVC's experiments need git, so that comes first."""
    if root_of(project):
        return
    git_root = git_root_of(project)
    if git_root is None and shutil.which("git"):
        subprocess.run(["git", "init", "--quiet"], cwd=project, check=True)
        git_root = project
    _dvc(project, "init", *([] if git_root == project else ["--subdir"] if git_root else ["--no-scm"]))
    _configure(project, {"core": NO_NETWORK})


def track(project: Path, folders: list[Path]) -> None:
    if root_of(project) is None:
        raise UserError(f"{project} is not a DVC project", "Run `edgeship init` there.")
    _dvc(project, "add", *map(str, folders))


def in_stage() -> bool:
    return "DVC_STAGE" in os.environ


def has_changed(project: Path, pointers: list[Path]) -> bool:
    """Whether what these .dvc files stand for differs from what they record."""
    changes = json.loads(_dvc(project, "status", "--json", *map(str, pointers)))
    outs = (change.get("changed outs", {}) for each in changes.values() for change in each if isinstance(change, dict))
    return any(standing != "not in cache" for out in outs for standing in out.values())


@dataclass(frozen=True)
class Remote:
    """A project's default remote. Each exchange has a private repository: the project's takes one user at a time."""

    settings: dict[str, str]
    private: frozenset[str] = frozenset()  # keys set outside the project's shared config, where passwords belong

    @classmethod
    def of(cls, project: Path) -> "Remote":
        merged = _listed_config(project) if root_of(project) else {}
        prefix = f"remote.{merged.get('core.remote')}."
        if f"{prefix}url" not in merged:
            raise UserError(
                "Workers of a Dask scheduler exchange results through the project's DVC remote, and it has none",
                "Add one that every worker can reach: dvc remote add -d storage URL.",
            )
        shared = _listed_config(project, "--project")
        settings = {key.removeprefix(prefix): value for key, value in merged.items() if key.startswith(prefix)}
        private = {key for key, value in settings.items() if shared.get(prefix + key) != value}
        return cls(settings, frozenset(private - {"url"}))

    def without_secrets(self) -> "Remote":
        return Remote({key: value for key, value in self.settings.items() if key not in self.private})

    def push(self, entry: Entry, store: Store) -> str:
        with store.scratch() as folder:
            self._connect(folder)
            shutil.copytree(entry.folder, folder / "entry")
            _dvc(folder, "add", "entry", private=True)
            _dvc(folder, "push", private=True)
            return (folder / "entry.dvc").read_text()

    def pull(self, recipe: Recipe, pointer: str, store: Store) -> Entry:
        if entry := store.find(recipe):
            return entry
        with store.scratch() as folder:
            self._connect(folder)
            (folder / "entry.dvc").write_text(pointer)
            _dvc(folder, "pull", private=True)
            entry = open_entry(folder / "entry")
            if entry is None or entry_name(entry.recipe) != entry_name(recipe):
                raise UserError(f"The DVC remote's copy of {entry_name(recipe)} is damaged", "Check the remote's disk.")
            return store.adopt(entry)

    def _connect(self, folder: Path) -> None:
        core = {"no_scm": "true", "remote": "exchange", **NO_NETWORK}
        (folder / ".dvc").mkdir()
        _configure(folder, {"core": core, 'remote "exchange"': self.settings})


def _listed_config(project: Path, *level: Literal["--project"]) -> dict[str, str]:
    """DVC's settings by dotted name. It lists the most specific level last, and makes paths absolute."""
    lines = _dvc(project, "config", "--list", *level).splitlines()
    return {name: value for name, _, value in (line.partition("=") for line in lines)}


def _configure(project: Path, sections: dict[str, dict[str, str]]) -> None:
    """Write .dvc/config directly, since `dvc config` would show a remote's password in the list of processes."""
    from configobj import ConfigObj

    config = ConfigObj(str(project / ".dvc" / "config"), encoding="utf-8", indent_type="    ", interpolation=False)
    config.merge(sections)
    config.write()


def _dvc(folder: Path, *arguments: str, private: bool = False) -> str:
    environment = os.environ | ({"DVC_SITE_CACHE_DIR": str(folder / ".dvc" / "site")} if private else {})
    command = [sys.executable, "-P", "-m", "dvc", *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"`dvc {arguments[0]}` failed: {' '.join(done.stderr.split())}", "Mend that and try again.")
    return done.stdout
