"""Small models for the OpenVX generator: every layer, and every case that AMD's model compiler gets wrong."""

import zlib

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Net:
    """Collects cases side by side in one model, as the simulator takes seconds to start."""

    def __init__(self):
        self.nodes, self.inputs, self.constants, self.outputs = [], [], [], {}

    def add(self, name, case):
        self.case, self.rng = name, np.random.default_rng(zlib.crc32(name.encode()))
        results = case(self)
        self.outputs[name] = [results] if isinstance(results, str) else list(results)
        return self

    def x(self, *dims):
        name = f"{self.case}/input{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dims))
        return name

    def w(self, *dims):
        return (self.rng.standard_normal(dims) / np.sqrt(np.prod(dims[1:]))).astype(np.float32)

    def op(self, op_type, *inputs, **attributes):
        name = f"{self.case}/{op_type}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, list(map(self._name, inputs)), [name + ":0"], name, **attributes))
        return name + ":0"

    def _name(self, value):
        if not isinstance(value, str):
            array = np.asarray(value, np.float32 if isinstance(value, float) else None)
            self.constants.append(numpy_helper.from_array(array, f"{self.case}/constant{len(self.constants)}"))
        return value if isinstance(value, str) else self.constants[-1].name

    def model(self, opset=21):
        outputs = [helper.make_empty_tensor_value_info(name) for names in self.outputs.values() for name in names]
        graph = helper.make_graph(self.nodes, "cases", self.inputs, outputs, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
        return onnx.shape_inference.infer_shapes(model, strict_mode=True)


def one(op_type, dims, *operands, **attributes):
    """A tuple among the operands is the shape of random weights."""
    return lambda n: n.op(
        op_type, n.x(*dims), *(n.w(*o) if isinstance(o, tuple) else o for o in operands), **attributes
    )


def two(op_type, first, second, **attributes):
    return lambda n: n.op(op_type, n.x(*first), n.x(*second), **attributes)


def conv(dims, kernel, **attributes):
    return one("Conv", dims, kernel, kernel[:1], **attributes)


def deconv(dims, kernel, **attributes):
    return one("ConvTranspose", dims, kernel, (kernel[1] * attributes.get("group", 1),), **attributes)


def pool(kind, dims, kernel, stride, pads=(0, 0, 0, 0), **attributes):
    return one(f"{kind}Pool", dims, kernel_shape=kernel, strides=[stride] * 2, pads=pads, **attributes)


def batch_norm(n):
    return n.op("BatchNormalization", n.x(*X), n.w(4), n.w(4), n.w(4), np.abs(n.w(4)) + np.float32(0.1), epsilon=1e-2)


def branches(n):
    x = n.x(*X)
    parts = [n.op("Relu", n.op("Conv", x, n.w(channels, 4, 1, 1))) for channels in (2, 3)]
    inner = n.op("Concat", *parts, n.op("Conv", x, n.w(4, 1, 3, 3), group=4, pads=[1] * 4), axis=1)
    outer = n.op("Concat", inner, x, x, n.w(1, 2, 6, 8), n.op("Sigmoid", parts[0]), axis=1)
    return n.op("Conv", outer, n.w(3, 21, 1, 1)), inner


def wide_concat(count):
    return lambda n: n.op("Concat", *(n.op("Abs", n.x(1, 1 + i % 3, 2, 3)) for i in range(count)), axis=1)


def classifier(n):
    hidden = n.op("Relu", n.op("Conv", n.x(2, 3, 5, 4), n.w(4, 3, 3, 3)))
    logits = n.op("Gemm", n.op("Flatten", hidden, axis=1), n.w(7, 24), n.w(7), transB=1)
    return n.op("Softmax", logits, axis=1), logits, hidden


def squeeze_and_excite(n):
    x = n.x(*X)
    gate = n.op("Gemm", n.op("Flatten", n.op("GlobalAveragePool", x), axis=1), n.w(4, 4), n.w(4), transB=1)
    return n.op("Mul", n.op("Reshape", n.op("Sigmoid", gate), [1, 4, 1, 1]), x)


def video(n):
    x = n.op("Tanh", n.op("Conv", n.x(1, 2, 4, 4, 8), n.w(4, 2, 3, 3, 3), n.w(4), pads=[1] * 6))
    x = n.op("BatchNormalization", x, n.w(4), n.w(4), n.w(4), np.abs(n.w(4)) + np.float32(0.1))
    x = n.op("Mul", x, n.op("Sigmoid", n.op("GlobalAveragePool", x)))
    return n.op("MaxPool", x, kernel_shape=[2, 2, 2], strides=[2, 2, 2])


def channel_shuffle(n):
    groups = n.op("Reshape", n.op("Relu", n.x(1, 6, 6, 8)), [1, 2, 3, 6, 8])
    return n.op("Abs", n.op("Reshape", n.op("Transpose", groups, perm=[0, 2, 1, 3, 4]), [1, 6, 6, 8]))


X = (1, 4, 6, 8)
LAYERS = {
    "conv": conv(X, (5, 4, 3, 3), pads=[1] * 4),
    "conv_no_bias_batch": one("Conv", (2, 3, 9, 7), (4, 3, 3, 1), strides=[2, 1]),
    "conv_dilated": conv((1, 3, 11, 12), (4, 3, 3, 3), dilations=[2, 3], pads=[2, 1, 2, 1]),
    "conv_dilated_uneven": conv((1, 3, 8, 8), (4, 3, 3, 3), dilations=[2, 2], pads=[1, 0, 2, 3], strides=[2, 2]),
    "conv_groups": conv((1, 48, 4, 5), (6, 16, 3, 3), group=3, pads=[1] * 4),
    "conv_groups_batch": conv((2, 32, 4, 5), (6, 16, 3, 3), group=2, pads=[1] * 4),
    "conv_depthwise": conv((1, 40, 9, 9), (40, 1, 3, 3), group=40, pads=[1] * 4, strides=[2, 2]),
    "conv_depth_multiplier": conv(X, (8, 1, 3, 3), group=4),
    "conv_leaky": lambda n: n.op("LeakyRelu", conv(X, (3, 4, 1, 1))(n), alpha=0.2),
    "conv_depthwise_relu": lambda n: n.op("Relu", conv(X, (4, 1, 3, 3), group=4, pads=[1] * 4)(n)),
    "conv_relu6": lambda n: n.op("Clip", n.op("Conv", n.x(*X), 9 * n.w(3, 4, 1, 1)), 0.0, 6.0),
    "conv_one_dimension": conv((1, 3, 12), (4, 3, 3), pads=[1, 1]),
    "stride_4_to_2": conv((1, 2, 4, 4), (3, 2, 3, 3), pads=[1] * 4, strides=[2, 2]),
    "stride_6_to_3": conv((1, 2, 6, 6), (3, 2, 3, 3), pads=[1] * 4, strides=[2, 2]),
    "stride_3_for_1x1": conv((1, 2, 4, 4), (3, 2, 1, 1), strides=[3, 3]),
    "stride_max_5_to_2": pool("Max", (1, 2, 5, 5), [2, 2], 2),
    "stride_average_5_to_2": pool("Average", (1, 2, 5, 5), [2, 2], 2),
    "stride_max_one_column": pool("Max", (1, 2, 7, 5), [3, 4], 2),
    "stride_dilated": conv((1, 4, 9, 12), (4, 2, 3, 4), dilations=[1, 2], strides=[1, 2], group=2),
    "stride_dilated_depthwise": conv((1, 4, 6, 11), (4, 1, 3, 4), dilations=[1, 2], strides=[1, 3], group=4),
    "deconv_padded": deconv(X, (4, 3, 4, 4), strides=[2, 2], pads=[1] * 4),
    "deconv_oblong": deconv(X, (4, 3, 3, 2), strides=[1, 2], pads=[1, 0, 1, 0]),
    "deconv_output_padding": deconv(X, (4, 3, 3, 3), strides=[2, 2], pads=[1] * 4, output_padding=[1, 1]),
    "deconv_grouped_dilated": deconv(X, (4, 3, 2, 2), strides=[2, 2], dilations=[2, 1], group=2),
    "deconv_batch": deconv((2, 3, 3, 4), (3, 2, 2, 2), strides=[2, 2]),
    "deconv_of_one_pixel": deconv((1, 3, 1, 1), (3, 2, 4, 4)),
    "upsample": one("Resize", X, "", np.float32([1, 1, 2, 2]), mode="nearest"),
    "depth_to_space": one("DepthToSpace", X, blocksize=2),
    "max_padded": pool("Max", (1, 2, 16, 12), [3, 3], 2, [1] * 4),
    "max_uneven": pool("Max", X, [3, 2], 1, [0, 0, 2, 1]),
    "max_dilated": pool("Max", X, [2, 2], 1, dilations=[2, 2]),
    "max_global": one("GlobalMaxPool", X),
    "average": pool("Average", X, [2, 2], 2),
    "average_padding_not_counted": pool("Average", X, [3, 3], 1, [1] * 4),
    "average_ceil": pool("Average", X, [3, 3], 2, ceil_mode=1),
    "average_ceil_counted": pool("Average", X, [3, 3], 2, [1] * 4, ceil_mode=1, count_include_pad=1),
    "batch_norm": batch_norm,
    "lrn_bias": one("LRN", X, size=3, alpha=0.7, beta=0.6, bias=2.0),
    **{name.lower(): one(name, X) for name in ("Relu", "Sigmoid", "Tanh", "Abs", "Softplus", "Neg")},
    **{name.lower(): one(name, X) for name in ("HardSigmoid", "HardSwish", "Gelu")},
    "prelu": one("PRelu", X, (4, 1, 1)),
    **{name.lower(): two(name, X, X) for name in ("Add", "Sub", "Mul", "Min")},
    "add_channels": two("Add", (1, 4, 1, 1), X),
    "add_row": one("Add", X, (8,)),
    "add_batch": one("Add", (2, 3, 2, 2), (3, 1, 1)),
    "mul_scalar": one("Mul", X, 0.3),
    "mul_by_map": two("Mul", X, (1, 1, 6, 8)),
    "sub_from_constant": lambda n: n.op("Sub", 1.0, n.x(*X)),
    "sub_channels": one("Sub", X, (4, 1, 1)),
    "div_by_constant": one("Div", X, 3.0),
    "concat_branches": branches,
    "concat_batch": two("Concat", (2, 3, 2, 2), (2, 1, 2, 2), axis=1),
    "concat_rows": two("Concat", X, (1, 4, 2, 8), axis=2),
    "concat_vectors": two("Concat", (1, 5), (1, 3), axis=1),
    "concat_20": wide_concat(20),
    "slice_channels": one("Slice", X, [1], [3], [1], [1]),
    "slice_window": one("Slice", X, [1, 2], [5, 7], [2, 3], [1, 1]),
    "reshape_output": lambda n: n.op("Reshape", n.op("Relu", n.x(*X)), [1, 8, 24]),
    "reshape_inside": lambda n: n.op("Conv", n.op("Reshape", n.op("Abs", n.x(*X)), [1, 8, 6, 4]), n.w(2, 8, 1, 1)),
    "transpose_rows": one("Transpose", X, perm=[0, 2, 1, 3]),
    "transpose_to_nhwc": one("Transpose", X, perm=[0, 2, 3, 1]),
    "transpose_from_nhwc": one("Transpose", (1, 5, 6, 3), perm=[0, 3, 1, 2]),
    "softmax_channels": one("Softmax", X, axis=1),
    "classifier": classifier,
    "squeeze_and_excite": squeeze_and_excite,
    "mean_over_height": one("ReduceMean", (1, 24, 6, 48), [2]),
    "sum_over_depth": one("ReduceSum", (1, 3, 4, 20, 20), [2]),
    "video": video,
    "channel_shuffle": channel_shuffle,
    "input_as_output": one("Identity", X),
}

# AMD's compiler writes wrong code for these without a warning, or fails on them.
AMD_FAULTS = {
    "lrn_across_maps": one("LRN", X, size=3, alpha=0.9, beta=0.75),
    "lrn_defaults": lambda n: n.op("LRN", n.op("Mul", n.x(*X), 50.0), size=3),
    "gemm_not_transposed": one("Gemm", (2, 6), (6, 4), (4,)),
    "conv_1x7": conv(X, (3, 4, 1, 7), pads=[0, 3, 0, 3]),
    "global_average_6x8": one("GlobalAveragePool", X),
    "same_upper": conv((1, 2, 8, 8), (3, 2, 3, 3), auto_pad="SAME_UPPER"),
    "same_upper_strided": conv((1, 2, 8, 8), (3, 2, 3, 3), auto_pad="SAME_UPPER", strides=[2, 2]),
    "ceil_mode": pool("Max", (1, 2, 8, 8), [3, 3], 2, ceil_mode=1),
    "no_kernel_shape": conv((1, 2, 8, 8), (3, 2, 3, 3)),
    "end_padding": conv(X, (3, 4, 2, 2), pads=[0, 0, 1, 1]),
    "count_include_pad": pool("Average", X, [3, 3], 1, [1] * 4, count_include_pad=1),
    "deconv_4_to_2": deconv(X, (4, 2, 2, 2), strides=[2, 2]),
    "mean_over_channels": one("ReduceMean", X, [1]),
    "leaky_default": one("LeakyRelu", X),
    "softmax_default_axis": one("Softmax", X),
    "clip_scalar_inputs": one("Clip", X, -0.5, 0.75),
    "concat_last_axis": two("Concat", X, (1, 4, 6, 3), axis=-1),
    "concat_8": wide_concat(8),
    "concat_9": wide_concat(9),
    "max": two("Max", X, X),
    "div_by_tensor": two("Div", X, X),
}
CASES = LAYERS | AMD_FAULTS


def random_window(n):
    """A convolution, deconvolution or pool on a small plane, where strides are easily misread."""

    def draw(low, high):
        return n.rng.integers(low, np.add(high, 1), 2)

    kind = n.rng.choice(["Conv", "Conv", "ConvTranspose", "MaxPool", "AveragePool"])
    kernel, strides = draw(1, 4), draw(1, 3)
    dilations = draw(1, 2 if "Conv" in kind else 1)
    before = draw(0, kernel - 1)
    pads = [*before, *(before if n.rng.integers(2) else draw(0, kernel - 1))]
    dims = (int(n.rng.integers(1, 3)), 4, *((kernel - 1) * dilations + draw(1, 7)).tolist())
    attributes = {"strides": strides.tolist(), "pads": list(map(int, pads))}
    if "Pool" in kind:
        attributes |= {"kernel_shape": kernel.tolist(), "ceil_mode": int(n.rng.integers(2))}
        attributes |= {"count_include_pad": int(n.rng.integers(2))} if kind == "AveragePool" else {}
        return one(kind, dims, **attributes)(n)
    group = int(n.rng.choice([1, 2, 4]))
    layer = conv if kind == "Conv" else deconv
    return layer(dims, (4, 4 // group, *kernel), group=group, dilations=dilations.tolist(), **attributes)(n)
