"""compile: the target's bundle. Proves that every file is there and loads."""

from pathlib import Path

from edgeship.errors import UserError
from edgeship.files import read_json, write_json
from edgeship.pipeline.config import Config
from edgeship.pipeline.stage import Job, Needs, Stage


def needs(config: Config) -> Needs:
    target = config.target
    if target.reference_frames < 1:
        raise UserError(f"target.reference_frames is {target.reference_frames}", "Set it to 1 or more.")
    params = {
        "target": target.build_key(),
        "scheme": target.scheme(config.quantize.scheme),
        "reference_frames": target.reference_frames,
    }
    sources = {"class_names": Path(names)} if (names := config.evaluate.class_names) else {}
    return Needs(
        params, sources, libraries=("numpy", "onnx", "onnx-ir", "onnxruntime"), modules=(type(target).__module__,)
    )


def run(job: Job) -> None:
    from edgeship.frames.frameset import FrameSet
    from edgeship.frames.listing import text_lines
    from edgeship.targets.base import Build
    from edgeship.targets.bundle import seal

    target, bundle, notes = job.config.target, job.out / "bundle", job.out / "notes"
    bundle.mkdir()
    notes.mkdir()
    scheme = read_json(job.inputs["quantize"] / "quantize.json")["scheme"]
    frames = FrameSet(job.inputs["frames"] / "calibration")
    preprocess = read_json(job.inputs["frames"] / "preprocess.json")
    chosen = target.scheme(job.config.quantize.scheme) if scheme else None
    names = list(filter(None, text_lines(job.sources["class_names"]))) if job.sources else []
    built = target.build(
        Build(job.inputs["import"], job.inputs["quantize"], chosen, frames, preprocess, bundle, notes, names)
    )
    shipped = (path for path in bundle.rglob("*") if path.relative_to(bundle).parts[0] != built.left_behind)
    size = sum(path.stat().st_size for path in shipped if path.is_file())
    count = min(target.reference_frames, len(frames))
    seal(bundle, target, built, read_json(job.inputs["import"] / "io.json"), [frames[index] for index in range(count)])
    record = {
        "status": "prepared" if built.remaining else "compiled",
        "remaining": built.remaining,
        "findings": built.findings,
        "offload": built.offload,
        "size_bytes": size,
        "reference_frames": frames.names[:count],
    }
    write_json(job.out / "compile.json", record)


STAGE = Stage("compile", ("import", "quantize", "frames/calibration", "frames/preprocess.json"), needs, run)
