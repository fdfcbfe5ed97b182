"""Hypothesis strategies for valid layers of odd sizes and attributes: `LAYERS[op]`."""

from math import prod

from hypothesis import strategies as st

from support.layers import Weights, layer

number = st.integers
flag = number(0, 1)


def pick(*choices):
    return st.sampled_from(choices)


def shapes(low=1, high=5):
    return st.lists(number(1, 5), min_size=low, max_size=high).map(tuple)


@st.composite
def per_axis(draw, rank, values):
    """Square half of the time."""
    return [draw(values)] * rank if draw(st.booleans()) else [draw(values) for _ in range(rank)]


@st.composite
def geometry(draw, kernels, widest_pad, rank=None):
    rank = rank or draw(pick(2, 2, 2, 2, 2, 1))
    kernel, strides = draw(per_axis(rank, kernels)), draw(per_axis(rank, pick(1, 2, 1, 2, 3, 4, 5)))
    dilations = draw(per_axis(rank, pick(1, 1, 1, 1, 2, 3)))
    pads = [draw(number(0, widest_pad(k))) for k in kernel * 2] if draw(st.booleans()) else [0] * 2 * rank
    least = [max((k - 1) * d + 1 - b - a, 1) for k, d, b, a in zip(kernel, dilations, pads, pads[rank:])]
    sizes = [size + draw(number(0, 12)) for size in least]
    return sizes, {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads}


@st.composite
def convs(draw, op):
    sizes, window = draw(geometry(pick(1, 2, 3, 4, 5, 6, 7, 8, 9, 11), lambda kernel: kernel + 1))
    group, first, second = draw(pick(1, 1, 2, 3)), draw(number(1, 3)), draw(number(1, 3))
    weights = Weights((first * group, second, *window["kernel_shape"]))
    inputs, outputs = (second, first) if op == "Conv" else (first, second)
    if op == "ConvTranspose":
        window["output_padding"] = [draw(number(0, stride - 1)) for stride in window["strides"]]
        rank, pads = len(sizes), window["pads"]
        sizes = [draw(number(1, 6)) + (pads[i] + pads[i + rank]) // window["strides"][i] + 1 for i in range(rank)]
    bias = [Weights((outputs * group,))] * draw(flag)
    return layer(op, (draw(pick(1, 1, 2)), inputs * group, *sizes), weights, *bias, group=group, **window)


@st.composite
def volumes(draw):
    sizes, window = draw(geometry(number(1, 4), lambda kernel: kernel - 1, rank=3))
    return layer("Conv", (1, 2, *sizes), Weights((3, 2, *window["kernel_shape"])), Weights((3,)), **window)


@st.composite
def pools(draw, op):
    sizes, window = draw(geometry(pick(2, 3, 4, 5, 6, 7, 9, 1), lambda kernel: kernel - 1))
    rank = len(sizes)
    match draw(number(0, 5)):
        case 0:
            sizes, window = window["kernel_shape"], {"kernel_shape": window["kernel_shape"]}
        case 1:
            sizes = [size + k for size, k in zip(sizes, window["kernel_shape"])]
            window = {"kernel_shape": window["kernel_shape"], "strides": window["kernel_shape"]}
        case 2:
            sizes = [size + 1 for size in sizes]
            window = {"kernel_shape": [2] * rank, "pads": [draw(flag) for _ in range(2 * rank)]}
        case _ if max(window["dilations"]) > 1:
            sizes = [size + 2 * k for size, k in zip(sizes, window["kernel_shape"])]
            window["pads"] = [0] * 2 * rank
        case _ if all(s + a <= k for s, k, a in zip(window["strides"], window["kernel_shape"], window["pads"][rank:])):
            window["ceil_mode"] = draw(flag)  # only where no window could start in the padding
    if op == "AveragePool":
        window["count_include_pad"] = draw(flag)
    return layer(op, (draw(pick(1, 1, 2)), draw(number(1, 3)), *sizes), **window)


@st.composite
def global_pools(draw, op):
    return layer(op, (draw(number(1, 2)), draw(number(1, 3)), *draw(per_axis(2, pick(1, 3, 8, 37, 48, 75)))))


@st.composite
def reductions(draw, op):
    dims = draw(shapes(4, 4) | shapes())
    axes = draw(st.sets(number(0, len(dims) - 1), min_size=1) | st.just({min(1, len(dims) - 1)}))
    return layer(op, dims, sorted(axes), keepdims=draw(flag))


@st.composite
def along_an_axis(draw, op):
    dims = draw(shapes())
    axis = draw(number(0, len(dims) - 1))
    parts = draw(st.lists(number(1, 3), min_size=2, max_size=3))
    resized = [(*dims[:axis], size, *dims[axis + 1 :]) for size in (*parts, sum(parts))]
    match op:
        case "Concat":
            return layer(op, resized[0], *(draw(pick(tuple, Weights))(part) for part in resized[1:-1]), axis=axis)
        case "Split":
            return layer(op, resized[-1], parts, axis=axis, outputs=len(parts))
        case "Gather":
            index = number(-dims[axis], dims[axis] - 1)
            return layer(op, dims, draw(index | st.lists(index, min_size=1, max_size=40)), axis=axis)
        case "ArgMax":
            return layer(op, dims, axis=axis, keepdims=draw(flag))
        case "LayerNormalization":
            return layer(op, (*dims[:-1], 7), *[Weights((*dims[axis:-1], 7))] * draw(number(1, 2)), axis=axis)
        case "Unsqueeze":
            return layer(op, dims, [axis])
        case "Squeeze":
            return layer(op, (*dims[:axis], 1, *dims[axis:]), [axis])
    return layer(op, dims, axis=axis)


@st.composite
def slices(draw, op):
    dims = tuple(size * 2 + draw(flag) for size in draw(shapes(4, 4) | shapes()))
    cuts = []
    for axis in sorted(draw(st.sets(number(0, len(dims) - 1), min_size=1, max_size=2)), reverse=True):
        start = draw(number(0, dims[axis] - 1))
        stop, step = draw(number(start + 1, dims[axis])), draw(pick(2, 1, 3, 4, 5, -1, -2))
        cuts.append((start, stop, axis, step) if step > 0 else (stop - 1, start - 1 - dims[axis], axis, step))
    dims = (1, *dims[1:]) if all(axis for _, _, axis, _ in cuts) else dims
    return layer(op, dims, *map(list, zip(*cuts)))


@st.composite
def pads(draw, op):
    dims, mode = tuple(size + 2 for size in draw(shapes(1, 4))), draw(pick("constant", "edge", "reflect", "wrap"))
    amounts = [draw(number(-(mode == "constant"), 2)) for _ in dims * 2]
    return layer(op, dims, amounts, draw(pick(0.0, -1.5)), mode=mode)


@st.composite
def layouts(draw, op):
    dims, block = draw(shapes(4, 4)), draw(number(2, 4))
    match op:
        case "DepthToSpace":
            return layer(op, (dims[0], dims[1] * block**2, *dims[2:]), blocksize=block, mode=draw(pick("DCR", "CRD")))
        case "SpaceToDepth":
            return layer(op, (*dims[:2], dims[2] * block, dims[3] * block), blocksize=block)
        case "Tile":
            return layer(op, dims, [draw(pick(1, 2, 11)) for _ in dims])
        case "Expand":
            return layer(op, dims[1:], [draw(pick(1, 2, 11)) if size == 1 else size for size in (1, *dims[1:])])
    dims = draw(shapes(2, 6))
    return layer(op, dims, perm=draw(st.permutations(range(len(dims)))))


@st.composite
def resizes(draw, op):
    dims = (1, 2, draw(number(2, 7)), draw(number(2, 7)))
    scales = [1.0, 1.0, *draw(per_axis(2, pick(2.0, 4.0, 3.0, 1.0, 1.5, 0.5)))]
    amount = [scales] if draw(flag) else [None, [int(size * scale) for size, scale in zip(dims, scales)]]
    grid = draw(pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"))
    modes = {
        "mode": draw(pick("nearest", "linear", "cubic")),
        "nearest_mode": draw(pick("round_prefer_floor", "floor")),
    }
    return layer(op, dims, None, *amount, coordinate_transformation_mode=grid, **modes)


@st.composite
def arithmetic(draw, op):
    dims = draw(shapes(1, 4))
    count = draw(number(1, 3)) if op in ("Max", "Mean", "Min", "Sum") else 2
    others = [tuple(draw(pick(size, 1)) for size in dims) if op != "Mean" else dims for _ in range(count - 1)]
    others = [draw(pick(tuple, Weights))(other) for other in others[:1]] + others[1:]
    return layer(op, *draw(st.permutations([dims, *others])))


@st.composite
def activations(draw, op):
    dims, alpha = draw(shapes(1, 4)), {"alpha": draw(pick(0.1, 1.5))}
    match op:
        case "Clip":
            return layer(op, dims, *draw(pick((0.5, 2.0), (-3.0, -1.0), (1.0, None), (None, 0.0), (-1.0, 1.0))))
        case "Pow":
            return layer(op, dims, draw(pick(2.0, 3.0, 1.0, 4.0)))
        case "PRelu":
            return layer(op, dims, Weights(draw(pick(size, 1)) for size in dims))
        case "Gelu":
            return layer(op, dims, approximate=draw(pick("tanh", "none")))
    return layer(op, dims, **(alpha if op in ("Celu", "HardSigmoid", "LeakyRelu", "Selu") else {}))


@st.composite
def normalisations(draw, op):
    groups = draw(number(1, 3))
    channels = groups * draw(number(1, 4))
    dims, vector = (draw(number(1, 2)), channels, draw(number(1, 4)), draw(number(5, 9))), Weights((channels,))
    match op:
        case "LRN":
            return layer(op, dims, size=draw(pick(1, 3, 5)), alpha=draw(pick(1e-4, 0.3)), bias=draw(pick(1.0, 2.0)))
        case "BatchNormalization":
            return layer(op, dims, vector, vector, vector, [0.5 + index for index in range(channels)], epsilon=0.01)
        case "GroupNormalization":
            return layer(op, dims, vector, vector, num_groups=groups)
    return layer(op, dims, vector, vector, epsilon=0.01)


@st.composite
def products(draw, op):
    lead, (rows, inner, columns) = draw(shapes(0, 2)), draw(shapes(3, 3))
    left, right = draw(pick((tuple, Weights), (tuple, tuple), (Weights, tuple)))
    if op == "MatMul":
        second = draw(pick((inner, columns), (*lead, inner, columns), *[(inner,)] * (right is Weights)))
        return layer(op, left((*lead, rows, inner)), right(second))
    if draw(flag):
        return layer(op, (rows * prod(lead), inner), Weights((columns, inner)), Weights((columns,)), transB=1)
    flips, factors = {"transA": draw(flag), "transB": draw(flag)}, {"alpha": draw(pick(1.0, 0.5)), "beta": -2.0}
    first, second = (rows, inner)[:: 1 - 2 * flips["transA"]], (inner, columns)[:: 1 - 2 * flips["transB"]]
    bias = draw(pick(Weights((columns,)), Weights((rows, 1)), (rows, columns)))
    return layer(op, left(first), right(second), bias, **flips, **factors)


FAMILIES = {
    convs: "Conv ConvTranspose",
    pools: "AveragePool MaxPool",
    global_pools: "GlobalAveragePool GlobalMaxPool",
    reductions: "ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare",
    along_an_axis: "ArgMax Concat Flatten Gather LayerNormalization LogSoftmax Softmax Split Squeeze Unsqueeze",
    slices: "Slice",
    pads: "Pad",
    layouts: "DepthToSpace Expand SpaceToDepth Tile Transpose",
    resizes: "Resize",
    arithmetic: "Add Div Max Mean Min Mul Sub Sum",
    activations: "Abs Celu Clip Gelu HardSigmoid HardSwish LeakyRelu Mish Neg PRelu Pow Reciprocal Selu Softplus Sqrt",
    normalisations: "BatchNormalization GroupNormalization InstanceNormalization LRN",
    products: "Gemm MatMul",
}
LAYERS = {op: family(op) for family, ops in FAMILIES.items() for op in ops.split()}
LAYERS["Conv"] = st.one_of(LAYERS["Conv"], convs("Conv"), convs("Conv"), volumes())
