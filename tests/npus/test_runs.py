"""Whole runs through Qualcomm's and Rockchip's real compilers."""

import json

import numpy as np
import pytest

from edgeship.errors import UserError
from edgeship.graph.ir.files import load
from edgeship.graph.ir.qdq import activation_params
from edgeship.graph.partition.constraints import Profile
from edgeship.targets.qualcomm.target import Qualcomm
from edgeship.targets.rockchip.target import Rockchip
from support.builds import build_of
from support.npu_cases import CASES
from support.npus import need_qualcomm, rockchip_python
from support.project import OWN, Project, wait_for
from support.tflite_layers import layer

pytestmark = pytest.mark.slow


def summary_of(project, *overrides):
    project.sh("edgeship", "run", *OWN, "quantize=fast", "frames.count=4", "task=regression", *overrides)
    return json.loads((project / "out/summary.json").read_text())


def test_the_context_binary_is_evaluated_and_deployed_on_the_emulator(tmp_path):
    need_qualcomm()
    project = Project(tmp_path / "project")
    summary = summary_of(project, "target=qualcomm", "target.soc=SM8550", "device=local")
    assert summary["evaluation"]["ran_on"] == "qnn_htp_emulator" and summary["evaluation"]["verdict"] == "passed"
    assert summary["offload"]["macs_share"] == 1 and "kept our scales for all" in json.dumps(summary)
    (device,) = summary["devices"]
    assert device["ok"] and device["emulated"] and device["max_error"] == 0
    assert (project / "out/bundle/model_qnn.bin").exists()


@pytest.mark.parametrize("pixels", ["model.fold_preprocess=false", "model.fold_preprocess=true"])
def test_the_rknn_is_built_and_evaluated_on_the_simulator(tmp_path, pixels):
    project = Project(tmp_path / "project")
    summary = summary_of(project, "target=rk3576", f"target.python={rockchip_python()}", "target.cores=[1]", pixels)
    assert summary["evaluation"]["ran_on"] == "rknn_simulator" and summary["evaluation"]["verdict"] == "passed"
    assert summary["offload"]["macs_share"] == 1 and "kept our scales for all" in json.dumps(summary)
    assert (project / "out/bundle/model.rknn").read_bytes().startswith(b"RKNN")
    assert "kept our integer weights for all" in json.dumps(summary)
    assert json.loads((project / "out/bundle/manifest.json").read_text())["runtime"]["core_mask"] == 2


def test_a_run_that_is_terminated_while_it_compiles_leaves_no_copy_of_the_model(tmp_path):
    project, scratch = Project(tmp_path / "project"), tmp_path / "scratch"
    scratch.mkdir()
    overrides = [*OWN, "quantize=minmax", "frames.count=4", "target=rk3588", f"target.python={rockchip_python()}"]
    with project.background("edgeship", "run", *overrides, TMPDIR=str(scratch)) as running:
        wait_for(lambda: list(scratch.glob("edgeship-tool-*/tool.log")))
        running.terminate()
        assert running.wait(60) == 130
    assert not list(scratch.glob("edgeship-*"))


def test_rockchips_compiler_keeps_the_scale_of_an_activation_around_zero(tmp_path):
    target, case = Rockchip("rk3588", python=rockchip_python()), CASES["conv same"]
    feed = {"x": np.linspace(-1.28, 1.27, case.feed["x"].size, dtype=np.float32).reshape(case.shape)}
    job = build_of(case.float_model(), [feed], target.profile(), target.scheme(None), tmp_path)
    assert next(filter(None, map(activation_params, load(job.quantized / "quantized.onnx").graph))).zero_point == 128
    assert "kept our scales for all 2 activations" in target.build(job).findings[0]


def built_unawares(target, name, folder):
    """The import accepts everything, so that only the compiler knows."""
    case = CASES[name]
    return target.build(build_of(case.float_model(), [case.feed], Profile("anything"), target.scheme(None), folder))


def test_what_qualcomms_compiler_refuses_is_rewritten_or_named(tmp_path):
    need_qualcomm()
    assert (
        "'MaxPool0' by max_pool" in built_unawares(Qualcomm("qualcomm"), "max pool dilated", tmp_path / "a").findings[1]
    )
    with pytest.raises(UserError, match="The first is Softsign 'Softsign0'"):
        built_unawares(Qualcomm("qualcomm"), "Softsign", tmp_path / "b")


def test_a_layer_that_crashes_rockchips_compiler_is_rewritten(tmp_path):
    built = built_unawares(Rockchip("rk3588", python=rockchip_python()), "conv long stride", tmp_path)
    assert "'Conv0' by conv_" in built.findings[0]


def test_a_model_that_takes_too_long_names_the_limit(tmp_path):
    need_qualcomm()
    with pytest.raises(UserError, match=r"time limit of 0\.01 s\. Raise target\.time_limit"):
        built_unawares(Qualcomm("qualcomm", time_limit=0.01), "conv same", tmp_path)


def test_a_layer_that_is_too_large_for_the_npu_is_named(tmp_path):
    need_qualcomm()
    target, case = Qualcomm("qualcomm", htp="68", vtcm_mb=1), layer("Softmax", (1, 1_500_000), axis=1)
    with pytest.raises(UserError, match=r"Softmax 'Softmax0'.*too large.*target\.vtcm_mb"):
        target.build(build_of(case.float_model(), [case.feed], target.profile(), target.scheme(None), tmp_path))


def test_a_layer_that_is_too_large_for_rockchips_npu_is_named_as_left_to_the_cpu(tmp_path):
    target, case = Rockchip("rk3566", python=rockchip_python()), layer("Softmax", (1, 300_000), axis=1)
    built = target.build(build_of(case.float_model(), [case.feed], target.profile(), target.scheme(None), tmp_path))
    [refused] = built.offload["refused"]
    assert refused["node"] == "Softmax0" and "on the CPU" in refused["found"] and built.offload["offloaded"] == 0
