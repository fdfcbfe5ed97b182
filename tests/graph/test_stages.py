"""The two stages, through `edgeship check`."""

import numpy as np
import onnx
import pytest

from edgeship.files import read_json
from support.graphs import infer
from support.project import Project
from support.system import ROOT


def check(project, *overrides, **options):
    return project.sh("edgeship", "check", *overrides, **options)


@pytest.mark.slow
def test_a_change_to_external_data_alone_is_seen(tmp_path):
    project = Project(tmp_path / "project")
    model, data = project / "model.onnx", project / "model.data"
    onnx.save(onnx.load(model), model, save_as_external_data=True, location=data.name, size_threshold=0)
    feed, answers = {"x": np.ones((1, 3, 16, 16), np.float32)}, []
    for factor in (1, 2):
        (np.fromfile(data, np.float32) * factor).tofile(data)
        check(project, "model.path=model.onnx")
        answers += infer(project / "out/float.onnx", feed)
        np.testing.assert_allclose(answers[-1], infer(model, feed)[0], atol=1e-4)
    assert not np.allclose(*answers)


@pytest.mark.slow
def test_a_budget_counts_the_width_in_use_and_keeps_the_findings(tmp_path):
    project = Project(tmp_path / "project")
    keys = ["model.path=model.onnx", "target.memory_budget_mb=0.004"]
    check(project, *keys)
    assert project.summary()["activation_bytes"] == (8 + 4) * 16 * 16
    assert "need 0.0123 MB in float32" in check(project, *keys, "quantize=none", ok=False)
    summary = read_json(project / "out/summary.json")
    assert (summary["status"], summary["offload"]["nodes"]) == ("failed", 3)


@pytest.mark.slow
def test_the_same_model_gives_the_same_bytes(tmp_path):
    results = []
    for seed in "12":
        project = Project(tmp_path / seed, filled=False, PYTHONHASHSEED=seed)
        keys = ["model.shape=[1,40,50,3]", "target=tda4vm", "preprocess=inception", "model.fold_preprocess=true"]
        check(project, f"model.path='{ROOT}/tests/fixtures/pnet.onnx'", *keys)
        results.append((project / "out/float.onnx").read_bytes())
    assert results[0] == results[1]
    assert onnx.load_from_string(results[0]).graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8
