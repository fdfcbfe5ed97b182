"""A static shape on every tensor, checked against a real run."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from edgeship.frontends.onnx.sources import LIBRARIES, MODEL, is_tflite, model_sources
from edgeship.frontends.tflite.extra import INTERPRETER
from edgeship.pipeline.stage import Job, Needs, Stage
from edgeship.results.model import CLASS_NAME_KEYS, INTERFACE, SOURCE

if TYPE_CHECKING:
    from edgeship.pipeline.config import Config

# Other metadata, such as a date, would make the frames again after each retraining.
DESCRIBING = (*CLASS_NAME_KEYS, "task")


def needs(config: Config) -> Needs:
    model = config.model
    params = {"shape": model.shape, "outputs": model.outputs, "constants": model.constants, "state": model.state}
    path = Path(str(model.path))
    return Needs(params, model_sources(path), (*LIBRARIES, INTERPRETER) if is_tflite(path) else LIBRARIES)


def run(job: Job) -> None:
    from edgeship.frontends.reading import read_model
    from edgeship.frontends.state import feedable, find_state, shape_like_inputs
    from edgeship.graph.ir.files import describe_io, save

    model = job.config.model
    static = read_model(job.sources[MODEL], model.shape, model.outputs, model.constants)
    state, possible = find_state(static.model.graph, model.state)
    static.record["steps"] |= shape_like_inputs(static.model.graph, state)
    save(static.model, job.out / "model.onnx")
    interface = describe_io(static.model)
    interface["metadata"] = {key: text for key, text in static.model.metadata_props.items() if key in DESCRIBING}
    if state:
        interface["state"] = state
    if possible:
        interface["possible_state"] = possible
    if model.state is None and (pairs := feedable(static.model.graph, state)):
        interface["feedable"] = pairs
    INTERFACE.write(job.out, interface)
    SOURCE.write(job.out, static.record)


STAGE = Stage("shapes", (), needs, run)
