"""The nine Caffe2-era graphs that ship in the onnx package without their weights."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

FOLDER = Path(onnx.__file__).parent / "backend/test/data/light"
NAMES = (
    "bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "resnet50", "shufflenet", "squeezenet", "vgg19",
    "zfnet512",
)  # fmt: skip


def with_seeded_weights(name, path, hidden=4096):
    """`hidden` narrows the 4,096-wide fully connected layers, which hold up to 500 MB."""
    model, rng = onnx.load(FOLDER / f"light_{name}.onnx"), np.random.default_rng(0)
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        sizes = [hidden if size == 4096 else size for size in numpy_helper.to_array(constants[node.input[0]])]
        fan_in = np.prod(sizes[1:])
        values = rng.normal(0, fan_in**-0.5, sizes) if len(sizes) > 1 else rng.uniform(0.5, 1, sizes)
        graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), node.output[0]))
        graph.node.remove(node)
    model.ir_version = 4  # from which weights need not be listed as inputs
    onnx.save(model, path)
    return path
