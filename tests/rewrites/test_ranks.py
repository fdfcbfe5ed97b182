"""Layers on five or more axes, or on none, keep their result on the axes that targets have."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from edgeship.graph.ir.nodes import shape
from edgeship.graph.rewrites.rules import ranks
from edgeship.targets.openvx.constraints import profile
from edgeship.targets.openvx.dialects import DIALECTS
from edgeship.targets.tflite.armnn.constraints import PROFILE
from edgeship.targets.tflite.litert.runtime import LITERT
from edgeship.targets.tidl import constraints as tidl
from support.graphs import imported, write
from support.layer_strategies import flag, geometry, number, pick, shapes
from support.layers import Weights, assert_same, examples, layer, results, rewritten_by
from support.openvx_cases import CASES, Net


@st.composite
def element_wise(draw):
    dims = draw(shapes(5, 6))
    other = tuple(draw(pick(size, 1)) for size in dims)[draw(number(0, 5)) :]
    unary = [layer("Tanh", dims), layer("LeakyRelu", dims, alpha=0.3), layer("Clip", dims, None, 0.5)]
    binary = [layer("Sub", other, dims), layer("Mul", dims, Weights(other)), layer("PRelu", dims, Weights(other))]
    return draw(pick(*binary) | pick(*unary, layer("Max", dims, other, dims)))


@st.composite
def by_channel(draw):
    dims = draw(shapes(5, 5))
    vector, variance = Weights(dims[1:2]), [0.5] * dims[1]
    norms = (
        layer("BatchNormalization", dims, *[vector] * 3, variance),
        layer("InstanceNormalization", dims, vector, vector),
    )
    return draw(pick(*norms, layer("GlobalMaxPool", dims), layer("GlobalAveragePool", dims)))


@st.composite
def pools(draw):
    sizes, window = draw(geometry(number(1, 3), lambda kernel: kernel - 1, rank=3))
    sizes, window["dilations"] = [size + 2 for size in sizes], [1] * 3
    dims = (draw(number(1, 2)), 2, *sizes)
    return draw(
        pick(layer("MaxPool", dims, **window), layer("AveragePool", dims, count_include_pad=draw(flag), **window))
    )


@pytest.mark.parametrize(
    ("rule", "layers"),
    [
        (ranks.element_wise_on_four_axes, element_wise()),
        (ranks.volume_as_tall_plane, by_channel()),
        (ranks.pool_planes_then_depth, pools()),
    ],
    ids=lambda item: getattr(item, "name", ""),
)
def test_a_rule_keeps_the_result_on_four_axes(rule, layers):
    @examples(30)
    @given(layers)
    def check(one):
        model = rewritten_by(rule, one)
        assume(model is not None)
        assert all(len(shape(node.outputs[0])) == 4 for node in model.graph if node.op_type == one.op)
        assert_same(results(one.model()), results(model))

    check()


def test_a_broadcast_along_every_other_axis_is_declined():
    assert rewritten_by(ranks.element_wise_on_four_axes, layer("Add", (2, 3, 2, 3, 2), (2, 1, 2, 1, 2))) is None


@pytest.mark.parametrize("target", [PROFILE, *map(profile, DIALECTS.values())], ids=lambda target: target.name)
def test_a_network_for_video_is_taken_whole(target, tmp_path):
    (tmp_path / "source.onnx").write_bytes(Net().add("video", CASES["video"]).model().SerializeToString())
    assert imported(tmp_path / "source.onnx", target).record["offload"]["refused"] == []


TARGETS = [LITERT.profile, PROFILE, tidl.profile("am68a", "11_02"), profile(DIALECTS["amd"])]


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize(
    "body",
    [
        "s=Sigmoid(peak) m=Mul(s,four) y=Sub(four,m)",
        "low=Sub(peak,four) y=Clip(x,low)",
        "low=Sub(peak,four) y=Clip(x,low,far)",
        "low=Sub(peak,four) y=Clip(x,low,four)",
        'high=Sub(peak,four) y=Clip(x,"",high)',
    ],
)
def test_a_computed_number_is_taken_also_as_a_bound(target, body, tmp_path):
    body = "peak=ReduceMax<keepdims=0>(x) " + body
    source = write(tmp_path, "(float[1,1,4,8] x) => (float y)", body, four=4.0, far=np.finfo(np.float32).max)
    assert imported(source, target).record["offload"]["refused"] == []
