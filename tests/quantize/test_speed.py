"""Time is weighed against noise by the costs that a target states."""

from dataclasses import replace

import numpy as np
import pytest

from edgeship.errors import UserError
from edgeship.evaluate.settings import Thresholds
from edgeship.graph.analysis.ranges import gate_floor
from edgeship.graph.ir.files import load
from edgeship.quantize.schemes import LayerCosts
from edgeship.quantize.settings import QuantizeSettings
from edgeship.targets.ethos.target import Ethos
from edgeship.targets.onnxruntime.target import OnnxRuntime
from edgeship.targets.tflite.target import TFLite
from support.quantising import PER_CHANNEL, build, quantised

GATES = {"HardSwish": "{y} = HardSwish({x})", "Sigmoid": "{y}_gate = Sigmoid({x})\n{y} = Mul({x}, {y}_gate)"}


def two_gates(folder, gate, spreads=(100, 3)):
    """The channels at each gate differ by that much."""
    first, second = (np.geomspace(1, spread, 8) / spread**0.5 for spread in spreads)
    mixing = np.random.default_rng(0).standard_normal((3, 8, 8)) / 3
    matrices = mixing[0] * first[:, None], mixing[1] / first * second[:, None], mixing[2] / second
    lines = ["a = Conv(x, w0)", GATES[gate].format(x="a", y="b"), "c = Conv(b, w1)", GATES[gate].format(x="c", y="d")]
    weights = {f"w{index}": matrix[..., None, None] for index, matrix in enumerate(matrices)}
    return build(folder, "(float[1,8,8,8] x) => (float y)", "\n".join([*lines, "y = Conv(d, w2)"]), **weights)


@pytest.mark.parametrize("gate", GATES)
def test_the_dearer_a_split_the_fewer_are_made(tmp_path, gate):
    model = two_gates(tmp_path, gate)
    schemes = [replace(PER_CHANNEL, costs=LayerCosts(splits={gate: cost})) for cost in (0, 100, 1e9)]
    assert [len(quantised(tmp_path, model, scheme).record["split_gates"]) for scheme in schemes] == [2, 1, 0]


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize(
    "target", [OnnxRuntime(), TFLite("litert"), Ethos("ethos_u55")], ids=lambda target: target.name
)
def test_a_gate_split_by_a_convolution_is_equal_and_loses_no_more(tmp_path, target, gate):
    model, scheme = two_gates(tmp_path, gate), target.scheme(None)
    by_mul = quantised(tmp_path, model, replace(scheme, convolved_gates=False, folds_hard_sigmoids=False)).sqnr()
    result = quantised(tmp_path, model, scheme)
    assert result.sqnr("equalised") > 80 and result.sqnr() > by_mul - 1
    graph = load(tmp_path / "equalised.onnx").graph
    assert not any(node.op_type == "HardSigmoid" for node in graph)
    assert all(value.const_value is None for node in graph if node.op_type == "Mul" for value in node.inputs)
    floor = gate_floor(graph.node(0).outputs[0])
    assert floor.shape == (8, 1, 1) and floor.min() < 10 * floor.max() < 0


def test_speed_gives_up_only_what_the_gate_can_spare(tmp_path):
    model = two_gates(tmp_path, "Sigmoid", (300, 20))
    usual = quantised(tmp_path, model)
    assert len(usual.record["split_gates"]) == 2
    finest, splits = usual.sqnr(), []
    for limit in (-20, finest - 20, finest):
        result = quantised(tmp_path, model, optimise="speed", thresholds=Thresholds(min_sqnr_db=limit))
        splits.append(len(result.record["split_gates"]))
        assert result.sqnr() >= limit
        assert ("usual build" in result.record["fallbacks"][-1]) == (limit == finest)
    assert splits == [0, 1, 2]


def test_an_unknown_aim_is_refused():
    with pytest.raises(UserError, match="optimise 'size'"):
        QuantizeSettings(optimise="size")
