"""Graphs that between them hold each kind of layer that the quantiser treats in a way of its own."""

import numpy as np

from support.quantising import build

RNG = np.random.default_rng(0)
UNEVEN = np.geomspace(0.02, 4, 8)


def weights(*shape, by_output=1.0, by_input=1.0):
    array = RNG.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
    tail = [1] * (len(shape) - 2)
    return array * np.reshape(by_output, (-1, 1, *tail)) / np.reshape(by_input, (1, -1, *tail))


def between(middle, **constants):
    """Uneven channels `a` go in, and a layer that needs all of `b` reads the result."""
    uneven = {"w1": weights(8, 3, 3, 3, by_output=UNEVEN), "b1": UNEVEN / 4, "w2": weights(4, 8, 1, 1, by_input=UNEVEN)}
    return "(float[1,3,10,10] x) => (float y)", f"a = Conv(x, w1, b1)\n{middle}\ny = Conv(b, w2)", uneven | constants


def stream():
    spike = np.where(np.arange(32) == 5, 12.0, 1.0)
    body = """
        e = Gather(table, ids)\n p = MatMul(e, w0)\n r = Add(p, place)
        n = LayerNormalization(r, gain, bias)\n q0 = MatMul(n, wq)\n q = Add(q0, bias)\n t = Transpose<perm=[0,2,1]>(q)
        s = MatMul(q, t)\n masked = Add(s, mask)\n a = Softmax(masked)\n v = MatMul(a, q)
        g = Gelu(v)\n o = MatMul(g, wo)
        r2 = Add(r, o)\n n2 = LayerNormalization(r2, gain, bias)\n y = MatMul(n2, head)"""
    square = {"w0": (weights(32, 32, by_output=spike)).T, "wq": weights(32, 32) / 3, "wo": weights(32, 32)}
    mask = np.triu(np.full((6, 6), -np.inf), 1)
    others = {"table": (20, 32), "place": (1, 6, 32), "gain": 2 / spike, "bias": weights(1, 32)[0], "head": (32, 5)}
    return "(int64[1,6] ids) => (float y)", body, square | others | {"mask": mask}


CASES = {
    "relu": between("b = Relu(a)"),
    "prelu_pool": between("p = PRelu(a, slope)\nb = MaxPool<kernel_shape=[2,2]>(p)", slope=np.full((8, 1, 1), 0.2)),
    "hardswish": between("b = HardSwish(a)"),
    "silu": between("g = Sigmoid(a)\nb = Mul(a, g)"),
    "relu6": between("b = Clip(a, zero, six)", zero=0.0, six=6.0),
    "depthwise": between("r = Relu(a)\nb = Conv<group=8, strides=[2,2], pads=[1,1,1,1]>(r, d)", d=weights(8, 1, 3, 3)),
    "residual": between(
        "r = Relu(a)\nc = Conv<pads=[2,2,2,2], dilations=[2,2], group=2>(r, w)\ns = Add(c, r)\nb = Relu(s)",
        w=weights(8, 4, 3, 3, by_output=UNEVEN) / UNEVEN.reshape(2, 4).repeat(4, 0)[..., None, None],
    ),
    "excite": between(
        "m = GlobalAveragePool(a)\ne = Conv(m, w, shut)\ng = HardSigmoid(e)\nb = Mul(a, g)",
        w=weights(8, 8, 1, 1) / 20,
        shut=np.full(8, -2.3),
    ),
    "split_concat": between("l, h = Split<axis=1, num_outputs=2>(a)\nr = Relu(h)\nb = Concat<axis=1>(l, r)"),
    "pad_resize": between(
        'p = Pad(a, pads)\nu = Resize<mode="linear">(p, , twice)\nb = AveragePool<kernel_shape=[2,2]>(u)',
        pads=[0, 0, 1, 0, 0, 0, 0, 1],
        twice=[1.0, 1.0, 2.0, 2.0],
    ),
    "transposed": between("b = ConvTranspose<group=8, strides=[2,2], pads=[1,1,0,0]>(a, d)", d=weights(8, 1, 3, 3)),
    "lone_norm": between(
        "r = Relu(a)\nm = MaxPool<kernel_shape=[2,2]>(r)\nn = BatchNormalization(m, g, g, g, v)\nb = Add(n, m)",
        g=UNEVEN,
        v=UNEVEN**2,
    ),
    "shared_weights": (
        "(float[2,4,6,6] x, float[2,4,6,6] z) => (float y, float t, int64 best)",
        "a = Conv(x, w)\nb = Conv(z, w)\ny = Sub(a, b)\nt = ConvTranspose<strides=[2,2]>(y, w)\n"
        "best = ArgMax<axis=1>(y)",
        {"w": weights(4, 4, 3, 3)},
    ),
    "bytes_in": (
        "(uint8[1,8,8,3] x) => (float y)",
        "f = Cast<to=1>(x)\nc = Sub(f, mean)\nt = Transpose<perm=[0,3,1,2]>(c)\n"
        "a = Conv(t, w)\nv = Flatten(a)\ny = Gemm(v, g)",
        {"mean": [120.0, 125.0, 130.0], "w": weights(2, 3, 3, 3), "g": (72, 10)},
    ),
    "sequence": (
        "(float[1,4,30] x) => (float y)",
        "a = Conv<strides=[2]>(x, w)\nt = Tanh(a)\ny = MatMul(t, m)",
        {"w": weights(6, 4, 3), "m": (14, 3)},
    ),
    "padding_mask": (
        "(float[1,6,8] x, bool[1,1,6] padded) => (float y)",
        """q = MatMul(x, w)\n t = Transpose<perm=[0,2,1]>(q)\n s = MatMul(q, t)\n f = Cast<to=1>(padded)
        some = Mul(f, first_kept)\n mask = Mul(some, lowest)\n m = Add(s, mask)\n a = Softmax(m)\n y = MatMul(a, x)""",
        {"w": weights(8, 8) / 2, "first_kept": [0.0, 1, 1, 1, 1, 1], "lowest": np.finfo(np.float32).min},
    ),
    "transformer": stream(),
}


def case(folder, name):
    signature, body, constants = CASES[name]
    return build(folder, signature, body, **constants)
