"""What can be known of the generated code without an OpenVX runtime."""

import math
import platform
import re
import struct
import zlib

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeship.errors import UserError
from edgeship.frontends.importer import import_file
from edgeship.graph.partition.constraints import Profile
from edgeship.targets.openvx import runner
from edgeship.targets.openvx.listing import plain
from edgeship.targets.openvx.reshaping import reshape_steps
from edgeship.targets.openvx.target import OpenVx
from support.openvx_cases import CASES, Net, X, conv, one, pool
from support.openvx_run import bundled, imported
from support.project import Project


def generate(case, folder, **keys):
    target = OpenVx(name="openvx", **keys)
    return bundled(imported(Net().add("case", case).model(), target, folder), target, folder)


def refusals(case, vendor, folder):
    onnx.save(Net().add("case", case).model(), folder / "source.onnx")
    profile = OpenVx(vendor=vendor).profile()
    model = import_file(folder / "source.onnx", Profile("anything"))
    return [refusal.found for node in model.graph if (refusal := profile.refusal(node))]


@pytest.mark.parametrize(
    ("case", "amd", "khronos"),
    [
        (
            CASES["stride_4_to_2"],
            "stride 2 from 4 to 2 would be taken for 3",
            "stride 2 from 4 to 2 would be taken for 3",
        ),
        (CASES["stride_6_to_3"], "stride 2 from 6 to 3 would be taken for 3", None),
        (conv((1, 2, 8, 8), (3, 2, 3, 3), pads=[1] * 4, strides=[2, 2]), None, None),
        (pool("Max", (1, 2, 5, 5), [2, 2], 2), *["stride 2 from 5 to 2 would be taken for 3"] * 2),
        (CASES["stride_3_for_1x1"], None, "stride 3 from 4 to 2 would be taken for 2"),
    ],
)
def test_a_stride_that_a_runtime_would_guess_wrongly_is_refused(case, amd, khronos, tmp_path):
    assert refusals(case, "amd", tmp_path) == ([amd] if amd else [])
    assert refusals(case, "khronos", tmp_path) == ([khronos] if khronos else [])


@pytest.mark.parametrize(("width", "found"), [(8, []), (7, ["width 7"])])
def test_amds_exp_never_gets_a_row_that_it_would_overrun(width, found, tmp_path):
    assert refusals(lambda net: net.op("Exp", net.x(1, 3, 5, width)), "amd", tmp_path) == found


@pytest.mark.parametrize(("vendor", "axes"), [("khronos", 2), ("verisilicon", 4), ("amd", 4)])
def test_only_the_standards_fully_connected_layer_has_weights_of_two_axes(vendor, axes, tmp_path):
    generate(CASES["classifier"], tmp_path, vendor=vendor)
    (source,) = tmp_path.rglob("annmodule.c*")
    assert re.search(r"dims\[(\d)\].*\n.*\n.*vxFullyConnectedLayer", source.read_text())[1] == str(axes)


def test_an_sdk_without_amds_layers_may_be_version_4(tmp_path):
    with pytest.raises(UserError, match="version 4 has dropped"):
        generate(CASES["conv"], tmp_path, vendor="amd", sdk=str(tmp_path))


def test_a_quantised_model_is_told_that_there_is_no_int8():
    model = ir.from_onnx_text("""<ir_version: 10, opset_import: ["": 21]> g (float[2] x) => (float[2] y) <float s = {1}>
        { r = Relu(x) q = QuantizeLinear(r, s) y = DequantizeLinear(q, s) }""")
    assert "no int8" in OpenVx().profile().refusal(model.graph[0]).remedy


def test_weights_are_in_amds_format_and_the_code_knows_their_checksum(tmp_path):
    kernel, bias = np.arange(8, dtype="<f4").reshape(2, 4, 1, 1), np.array([0.5, -1], "<f4")
    bundle = generate(one("Conv", X, kernel, bias), tmp_path, vendor="amd")
    record = bytes.fromhex("e1d10df0")
    expected = bytes.fromhex("e0d10df0") + record + struct.pack("<I", 32) + kernel.tobytes()
    expected += record + struct.pack("<I", 8) + bias.tobytes() + bytes.fromhex("e2d10df0")
    assert (bundle / "weights.bin").read_bytes() == expected
    assert f"WEIGHTS_CRC32 0x{zlib.crc32(expected):08x}u" in (bundle / "annmodule.cpp").read_text()


def test_weights_beyond_float16_are_refused(tmp_path):
    with pytest.raises(UserError, match="too large for float16"):
        generate(one("Conv", X, np.full((2, 4, 1, 1), 1e5, np.float32)), tmp_path, precision="float16")


@given(st.text())
def test_a_name_cannot_end_a_string_a_comment_or_a_query_field(name):
    assert not re.search(r'[^!-~]|["\\?*,;]', plain(name))


@given(st.lists(st.tuples(st.sampled_from([2, 3, 5]), st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=6))
def test_the_steps_of_a_reshape_keep_the_order_of_the_elements(factors):
    source, target = (
        tuple(math.prod(item[0] for item in factors if item[side] == axis) for axis in range(4)) for side in (1, 2)
    )
    original = values = np.arange(math.prod(source)).reshape(source)
    for step in reshape_steps(source, target):
        if not step.copies:
            values = values.swapaxes(step.outer, step.inner)
        elif step.dims[step.outer] == 1:
            values = np.concatenate(np.split(values, step.copies, step.outer), step.inner)
        else:
            values = np.concatenate(np.split(values, step.copies, step.inner), step.outer)
        assert values.shape == step.dims
    assert np.array_equal(values, original.reshape(target))


def test_a_board_of_another_architecture_is_told_how_to_get_a_program():
    programs = {"host": {"path": "bin/host/anntest", "machine": "m68k", "libraries": []}}
    (problem,) = runner.problems({"runtime": {"programs": programs}})
    assert f"no program for {platform.machine()}" in problem and "target.board_compiler" in problem
    programs["board"] = {"path": "bin/board/anntest", "machine": platform.machine(), "libraries": ["libabsent.so"]}
    (problem,) = runner.problems({"runtime": {"programs": programs}})
    assert "libabsent.so cannot be loaded" in problem


def test_without_an_sdk_the_sources_are_prepared(tmp_path):
    project = Project(tmp_path / "project")
    assert "target.sdk" in project.run("target=mivisionx")
    assert project.summary()["status"] == "prepared"
    assert project.summary()["evaluation"] is None
    files = {path.name for path in (project / "out/bundle").iterdir()}
    assert {"annmodule.h", "annmodule.cpp", "annpython.cpp", "anntest.cpp", "CMakeLists.txt", "weights.bin"} <= files
    assert "bin" not in files


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("quantize.scheme=per_channel", "computes in float and has no int8"),
        ("quantize=minmax", "computes in float and has no int8"),
        ("target.precision=int8", "Set target.precision to float32 or float16"),
        ("target.vendor=acme", "Set target.vendor to"),
        ("target.sdk=frames", "it has no include/VX/vx.h"),
        ("target.board_compiler=cc", "Set target.board_sdk too"),
    ],
)
def test_a_wrong_setting_is_named(override, message, tmp_path):
    project = Project(tmp_path / "project")
    assert message in " ".join(project.run("target=openvx", override, ok=False).split())
    assert not (project / "out/bundle").exists()
