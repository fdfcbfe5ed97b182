"""`edgeship run` and its companions, typed as a user would."""

import html
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from edgeship.pipeline.compose import PACKAGED
from support.project import OWN, STAGES, Project, contents, picture

ONCE = dict.fromkeys(STAGES, 1)
MY_STAGE = """
from sizes import megabytes

def weigh(job, unit):
    (job.out / "size.txt").write_text(f"{megabytes(job.inputs['quantize'] / 'quantized.onnx')} {unit}")
"""


def entries(project):
    return sorted(path.name for path in project.folder.glob("data/store/*"))


@pytest.mark.slow
def test_parallel_runs_compute_once_and_a_rerun_loads_no_heavy_library(project):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: project.run(f"out=out{n}"), range(3)))
    assert project.bodies() == ONCE
    summary = project.summary("out0")
    assert summary["status"] == "deployed"
    assert summary["offload"] == {"nodes": 3, "offloaded": 3, "subgraphs": 1, "macs_share": 1, "refused": []}
    assert (project / "data/device/current/model.onnx").read_bytes() == (project / "out0/quantized.onnx").read_bytes()

    imports = project.sh(sys.executable, "-X", "importtime", "-m", "edgeship", "run", *OWN)
    assert project.bodies() == {}
    assert all(project.summary()["stages"][stage]["cached"] for stage in STAGES)
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "hydra" in loaded and not loaded & {"numpy", "onnx", "onnxruntime", "prefect", "dvc", "PIL"}
    assert "\x1b" not in imports


@pytest.mark.slow
def test_our_own_results_are_never_taken_for_frames(project):
    for _ in range(2):
        project.run("frames.path=.", "quantize=minmax")
    assert project.bodies() == ONCE


@pytest.mark.slow
def test_two_folders_give_the_same_bytes_whatever_their_names(project, tmp_path):
    other = Project(tmp_path / "élan [2] (copy)")
    (other / "model.onnx").rename(other / "my (1), ${é}'s.onnx")
    project.run()
    other.run("model.path=my (1), ${é}'s.onnx")
    assert contents(project / "out/bundle") == contents(other / "out/bundle")
    assert entries(project) == entries(other)


@pytest.mark.slow
def test_an_edit_that_keeps_size_and_date_is_seen_and_explained(project):
    project.run()
    project.bodies()
    frame = project / "frames/3.bmp"
    before = frame.stat()
    picture(frame, 99)
    os.utime(frame, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert frame.stat().st_size == before.st_size
    status = dict(line.split(None, 1) for line in project.sh("edgeship", "status", *OWN).splitlines())
    assert status["import"] == "cached" and "3.bmp" in status["frames"] and "would run" in status["quantize"]
    assert project.bodies() == {}
    project.run()
    ran = project.bodies()
    assert ran["frames"] == ran["evaluate"] == 1 and not ran.keys() & {"shapes", "import"}

    assert "Removed 0" in project.sh("edgeship", "gc", "--days", "1")
    assert f"Removed {len(ran) + 2} entries" in project.sh("edgeship", "gc")  # and their task and measurements
    project.run()
    assert project.bodies() == {}

    (stored,) = project.folder.glob("data/store/import-*/float.onnx")
    stored.write_bytes(stored.read_bytes()[:-1] + b"?")
    assert "damaged" in project.sh("edgeship", "status", *OWN)
    project.run()
    assert project.bodies() == {"import": 1}


@pytest.mark.parametrize("how", ["SIGKILL", pytest.param("SIGINT", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_run_stopped_in_each_stage_goes_on_from_there(project, tmp_path, how):
    for stage in STAGES:
        project.run(ok=False, HALT_IN=stage, HALT_WITH=how)
        assert not (project / "out/bundle").exists()
    project.run()
    assert project.bodies() == dict.fromkeys(STAGES, 2)
    assert not list(project.folder.glob("data/store/*/half-written"))
    assert project.summary()["status"] == "deployed"


@pytest.mark.slow
def test_bad_input_fails_with_cause_and_remedy_and_leaves_no_bundle(project):
    (project / "empty").mkdir()
    (project / "broken.onnx").write_bytes((project / "model.onnx").read_bytes()[:200])
    (project / "out/bundle").mkdir(parents=True)
    (project / "out/bundle/mine.txt").write_text("mine")
    cases = {
        "frames.path=nowhere": "nowhere",
        "frames.path=empty": "empty",
        "model.path=broken.onnx": "broken.onnx",
        "model.shape=[1,3,0,16]": "axis",
        "preprocess=none": "preprocess",
        "frames.cuont=3": "frames.count",
        "evaluate.min_sqnr_db=99": "gate",
    }
    for override, named in cases.items():
        project.run()
        assert (project / "out/bundle/model.onnx").exists()
        output = project.run(override, "evaluate.kinds={y:values}", ok=False)
        summary = project.summary()
        assert summary["status"] == "failed" and summary["remedy"] and summary["error"] in output
        assert named in summary["error"], override
        assert contents(project / "out/bundle") == {"mine.txt": b"mine"}
        assert (project / "out/report.html").exists()
    assert (project / "out/quantized.onnx").exists()

    project.run("evaluate.min_sqnr_db=99", "evaluate.kinds={y:values}", "evaluate.gate=false")
    manifest = json.loads((project / "out/bundle/manifest.json").read_text())
    assert manifest["evaluation"] == project.summary()["evaluation"]
    assert not manifest["evaluation"]["gate"] and not manifest["evaluation"]["passed"]


@pytest.mark.slow
def test_check_needs_no_frames_and_until_stops_early(project):
    assert "Conv" in project.sh("edgeship", "check", "model.path=model.onnx", "target=tda4vm")
    assert project.summary()["status"] == "checked" and (project / "out/float.onnx").exists()
    assert project.summary()["command"] == "edgeship check model.path=model.onnx target=tda4vm"
    project.run("flow.until=compile", "target=tda4vm")
    assert project.summary()["status"] == "prepared" and "evaluate" not in project.bodies()
    assert "prepared" in project.run("target=tda4vm", "device=local", ok=False)
    unbuilt = project.run("target=openvx")
    assert "not measured" in unbuilt and "target.sdk" in unbuilt


@pytest.mark.slow
def test_a_projects_own_stage_is_cached_and_follows_its_code(project):
    (project / "my_stages.py").write_text(MY_STAGE)
    (project / "sizes.py").write_text("def megabytes(path): return 1")
    own = "flow.stages.weigh={function:'my_stages:weigh',inputs:[quantize],params:{unit:MB}}"
    project.run(own)
    project.run(own)
    assert project.bodies() == ONCE | {"weigh": 1}
    (project / "sizes.py").write_text("def megabytes(path): return 22")
    project.run(own)
    assert project.bodies() == {"weigh": 1}
    assert (project / "out/stages/weigh/size.txt").read_text() == "22 MB"

    assert "quantized.onnx" in project.run(own.replace("[quantize]", "[quantize/quantised.onnx]"), ok=False)
    (project / "sizes.py").write_text("raise SystemExit(0)")
    assert "SystemExit" in project.run(own, ok=False)
    (project / "sizes.py").write_text("import time\ndef megabytes(path): time.sleep(600)")
    assert "time limit" in project.run(own, "flow.time_limit_seconds=1", ok=False)
    assert not (project / "out/bundle").exists()


@pytest.mark.parametrize("module", ["checks", "package.checks"])  # a package is imported as its key is made
def test_a_metric_that_exits_is_a_failure_and_not_the_earlier_success(project, module):
    (project / "package").mkdir()
    for name in ("checks.py", "package/__init__.py", "package/checks.py"):
        (project / name).write_text("raise SystemExit(0)")
    project.run()
    assert "exit(0)" in project.run(f"evaluate.metric={module}:score", ok=False).lower()
    assert json.loads((project / "out/summary.json").read_text())["status"] == "failed"
    assert not (project / "out/bundle").exists()


def test_code_that_is_edited_after_it_was_hashed_is_not_stored_under_the_earlier_key(project):
    (project / "sizes.py").write_text("SIZE = 1")
    (project / "my_stages.py").write_text(
        "from pathlib import Path\n"
        "def weigh(job):\n"
        "    Path('sizes.py').write_text('SIZE = 2')  # as an editor might, just now\n"
        "    from sizes import SIZE\n"
        "    (job.out / 'size.txt').write_text(str(SIZE))\n"
    )
    own = "flow.stages.weigh={function:'my_stages:weigh',inputs:[shapes]}"
    assert "sizes was edited" in project.run(own, ok=False)
    assert not list((project / "data/store").glob("weigh-*"))
    project.run(own)
    assert (project / "out/stages/weigh/size.txt").read_text() == "2"


def test_an_output_folder_that_cannot_be_used_is_refused_before_any_work(project):
    assert "out=" in project.run("out=model.onnx/results", ok=False)
    (project / "summary.json").write_text('{"mine": 1}')
    assert "did not write" in project.run("out=.", ok=False)
    assert (project / "summary.json").read_text() == '{"mine": 1}' and project.bodies() == {}


def test_no_earlier_success_outlasts_a_run_that_cannot_start(project):
    (project / "conf").mkdir()
    (project / "conf/config.yaml").write_text((PACKAGED / "config.yaml").read_text().replace("out: out", "out: mine"))
    project.run("quantize=minmax")
    assert "earlier result" in project.run("model.path=mine/quantized.onnx", ok=False)
    assert (project / "mine/quantized.onnx").exists()
    (project / "data").rename(project / "moved")
    (project / "data").touch()
    assert "data" in project.run(ok=False)
    assert project.summary("mine")["status"] == "failed" and not (project / "mine/bundle").exists()
    assert not (project / "out").exists()


def test_the_summary_names_the_layers_that_got_16_bits(project):
    demanding = ["evaluate.min_sqnr_db=45", "evaluate.kinds.y=values", "quantize.mixed_budget=1"]
    assert "16 bits   first" in project.run(*demanding)
    assert {"first", "second"} <= set(project.summary()["sixteen_bit"])
    project.run(*demanding, "quantize.mixed=false", ok=False)
    assert project.summary()["sixteen_bit"] == []


def test_a_fallback_is_in_the_summary_the_terminal_and_the_page_even_if_the_run_fails(project):
    out_of_reach = ["quantize=fast", "evaluate.min_sqnr_db=150", "evaluate.kinds.y=values"]
    for gate in ("true", "false"):
        output = project.run(*out_of_reach, f"evaluate.gate={gate}", ok=gate == "false")
        page = html.unescape((project / "out/report.html").read_text())
        fallbacks = project.summary()["fallbacks"]
        assert fallbacks and all(sentence in output and sentence in page for sentence in fallbacks)
    assert "run by onnxruntime" in output and "run by onnxruntime" in page
