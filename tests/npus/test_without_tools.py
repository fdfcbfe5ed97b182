"""Qualcomm's and Rockchip's targets as far as they go without the vendors' tools."""

import os
import platform
import subprocess
import sys

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from edgeship.errors import UserError
from edgeship.graph.ir.files import load
from edgeship.graph.runtime import run, session
from edgeship.targets.last_word.names import PlainNames
from edgeship.targets.qualcomm import handover as qualcomm
from edgeship.targets.qualcomm import runner as qualcomm_runner
from edgeship.targets.qualcomm import settings
from edgeship.targets.qualcomm.target import Qualcomm
from edgeship.targets.rockchip import runner, toolkit
from edgeship.targets.rockchip.compiler import read_answer
from edgeship.targets.rockchip.target import Rockchip
from edgeship.targets.simulation.pool import Simulator, simulate
from edgeship.targets.toolchain.interpreter import Interpreter
from edgeship.targets.toolchain.workspace import workspace
from support import npu_tasks
from support.builds import build_of
from support.npu_cases import CASES


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ({}, {"htp_arch": "73"}),
        ({"htp": "V68"}, {"htp_arch": "68"}),
        ({"soc": "SM8650", "htp": "75"}, {"soc_model": "57"}),
    ],
)
def test_a_soc_or_an_htp_is_named_as_users_type_it(keys, options):
    assert Qualcomm("qualcomm", **keys).provider_options().items() >= options.items()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Qualcomm("qualcomm", soc="sm1"), "sm8550.*target.htp"),
        (lambda: Qualcomm("qualcomm", htp="66"), "68, 69"),
        (lambda: Qualcomm("qualcomm", soc="sm8550", htp="75"), "has HTP v73"),
        (lambda: Qualcomm("qualcomm", vtcm_mb=0), "vtcm_mb"),
        (lambda: Rockchip("rk3399"), "rk3588, rk3576"),
        (lambda: Rockchip("rk3588", cores=[1, 2]), r"or \[0,1\] or \[0,1,2\]"),
        (lambda: Rockchip("rk3566", cores=[1]), r"Set it to \[0\]"),
        (lambda: Rockchip("rk3588", deny=["Conv"]), "places every layer itself"),
        (lambda: Rockchip("rk3588", python="nowhere/python").build_key(), "is no program.*--no-deps rknn-toolkit2"),
        (lambda: Rockchip("rk3588", python=sys.executable).build_key(), "does not have rknn-toolkit2.*venv"),
    ],
)
def test_a_wrong_key_says_what_is_right(make, words):
    with pytest.raises(UserError, match=words):
        make()


@pytest.mark.parametrize(
    ("version", "words"), [(None, r"proprietary.*pip install onnxruntime-qnn"), ("2.3.0", "2.3.0 is.*==2.9.0")]
)
def test_a_missing_or_other_provider_is_named(monkeypatch, version, words):
    monkeypatch.setattr(settings, "provider_version", lambda: version)
    with pytest.raises(UserError, match=words):
        list(Qualcomm("qualcomm").checks())


def test_a_provider_that_does_not_load_is_not_blamed_on_a_layer(tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "provider_version", lambda: settings.PROVIDER_VERSION)
    (tmp_path / "onnxruntime_qnn.py").write_text("raise ImportError('GLIBC_2.35 not found')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    case, target = CASES["conv same"], Qualcomm("qualcomm")
    job = build_of(case.float_model(), [case.feed], target.profile(), target.scheme(None), tmp_path)
    with pytest.raises(UserError, match=r"does not load: ImportError: GLIBC_2\.35 not found"):
        target.build(job)


def test_a_float_model_is_not_judged_on_qualcomms_emulator(tmp_path):
    case, target = CASES["conv same"], Qualcomm("qualcomm")
    with pytest.raises(UserError, match="only quantised models"):
        target.build(build_of(case.float_model(), [case.feed], target.profile(), None, tmp_path))


@pytest.mark.parametrize("name", ["", "Conv:y"])
def test_work_on_rockchips_cpu_is_not_lost_with_its_name(name):
    model = ir.from_proto(CASES["conv same"].float_model())
    with workspace() as work:
        work.log.write_text(f"D RKNN: 1 Conv INT8 CPU (1,3,8,8) (1,3,8,8) 0/0/0 0 {name}\n")
        assert "left Conv to the CPU" in read_answer(work, model, PlainNames(model), finished=True).crash


def test_another_version_of_the_toolkit_is_named(tmp_path):
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\necho 2.3.2 1.18.0 1.26.0\n")
    python.chmod(0o755)
    with pytest.raises(UserError, match=r"has rknn-toolkit2 2\.3\.2, and edgeship needs 2\.5\.0"):
        Rockchip("rk3588", python=str(python)).build_key()


def test_doctor_prints_the_commands_that_install_the_toolkit():
    (check,) = Rockchip("rk3566").checks()
    assert check.verdict == "note" and all(command in check.found for command in toolkit.install_commands())


def test_the_setting_that_doctor_prints_can_be_typed():
    setting = toolkit.how_to_install().split()[-1]
    typed = subprocess.run(["sh", "-c", f"echo {setting}"], env={"HOME": "/home/me"}, capture_output=True, text=True)
    assert typed.stdout == "target.python=/home/me/rknn/bin/python\n"


def test_a_pc_is_not_told_to_install_rockchips_runtime(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    (problem,) = runner.problems({"runtime": {"soc": "rk3588"}})
    assert "only a Rockchip board" in problem


def test_a_board_with_another_soc_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(runner, "DEVICE_TREE", tmp_path / "compatible")
    runner.DEVICE_TREE.write_text("radxa,rock-3a\0rockchip,rk3568\0")
    assert "rk3568" in runner.problems({"runtime": {"soc": "rk3588"}})[0]
    assert not any("board" in problem for problem in runner.problems({"runtime": {"soc": "rk3566"}}))


@pytest.mark.parametrize(
    ("board", "htp", "own"),
    [
        ("qcom,qcs6490-rb3gen2\0qcom,qcm6490\0", "73", 68),
        ("qcom,qcs9100-ride\0qcom,sa8775p\0", "75", 73),
        ("qcom,sm8550-hdk\0qcom,sm8550\0", "68", 73),
        ("qcom,sm8450\0", "68", None),
        ("qcom,sm8650\0", "73", None),
        ("qcom,sm8550\0", "73", None),
        ("qcom,not-yet-made\0", "81", None),
    ],
)
def test_a_hexagon_that_cannot_run_the_binary_is_refused(tmp_path, monkeypatch, board, htp, own):
    monkeypatch.setattr(qualcomm_runner, "DEVICE_TREE", tmp_path / "compatible")
    qualcomm_runner.DEVICE_TREE.write_text(board)
    problems = qualcomm_runner.problems({"runtime": Qualcomm("qualcomm", htp=htp).runtime_wanted()})
    remedies = [problem.split("; ")[-1] for problem in problems if "this board" in problem]
    assert remedies == ([f"set target.htp={own}"] if own else [])


@pytest.mark.parametrize("name", ["conv clip", "Gelu", "Gelu tanh", "layer norm", "pad with value"])
def test_what_is_handed_over_computes_what_was_quantised(name, tmp_path):
    case, target = CASES[name], Rockchip("rk3588")
    job = build_of(case.float_model(), [case.feed], target.profile(), target.scheme(None), tmp_path)
    assert "target.python" in target.build(job).remaining
    for_rockchip = onnx.load(job.bundle / "handover/model.onnx")
    onnx.checker.check_model(for_rockchip, full_check=True)
    assert for_rockchip.opset_import[0].version == 19
    model = load(job.quantized / "quantized.onnx")
    (expected,) = run(session(model), case.feed).values()
    for handed in for_rockchip.SerializeToString(), qualcomm.hand_over(model):
        (got,) = run(session(handed), case.feed).values()
        assert np.abs(got - expected).max() <= 1.01 * np.ptp(expected) / 200 and np.mean(got != expected) < 0.02


def simulated(values, time_limit=60):
    simulator = Simulator("The toy", Interpreter(sys.executable, time_limit), npu_tasks.start_toy_simulator, {})
    manifest = {"inputs": [{"name": "x"}], "outputs": [{"name": "twice"}, {"name": "process"}]}
    with workspace([npu_tasks]) as work:
        yield from simulate(simulator, work, manifest, ({"x": np.array(value)} for value in values), processes=2)


def test_simulators_share_the_frames_read_few_ahead_keep_their_order_and_end_with_the_caller():
    values = iter(range(100))
    answers = simulated(values)
    first = [next(answers) for _ in range(5)]
    answers.close()
    assert [answer["twice"] for answer in first] == [0, 2, 4, 6, 8] and next(values) == 7
    processes = {int(answer["process"]) for answer in first}
    assert len(processes) == 2
    for process in processes:
        with pytest.raises(ProcessLookupError):
            os.kill(process, 0)


@pytest.mark.parametrize(("value", "limit", "words"), [(-1, 60, "stopped: ended by signal 6"), (-2, 0.3, "time_limit")])
def test_a_simulator_that_crashes_or_hangs_is_reported(value, limit, words):
    with pytest.raises(UserError, match=words):
        list(simulated([value], limit))
