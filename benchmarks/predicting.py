"""What a bundle's predict.py adds to the model's own inference, from a decoded picture to boxes in its pixels.

The bundles are YOLOX-nano's, on one thread. The model's own time is the runtime's alone, on the file's own tensors.
Each figure is the median CPU time over 100 pictures of COCO.
"""

import json
import os
import runpy
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from edgeship.frames.pictures import decode
from edgeship.targets.tflite.runner import around, on_litert
from measure import BIN, arguments, table, timed

PICTURES, CALIBRATION = 100, 20
TARGETS = ("onnxruntime", "litert")
YOLOX = ["preprocess=yolo", "preprocess.channels=bgr", "preprocess.divisor=1", "preprocess.pad_at=corner"]


def bare_inference(bundle: Path) -> Callable[[], object]:
    manifest = json.loads((bundle / "manifest.json").read_text())
    feed = {manifest["inputs"][0]["name"]: np.load(bundle / "reference/input_0.npy")[0]}
    if manifest["target"] == "onnxruntime":
        return partial(runpy.run_path(str(bundle / "runner.py"))["load"](bundle, manifest), feed)
    infer, tensors = on_litert(bundle / manifest["runtime"]["model"], threads=1), {}
    around(lambda quantised: tensors.update(quantised) or infer(quantised), manifest["runtime"])(feed)
    return partial(infer, tensors)


def compare(bundle: Path, pictures: list[Path]) -> list[float]:
    os.environ["OMP_NUM_THREADS"] = "1"
    infer, predict = bare_inference(bundle), runpy.run_path(str(bundle / "predict.py"))["load"](bundle)
    alone, whole = [], []
    for picture in map(decode, pictures):
        for seconds, call in (alone, infer), (whole, partial(predict, picture)):
            start = time.process_time()
            call()
            seconds.append(time.process_time() - start)
    model_ms, whole_ms = (1000 * statistics.median(seconds) for seconds in (alone, whole))
    return [model_ms, whole_ms, whole_ms / model_ms]


def main() -> None:
    given = arguments(__doc__).parse_args()
    if not (given.models and given.coco):
        print("predicting.py is left out: it needs --models and --coco")
        return
    pictures = sorted((given.coco / "images/val2017").glob("*.jpg"))
    model = given.models.resolve() / "yolox_nano.onnx"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "frames").mkdir()
        for picture in pictures[-CALIBRATION:]:
            shutil.copy(picture, Path(folder, "frames"))
        settings = [f"model.path={model}", "frames.path=frames", *YOLOX, "quantize=fast", "flow.until=compile"]
        for target in TARGETS:
            timed(BIN / "edgeship", "run", *settings, f"target={target}", f"out={target}", folder=Path(folder))
        rows = [[target, *compare(Path(folder, target, "bundle"), pictures[:PICTURES])] for target in TARGETS]
    table("From a picture to boxes", ["target", "the model alone, ms", "picture to boxes, ms", "ratio"], rows)


if __name__ == "__main__":
    main()
