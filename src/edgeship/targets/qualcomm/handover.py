"""Spelling a QDQ model as Qualcomm's provider needs it. No edit changes what it computes, beyond a rounding tie."""

import numpy as np
import onnx_ir as ir

from edgeship.graph.analysis.ranges import clamp_of
from edgeship.graph.ir.edit import Builder, Operand, add_constant, fresh_name, remove_unread, set_input
from edgeship.graph.ir.nodes import attribute, constant, operand, producer, shape, sole_reader
from edgeship.graph.ir.operators import CLAMPS, NORMALISATIONS, QDQ, WEIGHTED
from edgeship.graph.ir.qdq import (
    QuantParams,
    constant_dequantizer,
    params_of,
    qdq_operands,
    real_constant,
    sole_quantizer,
)

WIDEST_FACTOR = 257  # 255 steps become 65,535
LARGEST_BIAS = 2**31 - 1


def hand_over(source: ir.Model) -> ir.Model:
    model = source.clone()
    for edit in (_round_gate, _round_before_clamp, _floor_as_max, _pad_last_axis_apart, _unsigned_gain, _one_width):
        for node in [node for node in model.graph if node.op_type not in QDQ]:
            edit(node)
    remove_unread(model.graph, reversed(list(model.graph)))
    return model


def _round_gate(node: ir.Node) -> None:
    """The provider wants a scale for the Sigmoid of x * Sigmoid(x), though the HTP makes one layer of the two."""
    product = sole_reader(node.outputs[0]) if node.op_type == "Sigmoid" else None
    if not product or product.op_type != "Mul" or not (given := _params_before(node.inputs[0])):
        return
    quantizer = sole_quantizer(product.outputs[0])
    is_wide = given.bits == 16 or (quantizer and _bytes(quantizer) == 2)
    params = QuantParams(1 / 65535, 0, np.uint16) if is_wide else QuantParams(1 / 255, 0, np.uint8)
    set_input(product, list(product.inputs).index(node.outputs[0]), _rounded(product, node.outputs[0], params))


def _round_before_clamp(node: ir.Node) -> None:
    """The provider fuses a clamp only by dropping it, which is right only where the result's range implies it."""
    quantizer = sole_quantizer(node.outputs[0]) if node.op_type in CLAMPS else None
    params, limits, source = quantizer and params_of(quantizer), clamp_of(node), node.inputs[0]
    if not params or not limits or source is None or not (layer := source.producer()) or layer.op_type in QDQ:
        return
    low, high = params.range
    if low < limits[0] - params.scale / 2 or high > limits[1] + params.scale / 2:
        set_input(node, 0, _rounded(node, source, params))


def _floor_as_max(node: ir.Node) -> None:
    """The HTP silently loses a Clip's lower bound, if that is above 0, when it merges it with the layer before."""
    limits = clamp_of(node) if node.op_type == "Clip" else None
    quantizer = sole_quantizer(node.outputs[0])
    if limits and limits[0] > 0 and quantizer and (params := params_of(quantizer)):
        floor = _dequantized(quantizer, params.quantize([limits[0]]), params)
        _append(quantizer, "Max", _rounded(quantizer, node.outputs[0], params), floor)


def _pad_last_axis_apart(node: ir.Node) -> None:
    """If a Pad extends the last axis's end and another axis, the HTP silently fills that end with the integer 0."""
    if node.op_type != "Pad" or attribute(node, "mode", "constant") != "constant":
        return
    result, given, axes = node.outputs[0], constant(node.inputs[1]), constant(operand(node, 3))
    quantizer, sizes = sole_quantizer(result), shape(result)
    if given is None or not quantizer or not (params := params_of(quantizer)):
        return
    pads = given.reshape(2, -1)
    is_last = (np.arange(len(sizes)) if axes is None else axes % len(sizes)) == len(sizes) - 1
    last, others = pads * is_last, pads * ~is_last
    if last[1].any() and not last[0].any() and others.any():
        set_input(node, 1, others.ravel())
        result.shape = ir.Shape([*sizes[:-1], shape(node.inputs[0])[-1]])
        _append(quantizer, "Pad", _rounded(quantizer, result, params), last.ravel(), *node.inputs[2:])


def _unsigned_gain(node: ir.Node) -> None:
    """A normalisation's gain must be unsigned, like its input."""
    dequantizer = constant_dequantizer(operand(node, 1)) if node.op_type in NORMALISATIONS else None
    if dequantizer and (params := params_of(dequantizer)) and params.dtype in (np.int8, np.int16):
        unsigned = np.uint8 if params.bits == 8 else np.uint16
        _store(node, 1, QuantParams(params.scale, params.zero_point + 2 ** (params.bits - 1), unsigned))


def _one_width(node: ir.Node) -> None:
    """A layer's inputs and result are all of 8 bits or all of 16, so a layer with both gets conversions."""
    last = node
    if (reader := sole_reader(node.outputs[0])) and reader.op_type in CLAMPS:
        last = reader
    quantizers = [found for value in last.outputs if (found := sole_quantizer(value))]
    dequantizers = [found for value in node.inputs if (found := producer(value, "DequantizeLinear"))]
    if not quantizers or not any(_bytes(one) == 2 for one in (*dequantizers, *quantizers)):
        return
    has_weights = node.op_type in (*WEIGHTED, *NORMALISATIONS) and constant_dequantizer(operand(node, 1))
    for index, value in enumerate(node.inputs[:1] if has_weights else node.inputs):
        if value is None or not (params := _params_before(value)) or params.bits != 8:
            continue
        wide = _widened(params, _rescale_bias(node) if has_weights else WIDEST_FACTOR)
        if constant_dequantizer(value):
            _store(node, index, wide)
        else:
            set_input(node, index, _rounded(node, value, wide))
    for quantizer in quantizers:
        if (params := params_of(quantizer)) and params.bits == 8 and (result := quantizer.inputs[0]):
            set_input(quantizer, 0, _rounded(quantizer, result, _widened(params, WIDEST_FACTOR)))


def _rescale_bias(node: ir.Node) -> int:
    """Makes the bias's steps finer by the largest factor that it can bear. The input's steps must follow."""
    dequantizer = constant_dequantizer(operand(node, 2))
    if dequantizer is None:
        return WIDEST_FACTOR
    integers, operands = constant(dequantizer.inputs[0]), qdq_operands(dequantizer)
    assert integers is not None and operands is not None
    largest = int(np.abs(integers.astype(np.int64)).max())
    factor = max(1, min(WIDEST_FACTOR, LARGEST_BIAS // max(largest, 1)))
    set_input(dequantizer, 0, integers * np.int32(factor))
    set_input(dequantizer, 1, np.asarray(operands.scale / np.float32(factor)))
    return factor


def _widened(params: QuantParams, factor: int) -> QuantParams:
    zero_point = params.zero_point - np.iinfo(params.dtype).min
    return QuantParams(params.scale / factor, zero_point * factor, np.uint16)


def _store(node: ir.Node, index: int, params: QuantParams) -> None:
    values = real_constant(node.inputs[index])
    assert values is not None
    set_input(node, index, _dequantized(node, params.quantize(values), params))


def _params_before(value: ir.Value | None) -> QuantParams | None:
    dequantizer = producer(value, "DequantizeLinear")
    return params_of(dequantizer) if dequantizer else None


def _bytes(node: ir.Node) -> int:
    operands = qdq_operands(node)
    return operands.zero_point.itemsize if operands else 0


def _append(quantizer: ir.Node, op: str, *inputs: Operand) -> None:
    """Adds a layer, whose result the quantizer then reads."""
    set_input(quantizer, 0, Builder(quantizer).op(op, *inputs))


def _rounded(reader: ir.Node, value: ir.Value, params: QuantParams) -> ir.Value:
    """Adds a Q and a DQ of the value before its reader, and returns their result."""
    integers = _insert(reader, "QuantizeLinear", value, params, params.dtype)
    return _insert(reader, "DequantizeLinear", integers, params, np.float32)


def _dequantized(reader: ir.Node, integers: np.ndarray, params: QuantParams) -> ir.Value:
    assert reader.graph is not None
    stored = add_constant(reader.graph, f"{reader.name}/stored", integers)
    return _insert(reader, "DequantizeLinear", stored, params, np.float32)


def _insert(reader: ir.Node, op: str, source: ir.Value, params: QuantParams, dtype: type[np.generic]) -> ir.Value:
    graph = reader.graph
    assert graph is not None
    name = fresh_name(graph, f"{reader.name}/{op}")
    scale = add_constant(graph, f"{name}/scale", np.array(params.scale, np.float32))
    zero_point = add_constant(graph, f"{name}/zero", np.array(params.zero_point, params.dtype))
    result = ir.Value(name=fresh_name(graph, f"{name}/result"), shape=source.shape)
    result.dtype = ir.DataType.from_numpy(np.dtype(dtype))
    graph.insert_before(reader, ir.Node("", op, [source, scale, zero_point], outputs=[result], name=name))
    return result
