"""Activations in terms of one another."""

from math import pi, sqrt

import numpy as np
import onnx_ir as ir

from edgeship.graph.ir.nodes import attribute, clip_bounds, constant, has_constant_parameters
from edgeship.graph.rewrites.engine.draft import Draft
from edgeship.graph.rewrites.engine.rule import Result, rule

# The logit of the normal distribution over x, in falling powers of x squared: a minimax fit out to where it saturates.
GELU_SERIES = (2.2766472e-06, -6.190234e-05, -0.00024577566, 0.072931311, 1.5956584)
GELU_REACH = 5.0


@rule("HardSwish")
def hard_swish_as_gate(d: Draft, node: ir.Node) -> Result:
    """It becomes x * HardSigmoid(x)."""
    return d.op("Mul", d.x, d.op("HardSigmoid", d.x, alpha=1 / 6, beta=0.5))


@rule("HardSigmoid")
def hard_sigmoid_as_clip(d: Draft, node: ir.Node) -> Result:
    """It becomes Mul, Add and Clip."""
    line = d.op("Add", d.scale(d.x, attribute(node, "alpha", 0.2)), attribute(node, "beta", 0.5))
    return d.op("Clip", line, 0.0, 1.0)


@rule("Clip")
def clip_from_zero(d: Draft, node: ir.Node) -> Result:
    """A range that leaves out zero is shifted to start there."""
    if not has_constant_parameters(node):
        return None
    low, high = clip_bounds(node)
    if low >= high or low <= 0 < high:
        return None
    sign, near, far = (1, low, high) if low > 0 else (-1, -high, -low)
    x = d.op("Add", d.scale(d.x, sign), -near)
    x = d.op("Relu", x) if far == np.inf else d.op("Clip", x, 0.0, far - near)
    return d.scale(d.op("Add", x, near), sign)


@rule("Abs")
def abs_as_relus(d: Draft, node: ir.Node) -> Result:
    """It becomes Relu(x) + Relu(-x)."""
    return d.op("Add", d.op("Relu", d.x), d.op("Relu", d.scale(d.x, -1)))


@rule("LeakyRelu", "PRelu")
def leaky_as_relus(d: Draft, node: ir.Node) -> Result:
    """It becomes Relu(x) - slope * Relu(-x)."""
    slope = np.array(attribute(node, "alpha", 0.01)) if node.op_type == "LeakyRelu" else constant(node.inputs[1])
    if slope is None:
        return None
    return d.op("Add", d.op("Relu", d.x), d.op("Mul", d.op("Relu", d.scale(d.x, -1)), -slope))


@rule("Selu", "Celu")
def selu_as_elu(d: Draft, node: ir.Node) -> Result:
    """It becomes a scaled Elu."""
    if node.op_type == "Celu":
        alpha = attribute(node, "alpha", 1.0)
        return d.scale(d.op("Elu", d.scale(d.x, 1 / alpha), alpha=1.0), alpha) if alpha > 0 else None
    return d.scale(d.op("Elu", d.x, alpha=attribute(node, "alpha", 1.67326319)), attribute(node, "gamma", 1.05070102))


@rule("Softplus")
def softplus_spelt_out(d: Draft, node: ir.Node) -> Result:
    """It becomes Relu(x) - Log(Sigmoid(Abs(x))), whose every step has a narrow range."""
    return d.op("Sub", d.op("Relu", d.x), d.op("Log", d.op("Sigmoid", d.op("Abs", d.x))))


@rule("Mish")
def mish_spelt_out(d: Draft, node: ir.Node) -> Result:
    """It becomes x * Tanh(Softplus(x))."""
    return d.op("Mul", d.x, d.op("Tanh", d.op("Softplus", d.x)))


@rule("Gelu")
def gelu_spelt_out(d: Draft, node: ir.Node) -> Result:
    """It becomes its formula, with Erf or Tanh."""
    if attribute(node, "approximate", "none") == "none":
        curve = d.op("Erf", d.scale(d.x, sqrt(0.5)))
    else:
        factor = d.op("Add", d.scale(d.op("Mul", d.x, d.x), 0.044715 * sqrt(2 / pi)), sqrt(2 / pi))
        curve = d.op("Tanh", d.op("Mul", d.x, factor))
    return d.op("Mul", d.x, d.op("Add", d.scale(curve, 0.5), 0.5))


@rule("Gelu", last_resort=True)
def gelu_as_gate(d: Draft, node: ir.Node) -> Result:
    """Without Erf, it becomes x * Sigmoid(a polynomial in x), which is within 0.000004 of it."""
    if attribute(node, "approximate", "none") != "none":
        return None
    x = d.op("Clip", d.x, -GELU_REACH, GELU_REACH)
    square = d.op("Mul", x, x)
    series = d.op("Add", d.scale(square, GELU_SERIES[0]), GELU_SERIES[1])
    for coefficient in GELU_SERIES[2:]:
        series = d.op("Add", d.op("Mul", series, square), coefficient)
    return d.op("Mul", d.x, d.op("Sigmoid", d.op("Mul", x, series)))


@rule("Gelu", exact=False)
def gelu_with_erf(d: Draft, node: ir.Node) -> Result:
    """Exported with approximate='none', this GELU would be one native layer; values change by under 0.001."""
    return d.op("Gelu", d.x) if attribute(node, "approximate") == "tanh" else None
