"""Starting TI's tools: in a child process and a scratch folder, with a time limit."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeship.errors import UserError
from edgeship.targets.tidl.portable import worker
from edgeship.targets.tidl.runner import soc_in

LOG = "tidl.log"
NEEDED = ("tidl_model_import_onnx.so", "PC_dsp_test_dl_algo.out", "ti_cnnperfsim.out", "device_config.cfg")
RUNTIMES = {"09_02": "1.14", "10_01": "1.15", "11_00": "1.15"}
START_SECONDS = 120  # for the interpreter to start and say what it is


@contextlib.contextmanager
def scratch(bundle: Path | None = None, *parts: str) -> Iterator[Path]:
    """One folder with all that a run reads and writes, so that a container needs only that mounted."""
    with tempfile.TemporaryDirectory(prefix="edgeship-tidl-", ignore_cleanup_errors=True) as name:
        work = Path(name).resolve()
        shutil.copyfile(worker.__file__, work / "worker.py")
        if bundle:
            shutil.copyfile(bundle / "runner.py", work / "runner.py")
            for part in parts:
                shutil.copytree(bundle / part, work / part, copy_function=shutil.copyfile)
        yield work


@dataclass(frozen=True)
class Toolchain:
    tools: str
    python: str
    prefix: tuple[str, ...]  # "{work}" in it stands for the scratch folder
    soc: str
    time_limit: float

    def run(self, work: Path, *command: str) -> None:
        """Leaves the output in LOG, with a last line of ours if the process was killed or had to be."""
        libraries = [self.tools, *filter(None, [None if self.prefix else os.environ.get("LD_LIBRARY_PATH")])]
        variables = {"SOC": self.soc, "TIDL_TOOLS_PATH": self.tools, "LD_LIBRARY_PATH": ":".join(libraries)}
        # Through `env`, as a container inherits no variables.
        line = [part.replace("{work}", str(work)) for part in self.prefix]
        line += ["env", *(f"{name}={value}" for name, value in variables.items()), *command]
        with (work / LOG).open("ab") as log:
            try:
                child = subprocess.Popen(line, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
            except OSError as error:
                raise UserError(f"Cannot run '{line[0]}': {error.strerror}", "Check target.prefix.") from error
            try:
                ending = _signal_line(child.wait(self.time_limit))
            except subprocess.TimeoutExpired:
                ending = f"edgeship: stopped at the time limit of {self.time_limit:g} s"
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)  # the compiler starts programs of its own
                child.wait()
            if not finished(work):
                log.write(f"\n{ending}\n".encode())

    def ask(self, work: Path, task: str, **request: Any) -> None:
        (work / "request.json").write_text(json.dumps({"tools": self.tools, "time_limit": self.time_limit, **request}))
        self.run(work, self.python, "-u", "-B", str(work / "worker.py"), task)

    def describe(self) -> dict[str, Any]:
        """What the interpreter and the tools are, as seen from where they run."""
        with scratch() as work:
            Toolchain(self.tools, self.python, self.prefix, self.soc, START_SECONDS).ask(work, "identify")
            if not finished(work):
                raise UserError(
                    f"'{self.python}' cannot load TI's ONNX Runtime: {last_words(work)}",
                    "Set target.python to the Python 3.10 that has TI's onnxruntime_tidl wheel. "
                    "A container (target.prefix) has to mount {work} at the same path.",
                )
            return dict(json.loads((work / "answer.json").read_text()))

    def identity(self) -> list[str]:
        """Changes when the tools or TI's runtime do, and not when they are moved."""
        found = self.describe()
        return [found["runtime"], *found["hashes"]]

    def problems(self, found: dict[str, Any], release: str) -> Iterator[UserError]:
        if missing := [name for name in NEEDED if name not in found["files"]]:
            yield UserError(f"{self.tools} lacks {', '.join(missing)}", "Name the unpacked tidl_tools folder itself.")
        if (soc := soc_in(found["origin"])) not in (None, self.soc):
            yield UserError(f"{self.tools} holds the tools for {soc}", f"Download TI's archive for {self.soc}.")
        if "TIDLCompilationProvider" not in found["providers"]:
            yield UserError(
                f"The ONNX Runtime of '{self.python}' is not TI's: it has no TIDLCompilationProvider",
                "Use the interpreter that has TI's onnxruntime_tidl wheel (target.python).",
            )
        elif not found["runtime"].startswith(f"{RUNTIMES[release]}."):
            yield UserError(
                f"TI's ONNX Runtime is {found['runtime']}, and release {release} comes with {RUNTIMES[release]}",
                "Install that release's wheel, or change target.release.",
            )

    def verify(self, release: str) -> None:
        for problem in self.problems(self.describe(), release):
            raise problem


def finished(work: Path) -> bool:
    """Whether the worker did all that it was asked. How the process then exits proves nothing either way."""
    with (work / LOG).open(errors="replace") as log:
        return any(line.rstrip() == worker.DONE for line in log)


def last_words(work: Path) -> str:
    lines = (work / LOG).read_text(errors="replace").strip().splitlines()
    return "".join(filter(str.isprintable, lines[-1][:300])) if lines else "it printed nothing"


def _signal_line(code: int) -> str:
    number = -code if code < 0 else code - 128  # a container's client adds 128, as a shell does
    return f"edgeship: ended by signal {number} ({signal.strsignal(number)})" if 0 < number < 32 else ""
