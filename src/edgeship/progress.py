"""Progress bars for long loops, shown only on a terminal."""

import sys
import threading
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def track(items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    # Bars from several threads would draw over each other.
    if not sys.stderr.isatty() or threading.current_thread() is not threading.main_thread():
        return items
    import rich.console
    import rich.progress

    return rich.progress.track(items, label, total, transient=True, console=rich.console.Console(stderr=True))
