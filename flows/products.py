"""Planning a product's builds, and leaving the table of them all."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

from edgeship.devices.settings import LOCAL_ROOT
from edgeship.errors import UserError
from edgeship.flows import results
from edgeship.pipeline import keeping
from edgeship.pipeline.config import Config
from edgeship.pipeline.folder import check_usable, clear_results, finished_summary
from edgeship.pipeline.layers import group_of
from edgeship.pipeline.outcome import blank_summary, command
from edgeship.pipeline.product import NAME, Product, declared_builds
from edgeship.pipeline.run import Run
from edgeship.pipeline.store import Store
from edgeship.report import pages, sweep
from edgeship.results.summary import ProductBuild, Status, Summary, mark_failed
from edgeship.stages.order import Verb, new_run

PROVEN: tuple[Status, ...] = ("failed", "checked", "prepared", "compiled", "deployed")  # the least first
Compose = Callable[[list[str]], Config]  # takes what the product's file sets for one build


def plan(shared: Config, overrides: list[str], project: Path, compose: Compose, *, trial: bool, verb: Verb) -> Product:
    if any(text.lstrip("+").startswith(("model.path=", "model.name=")) for text in overrides):
        raise UserError("A product names its own models", "Leave model.path and model.name out, or add product=null.")
    runs = []
    for build in declared_builds(project, str(shared.product), shared.board):
        try:
            config = compose(build.overrides)
            if config.model.path is None or "model" not in map(group_of, build.overrides):
                raise UserError("It names no model", "Give it `model: {path: FILE}`.")
        except UserError as error:
            cause = f"{build.model} on {build.board} in the product {shared.product}: {error.cause}"
            raise UserError(cause, error.remedy) from error
        config.model.name = build.model
        config.out = str(Path(shared.out, build.board, build.model))
        if config.device.kind in ("auto", "local") and config.device.root is None:
            config.device = replace(config.device, root=f"{LOCAL_ROOT}/{build.board}")
        runs.append(replace(new_run(config, overrides, trial=trial, verb=verb), board=build.board))
    _refuse_shared_devices(runs)
    return Product(shared, overrides, runs, trial)


def check_out(product: Product) -> None:
    check_usable(Path(product.config.out), [results.REPORT, results.MARKDOWN])


def leave_table(product: Product, summaries: list[Summary], store: Store) -> Summary:
    """The product is as far as the least of its builds."""
    table = blank_summary(command(product.overrides, product.runs[0].verb), trial=product.trial)
    table["product"] = str(product.config.product)
    table["builds"] = list(map(_row, product.runs, summaries))
    table["status"] = min((summary["status"] for summary in summaries), key=PROVEN.index)
    if failed := [run for run in product.runs if run.error]:
        first = failed[0]
        assert first.error is not None
        where = first.board if first.failed_stage == "deploy" else f"{first.name} on {first.board}"
        mark_failed(table, UserError(f"{where}: {first.error.cause}", first.error.remedy))
        table["failed_stage"] = first.failed_stage
    elif unwritten := [summary for summary in summaries if summary["status"] == "failed"]:
        mark_failed(table, UserError(unwritten[0]["cause"], unwritten[0]["remedy"]))
    if all(map(keeping.is_good_build, summaries)):
        store.pin({run.identity: run.entries.values() for run in product.runs}, trial=product.trial)
    out = Path(product.config.out)
    if product.config.board is None:
        _clear_dropped(out, table["builds"])
    place = results.point_name(out, product.trial)
    page = partial(pages.product_page, table, summaries, product.config.report.private, place)
    results.leave_files(out, table, {}, page)
    return table


def _row(run: Run, summary: Summary) -> ProductBuild:
    return ProductBuild(
        board=str(run.board),
        model=run.name,
        target=run.config.target.name,
        release=next((each["release"] for each in run.devices if each["activated"] or run.trial), None),
        figures=sweep.point_of(f"{run.board}/{run.name}", summary),
    )


def _clear_dropped(out: Path, builds: list[ProductBuild]) -> None:
    """Remove the results of builds that the product no longer has, which a script would take for current ones."""
    earlier = finished_summary(out)
    current = {(build["board"], build["model"]) for build in builds}
    for build in cast(Summary, earlier or {}).get("builds", []):
        names = build["board"], build["model"]
        if names not in current and all(map(NAME.fullmatch, names)) and out.joinpath(*names).is_dir():
            clear_results(out.joinpath(*names))


def _refuse_shared_devices(runs: list[Run]) -> None:
    """The second board's release would replace the first's."""
    owners: dict[tuple[object, ...], str | None] = {}
    for run in runs:
        device = run.config.device
        for host in device.addresses() or (["local"] if device.kind == "local" else []):
            owner = owners.setdefault((host, device.user, device.port, device.root), run.board)
            if owner != run.board:
                cause = f"The boards {owner} and {run.board} both go to the same folder on {host}"
                raise UserError(cause, "Give each its own hosts or device.root, or choose one with board=NAME.")
