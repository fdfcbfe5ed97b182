"""Switching the user's application to a release, and back if it does not come up.

It is one shell script, so that it reaches its end whether or not the host is still there, or the board has Python.
"""

from __future__ import annotations

import math
from shlex import quote

from edgeship.devices.agent.errors import DeviceError
from edgeship.devices.agent.releases.store import ReleaseStore
from edgeship.devices.agent.scripts import LIMITED, RELINK

SEPARATOR = "@edgeship-check "
# A command prints to a file: what it starts would hold a pipe open for ever. A full disk must not stop a rollback.
# The script itself prints last of all, as that kills it if the host has gone.
CHECK = f"""
check() {{
  [ -n "$2" ] || return 0
  log=commands.log
  true 2>/dev/null >$log || log=/dev/null
  limited "$limit" "$2" </dev/null >$log 2>&1
  [ $status = 0 ] && return
  failures="$failures{SEPARATOR}$1 $status $(tail -c 600 $log)"
  return 1
}}
comes_up() {{ sync . 2>/dev/null; check restart "$restart" && check health "$health"; }}
failures=
trap : HUP
"""


def switch_to(store: ReleaseStore, release: str, restart: str | None, health: str | None, limit: float) -> None:
    """Make a release current and prove it. If that fails, the last proven release returns, and this raises."""
    seconds = math.ceil(limit)
    earlier = store.proven_history()
    settings = f"limit={seconds} restart={quote(restart or '')} health={quote(health or '')}"

    def failures(steps: str) -> list[str]:
        report = f'printf %s "$failures{SEPARATOR}end"'
        script = f"{RELINK}{LIMITED}{CHECK}{settings}\ncd {quote(str(store.root))} || exit\n{steps}\n{report}"
        _, *reports = store.disk.run(script, 4 * seconds).split(SEPARATOR)
        if reports[-1:] != ["end"]:
            raise DeviceError(
                "The switch or its check was cut short on the device. Deploy again; `edgeship releases` shows what is "
                "live.",
                transient=True,
            )
        return [_sentence(report, seconds) for report in reports[:-1]]

    if earlier[:1] == [release] == store.history()[:1]:
        if failed := failures('check health "$health"'):
            raise DeviceError(f"Release {release} was current already, and {failed[0]}")
        return
    store.begin_probation(release, earlier)
    back = f"{store.switching(earlier[0])} || exit; comes_up" if earlier else f"{store.switching(None)} || exit"
    failed = failures(f"{store.switching(release)} || exit\ncomes_up || {{ {back}; }}\n{store.ending_probation()}")
    if not failed:
        return
    if not earlier:
        raise DeviceError(f"{failed[0]} There is no earlier release, so none is current.")
    again = f", but there too {failed[1]}" if failed[1:] else "."
    raise DeviceError(f"{failed[0]} Release {earlier[0]} is current again{again}")


def _sentence(report: str, seconds: int) -> str:
    name, status, printed = report.split(" ", 2)
    how = f"ended with status {status}"
    if status == "late":
        how = f"did not end in {seconds} s (device.command_time_limit)"
    printed = printed.strip().rstrip(".")
    return f"device.{name} {how}: {printed}." if printed else f"device.{name} {how}."
