"""`edgeship releases`, `rollback` and `sync`."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path

from edgeship.cli.output import report
from edgeship.devices import copying, rollout, survey
from edgeship.logs import printable
from edgeship.pipeline.config import Config
from edgeship.report import wording
from edgeship.results.device import HostResult, Release
from edgeship.results.provenance import Provenance


def releases(config: Config, as_json: bool) -> int:
    results = survey.releases(config.device, Path.cwd())
    lines = []
    for result in results:
        if not result["ok"]:
            continue
        emulated = ", emulated: its timings are not a board's" if result["emulated"] else ""
        lines.append(f"{result['host']}: {result['root']} ({result['machine']}{emulated})")
        previous = survey.previous_release(result["releases"])
        for entry in result["releases"]:
            role = "current" if entry["current"] else "previous" if entry["release"] == previous else ""
            lines.append(f"  {entry['release']}  {role:8}  {_details(entry)}")
            lines += [f"      {_origin(origin)}" for origin in (entry["provenance"] if entry["intact"] is True else [])]
        if not result["releases"]:
            lines.append("  no releases")
        if result["lags_behind"]:
            lines.append(f"  lags: it missed release {result['lags_behind']}, which `edgeship sync` gives it")
    report(results, printable("\n".join(lines)), as_json)
    return _exit_code(results)


def rollback(config: Config, as_json: bool) -> int:
    results = rollout.rollback(config.device, Path.cwd())
    done = [result for result in results if result["ok"]]
    lines = wording.now_current(done) + wording.made_up_only(done)
    if 0 < len(done) < len(results):  # the same command again would undo it on the canary
        lines.append(f"To finish this rollback, run it again with device.rollback_to={done[0]['release']}")
    report(results, "\n".join(lines), as_json)
    return _exit_code(results)


def sync(config: Config, as_json: bool) -> int:
    found, deployed = copying.sync(config.device, Path.cwd())
    lines = [f"{result['host']}: up to date" for result in found if result["ok"] and not result["lags_behind"]]
    lines += wording.now_current(deployed) + wording.made_up_only(deployed)
    report({"found": found, "deployed": deployed}, "\n".join(lines), as_json)
    return _exit_code([*found, *deployed])


def _origin(origin: Provenance) -> str:
    """Its config and whole hashes would fill the screen, and are left to --json."""
    facts = [f"{name} {digest[:12]}" for name, digest in origin["hashes"].items()]
    if git := origin["git"]:
        facts.append(f"commit {git['commit'][:12]}{' (dirty)' if git['dirty'] else ''}")
    facts.append(f"gate {origin['verdict'] or 'not run'}")
    if origin["flow_run"]:
        facts.append(f"flow run {origin['flow_run']}")
    return f"{origin['model']}: {', '.join(facts)}"


def _details(entry: Release) -> str:
    if entry["intact"] is False:
        return "damaged; deploy it again to mend it"
    uploaded = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry["uploaded_at"]))
    latency = f"  {entry['latency_ms']['median']:.2f} ms" if entry["latency_ms"] else ""
    return f"{uploaded}  {entry['target']}  {entry['size_mb']:.1f} MB{latency}"


def _exit_code(results: Sequence[HostResult]) -> int:
    """Print each failure, and return 1 if there was any."""
    failures = [result for result in results if not result["ok"]]
    for result in failures:
        print(f"{result['host']}: {result['error']}", file=sys.stderr)
    return 1 if failures else 0
