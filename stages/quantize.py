"""Scales and integer weights, as a QDQ model that obeys the target's scheme."""

from __future__ import annotations

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from edgeship.errors import UserError
from edgeship.pipeline.stage import Job, Needs, Stage
from edgeship.quantize.settings import QuantizeSettings
from edgeship.results.model import INTERFACE
from edgeship.results.quantization import QUANTIZATION, SIGNED
from edgeship.results.task import TASK, TaskRecord

if TYPE_CHECKING:
    from edgeship.evaluate.settings import Thresholds
    from edgeship.frames.frameset import FrameSet
    from edgeship.pipeline.config import Config
    from edgeship.quantize.schemes import Scheme


class QuantizeRequest(TypedDict):
    """All that the quantiser is told, and so all that the key holds."""

    scheme: Scheme | None
    settings: QuantizeSettings
    thresholds: Thresholds | None


def _request(config: Config) -> QuantizeRequest:
    """Settings that can make no difference are left out, so that changing them reruns nothing."""
    scheme = config.target.scheme(config.quantize.scheme)
    if scheme is None and config.quantize.method in ("minmax", "percentile"):
        raise UserError(f"target={config.target.name} computes in float and has no int8", "Leave quantize at default.")
    if scheme is None or config.quantize.method == "none":
        return {"scheme": None, "settings": QuantizeSettings("none"), "thresholds": None}
    mixed = scheme.has_16_bits and config.quantize.mixed
    return {
        "scheme": scheme,
        "settings": replace(config.quantize, scheme=None, mixed=mixed),
        "thresholds": config.evaluate.thresholds() if config.quantize.asks_the_gate(scheme.has_16_bits) else None,
    }


def _task_settings(config: Config) -> dict[str, object]:
    task = replace(config.task, code=None)
    return {"task": task, "kinds": config.evaluate.kinds, "cut": config.target.decodes_boxes()}


def needs(config: Config) -> Needs:
    libraries = ("numpy", "scipy", "onnx", "onnx-ir", "onnxruntime", "hotcoco")
    return Needs({**_request(config), **_task_settings(config)}, libraries=libraries)


def run(job: Job) -> None:
    from edgeship.frames.float_states import with_states
    from edgeship.frames.frameset import FrameSet
    from edgeship.graph.ir.files import load, save
    from edgeship.quantize.qdq.portable import portable
    from edgeship.quantize.quantizer import quantize

    source = job.inputs["import"] / "float.onnx"
    model, frames = load(source), FrameSet(job.inputs["frames"] / "calibration")
    frames = with_states(frames, source)

    def write_task(out: Path) -> None:
        TASK.write(out, _settled_task(job, frames))

    if job.share:
        shutil.copyfile(job.share(_task_settings(job.config), write_task) / TASK.name, job.out / TASK.name)
    else:
        write_task(job.out)
    task = TASK.read(job.out)
    if job.config.target.decodes_boxes():
        job.config.target.check_maps(task["heads"][0]["layout"])
    result = quantize(model, frames, **_request(job.config), task=task, share=job.share)  # type: ignore[arg-type]
    # People run quantized.onnx on ONNX Runtime whatever the target, so it is the one that is right there.
    files = {"quantized.onnx": portable(result.model)}
    if files["quantized.onnx"] is not result.model:
        files[SIGNED] = result.model
    for name, written in files.items():
        if written is model:
            shutil.copyfile(source, job.out / name)
        else:
            save(written, job.out / name)
    if result.equalised is not None:
        save(result.equalised, job.out / "equalised.onnx")
    QUANTIZATION.write(job.out, result.record)


def _settled_task(job: Job, frames: FrameSet) -> TaskRecord:
    """This is the first stage that needs the task. The graph is read as it was before any target's rewrites."""
    from edgeship.frames.closed_loop import without_state
    from edgeship.frames.recorded_state import recorded_state
    from edgeship.frames.sequence import require_known_state
    from edgeship.graph import runtime
    from edgeship.graph.ir.files import load
    from edgeship.tasks.detection.cut_task import settle_cut
    from edgeship.tasks.settling import SAMPLES, settle

    session = runtime.session(job.inputs["import"] / "float.onnx", optimise=True)
    float_model, interface = partial(runtime.run, session), INTERFACE.read(job.inputs["shapes"])
    interface["possible_state"] = recorded_state(interface.get("feedable", []), frames, float_model)
    require_known_state(interface)
    feeds = [frames[index] for index in range(0, len(frames), -(-len(frames) // SAMPLES))]
    samples = [without_state(float_model(feed), frames.state) for feed in feeds]
    model, config = load(job.inputs["shapes"] / "model.onnx"), job.config
    if config.target.decodes_boxes():
        return settle_cut(model, samples, config.task, frames.batch)
    for value in [value for value in model.graph.outputs if value.name not in samples[0]]:
        model.graph.outputs.remove(value)
    kinds = config.evaluate.kinds
    return settle(samples, model, config.task, kinds, frames.judged_by, frames.batch, feeds, float_model)


STAGE = Stage(
    "quantize", ("shapes/model.onnx", "shapes/io.json", "import/float.onnx", "frames/calibration"), needs, run
)
