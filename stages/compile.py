"""compile: the target's bundle. Proves that every file is there and loads."""

from __future__ import annotations

import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from edgeship import targets
from edgeship.errors import UserError
from edgeship.pipeline.config import Config
from edgeship.pipeline.stage import Job, Needs, Stage
from edgeship.quantize.settings import QuantizeSettings
from edgeship.results.bundle import COMPILE, PREDICT, CompileRecord
from edgeship.results.finished import as_shipped
from edgeship.results.frames import PREPROCESS
from edgeship.results.model import IMPORT, INTERFACE
from edgeship.results.quantization import QUANTIZATION
from edgeship.results.task import TASK, TaskRecord
from edgeship.targets.base import Build

if TYPE_CHECKING:
    from edgeship.evaluate.settings import Thresholds
    from edgeship.frames.frameset import Feed, FrameSet

logger = logging.getLogger(__name__)

REFERENCE_STEPS = 16  # at least, for a model with state
BLANK = (
    "Output '{}' is blank on the made-up frames that stay with the bundle. This project checks it on real frames, "
    "but a rollback or a deployment from another would not notice a device that leaves it blank."
)


def needs(config: Config) -> Needs:
    target = config.target
    if target.reference_frames < 1:
        raise UserError(f"target.reference_frames is {target.reference_frames}", "Set it to 1 or more.")
    params = {
        "target": target.build_key(),
        "scheme": target.scheme(config.quantize.scheme),
        "reference_frames": target.reference_frames,
        "quantize_again": _quantize_again(config),
        "thresholds": _thresholds(config),
    }
    return Needs(
        params,
        libraries=("numpy", "onnx", "onnx-ir", "onnxruntime"),
        modules=(type(target).__module__,),
        shipped=(*target.shipped_files(), Path(targets.__file__).with_name(PREDICT)),
    )


def _quantize_again(config: Config) -> QuantizeSettings | None:
    return config.quantize if config.target.quantises_again() else None


def _thresholds(config: Config) -> Thresholds | None:
    """Left out where they choose nothing, so that changing the gate does not compile again."""
    settings, scheme = _quantize_again(config), config.target.scheme(config.quantize.scheme)
    return config.evaluate.thresholds() if settings and scheme and settings.asks_the_gate(scheme.has_16_bits) else None


def run(job: Job) -> None:
    from edgeship.frames.classes import class_names
    from edgeship.graph.partition.offload import short_of_work
    from edgeship.targets.bundle import seal
    from edgeship.targets.describing import describe

    target, build = job.config.target, _empty_build(job)
    built = target.build(build)
    size = built.size_bytes or _size(build.bundle, built.left_behind)
    state = build.calibration.state
    count = min(max(target.reference_frames, REFERENCE_STEPS if state else 0), len(build.calibration))
    imported, quantized = as_shipped(job.out, build.imported), as_shipped(job.out, build.quantized)
    interface, task = INTERFACE.read(imported), TASK.read(quantized)
    chosen, references, blank = _reference_frames(build.calibration, imported / "float.onnx", task, count)
    real = _from_rest(build.calibration, [build.calibration[index] for index in chosen])
    names = partial(class_names, job.inputs["frames"])
    description = describe(build.bundle, target, interface, build.preprocess, task, names, state)
    manifest = seal(build.bundle, target, built, interface, references, real, description, state)
    findings = [*built.findings, *(BLANK.format(name) for name in blank)]
    for sentence in findings:
        logger.info("%s", sentence)
    logger.info("The bundle for %s is %s, and its model takes %d bytes", target.name, manifest["status"], size)
    record: CompileRecord = {
        "status": manifest["status"],
        "remaining": built.remaining,
        "findings": findings,
        "offload": built.offload,
        "size_bytes": size,
        "reference_frames": [build.calibration.names[index] for index in chosen],
    }
    if built.layers:
        record["layers"] = built.layers
    if built.estimate:
        record["estimate"] = built.estimate
    COMPILE.write(job.out, record)
    outline = IMPORT.read(build.imported)["graph"]
    if built.offload and (failure := short_of_work(outline, built.offload, target.profile())):
        job.fail(failure)


def _empty_build(job: Job) -> Build:
    """Makes the folders that the target is to fill, and gathers what it is given."""
    from edgeship.frames.classes import class_names
    from edgeship.frames.float_states import with_states
    from edgeship.frames.frameset import FrameSet
    from edgeship.tasks.detection.names import names_in_place

    bundle, notes = job.out / "bundle", job.out / "notes"
    bundle.mkdir()
    notes.mkdir()
    is_quantized = QUANTIZATION.read(job.inputs["quantize"])["scheme"] is not None
    return Build(
        imported=job.inputs["import"],
        quantized=job.inputs["quantize"],
        scheme=job.config.target.scheme(job.config.quantize.scheme) if is_quantized else None,
        calibration=with_states(FrameSet(job.inputs["frames"] / "calibration"), job.inputs["import"] / "float.onnx"),
        preprocess=PREPROCESS.read(job.inputs["frames"]),
        bundle=bundle,
        notes=notes,
        class_names=names_in_place(TASK.read(job.inputs["quantize"]), partial(class_names, job.inputs["frames"])),
        quantize_again=_quantize_again(job.config),
        thresholds=_thresholds(job.config),
    )


def _reference_frames(
    calibration: FrameSet, float_model: Path, task: TaskRecord, count: int
) -> tuple[list[int], list[Feed], list[str]]:
    """The places of the real ones, the made-up ones, and the outputs that those leave blank."""
    from edgeship.frames.liveliness import Liveliness
    from edgeship.frames.stand_ins import stand_ins
    from edgeship.graph import runtime

    model = runtime.session(float_model, optimise=True)
    layouts = [head["layout"] for head in task["heads"] if "layout" in head]
    scores = [part for layout in layouts for part in (*layout["objectness"], *layout["scores"])]
    liveliness = Liveliness(calibration, partial(runtime.run, model), scores)
    frames, blank = stand_ins(calibration, count, liveliness)
    return liveliness.real_frames(count), _from_rest(calibration, frames), blank


def _from_rest(calibration: FrameSet, frames: list[Feed]) -> list[Feed]:
    """A sequence is run from a state of zeros. Any other would also remember real frames."""
    at_rest = {name: calibration[0][name] for name in calibration.state}
    return [frame | at_rest for frame in frames]


def _size(bundle: Path, left_behind: str | None) -> int:
    files = [path for path in bundle.rglob("*") if path.is_file()]
    return sum(path.stat().st_size for path in files if path.relative_to(bundle).parts[0] != left_behind)


INPUTS = ("import", "quantize", "frames/calibration", "frames/preprocess.json", "frames/classes.json")
STAGE = Stage("compile", INPUTS, needs, run)
