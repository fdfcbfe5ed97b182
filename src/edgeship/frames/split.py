"""Making the calibration and held-out sets.

frames.json:
    format       1
    found        frames in the source, with those of evaluate.frames
    examined     those that were decoded: all, unless the source is very large
    duplicates   examined frames that repeat another, exactly or all but
    unused       distinct frames that neither set needed
    batch        frames in one feed of the model
    separate     whether the held-out frames came from evaluate.frames
    calibration, heldout
                 [{"name", "label": int or null, "thumbnail": a JPEG's path from this file, or null}]

preprocess.json:
    format       1
    inputs       {name: null where tensors were fed as they are, or {"height", "width", "channels", "layout", "resize",
                 "crop_fraction", "interpolation", "pad_value", "pad_at", "mean", "scale", "folded"}}.
                 The model's value is (pixel - mean) * scale, channel by channel; if folded, the model computes that.
"""

import math
import tempfile
from pathlib import Path
from typing import IO

from edgeship.errors import UserError
from edgeship.files import write_json
from edgeship.frames.inputs import Input
from edgeship.frames.listing import Entry
from edgeship.frames.pool import FORMAT, Pool
from edgeship.frames.selection import distinct, diverse
from edgeship.frames.settings import FrameSettings
from edgeship.frames.source import Source

HELDOUT_FRAMES, HELDOUT_BYTES, FEWEST_HELDOUT = 1000, 1 << 30, 32
POOL_FRAMES, POOL_BYTES = 10_000, 6 << 30


def split(
    entries: list[Entry], separate: list[Entry] | None, inputs: list[Input], settings: FrameSettings, out: Path
) -> None:
    """`separate` lists evaluate.frames, if that is set."""
    source = Source(entries, inputs)
    frame_bytes = sum(math.prod(item.shape) * item.dtype.itemsize for item in inputs) // source.batch
    most_heldout = settings.max_heldout or max(FEWEST_HELDOUT, min(HELDOUT_FRAMES, HELDOUT_BYTES // frame_bytes))
    limit = max(min(POOL_FRAMES, POOL_BYTES // frame_bytes), 2 * (settings.count + most_heldout))
    with tempfile.TemporaryFile(dir=out) as spool:
        pool = other = _pool(source, limit, spool, "frames.path")
        unique = distinct(pool.prints)
        _check_variety(len(unique), len(pool.names), separate is not None)
        count = settings.count if separate or len(unique) > settings.count else math.ceil(len(unique) / 2)
        calibration = [unique[index] for index in diverse([pool.prints[index] for index in unique], count)]
        if separate:
            other = _pool(Source(separate, inputs), limit, spool, "evaluate.frames")
            rest = distinct(other.prints, [pool.prints[index] for index in calibration])
            if not rest:
                raise UserError(
                    "Every frame in evaluate.frames is also a calibration frame, so it would prove nothing",
                    "Give other frames, or leave evaluate.frames unset to have frames.path split in two.",
                )
        else:
            calibrating = set(calibration)
            rest = [index for index in unique if index not in calibrating]
        heldout = rest[:most_heldout]  # the order of digests is as good as a random one
        pool.write(calibration, out / "calibration")
        other.write(heldout, out / "heldout")
        pools = [pool, other] if separate else [pool]
        examined = sum(len(each.names) for each in pools)
        kept = len(unique) + (len(rest) if separate else 0)
        record = {
            "format": FORMAT,
            "found": sum(each.source.total for each in pools),
            "examined": examined,
            "duplicates": examined - kept,
            "unused": kept - len(calibration) - len(heldout),
            "batch": source.batch,
            "separate": bool(separate),
            "calibration": pool.describe(calibration, out, "calibration"),
            "heldout": other.describe(heldout, out, "heldout"),
        }
    write_json(out / "frames.json", record)
    applied = {
        item.name: item.record() if item.folded or is_picture else None
        for item, is_picture in zip(inputs, pool.places[calibration[0]][1])
    }
    write_json(out / "preprocess.json", {"format": FORMAT, "inputs": applied})


def _pool(source: Source, limit: int, spool: IO[bytes], key: str) -> Pool:
    pool = Pool(source, limit, spool)
    if not pool.names:
        raise UserError(f"{key} holds no frames", "Give some tens of frames like those that the device will see.")
    return pool


def _check_variety(unique: int, examined: int, separate: bool) -> None:
    remedy = "Give some tens of different frames, like those that the device will see."
    if unique == 1 and examined > 1:
        raise UserError(f"The {examined} frames in frames.path are all alike", remedy)
    if unique == 1 and not separate:
        raise UserError("frames.path holds one frame, which cannot both calibrate and be held out", remedy)
