"""What a bundle says about itself, so that an application needs nothing else to go from a picture to answers."""

import shutil
from contextlib import suppress
from pathlib import Path

import onnx_ir as ir

from edgeship.errors import UserError
from edgeship.results.bundle import DECODER, PREDICT, Description
from edgeship.results.frames import PreprocessRecord
from edgeship.results.model import Interface
from edgeship.results.task import Head, TaskRecord
from edgeship.targets.base import Target
from edgeship.targets.decoders import decoder_for
from edgeship.tasks.detection.names import ClassNames, detector_names


def describe(
    bundle: Path,
    target: Target,
    interface: Interface,
    preprocess: PreprocessRecord,
    task: TaskRecord,
    class_names: ClassNames,
    state: dict[str, str],
) -> Description:
    """Adds the files that turn outputs into answers to the bundle, and returns the keys for its manifest."""
    head = task["heads"][0]
    shape = next(port["shape"] for port in interface["outputs"] if port["name"] == head["outputs"][0])
    if all(port["shape"][:1] == [task["batch"]] for port in interface["outputs"]):
        shape = [1, *shape[1:]]
    description = Description(preprocess=preprocess["inputs"], classes=[])
    with suppress(UserError):  # the gate says so, if no other reading of the outputs fits the names either
        description["classes"] = _names(head, shape, class_names)
    # A guess serves to compare two models, but may give an application wrong boxes.
    layout = head.get("layout")
    is_guessed = layout is not None and (layout["anchors_assumed"] or layout.get("form_assumed"))
    if not is_guessed and (found := decoder_for(head, shape)):
        model, record = found
        ir.save(model, bundle / DECODER)
        if native := target.native_decoder(model, bundle):
            record["native"] = native
        description["decoder"] = record
    given = [port["name"] for port in interface["inputs"] if port["name"] not in state]
    if len(given) == 1 and preprocess["inputs"].get(given[0]):
        shutil.copyfile(Path(__file__).with_name(PREDICT), bundle / PREDICT)
    return description


def _names(head: Head, shape: list[int], class_names: ClassNames) -> list[str]:
    """By the index that the decoder gives."""
    if head["task"] == "detection":
        return detector_names(head["layout"], class_names)
    axis = head.get("axis") if head["task"] in ("classification", "segmentation") else None
    return class_names(None if axis is None else shape[axis])
