"""The Prefect server: the name of our flows there, whether it answers, and its concurrency limits."""

from functools import cache

from prefect.client.orchestration import get_client
from prefect.settings import get_current_settings

from edgeship.errors import UserError

FLOW = "edgeship"


def require_api(*, can_do_without: bool = False) -> None:
    """`can_do_without` says that the same command also works with no API."""
    if not get_current_settings().api.url:
        raise UserError(
            "No Prefect API is configured",
            "Run `prefect server start`, and set PREFECT_API_URL=http://127.0.0.1:4200/api.",
        )
    with get_client(sync_client=True) as client:
        if client.api_healthcheck() is not None:
            other = "= to nothing to run without Prefect" if can_do_without else " to the address of one that runs"
            raise UserError(
                f"The Prefect API at {client.api_url} does not answer",
                f"Start it with `prefect server start`, or set PREFECT_API_URL{other}.",
            )


@cache
def limited_tags() -> frozenset[str]:
    """The tags that have a concurrency limit."""
    names: list[str] = []
    with get_client(sync_client=True) as client:
        while page := client.read_global_concurrency_limits(limit=100, offset=len(names)):
            names += [limit.name for limit in page]
    return frozenset(name.removeprefix("tag:") for name in names if name.startswith("tag:"))
