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
from edgeship.results.task import TASK
from edgeship.targets.base import Build

if TYPE_CHECKING:
    from edgeship.evaluate.settings import Thresholds
    from edgeship.frames.frameset import Feed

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
    real = [build.calibration[index] for index in range(count)]
    imported, quantized = as_shipped(job.out, build.imported), as_shipped(job.out, build.quantized)
    references, blank = _stand_ins(build, imported / "float.onnx", count)
    interface, task = INTERFACE.read(imported), TASK.read(quantized)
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
        "reference_frames": build.calibration.names[:count],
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
        class_names=class_names(job.inputs["frames"]),
        quantize_again=_quantize_again(job.config),
        thresholds=_thresholds(job.config),
    )


def _stand_ins(build: Build, float_model: Path, count: int) -> tuple[list[Feed], list[str]]:
    from edgeship.frames.stand_ins import stand_ins
    from edgeship.graph import runtime

    model = runtime.session(float_model, optimise=True)
    frames, blank = stand_ins(build.calibration, count, partial(runtime.run, model))
    at_rest = {name: build.calibration[0][name] for name in build.calibration.state}  # a state remembers real frames
    return [frame | at_rest for frame in frames], blank


def _size(bundle: Path, left_behind: str | None) -> int:
    files = [path for path in bundle.rglob("*") if path.is_file()]
    return sum(path.stat().st_size for path in files if path.relative_to(bundle).parts[0] != left_behind)


INPUTS = ("import", "quantize", "frames/calibration", "frames/preprocess.json", "frames/classes.json")
STAGE = Stage("compile", INPUTS, needs, run)
