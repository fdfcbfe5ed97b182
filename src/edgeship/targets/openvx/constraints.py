"""What the generator can express in each dialect, such that the runtime computes what ONNX means."""

import math

import onnx_ir as ir

from edgeship.graph.ir.nodes import attribute, clip_bounds, gemm_deviations, operand, shape
from edgeship.graph.ir.operators import ARITHMETIC, CONVOLUTIONS, GLOBAL_POOLS, POOLS, QDQ, RESHAPES
from edgeship.graph.ir.windows import windows
from edgeship.graph.partition.constraints import Constraint, Profile, constant_parameters
from edgeship.targets.openvx import strides
from edgeship.targets.openvx.dialects import AMD, KHRONOS, VERISILICON, Dialect
from edgeship.targets.openvx.layout import aligned, nchw
from edgeship.targets.openvx.reshaping import MOST_COPIES, reshape_steps
from edgeship.targets.violations import stepped_slice

VIEWS = (*RESHAPES, "Identity")
WITH_WEIGHTS = (*CONVOLUTIONS, "Gemm", "BatchNormalization")
BINARY = (*ARITHMETIC, "Min", "Max")
SHARED_OPS = frozenset(
    (*POOLS, *VIEWS, *WITH_WEIGHTS, *GLOBAL_POOLS, "LRN", "Softmax", "Concat", "Transpose",
     "Relu", "Sigmoid", "Abs", "Softplus", "Add", "Sub", "Mul")
)  # fmt: skip
STANDARD_OPS = SHARED_OPS | {"Tanh", "Clip", "Sqrt", "Slice"}
OPS = {
    KHRONOS: STANDARD_OPS,
    VERISILICON: STANDARD_OPS | {"LeakyRelu", "Div"},
    AMD: SHARED_OPS | {"LeakyRelu", "Min", "Max", "Exp", "Log"},
}
MAX_CONCAT = 8

CUT = "Cut the model before this layer with model.outputs."
UNQUANTISED = "Give edgeship the float model: OpenVX has no int8."
RESIZE = "Choose an input size that the strides divide."
VENDOR = "If the runtime is VeriSilicon's, set target.vendor=verisilicon; otherwise cut the model with model.outputs."


def data_inputs(node: ir.Node) -> list[ir.Value]:
    """The inputs that become tensors, as opposed to weights and parameters."""
    inputs = node.inputs if node.op_type in (*BINARY, "Concat") else node.inputs[:1]
    return [value for value in inputs if value is not None]


def is_depthwise(node: ir.Node) -> bool:
    return 1 < attribute(node, "group", 1) == shape(node.inputs[0])[1] == shape(node.outputs[0])[1]


def rounds_up(node: ir.Node) -> bool:
    return node.op_type in POOLS and not all(strides.rounding(window, ceiling=False) for window in windows(node))


def _not_float(node: ir.Node) -> str | None:
    others = [value for value in (*data_inputs(node), *node.outputs) if value.dtype != ir.DataType.FLOAT]
    return str(others[0].dtype).lower() if others else None


def _quantised(node: ir.Node) -> str | None:
    scales = [other.op_type for other in (*node.predecessors(), *node.successors()) if other.op_type in QDQ]
    return scales[0] if scales else None


def _too_many_axes(node: ir.Node) -> str | None:
    rank = max(len(shape(value)) for value in (*data_inputs(node), *node.outputs))
    return f"{rank} axes" if rank > 4 else None


def _not_planar(node: ir.Node) -> str | None:
    rank = len(shape(node.inputs[0]))
    return f"{rank} axes" if rank != 4 else None


def _unusual_gemm(node: ir.Node) -> str | None:
    for name, found in gemm_deviations(node).items():
        return f"{name}={found}"
    bias = operand(node, 2)
    return f"a bias of {list(shape(bias))}" if bias is not None and shape(bias) != shape(node.outputs[0])[1:] else None


def _uneven_padding(node: ir.Node) -> str | None:
    ceiling = rounds_up(node)
    even = all(strides.rounding(window, ceiling=ceiling) for window in windows(node))
    return None if even else f"pads {attribute(node, 'pads')}, output {list(shape(node.outputs[0])[2:])}"


def _guessed(node: ir.Node, guesses: list[set[int]]) -> str | None:
    for window, guessed in zip(windows(node), guesses):
        if wrong := guessed - {window.stride}:
            return f"stride {window.stride} from {window.size} to {window.out} would be taken for {max(wrong)}"
    return None


def _amd_stride(node: ir.Node) -> str | None:
    return _guessed(node, [strides.amd_guesses(window) for window in windows(node)])


def _ambiguous_stride(node: ir.Node) -> str | None:
    return _guessed(node, [strides.possible_guesses(window, ceiling=rounds_up(node)) for window in windows(node)])


def _dilated(node: ir.Node) -> str | None:
    return f"dilations {attribute(node, 'dilations')}" if any(w.reach > w.kernel for w in windows(node)) else None


def _dilated_and_strided(node: ir.Node) -> str | None:
    return _dilated(node) if any(window.stride > 1 for window in windows(node)) else None


def _uneven_deconvolution(node: ir.Node) -> str | None:
    even = all((w.size - 1) * w.stride + w.reach - 2 * w.before == w.out for w in windows(node))
    return None if even else f"pads {attribute(node, 'pads')}, output_padding {attribute(node, 'output_padding')}"


def _grouped(node: ir.Node) -> str | None:
    return f"{groups} groups" if (groups := attribute(node, "group", 1)) > 1 else None


def _averages_outside(node: ir.Node, counted: bool) -> str | None:
    """Runtimes differ on what a window that leaves the input is divided by."""
    axes = windows(node)
    if not any(window.before or window.overhang > 0 for window in axes):
        return None
    if bool(attribute(node, "count_include_pad", 0)) != counted:
        return f"count_include_pad={int(not counted)}"
    beyond = any(window.overhang > min(window.before, window.after) for window in axes)
    return "a window that reaches past the padding" if beyond else None


def _unusual_broadcast(node: ir.Node) -> str | None:
    result = shape(node.outputs[0])
    full = nchw(node.outputs[0])
    computed = [value for value in data_inputs(node) if value.const_value is None]
    found = " and ".join(str(list(shape(value))) for value in node.inputs)
    if len(node.inputs) != 2 or any(aligned(shape(value), result) != nchw(value) for value in computed):
        return found
    smaller = [value for value in computed if nchw(value) != full]
    if not smaller:
        return None
    may_be_second = smaller[0] is node.inputs[1] or node.op_type not in ("Sub", "Div")
    return None if len(smaller) == 1 and may_be_second and nchw(smaller[0]) == (1, full[1], 1, 1) else found


def _other_axis(node: ir.Node) -> str | None:
    return f"axis {axis}" if (axis := attribute(node, "axis")) != 1 else None


def _interleaved_concat(node: ir.Node) -> str | None:
    axis = attribute(node, "axis")
    return None if axis and math.prod(shape(node.outputs[0])[1:axis]) == 1 else f"axis {axis}"


def _wide_concat(node: ir.Node) -> str | None:
    return None if 2 <= len(node.inputs) <= MAX_CONCAT else f"{len(node.inputs)} inputs"


def _dear_reshape(node: ir.Node) -> str | None:
    before, after = node.inputs[0], node.outputs[0]
    flattened = nchw(before)[0] == nchw(after)[0] and all(
        reader.op_type == "Gemm" and index == 0 for reader, index in after.uses()
    )
    copies = sum(step.copies for step in reshape_steps(nchw(before), nchw(after)))
    free = flattened or not after.uses()
    return None if free or copies <= MOST_COPIES else f"{list(shape(before))} to {list(shape(after))}"


def _thin_deconvolution(node: ir.Node) -> str | None:
    return f"an input of {list(shape(node.inputs[0]))}" if 1 in shape(node.inputs[0])[2:] else None


def _padded_deconvolution(node: ir.Node) -> str | None:
    if any(window.before for window in windows(node)):
        return f"pads {attribute(node, 'pads')}"
    return f"a batch of {batch}" if (batch := shape(node.inputs[0])[0]) > 1 else None


def _unusual_slope(node: ir.Node) -> str | None:
    return None if 0 <= (alpha := attribute(node, "alpha", 0.01)) <= 1 else f"alpha={alpha:g}"


def _unusual_lrn(node: ir.Node) -> str | None:
    size, bias = attribute(node, "size"), attribute(node, "bias", 1.0)
    return None if size % 2 and bias > 0 else f"size={size}, bias={bias:g}"


def _unusual_clip(node: ir.Node) -> str | None:
    low, high = clip_bounds(node)
    return None if low == 0 < high < math.inf else f"from {low:g} to {high:g}"


def _odd_width(node: ir.Node) -> str | None:
    """AMD's kernel handles four values at a time, and writes past the end of a shorter row."""
    width = nchw(node.outputs[0])[3]
    return f"width {width}" if width % 4 else None


def _amd_permute(node: ir.Node) -> str | None:
    perm, dims = attribute(node, "perm"), shape(node.inputs[0])
    return None if len(dims) == 4 and perm[3] == 3 and dims[3] % 4 == 0 else f"perm {perm} of {list(dims)}"


def profile(dialect: Dialect, precision: str = "float32") -> Profile:
    ops = OPS[dialect]
    every = tuple(sorted(ops))
    computing = tuple(op for op in every if op not in VIEWS)
    guessed = POOLS if dialect == VERISILICON else ("Conv", *POOLS)  # its convolution takes strides and four pads
    counted = dialect != AMD
    rules = [
        Constraint(every, "the model must not be quantised", _quantised, UNQUANTISED),
        Constraint(every, "tensors must hold floats", _not_float, CUT),
        Constraint(computing, "tensors must have at most 4 axes", _too_many_axes, CUT),
        Constraint(every, "a layer must have one output", lambda n: "several" if n.outputs[1:] else None, CUT),
        Constraint(("Conv", "ConvTranspose", *POOLS, "LRN"), "the input must have two spatial axes", _not_planar, CUT),
        constant_parameters((*WITH_WEIGHTS, "Clip", "Slice"), CUT, "weights and limits must be constant"),
        Constraint(("Gemm",), "it must be a plain fully connected layer", _unusual_gemm, CUT),
        Constraint(("ConvTranspose", *POOLS), "it must not be dilated", _dilated, CUT),
        Constraint(guessed, "the same padding at both ends must give the output's size", _uneven_padding, RESIZE),
        Constraint(
            guessed,
            "the stride must be the one that the runtime works out from the sizes",
            _amd_stride if dialect == AMD else _ambiguous_stride,
            RESIZE,
            documented=False,
        ),
        Constraint(("ConvTranspose",), "both ends must be cropped alike", _uneven_deconvolution, CUT),
        Constraint(("ConvTranspose",), "the input must be at least 2x2", _thin_deconvolution, CUT, documented=False),
        Constraint(("ConvTranspose",), "it must have one group", _grouped, CUT),
        Constraint(
            ("AveragePool",),
            f"padding must {'count' if counted else 'not count'} in the average, and windows must stay inside it",
            lambda node: _averages_outside(node, counted),
            CUT,
            documented=False,
        ),
        Constraint(
            BINARY,
            "of two computed operands, one must have the output's shape, and the second too or one value a channel",
            _unusual_broadcast,
            CUT,
        ),
        Constraint(("Softmax",), "it must run over axis 1", _other_axis, CUT),
        Constraint(("LRN",), "the size must be odd and the bias positive", _unusual_lrn, CUT),
        Constraint(("LeakyRelu",), "the slope must be between 0 and 1", _unusual_slope, CUT),
        Constraint(("Clip",), "it must clip from 0 to a positive limit", _unusual_clip, CUT),
        Constraint(("Slice",), "steps must be 1", stepped_slice, CUT),
    ]
    if dialect != AMD:  # VeriSilicon's runtime accepts these, and then crashes or gives wrong numbers
        rules += [
            Constraint(("ConvTranspose",), "it must have no pads and a batch of 1", _padded_deconvolution, CUT, False),
            Constraint(("Conv",), "it must not be both dilated and strided", _dilated_and_strided, CUT, False),
        ]
    if dialect == KHRONOS:
        rule = f"it must feed a fully connected layer, end the model, or take at most {MOST_COPIES} copies of slices"
        rules.append(Constraint(VIEWS, rule, _dear_reshape, VENDOR))
    if dialect == AMD:
        rules += [
            Constraint(("Concat",), f"it must have 2 to {MAX_CONCAT} inputs", _wide_concat, CUT),
            Constraint(("Exp",), "the width must be a multiple of 4", _odd_width, CUT, documented=False),
            Constraint(("Concat",), "it must join channels", _interleaved_concat, CUT, documented=False),
            Constraint(
                ("Transpose",),
                "the last of 4 axes must stay last and be a multiple of 4, and the precision must be float32",
                _amd_permute if precision == "float32" else lambda _: precision,
                CUT,
                documented=False,
            ),
        ]
    applicable = tuple(rule for rule in rules if ops & set(rule.ops))
    return Profile(dialect.title, ops, applicable)
