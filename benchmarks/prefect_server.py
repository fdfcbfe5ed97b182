"""A Prefect server on loopback, for the benchmarks that time a flow run."""

import os
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from measure import BIN


@contextmanager
def prefect_server(home: Path) -> Iterator[dict[str, str]]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    env = {"PREFECT_HOME": str(home), "PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
    command = [str(BIN / "prefect"), "server", "start", "--host", "127.0.0.1", "--port", str(port), "--no-ui"]
    log = home.with_suffix(".log")  # stopped while it still records a run, it prints pages of tracebacks
    with log.open("w") as file, subprocess.Popen(command, env=os.environ | env, stdout=file, stderr=file) as server:
        try:
            while not _answers(f"{env['PREFECT_API_URL']}/health"):
                if server.poll() is not None:
                    raise SystemExit(f"The Prefect server did not start:\n{log.read_text()}")
                time.sleep(0.5)
            yield env
        finally:
            server.terminate()


def _answers(url: str) -> bool:
    with suppress(OSError), urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url):
        return True
    return False
