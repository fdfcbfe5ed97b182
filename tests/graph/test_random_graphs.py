"""Seeded random networks go through every target, and give what their source gives."""

import os

import numpy as np
import pytest

from edgeship.flows import local
from edgeship.flows.project import Project
from edgeship.graph.ir.files import load
from edgeship.graph.runtime import run, session
from edgeship.targets.tidl.socs import SOCS
from support import openvx
from support.graphs import imported, infer
from support.npus import need_qualcomm, rockchip_python
from support.quantising import sqnr
from support.random_graphs import random_model
from support.system import ROOT
from support.vela import need_ethos

EFFORT = int(os.environ.get("EDGESHIP_TEST_EFFORT", "1"))
TARGETS = sorted(path.stem for path in (ROOT / "conf/target").glob("*.yaml"))


def with_its_tools(target):
    """The settings by which the vendor's compiler or simulator runs. TI's cannot be installed, so it stays out."""
    if target == "qualcomm":
        need_qualcomm()
    elif target.startswith("ethos"):
        need_ethos()
    elif target.startswith("rk"):
        return [f"target.python={rockchip_python()}"]
    elif target in ("openvx", "mivisionx"):
        return openvx.overrides(openvx.target("amd" if target == "mivisionx" else "khronos"))
    return []


@pytest.mark.parametrize("target", TARGETS)
def test_the_import_keeps_the_outputs(tmp_path, monkeypatch, target):
    monkeypatch.chdir(tmp_path)
    profile = Project(tmp_path).config([f"target={target}"]).target.profile()
    first = TARGETS.index(target) * 3 * EFFORT
    for seed in range(first, first + 3 * EFFORT):
        result = imported(random_model(tmp_path, seed), profile)
        assert result.record["offload"]["refused"] == [], seed


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "target"), list(enumerate(TARGETS * EFFORT)))
def test_what_ships_is_near_the_source(tmp_path, monkeypatch, target, seed):
    monkeypatch.chdir(tmp_path)
    path, project = random_model(tmp_path, seed), Project(tmp_path)
    sizes = load(path).graph.inputs[0].shape
    *frames, unseen = np.random.default_rng(seed).standard_normal((41, *sizes), np.float32)
    np.savez("frames.npz", x=frames)
    keys = [f"model.path={path}", "frames.path=frames.npz", f"target={target}", "task=regression", "device=none"]
    keys += with_its_tools(target)
    summary = project.run(keys, local.complete_here).summary
    is_tidl = target in SOCS
    assert summary["status"] == ("prepared" if is_tidl else "compiled"), summary.get("error")
    if not is_tidl:
        [outputs] = project.config(keys).target.run(tmp_path / "out/bundle", [{"x": unseen}])
    else:
        outputs = run(session(tmp_path / "out/quantized.onnx"), {"x": unseen})
    assert sqnr(infer(path, {"x": unseen})[0], *outputs.values()) > 18
