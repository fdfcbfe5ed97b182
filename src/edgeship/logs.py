"""Where the lines go that the stages write to the loggers under `edgeship`, and making text safe to show."""

import logging
import re

ROOT = "edgeship"


def send_to(handler: logging.Handler, level: int) -> None:
    """Give `handler` the lines of this level and above. Only edgeship's own processes call it."""
    logger = logging.getLogger(ROOT)
    handler.setLevel(level)
    for earlier in [one for one in logger.handlers if type(one) is type(handler)]:
        logger.removeHandler(earlier)
    logger.addHandler(handler)
    logger.setLevel(max(1, min(one.level for one in logger.handlers)))  # 0 would mean the root logger's level
    logger.propagate = False  # Prefect gives the root logger a handler, which would print each line again


def show(level: int) -> None:
    """Write the lines to the standard error stream."""
    handler = logging.StreamHandler()
    handler.setFormatter(OneLine())
    send_to(handler, level)


def show_unless_sent(level: int) -> None:
    """For a worker process, which starts with no handler."""
    if not logging.getLogger(ROOT).handlers:
        show(level)


def shown_level() -> int:
    """The level that the user asked for, to be passed on to another process."""
    handlers = logging.getLogger(ROOT).handlers
    return handlers[0].level if handlers else logging.WARNING


def printable(text: str) -> str:
    """Node names, paths and a device's words come from other people, and must not steer a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """Stricter than `printable`: in a log, they must not forge a line or hide a word either."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


class OneLine(logging.Formatter):
    """Formats a line as the part of edgeship that wrote it, and its message."""

    def format(self, record: logging.LogRecord) -> str:
        return one_line(f"{record.name.removeprefix(f'{ROOT}.')}: {record.getMessage()}")
