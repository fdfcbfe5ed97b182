"""The generated project as its users meet it: building it, calling it, and giving it the wrong files."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

from edgeship.devices import rollout
from edgeship.devices.settings import DeviceSettings
from edgeship.devices.transport import connection
from edgeship.errors import UserError
from edgeship.files import read_json
from edgeship.frontends.importer import import_file
from edgeship.graph import runtime
from edgeship.targets.openvx import runner
from edgeship.targets.openvx.dialects import KHRONOS
from edgeship.targets.openvx.sdk import Sdk
from edgeship.targets.openvx.target import OpenVx
from support import openvx
from support.openvx_cases import CASES, Net
from support.openvx_run import bundled, imported
from support.project import Project, contents, small_model
from support.system import need, shell

pytestmark = pytest.mark.slow

FRAME = {"x": np.random.default_rng(0).standard_normal((1, 3, 16, 16), np.float32)}


def small_bundle(target, folder, seed=0):
    folder.mkdir(exist_ok=True)
    small_model(folder / "source.onnx", seed)
    return bundled(import_file(folder / "source.onnx", target.profile()), target, folder)


@pytest.mark.parametrize("vendor", ["khronos", "amd"])
def test_a_run_with_an_sdk_is_deployed_and_its_bundle_is_the_same_anywhere(vendor, tmp_path):
    target, first, second = openvx.target(vendor), Project(tmp_path / "first"), Project(tmp_path / "the second")
    first.run(*openvx.overrides(target))
    assert first.summary()["status"] == "deployed"
    with pytest.MonkeyPatch.context() as patch:  # as on a board without Python: by the bundle's own program
        patch.setattr(connection, "_with_python", connection._with_shell)
        device = DeviceSettings("local", root="bare", env=target.environment())
        [bare] = rollout.deploy(first / "out/bundle", device, project=first.folder, activate=True)
    assert (bare["error"], bare["max_error"]) == (None, 0) and "python" not in bare

    (tmp_path / "moved").symlink_to(target.sdk)
    target.sdk = str(tmp_path / "moved")
    first.bodies()
    first.run(*openvx.overrides(target), "device=none")
    assert not first.bodies()
    second.run(*openvx.overrides(target), "device=none")
    assert contents(second / "out/bundle") == contents(first / "out/bundle")


@pytest.mark.parametrize("vendor", ["khronos", "amd"])
def test_other_weights_are_refused(vendor, tmp_path):
    target = openvx.target(vendor)
    weights = small_bundle(target, tmp_path / "ours") / "weights.bin"
    ours, theirs = weights.read_bytes(), small_bundle(OpenVx(vendor=vendor), tmp_path / "theirs", 1) / "weights.bin"
    assert theirs.stat().st_size == len(ours)
    for wrong in (theirs.read_bytes(), ours[:-4], ours[:100], b"", ours + b"\0"):
        weights.write_bytes(wrong)
        with pytest.raises(UserError, match="truncated, damaged or another model's"):
            list(target.run(weights.parent, [FRAME]))


def test_a_crash_of_the_runtime_is_an_error_and_one_process_serves_every_frame(tmp_path, monkeypatch):
    target = openvx.target("khronos")
    target.board_sdk = target.sdk
    bundle = small_bundle(target, tmp_path)
    manifest = read_json(bundle / "manifest.json")
    (bundle / "bin/host/anntest").unlink()
    (bundle / "bin/board/anntest").chmod(0o444)
    for name, value in target.environment().items():
        monkeypatch.setenv(name, value)
    assert runner.problems(manifest) == []
    with runner.load(bundle, manifest) as infer:
        assert np.array_equal(infer(FRAME)["y"], infer(FRAME)["y"])
        infer.child.kill()
        with pytest.raises(RuntimeError, match="killed by signal 9"):
            infer(FRAME)


def test_a_failure_leaves_no_node_and_no_reference_behind(tmp_path):
    target = openvx.target("khronos")
    bundle, sdk = small_bundle(target, tmp_path), Sdk(Path(target.sdk), "cc", KHRONOS)
    sources = [Path(__file__).with_name("failing.c"), "annmodule.c", "-I.", "-Wl,--wrap=vxCreateVirtualTensor"]
    shell(bundle, "cc", *sdk.include_options(), *sources, *sdk.link_options())
    assert re.findall("status .*leaked.*", shell(bundle, "./a.out", **target.environment()).stdout) == [
        "status -15, nodes 0, leaked 0",  # an input of the wrong size
        "status -7, nodes 0, leaked 0",
        "status -7, nodes 0, leaked 0",
        "status 0, nodes 3, leaked 0",
    ]


CALLER = """
import ctypes, numpy as np
library, handle, size = ctypes.CDLL("build/libannpython.so"), ctypes.c_void_p, ctypes.c_size_t
library.annQueryInference.restype, library.annCreateInference.restype = ctypes.c_char_p, handle
assert library.annQueryInference() == b"input,x,1,3,16,16;output0,y,1,4,16,16;"
assert library.annCreateInference(b"absent.bin") is None
net = handle(library.annCreateInference(b"weights.bin"))
x, y = np.fromfile("x.f32", "f4").reshape(3, 16, 16).transpose(1, 2, 0).copy(), np.zeros(1024, "f4")
assert library.annCopyToInferenceInput(net, x.ctypes, size(4), True) != 0
assert library.annCopyToInferenceInput(net, x.ctypes, size(x.nbytes), True) == 0
assert library.annRunInference(net, 2) == 0
assert library.annCopyFromInferenceOutput(net, y.ctypes, size(y.nbytes)) == 0
assert library.annReleaseInference(net) == 0
assert np.allclose(y, np.fromfile("y.f32", "f4"), atol=1e-4)
"""


@pytest.mark.parametrize(("vendor", "variable"), [("khronos", "OPENVX_SDK"), ("amd", "ROCM_PATH")])
def test_cmake_builds_the_libraries_and_the_test_program(vendor, variable, tmp_path):
    target = openvx.target(vendor)
    bundle, env = small_bundle(OpenVx(vendor=vendor), tmp_path), target.environment()
    shell(bundle, need("cmake"), "-S", ".", "-B", "build", f"-D{variable}={target.sdk}")
    shell(bundle, "cmake", "--build", "build")
    expected = runtime.run(runtime.session(tmp_path / "source.onnx"), FRAME)["y"]
    for name, values in {"x": FRAME["x"], "y": expected, "wrong": expected + 1, "short": FRAME["x"][0, 0]}.items():
        values.tofile(bundle / f"{name}.f32")
    shell(bundle, sys.executable, "-c", CALLER, **env)

    def anntest(*files, ok):
        return shell(bundle, "build/anntest", "weights.bin", *files, ok=ok, **env).stdout

    assert "OK: 1 frames" in anntest("x.f32", "out.f32,y.f32,1e-4,1e-5", ok=True)
    assert "differs from its reference" in anntest("x.f32", "-,wrong.f32,1e-4,1e-5", ok=False)
    assert "whole frame" in anntest("short.f32", ok=False)


STANDARD = """
AddLogEntry CopyTensorPatch CreateScalar CreateTensor CreateTensorFromView CreateVirtualTensor GetContext GetStatus
QueryTensor ReleaseNode ReleaseScalar ReleaseTensor RemoveNode ActivationLayer ConvolutionLayer DeconvolutionLayer
FullyConnectedLayer NormalizationLayer PoolingLayer SoftmaxLayer TensorAddNode TensorMultiplyNode TensorSubtractNode
TensorTransposeNode
"""


def test_the_standard_dialect_calls_nothing_of_a_vendors(tmp_path):
    net, target = Net(), OpenVx()
    for name in CASES.keys() - {"div_by_tensor"}:
        net.add(name, CASES[name])
    code = (bundled(imported(net.model(), target, tmp_path), target, tmp_path) / "annmodule.c").read_text()
    assert set(re.findall(r"\bvx([A-Z]\w+)\(", code)) == set(STANDARD.split())
    assert not re.search("_ext|_VSI|_VIV|LEAKY|VX_PAD", code)


def test_a_compiler_that_is_missing_or_fails_is_named(tmp_path):
    with pytest.raises(UserError, match=r"'absent-gcc' was not found.*target\.compiler"):
        openvx.target("khronos", compiler="absent-gcc").build_key()
    with pytest.raises(UserError, match=r"(?s)could not build.*no-such-option"):
        small_bundle(openvx.target("khronos", compiler="cc -fno-such-option"), tmp_path)


def test_the_program_holds_no_search_path_of_this_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_RUN_PATH", str(tmp_path))
    bundle = small_bundle(openvx.target("khronos"), tmp_path)
    dynamic = shell(bundle, need("readelf"), "--dynamic", "bin/host/anntest").stdout
    assert "libOpenVX" in dynamic and "PATH" not in dynamic
