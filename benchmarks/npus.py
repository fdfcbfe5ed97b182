"""Nine models on each NPU's compiler and simulator, beside the vendor's own recipe. Needs `make vendor-tools`.

Ours is the bundle that `edgeship run quantize.mixed=false` makes, so every layer has 8 bits but for a detector's
decoding. Both quantisers get the same frames: 64 for a classifier, and 16 otherwise. A figure is the SQNR against the
float model on other frames, with the number of top-1 answers that change. The simulators are slow, so the costly
models get few frames; both sides get the same ones, and `--times` multiplies them.

Every result is kept in `--kept`, so a run that is stopped goes on from where it was. Ours are made again when the
product's code changes.
"""

import logging
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

import npu_recipes
from edgeship.graph.runtime import session
from edgeship.results.bundle import COMPILE
from edgeship.results.quantization import qdq_file
from edgeship.targets.rockchip import toolkit
from measure import table
from nine_models import CLASSIFIERS, Subject, subjects, subjects_arguments
from npu_recipes import in_float32, outputs_of

TOOLKIT = Path.home() / f".cache/edgeship-tests/rknn-{toolkit.VERSION}/bin/python"
TARGETS = ("qualcomm", "rk3588", "ethos_u55")
FRAMES = {
    "mobilenetv3_small": 100,
    "mobilenetv2": 16,
    "efficientnet_b0": 8,
    "yolox_nano": 8,
    "resnet18": 8,
    "resnet50": 4,
    "deit_tiny": 8,
}
FEWEST = 4  # for the others, where one frame gives tens of thousands of values
ON_ROCKCHIP = 64  # at least, for a classifier: that simulator is quick, and one picture can decide a row of few
HEADER = ["Model", "Frames", "MACs on the NPU", "Our QDQ model", "edgeship", "The vendor's recipe", "Ahead by"]


def row(subject: Subject, target: str, count: int, python: str) -> list[object]:
    keys = [f"target.python={python}"] * (target == "rk3588")
    count = max(count, ON_ROCKCHIP) if target == "rk3588" and subject.name in CLASSIFIERS else count
    run = subject.built("compile", f"target={target}", "target.reference_frames=1", *keys)
    quantized, compiled = run.entries["quantize"].folder, run.entries["compile"].folder
    source = session(subject.file).get_inputs()[0].name

    def shipped(frames: np.ndarray) -> np.ndarray:
        answers = run.config.target.run(compiled / "bundle", ({source: frame[None]} for frame in frames))
        return np.stack([values for answer in answers for values in answer.values()])

    recipe = {
        "qualcomm": npu_recipes.qualcomms,
        "rk3588": partial(npu_recipes.rockchips, python=python),
        "ethos_u55": npu_recipes.tensorflows,
    }[target]
    expected = floats(subject, count)
    qdq = subject.outputs(quantized.name, count, lambda frames: outputs_of(session(qdq_file(quantized)), frames))
    ours = subject.outputs(compiled.name, count, shipped)
    share = COMPILE.read(compiled)["offload"]["macs_share"]
    cells = [subject.name, count, f"{share:.1%}", subject.score(expected, qdq), subject.score(expected, ours)]
    try:
        theirs = subject.outputs(f"recipe-{target}", count, partial(recipe, subject))
    except Exception as error:  # the vendors' errors have no narrower base class
        logging.error("The recipe for %s fails on %s: %s", target, subject.name, error)
        return [*cells, "fails", ""]
    lead = subject.sqnr_db(expected, ours) - subject.sqnr_db(expected, theirs)
    return [*cells, subject.score(expected, theirs), f"{lead:.1f}"]


def floats(subject: Subject, count: int) -> np.ndarray:
    return subject.outputs("float", count, lambda frames: outputs_of(session(in_float32(subject)), frames))


def with_16_bits(subject: Subject, count: int) -> list[object]:
    got = subject.outputs("recipe-qualcomm-16", count, partial(npu_recipes.qualcomms, subject, activations="QUInt16"))
    return [subject.name, count, subject.score(floats(subject, count), got)]


def main() -> None:
    parser = subjects_arguments(__doc__)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--times", type=float, default=1, help="multiplies the number of scored frames")
    parser.add_argument("--python", default=str(TOOLKIT), help="the interpreter that has rknn-toolkit2")
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    counted = [(subject, round(FRAMES.get(subject.name, FEWEST) * given.times)) for subject in subjects(given)]
    for target in given.targets:
        table(f"{target}, in dB", HEADER, [row(subject, target, count, given.python) for subject, count in counted])
    wide = [(subject, count) for subject, count in counted if subject.name == "mobilenetv3_small"]
    if wide and "qualcomm" in given.targets:
        title = "Qualcomm's recipe with 16-bit activations"
        table(title, ["Model", "Frames", "dB"], [with_16_bits(subject, count) for subject, count in wide])


if __name__ == "__main__":
    main()
