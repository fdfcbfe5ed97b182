"""Rockchip's runner against the real RKNNLite. Only the arm64 libraries below it, which need an NPU, are mocks."""

import importlib
import platform
import sys
from unittest import mock

import numpy as np
import pytest

from edgeship.targets.rockchip import runner
from edgeship.targets.rockchip.target import Rockchip
from support.npus import rockchips_board_package

pytestmark = pytest.mark.slow

ARM64_ONLY = ("rknn_runtime", "rknn_platform_utils", "rknn_log", "npu_config.cpu_npu_mapper")
FEED = {"mask": np.ones((1, 4), np.float32), "image": np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4)}


@pytest.fixture
def npu(monkeypatch):
    monkeypatch.syspath_prepend(rockchips_board_package())
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    libraries = {f"rknnlite.api.{name}": mock.MagicMock() for name in ARM64_ONLY}
    with mock.patch.dict(sys.modules, libraries):
        runtime = libraries["rknnlite.api.rknn_runtime"].RKNNRuntime.return_value
        runtime.set_core_mask.return_value = 0
        yield runtime


def loaded(bundle, soc="rk3588", **keys):
    (bundle / "model.rknn").write_bytes(b"RKNN")
    runtime = {"model": "model.rknn", "inputs": ["image", "mask"], "core_mask": Rockchip(soc, **keys).core_mask()}
    return runner.load(bundle, {"runtime": runtime, "outputs": [{"name": "y", "shape": [1, 2], "dtype": "int64"}]})


def test_a_frame_goes_in_with_its_channels_last_and_comes_out_as_declared(npu, tmp_path):
    npu.get_outputs.return_value = [np.array([3, 5], np.float32).reshape(1, 2, 1, 1)]
    (result,) = loaded(tmp_path)(FEED).values()
    assert result.tolist() == [[3, 5]] and result.dtype == np.int64
    assert npu.build_graph.call_args.args[0] == b"RKNN"
    image, mask = npu.set_inputs.call_args.args[0]
    assert image.tobytes() == FEED["image"].transpose(0, 2, 3, 1).tobytes() and mask.shape == (1, 4)
    assert image.flags.c_contiguous


@pytest.mark.parametrize(
    ("soc", "cores", "constant"),
    [("rk3588", [], "AUTO"), ("rk3588", [2], "2"), ("rk3588", [2, 0, 1], "0_1_2"), ("rk3576", [0, 1], "0_1")],
)
def test_the_cores_are_named_as_the_runtime_names_them(npu, tmp_path, soc, cores, constant):
    loaded(tmp_path, soc, cores=cores)
    mask = getattr(importlib.import_module("rknnlite.api").RKNNLite, f"NPU_CORE_{constant}")
    npu.set_core_mask.assert_called_once_with(mask)


@pytest.mark.parametrize(
    ("call", "words"), [("build_graph", "librknnrt.so"), ("set_core_mask", "cannot start"), ("run", "no outputs")]
)
def test_a_failure_that_the_runtime_only_logs_is_raised(npu, tmp_path, call, words):
    getattr(npu, call).side_effect = Exception("RKNN_ERR_FAIL")
    with pytest.raises(RuntimeError, match=words):
        loaded(tmp_path)(FEED)
