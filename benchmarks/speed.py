"""The speed of what ships: beside the float model, beside other quantisers' int8, and by Vela beside plain min/max.

A time is the least CPU time of one frame on one thread, under stock settings, with the contenders taking turns. The
float model is the exported file on ONNX Runtime, for `litert` too, whose time includes converting input and output.
The peers get the imported graph and 7-bit weights, which is their way to be right without VNNI on the quick kernels.
One counts as right if the worst part of its output has 10 dB on 8 held-out pictures. No layer has 16 bits but for a
detector's decoding. 64 pictures calibrate, and 16 for YOLOX on Ethos-U.
Building takes some minutes; with `--keep`, a second run only does the timing.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from classifiers import CALIBRATION, EVALUATION, tensors
from edgeship.evaluate.gate import judge
from edgeship.files import read_json, write_json
from edgeship.frontends.importer import import_file
from edgeship.graph.ir.files import load, save
from edgeship.graph.runtime import Feed, run, session
from edgeship.quantize.quantizer import quantize
from edgeship.quantize.settings import QuantizeSettings
from edgeship.targets.base import Target
from edgeship.targets.ethos.chips import CHIPS
from edgeship.targets.ethos.compiler import vela_input
from edgeship.targets.ethos.target import Ethos
from edgeship.targets.ethos.vela import run_vela
from edgeship.targets.onnxruntime.target import OnnxRuntime
from edgeship.targets.tflite.backend import convert
from edgeship.targets.tflite.runner import around, on_litert
from edgeship.targets.tflite.target import TFLite
from measure import arguments, table
from quantizing import MODELS as CLASSIFIERS
from quantizing import dense_frames, quantise

MODELS = (*CLASSIFIERS, "yolox_nano")
ON_LITERT = ("mobilenetv3_small", "deit_tiny")
ON_ETHOS = ("mobilenetv3_small", "yolox_nano")
PEERS = ("ONNX Runtime", "NNCF")
EXPORTED_FOR_NNCF = ("deit_tiny", "yolox_nano")  # what it makes of their imported graphs does not load
RIGHT_DB = 10.0
SECONDS = 4.0  # for the turns of one model

Infer = Callable[[Feed], Feed]


class Subject:
    """One model, and its builds in `folder`. Each is made when first asked for."""

    def __init__(self, source: Path, pictures: Path, folder: Path) -> None:
        self.source, self.pictures, self.folder = source, pictures, folder / source.stem
        self.folder.mkdir(parents=True, exist_ok=True)
        self.imported = self.folder / "float.onnx"
        if not self.imported.exists():
            save(import_file(source, OnnxRuntime("onnxruntime").profile()), self.imported)
        self.input = str(load(self.imported).graph.inputs[0].name)

    def frames(self, indices: list[int]) -> list[Feed]:
        read = tensors if self.source.stem in CLASSIFIERS else partial(dense_frames, "yolox")
        return [{self.input: np.ascontiguousarray(frame[None])} for frame in read(self.pictures, indices)]

    def ours(self, target: Target, method: str = "solved") -> Path:
        file = self.folder / f"{target.name}-{method}.onnx"
        if not file.exists():
            model, settings = import_file(self.source, target.profile()), QuantizeSettings(method, mixed=False)
            is_large = isinstance(target, Ethos) and self.source.stem not in CLASSIFIERS
            count = 2 if method == "minmax" else 16 if is_large else None  # ranges have no bearing on cycles
            save(quantize(model, self.frames(CALIBRATION[:count]), target.scheme(None), settings).model, file)
        return file

    def theirs(self, tool: str) -> Path:
        file = self.folder / f"{tool}.onnx"
        if not file.exists():
            frames = self.folder / "frames.npy"
            np.save(frames, np.concatenate([feed[self.input] for feed in self.frames(CALIBRATION)]))
            model = self.source if tool == "NNCF" and self.source.stem in EXPORTED_FOR_NNCF else self.imported
            quantise(f"{tool}, 7 bits", "per_channel", model, frames, file)
            frames.unlink()
        return file

    def cycles(self, target: Ethos, method: str) -> int:
        file = self.folder / f"{target.name}-{method}.json"
        if not file.exists():
            given = vela_input(load(self.ours(target, method)))
            compiled = run_vela(given.file, target.vela_options(), target.time_limit)
            write_json(file, compiled.output.cycles if compiled.output else sys.exit(compiled.log))
        return read_json(file)


def stock(model: Path) -> Infer:
    return partial(run, session(model, optimise=True, threads=1, stock=True))


def milliseconds(contenders: list[Infer], feed: Feed) -> list[float]:
    """A turn is two runs, as the first finds the caches full of another model."""
    least, end = [np.inf] * len(contenders), time.thread_time() + SECONDS
    while time.thread_time() < end:
        for place in sorted(2 * list(range(len(contenders)))):
            start = time.thread_time()
            contenders[place](feed)
            least[place] = min(least[place], 1000 * (time.thread_time() - start))
    return least


def on_onnx_runtime(subject: Subject) -> list[object]:
    files = [subject.source, subject.ours(OnnxRuntime("onnxruntime")), *map(subject.theirs, PEERS)]
    contenders, held_out = list(map(stock, files)), subject.frames(EVALUATION[::117])
    expected, *answers = (list(map(infer, held_out)) for infer in contenders)
    decibels = [judge(expected, got).sqnr_db for got in answers]
    in_float, *times = milliseconds(contenders, held_out[0])
    right = [ms for ms, db in zip(times[1:], decibels[1:]) if db >= RIGHT_DB]
    cells = [f"{ms:.2f} ({db:.0f} dB)" for ms, db in zip(times, decibels)]
    return [
        subject.source.stem,
        in_float,
        *cells,
        in_float / times[0],
        min(right) / times[0] if right else "none is right",
    ]


def on_lite_runtime(subject: Subject) -> list[object]:
    target, held_out = TFLite("litert"), subject.frames(EVALUATION[::117])
    settings, _ = convert(load(subject.ours(target)), target.runtime(), subject.folder)
    contenders = [stock(subject.source), around(on_litert(subject.folder / settings["model"], threads=1), settings)]
    decibels = judge(*(list(map(infer, held_out)) for infer in contenders)).sqnr_db
    in_float, ours = milliseconds(contenders, held_out[0])
    return [subject.source.stem, in_float, f"{ours:.2f} ({decibels:.0f} dB)", in_float / ours]


def by_vela(subject: Subject) -> list[object]:
    pairs = [[subject.cycles(Ethos(chip), method) / 1e6 for method in ("solved", "minmax")] for chip in CHIPS]
    return [subject.source.stem, *(f"{ours:.2f} / {plain:.2f} = {ours / plain:.2f}" for ours, plain in pairs)]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--keep", type=Path, help="a folder for the builds; empty it when edgeship has changed")
    given = parser.parse_args()
    if not given.models or not given.pictures:
        parser.error("--models and --pictures are needed")
    with tempfile.TemporaryDirectory() as scratch:

        def rows(row: Callable[[Subject], list[object]], names: tuple[str, ...]) -> list[list[object]]:
            sources = [given.models / f"{name}.onnx" for name in names if name in given.only]
            return [row(Subject(source, given.pictures, given.keep or Path(scratch))) for source in sources]

        header = ["Model", "Float", "edgeship", *PEERS, "Speed over float", "Over the quicker right peer"]
        table("On ONNX Runtime, ms", header, rows(on_onnx_runtime, MODELS))
        table("On LiteRT, ms", ["Model", "Float", "edgeship", "Speed over float"], rows(on_lite_runtime, ON_LITERT))
        table("Vela's million cycles, over plain min/max", ["Model", *CHIPS], rows(by_vela, ON_ETHOS))


if __name__ == "__main__":
    main()
