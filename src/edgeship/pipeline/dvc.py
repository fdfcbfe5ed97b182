"""The one module that calls DVC."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeship.errors import UserError
from edgeship.pipeline.store import Entry, Recipe, Store, entry_name, open_entry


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


def initialise(project: Path) -> None:
    """Make `project` a DVC project unless it is in one. DVC's experiments need git, so that comes first."""
    if root_of(project):
        return
    git_root = next((parent for parent in (project, *project.parents) if (parent / ".git").exists()), None)
    if git_root is None and shutil.which("git"):
        subprocess.run(["git", "init", "--quiet"], cwd=project, check=True)
        git_root = project
    _dvc(project, "init", *([] if git_root == project else ["--subdir"] if git_root else ["--no-scm"]))
    _configure(project, {"core": {"analytics": False, "check_update": False}})


def track(project: Path, folders: list[Path]) -> None:
    if root_of(project) is None:
        raise UserError(f"{project} is not a DVC project", "Run `edgeship init` there.")
    _dvc(project, "add", *map(str, folders))


@dataclass(frozen=True)
class Remote:
    """A project's default remote. Each exchange has a private repository: the project's takes one user at a time."""

    settings: dict[str, Any]
    private: frozenset[str] = frozenset()  # keys set outside the project's shared config, where passwords belong

    @classmethod
    def of(cls, project: Path) -> "Remote":
        from dvc.config import Config

        root = root_of(project)
        config = Config(str(root / ".dvc")) if root else None
        if config is None or (name := config["core"].get("remote")) not in config["remote"]:
            raise UserError(
                "Workers of a Dask scheduler exchange results through the project's DVC remote, and it has none",
                "Add one that every worker can reach: dvc remote add -d storage URL.",
            )
        hidden = [config.read(level).get("remote", {}).get(name, {}) for level in ("local", "global", "system")]
        return cls(dict(config["remote"][name]), frozenset(key for level in hidden for key in level) - {"url"})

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
        core = {"no_scm": True, "analytics": False, "check_update": False, "remote": "exchange"}
        (folder / ".dvc").mkdir()
        _configure(folder, {"core": core, "remote": {"exchange": self.settings}})


def _configure(project: Path, sections: dict[str, dict[str, Any]]) -> None:
    from dvc.config import Config

    with Config(str(project / ".dvc")).edit("repo") as config:
        for name, values in sections.items():
            config[name].update(values)


def _dvc(folder: Path, *arguments: str, private: bool = False) -> None:
    environment = os.environ | ({"DVC_SITE_CACHE_DIR": str(folder / ".dvc" / "site")} if private else {})
    command = [sys.executable, "-P", "-m", "dvc", *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"`dvc {arguments[0]}` failed: {' '.join(done.stderr.split())}", "Mend that and try again.")
