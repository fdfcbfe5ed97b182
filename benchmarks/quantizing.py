"""Flips, time and memory of our quantiser, beside NNCF's and ONNX Runtime's (min/max), all in pure 8 bits.

Pictures are split as in classifiers.py. Each quantiser runs in a process of its own, with every core. Seconds cover
reading the model, quantising and writing it; megabytes are the process's peak. We start from the imported graph, and
the peers from the exported file. NNCF has its defaults with full 8-bit weights, and its transformer mode for DeiT.

By default every model is run per-channel. Add `--schemes per_channel per_tensor` for the whole table.
`--dense` compares detectors and a text mask instead, by the gate's measures on every eighth scored picture; random
letters are drawn on the pictures for the models that look for text.
"""

import sys
import tempfile
from pathlib import Path
from string import ascii_letters

import numpy as np
import onnx
from PIL import Image, ImageDraw, ImageFont

from classifiers import CALIBRATION, EVALUATION, answers, flips, onnx_classifier, tensors, top1
from edgeship.evaluate.gate import judge
from edgeship.frontends.importer import import_file
from edgeship.graph.ir.files import save
from edgeship.graph.runtime import Feed, run, session
from edgeship.targets.onnxruntime.target import OnnxRuntime
from measure import arguments, peer, table, timed

MODELS = ["resnet18", "resnet50", "mobilenetv2", "mobilenetv3_small", "efficientnet_b0", "deit_tiny"]
TOOLS = ["default", "fast", "NNCF", "ONNX Runtime"]
# name: input size, whether it looks for text, preprocessing
DENSE = {
    "yunet": (640, False, lambda rgb: rgb[..., ::-1]),
    "yolox": (416, True, lambda rgb: rgb[..., ::-1]),
    "ppocr4_det": (320, True, lambda rgb: rgb / 127.5 - 1),
}
ONCE = Path(__file__).with_name("quantizing_once.py")


def quantise(tool: str, scheme: str, model: Path, frames: Path, out: Path) -> tuple[float, int]:
    python = peer("nncf", "nncf", "onnx", "onnxruntime") / "python" if "NNCF" in tool else sys.executable
    seconds, peak_kb = timed(python, ONCE, tool, scheme, model, frames, out).output.split()[-2:]
    return float(seconds), int(peak_kb) // 1024


def scored(model: Path, pictures: Path, stock: bool = True) -> np.ndarray:
    return answers(onnx_classifier(model, stock), np.load(pictures, mmap_mode="r"))


def imported(source: Path, out: Path, shape: list[int] | None = None) -> Path:
    save(import_file(source, OnnxRuntime("onnxruntime").profile(), shape), out)
    return out


def accuracy(source: Path, schemes: list[str], tools: list[str], work: Path) -> list[list[object]]:
    canonical = imported(source, work / "float.onnx")
    expected = scored(source, work / "scored.npy")
    rows: list[list[object]] = [[source.stem, "float", "", "", f"{top1(expected):.1f}", "", ""]]
    for scheme in schemes:
        for tool in tools:
            model = canonical if tool in TOOLS[:2] else source
            seconds, peak_mb = quantise(tool, scheme, model, work / "64.npy", work / "int8.onnx")
            # The peers' files can saturate without VNNI, so they get the exact kernels.
            got = scored(work / "int8.onnx", work / "scored.npy", stock=tool in TOOLS[:2])
            shares = f"{flips(expected, got):.1f}", f"{top1(got):.1f}"
            rows.append([source.stem, scheme, tool, *shares, seconds, peak_mb])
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


def dense_frames(name: str, pictures: Path, indices: list[int]) -> np.ndarray:
    side, has_text, normalise = DENSE[name]
    files, frames = sorted(pictures.glob("*.jpg")), []
    for index in indices:
        picture, rng = Image.open(files[index]).convert("RGB").resize((side, side)), np.random.default_rng(index)
        for _ in range(5 * has_text):
            text, font = "".join(rng.choice(list(ascii_letters), 10)), ImageFont.load_default(int(rng.integers(16, 36)))
            ImageDraw.Draw(picture).text(
                (int(rng.integers(side // 2)), int(rng.integers(side - 36))), text, "black", font
            )
        frames.append(normalise(np.asarray(picture, np.float32)).transpose(2, 0, 1))
    return np.stack(frames)


def dense(source: Path, pictures: Path, work: Path) -> list[list[object]]:
    np.save(work / "64.npy", dense_frames(source.stem, pictures, CALIBRATION))
    held_out = dense_frames(source.stem, pictures, EVALUATION[::8])
    canonical = imported(source, work / "float.onnx", [1, *held_out.shape[1:]])

    def outputs(model: Path) -> list[Feed]:
        runner = session(model, optimise=True)
        return [run(runner, {runner.get_inputs()[0].name: frame[None]}) for frame in held_out]

    expected, rows = outputs(canonical), []
    for scheme in ("per_channel", "per_tensor"):
        for tool in ("default", "ONNX Runtime"):
            quantise(tool, scheme, canonical, work / "64.npy", work / "int8.onnx")
            found = judge(expected, outputs(work / "int8.onnx")).metrics
            rows.append([source.stem, scheme, tool, found["sqnr_db"], found.get("mask_agreement", "")])
    return rows


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--names", nargs="+", default=MODELS)
    parser.add_argument("--schemes", nargs="+", default=["per_channel"])
    parser.add_argument("--tools", nargs="+", default=TOOLS)
    parser.add_argument("--dense", action="store_true")
    parser.add_argument("--growth", action="store_true", help="also quantise the first model on more and larger frames")
    parser.add_argument("--scored", type=int, default=len(EVALUATION), help="pictures; few, if only the cost is wanted")
    given = parser.parse_args()
    if not given.models or not given.pictures:
        parser.error("--models and --pictures are needed")
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        if given.dense:
            rows = [row for name in DENSE for row in dense(given.models / f"{name}.onnx", given.pictures, work)]
            table(
                "Detectors and masks", ["Model", "Scheme", "Quantiser", "Worst part's SQNR, dB", "Mask overlap"], rows
            )
            return
        np.save(work / "64.npy", tensors(given.pictures, CALIBRATION))
        np.save(work / "scored.npy", tensors(given.pictures, EVALUATION[: given.scored]))
        sources = [given.models / f"{name}.onnx" for name in given.names]
        scores = (row for source in sources for row in accuracy(source, given.schemes, given.tools, work))
        header = ["Model", "Scheme", "Quantiser", "Flips %", "Top-1 %", "Seconds", "Peak MB"]
        table("Int8 accuracy and its cost", header, scores)
        if given.growth:
            rows = growth(sources[0], given.pictures, work)
            table(f"{sources[0].stem} as the job grows", ["Pixels a side", "Frames", "Seconds", "Peak MB"], rows)


if __name__ == "__main__":
    main()
