"""A project's runs, checks and sweeps, in this process. The API, the commands, Prefect and DVC all call it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from edgeship import logs
from edgeship.devices import copying
from edgeship.errors import UserError
from edgeship.flows import approval, claims, dispatch, local, products, results
from edgeship.pipeline.compose import Composer
from edgeship.pipeline.config import Config
from edgeship.pipeline.dvc_graph import DvcGraph, graph_of
from edgeship.pipeline.folder import points_in
from edgeship.pipeline.overrides import compose_without_code
from edgeship.pipeline.product import Product, runs_of
from edgeship.pipeline.run import Run
from edgeship.pipeline.store import Store
from edgeship.report import ranking
from edgeship.results.api import CheckResult, RunResult, SweepResult
from edgeship.results.device import Deployment
from edgeship.results.model import IMPORT
from edgeship.results.summary import Summary
from edgeship.stages.deploy import device_of
from edgeship.stages.order import Verb, every_stage, new_run
from edgeship.stages.versus import guard_for

Complete = Callable[[Run | Product, Store], Summary]  # takes a run or a product to its end
Announce = Callable[[int, Summary], None]  # told of each point of a sweep as it ends


class Project:
    """A folder with its conf/ and its store. It must be the working folder of the process."""

    def __init__(
        self, folder: Path, *, store_in: Path | None = None, trusted: bool = True, run_id: str | None = None
    ) -> None:
        """Overrides that are not `trusted`, as a Prefect deployment's are not, may not name code or commands."""
        self.folder = folder
        self.store = Store(store_in or folder)
        self.trusted = trusted
        self.run_id = run_id  # names the folder for its results, if another run has `out`

    @cached_property
    def composer(self) -> Composer:
        return Composer(self.folder)

    def config(self, overrides: list[str], declared: Sequence[str] = ()) -> Config:
        compose = partial(self.composer.compose, declared=declared)
        return compose(overrides) if self.trusted else compose_without_code(overrides, compose)

    def start(self, overrides: list[str], *, trial: bool = False, verb: Verb = "run") -> Run | Product:
        """A run or a product that is planned, and of which nothing has been computed or written."""
        config = self.config(overrides)
        if config.product:
            compose = partial(self.config, overrides)
            return products.plan(config, overrides, self.folder, compose, trial=trial, verb=verb)
        return new_run(config, overrides, trial=trial, verb=verb)

    def dvc_graph(self, started: Run | Product | None = None) -> DvcGraph:
        """What dvc.yaml must hold. A product that is already `started` is not composed again."""
        configs = [started.config if isinstance(started, Product) else self.config([])]
        if product := configs[0].product is not None:
            configs = [run.config for run in runs_of(started or self.start([]))]
        return graph_of([(config, every_stage(config)) for config in configs], self.folder, product=product)

    def device_config(self, overrides: list[str]) -> Config:
        """The config of a command that acts on one device: in a product, unless device= chooses one, a board's."""
        config = self.config(overrides)
        if config.product and not any(text.startswith("device=") for text in overrides):
            runs = runs_of(self.start(overrides))
            if len(boards := dict.fromkeys(str(run.board) for run in runs)) > 1:
                raise UserError(
                    f"{config.product} has several kinds of board", f"Add board={' or board='.join(boards)}."
                )
            config = runs[0].config
        return replace(config, device=device_of(config))

    def promote(self, release: str, source: str, overrides: list[str]) -> list[Deployment]:
        """Put a release live on the device of the overrides. `source` is the choice of device that has verified it."""
        origin = device_of(self.config([f"device={source}"]))
        config = self.device_config(overrides)
        approval.require(config.device, f"release {release}", self.folder)
        guard = partial(guard_for, config=config, store=self.store)
        return copying.promote(release, origin, config.device, self.folder, guard)

    def run(self, overrides: list[str], complete: Complete = dispatch.complete) -> RunResult:
        with results.leaving_failure(overrides, self.folder):
            run = self.start(overrides)
            self.store.begin_run()
        return self.conclude(run, complete)

    def check(self, overrides: list[str]) -> CheckResult:
        with results.leaving_failure(overrides, self.folder):
            run = self.start(overrides, verb="check")
        result = self.conclude(run)
        return CheckResult(result.out, result.summary, run.read("import", IMPORT) if isinstance(run, Run) else None)

    def conclude(self, run: Run | Product, complete: Complete = local.complete_here) -> RunResult:
        """Take a run that was started to its end, and leave its results in `out`."""
        with claims.own_out(run.config, [each.config for each in runs_of(run)], self.store, self.run_id):
            results.begin(run)
            with results.leaving_failure(run.overrides, self.folder):
                return RunResult(Path(run.config.out), complete(run, self.store))

    def sweep(self, overrides: list[str], announce: Announce | None = None) -> SweepResult:
        """Hydra's multirun, with any launcher and sweeper, ending in one table."""
        with results.leaving_failure(overrides, self.folder):
            shared = self.composer.shared(overrides)
            run_point = partial(_run_point, self.store, shared, announce, logs.shown_level())
            with self.sweeping(shared, overrides), self.store.scratch() as scratch:
                self.composer.multirun(overrides, run_point, scratch)
                return self.end_sweep(shared)

    @contextmanager
    def sweeping(self, shared: Config, overrides: list[str]) -> Iterator[None]:
        if shared.product:
            raise UserError("A product cannot be swept", "Sweep one of its models, with product=null model.path=FILE.")
        with claims.own_out(shared, [], self.store, self.run_id):
            results.begin_sweep(shared, ["-m", *overrides])
            self.store.begin_run()
            yield

    def end_sweep(self, shared: Config) -> SweepResult:
        out = Path(shared.out)
        table = results.end_sweep(shared)
        points = [RunResult(out / number, summary) for number, summary in points_in(out).items()]
        return SweepResult(out, table, points)


def _run_point(
    store: Store,
    shared: Config,
    announce: Announce | None,
    log_level: int,
    config: Callable[[], Config],
    overrides: list[str],
    number: int,
) -> float:
    """Run one point of a multirun, perhaps in a launcher's own process, and return its merit."""
    logs.show_unless_sent(log_level)
    try:
        run = new_run(results.point_config(config(), shared, number), overrides, trial=True)
        run.point = number
        summary = dispatch.complete(run, store)
    except UserError as error:
        summary = results.leave_refused_point(results.point_out(shared, number), error, overrides)
    if announce:
        announce(number, summary)
    return ranking.merit(summary, **vars(shared.sweep))
