"""The demo: what runs when no model is given. None of it ever applies to a user's model."""

from dataclasses import replace
from pathlib import Path

import yaml

from edgeship.demo import resnet
from edgeship.frames.settings import Preprocess
from edgeship.pipeline.compose import PACKAGED
from edgeship.pipeline.config import Config
from edgeship.pipeline.run import Run

FOLDER = Path(resnet.__file__).parent
CLASS_NAMES = FOLDER / "imagenet_classes.txt"
PRESET = PACKAGED / "preprocess" / "imagenet.yaml"
SHOWN = 3


def with_demo(config: Config) -> Config:
    """Only what the user left unset is filled in."""
    unset = Preprocess()
    given = {key: value for key, value in vars(config.preprocess).items() if value != getattr(unset, key)}
    complete = given.keys() & {"divisor", "mean", "std", "scale"}
    return replace(
        config,
        model=replace(config.model, path=str(resnet.download())),
        frames=replace(config.frames, path=config.frames.path or str(FOLDER / "photos")),
        preprocess=config.preprocess if complete else Preprocess(**yaml.safe_load(PRESET.read_bytes()) | given),
        evaluate=replace(config.evaluate, class_names=config.evaluate.class_names or str(CLASS_NAMES)),
        # Several photographs show nothing that ImageNet has a class for, so the device is given more than are shown.
        target=replace(config.target, reference_frames=max(config.target.reference_frames, 7)),
    )


def labels(run: Run) -> list[tuple[str, str]]:
    """The photographs that the device was surest about, each with the device's answer."""
    if not run.demo or run.error or not run.devices or run.config.model.outputs:
        return []
    names = CLASS_NAMES.read_text(encoding="utf-8").splitlines()
    answers = zip(run.record("compile", "compile.json")["reference_frames"], run.devices[0]["top"])
    surest = sorted(answers, key=lambda answer: answer[1][1][1] - answer[1][0][1])[:SHOWN]
    return [(frame, names[top[0][0]]) for frame, top in surest]
