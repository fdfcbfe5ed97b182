"""A good build is never lost, and never passed off as a later run's."""

import errno
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeship.errors import UserError
from edgeship.flows.results import leave_files
from edgeship.pipeline.folder import our_summary, place
from edgeship.pipeline.outcome import blank_summary
from edgeship.results.summary import mark_failed
from pipeline.test_prefect import server, serving, trigger  # noqa: F401  (server is a fixture)
from support.project import contents, small_model

FAST = "quantize=minmax"
MISHAPS = {
    "a mistyped path": (["model.path=modle.onnx"], {}, False),
    "a mistyped key": (["frames.cuont=3"], {}, False),
    "a failed gate": (["evaluate.min_sqnr_db=99", "evaluate.kinds.y=values"], {}, False),
    "Ctrl-C": (["frames.count=4"], {"HALT_IN": "frames", "HALT_WITH": "SIGINT"}, False),
    "a run that stops early": (["flow.until=shapes"], {}, True),
    "a failed sweep": (["-m", "model.path=absent.onnx,gone.onnx"], {}, False),
}


def assert_kept(project, build, output):
    assert contents(project / "out/last_good") == build
    folder = project.summary()["last_good"]["folder"]
    assert (project / folder).samefile(project / "out/last_good")
    assert folder in output and folder in (project / "out/report.html").read_text()
    assert not any(name.startswith("bundle/") for name in project.summary()["files"])


@pytest.mark.slow
def test_a_good_build_outlives_a_check_every_mishap_and_gc(project):
    project.run(FAST)
    build, bundle = contents(project / "out"), contents(project / "out/bundle")
    for _ in range(2):
        output = project.sh("edgeship", "check", "model.path=model.onnx")
        assert project.summary()["status"] == "checked" and "an earlier run's" in output
        assert contents(project / "out/bundle") == bundle
        assert_kept(project, build, output)

    for name, (overrides, env, ok) in MISHAPS.items():
        output = project.run(FAST, *overrides, ok=ok, **env)
        assert not (project / "out/bundle").exists(), name
        assert_kept(project, build, output)

    assert "Removed 0" not in project.sh("edgeship", "gc")
    project.bodies()
    project.run(FAST)
    assert project.bodies() == {} and contents(project / "out/bundle") == bundle
    assert not (project / "out/last_good").exists() and "last_good" not in project.summary()
    project.sh("edgeship", "gc", "--all")
    assert not list(project.folder.glob("data/store/*-*"))


@pytest.mark.slow
def test_a_killed_run_leaves_no_summary_and_gc_keeps_each_models_build(project):
    project.run(FAST, "device=none")
    build = contents(project / "out")
    project.run(FAST, "frames.count=4", ok=False, HALT_IN="frames", HALT_WITH="SIGKILL")
    assert not (project / "out/summary.json").exists()
    assert_kept(project, build, project.run("model.path=modle.onnx", ok=False))

    small_model(project / "other.onnx", seed=1)
    project.run(FAST, "device=none", "model.path=other.onnx")
    results = [path for path in project.folder.glob("data/store/*-*") if not path.name.startswith("shared.")]
    project.sh("edgeship", "gc")
    assert all(path.exists() for path in results) and len(results) == 11
    small_model(project / "other.onnx", seed=2)
    project.run(FAST, "device=none", "model.path=other.onnx")
    project.sh("edgeship", "gc")
    assert sum(not path.exists() for path in results) == 5  # its earlier version, but for the frames that all share


@pytest.mark.slow
def test_a_sweep_and_a_build_outlive_each_other_a_typo_and_gc(project):
    project.run(FAST, "device=none")
    build = contents(project / "out")
    grid = ["-m", FAST, "device=none", "quantize.scheme=per_tensor,power_of_two"]
    output = project.run(*grid)
    assert_kept(project, build, output)
    table, command = (project / "out/sweep.csv").read_bytes(), project.summary()["command"]
    assert output.split()[-1] == shlex.split(command)[-1]

    project.run("model.path=modle.onnx", ok=False)
    assert (project / "out/last_sweep/sweep.csv").read_bytes() == table
    project.sh("edgeship", "gc")
    project.bodies()
    project.run(*grid)
    assert not (project / "out/last_sweep").exists()
    project.run(FAST, "device=none")
    assert project.bodies() == {} and (project / "out/last_sweep/1/bundle/manifest.json").exists()


@pytest.mark.slow
def test_a_typo_under_dvc_keeps_the_build(project):
    project.init(FAST)
    project.sh("edgeship", "stage", "deploy")  # as the last stage of `dvc repro`
    build = contents(project / "out")
    project.params(FAST, "model.path=modle.onnx")
    output = project.sh("dvc", "repro", ok=False)
    assert not (project / "out/bundle").exists()
    assert_kept(project, build, output)
    project.sh("edgeship", "gc")
    project.bodies()
    project.run(FAST)
    assert project.bodies() == {}


@pytest.mark.slow
@pytest.mark.xdist_group("prefect")
def test_a_typo_under_prefect_keeps_the_build(project, server):  # noqa: F811
    project.run(FAST)
    build = contents(project / "out")
    with serving(project, server):
        trigger(project, server, "edgeship/default", FAST, "model.path=modle.onnx", ok=False)
    assert not (project / "out/bundle").exists()
    logs = server.ask("logs/filter", limit=200)
    assert_kept(project, build, "\n".join(log["message"] for log in logs))


def leave(out, kind, model=b"model"):
    """Leave the results of a run of that kind, as if it had gone through its stages."""
    summary = blank_summary(kind, trial=False)
    files = {"float.onnx": b"float"}
    if kind in ("good", "unmeasured", "undeployed"):
        summary["status"] = "compiled"
        files["bundle/model"] = model
    if kind in ("good", "undeployed"):
        summary["stages"] = {"evaluate": {}}
    if kind in ("failed", "failed check", "undeployed"):
        mark_failed(summary, UserError("It failed", "Mend it."))
    leave_files(out, summary, files, lambda: b"page", checking=kind.endswith("check"))
    assert our_summary(out) == summary
    return summary


@given(st.lists(st.sampled_from(["good", "unmeasured", "undeployed", "failed", "check", "failed check"]), max_size=6))
def test_after_any_runs_the_last_good_build_is_in_one_of_two_places(tmp_path_factory, kinds):
    out = tmp_path_factory.mktemp("out")
    good, in_place = None, None
    for number, kind in enumerate(kinds):
        model = bytes([number])
        summary = leave(out, kind, model)
        good = model if kind == "good" else good
        if kind != "check":
            in_place = None if kind.startswith("failed") else model
        found = contents(out)
        assert found.get("bundle/model") == in_place
        assert found.get("last_good/bundle/model") == (None if kind == "good" else good)
        assert ("last_good" in summary) == ("last_good/bundle/model" in found)
        assert not (out / "edited").exists()


def test_a_bundle_that_was_finished_in_place_is_kept_whole_and_apart(tmp_path):
    leave(tmp_path, "good")
    (tmp_path / "bundle/model").write_bytes(b"finished")
    (tmp_path / "bundle/artifact").write_bytes(b"added")
    finished = contents(tmp_path / "bundle")
    leave(tmp_path, "check")
    assert contents(tmp_path / "bundle") == finished
    (tmp_path / "float.onnx").write_bytes(b"scribbled")
    (tmp_path / "bundle/model").write_bytes(b"scribbled")
    leave(tmp_path, "failed")
    assert contents(tmp_path / "last_good/bundle") == finished
    assert (tmp_path / "last_good/float.onnx").read_bytes() == b"float"


def test_a_users_folder_called_last_good_costs_neither_it_nor_the_build(tmp_path):
    leave(tmp_path, "good")
    (tmp_path / "last_good").mkdir()
    (tmp_path / "last_good/float.onnx").write_bytes(b"mine")
    with pytest.raises(UserError, match="did not write"):
        leave(tmp_path, "failed")
    assert contents(tmp_path / "last_good") == {"float.onnx": b"mine"}
    assert (tmp_path / "bundle/model").exists() and not (tmp_path / "summary.json").exists()
    (tmp_path / "last_good").rename(tmp_path / "mine")
    leave(tmp_path, "failed")
    assert (tmp_path / "last_good/bundle/model").exists()


def test_a_script_that_deletes_the_summary_first_loses_no_build(tmp_path):
    leave(tmp_path, "good")
    build = contents(tmp_path)
    (tmp_path / "summary.json").unlink()
    leave(tmp_path, "failed")
    assert contents(tmp_path / "last_good") == build


def test_a_disk_that_fills_leaves_a_failed_summary_and_the_earlier_build(tmp_path, monkeypatch):
    def fill(content, path, link):
        if link:
            return place(content, path, link=link)
        place(b"half", path, link=link)
        raise OSError(errno.ENOSPC, "No space left on device")

    leave(tmp_path, "good", b"1")
    monkeypatch.setattr("edgeship.pipeline.folder.place", fill)
    monkeypatch.setattr("edgeship.pipeline.keeping.place", fill)
    summary = leave(tmp_path, "good", b"2")
    assert "No space" in summary["error"] and summary["last_good"] and not (tmp_path / "bundle").exists()
    assert contents(tmp_path / "last_good/bundle") == {"model": b"1"}
    assert (tmp_path / "last_good/float.onnx").read_bytes() == b"float"
