"""Reading and writing our own ONNX files, with few copies of the weights."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from edgeship.graph.inference import type_of
from edgeship.graph.nodes import shape

GRAPH, INITIALIZER, RAW_DATA = 7, 5, 9  # field numbers in onnx.proto


def load(path: Path) -> ir.Model:
    model = ir.from_proto(onnx.ModelProto.FromString(path.read_bytes()))
    for value in model.graph.initializers.values():
        assert value.const_value is not None
        # A tensor left in the protobuf would be copied out of it at every use.
        value.const_value = ir.Tensor(value.const_value.numpy())
    return model


def save(model: ir.Model, path: Path) -> None:
    """Weights go straight from their arrays to the file."""
    graph = onnx.GraphProto(name=model.graph.name or "model")
    inner = [value for node in model.graph for value in node.outputs if not value.is_graph_output()]
    for field, values in (
        (graph.input, model.graph.inputs),
        (graph.output, model.graph.outputs),
        (graph.value_info, inner),
    ):
        for value in values:
            field.add(name=value.name, type=type_of(value))
    for node in model.graph:
        ir.serde.serialize_node_into(graph.node.add(), node)
    body: list[Any] = [graph.SerializeToString()]
    for name, value in model.graph.initializers.items():
        assert value.const_value is not None
        tensor = onnx.TensorProto(name=name, dims=shape(value), data_type=int(value.const_value.dtype))
        data = np.ascontiguousarray(value.const_value.numpy()).reshape(-1).view(np.uint8)
        body += _field(INITIALIZER, [tensor.SerializeToString(), *_field(RAW_DATA, [data])])
    header = onnx.ModelProto(ir_version=model.ir_version, producer_name="edgeship")
    for domain, version in model.opset_imports.items():
        header.opset_import.add(domain=domain, version=version)
    for key, text in sorted(model.metadata_props.items()):
        header.metadata_props.add(key=key, value=text)
    with path.open("wb") as file:
        file.writelines([header.SerializeToString(), *_field(GRAPH, body)])


def describe_io(model: ir.Model) -> dict[str, list[dict[str, Any]]]:
    def describe(value: ir.Value) -> dict[str, Any]:
        assert value.dtype is not None
        return {"name": value.name, "shape": list(shape(value)), "dtype": value.dtype.numpy().name}

    return {"inputs": list(map(describe, model.graph.inputs)), "outputs": list(map(describe, model.graph.outputs))}


def _field(number: int, parts: list[Any]) -> list[Any]:
    prefix, length = bytearray([number << 3 | 2]), sum(map(len, parts))
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return [prefix + bytes([length]), *parts]
