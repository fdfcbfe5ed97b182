"""The `ssh` command that starts the agent, and what its failures mean."""

import re
import shlex

from edgeship.devices.agent.errors import DeviceError
from edgeship.devices.settings import DeviceSettings, program_path
from edgeship.devices.transport.bootstrap import BOOTSTRAP

# ssh takes the first value that it is given, so these beat the user's config file, and device.ssh_options beat these.
SSH_OPTIONS = (
    "StrictHostKeyChecking=yes",
    "BatchMode=yes",
    "ConnectTimeout=20",
    "ServerAliveInterval=15",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
)
# What ssh prints when another try would not help, and the remedy.
LASTING_FAULTS = {
    "HOST IDENTIFICATION HAS CHANGED": "If the board was reflashed, remove its old key with `ssh-keygen -R`.",
    "Host key verification failed": "Connect once with `ssh {host}` to check and accept its key.",
    "Permission denied \\(|Too many authentication": "Install your key with `ssh-copy-id {host}`, or set device.user.",
    "Could not resolve hostname(?!.*Temporary)": "Check device.host.",
    "[Bb]ad configuration|command-line:? line|Can't open user config": "Check your SSH configuration and options.",
}


class UnknownHost(DeviceError):
    """The name may be mistyped. But one that a board announces itself, as board.local, also goes when it is off."""


class NoPython(DeviceError):
    """The device has none that can run the agent."""


def python_command(settings: DeviceSettings) -> str:
    return f'{program_path(settings.python or "python3")} -c "{BOOTSTRAP}"'


def ssh_command(host: str, settings: DeviceSettings, remote: str) -> list[str]:
    command = ["ssh", "-T", "-a", "-x"]
    for flag, value in (("-F", settings.ssh_config), ("-l", settings.user), ("-p", settings.port)):
        if value:
            command += [flag, str(value)]
    for option in (*settings.ssh_options, *SSH_OPTIONS):
        command += ["-o", option]
    variables = "".join(f"{name}={shlex.quote(value)} " for name, value in settings.env.items())
    # The space keeps a leading dash from being an option of the login shell.
    return [*command, "--", host, f" {variables}{remote}"]


def why_lost(host: str, status: int, stderr: str) -> DeviceError:
    """Explain a connection that ended early, from the exit status and the messages of the command behind it."""
    last_lines = " ".join(stderr.strip().splitlines()[-3:])
    said = last_lines[-600:].rstrip(".") or f"exit status {status}"
    if status in (126, 127) or "Python 3.8 or later" in stderr:
        return NoPython(f"Python does not start on the device: {said}. Install Python 3.8+, or set device.python.")
    for pattern, remedy in LASTING_FAULTS.items():
        if re.search(pattern, stderr):
            kind = UnknownHost if "Could not resolve" in pattern else DeviceError
            return kind(f"Cannot use {host}: {said}. {remedy.format(host=host)}")
    return DeviceError(
        f"The connection to {host} failed: {said}. Check the device and the network, then try again; "
        "`edgeship releases` shows what is live.",
        transient=True,
    )
