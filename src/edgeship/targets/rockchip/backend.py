"""Building a .rknn where Rockchip's toolkit is at hand, and running the model on its simulator."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from edgeship import cores
from edgeship.errors import UserError
from edgeship.frames.frameset import Feed
from edgeship.graph.ir.files import load, save
from edgeship.quantize.qdq.prequantised import is_quantised
from edgeship.results.bundle import MANIFEST
from edgeship.results.quantization import qdq_file
from edgeship.targets.base import Build, Built
from edgeship.targets.last_word.scales import kept_finding, scales_finding
from edgeship.targets.last_word.settling import Settled, settle
from edgeship.targets.rockchip import runner, tasks, toolkit
from edgeship.targets.rockchip.compiler import RknnAnswer, compile_model
from edgeship.targets.rockchip.handover import hand_over
from edgeship.targets.rockchip.kept import stored_in
from edgeship.targets.rockchip.settings import RockchipSettings
from edgeship.targets.simulation.pool import Simulator, simulate
from edgeship.targets.toolchain.interpreter import Interpreter
from edgeship.targets.toolchain.workspace import workspace

LOG = "rknn.log"
HANDOVER = "handover"
SOURCE = f"{HANDOVER}/{tasks.SOURCE}"
TOLERANCE = 0.15  # the simulator computes in float between our scales; a board's integer arithmetic rounds otherwise
CORES_FOR_A_SIMULATOR = 4  # each has threads of its own, and must first build the model again


def build(target: RockchipSettings, job: Build) -> Built:
    (job.bundle / HANDOVER).mkdir()
    runtime = target.runtime_wanted() | {"model": tasks.MODEL, "source": SOURCE, "core_mask": target.core_mask()}
    if target.python is None:
        save(hand_over(load(qdq_file(job.quantized))), job.bundle / SOURCE)
        remaining = (
            "Rockchip's compiler has yet to run: install rknn-toolkit2 as "
            f"`edgeship doctor target={target.name}` says, and set target.python."
        )
        return Built(runtime, remaining)
    check_toolkit(target)
    settled = settle(job, target.profile(), partial(compile_model, interpreter(target), target.name))
    (job.notes / LOG).write_text(settled.answer.log)
    if settled.failure:
        raise settled.failure
    (job.bundle / SOURCE).write_bytes(settled.answer.source)
    (job.bundle / tasks.MODEL).write_bytes(settled.answer.compiled)
    return Built(
        runtime | {"inputs": settled.answer.inputs},
        tolerance=TOLERANCE,
        left_behind=HANDOVER,
        findings=[*settled.findings, *_findings(settled)],
        offload=settled.offload,
        layers=settled.layers,
    )


def _findings(settled: Settled[RknnAnswer]) -> Iterator[str]:
    answer = settled.answer
    if is_quantised(settled.model.graph):
        layers = [layer["node"] for layer in settled.layers]
        yield scales_finding(settled.model.graph, stored_in(answer.compiled), layers, weights=False)
        if answer.weights_kept:
            yield kept_finding("integer weights", "layers", answer.weights_kept, settled.owners)
        if in_float := list(dict.fromkeys(settled.owners[node] for node in answer.in_float if node in settled.owners)):
            yield f"{len(in_float)} layer(s) run on the NPU in float16, such as {', '.join(in_float[:5])}."
    else:
        yield "The model is not quantised, so the NPU runs it in float16."
    if answer.added_on_cpu:
        counts = ", ".join(f"{count} {op}" for op, count in Counter(answer.added_on_cpu).items())
        yield f"The compiler adds steps of its own on the CPU: {counts}."
    if answer.rules_off:
        yield f"The toolkit's rules that failed, or need PyTorch, were left out: {', '.join(answer.rules_off)}."
    yield "Accuracy is measured on Rockchip's simulator, which runs the toolkit's graph and not the .rknn itself."


def run_simulator(target: RockchipSettings, bundle: Path, frames: Iterable[Feed]) -> Iterator[Feed]:
    arguments = {"bundle": str(bundle.resolve())}
    simulator = Simulator("Rockchip's simulator", interpreter(target), tasks.start_simulator, arguments)
    processes = max(1, cores.available() // CORES_FOR_A_SIMULATOR)
    with workspace([runner, tasks]) as work:
        yield from simulate(simulator, work, MANIFEST.read(bundle), frames, processes)


def check_toolkit(target: RockchipSettings) -> None:
    """So that a toolkit that does not even load is never taken for a crash at the model's first layer."""
    with workspace([runner, tasks]) as work:
        if not interpreter(target).call(work, tasks.check):
            raise UserError(f"rknn-toolkit2 does not load: {work.last_words()}", toolkit.how_to_install())


def interpreter(target: RockchipSettings) -> Interpreter:
    if target.python is None:
        raise UserError("Only rknn-toolkit2 can run this bundle on a PC", toolkit.how_to_install())
    python = toolkit.located(target.python)
    toolkit.versions(python)
    # Our own PYTHONPATH would put other versions of NumPy and ONNX before the toolkit's.
    return Interpreter(python, target.time_limit, variables={"ORT_DISABLE_TELEMETRY": "1", "PYTHONPATH": ""})
