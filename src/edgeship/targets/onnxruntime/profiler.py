"""Where a bundle's time goes on ONNX Runtime. It is sent to a device, and needs only what the runner does."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any

RUNS = 4


def layer_times(runner: Any, bundle: Path, manifest: dict[str, Any], frame: Any) -> list[tuple[str, str, float]]:
    """Each layer's operator, name and least time, after the runtime's own fusions."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with tempfile.TemporaryDirectory() as folder:
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        model = str(bundle / manifest["runtime"]["model"])
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        for _ in range(RUNS):
            session.run(None, frame)
        events = json.loads(Path(session.end_profiling()).read_bytes(), strict=False)
    times: dict[tuple[str, str], list[float]] = {}
    for event in events:
        name, kernel, _ = event["name"].rpartition("_kernel_time")
        if kernel:
            times.setdefault((event["args"]["op_name"], name), []).append(event["dur"] / 1e6)
    return [(operator, name, min(seconds)) for (operator, name), seconds in times.items()]
