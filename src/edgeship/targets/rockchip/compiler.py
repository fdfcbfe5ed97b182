"""One run of Rockchip's compiler, and reading its table of layers."""

import re
from dataclasses import dataclass, field

import onnx_ir as ir

from edgeship.graph.ir.files import save
from edgeship.graph.ir.operators import SHAPE_ONLY
from edgeship.targets.last_word.answer import CompilerAnswer
from edgeship.targets.last_word.limits import check_limits
from edgeship.targets.last_word.names import PlainNames
from edgeship.targets.rockchip import runner, tasks
from edgeship.targets.rockchip.handover import hand_over
from edgeship.targets.rockchip.kept import weights_kept
from edgeship.targets.toolchain.interpreter import Interpreter
from edgeship.targets.toolchain.workspace import Workspace, workspace

# A row of the table: the number, the operator, the data type, the place, and at the end the name, if it has one.
ROW = re.compile(r"^D RKNN: \d+ +(\w+) +(\w+) +(CPU|NPU|GPU) (?:.* \w+:(.*?) *|.*)$", re.MULTILINE)
HAS_MACS = re.compile(r"(ex)?(Conv(?!ert)|Gemm|MatMul)")
DECORATION = re.compile(r"\x1b\[[\d;]*m|\[\d\d:\d\d:[\d.]+\] ")  # colours, and the time of each line
PORTS = ("InputOperator", "OutputOperator")
MOVES = ("Reshape", "Transpose")  # the toolkit adds these to give tensors four axes


@dataclass(frozen=True)
class RknnAnswer(CompilerAnswer):
    log: str = ""
    source: bytes = b""  # the model as it was handed over
    compiled: bytes = b""
    inputs: list[str] = field(default_factory=list)  # those that the compiled model takes, in order
    in_float: list[str] = field(default_factory=list)  # nodes that run on the NPU in float16
    added_on_cpu: list[str] = field(default_factory=list)  # the operator of each step that is no node of the model
    weights_kept: dict[str, bool] = field(default_factory=dict)  # by node: whether the file has its integers
    rules_off: list[str] = field(default_factory=list)  # the toolkit's optimisations that raised


def compile_model(interpreter: Interpreter, soc: str, model: ir.Model) -> RknnAnswer:
    plain = PlainNames(model, hand_over)
    with workspace([runner, tasks]) as work:
        save(plain.model, work.folder / tasks.SOURCE)
        finished = interpreter.call(work, tasks.compile_model, soc=soc)
        if not finished:
            check_limits(work, "Rockchip's compiler")
        return read_answer(work, model, plain, finished)


def read_answer(work: Workspace, model: ir.Model, plain: PlainNames, finished: bool) -> RknnAnswer:
    printed = DECORATION.sub("", work.log.read_text(errors="replace")).replace(str(work.folder), ".")
    log = f"{printed}\nThe layers' names:\n{plain.legend()}"
    rows = ROW.findall(printed)
    if not finished or not rows:
        words = "it printed no table of layers" if finished else work.last_words().removeprefix("edgeship: ")
        return RknnAnswer(crash=words, log=log)
    operators = {node.name: node.op_type for node in model.graph}
    refused, in_float, added = {}, [], []
    for op, dtype, place, name in rows:
        node = plain.original(name)
        if place == "NPU" and node and dtype.startswith("FLOAT"):
            in_float.append(node)
        elif place == "NPU" or op in PORTS:
            continue
        elif node is None and HAS_MACS.match(op):  # as a step of its own, its work would count as offloaded
            return RknnAnswer(crash=f"it left {op} to the {place}, and did not say for which layer", log=log)
        elif node is None or (op in MOVES and operators[node] not in SHAPE_ONLY):
            added.append(op)
        else:
            refused[node] = f"that it runs {op} on the {place}"
    compiled = (work.folder / tasks.MODEL).read_bytes()
    kept = weights_kept(plain.model.graph, compiled, printed)
    return RknnAnswer(
        refused,
        log=log,
        source=(work.folder / tasks.SOURCE).read_bytes(),
        compiled=compiled,
        inputs=[str(value.name) for value in plain.model.graph.inputs],
        in_float=in_float,
        added_on_cpu=added,
        weights_kept={plain.original(name) or name: is_kept for name, is_kept in kept.items()},
        rules_off=tasks.ADVICE.findall(printed),
    )
