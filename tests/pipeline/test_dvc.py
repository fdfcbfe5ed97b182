"""Real DVC, with a folder as its remote."""

import json

import pytest

from edgeship.errors import UserError
from edgeship.files import sha256
from edgeship.pipeline import dvc
from support.project import OWN, STAGES, contents, picture, small_model

ONCE = dict.fromkeys(STAGES, 1)


def share(project, remote):
    project.sh("dvc", "remote", "add", "-d", "storage", remote)
    project.sh("dvc", "add", "model.onnx", "frames")


@pytest.mark.slow
def test_repro_shares_the_store_and_a_second_clone_computes_nothing(project, tmp_path):
    project.init()
    share(project, tmp_path / "remote")
    project.sh("dvc", "repro")
    assert project.bodies() == ONCE and project.summary()["status"] == "deployed"
    shown = json.loads(project.sh("dvc", "metrics", "show", "--json"))[""]["data"]
    metrics = shown["data/metrics.json"]["data"]
    assert shown["data/edgeship/latency.json"]["data"]["latency_ms"] > 0
    assert metrics["sqnr_db"] > 20 and metrics["size_mb"] > 0
    project.run()
    assert project.bodies() == {}

    project.commit()
    project.sh("dvc", "push")
    clone = project.clone(tmp_path / "clone")
    clone.sh("dvc", "pull")
    clone.run()
    clone.sh("dvc", "repro")
    assert clone.bodies() == {}
    assert contents(clone / "out/bundle") == contents(project / "out/bundle")


@pytest.mark.slow
def test_repro_sees_a_replaced_frame_or_model_and_a_failure(project):
    project.init()
    project.run()
    project.bodies()
    project.sh("dvc", "repro")
    assert project.bodies() == {}
    project.sh("dvc", "plots", "show")
    assert "accumulated_db" in (project / "dvc_plots/index.html").read_text()
    picture(project / "frames/3.bmp", 99)
    project.sh("dvc", "repro")
    ran = project.bodies()
    assert "frames" in ran and "import" not in ran
    small_model(project / "model.onnx", seed=1)
    project.params("device.root=data/device/second")
    project.sh("dvc", "repro")
    assert project.bodies().keys() == set(STAGES) - {"frames"}
    project.params("evaluate.min_sqnr_db=99", "evaluate.kinds={y:values}")
    assert "gate" in project.sh("dvc", "repro", ok=False)
    assert project.summary()["status"] == "failed" and not (project / "out/bundle").exists()


@pytest.mark.slow
def test_an_experiment_shares_the_store_and_leaves_the_live_release(project):
    (project / "my_stages.py").write_text("def note(job): (job.out / 'note').write_text('x')")
    project.init()
    with (project / "conf/flow/default.yaml").open("a") as flow:
        flow.write("stages: {note: {function: 'my_stages:note', inputs: [import]}}\n")
    project.sh("edgeship", "init")
    project.sh("dvc", "repro")
    assert (project / "data/out/note/note").exists()
    project.commit()
    live = (project / "data/device/current").resolve()
    project.bodies()
    setting = "quantize.scheme=per_tensor"
    project.sh("dvc", "exp", "run", "--temp", "-S", setting)
    assert project.bodies() == {"quantize": 1, "compile": 1, "evaluate": 1}
    project.sh("dvc", "exp", "run", "-S", setting)
    summary = project.summary()
    assert project.bodies() == {} and summary["scheme"] == "per_tensor"
    assert summary["status"] == "compiled" and summary["devices"][0]["ok"]
    assert (project / "data/device/current").resolve() == live
    assert "per_tensor" in project.sh("dvc", "params", "diff")


@pytest.mark.slow
def test_a_stage_that_makes_the_model_comes_first_and_a_stale_graph_is_not_run(project):
    project.init("device=none")
    project.params("model.path=trained.onnx", "device=none")
    project.sh(
        "dvc", "stage", "add", "-n", "train", "-d", "model.onnx", "-o", "trained.onnx", "cp model.onnx trained.onnx"
    )
    assert "edgeship init" in project.sh("dvc", "repro", ok=False) and project.summary()["status"] == "failed"
    project.sh("edgeship", "init")
    project.sh("dvc", "repro")
    assert project.summary()["hashes"]["model"] == sha256(project / "model.onnx")
    project.params("device=none")
    assert "edgeship init" in project.sh("dvc", "repro", "--single-item", "deploy", ok=False)


@pytest.mark.slow
def test_published_sweep_points_are_cache_hits_for_a_colleague(project, tmp_path):
    project.init()
    share(project, tmp_path / "remote")
    grid = ["-m", "quantize.scheme=per_channel,per_tensor"]
    assert "Run it" in project.sh("edgeship", "publish", *OWN, *grid, ok=False)
    project.run(*grid)
    project.sh("edgeship", "publish", *OWN, *grid)
    project.commit()
    project.sh("dvc", "push")
    clone = project.clone(tmp_path / "clone")
    clone.sh("dvc", "pull", "--allow-missing")
    clone.run(*grid)
    assert clone.bodies() == {} and len(clone.summary()["points"]) == 2


@pytest.mark.slow
def test_a_remote_is_read_and_written_as_dvc_does_and_keeps_its_secrets(project, tmp_path):
    dvc.initialise(project.folder)
    with pytest.raises(UserError, match="has none"):
        dvc.Remote.of(project.folder)
    password = "a=b, 'c' #d" + " long" * 30
    project.sh("dvc", "remote", "add", "-d", "my.store", "../shelf")
    assert dvc.Remote.of(project.folder).settings == {"url": str(tmp_path / "shelf")}
    project.sh("dvc", "remote", "add", "-d", "board", "ssh://127.0.0.1/shelf")
    project.sh("dvc", "remote", "modify", "--local", "board", "password", password)
    remote = dvc.Remote.of(project.folder)
    assert remote.settings["password"] == password
    assert remote.without_secrets().settings == {"url": "ssh://127.0.0.1/shelf"}
    (private := tmp_path / "private").mkdir()
    remote._connect(private)
    assert dvc.Remote.of(private).settings == remote.settings
