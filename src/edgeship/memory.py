"""A process's memory: collecting it, and telling a lack of it, for which native libraries seldom raise MemoryError."""

import errno
import gc
import re
import resource
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from edgeship.errors import UserError

LIMITS = {resource.RLIMIT_AS: "ulimit -v", resource.RLIMIT_DATA: "ulimit -d"}
ALLOCATION_FAILED = re.compile(r"bad_alloc|failed to allocate|(cannot|unable to) allocate|out of memory", re.IGNORECASE)
# These have other causes too, such as a disk that is mounted without the right to execute.
FAILED_UNDER_A_LIMIT = re.compile(r"failed to map segment|cannot map zero-fill|start new thread|pthread_create failed")
# Some builds of OpenBLAS retry a failed allocation for ever. So room for SciPy's copy is asked for before it is loaded,
# and the trial's CPU time is limited. The products make both copies allocate their buffers.
TRIAL = """
import mmap, signal
signal.setitimer(signal.ITIMER_PROF, 30)
import numpy, onnx, onnx_ir, onnxruntime, PIL.Image
square = numpy.ones((512, 512)) @ numpy.ones((512, 512))
mmap.mmap(-1, 160 << 20, mmap.MAP_PRIVATE).close()
import scipy.linalg.blas
scipy.linalg.blas.dgemm(1, square, square)
mmap.mmap(-1, 64 << 20, mmap.MAP_PRIVATE).close()  # for the rest of edgeship
"""


def limit() -> str | None:
    """The limit on this process's memory as a shell sets it, such as `ulimit -v 300000`, if there is one."""
    for kind, command in LIMITS.items():
        allowed_bytes, _ = resource.getrlimit(kind)
        if allowed_bytes != resource.RLIM_INFINITY:
            return f"{command} {allowed_bytes // 1024}"
    return None


def exhausted(error: BaseException | None) -> bool:
    """Whether an error, or one that it was raised from, comes of a lack of memory."""
    if error is None:
        return False
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return True
    message = "" if isinstance(error, UserError) else str(error)
    if ALLOCATION_FAILED.search(message) or (limit() and FAILED_UNDER_A_LIMIT.search(message)):
        return True
    return exhausted(error.__cause__)


def out_of_memory(doing: str) -> UserError:
    remedy = "Use a smaller model.shape, fewer frames or a larger machine."
    if set_by := limit():
        return UserError(f"Out of memory in {doing}, under `{set_by}`", f"Raise that limit. Otherwise: {remedy}")
    return UserError(f"Out of memory in {doing}", remedy)


def require_room_for_libraries() -> None:
    """OpenBLAS ends the process when it finds no memory, so under a limit the libraries are tried in another first."""
    if (set_by := limit()) and not _libraries_load():
        cause = f"Out of memory: NumPy, SciPy and ONNX Runtime cannot be loaded under `{set_by}`"
        raise UserError(cause, "Raise that limit, or lift it.")


@cache
def _libraries_load() -> bool:
    return subprocess.run([sys.executable, "-P", "-c", TRIAL], capture_output=True).returncode == 0


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """For the whole work of a process of ours. By default the collector walks every imported module many times."""
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.freeze()  # spares the same walk at exit
