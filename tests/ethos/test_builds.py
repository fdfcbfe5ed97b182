"""Whole builds with the real Vela: what ships, the SRAM budget, and what is said of each layer."""

import json
from dataclasses import replace

import numpy as np
import pytest

from edgeship.errors import UserError
from edgeship.targets.ethos import backend
from edgeship.targets.ethos.target import Ethos
from edgeship.targets.ethos.vela import VelaRun, run_vela
from edgeship.targets.tflite.validator import read_model, written_operators
from support.builds import build_of
from support.ethos_cases import CASES
from support.project import Project
from support.system import need, shell
from support.tflite_cases import conv, then
from support.tflite_layers import layer, weights
from support.vela import need_ethos, resident_vela

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("vela")]

U55 = Ethos("ethos_u55")
SAME = {"kernel_shape": [3, 3], "pads": [1] * 4}
# Its 256 KiB between the first two layers can be cascaded away; the 16 KiB at either end cannot.
BULGING = then(then(conv((1, 4, 64, 64), 64, [3, 3], pads=[1] * 4), "Relu"), "Conv", weights(4, 64, 3, 3), **SAME)


@pytest.fixture(scope="module")
def vela():
    with resident_vela() as run:
        yield run


@pytest.fixture
def build(vela, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(backend, "run_vela", vela)

    def run(case, target=U55, rename=None):
        model = case.float_model()
        if rename:
            model.graph.node[-1].name = rename
        job = build_of(model, [case.feed], target.profile(), target.scheme(None), tmp_path_factory.mktemp("build"))
        return backend.build(job, target), job

    return run


def test_a_budget_is_met_until_it_fails_with_the_layer_at_the_peak(build):
    free, _ = build(BULGING)
    tight, _ = build(BULGING, replace(U55, sram_kb=100))
    assert tight.estimate["sram_kb"] <= 100 < 256 < free.estimate["sram_kb"]
    with pytest.raises(
        UserError, match=r"peak is at layer '(Conv0|Relu1|Conv2)'.*Raise target.sram_kb to (\d+)"
    ) as error:
        build(BULGING, replace(U55, sram_kb=10))
    least = int(error.value.remedy.split()[3].rstrip(","))
    assert build(BULGING, replace(U55, sram_kb=least))[0].estimate["sram_kb"] <= least


def test_weights_count_against_the_budget_where_they_lie_in_sram(build):
    heavy = conv((1, 128, 2, 2), 128, [3, 3], pads=[1] * 4)
    only = replace(U55, memory_mode="sram_only")
    assert build(heavy, only)[0].estimate["sram_kb"] > 100
    with pytest.raises(UserError, match="Weights and commands take"):
        build(heavy, replace(only, sram_kb=50))


def test_the_layers_cycles_add_up_and_follow_the_chip(build):
    small, _ = build(BULGING, replace(U55, macs=32), rename='a,"b"]]>\n<c>')
    large, _ = build(BULGING)
    assert small.estimate["cycles"] > 2 * large.estimate["cycles"]
    assert small.estimate["latency_ms"] == pytest.approx(small.estimate["cycles"] / 500e3, abs=1e-3)
    cycles = {layer["node"]: layer.get("cycles", 0) for layer in small.layers}
    assert sum(cycles.values()) == small.estimate["cycles"]
    assert cycles["Conv0"] > 0 and cycles['a,"b"]]>\n<c>'] > 0 and cycles["Relu1"] == 0


def test_scales_that_the_npu_does_not_get_are_named(build, vela, monkeypatch):
    built, _ = build(BULGING)
    assert "The compiler kept our scales for all 2 layers with weights." in built.findings

    def with_another_scale(file, options, time_limit):
        *_, last = written_operators(read_model(file))
        ours = last.inputs[1].quantization.scale[:1]
        return vela(file.replace(ours.tobytes(), (ours * np.float32(128 / 127)).tobytes()), options)

    monkeypatch.setattr(backend, "run_vela", with_another_scale)
    assert "for 1 of 2 layers with weights. It merged or changed those of Conv2." in build(BULGING)[0].findings[-1]


def test_a_layer_on_the_cpu_is_named_and_no_time_is_claimed(build):
    built, job = build(CASES["arg max of 128"])
    (refused,) = built.offload["refused"]
    assert (refused["node"], refused["found"]) == ("ArgMax1", "an axis of 128")  # the import foresaw it
    assert all(word in (job.notes / "vela.log").read_text() for word in ("ARG_MAX", "depth"))
    assert [layer["runs_on"] for layer in built.layers] == ["accelerator", "cpu"]
    assert "'ArgMax1'" in built.findings[-1] and list(built.estimate) == ["sram_kb"]


def test_a_layer_that_no_file_can_hold_is_named(build):
    with pytest.raises(UserError, match="Floor 'Floor1' can run neither on the NPU nor on the CPU"):
        build(then(CASES["conv same"], "Floor"))


def test_a_crash_is_traced_to_its_layer(build, vela, monkeypatch):
    def crashing(file, options, time_limit):
        names = [operator.name for operator in written_operators(read_model(file))]
        return VelaRun(None, "its log", "ended by signal 6") if "SOFTMAX" in names else vela(file, options)

    monkeypatch.setattr(backend, "run_vela", crashing)
    with pytest.raises(UserError, match=r"Softmax 'Softmax1'.*signal 6"):
        build(then(then(layer("Tanh", (1, 10)), "Softmax", axis=1), "Neg"), replace(U55, rewrites=False))


def test_a_boards_own_system_sets_the_clock_and_a_wrong_one_is_refused(build, tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "run_vela", run_vela)
    own = tmp_path / "my board.ini"
    own.write_text("[System_Config.Mine]\ninherit=System_Config.Ethos_U55_High_End_Embedded\ncore_clock=100e6\n")
    built, _ = build(CASES["conv same"], replace(U55, vela_config=str(own), system_config="Mine"))
    assert built.estimate["latency_ms"] == pytest.approx(built.estimate["cycles"] / 100e3, abs=1e-3)
    with pytest.raises(UserError, match=r"does not take this system.*Theirs"):
        build(CASES["conv same"], replace(U55, system_config="Theirs"))
    with pytest.raises(UserError, match="time limit"):
        build(CASES["conv same"], replace(U55, time_limit=0.01))


FIRMWARE = """
#include <stdio.h>
#include "eye.h"
int main() {
    eye_input_0_t input[EYE_INPUT_0_COUNT];
    int shape[EYE_OUTPUT_0_RANK] = EYE_OUTPUT_0_SHAPE;
    FILE *copy = fopen("copy.tflite", "wb");
    fwrite(eye_data, 1, sizeof eye_data, copy);
    printf("[%d, %zu, %d, %.17g, %d, %u, %u]", (int)((uintptr_t)eye_data % 16), sizeof input, shape[3],
           EYE_INPUT_0_SCALE, EYE_INPUT_0_ZERO_POINT, EYE_ARENA_BYTES, EYE_CACHE_BYTES);
    return fclose(copy);
}
"""


@pytest.mark.parametrize("name", ["ethos_u55", "ethos_u85"])
def test_the_c_array_is_the_compiled_file_and_the_header_describes_it(build, name, tmp_path):
    built, job = build(BULGING, Ethos(name, symbol="eye"))
    micro, strict = job.bundle / "micro", ["-Wall", "-Wextra", "-Werror", "-pedantic"]
    (tmp_path / "main.cc").write_text(FIRMWARE)
    shell(tmp_path, need("gcc"), "-std=c99", *strict, "-c", micro / "eye.c")
    shell(tmp_path, need("g++"), *strict, "-I", micro, "main.cc", "eye.o", "-o", "main")
    misaligned, size, channels, scale, zero_point, arena, cache = json.loads(shell(tmp_path, "./main").stdout)
    assert (tmp_path / "copy.tflite").read_bytes() == (job.bundle / "model_vela.tflite").read_bytes()
    port = built.runtime["inputs"]["x"]
    assert (misaligned, size, channels, scale, zero_point) == (0, 4 * 64 * 64, 4, port["scale"], port["zero_point"])
    in_sram, elsewhere = (arena, cache) if name == "ethos_u55" else (cache, arena)
    assert in_sram / 1024 == pytest.approx(built.estimate["sram_kb"], abs=0.1)
    assert elsewhere == 0 if name == "ethos_u55" else elsewhere >= size


def test_the_same_model_gives_the_same_bundle(build):
    first, second = (build(BULGING)[1].bundle / "model_vela.tflite" for _ in range(2))
    assert first.read_bytes() == second.read_bytes()


def test_a_run_says_what_is_estimated_and_what_was_measured(tmp_path):
    need_ethos()
    project = Project(tmp_path / "project")
    output = project.run(
        "target=ethos_u65",
        "quantize=fast",
        "evaluate.min_sqnr_db=36",
        "task=regression",
        "quantize.mixed_budget=1",
        "evaluate.gate=false",
    )
    summary = project.summary()
    assert summary["status"] == "compiled" and summary["evaluation"]["ran_on"] == "TFLite Micro, before Vela"
    assert summary["sixteen_bit"] and summary["evaluation"]["metrics"]["sqnr_db"] > 36
    assert set(summary["estimate"]) == {"cycles", "latency_ms", "sram_kb"} and "not measured on a board" in output
    assert summary["size_bytes"] == (project / "out/bundle/model_vela.tflite").stat().st_size
    assert "Cycles, estimated" in (project / "out/report.html").read_text()
    assert np.load(project / "out/bundle/reference/output_0.npy").std() > 0


def test_a_run_whose_compilation_fails_claims_no_offload(tmp_path):
    need_ethos()
    project = Project(tmp_path / "project")
    output = project.run(
        "target=ethos_u55",
        "quantize=minmax",
        "frames.count=2",
        "target.memory_mode=sram_only",
        "target.sram_kb=1",
        ok=False,
    )
    assert "Raise target.sram_kb" in output and "Offload" not in output
    assert project.summary()["offload"] is None and "Raise target.sram_kb" in (project / "out/report.html").read_text()
