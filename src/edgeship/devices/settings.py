"""Where a bundle goes, and what it has to prove there."""

import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from edgeship.errors import UserError
from edgeship.results.device import DeviceKind

KINDS = get_args(DeviceKind)
LOCAL_ROOT = "data/device"
# An SSH configuration can paste the host and the user into a shell command (ProxyCommand, Match exec).
PLAIN_NAME = re.compile(r"\w[\w.@:%+-]*|::[0-9a-fA-F:.]+")


@dataclass
class DeviceSettings:
    kind: str = "auto"  # `auto` is `local` where the target can run on this machine, and otherwise `none`
    host: str | None = None
    hosts: list[str] = field(default_factory=list)  # the first is the canary
    root: str | None = None  # on the device: `edgeship` in the home folder, or `data/device` in the project if local
    user: str | None = None
    port: int | None = None
    ssh_config: str | None = field(default=None, metadata={"path": True, "code": True})
    ssh_options: list[str] = field(default_factory=list, metadata={"code": True})  # each as for `ssh -o`
    python: str | None = field(default=None, metadata={"code": True})  # python3, or our own interpreter if local
    program: str | None = field(default=None, metadata={"code": True})  # runs the model there, in place of Python
    env: dict[str, str] = field(default_factory=dict, metadata={"code": True})  # variables for the runtime
    approval: bool = field(default=False, metadata={"code": True})  # going live waits for a person, in Prefect
    replace: bool = False  # go live over a different model, or over one that is clearly better
    restart: str | None = field(default=None, metadata={"code": True})  # a shell command, run there after the switch
    health: str | None = field(default=None, metadata={"code": True})  # likewise, after `restart`
    command_time_limit: float = 60.0  # seconds for each of those two
    wave: int = 16  # boards at a time, after the canary
    max_failures: int = 2  # no further wave starts once more boards than this have failed; offline ones do not count
    keep: int = 5
    rollback_to: str | None = None  # the release that `edgeship rollback` returns to; by default the previous one
    latency_budget_ms: float | None = None
    time_limit: float = 600.0  # seconds that a device may stay silent, or spend on one verification

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise UserError(f"There is no device kind '{self.kind}'", f"Set device to one of {', '.join(KINDS)}.")
        if self.host and self.hosts:
            raise UserError("Both device.host and device.hosts are set", "Set only one of them.")
        if self.addresses() and self.kind != "ssh":
            raise UserError(f"A host is given, but device={self.kind} uses none", "Add device=ssh.")
        for name in [*self.addresses(), *filter(None, [self.user])]:
            if not PLAIN_NAME.fullmatch(name):
                raise UserError(
                    f"{name!r} is not a host or user name",
                    "Give a name as `ssh` takes it, such as root@board.local; for several, device.hosts=[a,b].",
                )
        if self.program and self.python:
            raise UserError("Both device.program and device.python are set", "Set only one of them.")
        for name in self.env:
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise UserError(f"device.env has {name!r}, which is no variable's name", "Use letters, digits and _.")
        if self.port is not None and not 0 < self.port < 65536:
            raise UserError(f"device.port={self.port} is not a port", "Give a number from 1 to 65535.")
        if self.keep < 2:
            raise UserError(
                f"device.keep={self.keep} leaves no room for the current and the previous release", "Keep 2 or more."
            )
        for key in ("time_limit", "command_time_limit"):
            if not 0 < getattr(self, key) <= 86400:
                raise UserError(f"device.{key}={getattr(self, key)} is out of range", "Give seconds, up to 86400.")
        if self.wave < 1:
            raise UserError(f"device.wave={self.wave} leaves out every board", "Set it to 1 or more.")
        if self.max_failures < 0:
            raise UserError(f"device.max_failures={self.max_failures} is negative", "Set it to 0 or more.")
        if self.latency_budget_ms is not None and not 0 < self.latency_budget_ms < float("inf"):
            raise UserError(
                f"device.latency_budget_ms={self.latency_budget_ms} is not a time",
                "Give a positive number of milliseconds, or leave it unset.",
            )

    def is_projects_own(self) -> bool:
        """Whether this is the project's default device, from which no other project's application loads."""
        return self.kind != "ssh" and Path(os.path.normpath(self.root or LOCAL_ROOT)).is_relative_to(LOCAL_ROOT)

    def addresses(self) -> list[str]:
        """The hosts that the user named, each once."""
        return [self.host] if self.host else list(dict.fromkeys(self.hosts))


def program_path(name: str) -> str:
    """A program on a device as one word for its shell, which expands nothing but a leading ~/."""
    return "~/" + shlex.quote(name[2:]) if name.startswith("~/") else shlex.quote(name)
