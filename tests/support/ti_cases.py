"""Small models with what opset 21 says differently from opset 17: signature, body and constants of each."""

X = "(float[1,4,6,8] x)"
SAME = f"{X} => (float[1,4,6,8] y)"
CASES = {
    "gelu": (SAME, "c = Conv(x, w) y = Gelu(c)", {"w": (4, 4, 1, 1)}),
    "gelu_tanh": (SAME, 'c = Relu(x) y = Gelu<approximate="tanh">(c)', {}),
    "layer_norm": (SAME, "y = LayerNormalization<epsilon=0.1>(x, g, b)", {"g": (8,), "b": (8,)}),
    "reduce": (f"{X} => (float[1,4,1,8] y)", "c = Relu(x) y = ReduceMax(c, axes)", {"axes": [2]}),
    "reduce_sum": (f"{X} => (float[1,4,6] y)", "c = Relu(x) y = ReduceSum<keepdims=0>(c, axes)", {"axes": [3]}),
    "split": (
        f"{X} => (float[1,4,6,3] a, float[1,4,6,3] b, float[1,4,6,2] y)",
        "c = Relu(x) a, b, y = Split<axis=3, num_outputs=3>(c)",
        {},
    ),
    "pad": (f"{X} => (float[1,4,9,15] y)", "c = Relu(x) y = Pad(c, p, , axes)", {"p": [3, 1, 4, 2], "axes": [3, 2]}),
    "resize": (
        f"{X} => (float[1,4,12,16] y)",
        'c = Relu(x) y = Resize<axes=[2,3], mode="linear", antialias=0>(c, , s)',
        {"s": [2.0, 2.0]},
    ),
    "average": (f"{X} => (float[1,4,3,4] y)", "y = AveragePool<kernel_shape=[2,2], strides=[2,2]>(x)", {}),
    "grid_sample": (
        "(float[1,4,6,8] x, float[1,5,5,2] grid) => (float[1,4,5,5] y)",
        'c = Relu(x) y = GridSample<mode="linear">(c, grid)',
        {},
    ),
    "mish": (f"{X} => (float[1,4,6,1] y)", "c = Mish(x) y = ReduceMin(c, axes)", {"axes": [3]}),
    "class_map": (f"{X} => (int64[1,1,6,8] y)", "c = Conv(x, w) y = ArgMax<axis=1>(c)", {"w": (5, 4, 1, 1)}),
    "batch_norm": (
        SAME,
        "c = Relu(x) y = BatchNormalization(c, g, b, b, v)",
        {"g": (4,), "b": (4,), "v": [1.0, 2.0, 0.5, 3.0]},
    ),
    "tokens": ("(float[1,6,8] x) => (float[1,6,5] y)", "c = MatMul(x, w) y = Add(c, b)", {"w": (8, 5), "b": (5,)}),
    "clips": (
        f"{X} => (float[1,3] y)",
        """a = Conv(x, w) b = Clip(a, zero, one) c = Conv(b, w) d = Clip(c, minus, one) f = Flatten(d)
        g = Gemm<transB=1>(f, m, bias) y = Relu(g)""",
        {"w": (4, 4, 1, 1), "zero": 0.0, "one": 1.0, "minus": -0.3, "m": (3, 192), "bias": (3,)},
    ),
}
