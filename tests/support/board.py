"""An emulated arm64 board: Debian 13 with its own sshd, ONNX Runtime, LiteRT and Arm NN, under user-mode QEMU.

It needs a Debian host on x86-64 and user namespaces, but no privileges. It shares the host's network and processes,
so it is a fixture and no sandbox. Its timings say nothing about real hardware.
"""

import platform
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from support.sshd import configure, running
from support.system import CACHE, need, unavailable

IMAGE = CACHE / "board-1"
SUITE = "trixie"
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
PACKAGES = [
    *("python3", "python3-numpy", "dash", "coreutils", "tar", "openssh-server"),
    *("python3-pyarmnn", "libarmnn-cpuacc-backend33", "libarmnn-cpuref-backend33"),
]
WHEELS = ["onnxruntime==1.32.0", "ai-edge-litert==2.4.1"]
CPU = "cortex-a76"
BINFMT = "/proc/sys/fs/binfmt_misc"
BOOT = f"""
set -e
mount -t binfmt_misc none {BINFMT}
cat "$2/binfmt" > {BINFMT}/register
for name in dev proc sys; do mount --rbind "/$name" "$1/$name"; done
mount --bind "$2" "$1/board"
QEMU_CPU={CPU} exec unshare --map-user=1000 --map-group=1000 --root="$1" /usr/sbin/sshd -D -e -f /board/sshd_config
"""


@contextmanager
def board(folder):
    """A running board, as a support.sshd.Server. Its home, /board, is `folder`: a file put there is on the board."""
    if subprocess.run([need("unshare"), "-Urm", "mount", "-t", "binfmt_misc", "none", BINFMT]).returncode:
        unavailable("the emulated board needs user namespaces with a binfmt_misc of their own (Linux 6.7)")
    _build_once()
    environment = f"SetEnv QEMU_CPU={CPU} ORT_DISABLE_TELEMETRY=1"
    server = configure(folder, "board", "python3", seen_as="/board", extra=[environment])
    rule = (IMAGE / "binfmt").read_text().strip().rsplit(":", 2)[0]
    (folder / "binfmt").write_text(f"{rule}:{IMAGE / 'qemu-aarch64'}:F\n")
    with running(server, ["unshare", "-Urm", "sh", "-c", BOOT, "boot", IMAGE / "root", folder]):
        yield server


def _build_once():
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{IMAGE}.lock"):
        if (IMAGE / "ready").exists():
            return
        mirror = _mirror()
        shutil.rmtree(IMAGE, ignore_errors=True)
        downloads = IMAGE / "downloads"
        _fetch_emulator(mirror, downloads / "amd64")
        _unpack_debian(mirror, downloads / "arm64", IMAGE / "root")
        _install_wheels(IMAGE / "root")
        shutil.rmtree(downloads)
        (IMAGE / "ready").touch()


def _call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def _mirror():
    """The Debian mirror that this machine already uses."""
    found = _call(need("apt-get"), "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    if not found or not KEYRING.exists() or platform.machine() != "x86_64":
        unavailable("the emulated board is built on x86-64 Debian, after `apt-get update`")
    return found[0]


def _apt(mirror, state, architecture, *arguments):
    """apt with a state of its own, which leaves the host's packages alone."""
    for name in ("lists/partial", "archives/partial", "empty"):
        (state / name).mkdir(parents=True)
    (state / "status").touch()
    (state / "sources.list").write_text(f"deb [signed-by={KEYRING}] {mirror} {SUITE} main\n")
    options = {
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
        "Dir::Etc::sourcelist": state / "sources.list",
        "Dir::Etc::sourceparts": state / "empty",
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "APT::Install-Recommends": "false",
        "Acquire::Languages": "none",
        "Acquire::Retries": 3,
    }
    apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in options.items())]
    _call(*apt, "update")
    _call(*apt, *arguments, cwd=state)


def _unpack(package, folder, *members):
    """Only the files: a package's install scripts never run."""
    script = 'deb=$1; shift; dpkg-deb --fsys-tarfile "$deb" | tar -x --no-same-owner --keep-directory-symlink "$@"'
    _call("sh", "-c", script, "unpack", package, *members, cwd=folder)


def _fetch_emulator(mirror, state):
    # The aarch64 wheels crash on Debian 12's QEMU 7. Debian 13's is linked statically, so it runs on any host.
    _apt(mirror, state, "amd64", "download", "qemu-user")
    wanted = {"./usr/bin/qemu-aarch64": "qemu-aarch64", "./usr/share/qemu/binfmt.d/qemu-aarch64.conf": "binfmt"}
    _unpack(next(state.glob("qemu-user_*.deb")), state, *wanted)
    for member, name in wanted.items():
        (state / member).rename(IMAGE / name)


def _unpack_debian(mirror, state, root):
    _apt(mirror, state, "arm64", "--download-only", "install", *PACKAGES)
    for name in ("usr/bin", "usr/sbin", "usr/lib", "dev", "proc", "sys", "tmp", "board"):
        (root / name).mkdir(parents=True)
    for name in ("bin", "sbin", "lib"):
        (root / name).symlink_to(f"usr/{name}")
    for package in sorted(state.glob("archives/*.deb")):
        _unpack(package, root)
    for name in ("blas", "lapack"):
        (root / f"usr/lib/aarch64-linux-gnu/lib{name}.so.3").symlink_to(f"{name}/lib{name}.so.3")
    (root / "etc/passwd").write_text("board:x:1000:1000::/board:/bin/sh\n")
    (root / "etc/group").write_text("board:x:1000:\n")


def _install_wheels(root):
    target = root / "usr/local/lib/python3.13/dist-packages"
    platforms = [f"--platform=manylinux_2_{glibc}_aarch64" for glibc in (27, 28)]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--only-binary=:all:"]
    _call(*pip, "--python-version=3.13", *platforms, "--target", target, *WHEELS)
