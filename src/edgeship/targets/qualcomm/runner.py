"""Runs this bundle's context binary on a Hexagon NPU or, on an x86-64 PC, on Qualcomm's emulator.

Needs NumPy, onnxruntime and onnxruntime-qnn.
"""

from __future__ import annotations

import os
import platform
from pathlib import Path
from typing import Any, Callable  # noqa: UP035

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

VARIABLES = ("ADSP_", "QNN_")  # prefixes of the environment variables that change the runtime
DEVICE_TREE = Path("/proc/device-tree/compatible")
EMULATED = platform.machine() in ("x86_64", "AMD64")  # so that the time of a frame is not taken for a board's


def problems(manifest: dict[str, Any]) -> list[str]:
    """Why this machine cannot run the bundle. Asked before any of the bundle is copied."""
    return [*_wrong_soc(manifest["runtime"]), *_wrong_provider(manifest["runtime"]["version"])]


def _wrong_soc(runtime: dict[str, Any]) -> list[str]:
    """A SoC that edgeship does not know passes here, and is judged by its runtime as the model loads."""
    board = DEVICE_TREE.read_text(errors="replace").split("\0") if DEVICE_TREE.exists() else []
    for soc, htp in runtime["unfit_socs"].items():
        if f"qcom,{soc}" in board:
            return [f"the bundle is for HTP v{runtime['htp']}, and this board's {soc} has v{htp}; set target.htp={htp}"]
    return []


def _wrong_provider(wanted: str) -> list[str]:
    install = f"run `pip install onnxruntime-qnn=={wanted}` there"
    try:
        import onnxruntime_qnn
    except ImportError:
        return [f"Qualcomm's provider for ONNX Runtime is not installed; {install}"]
    if _release(onnxruntime_qnn.__version__) < _release(wanted):
        return [f"onnxruntime-qnn {onnxruntime_qnn.__version__} is older than the compiler; {install}"]
    return []


def _release(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2]]


def session_options(provider_options: dict[str, str]) -> Any:
    """Options under which ONNX Runtime runs the whole model on the HTP, or refuses it."""
    import onnxruntime
    import onnxruntime_qnn

    name = onnxruntime_qnn.get_ep_name()
    if not any(device.ep_name == name for device in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library(name, onnxruntime_qnn.get_library_path())
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == name]
    if not devices:
        raise RuntimeError("Qualcomm's provider finds no Hexagon NPU on this machine")
    npus = [device for device in devices if device.device.type == onnxruntime.OrtHardwareDeviceType.NPU]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # nothing runs on the CPU
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    backend = {"backend_path": onnxruntime_qnn.get_qnn_htp_path()}
    options.add_provider_for_devices(npus or devices, {**backend, **provider_options})
    return options


def load(bundle: Path, manifest: dict[str, Any]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """A function from the source model's inputs to its outputs, both by name."""
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)
    options = session_options(manifest["runtime"]["options"])
    options.log_severity_level = 3
    model = str(Path(bundle) / manifest["runtime"]["model"])
    session = onnxruntime.InferenceSession(model, options, enable_fallback=False)
    names = [output["name"] for output in manifest["outputs"]]
    read = [port.name for port in session.get_inputs()]
    return lambda inputs: dict(zip(names, session.run(names, {name: inputs[name] for name in read})))
