"""The stages as Prefect tasks. Prefect schedules and observes; the store does the caching."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext
from prefect.futures import PrefectFuture
from prefect.logging.handlers import APILogHandler
from prefect.states import Completed, State
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner
from prefect.utilities.annotations import quote

from edgeship import cores, logs
from edgeship.errors import UserError
from edgeship.flows import artifacts
from edgeship.flows.local import finish
from edgeship.flows.server import FLOW, limited_tags, require_api
from edgeship.pipeline.config import FlowSettings
from edgeship.pipeline.entry import Entry, entry_name
from edgeship.pipeline.product import Product, runs_of
from edgeship.pipeline.run import Pending, Run, kept_failure
from edgeship.pipeline.store import Store
from edgeship.pipeline.work import Done, Labels, Work, perform
from edgeship.results.summary import Summary
from edgeship.stages.deploy import LostDevice, deploy


class _NoTraceback(logging.Filter):
    def filter(self, record: logging.LogRecord) -> bool:
        if record.exc_info and isinstance(record.exc_info[1], UserError | TimeoutError):
            record.exc_info = None
        return True


for _logger in ("prefect.task_runs", "prefect.flow_runs"):
    logging.getLogger(_logger).addFilter(_NoTraceback())


class _ToTaskRun(APILogHandler):
    """Puts what a stage logs among its task run's logs."""

    def emit(self, record: logging.LogRecord) -> None:
        if TaskRunContext.get():  # a thread that the stage started belongs to no task
            super().emit(record)


@cache
def _send_logs_to_prefect() -> None:
    logs.show_unless_sent(logging.WARNING)
    handler = _ToTaskRun()
    handler.setFormatter(logs.OneLine())
    logs.send_to(handler, logging.INFO)


def _begin(tags: list[str]) -> None:
    """Give the running task its tags. It starts with only those that have a concurrency limit.

    A task that starts with any tag first asks the server for a slot. That is a write, which SQLite refuses while it
    records the tasks before, and the client then waits for seconds.
    """
    _send_logs_to_prefect()
    context = TaskRunContext.get()
    assert context is not None
    context.task_run.tags = sorted({*context.task_run.tags, *tags})


class _Rejected(UserError):
    """A stage kept its result and failed, as the gate does. The task fails, and the result is still reported."""

    done: Done


@task(cache_policy=NO_CACHE, persist_result=False)
def _stage(compute: Callable[[], Done], tags: list[str]) -> State[Done]:
    _begin(tags)
    done = compute()
    if error := kept_failure(done.entry):
        rejected = _Rejected(error.cause, error.remedy)
        rejected.done = done
        raise rejected
    message = f"{'Found in the store' if done.cached else 'Computed'}: {done.entry.folder.name}"
    return Completed(name="Cached" if done.cached else "Completed", message=message, data=done)


def submit(
    runner: TaskRunner[Any], work: Work, compute: Callable[[], Done], upstream: Sequence[PrefectFuture[Done]] = ()
) -> PrefectFuture[Done]:
    parameters = {"compute": compute, "tags": artifacts.tags_of(work.labels)}
    return runner.submit(_task_for(work), parameters, wait_for=upstream)


def _task_for(work: Work, *, hit: bool = False) -> Any:
    return _labelled(_stage, work.stage.name, work.labels, work.config.flow, takes_slots=not hit)


def _labelled(template: Any, stage: str, labels: Sequence[Labels], settings: FlowSettings, *, takes_slots: bool) -> Any:
    return template.with_options(
        name=stage,
        task_run_name=artifacts.name_of(labels, stage).replace("{", "{{").replace("}", "}}"),  # Prefect formats it
        tags=limited_tags().intersection(artifacts.tags_of(labels)) if takes_slots else None,
        timeout_seconds=settings.time_limit_seconds or None,
    )


def result(outcome: PrefectFuture[Done] | State[Done]) -> Done:
    try:
        return cast(Done, outcome.result())
    except _Rejected as rejected:
        return rejected.done


class StageTasks:
    """Starts work as tasks that see this store, each shown after those whose results it reads.

    Hits, and all tasks if there is no runner, run in the main thread, where Ctrl-C, time limits and progress bars work.
    """

    def __init__(self, store: Store, runner: TaskRunner[Any] | None = None) -> None:
        self._store = store
        self._runner = runner
        self._started: dict[str, Any] = {}  # a future or a state, by the name of the entry

    def start(self, work: Work) -> Pending:
        compute, upstream = partial(perform, work, self._store), self._making(work.inputs.values())
        hit = self._store.find_or_adopt(work.recipe) is not None
        if self._runner and not hit:
            outcome = submit(self._runner, work, compute, upstream)
        else:
            tags = artifacts.tags_of(work.labels)
            outcome = _task_for(work, hit=hit)(compute, tags, wait_for=upstream, return_state=True)
        self._started[entry_name(work.recipe)] = outcome
        return partial(result, outcome)

    def deploy(self, release: list[Run], store: Store, hold: bool) -> None:
        settings, labels = release[0].config.flow, [run.labels for run in release]
        retried = _labelled(_deploy, "verify" if hold else "deploy", labels, settings, takes_slots=True).with_options(
            retries=settings.retries, retry_delay_seconds=settings.retry_delay_seconds
        )
        last = [run.entries[name] for run in release for name in ("evaluate", *run.config.flow.stages)]
        # Quoted, or Prefect would copy them in its search for futures.
        retried(quote(release), quote(store), hold, artifacts.tags_of(labels), wait_for=self._making(last))

    def _making(self, entries: Iterable[Entry]) -> list[Any]:
        return [self._started[entry.folder.name] for entry in entries if entry.folder.name in self._started]


def run_as_tasks(subject: Run | Product, store: Store) -> Summary:
    """Within a flow run, which takes its name from the subject."""
    runs = runs_of(subject)
    artifacts.label_flow_run(artifacts.name_of([subject.labels]), runs, subject.labels)
    with ExitStack() as stack:
        threads = None
        if isinstance(subject, Product):
            workers = subject.config.flow.workers
            stack.enter_context(cores.shared_between(workers))
            threads = stack.enter_context(ThreadPoolTaskRunner[Any](workers))
        stages = StageTasks(store, threads)
        return finish(subject, store, stages.start, stages.deploy, artifacts.Progress(runs).update)


def _connection_was_lost(_task: Any, _task_run: Any, state: Any) -> bool:
    return isinstance(state.data, LostDevice)


@task(name="deploy", cache_policy=NO_CACHE, persist_result=False, retry_condition_fn=_connection_was_lost)
def _deploy(release: list[Run], store: Store, hold: bool, tags: list[str]) -> None:
    _begin(tags)
    deploy(release, store, hold)
    for device in release[0].devices:
        if device["ok"]:
            get_run_logger().info("%s verified release %s", device["host"], device["release"])


def as_flow_run(subject: Run | Product, store: Store) -> Summary:
    """For the command line, whose config is already composed and may name code."""
    require_api(can_do_without=not any(run.config.device.approval for run in runs_of(subject)))
    finished: list[Summary] = []  # a flow that fails returns nothing

    @flow(name=FLOW, persist_result=False)
    def command_line(overrides: list[str]) -> None:
        finished.append(run_as_tasks(subject, store))
        artifacts.publish(finished[0], Path(subject.config.out))

    state = command_line(subject.overrides, return_state=True)
    if not finished:
        state.result()
    return finished[0]
