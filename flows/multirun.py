"""`edgeship run -m`: Hydra's multirun, with any launcher and sweeper, ending in one table."""

from collections.abc import Callable
from typing import Any

from edgeship.errors import UserError
from edgeship.flows import results
from edgeship.flows.local import complete
from edgeship.pipeline.compose import Composer
from edgeship.pipeline.config import Config
from edgeship.pipeline.store import Store
from edgeship.report import sweep
from edgeship.stages.order import new_run


def multirun(overrides: list[str], store: Store, announce: Callable[[int, dict[str, Any]], None]) -> dict[str, Any]:
    composer = Composer(store.project)
    shared = composer.shared(overrides)
    results.begin_sweep(shared, ["-m", *overrides])
    store.begin_run()

    def point(config: Callable[[], Config], own: list[str], number: int) -> float:
        try:
            summary = complete(new_run(results.point_config(config(), shared, number), own, trial=True), store)
        except UserError as error:
            summary = results.leave_refused_point(results.point_out(shared, number), error, own)
        announce(number, summary)
        return sweep.merit(summary, **vars(shared.sweep))

    with store.scratch() as scratch:
        composer.multirun(overrides, point, scratch)
    return results.end_sweep(shared)
