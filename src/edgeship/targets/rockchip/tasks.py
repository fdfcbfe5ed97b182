"""What runs in the interpreter that has rknn-toolkit2, with a workspace as its folder."""

import json
import re
import sys
import types
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from edgeship.targets.rockchip import runner

SOURCE = "model.onnx"
MODEL = "model.rknn"
OPTIMIZATION_LEVEL = 2  # the default, 3, reorders arithmetic across our scales, and costs MobileNetV3 2 dB
ENDLESS_RULE = "swap_reshape_transpose_v2"  # it never ends on a Transpose of fewer than four axes
ADVICE = re.compile(r"You can add disable_rules=\['(\w+)'\]")
LOG = "tool.log"  # the workspace's, which has all that this process prints


def new_toolkit(verbose: bool = False) -> Any:
    if "torch" not in sys.modules and find_spec("torch") is None:
        _do_without_torch()
    from rknn.api import RKNN

    return RKNN(verbose=verbose)


def _do_without_torch() -> None:
    """The toolkit imports PyTorch, which with CUDA is 5 GB. Of what we call, only a few optional rules use it.

    These are the two names that its import touches. Any real use of PyTorch raises AttributeError.
    """
    torch, layers = types.ModuleType("torch"), types.ModuleType("torch.nn")
    vars(layers).update(Module=object)
    vars(torch).update(nn=layers, no_grad=lambda: lambda function: function)
    sys.modules.update({"torch": torch, "torch.nn": layers})


def check() -> None:
    new_toolkit()


def build(soc: str, source: str, verbose: bool) -> Any:
    """With no dataset, the toolkit takes the scales of the QDQ model."""
    return build_with(source, verbose, None, target_platform=soc, optimization_level=OPTIMIZATION_LEVEL)


def build_with(source: str, verbose: bool, dataset: str | None, **config: object) -> Any:
    """An optimising rule that raises is switched off, as the toolkit itself advises, and the build starts again."""
    disabled = [ENDLESS_RULE]
    while True:
        toolkit = new_toolkit(verbose)
        toolkit.config(disable_rules=list(disabled), **config)
        succeed("load_onnx", toolkit.load_onnx(source))
        try:
            succeed("build", toolkit.build(do_quantization=dataset is not None, dataset=dataset))
        except ValueError:
            sys.stdout.flush()
            advised = set(ADVICE.findall(Path(LOG).read_text(errors="replace"))).difference(disabled)
            if not advised:
                raise
            disabled += sorted(advised)
        else:
            return toolkit


def compile_model(soc: str) -> None:
    succeed("export_rknn", build(soc, SOURCE, verbose=True).export_rknn(MODEL))


def start_simulator(bundle: str) -> Callable[[list[Any]], list[Any]]:
    """The simulator cannot load a .rknn, so the model that it was compiled from is built again."""
    manifest = json.loads(Path(bundle, "manifest.json").read_text())
    runtime, names = manifest["runtime"], [port["name"] for port in manifest["inputs"]]
    toolkit = build(runtime["soc"], str(Path(bundle, runtime["source"])), verbose=False)
    succeed("init_runtime", toolkit.init_runtime())

    def simulate(inputs: list[Any]) -> list[Any]:
        outputs = runner.infer(toolkit, [inputs[names.index(name)] for name in runtime["inputs"]])
        return runner.as_declared(outputs, manifest["outputs"])

    return simulate


def succeed(call: str, status: int) -> None:
    """Some of the toolkit's failures raise, and others only return -1."""
    if status != 0:
        raise RuntimeError(f"{call} returned {status}")
