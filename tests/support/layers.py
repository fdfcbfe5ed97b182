"""Models of one layer, in canonical form."""

import os
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx_ir as ir
from hypothesis import HealthCheck, Phase, settings

from edgeship.graph.ir.edit import set_attributes, window_defaults
from edgeship.graph.ir.inference import IR_VERSION, OPSET, infer
from edgeship.graph.ir.nodes import shape
from edgeship.graph.ir.operators import WINDOWED
from edgeship.graph.rewrites.engine.replacement import Replacement
from edgeship.graph.runtime import run, session

EFFORT = int(os.environ.get("EDGESHIP_TEST_EFFORT", "1"))


class Weights(tuple):
    """The shape of a random constant."""


@dataclass
class Layer:
    """Among `inputs`, a tuple is a computed tensor of that shape, and a list or a number is a constant."""

    op: str
    inputs: list
    attributes: dict = field(default_factory=dict)
    outputs: int = 1

    def model(self):
        rng = np.random.default_rng(1)
        values = [operand(f"in{index}", item, rng) for index, item in enumerate(self.inputs)]
        results = [ir.Value(name=f"out{index}") for index in range(self.outputs)]
        node = ir.node(self.op, values, outputs=results, name="layer")
        set_attributes(node, **(window_defaults(self.op, values) if self.op in WINDOWED else {}) | self.attributes)
        assert infer(node), self
        given = [value for value in values if value is not None]
        graph = ir.Graph(
            [value for value in given if value.const_value is None],
            results,
            nodes=[node],
            initializers=[value for value in given if value.const_value is not None],
            opset_imports={"": OPSET},
            name="layer",
        )
        return ir.Model(graph, ir_version=IR_VERSION)

    def node(self):
        return self.model().graph[0]


def layer(op, *inputs, outputs=1, **attributes):
    return Layer(op, list(inputs), attributes, outputs)


def conv(kernel, stride=1, pad=0, *, size=16, channels=(4, 6), group=1, batch=1, op="Conv", **attributes):
    """A number stands for both axes."""
    kernel, stride, size = (np.broadcast_to(pair, 2).tolist() for pair in (kernel, stride, size))
    first, second = channels if op == "ConvTranspose" else channels[::-1]
    weights = Weights((first, second // group, *kernel))
    attributes |= {"strides": stride, "pads": np.broadcast_to(pad, 4).tolist(), "group": group}
    return layer(op, (batch, channels[0], *size), weights, Weights(channels[1:]), **attributes)


def pool(kernel, stride=1, pad=0, *, size=16, op="MaxPool", **attributes):
    kernel, stride, size = (np.broadcast_to(pair, 2).tolist() for pair in (kernel, stride, size))
    pads = np.broadcast_to(pad, 4).tolist()
    return layer(op, (1, 3, *size), kernel_shape=kernel, strides=stride, pads=pads, **attributes)


def operand(name, item, rng):
    if item is None:
        return None
    if type(item) is tuple:
        return ir.val(name, ir.DataType.FLOAT, list(item))
    data = rng.standard_normal(item) if isinstance(item, Weights) else np.asarray(item)
    return ir.val(name, const_value=ir.tensor(data.astype(np.float32) if data.dtype.kind == "f" else data))


def results(model):
    """From the saved model, on inputs other than those that the rewriter checks itself with."""
    proto = ir.to_proto(model)
    onnx.checker.check_model(proto, full_check=True)
    rng = np.random.default_rng(7)
    feed = {value.name: 3 * rng.standard_normal(shape(value), np.float32) for value in model.graph.inputs}
    return run(session(proto.SerializeToString(), threads=1), feed)


def assert_same(expected, found):
    assert list(found) == list(expected)
    for name, array in expected.items():
        peak = np.abs(array[np.isfinite(array)]).max(initial=0)
        np.testing.assert_allclose(found[name], array, rtol=0, atol=1e-4 * peak + 1e-6, strict=True)


def examples(count):
    return settings(
        max_examples=count * EFFORT,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def rewritten_by(rule, layer):
    model = layer.model()
    replacement = Replacement(model.graph[0])
    if not replacement.build(rule):
        return None
    replacement.commit()
    return model
