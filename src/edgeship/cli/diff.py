"""`edgeship diff`: one build against another, or against what is live."""

import runpy
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import cast

from edgeship.cli.output import report
from edgeship.devices.answers import live_answers
from edgeship.devices.bundle import BundleFolder
from edgeship.errors import UserError
from edgeship.evaluate import versus
from edgeship.flows.project import Project
from edgeship.frames.frameset import Feed, FrameSet
from edgeship.logs import printable
from edgeship.pipeline.entry import open_entry
from edgeship.pipeline.folder import finished_summary
from edgeship.report import terminal, wording
from edgeship.results.bundle import Manifest
from edgeship.results.device import HeldModel
from edgeship.results.difference import Difference
from edgeship.results.summary import Summary


def diff(build: Path, against: Path | None, overrides: list[str], as_json: bool) -> int:
    """Both are given the held-out frames of `build`. The exit code is 0 only if it is fit to replace the other."""
    project = Project(Path.cwd())
    summary = cast(Summary, finished_summary(build) or {})
    if "evaluate" not in summary.get("stages", {}):
        raise UserError(f"{build} holds no finished build", "Give a run's `out`, or out/<board>/<model> of a product.")
    new = _opened(build)
    if "task" not in new.only_manifest():
        raise UserError(f"An earlier edgeship made {build}", f"Run it again: {summary['command']}")
    old: Manifest | HeldModel
    if against:
        opened = _opened(against)
        old, old_answers = opened.only_manifest(), _answers(opened)
    else:
        old, old_answers = _live(project, summary.get("model"), [*_its_board(build), *overrides])
    with project.store.in_use():
        frames = FrameSet(_stored(project, summary, "frames") / "heldout")
        limits = project.config(overrides).evaluate.thresholds()
        difference = versus.incompatibility(old, new.only_manifest()) or versus.compare(
            old_answers, _answers(new), frames, new.only_manifest()["task"], limits
        )
    report(difference, _text(difference), as_json)
    return 0 if difference["verdict"] == "fit" else 1


def _its_board(build: Path) -> list[str]:
    """A product's build lies in out/<board>/<model>."""
    board = build.absolute().parent
    table = cast(Summary, finished_summary(board.parent) or {})
    its_own = any((each["board"], each["model"]) == (board.name, build.name) for each in table.get("builds", []))
    return [f"product={table['product']}", f"board={board.name}"] if its_own else []


def _live(project: Project, model: str | None, overrides: list[str]) -> tuple[HeldModel, versus.Answers]:
    ask = partial(live_answers, project.device_config(overrides).device, project.folder, model)
    _, held, _ = ask([])
    return held, lambda feeds: ask(feeds)[2]


def _opened(folder: Path) -> BundleFolder:
    bundle = BundleFolder(folder / "bundle" if (folder / "bundle").is_dir() else folder)
    bundle.check_hashes()
    return bundle


def _stored(project: Project, summary: Summary, stage: str) -> Path:
    if entry := open_entry(project.store.entries / summary["stages"][stage]["entry"]):
        return entry.folder
    raise UserError(f"The store no longer has that build's {stage} stage", f"Run it again: {summary['command']}")


def _answers(bundle: BundleFolder) -> versus.Answers:
    def answers(feeds: Iterable[Feed]) -> Iterable[Feed]:
        try:
            infer = runpy.run_path(str(bundle.folder / "runner.py"))["load"](bundle.folder, bundle.only_manifest())
        except Exception as error:  # a vendor's runtime raises what it likes
            cause = f"{bundle.folder} does not run on this machine: {error}"
            raise UserError(
                cause, f"Compare it where {bundle.only_manifest()['target']}'s runtime is installed."
            ) from error
        state = bundle.only_manifest().get("state", {})  # a runner keeps its own, unless it is given one
        return (infer({name: values for name, values in feed.items() if name not in state}) for feed in feeds)

    return answers


def _text(difference: Difference) -> str:
    rows = [[f"Relation of {name}", f"{value:.2f}"] for name, value in difference["relation"].items()]
    if difference["frames"]:
        frames = wording.count(difference["frames"], "held-out frame")
        rows.append(["Agreement", f"{wording.measures(difference['agreement'])}, on {frames}"])
    closing = printable(f"{difference['verdict']}: {difference['reason']}.")
    return "\n\n".join(filter(None, [terminal.columns(rows), closing]))
