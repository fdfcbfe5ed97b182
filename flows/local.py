"""Walking the stages in this process. A temporary Prefect server would cost more than most runs."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from edgeship import cores, interrupts
from edgeship.errors import UserError
from edgeship.flows import products
from edgeship.flows.going_live import Deployer, go_live
from edgeship.flows.results import check_out, leave_results
from edgeship.pipeline.outcome import summarise
from edgeship.pipeline.product import Product
from edgeship.pipeline.run import Executor, Pending, Run, Step, walk
from edgeship.pipeline.store import Store
from edgeship.pipeline.work import Done, Work, perform
from edgeship.results.summary import Summary
from edgeship.stages import deploy


def complete_here(subject: Run | Product, store: Store) -> Summary:
    with executor_for(subject, store) as start:
        return finish(subject, store, start, deploy_with_retries)


def finish(subject: Run | Product, store: Store, start: Executor, deployer: Deployer, step: Step = None) -> Summary:
    """Take a run or a product to its end, and return the summary that it leaves."""
    if isinstance(subject, Run):
        return finish_all([subject], store, start, deployer, step)[0]
    products.check_out(subject)
    try:
        summaries = finish_all(subject.runs, store, start, deployer, step)
    except KeyboardInterrupt:  # the earlier table would pass for this run's
        products.leave_table(subject, list(map(summarise, subject.runs)), store)
        raise
    return products.leave_table(subject, summaries, store)


def finish_all(runs: list[Run], store: Store, start: Executor, deployer: Deployer, step: Step = None) -> list[Summary]:
    """Compute the runs' stages, deploy those that want it, and leave each one's results."""

    def start_unless_interrupted(work: Work) -> Pending:
        interrupts.raise_if_received()
        return start(work)

    for run in runs:
        check_out(run)
    with store.in_use():
        try:
            walk(runs, start_unless_interrupted, step)
            go_live(runs, store, deployer)
            interrupts.raise_if_received()
        except KeyboardInterrupt:
            for run in runs:
                run.failed_stage, run.error = "Ctrl-C", UserError("Interrupted", "Run again to go on from here.")
                leave_results(run, store)
            raise
        return [leave_results(run, store) for run in runs]


@contextmanager
def executor_for(subject: Run | Product, store: Store) -> Iterator[Executor]:
    """A run's stages are computed in this thread, and a product's in flow.workers others."""
    workers = subject.config.flow.workers
    if isinstance(subject, Run) or workers == 1:
        yield in_process(store)
        return
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(workers)

    def start(work: Work) -> Pending:
        if store.find(work.recipe):
            return partial(perform, work, store)
        return pool.submit(perform, work, store).result

    try:
        with cores.shared_between(workers):
            yield start
    finally:
        pool.shutdown(cancel_futures=True)


def in_process(store: Store) -> Executor:
    def limited(work: Work) -> Done:
        with _time_limit(work.config.flow.time_limit_seconds):
            return perform(work, store)

    return lambda work: partial(limited, work)


def deploy_with_retries(release: list[Run], store: Store, hold: bool) -> None:
    flow = release[0].config.flow
    for retries_left in range(flow.retries, -1, -1):
        try:
            with _time_limit(flow.time_limit_seconds):
                return deploy.deploy(release, store, hold)
        except deploy.LostDevice:
            if not retries_left:
                raise
            time.sleep(flow.retry_delay_seconds)


@contextmanager
def _time_limit(seconds: float | None) -> Iterator[None]:
    if not seconds or threading.current_thread() is not threading.main_thread():
        yield
        return

    class Expired(BaseException):
        """Not an Exception, which a stage might catch and take for a fault in the model."""

    def expire(*_: object) -> None:
        raise Expired

    previous = signal.signal(signal.SIGALRM, expire)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        yield
    except Expired:
        raise TimeoutError from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
