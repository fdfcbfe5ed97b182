"""Each layer against the real Vela, in both directions, and on TFLite Micro against the QDQ model."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest

from edgeship.graph import runtime
from edgeship.graph.ir.files import load
from edgeship.results.quantization import qdq_file
from edgeship.targets.ethos import backend
from edgeship.targets.ethos.compiler import answer_of, vela_input
from edgeship.targets.ethos.forms import FOR_MICRO, FOR_VELA
from edgeship.targets.ethos.scales import kept_by_node
from edgeship.targets.ethos.target import Ethos
from edgeship.targets.tflite import runner
from edgeship.targets.tflite.backend import write
from support.builds import build_of
from support.ethos_cases import CASES
from support.tflite_layers import layer, steps_between, weights
from support.vela import resident_vela

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("vela")]

U55, U65, U85 = (Ethos(f"ethos_u{number}") for number in (55, 65, 85))
BOTH = ("inputs", "results")
REFUSED_BY_CHOICE = {"Pow"}  # Vela would take a square as a curve
# No exact rewrite helps these, so they are named. Every other case ends up wholly on the NPU.
ON_THE_CPU = {"ethos_u55": {"arg max of 128"}, "ethos_u85": set()}
# In steps of its output. One step of an 8-bit layer before it counts for several, or 256 steps make one of 8 bits.
LOOSER = {"HardSigmoid saturating": 3, "layer norm": 64}


@pytest.fixture(scope="module")
def vela():
    with resident_vela() as run:
        yield run


def is_refused(case, target):
    return any(map(target.profile().refusal, ir.from_proto(case.float_model()).graph))


def verdict(model, target, vela):
    given, options = vela_input(model), target.vela_options()
    answer = answer_of(given, options, vela(given.file, options))
    assert answer.crash is None
    kept = kept_by_node(given, answer.output.multipliers)
    assert [node for node, is_kept in kept.items() if not is_kept and node not in answer.refused] == []
    return answer


def steps_off(model, feed):
    from edgeship.targets.ethos.micro import on_micro

    written = write(model, FOR_MICRO)
    got = runner.around(on_micro(written.file), written.interface)(feed)
    return np.abs(steps_between(runtime.run(runtime.session(model, threads=1), feed), got, written.interface)).max()


@pytest.mark.parametrize("name", CASES)
def test_we_refuse_exactly_what_vela_leaves_to_the_cpu_and_the_rest_is_within_one_step(name, vela):
    case = CASES[name]
    model = case.quantised()
    for target in (U55, U65, U85):
        expected = is_refused(case, target) and name not in REFUSED_BY_CHOICE
        answer = verdict(model, target, vela)
        assert bool(answer.refused) == expected, (target.name, answer.refused)
        assert sum(step.cycles for step in answer.output.steps) == pytest.approx(answer.output.cycles, rel=0.01)
    if not is_refused(case, U85):
        assert steps_off(model, case.feed) <= 1


REFUSED = [(name, target) for target in (U55, U85) for name, case in CASES.items() if is_refused(case, target)]


@pytest.mark.parametrize(("name", "target"), REFUSED, ids=[f"{name} {target.name}" for name, target in REFUSED])
def test_a_refused_layer_is_rewritten_onto_the_npu_or_named(name, target, vela, tmp_path):
    case = CASES[name]
    job = build_of(case.float_model(), [case.feed], target.profile(), target.scheme(None), tmp_path)
    model = load(qdq_file(job.quantized))
    assert bool(verdict(model, target, vela).refused) == (name in ON_THE_CPU[target.name])
    assert steps_off(model, case.feed) <= 2  # a rewrite is several layers


def may_have_16_bits(name):
    narrow = any(op in U55.scheme(None).narrow_ops for op, _, _ in CASES[name].steps)
    # So long a mean is a matrix product, which the U55 has only in 8 bits.
    return not narrow and not is_refused(CASES[name], U55) and name != "mean of 5000"


@pytest.mark.parametrize("name", list(filter(may_have_16_bits, CASES)))
def test_a_layer_with_16_bits_stays_on_the_npu_and_matches(name, vela):
    case = CASES[name]
    allowed = next((steps for start, steps in LOOSER.items() if name.startswith(start)), 4)
    for wide, target in ((BOTH, U85), (BOTH[:1], U55), (BOTH[1:], U55)):
        model = case.quantised(wide)
        assert not verdict(model, target, vela).refused
        assert steps_off(model, case.feed) <= allowed, wide


@pytest.mark.parametrize(("wide", "spreads"), [((), (1, 0.3, 0.1, 0.03)), (BOTH[:1], (1, 0.1, 0.03, 0.01))])
@pytest.mark.parametrize("width", [16, 768])
def test_layer_norm_holds_for_rows_of_very_different_spread(wide, spreads, width, vela, tmp_path):
    """LiteRT's int16 RSQRT is a table, as the NPU's is, and TFLite Micro's is not."""
    case = layer("LayerNormalization", (1, len(spreads) + 2, width), weights(width), weights(width), axis=2)
    rows = case.feed["x"][0]
    rows *= np.array([*spreads, 0, 0], np.float32)[:, None]
    rows[-1, 0] = 4  # one outlier, and before it a row with no spread at all
    model = case.quantised(wide)
    assert steps_off(model, case.feed) <= 1
    written = write(model, FOR_VELA)
    (tmp_path / "model.tflite").write_bytes(written.file)
    got = runner.around(runner.on_litert(tmp_path / "model.tflite", "BUILTIN_REF"), written.interface)(case.feed)
    assert np.abs(steps_between(case.expected(wide), got, written.interface)).max() <= 1


def test_what_vela_refuses_against_our_rules_is_rewritten_again(vela, tmp_path, monkeypatch):
    lax = replace(U55.profile(), constraints=())
    monkeypatch.setattr(backend.constraints, "profile", lambda name: lax)
    monkeypatch.setattr(backend, "run_vela", vela)
    case = CASES["nearest by 3"]
    built = backend.build(build_of(case.float_model(), [case.feed], lax, U55.scheme(None), tmp_path), U55)
    assert built.offload["refused"] == [] and "'Resize0' by resize_" in built.findings[0]
