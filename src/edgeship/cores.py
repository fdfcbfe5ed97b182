"""How many cores this process may use, so that parallel runs do not oversubscribe the machine."""

import os


def available() -> int:
    """joblib and Dask give each worker its share in OMP_NUM_THREADS, as our own sweeps do."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    share = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(allowed, int(share))) if share.isdecimal() else allowed


def share_between(workers: int) -> None:
    os.environ["OMP_NUM_THREADS"] = str(max(1, available() // workers))
