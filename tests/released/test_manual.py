"""What the manual of edgeship 0.1.0 shows still works, in a project that it set up."""

import importlib
import inspect
import pkgutil
import re
import shlex
import shutil
import sys

import numpy as np
import pytest
import yaml

from edgeship.cli.main import parser
from support.c_programs import built
from support.dropbear import bare_board, install
from support.system import ROOT

COMMANDS = """
run model.path=model.onnx frames.path=pictures preprocess=imagenet
run -m quantize.scheme=per_channel,per_tensor hydra/launcher=joblib hydra.launcher.n_jobs=2
check model.path=model.onnx target=tda4vm
status target=am68a
config target=am68a
init
init my-project
serve
publish -m target=tda4vm,am68a
gc --days 3
gc --all
deploy out/bundle device=ssh device.host=board
releases device=ssh device.host=root@board.local
rollback device=ssh device.host=root@board.local
doctor target=am68a target.tools=/ti/AM68A/tidl_tools
explain compile.log
""".strip().splitlines()
TARGET_METHODS = ["profile", "schemes", "build", "profile_key", "build_key"]
NAMES = [
    "edgeship.errors:UserError",
    "edgeship.pipeline.run:walk",
    *(f"edgeship.targets.base:Target.{method}" for method in TARGET_METHODS),
]
LOADING = """
import json, runpy
from pathlib import Path

release = (Path.home() / "edgeship" / "current").resolve()  # once, so that a deployment cannot mix two releases
manifest = json.loads((release / "manifest.json").read_text())
infer = runpy.run_path(str(release / "runner.py"))["load"](release, manifest)
outputs = infer({manifest["inputs"][0]["name"]: frame})
"""


def keys(settings, prefix=""):
    for name, value in settings.items():
        yield prefix + name
        if isinstance(value, dict):
            yield from keys(value, f"{prefix}{name}.")


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_is_accepted(command):
    _, not_understood = parser().parse_known_args(shlex.split(command))
    assert not not_understood


@pytest.mark.parametrize("name", NAMES)
def test_a_name_can_be_imported(name):
    assert callable(pkgutil.resolve_name(name))


def test_the_scripts_are_there():
    assert callable(importlib.import_module("edgeship.targets.tables").page)
    for script in ("gate_threshold", "offload", "openvx_generation"):
        assert (ROOT / "benchmarks" / f"{script}.py").is_file()


def test_every_choice_of_every_group_is_still_there(project):
    released = {path.relative_to(project.folder) for path in project.folder.glob("conf/**/*.yaml")}
    assert len(released) > 30 and [path for path in released if not (ROOT / path).is_file()] == []


@pytest.mark.parametrize("target", ["onnxruntime", "litert", "am68a", "openvx"])
def test_the_projects_conf_composes_and_has_every_key(project, target):
    released = yaml.safe_load((project / f"printed/{target}.yaml").read_text())
    today = yaml.safe_load(project.sh("edgeship", "config", f"target={target}"))
    assert set(keys(released)) <= set(keys(today)) and today["target"]["name"] == target


def test_the_entry_points_of_prefect_yaml_are_flows_that_take_overrides(project):
    from prefect import Flow

    deployments = yaml.safe_load((project / "prefect.yaml").read_text())["deployments"]
    assert [deployment["name"] for deployment in deployments] == ["default", "sweep"]
    for deployment in deployments:
        flow = pkgutil.resolve_name(deployment["entrypoint"])
        assert isinstance(flow, Flow) and flow.name == "edgeship"
        assert "overrides" in inspect.signature(flow.fn).parameters


@pytest.mark.parametrize("target", ["onnxruntime", "litert"])
def test_a_users_stage_metric_and_loading_code_work_with_a_new_build(project, target):
    metric = ["evaluate.metric=checks:within_5_per_cent", "evaluate.min_metric=0.1"]
    project.run(f"target={target}", "quantize=minmax", "device.root=edgeship", *metric)
    assert (project / "out/stages/weigh/size.txt").read_text() == "0.0 MB"
    assert 0.1 < project.summary()["evaluation"]["metrics"]["within_5_per_cent"] <= 1
    before = "import numpy; frame = numpy.load('out/bundle/reference/input_0.npy')[0]"
    after = "numpy.save('answer.npy', outputs['y'])"
    project.sh(sys.executable, "-c", before + LOADING + after, HOME=str(project.folder))
    expected = np.load(project / "out/bundle/reference/output_0.npy")[0]
    np.testing.assert_array_equal(np.load(project / "answer.npy"), expected)


@pytest.mark.slow
def test_its_releases_on_a_board_without_python_list_roll_back_and_load(project, tmp_path):
    project.run("quantize=minmax", "device=none", "out=new")
    # The models of 0.1.0 saturate on x86 without VNNI, unless they get the setting that their runner.py gives them.
    source, spinning = project / "new/bundle/c/runtime.c", '"session.intra_op.allow_spinning", "0"'
    text = source.read_text().replace(spinning, '"session.x64quantprecision", "1"')
    source.unlink()
    source.write_text(text)
    with bare_board(tmp_path / "bare") as board:
        install(built(project / "new/bundle", tmp_path / "build") / "run_tensors", board.files)
        home = board.files / "board"
        shutil.copytree(project / "data/device", home / "edgeship", symlinks=True)
        there = ["device=ssh", "device.host=board", f"device.ssh_config={board.config}"]
        previous = re.search(r"(\S+) +previous", project.sh("edgeship", "releases", *there))[1]
        assert f"{previous} is current" in project.sh("edgeship", "rollback", *there)
        before = "import numpy; frame = numpy.load('out/bundle/reference/input_0.npy')[0]"
        loaded = project.sh(
            sys.executable, "-c", f"{before}{LOADING}print(release)", HOME=str(board.folder / "root/board")
        )
        assert previous in loaded
        assert "the speed of float" in project.run("quantize=minmax", *there)
        [device] = project.summary()["devices"]
        assert device["replaced"] == previous and device["real_frames"] and "python" not in device
        assert "used through its shell" in project.sh("edgeship", "doctor", *there)


@pytest.mark.slow
def test_dvc_reproduces_the_projects_pipeline_after_the_one_upgrade_step(project):
    project.sh("git", "init", "-q")
    project.commit()
    assert "edgeship init" in project.sh("dvc", "repro", ok=False)
    project.sh("edgeship", "init")
    pipeline = (project / "dvc.yaml").read_bytes()
    project.sh("dvc", "repro")
    assert project.summary()["status"] == "deployed" and project.bodies()["quantize"] == 1
    assert "sqnr_db" in project.sh("dvc", "metrics", "show")
    assert (project / "dvc.yaml").read_bytes() == pipeline
