"""Sealing a bundle: the runner, sources for C, reference inputs and outputs, and a manifest of hashes."""

import inspect
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from edgeship.errors import UserError
from edgeship.files import folder_hashes
from edgeship.frames.closed_loop import Model, steps
from edgeship.frames.frameset import Feed
from edgeship.results.bundle import FORMAT, MANIFEST, REAL_FRAMES, Description, Manifest
from edgeship.results.model import Interface, Port
from edgeship.targets import keeping_state
from edgeship.targets.base import Built, Target
from edgeship.targets.c.sources import write_sources


def seal(
    bundle: Path,
    target: Target,
    built: Built,
    interface: Interface,
    references: list[Feed],
    real: Sequence[Feed] = (),
    description: Description | None = None,
    state: dict[str, str] | None = None,
) -> Manifest:
    """Completes a bundle that the target has built. Running the reference frames proves that it loads.

    The `real` frames are a second set of references. They are saved beside the bundle, and never in it.
    For a model with `state`, each set is a sequence, which is run in closed loop.
    """
    shutil.copyfile(target.runner(), bundle / "runner.py")
    manifest: Manifest = {
        "format": FORMAT,
        "target": target.name,
        "status": "prepared" if built.remaining else "compiled",
        "remaining": built.remaining,
        "runtime": built.runtime,
        "inputs": interface["inputs"],
        "outputs": interface["outputs"],
        "tolerance": built.tolerance,
        "files": {},
    }
    manifest.update({**(description or Description())})
    if state:
        manifest["state"] = state
        _keep_state(bundle / "runner.py")
    if runtime := target.c_runtime():
        write_sources(bundle, manifest, runtime)
    MANIFEST.write(bundle, manifest)  # the runner reads it
    _save_references(bundle, "input", interface["inputs"], references)
    if not built.remaining:
        answers = _answers(partial(target.run, bundle), [references, real], state)
        _check_outputs(interface["outputs"], answers)
        _save_references(bundle, "output", interface["outputs"], answers[: len(references)])
        if real:
            _save_references(bundle.with_name(REAL_FRAMES), "input", interface["inputs"], real)
            _save_references(bundle.with_name(REAL_FRAMES), "output", interface["outputs"], answers[len(references) :])
    manifest["files"] = folder_hashes(bundle, but=MANIFEST.name)
    MANIFEST.write(bundle, manifest)
    return manifest


def _keep_state(runner: Path) -> None:
    """Any target's `load` gives a function of one step. This makes it give one that remembers."""
    with runner.open("a", encoding="utf-8") as file:
        file.write(f"\n\n{inspect.getsource(keeping_state)}\n\nload = keeping_state(load)\n")


def _answers(model: Model, sets: list[Sequence[Feed]], state: dict[str, str] | None) -> list[Feed]:
    if state:
        return [outputs for frames in sets if frames for _, outputs in steps(model, frames, state)]
    return list(model([frame for frames in sets for frame in frames]))


def _save_references(bundle: Path, role: str, tensors: list[Port], frames: Sequence[Feed]) -> None:
    (bundle / "reference").mkdir(parents=True, exist_ok=True)
    for position, tensor in enumerate(tensors):
        np.save(bundle / "reference" / f"{role}_{position}.npy", np.stack([frame[tensor["name"]] for frame in frames]))


def _check_outputs(outputs: list[Port], answers: list[Feed]) -> None:
    for output in outputs:
        for answer in answers:
            values = answer[output["name"]]
            if list(values.shape) != output["shape"]:
                raise UserError(
                    f"The compiled model gives output '{output['name']}' the shape {list(values.shape)}, "
                    f"not {output['shape']}",
                    "Cut the model before the layer that decides its size, with model.outputs.",
                )
            if np.isnan(values).any():
                raise UserError(
                    f"The compiled model gives NaN in output '{output['name']}'",
                    "Check that the preprocessing is the one the model was trained with.",
                )
