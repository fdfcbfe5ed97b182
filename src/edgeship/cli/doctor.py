"""`edgeship doctor`: the libraries, the target's own tools and the device, before a run needs them."""

import importlib
import platform
from collections.abc import Callable, Iterator
from pathlib import Path

from edgeship.cli.output import report
from edgeship.devices import survey
from edgeship.errors import UserError
from edgeship.pipeline.config import Config
from edgeship.report.terminal import columns
from edgeship.results.bundle import RuntimeRequest
from edgeship.targets import registry
from edgeship.targets.base import HealthCheck

LIBRARIES = ("numpy", "scipy", "onnx", "onnx_ir", "onnxruntime", "PIL")


def doctor(config: Config, as_json: bool) -> int:
    checks = [
        *_libraries(),
        *_plug_ins(),
        *_guarded(f"target={config.target.name}", config.target.checks),
        *_guarded("device", lambda: _devices(config)),
    ]
    rows = [{"verdict": check.verdict, "subject": check.subject, "found": check.found} for check in checks]
    failed = sum(check.verdict == "fail" for check in checks)
    closing = f"{failed} check(s) failed." if failed else "No check failed."
    report(rows, f"{columns([list(row.values()) for row in rows])}\n\n{closing}", as_json)
    return 1 if failed else 0


def _guarded(subject: str, checks: Callable[[], Iterator[HealthCheck]]) -> Iterator[HealthCheck]:
    """One failure must not hide the checks after it."""
    try:
        yield from checks()
    except UserError as error:
        yield HealthCheck(subject, str(error), "fail")


def _libraries() -> Iterator[HealthCheck]:
    """Each is really imported: a library can be installed and still not load."""
    versions = [f"Python {platform.python_version()}"]
    for name in LIBRARIES:
        try:
            versions.append(f"{name} {importlib.import_module(name).__version__}")
        except Exception as error:  # a broken native library raises what it likes
            remedy = "Install edgeship again, in an environment of its own."
            yield HealthCheck(name, f"does not load: {error}. {remedy}", "fail")
    yield HealthCheck("libraries", ", ".join(versions))


def _plug_ins() -> Iterator[HealthCheck]:
    """An unusable plug-in is only a note here: had it been chosen, the config would not have composed."""
    for error in registry.installed().unusable.values():
        yield HealthCheck("plug-in", str(error), "note")


def _devices(config: Config) -> Iterator[HealthCheck]:
    target, device = config.target, config.device
    if device.kind == "none" or (device.kind != "ssh" and not target.runs_here()):
        yield HealthCheck("device", "none. To check a board, add device=ssh device.host=NAME.", "note")
        return
    runtime = target.runtime_wanted()
    request = None if runtime is None else RuntimeRequest(target=target.name, runtime=runtime)
    for result in survey.inspect(device, Path.cwd(), target.runner(), request):
        subject = f"device {result['host']}"
        if "root" in result:
            machine = str(result["model"] or result["machine"])
            if result["emulated"]:
                machine += " (emulated)"
            means = f"Python {result['python']}" if "python" in result else "used through its shell"
            free = "" if result["free_mb"] is None else f", {result['free_mb']} MB free"
            yield HealthCheck(subject, f"{machine}, {means}{free}")
        if not result["ok"]:
            yield HealthCheck(subject, str(result["error"]), "fail")
        elif request is None:
            yield HealthCheck(subject, "its runtime is checked on deployment, against the bundle", "note")
