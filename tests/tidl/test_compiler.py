"""Driving TI's compiler, against a stand-in that can succeed, lie, crash, hang and write too little."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from edgeship.errors import UserError
from edgeship.targets.tidl.portable import artifacts
from edgeship.targets.tidl.target import Tidl
from support import graphs, ti_tools
from support.project import contents, wait_for


def set_up(folder, act=None, source=None, **settings):
    target = Tidl("am68a", **ti_tools.stand_in(folder, **act or {}) | settings)
    return target, ti_tools.job(folder, source or ti_tools.chain(folder), target)


def failure(target, work):
    with pytest.raises(UserError) as raised:
        ti_tools.sealed(target, work)
    return str(raised.value)


def test_a_good_compilation_is_a_package_that_the_emulator_runs(tmp_path):
    target, work = set_up(tmp_path, {"six_axes": True})
    built = ti_tools.sealed(target, work)
    assert built.remaining is None and built.runtime["subgraphs"] == 1 and len(built.findings) == 2
    shipped = contents(work.bundle)
    assert {name.split("/")[0] for name in shipped} == {
        "param.yaml", "dataset.yaml", "model", "artifacts", "reference", "runner.py", "manifest.json"
    }  # fmt: skip
    log = (work.notes / "tidl.log").read_bytes()
    assert b"Compiled Successfully" in log and not any(b"edgeship-tool" in data for data in (log, *shipped.values()))
    for frame, answer in zip(work.calibration, target.run(work.bundle, work.calibration), strict=True):
        np.testing.assert_allclose(answer["c2"], graphs.infer(work.quantized / "quantized.onnx", frame)[0], rtol=1e-6)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (
            {"says": "Couldn't open inData file: x , Skipping Range Collection for Quantization"},
            "Nothing was calibrated",
        ),
        ({"files": 0}, "0 *_tidl_net.bin files for 1 subgraphs"),
        ({"files": 1}, "0 *_tidl_io_1.bin"),
        ({"empty": True}, "0 *_tidl_net.bin"),
        ({"refuses": ["Conv"]}, "no node is on the accelerator"),
        ({"version": "10_01_04_00"}, "tools are 10_01_04_00, and the model was prepared for 11_02"),
        ({"version": "11_02_07_00"}, "target.tools_version=11_02_07_00"),
        ({"no_provider": True}, "ran on the CPU"),
        ({"frames": {"2": "raise"}}, "TIDL gave up"),
        ({"emulator_says": "Verifying TIDL graph ... Failed"}, "did not load"),
        ({"falls_back": True}, "ran on the CPU"),
    ],
)
def test_neither_the_banner_nor_the_exit_code_makes_a_success(tmp_path, act, message):
    target, work = set_up(tmp_path, act)
    assert message in failure(target, work)
    assert "TIDL Tools Version" in (work.notes / "tidl.log").read_text()


def test_a_crash_on_the_way_out_does_not_undo_a_proven_result(tmp_path):
    assert ti_tools.sealed(*set_up(tmp_path, {"exit": "crash"})).remaining is None


def test_a_crash_is_traced_to_its_node_and_the_deny_list_compiles(tmp_path_factory):
    act = {"nodes": {"n_c1": "crash"}}
    target, work = set_up(tmp_path_factory.mktemp("crash"), act)
    message = failure(target, work)
    assert "Segmentation fault" in message and 'target.deny=["n_c1"]' in message
    assert "signal 11" in (work.notes / "tidl.log").read_text()
    built = set_up(tmp_path_factory.mktemp("denied"), act, deny=["n_c1"])
    assert built[0].build(built[1]).runtime["subgraphs"] == 2


@pytest.mark.slow
def test_a_hang_is_stopped_with_its_helpers_and_traced(tmp_path):
    target, work = set_up(tmp_path, {"nodes": {"n_c0": "hang"}}, ti_tools.chain(tmp_path, 2), time_limit=6)
    message = failure(target, work)
    assert "time limit of 6 s" in message and 'target.deny=["n_c0"]' in message
    helper = Path("/proc", re.search(r"helper process (\d+)", (work.notes / "tidl.log").read_text())[1], "cwd")
    wait_for(lambda: not helper.exists(), 10)


def test_a_crash_that_no_node_causes_blames_none(tmp_path):
    assert "No short deny list" in failure(*set_up(tmp_path, {"frames": {"1": "crash"}}))


def test_a_partition_unlike_ours_is_reported(tmp_path):
    target, work = set_up(tmp_path, {"refuses": ["Clip"]}, handover="float")
    built = target.build(work)
    assert (built.offload["nodes"], built.offload["offloaded"], built.offload["subgraphs"]) == (5, 3, 3)
    assert [layer["node"] for layer in built.layers if layer["runs_on"] == "cpu"] == ["n_r1", "n_r2"]
    assert len(built.layers) == 5
    findings = " ".join(built.findings)
    assert "3 subgraphs where edgeship expected 1" in findings and re.search(r"on Arm 2 node.*n_r1, n_r2", findings)


@pytest.mark.parametrize("handover", ["qdq", "float"])
def test_positions_are_the_runtimes_and_not_the_files(tmp_path, handover):
    """The runtime lists the later branch first, and copies the DequantizeLinear that both read."""
    body = "a = Conv(x, w) first = Sigmoid(a) b = Conv(x, v) second = Tanh(b) y = Add(first, second)"
    signature = "(float[1,4,6,8] x) => (float[1,4,6,8] y)"
    source = graphs.write(tmp_path, signature, body, w=(4, 4, 1, 1), v=(4, 4, 1, 1))
    target, work = set_up(tmp_path, {"refuses": ["Sigmoid"]}, source, handover=handover)
    assert [entry["node"] for entry in target.build(work).offload["refused"]] == ["n_first"]


def test_back_ported_tools_compile_for_the_older_sdk(tmp_path):
    built = ti_tools.sealed(*set_up(tmp_path, {"version": "11_02_07_00"}, release="11_01", tools_version="11_02_07_00"))
    assert (built.runtime["release"], built.runtime["firmware"]) == ("11_01", "11_02_07_00")
    assert "update to firmware 11_02_07_00" in built.findings[1]


@pytest.mark.parametrize(("version", "told"), [("11_00_06_00", False), ("11_00_08_00", True)])
def test_patched_tools_that_were_not_stated_are_named_with_their_firmware(tmp_path, version, told):
    built = ti_tools.sealed(*set_up(tmp_path, {"version": version}, release="11_00"))
    assert any(f"compile for firmware {version}" in finding for finding in built.findings) == told


def test_j742s2_is_compiled_by_the_tools_of_am69a(tmp_path):
    target = Tidl("j742s2", **ti_tools.stand_in(tmp_path, "AM69A", runtime="1.23.0"))
    assert ti_tools.sealed(target, ti_tools.job(tmp_path, ti_tools.chain(tmp_path), target)).runtime["soc"] == "j742s2"


@pytest.mark.slow
@pytest.mark.parametrize(("release", "expected"), [("10_01", 2), ("11_02", 1)])
def test_the_limit_on_a_subgraph_counts_the_nodes_of_the_file(tmp_path, release, expected):
    layers = " ".join(f"r{n + 1} = Conv(r{n}, w{n})" for n in range(440))
    weights = {f"w{n}": np.eye(2).reshape(2, 2, 1, 1)[::-1] for n in range(440)}
    source = graphs.write(tmp_path, "(float[1,2,2,2] r0) => (float[1,2,2,2] r440)", layers, **weights)
    act = {"version": f"{release}_04_00"}
    target, work = set_up(tmp_path, act, source, release=release, handover="float")
    built = target.build(work)
    assert built.runtime["subgraphs"] == expected and "where edgeship expected" not in " ".join(built.findings)


@pytest.mark.parametrize("text", ["", "1", "1 3 0 1", "2 1 0", "1 0", "1 -1 4", "x", "999999999999 1 0"])
def test_a_node_list_that_is_cut_short_is_no_result(tmp_path, text):
    (tmp_path / "allowedNode.txt").write_text(text)
    assert artifacts.subgraphs(tmp_path) is None


def test_names_that_would_break_tis_lists_are_plain_inside_and_kept_outside(tmp_path):
    model = onnx.load(source := ti_tools.chain(tmp_path))
    odd = {"r0": "in put,é", "c2": "out=$(x)", "r1": "a,b", "r2": "a b"}
    for node in model.graph.node:
        node.name += ", odd"
        for names in (node.input, node.output):
            names[:] = [odd.get(name, name) for name in names]
    model.graph.input[0].name, model.graph.output[0].name = odd["r0"], odd["c2"]
    onnx.save(model, source)
    target = Tidl("am68a", deny=["n_c1, odd"], **ti_tools.stand_in(tmp_path))
    work = ti_tools.job(tmp_path, source, target, **ti_tools.sixteen_bit(["n_c0, odd", "n_c2, odd"]))
    assert ti_tools.sealed(target, work).runtime["subgraphs"] == 2
    assert np.load(work.bundle / "reference/output_0.npy").shape == (2, 1, 3, 8, 12)


def test_a_prefix_is_told_the_one_folder_to_mount_and_needs_pass_on_nothing(tmp_path):
    container = ti_tools.script(tmp_path / "container", 'test -f "$1/worker.py" && shift && cd / && exec env -i "$@"')
    assert ti_tools.sealed(*set_up(tmp_path, prefix=[container, "{work}"])).remaining is None


def test_rewrites_are_in_the_key_as_the_back_end_rewrites_too():
    assert Tidl("am68a").build_key() != Tidl("am68a", rewrites=False).build_key()


def test_the_tools_content_is_in_the_key_and_their_place_is_not(tmp_path):
    here, there = (Tidl("am68a", **ti_tools.stand_in(tmp_path / name)) for name in ("here", "there"))
    key = here.build_key()
    assert key == there.build_key() != Tidl("am68a").build_key()
    Path(there.tools, "ti_cnnperfsim.out").write_text("another build")
    assert key != there.build_key()


@pytest.mark.parametrize(
    ("act", "settings", "message"),
    [
        ({}, {"python": sys.executable}, "is not TI's"),
        ({}, {"python": "no-such-python"}, "cannot load TI's ONNX Runtime"),
        ({}, {"prefix": ["no-such-container"]}, "Cannot run 'no-such-container'"),
        ({}, {"tools": os.devnull}, "lacks tidl_model_import_onnx.so"),
        ({"soc": "AM62A"}, {}, "holds the tools for am62a"),
        ({"runtime": "1.14.0"}, {}, "release 11_02 comes with 1.15 or 1.23"),
    ],
)
def test_a_wrong_set_up_is_named_before_compiling(tmp_path, act, settings, message):
    assert message in failure(*set_up(tmp_path, act, **settings))


@pytest.mark.parametrize(("handover", "told"), [("qdq", True), ("float", False)])
def test_a_layer_without_a_range_is_reported_for_a_qdq_model(tmp_path, handover, told):
    line = "Range not supplied for layer - TIDL_PoolingLayer - pool/out, running calibration"
    target, work = set_up(tmp_path, {"says": line}, handover=handover)
    assert any("no range" in finding and "pool/out" in finding for finding in target.build(work).findings) == told
