"""Running a part of a graph that is being built, at a cost that depends on that part alone."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from edgeship.graph.ir.inference import type_of
from edgeship.graph.ir.nodes import upstream
from edgeship.graph.ir.wire import GRAPH, INITIALIZER, RAW_DATA, field
from edgeship.graph.runtime import Feed, session
from edgeship.quantize.copying import CopyBuilder


def nodes_between(builder: CopyBuilder, given: Collection[ir.Value], outputs: Sequence[ir.Value]) -> list[ir.Node]:
    """The nodes that compute `outputs` from `given` and the graph's inputs, in order."""
    return sorted(upstream(outputs, lambda value: value in given), key=builder.position.__getitem__)


def subgraph_session(
    builder: CopyBuilder, outputs: Sequence[ir.Value], given: Collection[ir.Value] = (), optimise: bool = True
) -> onnxruntime.InferenceSession:
    """A session that computes `outputs`. Its inputs are those that it needs of `given` and the graph's inputs.

    It has one thread, so that sums are taken in one order. Frames run side by side instead.
    """
    outputs = [builder.counterpart(value) for value in outputs]
    nodes = nodes_between(builder, given, outputs)
    read = dict.fromkeys([*(value for node in nodes for value in node.inputs if value is not None), *outputs])
    model = onnx.ModelProto(ir_version=builder.source.ir_version)
    for domain, version in builder.source.opset_imports.items():
        model.opset_import.add(domain=domain, version=version)
    model.graph.name = "subgraph"
    for node in nodes:
        ir.serde.serialize_node_into(model.graph.node.add(), node)
    for value in (*builder.graph.inputs, *given):
        if value in read:
            model.graph.input.add(name=value.name, type=type_of(value))
    for value in outputs:
        model.graph.output.add(name=value.name)
    # Protobuf merges a message that comes twice, so the weights can follow the rest and be copied only once.
    serialised = b"".join([model.SerializeToString(), *field(GRAPH, _initializers(read))])
    return session(serialised, optimise=optimise, threads=1, planned=False)


def feed_for(runner: onnxruntime.InferenceSession, tensors: Mapping[str, np.ndarray]) -> Feed:
    """Those of `tensors` that the session takes."""
    return {wanted.name: tensors[wanted.name] for wanted in runner.get_inputs()}


def _initializers(values: Collection[ir.Value]) -> list[Any]:
    """The constants among `values`, as pieces of protobuf that still share their arrays' memory."""
    pieces: list[Any] = []
    for value in values:
        if value.const_value is not None:
            array = value.const_value.numpy()
            header = onnx.TensorProto(name=value.name, dims=array.shape, data_type=int(value.const_value.dtype))
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            pieces += field(INITIALIZER, [header.SerializeToString(), *field(RAW_DATA, [data])])
    return pieces
