"""What this machine is, and whether it has changed since a release was verified on it."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import resource
import sys
from pathlib import Path
from typing import Any

# Variables that decide which runtime is loaded, or how it runs.
RUNTIME_VARIABLES = ("LD_", "DYLD_", "OMP_", "QEMU_", "TIDL", "EDGEAI", "SOC", "ARMNN", "AGO_", "VX_", "OPENVX")


def describe(root: Path) -> dict[str, Any]:
    system = os.uname()
    return {
        "machine": system.machine,
        "emulated": _emulated(system.machine),
        "model": _read("/proc/device-tree/model") or None,
        "system": f"{system.sysname} {system.release}",
        "python": sys.version.split()[0],
        "root": str(root),
        "free_mb": free_bytes(root) // 10**6,
    }


def free_bytes(folder: Path) -> int:
    disk = os.statvfs(next(path for path in (folder, *folder.parents) if path.exists()))
    return disk.f_bavail * disk.f_frsize


def loaded_files() -> list[str]:
    """The modules and shared libraries in use: after an inference, they are the runtime."""
    modules = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    maps = "\n".join(_read(f"/proc/{pid}/maps") for pid in ["self", *_helpers()])
    libraries = [line.split(None, 5)[-1] for line in maps.splitlines() if ".so" in line]
    return sorted({path for path in modules + libraries if isinstance(path, str)})


def peak_bytes() -> int:
    own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    statuses = "\n".join(_read(f"/proc/{pid}/status") for pid in _helpers())
    return own + 1024 * sum(map(int, re.findall(r"^VmHWM:\s*(\d+)", statuses, re.MULTILINE)))


def fingerprint(files: list[str]) -> str:
    """Changes with the runtime's files, any installed package, and a reboot, which new firmware needs."""
    state = [
        tuple(os.uname()),
        _read("/proc/sys/kernel/random/boot_id"),
        sys.version,
        sorted(item for item in os.environ.items() if item[0].startswith(RUNTIME_VARIABLES)),
        [_stamp(path) for path in [*sys.path, *files]],
    ]
    return hashlib.sha256(ascii(state).encode()).hexdigest()


def _helpers() -> list[int]:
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


def _emulated(machine: str) -> bool | None:
    """User-mode QEMU fakes uname, but not the kernel's own account. None where there is no telling."""
    kernel = _read("/proc/sys/kernel/arch")
    return kernel.endswith(("86", "86_64")) != machine.endswith(("86", "86_64")) if kernel else None


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace").strip("\0\n")
    except OSError:
        return ""
