"""`edgeship init`, `config` and `serve`."""

from contextlib import chdir
from dataclasses import asdict
from pathlib import Path

import yaml

from edgeship.cli.output import report
from edgeship.errors import UserError
from edgeship.flows.project import Project
from edgeship.pipeline import dvc, dvc_graph, project_files
from edgeship.pipeline.compose import PACKAGED, Composer, is_foreign
from edgeship.pipeline.config import Config
from edgeship.pipeline.layers import PARAMS, group_overrides, read_settings


def init(folder: Path) -> int:
    """A file that is there already stays as it is, but for what dvc.yaml, params.yaml and prefect.yaml lack."""
    project = folder.resolve()
    if is_foreign(project / "conf"):
        raise UserError(f"{project / 'conf'} is another program's", "Use a folder of its own: edgeship init deploy.")
    settings = _settings_once_ours(project)
    starters = {f"conf/{path.relative_to(PACKAGED)}": path.read_text("utf-8") for path in PACKAGED.rglob("*.yaml")}
    for name, text in (starters | project_files.STARTERS).items():
        _write_new(project / name, text)
    project_files.complete_params(project, settings)
    project_files.complete_prefect_yaml(project, settings.flow.work_pool)
    with chdir(project):
        dvc_graph.write(Project(project).dvc_graph(), project)
    dvc.initialise(project)
    for name in (".gitignore", ".dvcignore"):
        _add_lines(project / name, project_files.IGNORED)
    named = settings.model.path or settings.product
    step = "" if named else "Set model.path, frames.path and preprocess in its params.yaml, and repeat this command. "
    print(f"{project} is set up. {step}Then run `dvc repro` there.")
    return 0


def config(overrides: list[str], as_json: bool) -> int:
    settings = asdict(Composer(Path.cwd()).compose(overrides))
    report(settings, yaml.safe_dump(settings, sort_keys=False, allow_unicode=True).rstrip(), as_json)
    return 0


def serve() -> int:
    from edgeship.flows.deployments import serve_deployments

    serve_deployments()
    return 0


def _settings_once_ours(project: Path) -> Config:
    """A params.yaml without `overrides` is about to be read and added to, which would spoil another program's."""
    path = project / PARAMS
    params = read_settings(path) if path.exists() else {}
    composer = Composer(project)
    settings = composer.compose([])
    if "overrides" in params or not (named_like_ours := group_overrides(params)):
        return settings
    try:
        return composer.compose(named_like_ours)
    except UserError as error:
        remedy = "If it is another program's, use a folder of its own: edgeship init deploy."
        raise UserError(f"{path} does not hold edgeship's settings: {error.cause}", remedy) from error


def _write_new(path: Path, text: str) -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")


def _add_lines(path: Path, lines: list[str]) -> None:
    present = path.read_bytes().splitlines() if path.exists() else []
    if missing := [line for line in lines if line.encode() not in present]:
        with path.open("a") as file:
            if present:
                file.write("\n")  # its last line may have no ending
            file.writelines(f"{line}\n" for line in missing)
