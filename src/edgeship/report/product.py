"""A product's builds as one table."""

from edgeship.report import wording
from edgeship.results.summary import ProductBuild, Summary

HEADER = ["board", "target", "model", "status", "accuracy", "size_mb", "offload", "latency_ms", "release"]


def build_cells(table: Summary) -> list[list[str]]:
    """A header and a row for each build, for people to read."""
    return [HEADER, *map(_row, table["builds"])]


def failures(table: Summary) -> list[str]:
    return wording.failures((build_name(build), build["figures"]["error"]) for build in table["builds"])


def build_name(build: ProductBuild) -> str:
    return f"{build['board']}/{build['model']}"


def product_verdict(table: Summary) -> str:
    boards = list(dict.fromkeys(build["board"] for build in table["builds"]))
    live = list(dict.fromkeys(one["board"] for one in table["builds"] if one["figures"]["status"] == "deployed"))
    builds = wording.count(len(table["builds"]), "build")
    if live == boards:
        return f"{table['product']} is live: {builds}, as one release for each kind of board."
    if live:
        others = ", ".join(board for board in boards if board not in live)
        return f"{table['product']} is live on {', '.join(live)}, and not on {others}."
    if table["status"] == "failed" and table.get("failed_stage") != "deploy":
        return f"A build failed, so no part of {table['product']} went to a device."
    if table["status"] == "failed":
        return f"{table['product']} was built, and its deployment failed."
    return f"{table['product']} has {builds}. No live release was changed."


def _row(build: ProductBuild) -> list[str]:
    figures = build["figures"]

    def shown(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    latency = shown(figures["latency_ms"], ".2f") + (" (emulated)" if figures["emulated"] else "")
    return [
        *(build["board"], build["target"], build["model"], figures["status"]),
        wording.measures(figures["metrics"]),
        shown(figures["size_mb"], ".3f"),
        shown(figures["offload"], ".0%"),
        latency,
        build["release"] or "",
    ]
