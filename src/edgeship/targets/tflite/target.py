"""The targets `litert` and `armnn`: one TFLite back end, which writes for the runtime that the target names."""

from __future__ import annotations

import platform
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from importlib import metadata, util
from pathlib import Path
from typing import TYPE_CHECKING, cast

from edgeship import cores
from edgeship.errors import UserError, missing_extra
from edgeship.quantize.schemes import SCHEMES, LayerCosts, Scheme
from edgeship.results.bundle import MANIFEST
from edgeship.targets.base import Build, Built, Variant
from edgeship.targets.tflite.delegate import Delegating
from edgeship.targets.tflite.writer.scheme import with_16_bit_activations, with_int8_rules

if TYPE_CHECKING:
    import onnx_ir as ir

    from edgeship.frames.frameset import Feed
    from edgeship.graph.partition.constraints import Profile
    from edgeship.targets.tflite.backend import TFLiteSettings
    from edgeship.targets.tflite.runtime import TFLiteRuntime

# From XNNPACK's kernels, timed on one core with AVX2. It has no int8 HardSwish, and nothing for int16.
LITERT_COSTS = LayerCosts(
    value=10,
    weight=4,
    depthwise=3,
    sixteen_bits=10,
    splits={"HardSwish": -150, "HardSigmoid": 0, "Sigmoid": 15},
    price=3,
)


def _runtimes(delegated: bool = False) -> tuple[TFLiteRuntime, ...]:
    from edgeship.targets.tflite.armnn.runtime import ARMNN
    from edgeship.targets.tflite.litert.runtime import LITERT, WITH_DELEGATE

    return WITH_DELEGATE if delegated else LITERT, ARMNN


@dataclass
class TFLite(Delegating):
    def runtime(self, delegated: bool = False) -> TFLiteRuntime:
        for runtime in _runtimes(delegated):
            if runtime.name == self.name:
                return runtime
        raise UserError(f"There is no TFLite runtime called '{self.name}'", "Set target to litert or armnn.")

    def profile(self) -> Profile:
        return self.runtime().profile

    @classmethod
    def operator_tables(cls) -> Mapping[str, Mapping[Variant, Profile]]:
        return {"TFLite": {(runtime.name,): runtime.profile for runtime in _runtimes()}}

    def schemes(self) -> list[Scheme]:
        schemes = [replace(with_int8_rules(scheme), convolved_gates=True) for scheme in SCHEMES.values()]
        if self.name != "litert" or self.delegate:  # Arm NN has no int16, nor have most delegates
            return schemes
        # Its fast kernels have none either, so only a detector's decoding, and a stream's state and squares, get them.
        return [
            replace(
                with_16_bit_activations(scheme),
                has_16_bits=False,
                wide_decoding=True,
                wide_roots=True,
                float_norms=True,
                costs=LITERT_COSTS,
            )
            for scheme in schemes
        ]

    def build_key(self) -> dict[str, object]:
        delegate = self.delegate_settings()
        if delegate and self.name != "litert":
            raise UserError(f"target={self.name} loads no delegate", "Use target=litert with target.delegate.")
        try:
            return self.profile_key() | {"litert": metadata.version("ai-edge-litert"), "delegate": delegate}
        except metadata.PackageNotFoundError:
            raise missing_extra(f"target={self.name}", "litert") from None

    def build(self, job: Build) -> Built:
        from edgeship.targets.tflite.backend import build

        return build(job, self.runtime(bool(self.delegate)), self.delegate_settings())

    def c_runtime(self) -> Path:
        return Path(__file__).with_name("templates")

    def native_decoder(self, decoder: ir.Model, bundle: Path) -> str:
        from edgeship.targets.tflite.decoder import FILE, translate

        (bundle / FILE).write_bytes(translate(decoder))
        return FILE

    def runs_here(self) -> bool:
        if self.delegate:  # it is the board's
            return False
        return self.name == "litert" or (platform.machine() == "aarch64" and util.find_spec("pyarmnn") is not None)

    def host_runtime(self) -> str:
        """LiteRT for either target, so that the results do not depend on whether this machine has Arm NN."""
        return "litert"

    def run(self, bundle: Path, frames: Iterable[Feed]) -> Iterator[Feed]:
        from edgeship.targets.tflite.litert.notices import without_notices
        from edgeship.targets.tflite.runner import around, on_litert

        runtime = cast("TFLiteSettings", MANIFEST.read(bundle)["runtime"])
        with without_notices():
            infer = on_litert(bundle / runtime["model"], threads=cores.available())
        return map(around(infer, runtime), frames)


TARGET = TFLite
