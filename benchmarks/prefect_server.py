"""A Prefect server on loopback, and a project's deployments on it, for the benchmarks that time a flow run."""

import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from measure import environment


@contextmanager
def prefect_server(home: Path) -> Iterator[dict[str, str]]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    env = {"PREFECT_HOME": str(home), "PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
    command = ["prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port), "--no-ui"]
    with _running(command, None, env, home.with_suffix(".log"), f"{env['PREFECT_API_URL']}/health"):
        yield env


def serving(command: list[str], last: str, project: Path, env: dict[str, str]) -> AbstractContextManager[None]:
    """A process that serves deployments, of which `last` is registered last. It looks for work every second."""
    registered = f"{env['PREFECT_API_URL']}/deployments/name/{last}"
    env = env | {"PREFECT_RUNNER_POLL_FREQUENCY": "1"}
    return _running(command, project, env, project.with_suffix(".log"), registered)


@contextmanager
def _running(command: list[str], folder: Path | None, env: dict[str, str], log: Path, ready: str) -> Iterator[None]:
    """Output goes to `log`: stopped while it still records a run, a server prints pages of tracebacks."""
    env = environment(env)
    with log.open("w") as file, subprocess.Popen(command, cwd=folder, env=env, stdout=file, stderr=file) as process:
        try:
            while not _answers(ready):
                if process.poll() is not None:
                    raise SystemExit(f"{command} did not start:\n{log.read_text()}")
                time.sleep(0.5)
            yield
        finally:
            process.terminate()


def _answers(url: str) -> bool:
    with suppress(OSError), urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url):
        return True
    return False
