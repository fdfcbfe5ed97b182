"""A real OpenSSH server on loopback, with keys of its own."""

import getpass
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from edgeship.devices.settings import DeviceSettings
from support.system import free_port, need


@dataclass(frozen=True)
class Server:
    """Every host name in `config` leads to this server."""

    folder: Path
    port: int
    python: str

    @property
    def config(self):
        return self.folder / "ssh_config"

    def settings(self, **changes):
        defaults = {"kind": "ssh", "ssh_config": str(self.config), "python": self.python}
        return DeviceSettings(**defaults | ({} if "hosts" in changes else {"host": "board"}) | changes)

    def overrides(self, root):
        """The same, as a user types it."""
        values = {"host": "board", "ssh_config": self.config, "python": self.python, "root": root}
        return ["device=ssh", *(f"device.{key}='{value}'" for key, value in values.items())]

    def run(self, command, stdin=b""):
        """A shell command on the server; its output is bytes."""
        done = subprocess.run(["ssh", "-F", self.config, "board", command], input=stdin, capture_output=True)
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        return done.stdout

    def connections(self):
        return (self.folder / "sshd.log").read_text().count("Accepted publickey")


def configure(folder, user, python, seen_as=None, extra=()):
    """Write the keys and both sides' configuration. `seen_as` is the folder's path for a server in another root."""
    folder.mkdir(parents=True, exist_ok=True)
    server = Server(folder, free_port(), python)
    for key in ("host_key", "key"):
        subprocess.run([need("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{server.port} {(folder / 'host_key.pub').read_text()}")
    # The post-quantum default costs several times as much, above all under emulation.
    exchange = "KexAlgorithms curve25519-sha256"
    serving = [
        f"ListenAddress 127.0.0.1:{server.port}",
        f'HostKey "{seen_as or folder}/host_key"',
        f'AuthorizedKeysFile "{seen_as or folder}/key.pub"',
        "PidFile none",
        "UsePAM no",
        "StrictModes no",
        "PasswordAuthentication no",
        "KbdInteractiveAuthentication no",
        "PermitUserRC no",
        "DisableForwarding yes",
        "MaxStartups 100",
        "Subsystem sftp internal-sftp",
    ]
    connecting = [
        "HostName 127.0.0.1",
        f"Port {server.port}",
        f"User {user}",
        f'IdentityFile "{folder}/key"',
        "IdentitiesOnly yes",
        "IdentityAgent none",
        f'UserKnownHostsFile "{folder}/known_hosts"',
        "GlobalKnownHostsFile none",
    ]
    (folder / "sshd_config").write_text("\n".join([*serving, exchange, *extra, ""]))
    server.config.write_text("\n".join([*connecting, exchange, ""]))
    return server


@contextmanager
def running(server, command):
    log = server.folder / "sshd.log"
    with log.open("w") as file:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + 120
        while "Server listening" not in log.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.02)
        yield server
    finally:
        process.terminate()
        process.wait()


@contextmanager
def sshd(folder):
    """This machine as a device, with this interpreter. Its home is `folder/home`, so no dot file of ours is read."""
    program = need("sshd")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # root's sshd confines its unprivileged half there
    (folder / "home").mkdir(parents=True)
    home = f'SetEnv "HOME={folder}/home" ORT_DISABLE_TELEMETRY=1'
    server = configure(folder, getpass.getuser(), sys.executable, extra=[home])
    with running(server, [program, "-D", "-e", "-f", folder / "sshd_config"]):
        yield server


@contextmanager
def fleet(folder, count):
    """Several servers. Yields settings that name them all, and each one's release root."""
    with ExitStack() as stack:
        servers = {f"board{n}": stack.enter_context(sshd(folder / str(n))) for n in range(count)}
        config = folder / "ssh_config"
        config.write_text("".join(f"Host {name}\n{server.config.read_text()}" for name, server in servers.items()))
        settings = DeviceSettings("ssh", hosts=list(servers), ssh_config=str(config), python=sys.executable)
        yield settings, [server.folder / "home" / "edgeship" for server in servers.values()]
