"""Making sure that a Ctrl-C ends the run.

Python raises KeyboardInterrupt wherever it happens to be. During an import, a native module turns it into an
ImportError that some library then ignores; in a destructor or a weak reference's callback, Python itself drops it.
"""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_received = threading.Event()


@contextmanager
def never_lost() -> Iterator[None]:
    """After a Ctrl-C the block ends in KeyboardInterrupt, whatever the code in it made of that."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield  # such as a background job, which ignores the signal
        return
    signal.signal(signal.SIGINT, _on_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        raise_if_received()


@contextmanager
def also_when_terminated() -> Iterator[None]:
    """In the block, `kill` and a closed terminal count as Ctrl-C, so that it can undo what it has half done."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    fatal = [
        one for one in (signal.SIGTERM, signal.SIGHUP) if in_main_thread and signal.getsignal(one) is signal.SIG_DFL
    ]
    for number in fatal:
        signal.signal(number, _on_interrupt)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def received() -> bool:
    return _received.is_set()


def raise_if_received() -> None:
    """Called before a step that must not follow a Ctrl-C, in case that was dropped."""
    if received():
        raise KeyboardInterrupt


def _on_interrupt(_number: int, frame: FrameType | None) -> None:
    """The first Ctrl-C lets an import finish. A second does not wait."""
    importing = None if received() else _outermost_import(frame)
    _received.set()
    if importing is None:
        raise KeyboardInterrupt

    def raise_after_import(current: FrameType, event: str, _argument: object) -> None:
        if current is importing and event == "return":
            raise KeyboardInterrupt  # which also removes this hook

    sys.setprofile(raise_after_import)


def _outermost_import(frame: FrameType | None) -> FrameType | None:
    outermost = None
    while frame is not None:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            outermost = frame
        frame = frame.f_back
    return outermost
