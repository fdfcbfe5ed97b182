"""Whether a build's commit holds all that it was made from."""

import json

import pytest

from edgeship.flows.project import Project
from edgeship.pipeline.provenance import provenance_of
from edgeship.pipeline.run import Run
from edgeship.pipeline.store import Store
from support.project import OWN, picture


@pytest.mark.parametrize(
    ("untracked", "dirty"),
    [
        ("notes.txt", False),
        ("old_out/summary.json", False),
        ("frames/3.bmp", True),
        ("frames", True),
        ("model.onnx", True),
        ("model.onnx.dvc", True),
        ("conf/device/lab.yaml", True),
    ],
)
def test_an_untracked_file_is_dirty_if_the_build_reads_it(project, untracked, dirty):
    if not (path := project / untracked).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("{}")
    project.sh("git", "init", "-q")
    project.sh("git", "add", ".", f":(exclude){untracked}")
    project.sh("git", "commit", "-qm", "All but one")
    run = Project(project.folder).start(OWN)
    assert isinstance(run, Run)
    run.needs = {stage.name: stage.needs(run.config) for stage in run.plan}
    assert provenance_of(run, Store(project.folder))["git"]["dirty"] == dirty


@pytest.mark.slow
def test_a_file_that_was_replaced_after_dvc_add_is_dirty(project):
    def dirty():
        project.run("quantize=minmax")
        (host,) = json.loads(project.sh("edgeship", "releases", "--json"))
        return host["releases"][0]["provenance"][0]["git"]["dirty"]

    project.init()
    project.sh("dvc", "add", "model.onnx", "frames")
    project.commit()
    assert not dirty()
    picture(project / "frames/3.bmp", 99)
    assert dirty()
