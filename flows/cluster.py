"""Sweeps on Dask. A local cluster shares this store; a scheduler's workers exchange entries through the DVC remote."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from edgeship import cores
from edgeship.errors import UserError, missing_extra
from edgeship.flows import tasks
from edgeship.pipeline.config import FlowSettings
from edgeship.pipeline.dvc import Remote
from edgeship.pipeline.entry import entry_name
from edgeship.pipeline.run import Executor, Pending
from edgeship.pipeline.store import Store
from edgeship.pipeline.work import Done, Work, own_recipe, perform


@contextmanager
def on_dask(settings: FlowSettings, store: Store) -> Iterator[Executor]:
    try:
        from prefect_dask import DaskTaskRunner
    except ImportError:
        raise missing_extra("flow.task_runner=dask", "dask") from None
    if settings.scheduler is None:
        share = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(cores.available()))
        options = {"n_workers": settings.workers, "threads_per_worker": 1, "memory_limit": None, "env": share}
        loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with DaskTaskRunner(cluster_kwargs=options | loopback) as local:
            yield tasks.StageTasks(store, local).start
    else:
        remote = Remote.of(store.project)
        with DaskTaskRunner(address=settings.scheduler) as workers, ThreadPoolTaskRunner[Any](settings.workers) as own:
            yield _without_shared_disk(workers, tasks.StageTasks(store, own).start, remote, store)


def _without_shared_disk(workers: TaskRunner[Any], here: Executor, remote: Remote, store: Store) -> Executor:
    pointers: dict[str, str] = {}

    def start(work: Work) -> Pending:
        if work.sources:  # the user's files are on this machine only
            return here(work)
        for entry in work.inputs.values():
            if entry.folder.name not in pointers:
                pointers[entry.folder.name] = remote.push(entry, store)
        inputs = {stage: pointers[entry.folder.name] for stage, entry in work.inputs.items()}
        future = tasks.submit(workers, work, partial(_on_worker, work, inputs, remote.without_secrets()))

        def fetch() -> Done:
            done = tasks.result(future)
            assert done.pointer is not None
            pointers[entry_name(work.recipe)] = done.pointer
            return replace(done, entry=remote.pull(work.recipe, done.pointer, store))

        return fetch

    return start


def _on_worker(work: Work, pointers: dict[str, str], remote: Remote) -> Done:
    """Runs in the worker's own folder. If the worker is lost, Dask gives the task to another."""
    mine = own_recipe(work.stage, work.stage.needs(work.config))
    if differing := [part for part, value in mine.items() if value != work.recipe.get(part)]:
        raise UserError(
            f"A Dask worker refused the {work.stage.name} stage: its {' and '.join(differing)} differ from the flow's",
            "Install the same edgeship, libraries and tools on every worker, and restart it.",
        )
    store = Store(Path.cwd())
    with store.in_use():
        inputs = {stage: remote.pull(entry.recipe, pointers[stage], store) for stage, entry in work.inputs.items()}
        done = perform(replace(work, inputs=inputs), store)
        return replace(done, pointer=remote.push(done.entry, store))
