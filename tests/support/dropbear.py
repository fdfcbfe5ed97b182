"""A board with no Python: a real Dropbear on loopback, in a root that holds little else but BusyBox."""

import re
import shutil
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support.sshd import Server, configure
from support.system import need, unavailable

BOOT = """
set -e
mount --bind "$0" "$0"
for name in dev proc sys; do mount --rbind "/$name" "$0/$name"; done
mount -t tmpfs -o size=4m none "$0/small"
exec env -i unshare --map-user=1000 --map-group=1000 --root="$0" /bin/dropbear -F -E -s -j -k -r /host_key -p "$1"
"""


@dataclass(frozen=True)
class BareBoard(Server):
    """`files` is its root as the board sees it. Its home is /board, and /small is a file system of 4 MB."""

    files: Path


def install(program, root):
    """Copy a program into the root's /bin, with the libraries that it loads."""
    shutil.copy(program, root / "bin")
    for library in re.findall(r"(/\S+) \(0x", subprocess.run(["ldd", program], capture_output=True, text=True).stdout):
        if not (copy := root / library[1:]).exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, copy)


@contextmanager
def bare_board(folder):
    if subprocess.run([need("unshare"), "-Urm", "true"]).returncode:
        unavailable("a board's root needs user namespaces")
    server, root = configure(folder, "board", None), folder / "root"
    for name in "bin", "dev", "proc", "sys", "etc", "small", "board/.ssh":
        (root / name).mkdir(0o755, parents=True)
    for program in "busybox", "dropbear":
        install(need(program), root)
    for applet in subprocess.check_output([root / "bin/busybox", "--list"], text=True).split():
        if applet != "busybox":
            (root / "bin" / applet).symlink_to("busybox")
    (root / "etc/passwd").write_text("board:x:1000:1000::/board:/bin/sh\n")
    (root / "etc/group").write_text("board:x:1000:\n")
    (root / "board").chmod(0o755)
    shutil.copy(folder / "key.pub", root / "board/.ssh/authorized_keys")
    convert = [need("dropbearconvert"), "openssh", "dropbear", folder / "host_key", root / "host_key"]
    subprocess.run(convert, check=True, capture_output=True)
    with (folder / "sshd.log").open("w") as log:
        command = ["unshare", "-Urm", "sh", "-c", BOOT, root, f"127.0.0.1:{server.port}"]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        while subprocess.run(["ssh", "-F", server.config, "board", "true"], capture_output=True).returncode:
            said = Path(log.name).read_text()
            assert process.poll() is None and "Child connection" not in said, said
            time.sleep(0.05)
        yield BareBoard(folder, server.port, None, Path(f"/proc/{process.pid}/root"))
    finally:
        process.terminate()
        process.wait()
