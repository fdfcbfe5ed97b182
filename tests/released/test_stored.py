"""What edgeship 0.1.0 stored still opens, deploys and rolls back."""

import json
import re

import pytest

from edgeship.pipeline.entry import open_entry
from edgeship.pipeline.store import Store
from support import ti_tools
from support.project import contents


def current(project, root="data/device"):
    return (project / root / "current").readlink().name


def listed(project):
    """Each release's id, by its role."""
    rows = re.findall(r"(r[0-9a-f]{16}) +(current|previous) .* onnxruntime ", project.sh("edgeship", "releases"))
    return {role: release for release, role in rows}


def test_every_store_entry_opens_whole_and_is_found_by_its_recipe(project):
    store = Store(project.folder)
    folders = list(project.folder.glob("data/store/*-*"))
    assert len(folders) == 26
    for folder in folders:
        entry = open_entry(folder)
        assert entry.files.keys() == contents(folder).keys() - {"entry.json"}
        assert store.find(entry.recipe).folder == folder


def test_status_and_gc_read_the_store(project):
    assert "its code changed" in project.sh("edgeship", "status", "model.path=model.onnx", "flow.until=shapes")
    assert "Removed 26 entries" in project.sh("edgeship", "gc", "--all")


def test_a_device_lists_its_releases_and_rolls_back(project):
    releases, before = listed(project), contents(project / "data/device/releases")
    assert releases["current"] == current(project) == project.summary()["devices"][0]["release"]
    project.sh("edgeship", "rollback")
    assert listed(project) == {"current": releases["previous"], "previous": releases["current"]}
    project.sh("edgeship", "rollback")
    assert current(project) == releases["current"]
    assert contents(project / "data/device/releases") == before


@pytest.mark.parametrize("out", ["out", "litert", "sweep/1"])
def test_a_bundle_deploys_unchanged(project, out):
    said = project.sh("edgeship", "deploy", f"{out}/bundle", "device.root=board")
    assert "It passed the accuracy gate" in said
    assert contents(project / "board/current") == contents(project / out / "bundle")


def test_a_prepared_bundle_is_finished_and_deployed(project, tmp_path):
    tools = ti_tools.stand_in(tmp_path, version="11_00_06_00")
    board = [f"device.python={tools['python']}", "+device.env={SOC:j721s2,EDGEAI_SDK_VERSION:'11_00_00'}"]
    assert "only prepared" in project.sh("edgeship", "deploy", "am68a/bundle", *board, ok=False)
    project.sh(tools["python"], "am68a/bundle/handover/compile.py", "--tools", tools["tools"])
    said = project.sh("edgeship", "deploy", "am68a/bundle", *board, "device.root=board")
    assert "passed edgeship's simulation" in said
    assert json.loads((project / "board/current/manifest.json").read_text())["target"] == "am68a"


def test_a_run_replaces_its_results_and_its_release_can_be_rolled_back(project):
    released, live = project.summary(), current(project)
    (project / "out/notes.txt").write_text("mine")
    project.run("quantize=minmax")
    summary = project.summary()
    assert summary["status"] == "deployed" and current(project) != live
    for part in (lambda summary: summary, lambda summary: summary["devices"][0], lambda summary: summary["evaluation"]):
        assert part(released).keys() <= part(summary).keys()
    assert (project / "out/notes.txt").read_text() == "mine" and not (project / "out/edited").exists()
    project.sh("edgeship", "rollback")
    assert current(project) == live


@pytest.mark.parametrize("command", [["check", "model.path=model.onnx"], ["run", "model.path=mistyped.onnx"]])
def test_a_command_that_makes_no_bundle_loses_none(project, command):
    model = (project / "out/bundle/model.onnx").read_bytes()
    project.sh("edgeship", *command, ok=command[0] == "check")
    assert model in [path.read_bytes() for path in project.folder.glob("out/**/model.onnx")]
