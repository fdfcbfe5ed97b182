"""One run at a time has a results folder. Two would mix their builds and points, and leave one summary."""

import fcntl
import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

from edgeship.pipeline.config import Config
from edgeship.pipeline.entry import digest
from edgeship.pipeline.store import Store

log = logging.getLogger(__name__)

_ours: ContextVar[frozenset[str]] = ContextVar("claimed", default=frozenset())


@contextmanager
def claimed(out: str | Path, store: Store) -> Iterator[bool]:
    """Have `out` for the length of the block. Gives False if another run has it."""
    name = f"out.{digest(os.path.realpath(out))[:16]}"
    with ExitStack() as held:
        free = True
        if name not in _ours.get():
            try:
                held.enter_context(store.lock(name, fcntl.LOCK_EX | fcntl.LOCK_NB))
            except OSError as error:  # any other is of a store that cannot be written, which the run reports
                free = not isinstance(error, BlockingIOError)
        if free:
            held.callback(_ours.reset, _ours.set(_ours.get() | {name}))
        yield free


@contextmanager
def own_out(whole: Config, parts: Sequence[Config], store: Store, run_id: str | None) -> Iterator[None]:
    """Claim the config's `out`. If another run has it, send the config and its parts to a folder below it."""
    with claimed(out := whole.out, store) as free:
        if not free:
            own = Path(out, "runs", run_id or f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
            for config in {id(config): config for config in (whole, *parts)}.values():
                config.out = str(own / Path(config.out).relative_to(out))
            log.warning("Another run is at work in %s, so this one's results go to %s", out, own)
        yield
