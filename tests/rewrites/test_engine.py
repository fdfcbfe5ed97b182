"""What the rewriter keeps, what it undoes and what it reports."""

import onnx_ir as ir
import pytest

from edgeship.graph.ir.edit import Builder
from edgeship.graph.partition.constraints import Profile
from edgeship.graph.rewrites.apply import rewrite_refused
from edgeship.graph.rewrites.catalogue import RULES
from edgeship.graph.rewrites.engine.rule import rule
from edgeship.targets.tidl.constraints import profile
from support.layers import assert_same, conv, layer, pool, results

TDA4VM = profile("tda4vm", "11_00")
ONLY_MUL = Profile("mul", frozenset({"Mul"}))


def ops(model):
    return [node.op_type for node in model.graph]


def saved(model):
    return ir.to_proto(model).SerializeToString()


@rule("Neg")
def wrong_for_negative_inputs(d, node):
    return d.op("Mul", d.op("Abs", d.x), -1.0)


@rule("Neg")
def raises(d, node):
    d.op("Mul", d.x, 2.0)
    raise KeyError("oops")


def test_a_wrong_rule_is_undone_and_reported():
    model = layer("Neg", (1, 8)).model()
    before = saved(model)
    done = rewrite_refused(model, Profile("abs", frozenset({"Abs", "Mul"})), rules=[wrong_for_negative_inputs])
    assert done.applied == []
    assert [item["name"] for item in done.undone] == ["wrong_for_negative_inputs"]
    assert "'layer'" in done.undone[0]["detail"]
    assert saved(model) == before


def test_a_rule_that_raises_is_reported_and_the_others_still_apply():
    model = layer("Neg", (1, 8)).model()
    done = rewrite_refused(model, ONLY_MUL, rules=[raises, *RULES])
    assert done.undone == [{"name": "raises", "detail": "KeyError: 'oops'"}]
    assert (ops(model), len(model.graph.initializers)) == (["Mul"], 1)


def test_a_search_that_fails_leaves_no_trace():
    model = conv(9, 2, 4).model()
    before = saved(model)
    assert rewrite_refused(model, Profile("no conv", TDA4VM.ops - {"Conv"})).applied == []
    assert saved(model) == before


def test_an_accepted_node_is_left_alone():
    assert rewrite_refused(conv(3, 2, 1).model(), TDA4VM).applied == []


@pytest.mark.parametrize("keep", ["layer", "Neg", "Mul"])
def test_denied_nodes_are_neither_rewritten_nor_made(keep):
    model = layer("Neg", (1, 8)).model()
    assert rewrite_refused(model, ONLY_MUL, keep=[keep]).applied == []
    assert ops(model) == ["Neg"]


def test_the_record_gives_the_cost_and_the_new_nodes():
    model = conv(4, 2, 1).model()
    area = 6 * 4 * 8 * 8
    assert rewrite_refused(model, TDA4VM).applied == [
        {
            "node": "layer",
            "op": "Conv",
            "rule": "conv_odd_kernel",
            "made": ["layer"],
            "macs_before": 16 * area,
            "macs_after": 25 * area,
        }
    ]
    assert list(model.graph[0].attributes["pads"].value) == [2, 2, 2, 2]


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (conv(11, 4, 0, size=224, channels=(3, 96)), ["SpaceToDepth", "Conv"]),
        (conv(8, 4, 2, op="ConvTranspose"), ["Conv", "DepthToSpace"]),
        (pool(5, 1, 2), ["MaxPool", "MaxPool"]),
        (pool(7, size=7, op="AveragePool"), ["GlobalAveragePool"]),
        (layer("GlobalAveragePool", (1, 4, 112, 112)), ["AveragePool", "AveragePool", "GlobalAveragePool"]),
        (layer("Softmax", (1, 4, 8, 8), axis=1), ["Reshape", "Softmax", "Reshape"]),
        (layer("Resize", (1, 4, 8, 8), None, [1.0, 1.0, 2.0, 2.0]), ["Resize"]),
    ],
    ids=lambda item: getattr(item, "op", ""),
)
def test_common_layers_take_their_cheap_form(case, expected):
    model = case.model()
    assert len(rewrite_refused(model, TDA4VM).applied) == 1
    assert [op for op in ops(model) if op != "Slice"] == expected
    assert_same(results(case.model()), results(model))


ALIGNED = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}


@pytest.mark.parametrize(
    ("case", "offer"),
    [
        (layer("Gelu", (1, 64), approximate="tanh"), "gelu_with_erf"),
        (layer("Resize", (1, 4, 8, 8), None, [1.0, 1.0, 2.0, 2.0], **ALIGNED), "resize_between_centres"),
    ],
)
def test_an_approximate_rule_is_offered_and_never_applied(case, offer):
    model = case.model()
    done = rewrite_refused(model, TDA4VM)
    assert [item["rule"] for item in done.offers] == [offer]
    assert offer not in done.applied[0]["rule"]
    assert_same(results(case.model()), results(model))


@pytest.mark.parametrize("unsigned", [[0], [1], [0, 1]])
@pytest.mark.parametrize("release", ["09_02", "10_00"])
def test_a_product_of_unsigned_tensors_reaches_tda4vm(unsigned, release):
    model, target = layer("MatMul", (2, 5, 5), (2, 5, 5)).model(), profile("tda4vm", release)
    node = model.graph[0]
    for index in unsigned:
        node.replace_input_with(index, Builder(node).op("Relu", node.inputs[index]))
    expected = results(model)
    rewrite_refused(model, target)
    assert not any(map(target.refusal, model.graph))
    assert_same(expected, results(model))


def test_the_same_model_gives_the_same_bytes():
    models = [pool(6, 2, 1).model() for _ in range(2)]
    for model in models:
        assert rewrite_refused(model, profile("am62a", "09_02")).applied
    assert saved(models[0]) == saved(models[1])


@pytest.mark.parametrize(
    ("taps", "stride", "size", "channels"),
    [(512, 4, 1024, (1, 128)), (64, 1, 64, (16, 16)), (251, 1, 800, (1, 8)), (400, 160, 1600, (1, 32))],
)
def test_a_long_kernel_costs_few_more_weights_or_macs(taps, stride, size, channels):
    case = conv((taps, 1), (stride, 1), (taps // 2, 0) * 2, size=(size, 1), channels=channels)
    model = case.model()
    [applied] = rewrite_refused(model, TDA4VM).applied
    weights = sum(node.inputs[1].const_value.size for node in model.graph if node.op_type == "Conv")
    assert weights <= 1.25 * taps * channels[0] * channels[1]
    assert applied["macs_after"] <= 1.25 * applied["macs_before"]
    assert_same(results(case.model()), results(model))
