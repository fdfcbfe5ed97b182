"""The canonical float graph, rewritten for the target, partitioned, and proven equal to the source."""

from __future__ import annotations

from typing import TYPE_CHECKING

from edgeship.errors import UserError
from edgeship.files import read_json, write_json
from edgeship.graph.sources import LIBRARIES
from edgeship.pipeline.stage import Job, Needs, Stage

if TYPE_CHECKING:
    from edgeship.graph.passes.pixels import Normalisation
    from edgeship.pipeline.config import Config


def needs(config: Config) -> Needs:
    target = config.target
    params = {
        "profile": target.profile_key(),
        "rewrites": target.rewrites,
        "deny": target.deny,
        "memory_budget_mb": target.memory_budget_mb,
        "preprocess": config.preprocess if config.model.fold_preprocess else None,
    }
    return Needs(params, libraries=LIBRARIES, modules=(type(target).__module__,))


def run(job: Job) -> None:
    from edgeship.graph.files import describe_io, load, save
    from edgeship.graph.importer import Options, import_model
    from edgeship.graph.shapes import Shaped

    target, shapes = job.config.target, job.inputs["shapes"]
    options = Options(target.rewrites, target.deny, target.memory_budget_mb, _pixel_inputs(job))
    shaped = Shaped(load(shapes / "model.onnx"), read_json(shapes / "source.json"))
    imported = import_model(shaped, target.profile(), options)
    save(imported.model, job.out / "float.onnx")
    write_json(job.out / "io.json", describe_io(imported.model))
    write_json(job.out / "import.json", imported.record)
    if imported.failure:
        job.fail(imported.failure)


def _pixel_inputs(job: Job) -> dict[str, Normalisation]:
    from edgeship.graph.passes.pixels import Normalisation

    if not job.config.model.fold_preprocess:
        return {}
    found = {
        item["name"]: Normalisation(recipe.pixel_mean, recipe.pixel_scale, recipe.channel_axis)
        for item in read_json(job.inputs["shapes"] / "io.json")["inputs"]
        if item["dtype"] == "float32" and (recipe := job.config.preprocess.recipe(item["name"], item["shape"]))
    }
    if not found:
        raise UserError(
            "model.fold_preprocess is set, but no float input has preprocessing to fold",
            "Choose one, as in preprocess=imagenet.",
        )
    return found


STAGE = Stage("import", ("shapes",), needs, run)
