"""Equalising leaves the float model's answers alone, and saves what plain ranges lose."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from edgeship.graph.ir.files import load
from edgeship.quantize.calibration.sensitivity import measure
from edgeship.quantize.calibration.statistics import observe
from edgeship.quantize.schemes import SCHEMES
from edgeship.quantize.workers import Workers
from edgeship.targets.tflite.target import TFLite
from edgeship.targets.tidl.constraints import profile
from support.quantising import answers, build, noise, quantised
from support.quantising_cases import CASES, UNEVEN, case

UNEVEN_CASES = [name for name, (_, body, _) in CASES.items() if body.startswith("a = Conv(x, w1")]
STEPS = [
    "{b} = Relu({a})",
    "{b} = HardSwish({a})",
    "{b}_g = Sigmoid({a})\n{b} = Mul({b}_g, {a})",
    "{b} = Conv({a}, mix)",
    "{b} = Add({a}, {earlier})",
    "{b} = Mul({a}, {earlier})",
    "{b} = Sub(offset, {a})",
    "{b} = Mul({a}, offset)",
    "{b} = Transpose<perm=[0,2,1,3]>({a})",
    "{b} = Softmax<axis=1>({a})",
    "{b} = LayerNormalization({a}, gain)",
    "{b} = MatMul({a}, square)",
    "{b}_m = ReduceMean({a}, channel)\n{b} = Add({a}, {b}_m)",
    "{b}_c = Concat<axis=1>({a}, {earlier})\n{b} = Slice({b}_c, three, eleven, channel)",
    "{b}_p = Pad({a}, shift)\n{b} = Relu({b}_p)",
    "{b}_p = Pad({a}, wider)\n{b} = Slice({b}_p, three, eleven, channel)",
]


@pytest.mark.parametrize("name", UNEVEN_CASES)
def test_uneven_channels_survive_where_plain_ranges_lose_them(tmp_path, name):
    model, scheme = case(tmp_path, name), SCHEMES["per_tensor"]
    plain = quantised(tmp_path, model, scheme, method="minmax").sqnr()
    assert quantised(tmp_path, model, scheme, method="fast").sqnr() > plain + 10


def test_channels_are_equalised_through_a_pad_that_adds_channels(tmp_path):
    body = "a = Conv(x, up)\np = Pad(a, wider)\nb = Conv(x, branch)\ns = Add(p, b)\ny = Conv(s, down)"
    sizes = np.array([1, 1, 1, 300.0, 1, 1]).reshape(-1, 1, 1, 1)
    up, down = np.eye(4)[..., None, None] * sizes[2:], np.eye(6)[..., None, None] / sizes
    constants = {"up": up, "wider": [0, 2, 0, 0, 0, 0, 0, 0], "branch": (6, 4, 1, 1), "down": down}
    model = build(tmp_path, "(float[1,4,8,8] x) => (float y)", body, **constants)
    plain = quantised(tmp_path, model, method="minmax").sqnr()
    assert quantised(tmp_path, model, method="fast").sqnr() > plain + 15


@given(
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 5)), min_size=1, max_size=6),
    st.sampled_from(list(SCHEMES)),
)
@example([(STEPS[1], 0), (STEPS[1], 0), (STEPS[2], 0)], "per_tensor")
def test_any_chain_keeps_its_float_answers(tmp_path_factory, steps, scheme):
    lines = [
        step.format(a=f"t{at}", b=f"t{at + 1}", earlier=f"t{back % (at + 1)}") for at, (step, back) in enumerate(steps)
    ]
    body = "\n".join(["t0 = Conv(x, first)", *lines, f"y = Conv(t{len(steps)}, mix)"])
    first = np.random.default_rng(0).standard_normal((8, 3, 1, 1)) * UNEVEN.reshape(-1, 1, 1, 1)
    sizes = {"mix": (8, 8, 1, 1), "offset": (8, 1, 1), "gain": (8,), "square": (8, 8)}
    indices = {"channel": [1], "three": [3], "eleven": [11], "shift": [0, 1, 0, 0, 0, -1, 0, 0]}
    indices["wider"] = [0, 1, 0, 0, 0, 2, 0, 0]
    folder = tmp_path_factory.mktemp("chain")
    model = build(folder, "(float[1,3,8,8] x) => (float y)", body, first=first, **sizes, **indices)
    assert quantised(folder, model, SCHEMES[scheme], frames=4).sqnr("equalised") > 70


def test_a_model_that_cannot_be_shown_equal_is_left_as_it_is(tmp_path):
    body = "a = Conv(x, w1)\nr = Relu(a)\nb = Conv(r, w2)\nbig = Mul(b, huge)\ny = Sin(big)"
    _, _, constants = CASES["relu"]
    model = build(
        tmp_path, "(float[1,3,8,8] x) => (float y, float b)", body, huge=1e6, w1=constants["w1"], w2=constants["w2"]
    )
    result = quantised(tmp_path, model)
    assert result.record["equalised_error"] > 0.001
    assert result.proto("equalised") == result.proto("float")
    (sentence,) = result.record["fallbacks"]
    assert sentence.startswith("Equalisation was dropped")


def test_only_the_gates_that_matter_are_split(tmp_path):
    body = "a = Conv(x, w1)\nb = HardSwish(a)\nc = Conv(b, w2)\nd = HardSwish(c)\ny = Conv(d, even)"
    _, _, constants = CASES["hardswish"]
    even = np.eye(4)[..., None, None]
    w2 = np.tile(np.sign(constants["w2"][:1]), (4, 1, 1, 1)) / UNEVEN.reshape(1, -1, 1, 1)  # four equal channels
    model = build(tmp_path, "(float[1,3,20,20] x) => (float y)", body, w1=constants["w1"], w2=w2, even=even)
    assert quantised(tmp_path, model).record["split_gates"] == ["n_b"]
    assert quantised(tmp_path, model, replace(SCHEMES["per_channel"], splits_gates=False)).record["split_gates"] == []


@pytest.mark.parametrize("name", ["hardswish", "silu", "excite"])
def test_the_layers_that_are_added_suit_every_target(tmp_path, name):
    quantised(tmp_path, case(tmp_path, name), SCHEMES["per_tensor"])
    runtimes = TFLite("litert").profile(), TFLite("armnn").profile()
    for target in (*runtimes, profile("tda4vm", "11_00"), profile("am68a", "11_00")):
        assert [node.name for node in load(tmp_path / "equalised.onnx").graph if target.refusal(node)] == []


def test_a_transformers_stream_loses_its_spike(tmp_path):
    result = quantised(tmp_path, case(tmp_path, "transformer"))
    spikes = []
    for which in ("float", "equalised"):
        proto = result.proto(which)
        proto.graph.output.add(name="r2")
        sizes = answers(proto.SerializeToString(), result.held_out)[-1].reshape(-1, 32).std(0)
        spikes.append(sizes.max() / np.median(sizes))
    assert spikes[1] < 2 < 5 < spikes[0]


@pytest.mark.parametrize(
    "ending",
    [
        "y = Conv<strides=[2,2]>(t, w3)",
        "n = ReduceL2(t, channel)\nu = Div(t, n)\np = Mul(u, a)\ny = ReduceSum(p, channel)",
    ],
    ids=["convolution", "normalised dot product"],
)
def test_sensitivity_is_the_noise_that_really_arrives(tmp_path, ending):
    body = "a = Conv(x, w1)\nr = Relu(a)\nd = Conv<group=2, pads=[1,1,1,1]>(r, w2)\ns = Add(d, a)\n"
    body += f"t = Tanh(s)\n{ending}"
    small = np.random.default_rng(0).standard_normal((4, 2, 3, 3)) / 10
    model = build(
        tmp_path, "(float[1,3,24,24] x) => (float y)", body, w1=(4, 3, 1, 1), w2=small, w3=(4, 4, 3, 3), channel=[1]
    )
    frames = noise(model, 32)
    with Workers(model.graph) as workers:
        stats = observe(model, frames, workers, 0).stats
        gains = measure(model, frames, stats, workers, 32).gains
    result = quantised(tmp_path, model, held_out=frames)
    (clean,) = result.answers("float")
    ratios = []
    for channel in range(3):
        nudges = [other["x"] * (np.arange(3) == channel)[:, None, None] / 100 for other in noise(model, 32, seed=2)]
        result.held_out = [{"x": frame["x"] + nudge} for frame, nudge in zip(frames, nudges)]
        arrived = np.mean((result.answers("float")[0] - clean) ** 2) * 100**2
        ratios.append(gains["x"][channel] / gains["y"].sum() / arrived)
    assert ratios == pytest.approx([1] * 3, rel=0.15)
