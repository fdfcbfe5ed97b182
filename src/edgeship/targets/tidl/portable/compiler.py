"""Compiling a hand-over, and judging the result by the log and the files on disk."""

import json
import logging
import shutil
from dataclasses import dataclass
from pathlib import Path

from edgeship.errors import UserError
from edgeship.targets.tidl.portable import artifacts, logs, tasks
from edgeship.targets.tidl.portable.messages import CRASH, HANG, NO_RANGE
from edgeship.targets.tidl.portable.plan import DENY, FRAMES, CompilerOptions, Plan, read_plan
from edgeship.targets.tidl.portable.tools import TidlTools, bundle_workspace
from edgeship.targets.tidl.releases import RELEASES, firmware_of, is_backport, release_of
from edgeship.targets.toolchain.bisection import culprits
from edgeship.targets.toolchain.workspace import Workspace

NEEDS_OPTIMISATIONS = (
    "ONNX Runtime changes this graph as it loads it. The artifacts are for that form, so an application must keep the "
    "runtime's optimisations on, as TI's apps and runner.py do."
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Compilation:
    """What TI's compiler made of a hand-over."""

    subgraphs: int
    offloaded: set[str]  # layers
    findings: list[str]


def compile_bundle(tools: TidlTools, bundle: Path, log: Path) -> Compilation:
    """Fills `artifacts/`. The log is kept whether or not that succeeds."""
    plan = read_plan(bundle)
    tools.verify(release_of(plan["tools"]))
    with bundle_workspace(bundle, "model", "handover") as work:
        finished = _attempt(tools, work, plan, plan["options"])
        work.keep_log(log)
        parsed = logs.read_file(work.log)
        only_broke_off = parsed.faults and all(fault.cause in (CRASH, HANG) for fault in parsed.faults)
        if not finished and only_broke_off:
            logger.info("TI's compiler crashed or hung; searching for the layer that causes it")
            raise UserError(". ".join(map(str, parsed.faults)), _search(tools, work, plan))
        judge(parsed, plan["tools"])
        if not finished:
            raise UserError(f"TI's compiler stopped early: {work.last_words()}", f"Read {log.name}.")
        if shortfall := artifacts.shortfall(work.folder / "artifacts"):
            raise UserError(
                f"TI's compiler ended without a complete result: {shortfall}",
                f"Read {log.name}, and check that the machine has AVX and free space in /dev/shm.",
            )
        shutil.rmtree(bundle / "artifacts", ignore_errors=True)
        shutil.copytree(work.folder / "artifacts", bundle / "artifacts", ignore=shutil.ignore_patterns("tempDir"))
        return _outcome(plan, bundle, work.answer(), warnings(parsed, plan))


def warnings(parsed: logs.ParsedLog, plan: Plan) -> list[str]:
    """Only a QDQ model is meant to have a range for every layer."""
    is_qdq = plan["options"]["advanced_options:prequantized_model"]
    logged = [f"TI's log: {finding}." for finding in parsed.findings if is_qdq or finding.cause != NO_RANGE]
    return logged + _other_firmware(parsed.facts.get("version"), plan)


def _other_firmware(found: str | None, plan: Plan) -> list[str]:
    """Where no version was stated, any tools of the SDK are taken, and the patched ones have their own firmware."""
    sdk = plan["tools"]
    if sdk not in RELEASES or "advanced_options:c7x_firmware_version" in plan["options"]:
        return []
    assumed, actual = firmware_of(None, sdk), firmware_of(found, sdk)
    told = f"These tools compile for firmware {actual}, which the board needs too, and edgeship assumed {assumed}."
    return [] if actual == assumed else [f"{told} Set target.tools_version={found}."]


def judge(parsed: logs.ParsedLog, wanted: str) -> None:
    """Raises UserError if the log shows a fatal fault, or other tools than those of the wanted version or release."""
    found = parsed.facts.get("version", wanted)
    if not found.startswith(wanted) or is_backport(found) != is_backport(wanted):
        raise UserError(
            f"TI's tools are {found}, and the model was prepared for {wanted}",
            f"Set target.release to the board's SDK, and target.tools_version={found} if these tools are for it.",
        )
    if parsed.faults:
        remedies = dict.fromkeys(fault.remedy for fault in parsed.faults)
        raise UserError(f"TI's tools failed. {'. '.join(map(str, parsed.faults))}", " ".join(remedies))


def _attempt(
    tools: TidlTools, work: Workspace, plan: Plan, options: CompilerOptions, time_limit: float | None = None
) -> bool:
    """Compiles into an empty `artifacts/`, and says whether the compiler got to the end."""
    shutil.rmtree(work.folder / "artifacts", ignore_errors=True)
    (work.folder / "artifacts").mkdir()
    source = {"model": plan["model"], "frames": FRAMES, "inputs": plan["inputs"]}
    return tools.interpreter(time_limit).call(work, tasks.compile_model, tools=tools.folder, options=options, **source)


def _search(tools: TidlTools, work: Workspace, plan: Plan) -> str:
    """The remedy for a crash or hang, found by short compilations with parts of the model kept on Arm."""
    layers = plan["layers"]
    short_limit = max(tools.time_limit / 20, min(tools.time_limit, 120))
    frames = min(2, int(plan["options"]["advanced_options:calibration_frames"]))
    short = {"advanced_options:calibration_frames": frames, "advanced_options:calibration_iterations": 1}

    def survives(denied: list[str]) -> bool:
        names = [node for layer in [*plan["denied"], *denied] for node in layers[layer]]
        return _attempt(tools, work, plan, {**plan["options"], **short, DENY: ",".join(names)}, short_limit)

    def compiles_cleanly(denied: list[str]) -> bool:
        if not survives(denied):
            return False
        return not logs.read_file(work.log).faults and not artifacts.shortfall(work.folder / "artifacts")

    if survives([]):
        return "A short compilation gets through, so no node is to blame. Raise target.time_limit, or free memory."
    found = culprits([layer for layer in layers if layer not in plan["denied"]], survives)
    if not found or not compiles_cleanly(found):
        return "No short deny list cures it. Run `edgeship doctor`, and try one of TI's own models with these tools."
    named = ", ".join(f"'{layer}'" for layer in found)
    deny = json.dumps([*plan["deny"], *found], ensure_ascii=False, separators=(",", ":"))
    return f"The cause is node {named}. With that on Arm the model compiles: set target.deny={deny}"


def _outcome(plan: Plan, bundle: Path, positions: tasks.Positions, log_findings: list[str]) -> Compilation:
    groups = artifacts.subgraphs(bundle / "artifacts") or []
    indices = {index for group in groups for index in group}
    if max(indices) >= len(positions["names"]):
        cause = f"TI's compiler names node {max(indices)}, and its runtime sees only {len(positions['names'])}"
        raise UserError(cause, "Use the ONNX Runtime wheel that belongs to these tools.")
    taken = {positions["names"][index] for index in indices}
    on_arm = set(positions["names"]) - taken
    if not on_arm.isdisjoint(plan["tail"]):
        cause = "TI's compiler did not put its detection layer in the place of the model's decoding"
        raise UserError(cause, "Read its log, or leave target.head unset.")
    offloaded = {layer for layer, nodes in plan["layers"].items() if nodes[0] not in on_arm}
    findings = log_findings + _partition_differences(plan, len(groups), offloaded)
    if positions["names"] != positions["unoptimised"]:
        findings.append(NEEDS_OPTIMISATIONS)
    return Compilation(len(groups), offloaded, findings)


def _partition_differences(plan: Plan, subgraphs: int, offloaded: set[str]) -> list[str]:
    differences = []
    if subgraphs != plan["subgraphs"]:
        differences.append(f"TI's compiler made {subgraphs} subgraphs where edgeship expected {plan['subgraphs']}.")
    for verb, names in (
        ("left on Arm", [layer for layer in plan["layers"] if layer not in offloaded and layer not in plan["on_arm"]]),
        ("offloaded", [layer for layer in plan["on_arm"] if layer in offloaded]),
    ):
        if names:
            shown = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
            differences.append(f"Unlike edgeship, TI's compiler {verb} {len(names)} node(s): {shown}.")
    return differences
