"""Vela's estimates for nine models on each Ethos-U, in its default system. They are no board's times.

The models are quantised as in npus.py, whose results this shares. The U55 has the strictest rules, so its QDQ model
serves for all three.
"""

import logging

import onnx_ir as ir

from edgeship.graph.ir.files import load
from edgeship.results.quantization import qdq_file
from edgeship.targets.ethos.chips import CHIPS
from edgeship.targets.ethos.compiler import answer_of, vela_input
from edgeship.targets.ethos.target import Ethos
from edgeship.targets.ethos.vela import run_vela
from measure import table
from nine_models import Subject, subjects, subjects_arguments


def estimate(model: ir.Model, target: Ethos) -> str:
    given, options = vela_input(model), target.vela_options()
    answer = answer_of(given, options, run_vela(given.file, options, target.time_limit))
    if answer.output is None:
        raise SystemExit(answer.log)
    if answer.refused:
        return f"{len(answer.refused)} layers on the CPU"
    return f"{1000 * answer.output.seconds:,.1f} ms, {answer.output.sram_kb:,.0f} KiB"


def row(subject: Subject) -> list[object]:
    model = load(qdq_file(subject.built("quantize", "target=ethos_u55").entries["quantize"].folder))
    return [subject.name, *(estimate(model, Ethos(chip)) for chip in CHIPS)]


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    table("Ethos-U", ["Model", *CHIPS], list(map(row, subjects(subjects_arguments(__doc__).parse_args()))))
