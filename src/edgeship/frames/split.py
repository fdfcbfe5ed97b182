"""Choosing the calibration and the held-out frames, so that no frame is in both sets."""

import logging
import math
import tempfile
from pathlib import Path
from typing import IO

from edgeship.errors import UserError
from edgeship.frames.files import FrameFiles
from edgeship.frames.inputs import ModelInput
from edgeship.frames.labels.labelled import Labelled
from edgeship.frames.neighbours import LONGEST_GROUP, Stretch
from edgeship.frames.pool import FramePool
from edgeship.frames.selection import Signature, distinct, diverse
from edgeship.frames.settings import CALIBRATION_FRAMES, FRAMES_TO_JUDGE, FrameSettings
from edgeship.frames.source import FrameSource
from edgeship.results.frames import FORMAT, FRAMES, PREPROCESS, FramesRecord, PreprocessRecord

# Unless frames.max_heldout is set, this many frames are held out, or as many as fit in this many bytes.
HELDOUT_FRAMES = 1000
HELDOUT_BYTES = 1 << 30
FEWEST_HELDOUT = 32
FEWEST_CALIBRATION = 32  # however few that leaves to judge by, as long as it leaves as many
FEWEST_STRETCHES = 3  # of a long recording calibrate, so that they show more than one moment of it
# The same two limits on the frames that are examined.
POOL_FRAMES = 10_000
POOL_BYTES = 6 << 30

log = logging.getLogger(__name__)


def split(
    judged: Labelled, separate: list[FrameFiles] | None, inputs: list[ModelInput], settings: FrameSettings, out: Path
) -> None:
    """Writes both sets and their records into `out`. `judged` is split in two, unless `separate` frames calibrate."""
    source = FrameSource(separate or judged.entries, inputs)
    frame_bytes = sum(math.prod(item.shape) * item.dtype.itemsize for item in inputs) // source.batch
    most_heldout = settings.max_heldout or max(FEWEST_HELDOUT, min(HELDOUT_FRAMES, HELDOUT_BYTES // frame_bytes))
    count = settings.count or CALIBRATION_FRAMES
    limit = max(min(POOL_FRAMES, POOL_BYTES // frame_bytes), 2 * (count + most_heldout))
    with tempfile.TemporaryFile(dir=out) as spool:
        pool = heldout_pool = _pool(source, limit, spool, "frames.path")
        unique = distinct(pool.signatures)
        _check_variety(len(unique), len(pool.frames), separate is not None)
        if separate:
            calibration = _diverse(pool, unique, count)
            heldout_pool = _pool(FrameSource(judged.entries, inputs), limit, spool, "evaluate.frames")
            candidates = others = _unlike(heldout_pool, [pool.signatures[index] for index in calibration])
            stretches = heldout_pool.stretches(candidates)
        else:
            stretches = pool.stretches(unique)
            count = _calibration_count(len(unique), settings.count, min(most_heldout, FRAMES_TO_JUDGE))
            calibration, others = _share_out(pool, stretches, count)
            candidates = []
        heldout = _by_digest(heldout_pool, others)[:most_heldout]
        pool.write(calibration, out / "calibration", _groups([] if separate else stretches, calibration))
        groups = _groups(stretches, heldout)
        heldout_pool.write(heldout, out / "heldout", groups, judged)
        if len(set(groups)) < len(heldout):
            log.info("The %d held-out frames are %d groups of neighbours in time", len(heldout), len(set(groups)))

        pools = [pool, heldout_pool] if separate else [pool]
        examined = sum(len(each.frames) for each in pools)
        kept = len(unique) + len(candidates)
        record: FramesRecord = {
            "format": FORMAT,
            "found": sum(each.source.total for each in pools),
            "examined": examined,
            "duplicates": examined - kept,
            "unused": kept - len(calibration) - len(heldout),
            "batch": source.batch,
            "separate": bool(separate),
            "calibration": pool.describe(calibration, out, "calibration"),
            "heldout": heldout_pool.describe(heldout, out, "heldout"),
        }
    FRAMES.write(out, record)
    preprocessing = preprocessing_of(inputs, pool.frames[calibration[0]].are_pictures)
    PREPROCESS.write(out, preprocessing)
    _log_decisions(record, preprocessing)


def _calibration_count(frames: int, stated: int | None, to_judge: int) -> int:
    half = math.ceil(frames / 2)
    if stated is None:
        return min(CALIBRATION_FRAMES, max(frames - to_judge, min(half, FEWEST_CALIBRATION)))
    if frames <= stated:
        log.info("frames.count=%d would leave no frame to hold out, so half of the %d calibrate", stated, frames)
        return half
    return stated


def _by_digest(pool: FramePool, indices: list[int]) -> list[int]:
    """An order that is as good as a random one, and that names cannot change."""
    return sorted(indices, key=lambda index: pool.signatures[index].digest)


def _diverse(pool: FramePool, indices: list[int], count: int) -> list[int]:
    indices = _by_digest(pool, indices)
    return [indices[position] for position in diverse([pool.signatures[index] for index in indices], count)]


def _share_out(pool: FramePool, stretches: list[Stretch], count: int) -> tuple[list[int], list[int]]:
    """The frames that calibrate and those that may be held out. No stretch gives to both, nor do two that touch."""
    frames = [stretch.frames for stretch in stretches]
    by_middle = {indices[len(indices) // 2]: place for place, indices in enumerate(frames)}
    wanted = math.ceil(count * len(frames) / sum(map(len, frames)))
    wanted = min(max(wanted, min(FEWEST_STRETCHES, count, len(frames) // 4)), len(frames) - 1)
    calibrating = {by_middle[index] for index in _diverse(pool, list(by_middle), wanted)}
    others = []
    for place, indices in enumerate(frames):
        if place not in calibrating:
            gap = min(len(indices) // 3, LONGEST_GROUP // 2)
            follows = place - 1 in calibrating and stretches[place].continues
            precedes = place + 1 in calibrating and stretches[place + 1].continues
            others += indices[gap if follows else 0 : len(indices) - (gap if precedes else 0)]
    return _diverse(pool, [index for place in calibrating for index in frames[place]], count), others


def _groups(stretches: list[Stretch], chosen: list[int]) -> list[int]:
    """A number for each chosen frame, which its neighbours share."""
    first = {index: group[0] for stretch in stretches for group in stretch.groups for index in group}
    numbers: dict[int, int] = {}
    return [numbers.setdefault(first.get(index, index), len(numbers)) for index in chosen]


def _unlike(pool: FramePool, calibration: list[Signature]) -> list[int]:
    """The frames of evaluate.frames that repeat neither each other nor a calibration frame."""
    if found := distinct(pool.signatures, calibration):
        return found
    raise UserError(
        "Every frame in evaluate.frames is also a calibration frame, so it would prove nothing",
        "Give other frames, or leave evaluate.frames unset to have frames.path split in two.",
    )


def preprocessing_of(inputs: list[ModelInput], are_pictures: list[bool]) -> PreprocessRecord:
    applied = {
        item.name: item.record() if item.folded or is_picture else None
        for item, is_picture in zip(inputs, are_pictures)
    }
    return {"format": FORMAT, "inputs": applied}


def _log_decisions(record: FramesRecord, preprocessing: PreprocessRecord) -> None:
    log.info(
        "Examined %d of %d frames: %d calibrate, %d are held out, %d are duplicates and %d are not needed",
        record["examined"],
        record["found"],
        len(record["calibration"]),
        len(record["heldout"]),
        record["duplicates"],
        record["unused"],
    )
    if 2 * record["duplicates"] > record["examined"]:
        log.warning("%d of %d frames repeat another, and are left out", record["duplicates"], record["examined"])
    for name, applied in preprocessing["inputs"].items():
        if applied is None:
            log.info("Input '%s' is fed its tensors as they are", name)
        else:
            log.info("Input '%s' has %s", name, ", ".join(f"{key}={value}" for key, value in applied.items()))


def _pool(source: FrameSource, limit: int, spool: IO[bytes], key: str) -> FramePool:
    pool = FramePool(source, source.spread(limit), spool)
    if not pool.frames:
        raise UserError(f"{key} holds no frames", "Give some tens of frames like those that the device will see.")
    return pool


def _check_variety(unique: int, examined: int, separate: bool) -> None:
    remedy = "Give some tens of different frames, like those that the device will see."
    if unique == 1 and examined > 1:
        raise UserError(f"The {examined} frames in frames.path are all alike", remedy)
    if unique == 1 and not separate:
        raise UserError("frames.path holds one frame, which cannot both calibrate and be held out", remedy)
