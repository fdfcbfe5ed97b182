"""The canonical float graph, rewritten for the target, partitioned, and proven equal to the source."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Literal

from edgeship.errors import UserError
from edgeship.frames.settings import Preprocess
from edgeship.frontends.onnx.sources import LIBRARIES
from edgeship.pipeline.stage import Job, Needs, Stage
from edgeship.quantize.schemes import SCHEMES
from edgeship.results.model import IMPORT, INTERFACE, SOURCE, ImportRecord, Port

if TYPE_CHECKING:
    from edgeship.graph.passes.pixels import Normalisation
    from edgeship.pipeline.config import Config


def needs(config: Config) -> Needs:
    target = config.target
    params = {
        "profile": target.profile_key(),
        "rewrites": target.rewrites,
        "deny": target.deny,
        "cut": target.decodes_boxes(),
        "scheme": target.scheme(None),
        # Both plans are always made, so without a budget quantize=none shares this stage with the other methods.
        "budget": None if target.memory_budget_mb is None else [target.memory_budget_mb, _plan_in_use(config)],
        "preprocess": config.preprocess if config.model.fold_preprocess else None,
    }
    return Needs(params, libraries=LIBRARIES, modules=(type(target).__module__,))


def run(job: Job) -> None:
    from edgeship.frontends.importer import ImportOptions, import_model
    from edgeship.frontends.static_model import StaticModel
    from edgeship.graph.ir.files import describe_io, load, save
    from edgeship.quantize.qdq.placement import fused_reader
    from edgeship.tasks.detection.cutting import at_maps

    target, shapes = job.config.target, job.inputs["shapes"]
    scheme = target.scheme(None)
    fused = partial(fused_reader, scheme=scheme or SCHEMES["per_channel"])
    interface, pixel_inputs = INTERFACE.read(shapes), {}
    if job.config.model.fold_preprocess:
        pixel_inputs = _pixel_inputs(job.config.preprocess, interface["inputs"])
    state = list(interface.get("state", {}).values())
    options = ImportOptions(target.rewrites, target.deny, pixel_inputs, scheme is not None, fused, state)
    source = load(shapes / "model.onnx")
    static = StaticModel(at_maps(source, state) if target.decodes_boxes() else source, SOURCE.read(shapes))
    imported = import_model(static, target.profile(), options)
    save(imported.model, job.out / "float.onnx")
    INTERFACE.write(job.out, describe_io(imported.model))
    IMPORT.write(job.out, imported.record)
    if failure := imported.failure or _over_budget(imported.record, job.config):
        job.fail(failure)


def _plan_in_use(config: Config) -> Literal["memory", "float_memory"]:
    return "float_memory" if config.quantize.method == "none" else "memory"


def _over_budget(record: ImportRecord, config: Config) -> UserError | None:
    budget_mb = config.target.memory_budget_mb
    if budget_mb is None:
        return None
    plan = record[_plan_in_use(config)]
    if plan["peak_bytes"] <= budget_mb * 1e6:
        return None
    where = ""
    if live := plan["live_bytes"]:
        fullest = record["graph"][live.index(max(live))]
        where = f", most of all at '{fullest['name']}'"
    return UserError(
        f"The activations need {plan['peak_bytes'] / 1e6:.3g} MB in {plan['dtype']}{where}; "
        f"the budget is {budget_mb:g} MB",
        "Use a smaller model.shape, or raise target.memory_budget_mb.",
    )


def _pixel_inputs(preprocess: Preprocess, inputs: list[Port]) -> dict[str, Normalisation]:
    """The arithmetic to fold into the model, for each float input that has some."""
    from edgeship.graph.passes.pixels import Normalisation

    found = {}
    for port in inputs:
        if port["dtype"] == "float32" and (recipe := preprocess.recipe(port["name"], port["shape"])):
            found[port["name"]] = Normalisation(recipe.pixel_mean, recipe.pixel_scale, recipe.channel_axis)
    if not found:
        raise UserError(
            "model.fold_preprocess is set, but no float input has preprocessing to fold",
            "Choose one, as in preprocess=imagenet.",
        )
    return found


STAGE = Stage("import", ("shapes",), needs, run)
