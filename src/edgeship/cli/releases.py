"""`edgeship releases` and `edgeship rollback`."""

import sys
import time
from pathlib import Path
from typing import Any

from edgeship.devices import rollout
from edgeship.pipeline.config import Config


def releases(config: Config) -> int:
    results = rollout.releases(config.device, Path.cwd())
    for result in _succeeded(results):
        emulated = ", emulated: its timings are not a board's" if result["emulated"] else ""
        print(f"{result['host']}: {result['root']} ({result['machine']}{emulated})")
        older = (entry for entry in result["releases"] if not entry["current"])
        previous = next(older, None)
        for entry in result["releases"]:
            role = "current" if entry["current"] else "previous" if entry is previous else ""
            print(f"  {entry['release']}  {role:8}  {_details(entry)}")
        if not result["releases"]:
            print("  no releases")
    return _exit_code(results)


def rollback(config: Config) -> int:
    results = rollout.rollback(config.device, Path.cwd())
    done = _succeeded(results)
    for result in done:
        print(f"{result['host']}: release {result['release']} is current")
    if 0 < len(done) < len(results):  # the same command again would undo it on the canary
        print(f"To finish this rollback, run it again with device.rollback_to={done[0]['release']}")
    return _exit_code(results)


def _details(entry: dict[str, Any]) -> str:
    if not entry["intact"]:
        return "damaged; deploy it again to mend it"
    uploaded = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry["uploaded_at"]))
    latency = f"  {entry['latency_ms']['median']:.2f} ms" if entry["latency_ms"] else ""
    return f"{uploaded}  {entry['target']}  {entry['size_mb']:.1f} MB{latency}"


def _succeeded(results: list[rollout.Result]) -> list[rollout.Result]:
    return [result for result in results if result["ok"]]


def _exit_code(results: list[rollout.Result]) -> int:
    failures = [result for result in results if not result["ok"]]
    for result in failures:
        print(f"{result['host']}: {result['error']}", file=sys.stderr)
    return 1 if failures else 0
