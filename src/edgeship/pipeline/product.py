"""A product: several models on several kinds of board, declared in conf/product/NAME.yaml."""

import re
from dataclasses import dataclass
from pathlib import Path

from edgeship.errors import UserError
from edgeship.pipeline.config import Config
from edgeship.pipeline.layers import as_overrides, read_settings
from edgeship.pipeline.run import Run

NAME = re.compile(r"[A-Za-z][\w-]{0,99}", re.ASCII)  # it becomes a folder, here and on the board
RESULT_FOLDERS = ("bundle", "notes", "stages", "edited", "last_good", "last_sweep", "runs")  # a board's would clash
NOT_PER_BUILD = ("product", "board", "out", "sweep")
MAX_BUILDS = 1000


@dataclass(frozen=True)
class DeclaredBuild:
    """One model on one kind of board, with what the product's file sets for it."""

    board: str
    model: str
    overrides: list[str]


@dataclass(frozen=True)
class Product:
    """A product's builds on their way through the stages."""

    config: Config  # the settings of the whole, such as `out` and `flow`
    overrides: list[str]
    runs: list[Run]
    trial: bool = False

    @property
    def labels(self) -> dict[str, str]:
        return {"product": str(self.config.product)}


def runs_of(subject: Run | Product) -> list[Run]:
    return subject.runs if isinstance(subject, Product) else [subject]


def declared_builds(project: Path, product: str, only_board: str | None = None) -> list[DeclaredBuild]:
    """Every model on every board, in the order of the file. A board's settings count over a model's."""
    path = project / "conf" / "product" / f"{product}.yaml"
    if not (NAME.fullmatch(product) and path.is_file()):
        choices = sorted(file.stem for file in (project / "conf" / "product").glob("*.yaml"))
        remedy = f"Choose from: {', '.join(choices)}." if choices else "Declare it in conf/product/NAME.yaml."
        raise UserError(f"There is no product '{product}'", remedy)
    declared = read_settings(path)
    if unknown := declared.keys() - {"models", "boards"}:
        raise UserError(f"{path} has a key '{min(map(str, unknown))}'", "A product has `models` and `boards`.")
    models = _entries(declared.get("models"), f"`models` in {path}", refused=(*NOT_PER_BUILD, "device"))
    boards = _entries(declared.get("boards"), f"`boards` in {path}", refused=NOT_PER_BUILD)
    if len(models) * len(boards) > MAX_BUILDS:
        cause = f"{path} has {len(models)} models on {len(boards)} boards, and the limit is {MAX_BUILDS:,} builds"
        raise UserError(cause, "Split it into several products.")
    if clashing := boards.keys() & set(RESULT_FOLDERS):
        raise UserError(f"A board cannot be called '{min(clashing)}'", f"Rename it in {path}.")
    if only_board and only_board not in boards:
        raise UserError(f"{product} has no board '{only_board}'", f"Choose from: {', '.join(boards)}.")
    return [
        DeclaredBuild(board, model, [*of_model, *of_board])
        for board, of_board in boards.items()
        for model, of_model in models.items()
        if only_board in (None, board)
    ]


def _entries(section: object, where: str, refused: tuple[str, ...]) -> dict[str, list[str]]:
    if not section or not isinstance(section, dict):
        raise UserError(f"{where} lists nothing", "Give it a name for each, with its settings below the name.")
    for name, settings in section.items():
        if not (isinstance(name, str) and NAME.fullmatch(name)):
            remedy = "Begin it with a letter; use up to 100 letters, digits, _ and -."
            raise UserError(f"{where} has the name '{name}'", remedy)
        if not isinstance(settings, dict):
            raise UserError(f"'{name}' of {where} has no settings", "Give it some, such as `target: onnxruntime`.")
        if misplaced := settings.keys() & set(refused):
            raise UserError(f"'{name}' of {where} cannot set `{min(misplaced)}`", "Set that for a board, or the whole.")
    return {name: as_overrides(settings) for name, settings in section.items()}
