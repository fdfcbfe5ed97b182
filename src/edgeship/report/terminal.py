"""Summaries as plain text, for the terminal and for Prefect's logs."""

from collections.abc import Sequence

from edgeship.logs import printable
from edgeship.report import product, sweep
from edgeship.report.wording import count, facts, failures, kept, verdict
from edgeship.results.model import ImportRecord
from edgeship.results.summary import Summary, SweepSummary

REFUSALS_SHOWN = 40


def columns(rows: Sequence[Sequence[object]], indent: str = "") -> str:
    cells = [[printable(str(cell)).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join((indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells)


def run_text(summary: Summary) -> str:
    """The lines that close a run: its stages, its key figures and its verdict."""
    if "builds" in summary:
        closing = [
            *product.failures(summary),
            *kept(summary),
            f"{summary['status']}: {product.product_verdict(summary)}",
        ]
        return columns(product.build_cells(summary)) + "\n\n" + printable("\n".join(closing))
    stages = [
        [name, "cached" if stage["cached"] else f"{stage['seconds']:.1f} s"]
        for name, stage in summary["stages"].items()
    ]
    blocks = [columns(stages), columns(facts(summary))]
    if labels := summary["labels"]:
        blocks.append("The device says:\n" + columns(labels, "  "))
    notes = [*summary["findings"], *kept(summary), f"{summary['status']}: {verdict(summary)}"]
    if command := summary.get("next_command"):
        others = summary.get("other_commands", [])
        notes[-1:-1] = [f"To try next: {command}", *(f"Or, if the output is of this kind: {other}" for other in others)]
    return "\n\n".join([*filter(None, blocks), printable("\n".join(notes))])


def import_text(record: ImportRecord) -> str:
    """What the import changed, and what the target refuses, as `edgeship check` prints it."""
    before, after, offload = record["layers_before"], record["layers_after"], record["offload"]
    layers = [[op, before.get(op, 0), after.get(op, 0)] for op in sorted({*before, *after})]
    total = ["all", sum(before.values()), sum(after.values())]
    blocks = [columns([["Layer", "Before", "After"], *layers, total])]
    if passes := record["passes"]:
        blocks.append("Simplified:\n" + columns([[one["name"], one["count"]] for one in passes], "  "))
    if rewrites := record["rewrites"]:
        rows = []
        for rewrite in rewrites:
            added = rewrite["macs_after"] - rewrite["macs_before"]
            rows.append([rewrite["node"], rewrite["op"], rewrite["rule"], f"{added:+,} MACs"])
        blocks.append("Rewritten for the target, and checked:\n" + columns(rows, "  "))
    if undone := record["undone"]:
        rows = [[one["name"], one["detail"]] for one in undone]
        blocks.append("Undone, as they changed a result (our bug; please report it):\n" + columns(rows, "  "))
    sizes: dict[int, list[str]] = {}
    for node in record["graph"]:
        if node["subgraph"] is not None:
            sizes.setdefault(node["subgraph"], []).append(node["name"])
    rows = [
        [str(index), count(len(names), "node"), f"{names[0]} to {names[-1]}"] for index, names in sorted(sizes.items())
    ]
    blocks.append("Subgraphs on the accelerator:\n" + (columns(rows, "  ") or "  none"))
    offered = set()
    for refused in offload["refused"][:REFUSALS_SHOWN]:
        rows = [["rule", refused["rule"]], ["found", refused["found"]]]
        if refused["remedy"] not in offered:
            rows.append(["remedy", refused["remedy"]])
            offered.add(refused["remedy"])
        blocks.append(printable(f"Refused: {refused['node']} ({refused['op']})\n") + columns(rows, "  "))
    if len(offload["refused"]) > REFUSALS_SHOWN:
        blocks.append(f"The report lists all {len(offload['refused'])} refusals.")
    if offers := record["offers"]:
        rows = [[offer["node"], offer["rule"], offer["note"]] for offer in offers]
        blocks.append("Not applied, as they are only approximate:\n" + columns(rows, "  "))
    return "\n\n".join(blocks) + "\n"


def sweep_text(table: SweepSummary) -> str:
    """The lines that close a sweep. The last are the commands for each model's best point."""
    header, *rows = sweep.cells(table)
    errors = failures((point["point"], point["error"]) for point in table["points"])
    commands = [point["command"] for point in table["points"] if sweep.is_best(point, table)]
    closing = [*errors, *kept(table), table["verdict"], *commands]
    return "\n" + columns([header, *rows]) + "\n\n" + printable("\n".join(closing))
