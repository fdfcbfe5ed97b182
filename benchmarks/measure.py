"""Timing a command, and printing what a benchmark found."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from edgeship import telemetry

telemetry.switch_off()  # for the peers too

BIN = Path(sys.executable).parent
PEERS = Path(os.environ.get("EDGESHIP_PEERS", Path.home() / ".cache" / "edgeship-peers"))
# A child's peak memory starts at its parent's size, so a small process does the starting and the measuring.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
_, status, usage = os.wait4(child, 0)
print(status, time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    output: str


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--models", type=Path, help="a folder of ONNX models, named as in docs/benchmarks.md")
    parser.add_argument("--pictures", type=Path, help="a folder of 1,000 ImageNet pictures, one a class in name order")
    parser.add_argument("--coco", type=Path, help="256 pictures of COCO, with YOLO's images/ and labels/, and masks/")
    return parser


def environment(changes: dict[str, str]) -> dict[str, str]:
    """A user's: this environment's commands come first, and bytecode is kept."""
    variables = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | changes
    return {name: value for name, value in variables.items() if name != "PYTHONDONTWRITEBYTECODE"}


def timed(*command: object, folder: Path | None = None, check: bool = True, **env: str) -> Cost:
    """The cost of a whole process, start-up included."""
    env = environment(env)
    with tempfile.TemporaryFile("w+") as log:
        launcher = [sys.executable, "-ISc", LAUNCHER, *map(str, command)]
        report = subprocess.run(launcher, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=log).stdout
        log.seek(0)
        output = log.read()
    status, seconds, cpu_seconds, peak_kb = map(float, report.split() or [1, 0, 0, 0])
    if check and status:
        raise SystemExit(f"{command} failed:\n{output}")
    return Cost(seconds, cpu_seconds, peak_kb / 1024, output)


def peer(name: str, *requirements: str, python: str = sys.executable) -> Path:
    """The bin folder of an environment that holds one peer, made on first use."""
    folder = PEERS / name
    if not (folder / "ready").exists():
        timed("uv", "venv", "--clear", "--python", python, folder)
        timed("uv", "pip", "install", "--compile-bytecode", "--python", folder, *requirements)
        timed("uv", "pip", "uninstall", "--python", folder, "openvino-telemetry")
        (folder / "ready").touch()
    return folder / "bin"


def table(title: str, header: list[str], rows: Iterable[list[object]]) -> None:
    print(f"\n### {title}\n")
    for row in chain([header, ["---"] * len(header)], rows):
        print(
            "|", " | ".join(f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in row), "|", flush=True
        )
