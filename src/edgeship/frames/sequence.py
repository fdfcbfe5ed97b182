"""The calibration and held-out sequences of a model with state. Steps keep their order, and alike ones all stay."""

import logging
import math
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from edgeship.errors import UserError
from edgeship.frames.files import FrameFiles
from edgeship.frames.frameset import INDEX
from edgeship.frames.inputs import ModelInput
from edgeship.frames.labels.labelled import Labelled
from edgeship.frames.neighbours import LONGEST_GROUP
from edgeship.frames.pool import FramePool
from edgeship.frames.settings import FrameSettings
from edgeship.frames.source import FrameSource, MissingInput, is_named_after
from edgeship.frames.split import FEWEST_HELDOUT, HELDOUT_BYTES, preprocessing_of
from edgeship.pasting import mapping_override
from edgeship.results.frames import FORMAT, FRAMES, PREPROCESS, FramesRecord, StateInput
from edgeship.results.model import Interface

LONG = 1024  # steps. A shorter sequence is played again and again, so that a state that drifts or grows shows it
MOST_HELDOUT = 4 * LONG
CALIBRATION_BYTES = 1 << 28
RUNS = 4  # of calibration steps, spread over the recording
FEWEST_STEPS = 3 * RUNS

log = logging.getLogger(__name__)


def require_known_state(interface: Interface) -> None:
    """A model that is judged with recorded state can pass and still be useless, so a doubt is never passed over."""
    if guesses := interface.get("possible_state"):
        ports = {port["name"]: port for port in (*interface["inputs"], *interface["outputs"])}
        pairs = interface.get("state", {})
        yes, no = (mapping_override("model.state", answer) for answer in (pairs | guesses, pairs))
        for name, output in guesses.items():
            if len({(math.prod(ports[each]["shape"]), ports[each]["dtype"]) for each in (name, output)}) > 1:
                raise UserError(
                    f"Input '{name}' is named like the state that output '{output}' gives, but has another size or "
                    "type, so the model cannot be judged with its own state",
                    f"Add {no} to judge single steps on states that you record, which shows no drift. Better, export "
                    "the model so that it gives its state back as it takes it.",
                )
        name, output = next(iter(guesses.items()))
        raise UserError(
            f"Input '{name}' has the shape of output '{output}', so it may be state that is fed from the step before",
            f"If it is, add {yes}. If not, add {no}.",
        )


@contextmanager
def offering_state(interface: Interface) -> Iterator[None]:
    """An input that the user gave no frames for may be state, which needs none."""
    try:
        yield
    except MissingInput as error:
        if not interface.get("feedable"):
            raise
        name, output = interface["feedable"][0]
        setting = mapping_override("model.state", interface.get("state", {}) | {name: output})
        offer = f"If '{name}' is state that is fed from output '{output}' of the step before, add {setting} instead."
        raise UserError(error.cause, f"{error.remedy} {offer}") from None


def without_recorded_state(
    entries: list[FrameFiles], inputs: list[ModelInput], state: dict[str, str]
) -> list[FrameFiles]:
    """Leaves out the files of states, in a list's columns or in a folder. Arrays in an .npz are simply not read."""
    kept = []
    for entry in entries:
        if len(entry.files) == len(inputs):
            files = tuple(file for file, item in zip(entry.files, inputs) if item.name not in state)
            kept.append(replace(entry, files=files))
        elif not any(is_named_after(entry, item) for item in inputs if item.name in state):
            kept.append(entry)
    return kept or entries


def split_sequence(
    judged: Labelled,
    separate: list[FrameFiles] | None,
    inputs: list[ModelInput],
    state: dict[str, str],
    settings: FrameSettings,
    out: Path,
) -> None:
    """As `split`. The sets hold no states, as each model that runs on them makes its own."""
    signals = [item for item in inputs if item.name not in state]
    if folded := [item.name for item in inputs if item.name in state and item.folded]:
        raise UserError(f"State '{folded[0]}' would be normalised like a picture", "Unset model.fold_preprocess.")
    step_bytes = sum(math.prod(item.shape) * item.dtype.itemsize for item in inputs)
    most_calibration = settings.count or max(FEWEST_HELDOUT, min(LONG, CALIBRATION_BYTES // step_bytes))
    most_heldout = settings.max_heldout or max(FEWEST_HELDOUT, min(MOST_HELDOUT, HELDOUT_BYTES // step_bytes))
    source = _source(separate or judged.entries, signals, "frames.path")
    if separate:
        heldout_source = _source(judged.entries, signals, "evaluate.frames")
        early, late = _runs(source.total, most_calibration), _runs(heldout_source.total, most_heldout)
    else:
        heldout_source = source
        early, late = _share_out(source.total, min(most_calibration, source.total // 3), most_heldout)
    with tempfile.TemporaryFile(dir=out) as spool:
        pool, heldout_pool = FramePool(source, early, spool), FramePool(heldout_source, late, spool)
        unseen = _unseen(pool, heldout_pool)
        calibration = _lengthened(list(range(len(early))), most_calibration)
        heldout = _lengthened(unseen, most_heldout)
        # A step that is played again stays in its group, and so adds nothing to the evidence.
        pool.write(calibration, out / "calibration", [step // LONGEST_GROUP for step in calibration])
        heldout_pool.write(heldout, out / "heldout", [step // LONGEST_GROUP for step in heldout], judged)
        record: FramesRecord = {
            "format": FORMAT,
            "found": source.total + (heldout_source.total if separate else 0),
            "examined": len(early) + len(late),
            "duplicates": len(late) - len(unseen),
            "unused": 0,
            "batch": 1,
            "separate": bool(separate),
            "calibration": pool.describe(calibration[: len(early)], out, "calibration"),
            "heldout": heldout_pool.describe(heldout, out, "heldout"),
        }
    FRAMES.write(out, record)
    preprocessing = preprocessing_of(signals, pool.frames[0].are_pictures)
    preprocessing["inputs"] = {item.name: preprocessing["inputs"].get(item.name) for item in inputs}
    PREPROCESS.write(out, preprocessing)
    carried = [
        StateInput(name=item.name, shape=list(item.shape), dtype=item.dtype.name, output=state[item.name])
        for item in inputs
        if item.name in state
    ]
    for folder in (out / "calibration", out / "heldout"):
        INDEX.write(folder, {**INDEX.read(folder), "state": carried})
    log.info("%d steps calibrate; %d are held out, and are played as %d", len(early), len(unseen), len(heldout))


def _source(entries: list[FrameFiles], signals: list[ModelInput], key: str) -> FrameSource:
    source = FrameSource(entries, signals)
    if source.batch > 1:
        raise UserError(
            f"The model has state, and takes {source.batch} frames at each step",
            "Give tensors of the shape [steps, *input shape], or set the batch to 1 with model.shape.",
        )
    if source.total < FEWEST_STEPS:
        raise UserError(
            f"The model has state, and {key} holds only {source.total} step(s)",
            "Give a recording of a thousand steps or so, in time order.",
        )
    return source


def _runs(total: int, count: int) -> list[int]:
    """About `count` steps, in unbroken runs that start at even distances."""
    if count >= total:
        return list(range(total))
    starts = [run * total // RUNS for run in range(RUNS)]
    return [start + step for start in starts for step in range(max(1, count // RUNS))]


def _share_out(total: int, count: int, most_heldout: int) -> tuple[list[int], list[int]]:
    """Each part of the recording gives its first steps to calibration and, after a gap, the rest to be held out."""
    calibration = _runs(total, count)
    gap = min(LONGEST_GROUP // 2, total // 50)
    near = {step + shift for step in calibration for shift in range(-gap, gap + 1)}
    others = [step for step in range(total) if step not in near]
    return calibration, [others[place] for place in _runs(len(others), most_heldout)]


def _unseen(calibration: FramePool, heldout: FramePool) -> list[int]:
    """The held-out steps that are no copy of one that calibrates. Silence, which recurs in both, is no copy."""
    seen, held = (Counter(signature.digest for signature in pool.signatures) for pool in (calibration, heldout))
    if len(seen) == 1 or held.keys() <= seen.keys():
        raise UserError(
            "The steps are all alike, or every held-out step is also a calibration step, so they would prove nothing",
            "Give a longer or more varied recording, and another one in evaluate.frames if you set that.",
        )
    return [step for step, signature in enumerate(heldout.signatures) if seen[signature.digest] != 1]


def _lengthened(steps: list[int], most: int) -> list[int]:
    return list(islice(cycle(steps), max(len(steps), min(LONG, most))))
