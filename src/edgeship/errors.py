"""The error that users see without a traceback. Any other exception is our bug."""

import re
import shlex
from collections.abc import Iterator


class UserError(Exception):
    """Something the user can mend: what went wrong, and what to do about it."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy
        self.notes: dict[str, bytes] = {}  # logs that the failing stage wrote, by file name

    def as_failure(self) -> dict[str, str]:
        return {"status": "failed", "error": str(self), "cause": self.cause, "remedy": self.remedy}

    def __str__(self) -> str:
        return f"{self.cause.rstrip('.')}. {self.remedy}"


def missing_extra(purpose: str, extra: str) -> UserError:
    """It names the packages themselves, which works however edgeship was installed."""
    return UserError(
        f"{purpose} needs edgeship's optional '{extra}' packages, which are not installed",
        f"Run `pip install {shlex.join(_packages_of(extra))}`.",
    )


def _packages_of(extra: str) -> Iterator[str]:
    from importlib.metadata import requires

    for line in requires("edgeship") or []:
        if found := re.fullmatch(rf"(edgeship\[(\w+)\]|.+?) *; extra == .{extra}.", line):
            yield from _packages_of(found[2]) if found[2] else [found[1]]
