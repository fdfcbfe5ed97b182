"""Compiling a hand-over, and judging the result by the log and the files on disk."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeship.errors import UserError
from edgeship.targets.tidl.portable import artifacts, logs
from edgeship.targets.tidl.portable.bisection import culprits
from edgeship.targets.tidl.portable.messages import CRASH, HANG
from edgeship.targets.tidl.portable.toolchain import LOG, Toolchain, finished, last_words, scratch

FORMAT = 1
PLAN = "handover/plan.json"
FRAMES = "handover/calibration.bin"
DENY = "deny_list:layer_name"
Plan = dict[str, Any]


def read_plan(bundle: Path) -> Plan:
    plan = dict(json.loads((bundle / PLAN).read_bytes()))
    if plan["format"] != FORMAT:
        raise UserError(f"{PLAN} has format {plan['format']}", "Use the compile.py that came with it.")
    return plan


def compile_bundle(toolchain: Toolchain, bundle: Path, log: Path) -> list[str]:
    """Fills `artifacts/`, and returns what is worth knowing about the result. The log is kept either way."""
    plan = read_plan(bundle)
    toolchain.verify(plan["release"])
    with scratch(bundle, "model", "handover") as work:
        _attempt(toolchain, work, plan, plan["options"])
        keep_log(work, log)
        reading = logs.read_file(work / LOG)
        if not finished(work) and reading.faults and all(fault.cause in (CRASH, HANG) for fault in reading.faults):
            raise UserError(". ".join(map(str, reading.faults)), _search(toolchain, work, plan))
        judge(reading, plan["release"])
        if not finished(work):
            raise UserError(f"TI's compiler stopped early: {last_words(work)}", f"Read {log.name}.")
        if shortfall := artifacts.shortfall(work / "artifacts"):
            raise UserError(
                f"TI's compiler ended without a complete result: {shortfall}",
                f"Read {log.name}, and check that the machine has AVX and free space in /dev/shm.",
            )
        shutil.rmtree(bundle / "artifacts", ignore_errors=True)
        shutil.copytree(work / "artifacts", bundle / "artifacts", ignore=shutil.ignore_patterns("tempDir"))
    return [f"TI's log: {finding}." for finding in reading.findings] + _partition_differences(plan, bundle)


def keep_log(work: Path, log: Path) -> None:
    log.write_bytes((work / LOG).read_bytes().replace(bytes(work), b"."))


def judge(reading: logs.Reading, release: str) -> None:
    if not reading.facts.get("version", release).startswith(release):
        raise UserError(
            f"TI's tools are {reading.facts['version']}, and the model was prepared for {release}",
            "Use that release's tools, or change target.release to the board's.",
        )
    if reading.faults:
        remedies = dict.fromkeys(fault.remedy for fault in reading.faults)
        raise UserError(f"TI's tools failed. {'. '.join(map(str, reading.faults))}", " ".join(remedies))


def _attempt(toolchain: Toolchain, work: Path, plan: Plan, options: dict[str, Any]) -> None:
    shutil.rmtree(work / "artifacts", ignore_errors=True)
    (work / "artifacts").mkdir()
    (work / LOG).unlink(missing_ok=True)
    count = options["advanced_options:calibration_frames"]
    request = {"model": plan["model"], "frames": FRAMES, "inputs": plan["inputs"], "count": count}
    toolchain.ask(work, "compile", options=options, **request)


def _search(toolchain: Toolchain, work: Path, plan: Plan) -> str:
    """The remedy for a crash or hang, found by short compilations with parts of the model kept on Arm."""
    layers: dict[str, list[str]] = plan["layers"]
    quick = replace(toolchain, time_limit=max(toolchain.time_limit / 20, min(toolchain.time_limit, 120)))
    frames = min(2, plan["options"]["advanced_options:calibration_frames"])
    short = {"advanced_options:calibration_frames": frames, "advanced_options:calibration_iterations": 1}

    def survives(denied: list[str]) -> bool:
        names = [node for layer in [*plan["denied"], *denied] for node in layers[layer]]
        _attempt(quick, work, plan, plan["options"] | short | {DENY: ",".join(names)})
        return finished(work)

    if survives([]):
        return "A short compilation gets through, so no node is to blame. Raise target.time_limit, or free memory."
    found = culprits([layer for layer in layers if layer not in plan["denied"]], survives)
    if not found or not survives(found) or logs.read_file(work / LOG).faults or artifacts.shortfall(work / "artifacts"):
        return "No short deny list cures it. Run `edgeship doctor`, and try one of TI's own models with these tools."
    named = ", ".join(f"'{layer}'" for layer in found)
    deny = json.dumps([*plan["deny"], *found], ensure_ascii=False, separators=(",", ":"))
    return f"The cause is node {named}. With that on Arm the model compiles: set target.deny={deny}"


def partition(plan: Plan, bundle: Path) -> tuple[int, set[str]]:
    """How many subgraphs TI's compiler made, and the layers in them."""
    groups = artifacts.subgraphs(bundle / "artifacts") or []
    indices = {index for group in groups for index in group}
    taken = {name for index, name in enumerate(plan["nodes"]) if index in indices}
    return len(groups), {layer for layer, nodes in plan["layers"].items() if nodes[0] in taken}


def _partition_differences(plan: Plan, bundle: Path) -> list[str]:
    subgraphs, offloaded = partition(plan, bundle)
    differences = []
    if subgraphs != plan["subgraphs"]:
        differences.append(f"TI's compiler made {subgraphs} subgraphs where edgeship expected {plan['subgraphs']}.")
    for verb, names in (
        ("left on Arm", [layer for layer in plan["layers"] if layer not in offloaded and layer not in plan["on_arm"]]),
        ("offloaded", [layer for layer in plan["on_arm"] if layer in offloaded]),
    ):
        if names:
            shown = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
            differences.append(f"Unlike edgeship, TI's compiler {verb} {len(names)} node(s); by their index: {shown}.")
    return differences
