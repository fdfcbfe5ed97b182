"""The time and memory of the evaluate stage, beside those of the two models' own inference.

The peer is a loop that feeds the same frames to both models, loading them included, and throws the outputs away.
The classifier has no labels. The detector is scored against those of COCO's pictures and their mirror images.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from measure import arguments, table, timed

YOLOX = ["preprocess=yolo", "preprocess.channels=bgr", "preprocess.divisor=1", "preprocess.pad_at=corner"]
COUNTS = (125, 500)
INFERENCE = """
import sys, time
from pathlib import Path
from edgeship.frames.frameset import FrameSet
from edgeship.graph import runtime
frames, start = FrameSet(Path(sys.argv[1])), time.perf_counter()
for model in ("out/float.onnx", "out/quantized.onnx"):
    session = runtime.session(Path(model), optimise=True)
    for feed in frames:
        runtime.run(session, feed)
print(time.perf_counter() - start)
"""


def linked(files: list[Path], folder: Path) -> Path:
    folder.mkdir()
    for file in files:
        (folder / file.name).symlink_to(file.resolve())
    return folder


def labelled(coco: Path, count: int, folder: Path) -> list[str]:
    """The settings that name so many pictures and their labels."""
    files = sorted((coco / "images").glob("*/*.jpg"))
    for name in "images", "labels":
        (folder / name).mkdir(parents=True)
    for number in range(count):
        file, is_mirrored = files[number % len(files)], number >= len(files)
        picture, text = Image.open(file), coco / "labels" / file.parent.name / f"{file.stem}.txt"
        (ImageOps.mirror(picture) if is_mirrored else picture).save(folder / f"images/{number}.jpg", quality=95)
        rows = np.array(text.read_text().split() if text.exists() else [], float).reshape(-1, 5)
        rows[:, 1] = 1 - rows[:, 1] if is_mirrored else rows[:, 1]
        np.savetxt(folder / f"labels/{number}.txt", rows, "%g")
    return [f"evaluate.frames={folder / 'images'}", f"evaluate.labels={folder / 'labels'}"]


def measure(model: Path, settings: list[str], folder: Path) -> list[object]:
    keys = [f"model.path={model}", *settings, "quantize=fast", "device=none", "evaluate.gate=false"]
    keys += ["frames.path=calibration", "quantize.mixed=false"]
    timed("edgeship", "run", *keys, "flow.until=compile", folder=folder)
    peak_mb = timed("edgeship", "run", *keys, folder=folder).peak_mb  # in which evaluate alone is computed
    summary = json.loads((folder / "out/summary.json").read_text())
    heldout = folder / "data/store" / summary["stages"]["frames"]["entry"] / "heldout"
    inference = float(timed(sys.executable, "-c", INFERENCE, heldout, folder=folder).output.split()[-1])
    seconds = summary["stages"]["evaluate"]["seconds"]
    return [model.stem, summary["evaluation"]["frames"], seconds, inference, seconds / inference, peak_mb]


def main() -> None:
    parser = arguments(__doc__)
    options = parser.parse_args()
    if not (options.models and options.pictures and options.coco):
        parser.error("--models, --pictures and --coco are needed")
    files, models, rows = sorted(options.pictures.glob("*.jpg")), options.models.resolve(), []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        linked(files[-16:], folder / "calibration")
        for count in COUNTS:
            settings = ["preprocess=imagenet", f"evaluate.frames={linked(files[:count], folder / f'plain{count}')}"]
            rows.append(measure(models / "mobilenetv2.onnx", settings, folder))
        for count in COUNTS:
            settings = [*YOLOX, *labelled(options.coco, count, folder / f"coco{count}")]
            rows.append(measure(models / "yolox_nano.onnx", settings, folder))
    table("Evaluating", ["Model", "Frames", "Evaluate, s", "Both models alone, s", "Ratio", "Peak, MB"], rows)


if __name__ == "__main__":
    main()
