"""timm's pretrained ResNet-18, assembled as ONNX from its published weights, without PyTorch."""

from pathlib import Path
from typing import Any

from edgeship.errors import UserError
from edgeship.files import cache_folder, sha256

REPOSITORY = "timm/resnet18.a1_in1k"
WEIGHTS_SHA256 = "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"
OWN_MODEL = "To use a local model instead: edgeship run model.path=model.onnx frames.path=pictures preprocess=imagenet"


def download() -> Path:
    """The model file, fetched and assembled on first use and then kept for all of this user's projects."""
    path = cache_folder() / f"demo-{sha256(Path(__file__))[:12]}" / "resnet18.onnx"
    if not path.exists():
        from filelock import FileLock

        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                path.with_suffix(".part").write_bytes(_assemble(_fetch_weights()))
                path.with_suffix(".part").replace(path)
    return path


def _fetch_weights() -> Path:
    from huggingface_hub import hf_hub_download

    try:
        weights = Path(hf_hub_download(REPOSITORY, "model.safetensors"))
    except Exception as error:  # the hub's client raises its transport's errors as well as its own
        raise UserError(
            f"The demo's model, {REPOSITORY}, could not be downloaded from huggingface.co ({type(error).__name__})",
            f"Check the network. {OWN_MODEL}",
        ) from error
    if sha256(weights) != WEIGHTS_SHA256:
        raise UserError(f"{weights} does not have the hash that the demo pins", f"Delete it and retry. {OWN_MODEL}")
    return weights


def _assemble(weights_file: Path) -> bytes:
    from onnx import TensorProto, helper, numpy_helper
    from safetensors.numpy import load_file

    weights = load_file(weights_file)
    nodes = []

    def layer(op: str, name: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def convolution(x: str, name: str, norm: str, stride: int) -> str:
        size = weights[f"{name}.weight"].shape[-1]
        x = layer(
            "Conv", name, x, f"{name}.weight", kernel_shape=[size] * 2, strides=[stride] * 2, pads=[size // 2] * 4
        )
        statistics = (f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        return layer("BatchNormalization", norm, x, *statistics)

    x = layer("Relu", "act1", convolution("input", "conv1", "bn1", 2))
    x = layer("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{group}.{index}" for group in range(1, 5) for index in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = layer("Relu", f"{block}.act1", convolution(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        y = convolution(y, f"{block}.conv2", f"{block}.bn2", 1)
        shortcut = convolution(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
        x = layer("Relu", f"{block}.act2", layer("Add", f"{block}.add", y, shortcut))
    x = layer("Flatten", "flatten", layer("GlobalAveragePool", "pool", x))
    layer("Gemm", "logits", x, "fc.weight", "fc.bias", transB=1)

    used = sorted({name for node in nodes for name in node.input} & weights.keys())
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, 3, 224, 224])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 1000])],
        [numpy_helper.from_array(weights[name], name) for name in used],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()
