"""The guard before a release is replaced: each new model against the live one, both run on the device."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from edgeship.devices import identity
from edgeship.devices.agent.releases.manifest import reference_path
from edgeship.devices.bundle import BundleFolder
from edgeship.devices.rollout import RunsLive
from edgeship.errors import UserError
from edgeship.pipeline.config import Config
from edgeship.pipeline.entry import Entry
from edgeship.pipeline.origin import frames_entry
from edgeship.pipeline.store import Store
from edgeship.results.bundle import Manifest
from edgeship.results.device import HeldModel, ReleaseContents
from edgeship.results.difference import Difference

if TYPE_CHECKING:
    from edgeship.evaluate.versus import Answers
    from edgeship.frames.frameset import Feed

log = logging.getLogger(__name__)

EMULATED_FEEDS = 32
MADE_UP_FEEDS = 64
REPLACE = "If you mean to replace it, add device.replace=true."


@dataclass(frozen=True)
class Challenger:
    """A new model, and what it is judged by."""

    bundle: Path
    manifest: Manifest
    config: Config
    frames: Callable[[], Entry | None]  # the result of its frames stage
    outdone: set[str] = field(default_factory=set)  # the live bundles that it was found fit to replace


class Guard:
    """Compares each model that has been retrained with the live one, on the first board that has that live."""

    def __init__(self, by_folder: dict[str, Challenger]) -> None:
        self._by_folder = by_folder
        self._lock = threading.Lock()

    def __call__(self, live: ReleaseContents, new: ReleaseContents, runs: RunsLive) -> None:
        successors = {model["folder"]: model for model in new["models"]}
        for model in live["models"]:
            successor, challenger = successors[model["folder"]], self._by_folder[model["folder"]]
            sources = _sources(successor, new)
            if model["bundle"] == successor["bundle"] or (sources and sources == _sources(model, live)):
                continue  # the gate has held both to one float model
            with self._lock:
                if model["bundle"] not in challenger.outdone:
                    old, now = partial(runs, live["release"], model), partial(runs, new["release"], successor)
                    _require_no_worse(identity.name_of(successor, new) or "The new model", challenger, old, now)
                    challenger.outdone.add(model["bundle"])


def guard_for(bundle: Path, config: Config, store: Store) -> Guard:
    """For a release that no run of this process has made. Its frames are looked for in the store."""
    return Guard(
        {
            folder: Challenger(bundle / folder, manifest, config, partial(frames_entry, manifest, store))
            for folder, manifest in BundleFolder(bundle).bundles.items()
        }
    )


def _sources(model: HeldModel, release: ReleaseContents) -> list[str]:
    """The hashes of a model's files, as its release records them. A bundle that was deployed by itself has none."""
    name = identity.name_of(model, release)
    hashes = next((origin["hashes"] for origin in release["provenance"] if origin["model"] == name), {})
    return sorted(digest for name, digest in hashes.items() if name != "frames")


def _require_no_worse(name: str, challenger: Challenger, old: Answers, new: Answers) -> None:
    from edgeship.devices.answers import DoesNotRun

    def must_run(feeds: Iterable[Feed]) -> Iterator[Feed]:
        try:
            yield from new(feeds)
        except DoesNotRun:
            cause = f"{name} does not run on the frames on which it was to be compared with the live model"
            raise UserError(cause, f"Check the device with `edgeship doctor`. {REPLACE}") from None

    frames = challenger.frames() if "task" in challenger.manifest else None  # edgeship 0.1 recorded no task
    try:
        if frames:
            difference = _on_held_out(challenger, frames, old, must_run)
        else:
            difference = _on_made_up(challenger, old, must_run)
    except DoesNotRun:
        log.warning("The live release no longer runs, so %s was not compared with it", name)
        return
    if difference["verdict"] != "fit":
        remedy = REPLACE if frames else f"Do this in the project that built it, or after `dvc pull` there. {REPLACE}"
        raise UserError(f"{name} is not fit to replace the live model. {difference['reason']}", remedy)
    log.log(logging.INFO if frames else logging.WARNING, "%s against the live release: %s", name, difference["reason"])


def _on_held_out(challenger: Challenger, frames: Entry, old: Answers, new: Answers) -> Difference:
    from edgeship.evaluate import versus
    from edgeship.frames.frameset import FrameSet

    config, held_out = challenger.config, FrameSet(frames.folder / "heldout")
    most = EMULATED_FEEDS if config.target.run_is_slow() else versus.MOST_FEEDS
    return versus.compare(old, new, held_out, challenger.manifest["task"], config.evaluate.thresholds(), most)


def _on_made_up(challenger: Challenger, old: Answers, new: Answers) -> Difference:
    from itertools import islice

    import numpy as np

    from edgeship.evaluate import versus
    from edgeship.frames.stand_ins import made_up

    ports = challenger.manifest["inputs"]
    stacks = [np.load(challenger.bundle / reference_path("input", position)) for position in range(len(ports))]
    references = [{port["name"]: values for port, values in zip(ports, frame)} for frame in zip(*stacks)]

    def feeds() -> Iterator[Feed]:
        return islice(made_up(references), MADE_UP_FEEDS)

    return versus.compare_unseen(old(feeds()), new(feeds()), challenger.manifest.get("state", {}))
