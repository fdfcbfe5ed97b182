"""How often the gate passes a bad build, and a good one, of classifiers, detectors and segmenters.

A build's truth is measured on all its frames. It is bad if it loses over 5% of its metric or changes over one answer in
ten, and good if it loses under 2% and changes under one in twenty. The gate then sees seeded draws of those frames,
with replacement, with and without labels. Its limits were set on half of the models, and are scored on the others.
Building takes about 20 minutes of one core, which --keep saves for the next run.
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from classifier_builds import classifier_builds, segmenter_builds, selfie_builds
from detector_builds import detector_builds
from edgeship.evaluate.verdict import TaskReading
from edgeship.tasks.settings import Limits
from gate_builds import Build
from measure import arguments, table

HALVES = {
    "set": [
        (classifier_builds, "mobilenetv3_small.onnx"),
        (classifier_builds, "mobilenetv2.onnx"),
        (detector_builds, "yolov5n.onnx"),
        (segmenter_builds, "mobilenetv2.onnx"),
    ],
    "scored": [
        (classifier_builds, "efficientnet_b0.onnx"),
        (classifier_builds, "resnet18.onnx"),
        (detector_builds, "yolox_nano.onnx"),
        (selfie_builds, "selfie_segmentation.tflite"),
    ],
}
SIZES = (3, 7, 32, 99, 200)
DRAWS = {"classification": 40, "segmentation": 40, "detection": 20}


def quality(build: Build) -> str:
    changed = build.changed or 0
    if changed > 0.1 or build.lost > 0.05:
        return "bad"
    return "good" if changed < 0.05 and build.lost < 0.02 else "between"


def read(build: Build, labelled: bool) -> TaskReading:
    reading = TaskReading(build.task, build.task.head["task"], ())
    for expected, actual, label in zip(build.expected, build.actual, build.labels):
        reading.add(expected, actual, label if labelled else None)
    return reading


def draws(whole: TaskReading, size: int) -> Iterator[TaskReading]:
    shape = DRAWS[whole.name], size
    for drawn in np.random.default_rng(size).integers(len(whole.tallies), size=shape).tolist():
        changes = {place: whole.changes[frame] for place, frame in enumerate(drawn) if frame in whole.changes}
        yield TaskReading(whole.task, whole.name, (), [whole.tallies[frame] for frame in drawn], changes=changes)


def passes(draw: TaskReading) -> bool:
    size = len(draw.tallies)
    # As one group, the frames give only the estimates. That spares most of the mAPs of a draw that cannot pass.
    estimates = draw.judged([0] * size).score.figures if draw.name == "detection" else []
    if any(figure.name == "retained" and figure.interval.value < figure.least for figure in estimates):
        return False
    return draw.judged(range(size)).verdict == "passed"


def rates(build: Build) -> np.ndarray:
    """The per cent of draws that pass, for each size: a row without labels and one with them."""
    bare, labelled = read(build, False), read(build, True)
    counts = np.zeros((2, len(SIZES)))
    for column, size in enumerate(SIZES):
        for without, with_labels in zip(draws(bare, size), draws(labelled, size)):
            counts[0, column] += (passed := passes(without))
            # On few frames, labels only add figures.
            counts[1, column] += (passed or size >= Limits.enough_frames) and passes(with_labels)
    return 100 * counts / DRAWS[bare.name]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--keep", type=Path, help="a folder in which the builds' answers are kept for the next run")
    options = parser.parse_args()
    if not (options.models and options.pictures and options.coco):
        parser.error("--models, --pictures and --coco are needed")
    builds, pooled = [], defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        keep = (options.keep or Path(scratch)).resolve()
        keep.mkdir(parents=True, exist_ok=True)
        for half, models in HALVES.items():
            for make, file in models:
                pictures = options.pictures if make is classifier_builds else options.coco
                for build in make(options.models.resolve() / file, pictures, keep):
                    truth = quality(build)
                    found = None if truth == "between" else rates(build)
                    changed = "" if build.changed is None else 100 * build.changed
                    shown = [] if found is None else [" ".join(f"{each:g}" for each in row) for row in found]
                    builds.append([build.model, build.name, truth, changed, 100 * build.lost, *shown])
                    for task in (build.task.head["task"], "all") if found is not None else ():
                        pooled[truth, half, task].append(found)
    header = ["Model", "Build", "Truth", "Changed", "Lost", "Passes at each size, without labels", "With them"]
    table("The builds, in per cent", header, builds)
    rows = [
        [*key, len(found), *(f"{bare:.1f} / {labelled:.1f}" for bare, labelled in np.mean(found, 0).T)]
        for key, found in sorted(pooled.items())
    ]
    header = ["Truth", "Half", "Task", "Builds", *(f"{size} frames" for size in SIZES)]
    table("Draws that pass, in per cent, without / with labels", header, rows)


if __name__ == "__main__":
    main()
