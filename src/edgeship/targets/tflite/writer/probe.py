"""Asking ONNX Runtime what one node does, where that is safer than restating its definition."""

import numpy as np
import onnx_ir as ir

from edgeship.graph import runtime
from edgeship.graph.ir.inference import IR_VERSION, OPSET
from edgeship.graph.ir.qdq import real_constant


def probe(node: ir.Node, x: np.ndarray) -> np.ndarray:
    """The node's output for this first input. Its other inputs are constants."""
    source = ir.val("x", ir.DataType.FLOAT, x.shape)
    others = [_copy(f"constant{index}", real_constant(value)) for index, value in enumerate(node.inputs[1:])]
    copy = ir.node(node.op_type, [source, *others], dict(node.attributes), outputs=[ir.val("y", ir.DataType.FLOAT)])
    constants = [value for value in others if value is not None]
    graph = ir.Graph(
        [source], copy.outputs, nodes=[copy], initializers=constants, opset_imports={"": OPSET}, name="probe"
    )
    return runtime.run(runtime.session(ir.Model(graph, ir_version=IR_VERSION), threads=1), {"x": x})["y"]


def _copy(name: str, values: np.ndarray | None) -> ir.Value | None:
    if values is None:
        return None
    return ir.val(name, const_value=ir.tensor(values.astype(np.float32) if values.dtype.kind == "f" else values))
