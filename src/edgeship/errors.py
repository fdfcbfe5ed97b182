"""The error that users see without a traceback. Any other exception is our bug."""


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
    return UserError(
        f"{purpose} needs edgeship's optional '{extra}' packages, which are not installed",
        f'Run `pip install ".[{extra}]"` in the edgeship checkout.',
    )
