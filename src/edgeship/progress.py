"""Progress bars for long loops, shown only on a terminal."""

import multiprocessing
import sys
import threading
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def track(items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    # Bars from several threads, or from a sweep's processes, would draw over each other.
    alone = threading.current_thread() is threading.main_thread() and multiprocessing.parent_process() is None
    if not (alone and sys.stderr.isatty()):
        return items
    import rich.console
    import rich.progress

    return rich.progress.track(items, label, total, transient=True, console=rich.console.Console(stderr=True))
