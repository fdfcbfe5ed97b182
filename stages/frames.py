"""Calibration and held-out frames: disjoint, readable, and fitted to the model's inputs."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from edgeship.errors import UserError
from edgeship.frames.files import kind
from edgeship.frames.labels.files import NO_LABELS, LabelFiles, is_within, label_files
from edgeship.frames.listing import FrameListing, listing, pass_over
from edgeship.pipeline.stage import Job, Needs, Stage
from edgeship.results.model import INTERFACE

if TYPE_CHECKING:
    from edgeship.frames.inputs import ModelInput
    from edgeship.pipeline.config import Config


def listed(config: Config) -> tuple[dict[str, FrameListing], LabelFiles | None]:
    """The sources of frames, of which the last is judged by, and the files of its labels."""
    sets = {"frames": listing(config.frames.path, "frames.path")}
    if config.evaluate.frames is not None:
        sets["heldout"] = listing(config.evaluate.frames, "evaluate.frames")
    labels = config.evaluate.labels
    if labels is None or labels == NO_LABELS:
        return sets, None
    sets = {role: _without_masks(found, Path(labels)) for role, found in sets.items()}
    judged = sets.get("heldout", sets["frames"])
    return sets, label_files(labels, [entry.files[0] for entry in judged.entries])


def _without_masks(found: FrameListing, labels: Path) -> FrameListing:
    """A folder of masks may lie inside the folder of frames."""
    outside = [entry for entry in found.entries if not is_within(entry.files[0], labels)]
    return replace(found, entries=outside or found.entries)


def needs(config: Config) -> Needs:
    sets, labels = listed(config)
    sources = {
        f"{role}/{entry.name or 'file'}#{row}.{column}": file
        for role, found in sets.items()
        for row, entry in enumerate(found.entries)
        for column, file in enumerate(entry.files)
    }
    kinds = sorted({str(kind(file)) for file in sources.values()})
    if names := config.evaluate.class_names:
        if not Path(names).is_file():
            raise UserError(f"evaluate.class_names is {names}, which is no file", "Give one name a line.")
        sources[f"class_names{Path(names).suffix}"] = Path(names)
    judged = sets.get("heldout", sets["frames"]).entries
    if labels:
        own = {str(row): labels.each.get(entry.files[0]) for row, entry in enumerate(judged)}
        sources |= {f"labels/{row}": file for row, file in {"all": labels.whole, **own}.items() if file}
    params = {
        "count": config.frames.count,
        "max_heldout": config.frames.max_heldout,
        "preprocess": config.preprocess,
        "fold_preprocess": config.model.fold_preprocess,
        "kinds": kinds,
        "labels": {role: [entry.written or entry.label for entry in found.entries] for role, found in sets.items()},
        "label_format": labels.format if labels else config.evaluate.labels,
        "folders": [entry.files[0].absolute().parent.name for entry in judged if labels and labels.format == "folders"],
        # A file that is passed over can only stop the stage, so its size stands for its content.
        "passed_over": [
            (entry.name, entry.files[0].stat().st_size) for found in sets.values() for entry in found.passed_over
        ],
    }
    return Needs(params, sources, ("numpy", "pillow", *(["av"] if "video" in kinds else [])))


def run(job: Job) -> None:
    from edgeship.frames.classes import model_classes
    from edgeship.frames.frameset import FrameSet, note_labels
    from edgeship.frames.inputs import model_inputs
    from edgeship.frames.labels.labelled import Labelled, labelled, unlabelled
    from edgeship.frames.sequence import offering_state, require_known_state, split_sequence, without_recorded_state
    from edgeship.frames.split import split

    config = job.config
    sets, label_source = listed(config)
    interface = INTERFACE.read(job.inputs["shapes"])
    inputs = model_inputs(interface["inputs"], config.preprocess, config.model.fold_preprocess)
    require_known_state(interface)
    if state := interface.get("state", {}):
        sets = {
            role: replace(found, entries=without_recorded_state(found.entries, inputs, state))
            for role, found in sets.items()
        }
    for found in sets.values():
        _check_passed_over(found, [item for item in inputs if item.name not in state])
    names = config.evaluate.class_names
    classes = model_classes(Path(names) if names else None, interface.get("metadata", {}))
    entries = sets.get("heldout", sets["frames"]).entries
    if config.evaluate.labels == NO_LABELS:
        judged = Labelled(unlabelled(entries), classes)
    else:
        judged = labelled(entries, label_source, classes, interface)
    separate = sets["frames"].entries if "heldout" in sets else None
    with offering_state(interface):
        if state:
            split_sequence(judged, separate, inputs, state, config.frames, job.out)
        else:
            split(judged, separate, inputs, config.frames, job.out)
    note_labels(job.out / "calibration", FrameSet(job.out / "heldout").label_kind)
    judged.classes.write(job.out)


def _check_passed_over(found: FrameListing, inputs: list[ModelInput]) -> None:
    from edgeship.frames.source import FrameSource, frames_in

    counts = {entry.files[0]: frames_in(entry.files[0], inputs) for entry in found.passed_over}
    if counts and sum(counts.values()) > (used := FrameSource(found.entries, inputs).total):
        largest = max(counts, key=lambda file: counts[file])
        more = f" and {len(counts) - 1} more file(s)" if len(counts) > 1 else ""
        pass_over(f"The {sum(counts.values())} frames in {largest}{more}", used, "Name that file as the frames")


STAGE = Stage("frames", ("shapes/io.json",), needs, run)
