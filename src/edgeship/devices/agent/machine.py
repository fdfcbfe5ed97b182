"""What this machine is, and whether it has changed since a release was verified on it."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import resource
import sys
from pathlib import Path
from typing import Any, Callable

# Prefixes of the variables that affect any runtime, and of those that differ from one login or shell to the next.
SYSTEM_VARIABLES = ("LD_", "DYLD_", "OMP_", "QEMU_")
LOGIN_VARIABLES = ("SSH_", "XDG_SESSION_", "PWD", "OLDPWD", "SHLVL", "_")


def describe(machine: str, system: str, text_of: Callable[[str], str]) -> dict[str, Any]:
    """The fields of a `HostResult` that say what a machine is. `text_of` reads its files, as `read` does ours."""
    # User-mode QEMU fakes uname, but not the kernel's own account.
    kernel = text_of("/proc/sys/kernel/arch")
    return {
        "machine": machine,
        "emulated": kernel.endswith(("86", "86_64")) != machine.endswith(("86", "86_64")) if kernel else None,
        "model": text_of("/proc/device-tree/model") or None,
        "system": system,
    }


def loaded_files() -> list[str]:
    """The modules and shared libraries in use: after an inference, they are the runtime."""
    modules = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    maps = "\n".join(read(f"/proc/{pid}/maps") for pid in ["self", *_process_group()])
    libraries = [line.split(None, 5)[-1] for line in maps.splitlines() if ".so" in line]
    return sorted({path for path in modules + libraries if isinstance(path, str)})


def loaded_versions() -> dict[str, str]:
    """The version of each imported package that states one, apart from the standard library."""
    standard_library = Path(os.__file__).parent
    versions = {}
    for name, module in list(sys.modules.items()):
        attributes = getattr(module, "__dict__", {})  # getattr on the module itself could import more
        file, version = attributes.get("__file__"), attributes.get("__version__")
        if "." in name or not isinstance(file, str) or not isinstance(version, str):
            continue
        if standard_library not in Path(file).parents or "site-packages" in Path(file).parts:
            versions[name] = version
    return versions


def peak_bytes() -> int:
    """The peak resident memory of this process, plus that of the others in its group."""
    own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    statuses = "\n".join(read(f"/proc/{pid}/status") for pid in _process_group())
    return own + 1024 * sum(map(int, re.findall(r"^VmHWM:\s*(\d+)", statuses, re.MULTILINE)))


def fingerprint(files: list[str], variables: list[str] | None) -> str:
    """A hash that changes with the runtime's files and variables, any installed package, and a reboot.

    New firmware needs a reboot, which is why that counts. `variables` is as for `_runtime_environment`.
    """
    state = [
        tuple(os.uname()),
        read("/proc/sys/kernel/random/boot_id"),
        sys.version,
        sorted(_runtime_environment(variables).items()),
        [_stamp(path) for path in [*sys.path, *files]],
    ]
    return hashlib.sha256(ascii(state).encode()).hexdigest()


def _runtime_environment(prefixes: list[str] | None) -> dict[str, str]:
    """The variables that may affect a runtime: those with the prefixes that its runner lists, or else nearly all."""
    if prefixes is None:
        return {name: value for name, value in os.environ.items() if not name.startswith(LOGIN_VARIABLES)}
    watched = (*SYSTEM_VARIABLES, *prefixes)
    return {name: value for name, value in os.environ.items() if name.startswith(watched)}


def _process_group() -> list[int]:
    """The others in this process's group. A runner may keep its runtime in a process of its own."""
    found = []
    for pid in (int(path.name) for path in Path("/proc").glob("[0-9]*")):
        with contextlib.suppress(OSError):
            if pid != os.getpid() and os.getpgid(pid) == os.getpgrp():
                found.append(pid)
    return found


def _stamp(path: str) -> tuple[object, ...]:
    try:
        status = os.stat(path)  # noqa: PTH116  (hundreds of files, on the path that has to be quick)
    except OSError:
        return (path,)
    return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace").strip("\0\n")
    except OSError:
        return ""
