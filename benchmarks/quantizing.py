"""Flips, time and memory of our quantiser, beside NNCF's and ONNX Runtime's (min/max), all in pure 8 bits.

Pictures are split as in classifiers.py. Each quantiser runs in a process of its own, with every core. Seconds cover
reading the model, quantising and writing it; megabytes are the process's peak. We start from the imported graph, and
the peers from the exported file. NNCF has its defaults with full 8-bit weights, and its transformer mode for DeiT.
Inference is on ONNX Runtime with every core: the median over the scored pictures.

By default every model is run per-channel. Add `--schemes per_channel per_tensor` for the whole table.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

from classifiers import CALIBRATION, EVALUATION, answers, flips, onnx_classifier, tensors, top1
from edgeship.graph.files import save
from edgeship.graph.importer import import_file
from edgeship.targets.onnxruntime.target import OnnxRuntime
from measure import arguments, peer, table, timed

MODELS = ["resnet18", "resnet50", "mobilenetv2", "mobilenetv3_small", "efficientnet_b0", "deit_tiny"]
TOOLS = ["default", "fast", "NNCF", "ONNX Runtime"]
ONCE = Path(__file__).with_name("quantizing_once.py")


def quantise(tool: str, scheme: str, model: Path, frames: Path, out: Path) -> tuple[float, int]:
    python = peer("nncf", "nncf", "onnx", "onnxruntime") / "python" if tool == "NNCF" else sys.executable
    seconds, peak_kb = timed(python, ONCE, tool, scheme, model, frames, out).output.split()[-2:]
    return float(seconds), int(peak_kb) // 1024


def scored(model: Path, pictures: Path) -> tuple[np.ndarray, float]:
    """The answers, and the milliseconds that one takes."""
    classifier, times = onnx_classifier(model), []

    def clocked(tensor: np.ndarray) -> np.ndarray:
        start = time.perf_counter()
        result = classifier(tensor)
        times.append(time.perf_counter() - start)
        return result

    return answers(clocked, np.load(pictures, mmap_mode="r")), 1000 * float(np.median(times))


def imported(source: Path, out: Path, shape: list[int] | None = None) -> Path:
    save(import_file(source, OnnxRuntime("onnxruntime").profile(), shape), out)
    return out


def accuracy(source: Path, schemes: list[str], tools: list[str], work: Path) -> list[list[object]]:
    canonical = imported(source, work / "float.onnx")
    expected, milliseconds = scored(source, work / "scored.npy")
    rows: list[list[object]] = [[source.stem, "float", "", "", f"{top1(expected):.1f}", "", "", milliseconds]]
    for scheme in schemes:
        for tool in tools:
            model = canonical if tool in TOOLS[:2] else source
            seconds, peak_mb = quantise(tool, scheme, model, work / "64.npy", work / "int8.onnx")
            got, milliseconds = scored(work / "int8.onnx", work / "scored.npy")
            shares = f"{flips(expected, got):.1f}", f"{top1(got):.1f}"
            rows.append([source.stem, scheme, tool, *shares, seconds, peak_mb, milliseconds])
    return rows


def growth(source: Path, pictures: Path, work: Path) -> list[list[object]]:
    """For a network that ends in global pooling, and so takes any size."""
    np.save(work / "640.npy", tensors(pictures, range(640)))
    np.save(work / "large.npy", np.tile(np.load(work / "64.npy"), (5, 5))[..., :1024, :1024])
    model = onnx.load(source)
    for axis in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        axis.dim_value = 1024
    del model.graph.value_info[:]
    onnx.save(model, work / "source.onnx")
    small, large = imported(source, work / "float.onnx"), imported(work / "source.onnx", work / "large.onnx")
    rows: list[list[object]] = []
    for side, count, file, frames in ((224, 64, small, "64"), (224, 640, small, "640"), (1024, 64, large, "large")):
        seconds, peak_mb = quantise("default", "per_channel", file, work / f"{frames}.npy", work / "int8.onnx")
        rows.append([side, count, seconds, peak_mb])
    return rows


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--names", nargs="+", default=MODELS)
    parser.add_argument("--schemes", nargs="+", default=["per_channel"])
    parser.add_argument("--tools", nargs="+", default=TOOLS)
    given = parser.parse_args()
    if not given.models or not given.pictures:
        parser.error("--models and --pictures are needed")
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        np.save(work / "64.npy", tensors(given.pictures, CALIBRATION))
        np.save(work / "scored.npy", tensors(given.pictures, EVALUATION))
        sources = [given.models / f"{name}.onnx" for name in given.names]
        rows = [row for source in sources for row in accuracy(source, given.schemes, given.tools, work)]
        header = ["Model", "Scheme", "Quantiser", "Flips %", "Top-1 %", "Seconds", "Peak MB", "Inference ms"]
        table("Int8 accuracy and its cost", header, rows)
        rows = growth(sources[0], given.pictures, work)
        table(f"Quantising {sources[0].stem} as the job grows", ["Pixels a side", "Frames", "Seconds", "Peak MB"], rows)


if __name__ == "__main__":
    main()
