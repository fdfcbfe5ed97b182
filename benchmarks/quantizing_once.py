"""One quantiser on one model, for quantizing.py: TOOL SCHEME MODEL FRAMES.npy OUT. Prints its seconds and peak kB.

The clock covers reading the model, quantising and writing the result; it leaves out importing the tool.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx


class Frames:
    """Read one at a time, so that no tool is charged for holding them."""

    def __init__(self, file: Path, name: str) -> None:
        self.file, self.name = file, name

    def __len__(self) -> int:
        return len(np.load(self.file, mmap_mode="r"))

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        return {self.name: np.array(np.load(self.file, mmap_mode="r")[index][None])}


Quantiser = Callable[[Path, Path, Path], None]


def with_edgeship(method: str, scheme: str) -> Quantiser:
    from edgeship.graph.ir.files import load, save
    from edgeship.quantize.quantizer import quantize
    from edgeship.quantize.settings import QuantizeSettings
    from edgeship.targets.onnxruntime.target import OnnxRuntime

    def run(source: Path, frames: Path, out: Path) -> None:
        model, settings = load(source), QuantizeSettings(method, mixed=False)
        feeds = Frames(frames, str(model.graph.inputs[0].name))
        quantised = quantize(model, feeds, OnnxRuntime("onnxruntime").scheme(scheme), settings).model
        save(quantised, out)

    return run


def with_nncf(scheme: str, seven_bits: bool) -> Quantiser:
    import nncf
    import nncf.onnx.quantization.quantize_model
    from nncf.quantization.advanced_parameters import QuantizationParameters

    def run(source: Path, frames: Path, out: Path) -> None:
        model = onnx.load(source)
        feeds = Frames(frames, model.graph.input[0].name)
        is_transformer = any(node.op_type == "LayerNormalization" for node in model.graph.node)
        weights = QuantizationParameters(per_channel=scheme == "per_channel")
        result = nncf.quantize(
            model,
            nncf.Dataset(range(len(feeds)), feeds.__getitem__),
            subset_size=len(feeds),
            preset=nncf.QuantizationPreset.MIXED if scheme == "per_channel" else nncf.QuantizationPreset.PERFORMANCE,
            model_type=nncf.ModelType.TRANSFORMER if is_transformer else None,
            advanced_parameters=nncf.AdvancedQuantizationParameters(
                weights_quantization_params=weights,
                overflow_fix=nncf.OverflowFix.ENABLE if seven_bits else nncf.OverflowFix.DISABLE,
            ),
        )
        onnx.save(result, out)

    return run


def with_onnxruntime(scheme: str, seven_bits: bool) -> Quantiser:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def __init__(self, feeds: Frames) -> None:
            self.feeds = (feeds[index] for index in range(len(feeds)))

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.feeds, None)

    def run(source: Path, frames: Path, out: Path) -> None:
        model, per_channel = onnx.load(source), scheme == "per_channel"
        quantization.quantize_static(
            model,
            out,
            Reader(Frames(frames, model.graph.input[0].name)),
            per_channel=per_channel,
            reduce_range=seven_bits,
            activation_type=quantization.QuantType.QUInt8 if per_channel else quantization.QuantType.QInt8,
            extra_options={"ActivationSymmetric": not per_channel},
        )

    return run


if __name__ == "__main__":
    tool, scheme, *paths = sys.argv[1:]
    peers = {"NNCF": with_nncf, "ONNX Runtime": with_onnxruntime}
    tool, seven_bits = tool.removesuffix(", 7 bits"), tool.endswith(", 7 bits")
    quantiser = (
        peers[tool](scheme, seven_bits) if tool in peers else with_edgeship(tool.replace("default", "solved"), scheme)
    )
    start = time.perf_counter()
    quantiser(*map(Path, paths))
    seconds = time.perf_counter() - start
    # Unlike ru_maxrss, this does not start from the parent's peak.
    peak_kb = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    print(f"\n{seconds} {peak_kb}")
