"""What a verdict means for a whole run, as a user meets it."""

import json
import sys

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from edgeship.pipeline.project_code import make_importable
from edgeship.pipeline.purity import run_token
from support.project import Project, picture


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


def test_an_inconclusive_bundle_is_kept_and_cannot_go_live(project):
    (project / "one").mkdir()
    picture(project / "one/frame.bmp", 99)
    output = project.run("quantize=minmax", "evaluate.frames=one", ok=False)
    evaluation = project.summary()["evaluation"]
    assert (evaluation["verdict"], evaluation["task"]) == ("inconclusive", "regression")
    assert f"About {evaluation['more_frames']} more held-out frames" in output
    assert json.loads((project / "out/bundle/manifest.json").read_text())["task"]["name"] == "regression"
    assert "Cannot tell yet" in (project / "out/report.html").read_text()
    assert "cannot go live" in project.sh("edgeship", "deploy", "out/bundle", "device=local", ok=False)
    assert not list(project.folder.glob("data/device/**/current"))


@pytest.mark.slow
def test_a_metric_whose_file_changed_is_measured_again(project):
    grading = "float(open('grade.txt').read()) + actual['y'].mean() / 100"
    (project / "checks.py").write_text(f"def grade(expected, actual):\n    return {grading}\n")
    for grade in 2, 0:
        (project / "grade.txt").write_text(str(grade))
        project.run(
            "quantize=minmax", "device=none", "evaluate.metric=checks:grade", "evaluate.min_metric=1", ok=grade == 2
        )
    assert project.summary()["evaluation"]["verdict"] == "failed" and project.bodies()["quantize"] == 1


PURE = {
    "import math, numpy as np\nfrom edgeship.tasks.base import Task": True,
    "import numpy as np\nlimit = np.loadtxt": False,
    "from numpy import load as read": False,
    "from pathlib import Path": False,
    "import cv2": False,
    "import helper_that_reads": False,
}


@pytest.mark.parametrize(("index", "code"), list(enumerate(PURE)))
def test_only_code_that_can_read_nothing_has_its_result_kept(tmp_path, monkeypatch, index, code):
    for name in "path", "meta_path":
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    (tmp_path / f"own_{index}.py").write_text(code)
    (tmp_path / "helper_that_reads.py").write_text("def limit(): return open('limit.txt').read()")
    make_importable(tmp_path)
    assert (run_token([f"own_{index}"]) == run_token([f"own_{index}"])) == PURE[code]


@pytest.mark.slow
def test_a_warped_picture_is_no_mask(project):
    body = """g (float[1,3,16,16] x) => (float[1,3,16,16] y) {
        flow = Conv(x, towards) moves = Transpose<perm=[0,2,3,1]>(flow) places = Add(moves, grid)
        warped = GridSample<align_corners=1>(x, places) y = Conv(warped, mixing) }"""
    model = ir.to_proto(ir.from_onnx_text(f'<ir_version: 10, opset_import: ["": 21]> {body}'))
    random, line = np.random.default_rng(0), np.linspace(-1, 1, 16)
    weights = {
        "towards": random.normal(size=(2, 3, 1, 1)) / 100,
        "grid": np.stack(np.meshgrid(line, line), -1)[None],
        "mixing": random.normal(size=(3, 3, 1, 1)),
    }
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.float32(each), name) for name, each in weights.items()
    )
    onnx.save(model, project / "model.onnx")
    project.run("preprocess=inception")
    assert (project.summary()["status"], project.summary()["evaluation"]["task"]) == ("deployed", "image")
