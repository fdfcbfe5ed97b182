"""`edgeship run -m`: Hydra's multirun, with any launcher and sweeper, ending in one table."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from edgeship.flows.local import complete
from edgeship.flows.results import begin_sweep, end_sweep, point_config
from edgeship.stages.order import new_run

from edgeship.pipeline.compose import Composer
from edgeship.pipeline.config import Config
from edgeship.pipeline.store import Store
from edgeship.report import sweep


def multirun(overrides: list[str], store: Store, announce: Callable[[int, dict[str, Any]], None]) -> dict[str, Any]:
    composer = Composer(store.project)
    shared = composer.compose(composer.constant(overrides))
    begin_sweep(out := Path(shared.out))
    store.begin_run()

    def point(config: Config, own: list[str], number: int) -> float:
        summary = complete(new_run(point_config(config, out, number), own, trial=True), store)
        announce(number, summary)
        score = sweep.score(summary, config.sweep.objective)
        return -math.inf if score is None else score

    with store.scratch() as scratch:
        composer.multirun(overrides, point, scratch)
    return end_sweep(shared, store)
