"""Our constraints against Qualcomm's and Rockchip's real compilers, in both directions, and their simulators."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest

from edgeship.targets.qualcomm.target import Qualcomm
from edgeship.targets.rockchip import handover
from edgeship.targets.rockchip.target import Rockchip
from support.npu_cases import CASES
from support.npus import need_qualcomm, rockchip_python, trials, with_16_bits
from support.tflite_cases import conv

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("npu layers")]

STEPS = 2.1  # an input and a result may each round the other way
# The HTP's own integer arithmetic for these is coarser.
HEXAGON_STEPS = {"conv relu6": 3, "conv clip": 3, "Cos": 3, "softmax": 4, "Div": 7}
NO_HEXAGON_FORM = {"Erf", "Softsign", "transpose of 6 axes"}
NO_ROCKCHIP_FORM = {
    *("arg max", "arg max of scores", "arg min", "log softmax", "lrn", "Pow of 1.5"),
    *("Div", "Erf", "Exp", "Sqrt", "Log", "Reciprocal", "Sin", "Cos", "Atan", "Softsign"),
}
OTHER_WEIGHTS_ON_ROCKCHIP = {"conv 3d", "matmul constant batches"}
IN_FLOAT_ON_ROCKCHIP = ["conv wide kernel"]  # unless it is rewritten
UNFORESEEN_ON_ROCKCHIP = {"deconv beyond"}  # the compiler pads its input on the CPU, even after our rewrite


def refused_cases(target):
    refuses = target.profile().refusal
    return {name: case for name, case in CASES.items() if any(map(refuses, ir.from_proto(case.float_model()).graph))}


def is_right_on_hexagon(name, trial):
    return trial.taken() and trial.steps <= HEXAGON_STEPS.get(name, STEPS)


@pytest.fixture
def hexagon():
    need_qualcomm()
    return Qualcomm("qualcomm")


def test_all_that_we_accept_for_hexagon_compiles_whole_and_matches(hexagon, tmp_path):
    found = trials(hexagon, CASES, tmp_path, rewritten=True)
    assert CASES.keys() - found.keys() == NO_HEXAGON_FORM
    assert {name: trial.steps for name, trial in found.items() if not is_right_on_hexagon(name, trial)} == {}


def test_all_that_we_refuse_for_hexagon_is_refused_or_wrong(hexagon, tmp_path):
    found = trials(hexagon, refused_cases(hexagon), tmp_path, rewritten=False)
    assert sum(trial.foreseen for trial in found.values()) > 10
    assert [name for name, trial in found.items() if trial.foreseen and is_right_on_hexagon(name, trial)] == []


@pytest.mark.parametrize(("htp", "part"), [("68", "input"), ("73", "output"), ("68", "weights"), ("73", "weights")])
def test_hexagon_takes_16_bits_at_any_side_of_a_layer(tmp_path, htp, part):
    need_qualcomm()
    hexagon = Qualcomm("qualcomm", htp=htp)
    names = ["conv relu", "depthwise", "gemm", "deconv 2x2"]
    if part != "weights":
        names += ["matmul batched", "Add", "Mul broadcast", "concat", "layer norm", "HardSwish", "silu", "softmax"]
    cases = {name: CASES[name] for name in names}
    found = trials(hexagon, cases, tmp_path, True, with_16_bits(hexagon.scheme(None), part))
    assert [name for name in names if not is_right_on_hexagon(name, found[name])] == []


@pytest.mark.parametrize("vendor", ["qualcomm", "rockchip"])
def test_a_silu_is_one_layer_in_the_qdq_model_as_on_the_npu(vendor, tmp_path):
    """A rounded Sigmoid moves a few values by one step, and the later weights would be solved for that."""
    if vendor == "qualcomm":
        need_qualcomm()
    target = Qualcomm("qualcomm") if vendor == "qualcomm" else Rockchip("rk3588", python=rockchip_python())
    case = replace(CASES["silu"], shape=(1, 16, 4, 4))
    case.feed["x"] = np.linspace(-8, 12, 256, dtype=np.float32).reshape(case.shape)  # one value on each step
    (trial,) = trials(target, {"silu": case}, tmp_path, rewritten=True).values()
    assert trial.taken() and trial.steps == 0 and not getattr(trial.answer, "in_float", None)


def computes_on_the_cpu(trial):
    """The compiler moves data on the CPU by rules of its own, mostly at a model's ends."""
    moves = ("that it runs Reshape on the CPU", "that it runs Transpose on the CPU")
    return any(words not in moves for words in trial.answer.refused.values())


def test_all_that_we_accept_for_rockchip_computes_on_the_npu_and_matches(tmp_path):
    found = trials(Rockchip("rk3588", python=rockchip_python()), CASES, tmp_path, rewritten=True)
    assert found.keys() == CASES.keys()
    assert {name: trial.steps for name, trial in found.items() if trial.steps is None or trial.steps > STEPS} == {}
    assert {name for name, trial in found.items() if trial.foreseen} == NO_ROCKCHIP_FORM
    on_cpu = {name for name, trial in found.items() if computes_on_the_cpu(trial)}
    assert on_cpu == NO_ROCKCHIP_FORM | UNFORESEEN_ON_ROCKCHIP
    changed = {name for name, trial in found.items() if not all(trial.answer.weights_kept.values())}
    assert changed == OTHER_WEIGHTS_ON_ROCKCHIP


def test_weights_that_rockchips_compiler_rounds_again_are_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(handover, "_shift_weights", lambda node: None)
    cases = {name: CASES[name] for name in ("conv same", "depthwise", "gemm")}
    found = trials(Rockchip("rk3588", python=rockchip_python()), cases, tmp_path, rewritten=True)
    assert [list(trial.answer.weights_kept.values()) for trial in found.values()] == [[False]] * 3


def test_all_that_we_refuse_for_rockchip_is_left_on_the_cpu_or_crashes(tmp_path):
    target = Rockchip("rk3588", python=rockchip_python())
    found = trials(target, refused_cases(target), tmp_path, rewritten=False)
    assert sum(trial.foreseen for trial in found.values()) > 20
    assert [name for name, trial in found.items() if trial.foreseen and trial.taken()] == IN_FLOAT_ON_ROCKCHIP


@pytest.mark.parametrize("rewritten", [False, True])
def test_a_long_kernel_stays_in_int8_on_rockchip_only_if_rewritten(tmp_path, rewritten):
    cases = {"16": conv((1, 2, 40), 4, [16]), "17": conv((1, 2, 40), 4, [17]), "tall": conv((1, 8, 80, 1), 4, [64, 1])}
    cases["square"] = conv((1, 2, 20, 20), 4, [17, 17])
    found = trials(Rockchip("rk3588", python=rockchip_python()), cases, tmp_path, rewritten)
    in_float = [name for name, trial in found.items() if trial.answer.in_float]
    assert in_float == [name for name, trial in found.items() if trial.foreseen]
    assert in_float == ([] if rewritten else ["17", "tall", "square"])
    assert all(trial.steps <= STEPS for trial in found.values())
