"""A stereo network with random weights, whose refused layers are those of one that crashed TI's compiler.

It has four 4x4 stride-2 convolutions on the way down, and eleven stride-4 transposed convolutions on the way up.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def stereo_network(path, upsamplers=11):
    rng, nodes, weights = np.random.default_rng(0), [], []

    def add(op, *inputs, **attributes):
        name = f"{op}_{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def conv(x, kernel, stride, pad, op="Conv", channels=(8, 8)):
        first, second = channels if op == "ConvTranspose" else channels[::-1]
        fan_in = channels[0] * kernel**2 / (stride**2 if op == "ConvTranspose" else 1)
        for data in (
            rng.normal(0, np.sqrt(2 / fan_in), (first, second, kernel, kernel)),
            rng.normal(0, 0.1, channels[1]),
        ):
            weights.append(numpy_helper.from_array(data.astype(np.float32), f"w{len(weights)}"))
        y = add(op, x, weights[-2].name, weights[-1].name, strides=[stride] * 2, pads=[pad] * 4)
        return add("LeakyRelu", y, alpha=0.2)

    x = conv("pair", 3, 1, 1, channels=(6, 8))
    for _ in range(4):
        x = conv(conv(x, 4, 2, 1), 3, 1, 1)
    x = conv(x, 4, 2, 1, "ConvTranspose")
    for _ in range(upsamplers - 1):
        x = add("Add", x, conv(conv(conv(x, 8, 4, 2, "ConvTranspose"), 3, 2, 1), 3, 2, 1))
    x = conv(conv(x, 8, 4, 2, "ConvTranspose", channels=(8, 1)), 3, 1, 1, channels=(1, 1))
    source = helper.make_tensor_value_info("pair", onnx.TensorProto.FLOAT, [1, 6, 48, 80])
    result = helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, [1, 1, 24, 40])
    graph = helper.make_graph(nodes, "stereo", [source], [result], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)
    return path
