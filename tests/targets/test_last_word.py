"""What happens once a compiler has seen the model. The compilers here are rules; the real ones have slow tests."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from edgeship.evaluate.settings import Thresholds
from edgeship.graph.ir.operators import QDQ
from edgeship.graph.ir.qdq import activation_params
from edgeship.graph.partition.constraints import Profile
from edgeship.graph.runtime import run, session
from edgeship.quantize.schemes import SCHEMES
from edgeship.quantize.settings import QuantizeSettings
from edgeship.targets.last_word.answer import CompilerAnswer
from edgeship.targets.last_word.crashes import up_to
from edgeship.targets.last_word.names import PlainNames
from edgeship.targets.last_word.scales import among, scales_finding
from edgeship.targets.last_word.settling import settle
from support.builds import build_of
from support.tflite_cases import IMAGE, conv, then

CASE = then(then(then(then(conv(IMAGE, 8, [3, 3]), "Relu"), "Mish"), "MaxPool", kernel_shape=[2, 2]), "Sin")
STRICT, LENIENT = Profile("npu"), Profile("npu", cpu_fallback=True)


@pytest.fixture
def job(tmp_path):
    return build_of(CASE.float_model(), [CASE.feed], STRICT, SCHEMES["per_channel"], tmp_path)


def refusing(*ops):
    return lambda model: CompilerAnswer({node.name: "no kernel" for node in model.graph if node.op_type in ops})


def crashing_at(op):
    return lambda model: CompilerAnswer(crash="signal 11" if any(node.op_type == op for node in model.graph) else None)


def operators(model):
    return [node.op_type for node in model.graph if node.op_type not in QDQ]


@pytest.mark.parametrize("compiler", [refusing("Mish"), crashing_at("Mish"), refusing("Mish", "Softplus")])
def test_a_layer_that_the_compiler_does_not_take_is_rewritten_and_keeps_its_name(job, compiler):
    settled = settle(job, STRICT, compiler)
    assert settled.failure is None and settled.answer == CompilerAnswer()
    assert "'Mish2' by mish_spelt_out" in settled.findings[0]
    assert {settled.owners[node.name] for node in settled.model.graph if node.op_type == "Tanh"} == {"Mish2"}
    assert settled.offload["offloaded"] == len(settled.layers) == 5


@pytest.mark.parametrize("compiler", [refusing("Sin"), crashing_at("Sin"), crashing_at("Conv")])
def test_one_without_a_rewrite_is_named(job, compiler):
    settled = settle(job, STRICT, compiler)
    (refused,) = settled.offload["refused"]
    assert compiler(up_to(settled.model, refused["node"])) != CompilerAnswer()
    assert f"{refused['op']} '{refused['node']}'" in str(settled.failure)
    assert refused["node"] in ("Sin4", "Conv0")


def test_with_a_cpu_to_fall_back_on_it_is_only_placed_there(job):
    settled = settle(job, LENIENT, refusing("Sin", "Mish"))
    assert settled.failure is None
    assert [layer["node"] for layer in settled.layers if layer["runs_on"] == "cpu"] == ["Sin4"]


def test_a_rewrite_that_does_not_help_is_dropped(job):
    settled = settle(job, LENIENT, refusing("Mish", "Tanh", "Sigmoid", "Mul"))
    assert "Mish" in operators(settled.model) and not settled.findings


@pytest.mark.parametrize(("mixed", "least_db", "has_16_bits"), [(True, 1, False), (True, 45, True), (False, 45, False)])
def test_quantising_again_follows_the_users_gate_and_settings(tmp_path, mixed, least_db, has_16_bits):
    case, scheme = then(conv(IMAGE, 8, [3, 3]), "Mish"), replace(SCHEMES["per_channel"], has_16_bits=True)
    job = build_of(case.float_model(), [case.feed] * 8, STRICT, scheme, tmp_path)
    settings = QuantizeSettings("fast", mixed=mixed, mixed_budget=1)
    job = replace(job, quantize_again=settings, thresholds=Thresholds(min_sqnr_db=least_db))
    widths = {
        params.bits for params in map(activation_params, settle(job, STRICT, refusing("Mish")).model.graph) if params
    }
    assert (16 in widths) == has_16_bits


def test_the_start_of_a_model_is_a_model(job):
    start = up_to(settle(job, STRICT, refusing()).model, "Conv0")
    assert operators(start) == ["Conv", "Relu"]
    (result,) = run(session(start), CASE.feed).values()
    assert result.shape == (1, 8, 7, 10) and result.dtype == np.float32


def test_plain_names_lead_back_and_leave_the_source_alone(job):
    model = settle(job, STRICT, refusing()).model
    plain = PlainNames(model)
    assert [plain.original(f"Conv:{node.name}_token_3") for node in plain.model.graph] == [
        node.name for node in model.graph
    ]
    assert "Conv0" in plain.originals and plain.original("series5_Conv") is None


def test_a_changed_scale_is_traced_to_its_layer(job):
    graph, layers = settle(job, STRICT, refusing()).model.graph, ["Conv0", "Relu1", "Mish2", "MaxPool3", "Sin4"]
    stored = onnx.load(job.quantized / "quantized.onnx").graph.initializer
    scales = {item.name: onnx.numpy_helper.to_array(item).ravel() for item in stored if "/scale" in item.name}
    assert "for all 6 " in scales_finding(graph, among(np.concatenate([*scales.values()])), layers)
    scales["Conv0/weight/scale"] = scales["Conv0/weight/scale"] * 128 / 127
    assert scales_finding(graph, among(np.concatenate([*scales.values()])), layers).endswith("those of Conv0.")
