"""What a flow run shows in Prefect's UI besides its tasks: its name and tags, progress, a table and the report."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

from prefect.artifacts import (
    create_link_artifact,
    create_markdown_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from prefect.client.orchestration import get_client
from prefect.context import FlowRunContext

from edgeship.errors import UserError
from edgeship.flows.results import REPORT
from edgeship.pipeline.run import Run
from edgeship.pipeline.work import Labels
from edgeship.report import markdown, sweep
from edgeship.results.summary import Summary, SweepSummary

MOST_TAGS = 20  # of one kind; Prefect limits how many an event may carry


def tags_of(labels: Sequence[Labels]) -> list[str]:
    """Those of every run that shares a task or a flow run. Of a kind with too many to tell anything, there are none."""
    return [f"{key}:{value}" for key, values in _values(labels).items() if len(values) <= MOST_TAGS for value in values]


def name_of(labels: Sequence[Labels], *first: str) -> str:
    """What the runs have in common, each word once."""
    common = [values[0] for values in _values(labels).values() if len(values) == 1]
    return "-".join(dict.fromkeys([*first, *common]))


def _values(labels: Sequence[Labels]) -> dict[str, list[str]]:
    keys = dict.fromkeys(key for each in labels for key in each)
    return {key: list(dict.fromkeys(each[key] for each in labels if key in each)) for key in keys}


def label_flow_run(name: str, runs: list[Run], labels: Labels | None = None) -> None:
    """Name the flow run for what it builds, which is known only once its parameters are composed."""
    context = FlowRunContext.get()
    assert context is not None and context.flow_run is not None
    flow_run = context.flow_run
    tags = {*flow_run.tags, *tags_of([labels or {}, *(run.labels for run in runs)])}
    for run in runs:
        run.flow_run = str(flow_run.id)
    flow_run.name = f"{name}-{flow_run.id.hex[-6:]}"
    with get_client(sync_client=True) as client:
        client.update_flow_run(flow_run.id, name=flow_run.name, tags=sorted(tags))


class Progress:
    """The share of the runs' stages that are done, as a bar on the flow run."""

    def __init__(self, runs: list[Run]) -> None:
        self._runs = runs
        self._shown = 0
        self._artifact = create_progress_artifact(0, description="Stages done")

    def update(self) -> None:
        planned = sum(len(run.plan) for run in self._runs)
        percent = 100 * sum(len(run.entries) for run in self._runs) // max(planned, 1)
        if percent != self._shown:
            self._shown = percent
            update_progress_artifact(self._artifact, percent)  # type: ignore[arg-type]


def publish(summary: Summary | SweepSummary, out: Path) -> None:
    """The results go to the flow run as artifacts, and a failed run fails it."""
    if "points" in summary:
        table = cast(SweepSummary, summary)
        text, (header, *rows) = markdown.sweep_markdown(table), sweep.cells(table)
    else:
        text, (header, *rows) = markdown.run_markdown(summary), markdown.table_of(summary)
    create_markdown_artifact(text, key="edgeship-summary", description=summary["status"])
    create_table_artifact([dict(zip(header, row)) for row in rows], key="edgeship-table")
    page = out.absolute() / REPORT
    create_link_artifact(page.as_uri(), markdown.escaped(str(page)), key="edgeship-report", description="The report")
    if summary["status"] == "failed":
        raise UserError(summary["cause"], summary["remedy"])
