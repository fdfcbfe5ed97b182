"""The QDQ model itself, run by ONNX Runtime's CPU provider."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from edgeship.quantize.schemes import SCHEMES, LayerCosts, Scheme
from edgeship.targets.base import Build, Built, Target

if TYPE_CHECKING:
    from edgeship.graph.partition.constraints import Profile

# From kernels timed on one core with AVX2. HardSwish has no integer kernel, and 16-bit layers compute in float.
COSTS = LayerCosts(
    value=20,
    weight=7,
    depthwise=3.5,
    sixteen_bits=3,
    splits={"HardSwish": -20, "HardSigmoid": 0, "Sigmoid": 24},
    price=3,
)


@dataclass
class OnnxRuntime(Target):
    def profile(self) -> Profile:
        from edgeship.graph.partition.constraints import Profile

        return Profile(self.name)

    def schemes(self) -> list[Scheme]:
        return [
            replace(
                scheme,
                has_16_bits=True,
                float_decoding=True,
                float_norms=True,
                biased_products=True,
                onnxruntime_kernels=True,
                convolved_gates=True,
                folds_hard_sigmoids=True,
                costs=COSTS,
                tied=(*scheme.tied, "Resize", "Expand", "Tile"),
            )
            for scheme in SCHEMES.values()
        ]

    def build(self, job: Build) -> Built:
        from edgeship.graph.ir.files import load
        from edgeship.targets.onnxruntime.releases import oldest_release

        # It ships as it is. The weights were solved for this graph's rounding, so even a rewrite that rounds less,
        # such as merging a gate's layers, loses accuracy.
        source = job.quantized / "quantized.onnx"
        shutil.copyfile(source, job.bundle / "model.onnx")
        oldest = oldest_release(load(source).graph)
        return Built({"name": "onnxruntime", "model": "model.onnx", "oldest_onnxruntime": oldest})

    def c_runtime(self) -> Path:
        return Path(__file__).with_name("templates")


TARGET = OnnxRuntime
