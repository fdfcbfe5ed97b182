"""`handover/plan.json`: all that TI's compiler is to be told, and what edgeship expects of it."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from edgeship.errors import UserError

if TYPE_CHECKING:
    from edgeship.results.model import Port

FORMAT = 2
PLAN = "handover/plan.json"
FRAMES = "handover/calibration.bin"
DENY = "deny_list:layer_name"

CompilerOptions = dict[str, int | str]


class Plan(TypedDict):
    """A layer is a node of the imported model, and a node is one of the model that TI's compiler is given."""

    format: int
    soc: str  # the one whose tools compile it
    tools: str  # their version, or only its release
    model: str  # its path in the bundle
    inputs: list[Port]
    options: CompilerOptions
    deny: list[str]  # target.deny, as the user gave it
    denied: list[str]  # the layers that the compiler is told to leave on Arm
    on_arm: list[str]  # those, and the layers that it is expected to refuse
    layers: dict[str, list[str]]  # the nodes that stand for each layer, its own first
    tail: list[str]  # the nodes that TI's detection layer replaces, if the model ends in one
    subgraphs: int
    output_spans: list[float]  # the width of each output's calibrated range


def read_plan(bundle: Path) -> Plan:
    plan: Plan = json.loads((bundle / PLAN).read_bytes())
    if plan["format"] != FORMAT:
        raise UserError(f"{PLAN} has format {plan['format']}", "Use the compile.py that came with it.")
    return plan
