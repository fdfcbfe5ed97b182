"""Each rule alone keeps a layer's result, and together they bring any such layer onto TIDL."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from edgeship.graph.rewrites.apply import rewrite_refused
from edgeship.graph.rewrites.catalogue import RULES
from edgeship.graph.rewrites.rules import filters
from edgeship.targets.tidl.constraints import profile
from support.layer_strategies import LAYERS
from support.layers import assert_same, examples, results, rewritten_by

PROFILES = [("tda4vm", "11_00"), ("am62a", "10_01"), ("am67a", "09_02")]
# Rules that only one target needs are tested with that target.
FAMILIES = ("activations", "arithmetic", "axes", "convolution", "deconvolution", "layout", "normalisation", "pooling")
FAMILIES += ("products", "reduction", "resizing", "slicing")
COVERED = [rule for rule in RULES if rule.exact and rule.build.__module__.rpartition(".")[2] in FAMILIES]
COVERED += [filters.conv_over_blocks, filters.conv_over_pairs, filters.columns_as_channels, filters.conv_on_its_side]
COVERED += [filters.conv_over_strides, filters.conv_over_shifts]
# They need Pow, Sqrt or Log, which came with the next release.
BEYOND_09_02 = {"LRN", "LogSoftmax", "Mish", "Reciprocal", "ReduceL2", "Softplus", "Sqrt"}


@pytest.mark.parametrize("rule", COVERED, ids=lambda rule: rule.name)
def test_a_rule_keeps_the_result(rule):
    @examples(12)
    @given(st.one_of([LAYERS[op] for op in rule.ops]))
    def check(layer):
        model = rewritten_by(rule, layer)
        assume(model is not None)  # Hypothesis fails the test if the rule declines everything
        assert_same(results(layer.model()), results(model))

    check()


@pytest.mark.parametrize("op", LAYERS)
def test_any_layer_ends_on_the_accelerator(op):
    @examples(40 if op in ("Conv", "ConvTranspose", "MaxPool", "AveragePool") else 6)
    @given(LAYERS[op], st.sampled_from(PROFILES[:2] if op in BEYOND_09_02 else PROFILES))
    def check(layer, names):
        model, target = layer.model(), profile(*names)
        assert rewrite_refused(model, target).undone == []
        # An Identity remains only where the layer did nothing but its result is the model's output.
        assert [
            target.refusal(node) for node in model.graph if target.refusal(node) and node.op_type != "Identity"
        ] == []
        assert_same(results(layer.model()), results(model))

    check()
