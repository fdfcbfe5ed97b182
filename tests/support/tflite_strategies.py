"""Random layers for the TFLite back end."""

from math import prod

from hypothesis import strategies as st

from support.tflite_cases import conv, deconv, resize, then
from support.tflite_layers import ints, layer, weights


def pair(low, high):
    return st.lists(st.integers(low, high), min_size=2, max_size=2)


@st.composite
def convolutions(draw):
    groups, width, out = (draw(st.integers(1, 3)) for _ in range(3))
    shape = (draw(st.integers(1, 2)), groups * width, *draw(pair(9, 14)))
    window = {"strides": draw(pair(1, 3)), "dilations": draw(pair(1, 2)), "pads": draw(pair(0, 3)) + draw(pair(0, 3))}
    return conv(shape, groups * out, draw(pair(1, 5)), group=groups, **window)


@st.composite
def transposed_convolutions(draw):
    strides, kernel = draw(pair(1, 3)), draw(pair(1, 4))
    window = {"dilations": draw(pair(1, 2)), "pads": draw(pair(0, 2)) + draw(pair(0, 2))}
    extra = [draw(st.integers(0, stride - 1)) for stride in strides]
    return deconv((1, 3, *draw(pair(5, 8))), 2, kernel, strides=strides, output_padding=extra, **window)


@st.composite
def pools(draw):
    kernel = draw(pair(1, 5))
    window = {"pads": [draw(st.integers(0, size // 2)) for size in kernel * 2], "ceil_mode": draw(st.integers(0, 1))}
    op, counted = draw(
        st.sampled_from([("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})])
    )
    strides = [draw(st.integers(1, min(3, (size + 1) // 2))) for size in kernel]
    return layer(op, (1, 3, *draw(pair(5, 12))), kernel_shape=kernel, strides=strides, **window, **counted)


@st.composite
def nearest_resizes(draw):
    sampling = draw(st.sampled_from(["asymmetric", "half_pixel", "align_corners"]))
    rounding = draw(st.sampled_from(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]))
    return resize(draw(pair(1, 30)), "nearest", sampling, (1, 2, *draw(pair(1, 9))), nearest_mode=rounding)


@st.composite
def shuffles(draw):
    """Channels-last data through any chain of Reshape and Transpose, and then a layer that cares about the order."""
    shape = (1, 6, 4, 10)
    case = layer("MaxPool", shape, kernel_shape=[1, 1])
    for _ in range(draw(st.integers(1, 4))):
        if draw(st.booleans()):
            perm = draw(st.permutations(range(len(shape))))
            case, shape = then(case, "Transpose", perm=perm), tuple(shape[axis] for axis in perm)
        else:
            factors = draw(st.permutations([1, 2, 3, 2, 2, 2, 5]))
            cuts = sorted(draw(st.sets(st.integers(1, 6), min_size=1, max_size=5)))
            shape = tuple(prod(factors[start:end]) for start, end in zip([0, *cuts], [*cuts, 7]))
            case = then(case, "Reshape", ints(*shape))
    axis = draw(st.integers(0, len(shape) - 1))
    endings = [
        case,
        then(case, "Slice", ints(shape[axis] // 3), ints(shape[axis]), ints(axis), ints(2)),
        then(case, "Concat", ".", axis=axis),
        then(case, "MatMul", weights(shape[-1], 3)),
        then(case, "Add", weights(*shape[axis:])),
        then(case, "ReduceMean", ints(axis), keepdims=0),
        then(case, "Softmax", axis=axis),
    ]
    return draw(st.sampled_from(endings))


STRATEGIES = {
    make.__name__: make() for make in (convolutions, transposed_convolutions, pools, nearest_resizes, shuffles)
}
