"""Limits that several vendors share. Each function gives the offending value in words, or None if the node obeys."""

import onnx_ir as ir

from edgeship.graph.ir.nodes import attribute, constant, operand

CUT = "Cut the model before it with model.outputs."


def stepped_slice(node: ir.Node) -> str | None:
    steps = constant(operand(node, 4))
    return f"steps {steps.tolist()}" if steps is not None and (steps != 1).any() else None


def output_padding_beyond_pads(node: ir.Node) -> str | None:
    extra = attribute(node, "output_padding", [0])
    ends = attribute(node, "pads", [0])[-len(extra) :]
    return f"output_padding {extra}" if any(more > pad for more, pad in zip(extra, ends)) else None
