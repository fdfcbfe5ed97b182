"""Runs this bundle on a Rockchip NPU. Needs Python 3.8 or later, NumPy and rknn-toolkit-lite2."""

from __future__ import annotations

import platform
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Callable  # noqa: UP035

VARIABLES = ("RKNN_",)  # prefixes of the environment variables that change the runtime
DEVICE_TREE = Path("/proc/device-tree/compatible")
RUNS_ON = {"rk3566": ("rk3566", "rk3568"), "rk3588": ("rk3588", "rk3582")}  # SoCs that share an NPU


def problems(manifest: dict[str, Any]) -> list[str]:
    """Why this machine cannot run the bundle. Asked before any of the bundle is copied."""
    if platform.machine() not in ("aarch64", "armv7l"):
        return [f"only a Rockchip board runs a .rknn, and this machine is {platform.machine()}; use device=ssh"]
    found = []
    soc = manifest["runtime"]["soc"]
    board = DEVICE_TREE.read_text(errors="replace").replace("\0", " ").strip() if DEVICE_TREE.exists() else ""
    if board and not any(name in board for name in RUNS_ON.get(soc, (soc,))):
        found.append(f"the bundle is for {soc}, and this board is {board}")
    if find_spec("rknnlite") is None:
        found.append("Rockchip's runtime is not installed; run `pip install rknn-toolkit-lite2` there")
    return found


def infer(runtime: Any, inputs: list[Any]) -> list[Any]:
    """Calls RKNNLite or the toolkit's simulator. Both take an input of four axes with its channels last."""
    import numpy as np

    arranged = [np.ascontiguousarray(one.transpose(0, 2, 3, 1) if one.ndim == 4 else one) for one in inputs]
    outputs = runtime.inference(inputs=arranged)
    if outputs is None:
        raise RuntimeError("Rockchip's runtime gave no outputs")
    return list(outputs)


def as_declared(outputs: list[Any], ports: list[dict[str, Any]]) -> list[Any]:
    """The runtime gives every output as float32, and may add axes of length 1."""
    return [values.reshape(port["shape"]).astype(port["dtype"]) for values, port in zip(outputs, ports)]


def load(bundle: Path, manifest: dict[str, Any]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """A function from the source model's inputs to its outputs, both by name."""
    from rknnlite.api import RKNNLite

    runtime = RKNNLite()
    if runtime.load_rknn(str(Path(bundle) / manifest["runtime"]["model"])) != 0:
        raise RuntimeError("Rockchip's runtime cannot read the model")
    if runtime.init_runtime(core_mask=manifest["runtime"]["core_mask"]) != 0:
        raise RuntimeError(
            "Rockchip's runtime cannot start. It needs /usr/lib/librknnrt.so, which pip does not install; "
            "that or the NPU's driver may be missing or too old"
        )

    def run(inputs: dict[str, Any]) -> dict[str, Any]:
        outputs = infer(runtime, [inputs[name] for name in manifest["runtime"]["inputs"]])
        return dict(zip([port["name"] for port in manifest["outputs"]], as_declared(outputs, manifest["outputs"])))

    return run
