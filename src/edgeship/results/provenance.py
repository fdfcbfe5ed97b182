"""Where a build came from. It is kept beside a release, never in its bundle, whose bytes depend on the inputs alone."""

from typing import TypedDict


class Revision(TypedDict):
    """The project's git checkout."""

    commit: str
    dirty: bool  # a tracked file had changed, but for those that `dvc repro` writes, or the build read an untracked one


class Provenance(TypedDict):
    """One model of a release."""

    model: str  # its name
    hashes: dict[str, str]  # of its source files, and of the frames as a whole
    git: Revision | None  # None outside a git checkout, or before its first commit
    config: dict[str, object]  # resolved, without `device`, `flow` and `out`
    verdict: str | None  # the gate's; None if nothing was measured
    flow_run: str | None  # the id of the Prefect flow run
