import asyncio
import json
import logging
import os
import re
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import edgeship
from edgeship import cores, logs, telemetry
from support.project import OWN, Project, wait_for
from support.system import ROOT

NOTE = ["model.path=model.onnx", "frames.path=frames", "preprocess=unit", "flow.until=note", "quantize=fast"]
NOTE += ["+flow.stages.note={function:'my_stages:note'}"]

HOST_APPLICATION = """
import logging, os, signal, sys
import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig

def state():
    loggers = [logging.getLogger(name) for name in ("", "edgeship")]
    return [
        dict(os.environ), list(sys.path), list(sys.meta_path), os.getcwd(), signal.getsignal(signal.SIGINT),
        [(logger.level, list(logger.handlers), logger.propagate) for logger in loggers],
        GlobalHydra.instance().hydra, sorted(ConfigStore.instance().repo), hydra.version.getbase(),
        HydraConfig.get().job.name,
    ]

@hydra.main(version_base="1.2")
def train(_):
    for name in os.environ["SWITCHES"].split():
        os.environ.pop(name, None)
    before = state()
    import edgeship
    result = edgeship.run(os.environ["OVERRIDES"].split())
    edgeship.load_bundle(result.out / "bundle")
    assert state() == before
    assert not {"numpy", "onnxruntime", "prefect"} & set(sys.modules)
    print(result.status, hydra.compose(overrides=["+epochs=3"]).epochs)

train()
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("api") / "project")


def write_stage(project, body):
    (project / "my_stages.py").write_text(f"import logging, os, signal, time\ndef note(job): {body}\n")


@pytest.mark.slow
def test_the_examples_in_the_manual_run(project):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    assert len(examples) >= 4
    printed = project.sh(sys.executable, "-c", "\n".join(examples))
    assert "deployed" in printed and "Did you mean 'frames.count'" in printed


def test_the_summary_is_the_file_and_a_second_call_computes_nothing(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    first = edgeship.run([*OWN, "quantize=fast"])
    assert (first.status, first.error, first.summary) == ("deployed", None, project.summary())

    async def notebook_cell():
        return edgeship.run((*OWN, "quantize=fast", "out=again"))

    second = asyncio.run(notebook_cell())
    assert second.summary == project.summary("again") and second.out == project / "again"
    assert [name for name, stage in second.summary["stages"].items() if not stage["cached"]] == ["deploy"]
    bundle = edgeship.load_bundle("again/bundle")
    assert bundle.release == second.summary["devices"][0]["release"]
    assert bundle.manifest == json.loads((project / "again/bundle/manifest.json").read_text())
    (bundle.path / "runner.py").write_text("")
    with pytest.raises(edgeship.UserError, match=r"runner\.py"):
        edgeship.load_bundle(bundle.path)


def test_a_failed_run_is_a_result_and_a_wrong_config_is_raised(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = edgeship.check(["model.path=absent.onnx"])
    assert (result.status, result.imported) == ("failed", None) and "absent.onnx" in result.error
    assert result.summary == json.loads((tmp_path / "out/summary.json").read_text())
    with pytest.raises(edgeship.UserError, match=r"frames\.count"):
        edgeship.run(["frames.cuont=3"])
    assert "frames.cuont" in json.loads((tmp_path / "out/summary.json").read_text())["error"]


@pytest.mark.parametrize("overrides", ["model.path=a.onnx", {"model.path": "a.onnx"}, [3], None])
def test_overrides_of_another_form_are_refused(overrides):
    with pytest.raises(edgeship.UserError, match="not a list"):
        edgeship.run(overrides)


def test_a_hydra_application_finds_all_as_it_was(project):
    (project / "train.py").write_text(HOST_APPLICATION)
    given = {"SWITCHES": " ".join(telemetry.SWITCHES), "OVERRIDES": " ".join([*OWN, "quantize=fast"])}
    assert "deployed 3" in project.sh(sys.executable, "train.py", **given)


def test_an_edit_counts_even_if_it_keeps_the_files_size_and_time(project):
    for word in ("old", "new"):
        write_stage(project, f"(job.out / 'word').write_text('{word}')")
        os.utime(project / "my_stages.py", (1e9, 1e9))
        project.sh(sys.executable, "-c", "import my_stages", PYTHONDONTWRITEBYTECODE="")
        result = edgeship.run(NOTE, project=project.folder)
        assert (result.out / "stages/note/word").read_text() == word


def test_a_stage_has_telemetry_off_and_its_log_reaches_the_caller_as_plain_text(project, monkeypatch, caplog):
    for name in telemetry.SWITCHES:
        monkeypatch.delenv(name)
    names = list(telemetry.SWITCHES)
    write_stage(project, rf"logging.getLogger('edgeship.note').info('\x1b[2J %s', [os.getenv(n) for n in {names}])")
    with caplog.at_level(logging.INFO, "edgeship"):
        edgeship.run(NOTE, project=project.folder)
    assert rf"\x1b[2J {list(telemetry.SWITCHES.values())}" in caplog.messages


def test_a_time_limit_holds_in_another_thread(project):
    write_stage(project, "pass")
    edgeship.run(NOTE, project=project.folder)
    write_stage(project, "time.sleep(60)")
    with ThreadPoolExecutor() as threads:
        result = threads.submit(edgeship.run, [*NOTE, "flow.time_limit_seconds=1"], project=project.folder).result()
    assert result.status == "failed" and "time limit" in result.error


def test_interrupting_the_caller_stops_the_run(project):
    write_stage(project, "open('started', 'w'); time.sleep(60)")

    def interrupt():
        wait_for((project / "started").exists)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            edgeship.run(NOTE, project=project.folder)
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert project.summary()["cause"] == "Interrupted"


def test_a_crash_is_an_error_and_spares_the_caller(project):
    write_stage(project, "os.kill(os.getpid(), signal.SIGKILL)")
    with pytest.raises(edgeship.UserError, match="signal 9"):
        edgeship.run(NOTE, project=project.folder)


def test_sharing_the_cores_does_not_compound(monkeypatch):
    monkeypatch.delenv(cores.SHARE, raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    for _ in range(2):
        with cores.shared_between(2):
            assert cores.available() == 8
    assert cores.SHARE not in os.environ


def test_a_logged_name_stays_one_line_of_text():
    assert logs.one_line("é\x1b]0;x\x07\r\n\x9b\u202e") == r"é\x1b]0;x\x07\r\n\x9b\u202e"
