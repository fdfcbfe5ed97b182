"""Building a TIDL bundle: the hand-over and the package always, and the artifacts where TI's tools are at hand."""

import logging
import shutil

from edgeship.errors import UserError
from edgeship.files import write_json
from edgeship.graph.ir.files import load
from edgeship.graph.partition.offload import placements
from edgeship.results.model import IMPORT, INTERFACE, ImportRecord, Offload
from edgeship.results.quantization import QUANTIZATION, qdq_file
from edgeship.results.task import TASK
from edgeship.targets.base import Build, Built
from edgeship.targets.tidl import (
    apps,
    importer_config,
    offload,
    package,
    qdq,
    route,
    scripts,
    settling,
    subgraphs,
)
from edgeship.targets.tidl.chosen_options import all_options
from edgeship.targets.tidl.handover import HandOver, hand_over, with_tail
from edgeship.targets.tidl.head.finishing import DetectionHead, head_of
from edgeship.targets.tidl.head.tail import tail
from edgeship.targets.tidl.portable import compiler
from edgeship.targets.tidl.portable.emulation import write_frames
from edgeship.targets.tidl.portable.plan import FORMAT, FRAMES, PLAN, Plan
from edgeship.targets.tidl.portable.tools import LOG
from edgeship.targets.tidl.releases import RELEASES
from edgeship.targets.tidl.settings import TidlSettings
from edgeship.tasks.detection.cutting import NO_HEAD

TOLERANCE = 0.01  # TI says that a board matches its emulator exactly; nodes on Arm may round differently

logger = logging.getLogger(__name__)


def build(target: TidlSettings, job: Build) -> Built:
    imported = IMPORT.read(job.imported)
    plan, expected, findings = _prepare(target, job, imported)
    runtime = target.runtime_wanted() | {"model": package.MODEL}
    tools = target.installed_tools()
    if tools is None:
        remaining = (
            f"TI's compiler has yet to run. Set target.tools here, or copy the bundle to a machine that has TI's "
            f"{plan['soc']} tools of release {plan['tools']}. There, in the bundle's folder and with their Python, "
            "run `python3 handover/compile.py --tools DIR`. "
            "For that, handover/ holds your calibration frames; they are left out when the bundle is deployed."
        )
        int8_size = qdq_file(job.quantized).stat().st_size if job.scheme else None  # the hand-over may be float
        return Built(runtime, remaining, TOLERANCE, "handover", findings, expected, size_bytes=int8_size)
    shutil.copyfile(target.runner(), job.bundle / "runner.py")
    shutil.copyfile(job.bundle / PLAN, job.notes / "plan.json")
    compiled = compiler.compile_bundle(tools, job.bundle, job.notes / LOG)
    shutil.rmtree(job.bundle / "handover")
    pieces, taken = compiled.subgraphs, compiled.offloaded
    logger.info("TI's compiler took %d of %d layers, in %d subgraph(s)", len(taken), len(plan["layers"]), pieces)
    final = offload.compiled(expected, imported["graph"], plan["layers"], pieces, taken)
    return Built(
        runtime | {"subgraphs": pieces},
        tolerance=TOLERANCE,
        findings=findings + compiled.findings,
        offload=final,
        layers=placements(imported["graph"], final),
        size_bytes=sum(path.stat().st_size for path in job.bundle.glob("artifacts/*.bin")),
    )


def _prepare(target: TidlSettings, job: Build, imported: ImportRecord) -> tuple[Plan, Offload, list[str]]:
    """Writes the package and the hand-over. Returns the plan, the offload to expect, and sentences for the user."""
    record = QUANTIZATION.read(job.quantized)
    if not imported["offload"]["offloaded"]:
        raise UserError("No node of the model can run on the accelerator", "`edgeship check` gives each one's reason.")
    prequantized = "DequantizeLinear" in imported["layers_after"]
    if prequantized and target.head:
        raise UserError("target.head needs a float model, and this one is quantised already", NO_HEAD)
    head = head_of(TASK.read(job.quantized), target.min_score) if target.head else None
    obstacle = None if prequantized else route.obstacle_to_qdq(target, job.scheme, record)
    if obstacle and target.handover == "qdq":
        raise UserError(f"A QDQ model cannot be handed over: {obstacle}", "Leave target.handover unset.")
    model = load(qdq_file(job.quantized))
    if prequantized and (breach := next(qdq.breaches(model.graph, target.soc(), target.firmware), None)):
        raise UserError(
            f"The model is quantised already, in a way that {target.name} cannot take: {breach}",
            "Give the float model, and edgeship quantises it by this SoC's rules.",
        )
    # By either route: given these in a float model, TI's compiler would force them onto one scale.
    has_scales = (job.scheme or prequantized) and not head  # a head's maps are joined in 16 bits instead
    joined = {str(node.name) for node in qdq.float_tail(model.graph)} if has_scales else set()
    output_ranges = [record["ranges"].get(str(value.name), [0, 0]) for value in model.graph.outputs]
    carried = None
    if obstacle and job.scheme:
        model, carried = route.float_twin(job, job.scheme, model, record, maps_alike=target.head)
    elif job.scheme and not (prequantized or job.scheme.power_of_two):
        qdq.keep_steps(model.graph, joined | {entry["node"] for entry in imported["offload"]["refused"]})
    refused = [] if prequantized else route.newly_refused(target, model, imported, mend=bool(obstacle))
    outputs = [str(value.name) for value in model.graph.outputs]
    given = hand_over(model, target.tools_release(), imported["graph"], carried, job.calibration[0])
    if head:
        given = with_tail(given, tail(head.layout), outputs, target.tools_release())
    in_float = [layer for layer in given.layers if layer in joined]
    expected = offload.planned(imported, in_float, as_qdq=not obstacle)
    forced = subgraphs.fewest_subgraphs(len(given.model.graph), target.tools_release(), as_qdq=not obstacle)
    expected["subgraphs"] = max(expected["subgraphs"], forced)
    if head and forced > 1:
        raise UserError(f"target.head needs one subgraph, and this release divides the model into {forced}", NO_HEAD)
    denied, on_arm = _kept_on_arm(target, given, imported, expected, in_float)
    plan = Plan(
        format=FORMAT,
        soc=target.soc().tools_name,
        tools=target.wanted_tools(),
        model=package.MODEL,
        inputs=INTERFACE.read(job.imported)["inputs"],
        options=all_options(target, job, given, denied, as_qdq=not obstacle) | (head.options() if head else {}),
        deny=list(target.deny),
        denied=denied,
        on_arm=on_arm,
        layers=given.layers,
        tail=given.tail,
        subgraphs=expected["subgraphs"],
        output_spans=[high - low for low, high in output_ranges],
    )
    for_apps = _write(target, job, given, plan, head)

    findings = [route.finding(job.scheme, obstacle), *([head.finding()] if head else [])]
    frame = [job.calibration[0][port["name"]] for port in plan["inputs"]]
    if target.tools is None and not settling.is_settled(given.data, frame):  # TI's own runtime is asked, if it is here
        findings.append(compiler.NEEDS_OPTIMISATIONS)
    if forced > 1:
        findings.append(f"The file has so many nodes that this release divides it into {forced} subgraphs.")
    if target.tools_version and target.firmware != RELEASES[target.release].firmware:
        findings.append(f"The board needs TI's update to firmware {target.firmware}, which edgeship cannot check.")
    if refused:
        findings.append(f"Quantisation made layers that TIDL may leave on Arm: {', '.join(refused[:5])}.")
    if in_float:
        names = ", ".join(in_float[:5])
        findings.append(f"To keep their accuracy, the parts of an output are joined in float, and so on Arm: {names}.")
    return plan, expected, findings + for_apps


def _kept_on_arm(
    target: TidlSettings, given: HandOver, imported: ImportRecord, expected: Offload, in_float: list[str]
) -> tuple[list[str], list[str]]:
    """The layers that TI's compiler is told to leave on Arm, and all that are expected to run there."""
    nodes = [node for node in imported["graph"] if node["name"] in given.layers]
    asked = [node["name"] for node in nodes if node["name"] in target.deny or node["op"] in target.deny]
    refused = [entry["node"] for entry in expected["refused"] if entry["node"] in given.layers]
    denied = list(dict.fromkeys([*asked, *in_float]))
    return denied, list(dict.fromkeys([*refused, *denied]))


def _write(target: TidlSettings, job: Build, given: HandOver, plan: Plan, head: DetectionHead | None) -> list[str]:
    """Fills the bundle, and returns what TI's apps cannot do with it."""
    bundle, graph = job.bundle, given.model.graph
    for folder in ("model", "handover"):
        (bundle / folder).mkdir()
    (bundle / package.MODEL).write_bytes(given.data)
    recipes = [job.preprocess["inputs"][tensor["name"]] for tensor in plan["inputs"]]
    answers = apps.answers_of(graph, head.task if head else TASK.find(job.quantized), target.task)
    package.write(bundle, graph, recipes[0], target.name, answers, job.class_names)
    write_json(bundle / PLAN, plan)
    write_frames(bundle / FRAMES, job.calibration, plan["inputs"])
    if head:
        head.write(job, given.maps)
    elif target.tools is None:
        importer_config.write(bundle, plan, graph, job.calibration, recipes)
    if target.tools is None:
        scripts.write(bundle / "handover")
    return apps.shortcomings(graph, recipes[0], answers)
