"""What every vendor's compiler is run with."""

import os
import platform
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeship.targets.toolchain import process
from edgeship.targets.toolchain.bisection import MOST_CULPRITS, culprits
from edgeship.targets.toolchain.identity import files_identity
from edgeship.targets.toolchain.interpreter import Interpreter
from edgeship.targets.toolchain.workspace import workspace
from support import vendor_tasks
from support.project import wait_for


@pytest.fixture
def work():
    with workspace([vendor_tasks]) as work:
        yield work


def test_a_task_runs_from_its_copy_with_the_tools_variables(work):
    interpreter = Interpreter(sys.executable, 60, prefix=("env", "-i"), variables={"CHIP": "a b $c"})
    assert interpreter.call(work, vendor_tasks.describe, variable="CHIP")
    assert work.answer() == {
        "value": "a b $c",
        "python": platform.python_version(),
        "file": str(work.folder / "support/vendor_tasks.py"),
    }


@pytest.mark.parametrize(("how", "last_words"), [("raise", "ValueError: no such layer"), ("kill", "ended by signal 9")])
def test_a_failure_is_not_hidden_by_an_earlier_success(work, tmp_path, how, last_words):
    interpreter = Interpreter(sys.executable, 60)
    assert interpreter.call(work, vendor_tasks.describe, variable="PATH")
    assert not interpreter.call(work, vendor_tasks.fail, how=how)
    assert last_words in work.last_words()
    work.keep_log(tmp_path / "kept.log")
    assert str(work.folder) not in (tmp_path / "kept.log").read_text()


def test_leaving_with_code_0_is_not_finishing(work):
    assert not Interpreter(sys.executable, 60).call(work, vendor_tasks.fail, how="exit")


def test_the_time_limit_ends_the_programs_that_a_tool_started():
    ending, output, _ = process.capture(["sh", "-c", "sleep 600 & echo $!; wait"], 1)
    assert ending.interruption() == "stopped at the time limit of 1 s"
    wait_for(lambda: not Path("/proc", str(int(output)), "cwd").exists(), 10)


IN_A_THREAD = """
from concurrent.futures import ThreadPoolExecutor
from edgeship import interrupts
from edgeship.targets.toolchain import process, workspace

def build():
    with workspace.workspace() as work:
        process.capture(["sh", "-c", "touch started; sleep 60"], 60, work.folder)

with interrupts.never_lost(), interrupts.also_when_terminated(), ThreadPoolExecutor() as pool:
    pool.submit(build).result()
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_a_tool_that_another_thread_waits_for(tmp_path, number):
    with subprocess.Popen(
        [sys.executable, "-c", IN_A_THREAD],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as program:
        wait_for(lambda: list(tmp_path.glob("edgeship-tool-*/started")))
        program.send_signal(number)
        program.wait(20)
    assert not list(tmp_path.iterdir())


def test_an_identity_follows_names_and_contents_but_not_places(tmp_path):
    def identity(folder, **files):
        (tmp_path / folder).mkdir()
        for name, content in files.items():
            (tmp_path / folder / name).write_text(content)
        return files_identity((tmp_path / folder).iterdir())

    first = identity("a", tool="1", library="2")
    assert first == identity("moved", library="2", tool="1", **{"cached.pyc": str(os.getpid())})
    assert first != identity("edited", tool="1", library="3")
    assert first != identity("swapped", tool="2", library="1")


@given(
    st.integers(1, 300).flatmap(lambda n: st.tuples(st.just(n), st.sets(st.integers(0, n - 1), min_size=1, max_size=6)))
)
def test_bisection_finds_exactly_the_culprits_in_few_trials(case):
    count, bad = case
    trials = []

    def survives(denied):
        trials.append(denied)
        return bad <= set(denied)

    assert culprits(list(range(count)), survives) == (sorted(bad) if len(bad) <= MOST_CULPRITS else None)
    assert len(trials) <= 1 + len(bad) * (count.bit_length() + 1)
