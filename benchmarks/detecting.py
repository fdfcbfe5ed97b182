"""The mAP that detectors lose in int8 on TI's SoCs, and what the search for 16-bit layers adds.

Each row is one `edgeship run`, which scores the QDQ model on COCO's 128 validation pictures. 64 training pictures
calibrate. Seconds are the quantize stage's. Every row has a store of its own, so that no measurement is shared.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from edgeship.files import read_json
from measure import arguments, table, timed

DETECTORS = {
    "yolox_nano": ["preprocess.channels=bgr", "preprocess.divisor=1", "preprocess.pad_at=corner"],
    "yolov5n": [],
}
TARGETS = {"am68a": "per channel", "tda4vm": "per tensor"}
BUILDS = {"8 bits": "quantize.mixed=false", "default": "quantize=default", "min/max": "quantize=minmax"}


def rows(model: Path, coco: Path, builds: list[str]) -> Iterator[list[object]]:
    common = [f"model.path={model}", "preprocess=yolo", *DETECTORS[model.stem], "device=none", "evaluate.gate=false"]
    common += [f"frames.path={coco}/images/train2017", "frames.count=64", f"evaluate.frames={coco}/images/val2017"]
    common += [f"evaluate.labels={coco}/labels/val2017"]
    for target, scheme in TARGETS.items():
        for build in builds:
            with tempfile.TemporaryDirectory() as folder:
                timed("edgeship", "run", *common, f"target={target}", BUILDS[build], folder=Path(folder))
                summary = read_json(Path(folder) / "out" / "summary.json")
            ours, in_float = (100 * summary["evaluation"]["metrics"][key] for key in ("map", "map_float"))
            cost = [100 * summary["sixteen_bit_share"], summary["stages"]["quantize"]["seconds"]]
            yield [model.stem, f"{target}, {scheme}", build, in_float, ours, in_float - ours, *cost]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=DETECTORS, default=list(DETECTORS))
    parser.add_argument("--builds", nargs="+", choices=BUILDS, default=list(BUILDS))
    given = parser.parse_args()
    if not given.models or not given.coco:
        parser.error("--models and --coco are needed")
    models = [(given.models / f"{name}.onnx").resolve() for name in given.only]
    header = ["Model", "Target", "Build", "Float mAP", "mAP", "Lost", "MACs in 16 bits, %", "Seconds"]
    table("Detectors", header, (row for model in models for row in rows(model, given.coco.resolve(), given.builds)))


if __name__ == "__main__":
    main()
