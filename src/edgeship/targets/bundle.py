"""Sealing a bundle: the runner, reference inputs and outputs, and a manifest of hashes."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from edgeship.errors import UserError
from edgeship.files import folder_hashes, write_json
from edgeship.frames.frameset import Feed
from edgeship.targets.base import Built, Target

FORMAT = 1


def seal(bundle: Path, target: Target, built: Built, io: dict[str, Any], references: list[Feed]) -> None:
    """Running the reference frames proves that every file is there and loads."""
    shutil.copyfile(target.runner(), bundle / "runner.py")
    manifest = {
        "format": FORMAT,
        "target": target.name,
        "status": "prepared" if built.remaining else "compiled",
        "remaining": built.remaining,
        "runtime": built.runtime,
        "inputs": io["inputs"],
        "outputs": io["outputs"],
        "tolerance": built.tolerance,
    }
    write_json(bundle / "manifest.json", manifest)
    _save_references(bundle, "input", io["inputs"], references)
    if not built.remaining:
        answers = list(target.run(bundle, references))
        _check_outputs(io["outputs"], answers)
        _save_references(bundle, "output", io["outputs"], answers)
    write_json(bundle / "manifest.json", manifest | {"files": folder_hashes(bundle, but="manifest.json")})


def _save_references(bundle: Path, role: str, tensors: list[dict[str, Any]], frames: list[Feed]) -> None:
    (bundle / "reference").mkdir(exist_ok=True)
    for position, tensor in enumerate(tensors):
        np.save(bundle / "reference" / f"{role}_{position}.npy", np.stack([frame[tensor["name"]] for frame in frames]))


def _check_outputs(outputs: list[dict[str, Any]], answers: list[Feed]) -> None:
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
