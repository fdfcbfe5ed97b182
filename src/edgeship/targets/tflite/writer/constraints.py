"""The ONNX nodes that the writer can write, for any runtime. What it can spell in other operators needs no rule."""

import onnx_ir as ir

from edgeship.graph.ir.nodes import attribute, constant, gemm_deviations, operand, shape
from edgeship.graph.ir.operators import CONVOLUTIONS, POOLS, QDQ
from edgeship.graph.ir.qdq import real_constant
from edgeship.graph.partition.constraints import Constraint, constant_parameters
from edgeship.targets.tflite.writer.layers import indices, movement, pooling, resize
from edgeship.targets.tflite.writer.lowering import LAYERS
from edgeship.targets.tflite.writer.windows import image_windows, overhangs
from edgeship.targets.violations import CUT

WRITABLE = frozenset(LAYERS)
MOVING = (*movement.LOWERED_AS_RESHAPE, "Transpose", "Concat", "Split", "Slice")  # any rank, and any type of data
COMPUTING = tuple(op for op in LAYERS if op not in (*MOVING, *QDQ))
WITH_PARAMETERS = (
    *CONVOLUTIONS, "Gemm", "BatchNormalization", "LayerNormalization", "Clip", "Pad", "Slice", "Resize",
    "ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "Pow",
)  # fmt: skip


def _rank(node: ir.Node) -> int:
    return max(len(shape(node.inputs[0])), len(shape(node.outputs[0])))


def rank_between(low: int, high: int, ops: tuple[str, ...]) -> Constraint:
    rule = f"Tensors must have {low} axes" if low == high else f"Tensors must have {low} to {high} axes"
    return Constraint(ops, rule, lambda node: None if low <= _rank(node) <= high else f"{_rank(node)} axes", CUT)


def _one_of(ops: tuple[str, ...], name: str, *allowed: object) -> Constraint:
    """The constraint that an attribute has one of the allowed values, of which the first is ONNX's default."""

    def violation(node: ir.Node) -> str | None:
        value = attribute(node, name, allowed[0])
        items = value if isinstance(value, list) else [value]
        return None if all(item in allowed for item in items) else f"{name}={value}"

    return Constraint(ops, f"{name} must be {' or '.join(map(str, allowed))}", violation, CUT)


def _not_float(node: ir.Node) -> str | None:
    value = node.inputs[0]
    if indices.is_on_indices(node):
        return None
    return None if value is None or value.dtype == ir.DataType.FLOAT else f"{value.dtype} data"


def _second_output(node: ir.Node) -> str | None:
    used = [value.name for value in node.outputs[1:] if value.consumers() or value.is_graph_output()]
    return f"'{used[0]}' is used" if used else None


def _cast(node: ir.Node) -> str | None:
    source, result = node.inputs[0], node.outputs[0]
    assert source is not None
    if indices.is_on_indices(node):
        return None
    wide = (ir.DataType.INT32, ir.DataType.INT64)
    pixels = source.dtype in (ir.DataType.UINT8, ir.DataType.INT8) and result.dtype == ir.DataType.FLOAT
    positions = source.dtype in wide and (result.dtype in wide or not result.consumers())
    return None if pixels or positions else f"{source.dtype} to {result.dtype}"


def _gemm(node: ir.Node) -> str | None:
    bias = real_constant(operand(node, 2))
    if bias is not None and bias.ndim == 2 and len(bias) > 1:
        return f"a bias of shape {list(bias.shape)}"
    return ", ".join(f"{name}={value}" for name, value in gemm_deviations(node).items()) or None


def _vector_product(node: ir.Node) -> str | None:
    return "a vector" if any(len(shape(value)) < 2 for value in node.inputs) else None


def _average_window(node: ir.Node) -> str | None:
    rows, columns = image_windows(node)
    if pooling.counts_padding(node):
        fits = rows.overhang <= rows.after and columns.overhang <= columns.after
    else:
        same = rows.is_same and columns.is_same
        within_same = rows.within_same is not None and columns.within_same is not None
        fits = not overhangs(rows, columns) or same or within_same
    return None if fits else f"pads={attribute(node, 'pads')}, ceil_mode={attribute(node, 'ceil_mode', 0)}"


def _negative_pads(node: ir.Node) -> str | None:
    pads = constant(node.inputs[1])
    return f"pads={pads.tolist()}" if pads is not None and (pads < 0).any() else None


def several_values(node: ir.Node) -> str | None:
    values = real_constant(node.inputs[1])
    if values is None:
        return "a computed operand"
    return f"{values.size} values" if values.size > 1 else None


def backward_slice(node: ir.Node) -> str | None:
    steps = constant(operand(node, 4))
    return f"steps={steps.tolist()}" if steps is not None and (steps < 0).any() else None


def describe_resize(node: ir.Node) -> str:
    return f"{resize.sampling(node)}, {list(shape(node.inputs[0]))} to {list(shape(node.outputs[0]))}"


def _resized_channels(node: ir.Node) -> str | None:
    return None if shape(node.inputs[0])[:2] == shape(node.outputs[0])[:2] else describe_resize(node)


def _bilinear(node: ir.Node) -> str | None:
    if attribute(node, "mode") != "linear":
        return None
    single = resize.sampling(node) == "pytorch_half_pixel" and any(new == 1 < old for old, new in resize.sizes(node))
    return describe_resize(node) if single or not resize.samples_by_size(node) else None


WRITER_CONSTRAINTS = (
    Constraint(COMPUTING, "The data must be float32", _not_float, CUT),
    constant_parameters(WITH_PARAMETERS, CUT),
    Constraint(("MaxPool", "LayerNormalization"), "Only the first output may be used", _second_output, CUT),
    Constraint(("Cast",), "A Cast must turn integers into float32, or convert indices", _cast, CUT),
    rank_between(3, 4, (*CONVOLUTIONS, *POOLS)),
    rank_between(4, 4, ("Resize",)),
    _one_of(("ConvTranspose",), "group", 1),
    Constraint(("Gemm",), "It must be x times the transposed weights, plus one row of biases", _gemm, CUT),
    Constraint(("MatMul",), "Both operands must have at least 2 axes", _vector_product, CUT),
    _one_of(POOLS, "dilations", 1),
    Constraint(
        ("AveragePool",),
        "A window may overhang by its padding if that is counted, and otherwise by half its size",
        _average_window,
        "Export the pool with ceil_mode off.",
    ),
    _one_of(tuple(pooling.POSITIONS), "select_last_index", 0),
    _one_of(("Pad",), "mode", "constant", "reflect", "edge"),
    Constraint(("Pad",), "Pads must not be negative", _negative_pads, "Crop with a Slice."),
    Constraint(("Pow",), "The exponent must be one number", several_values, CUT),
    _one_of(("Resize",), "mode", "nearest", "linear"),
    _one_of(("Resize",), "antialias", 0),
    _one_of(("Resize",), "coordinate_transformation_mode", *resize.BILINEAR),
    Constraint(("Resize",), "Only the last two axes may change", _resized_channels, CUT),
    Constraint(
        ("Resize",),
        "A bilinear resize must place its samples by the ratio of the two sizes",
        _bilinear,
        "Export it with an output size, not a scale factor.",
    ),
)
