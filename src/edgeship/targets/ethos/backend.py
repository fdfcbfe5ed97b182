"""Building an Ethos-U bundle: the compiled model, its C sources, and the file on which accuracy is measured."""

from collections.abc import Mapping
from functools import partial
from math import ceil
from pathlib import Path

import onnx_ir as ir

from edgeship.errors import UserError
from edgeship.graph.ir.files import load
from edgeship.graph.partition.subgraphs import refusal
from edgeship.results.bundle import Estimate, LayerPlacement
from edgeship.results.model import IMPORT
from edgeship.results.quantization import qdq_file
from edgeship.targets.base import Build, Built
from edgeship.targets.ethos import constraints, firmware
from edgeship.targets.ethos.compiler import VelaAnswer, answer_of, vela_input, within_budget
from edgeship.targets.ethos.forms import BEFORE_VELA, FOR_MICRO, MICRO
from edgeship.targets.ethos.scales import kept_by_node
from edgeship.targets.ethos.settings import EthosSettings
from edgeship.targets.ethos.vela import VelaOutput, run_vela
from edgeship.targets.last_word.scales import kept_finding
from edgeship.targets.last_word.settling import settle
from edgeship.targets.tflite.backend import TFLiteSettings, require_int8, write
from edgeship.targets.tflite.litert.releases import oldest_release
from edgeship.targets.tflite.validator import read_model, written_operators

COMPILED = "model_vela.tflite"
MEASURED_BEFORE = (
    "Accuracy is measured on TFLite Micro before Vela compiles the model, as nothing on a PC runs the compiled one."
)


def build(job: Build, settings: EthosSettings) -> Built:
    _require_writable(job, settings.name)
    options, vela = settings.vela_options(), partial(run_vela, time_limit=settings.time_limit)

    def compile_model(model: ir.Model) -> VelaAnswer:
        given = vela_input(model)
        return answer_of(given, options, vela(given.file, options))

    settled = settle(job, constraints.profile(settings.name), compile_model)
    answer = within_budget(settled.answer, vela)
    _keep_notes(answer, settled.owners, job.notes)
    if settled.failure:
        raise settled.failure
    output = answer.output
    assert output is not None
    layers = _with_costs(settled.layers, answer, output, settled.owners)
    if options.sram_kb is not None and output.sram_kb > options.sram_kb:
        raise _over_budget(output, options.sram_kb, layers)
    subgraphs = sum(operator.name == "CUSTOM" for operator in written_operators(read_model(output.file)))
    if not subgraphs:
        raise UserError("Vela puts no layer of the model on the NPU", "Read notes/vela.log, or use target=litert.")

    runtime = _write_bundle(settled.model, answer, output, settings, job.bundle)
    estimate = Estimate(sram_kb=round(output.sram_kb, 1))
    if not answer.refused:  # Vela counts no time for the CPU
        estimate = Estimate(cycles=output.cycles, latency_ms=round(1000 * output.seconds, 4), **estimate)
    offload = settled.offload.copy()
    offload["subgraphs"] = subgraphs
    findings = [*settled.findings, *_findings(answer, output, layers, settled.owners)]
    return Built(runtime, left_behind=MICRO, findings=findings, offload=offload, layers=layers, estimate=estimate)


def _require_writable(job: Build, name: str) -> None:
    """The import lets through all that the NPU refuses, though the CPU can take only what the file can hold."""
    if IMPORT.read(job.imported)["offload"]["refused"]:
        writable = constraints.writable(name)
        for node in load(job.imported / "float.onnx").graph:
            if why := refusal(node, writable):
                cause = f"{node.op_type} '{node.name}' can run neither on the NPU nor on the CPU beside it"
                raise UserError(f"{cause}. {why.rule}; found {why.found}", why.remedy)
    require_int8(load(qdq_file(job.quantized)), name)


def _keep_notes(answer: VelaAnswer, owners: Mapping[str, str], notes: Path) -> None:
    (notes / "vela.log").write_text(answer.log, "utf-8")
    graph = read_model(answer.given.file).subgraphs[0]
    names = [graph.tensors[operator.outputs[0]].name.decode() for operator in graph.operators or ()]
    legend = [f"{name}\t{owners.get(node, node)!r}\n" for name, (_, node) in zip(names, answer.given.operators)]
    (notes / "vela_names.txt").write_text("".join(legend), "utf-8")


def _with_costs(
    placed: list[LayerPlacement], answer: VelaAnswer, output: VelaOutput, owners: Mapping[str, str]
) -> list[LayerPlacement]:
    """A layer that Vela merged into another, or that moves no data, gets no figures."""
    layers = {layer["node"]: layer.copy() for layer in placed}
    for step in output.steps:
        _, node = answer.given.operators[step.operator]
        if step.refusal is None and node in owners:
            layer = layers[owners[node]]
            layer["cycles"] = layer.get("cycles", 0) + step.cycles
            layer["sram_kb"] = max(layer.get("sram_kb", 0.0), round(step.sram_bytes / 1024, 1))
    return list(layers.values())


def _over_budget(output: VelaOutput, budget: float, layers: list[LayerPlacement]) -> UserError:
    peak = max(layers, key=lambda layer: layer.get("sram_kb", 0.0))
    constants = f" Weights and commands take {output.constants_in_sram_kb:,.0f} KiB of it."
    return UserError(
        f"Vela's smallest schedule needs {output.sram_kb:,.1f} KiB of SRAM, and target.sram_kb is {budget:g}. "
        f"The peak is at layer '{peak['node']}', with {peak.get('sram_kb', 0.0):,.1f} KiB."
        + (constants if output.constants_in_sram_kb else ""),
        f"Raise target.sram_kb to {ceil(output.sram_kb)}, give the model a smaller input, or, on a U65 or U85, "
        "set target.memory_mode=dedicated_sram.",
    )


def _write_bundle(
    model: ir.Model, answer: VelaAnswer, output: VelaOutput, settings: EthosSettings, bundle: Path
) -> TFLiteSettings:
    before_vela = write(model, FOR_MICRO, named=False)
    if firmware.ports(output.file) != firmware.ports(before_vela.file):
        raise UserError(
            "Vela changed the order, shape or scale of the model's inputs or outputs",
            "This is a bug in edgeship or in Vela; please report it.",
        )
    (bundle / MICRO).mkdir()
    (bundle / COMPILED).write_bytes(output.file)
    (bundle / BEFORE_VELA).write_bytes(before_vela.file)
    cache = ceil(output.working_sram_kb * 1024) if answer.options.memory_mode == "Dedicated_Sram" else 0
    firmware.write_sources(output.file, settings.c_symbol(), answer.options.accelerator, cache, bundle / MICRO)
    return {
        "name": settings.name,
        "model": COMPILED,
        "oldest_tflite": oldest_release(output.file),
        "delegate": settings.delegate_settings(),
        **before_vela.interface,
    }


def _findings(
    answer: VelaAnswer, output: VelaOutput, layers: list[LayerPlacement], owners: Mapping[str, str]
) -> list[str]:
    options = answer.options
    findings = [
        f"The estimates are Vela's, for {options.accelerator} at {output.clock_mhz:g} MHz in the system "
        f"{options.system_config} with {options.memory_mode}.",
        MEASURED_BEFORE,
    ]
    kept = kept_by_node(answer.given, output.multipliers)
    if on_npu := {node: is_kept for node, is_kept in kept.items() if node not in answer.refused}:
        findings.append(kept_finding("scales", "layers with weights", on_npu, owners))
    if options.strategy == "Size":
        findings.append("To fit target.sram_kb, Vela scheduled the model for size and not for speed.")
    if on_cpu := [f"'{layer['node']}'" for layer in layers if layer["runs_on"] == "cpu"]:
        findings.append(f"Vela leaves to the CPU, whose time it cannot estimate: {', '.join(on_cpu)}.")
    return findings
