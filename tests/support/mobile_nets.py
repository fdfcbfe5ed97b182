"""timm's inverted-residual classifiers as ONNX, without PyTorch. The weights' names and shapes give most of each."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

# What the weights do not tell: each stage's stride and activation, the stem's and head's activation, and the
# two activations of a squeeze-and-excite gate.
FAMILIES = {
    "mobilenetv2": ([1, 2, 2, 2, 1, 2, 1], ["Relu6"] * 7, "Relu6", None),
    "mobilenetv3_small": ([2, 2, 2, 1, 2, 1], ["Relu"] * 2 + ["HardSwish"] * 4, "HardSwish", ("Relu", "HardSigmoid")),
    "efficientnet_b0": ([1, 2, 2, 2, 1, 2, 1], ["Silu"] * 7, "Silu", ("Silu", "Sigmoid")),
}


class Builder:
    def __init__(self, weights):
        self.weights = weights
        self.nodes = []
        self.constants = []

    def node(self, op, *inputs, **attributes):
        name = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [f"{name}_output"], name, **attributes))
        return f"{name}_output"

    def constant(self, values):
        self.constants.append(numpy_helper.from_array(np.asarray(values, np.float32), f"w{len(self.constants)}"))
        return self.constants[-1].name

    def activate(self, x, kind):
        if kind == "Relu6":
            return self.node("Clip", x, self.constant(0), self.constant(6))
        if kind == "Silu":
            return self.node("Mul", x, self.node("Sigmoid", x))
        if kind == "HardSigmoid":
            return self.node(kind, x, alpha=1 / 6)
        return self.node(kind, x) if kind else x

    def conv(self, x, name, norm=None, activation=None, stride=1):
        weight, bias = self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias")
        if norm:
            gain = self.weights[f"{norm}.weight"] / np.sqrt(self.weights[f"{norm}.running_var"] + 1e-5)
            weight = weight * gain[:, None, None, None]
            bias = self.weights[f"{norm}.bias"] - gain * self.weights[f"{norm}.running_mean"]
        size, group = weight.shape[-1], len(weight) if name.endswith("_dw") else 1
        window = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4, "strides": [stride] * 2, "group": group}
        return self.activate(self.node("Conv", x, self.constant(weight), self.constant(bias), **window), activation)

    def block(self, x, name, stride, activation, gate):
        if f"{name}.conv.weight" in self.weights:
            return self.conv(x, f"{name}.conv", f"{name}.bn1", activation)
        expands = f"{name}.conv_pwl.weight" in self.weights
        y = self.conv(x, f"{name}.conv_pw", f"{name}.bn1", activation) if expands else x
        y = self.conv(y, f"{name}.conv_dw", f"{name}.bn{1 + expands}", activation, stride)
        if f"{name}.se.conv_reduce.weight" in self.weights:
            mean = self.node("ReduceMean", y, axes=[2, 3], keepdims=1)
            squeezed = self.conv(mean, f"{name}.se.conv_reduce", activation=gate[0])
            y = self.node("Mul", y, self.conv(squeezed, f"{name}.se.conv_expand", activation=gate[1]))
        y = self.conv(y, f"{name}.conv_pwl" if expands else f"{name}.conv_pw", f"{name}.bn{2 + expands}")
        return y if name.endswith(".0") else self.node("Add", y, x)


def assemble(family, weights):
    strides, activations, outer, gate = FAMILIES[family]
    net = Builder(weights)
    x = net.conv("input", "conv_stem", "bn1", outer, stride=2)
    for stage, index in sorted({tuple(map(int, key.split(".")[1:3])) for key in weights if key.startswith("blocks.")}):
        x = net.block(x, f"blocks.{stage}.{index}", 1 if index else strides[stage], activations[stage], gate)
    if "bn2.weight" in weights:
        x = net.node("GlobalAveragePool", net.conv(x, "conv_head", "bn2", outer))
    else:
        x = net.conv(net.node("GlobalAveragePool", x), "conv_head", activation=outer)
    classifier = [net.constant(weights[f"classifier.{part}"]) for part in ("weight", "bias")]
    net.node("Gemm", net.node("Flatten", x), *classifier, transB=1)
    net.nodes[-1].output[0] = "logits"
    inputs = [helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, 3, 224, 224])]
    outputs = [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 1000])]
    graph = helper.make_graph(net.nodes, family, inputs, outputs, net.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
