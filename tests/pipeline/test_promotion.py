"""`promote` and `deploy` hold a release against the live one, as a run does."""

import shutil

import onnx
import pytest
from onnx import numpy_helper

from support.project import Project, small_model

pytestmark = pytest.mark.slow


def retrain(path):
    model = onnx.load(path)
    weights = model.graph.initializer[0]
    weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights) * 1.1, weights.name))
    onnx.save(model, path)


def test_a_scrambled_model_reaches_production_by_no_road(project, tmp_path):
    def build(out):
        project.run("quantize=fast", f"out={out}", "device.replace=true")
        return project.summary(out)["devices"][0]["release"]

    def promote(release, *overrides, ok=True):
        return project.sh("edgeship", "promote", release, "--from", "local", "device=production", *overrides, ok=ok)

    (project / "conf/device").mkdir(parents=True)
    (project / "conf/device/production.yaml").write_text(f"{{kind: local, root: {tmp_path}/board}}")
    promote(build("first"))
    retrain(project / "model.onnx")
    assert "made-up" not in promote(second := build("second"))
    small_model(project / "model.onnx", seed=1)
    scrambled = build("scrambled")
    by_deploy = project.sh("edgeship", "deploy", "scrambled/bundle", "device=production", ok=False)
    for said in promote(scrambled, ok=False), by_deploy:
        assert "bears no relation" in said and "device.replace=true" in said and "made-up" not in said
    assert (tmp_path / "board/current").resolve().name == second

    elsewhere = Project(tmp_path / "elsewhere", filled=False)
    shutil.copytree(project / "conf", elsewhere / "conf")
    for out, ok in ("first", True), ("scrambled", False):
        said = elsewhere.sh("edgeship", "deploy", project / out / "bundle", "device=production", ok=ok)
        assert "made-up ones stood in" in said and ("bears no relation" not in said) == ok
    promote(scrambled, "device.replace=true")
