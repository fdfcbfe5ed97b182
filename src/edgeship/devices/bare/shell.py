"""Commands for a device's /bin/sh, one at a time over one connection."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from shlex import quote

from edgeship.devices.agent.errors import DeviceError
from edgeship.devices.agent.protocol import ConnectionLost, MessageStream
from edgeship.devices.agent.scripts import LIMITED, RELINK

TOOLS = "cat date dd df ln ls mkdir mv readlink rm sha256sum sleep sync tail uname wc"
PULSE_SECONDS = 5
# The shell reads all of this before it runs any, and then only lines that begin with the mark. So neither a command
# that was cut short nor a byte of a file can ever be run. The pulse makes the SSH server notice a host that has gone,
# which would otherwise keep the lock.
LOOP = """{{
{functions}
exec 3>&1
mark={mark} newline='
'
reply() {{ printf '%s%s %s%s' $mark "$1" "$2" $mark; }}
apart() {{ said=$(eval "$1" 2>&1 >&3); reply $? "$said"; }}
here() {{ eval "$1"; reply $? ""; }}
while sleep {pulse} >/dev/null 2>&1 && kill -0 $$ 2>/dev/null; do printf ' ' >&2; done </dev/null >/dev/null 3>&- &
pulse=$! claim=
trap 'kill $pulse; [ -z "$claim" ] || rm -f "$claim"' EXIT
reply 0 ""
while IFS= read -r line && [ "${{line%% *}}" = $mark ]; do eval "${{line#* }}"; done
exit
}}
"""


@dataclass(frozen=True)
class Outcome:
    status: int
    output: bytes
    said: str  # on its standard error


class Shell:
    def __init__(self, stream: MessageStream) -> None:
        self.stream = stream
        self.mark = secrets.token_hex(16)
        self.in_step = False  # whether the shell waits for a command
        stream.write(LOOP.format(functions=RELINK + LIMITED, mark=self.mark, pulse=PULSE_SECONDS).encode())
        self._outcome()  # after whatever a login script prints
        probe = f"for tool in {TOOLS}; do command -v $tool >/dev/null || echo $tool; done"
        if missing := self.text(f"{probe}; echo | head -c 1 >/dev/null || echo 'head -c'").splitlines():
            raise DeviceError(
                f"The device has no Python, and its shell lacks {', '.join(missing)}. "
                "Build its BusyBox with those, or install Python 3.8+ there."
            )

    def run(self, command: str, *, seconds: float = 0, here: bool = False) -> Outcome:
        """`seconds` adds to the time limit. With `here` it runs in the shell itself, and its messages are lost."""
        self._send("here" if here else "apart", command)
        return self._outcome(seconds)

    def text(self, command: str) -> str:
        return self.run(command).output.decode(errors="replace")

    def feed(self, command: str, size: int, chunks: Iterable[bytes], *, seconds: float = 0) -> Outcome:
        """Run a command with these bytes as its input. `head` reads ahead, so nothing may follow until it has ended."""
        drained = f"{{ ( {command}\n); status=$?; cat >/dev/null; exit $status; }}"
        self._send("apart", f"printf $mark; head -c {size} | {drained}")
        self.stream.read_until(self.mark.encode())
        for chunk in chunks:
            self.stream.write(chunk)
        return self._outcome(seconds)

    def _send(self, how: str, command: str) -> None:
        if not self.in_step:
            raise ConnectionLost
        self.in_step = False
        line = quote(command).replace("\n", "'\"$newline\"'")
        self.stream.write(f"{self.mark} {how} {line}\n".encode(errors="surrogateescape"))

    def _outcome(self, seconds: float = 0) -> Outcome:
        self.stream.timeout += seconds
        output = self.stream.read_until(self.mark.encode())
        self.stream.timeout -= seconds
        status, _, said = self.stream.read_until(self.mark.encode()).decode(errors="replace").partition(" ")
        if not status.isdecimal():
            raise ConnectionLost
        self.in_step = True
        return Outcome(int(status), output, said)


def words(*items: object) -> str:
    """Paths and other text, as a command's arguments."""
    return " ".join(quote(str(item)) for item in items)
