"""Finishes a prepared bundle. Run it with the Python that has TI's ONNX Runtime; it needs only NumPy besides."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgeship.errors import UserError
from edgeship.frames.closed_loop import steps
from edgeship.targets.tidl.portable.agreement import box_error, value_error
from edgeship.targets.tidl.portable.compiler import compile_bundle
from edgeship.targets.tidl.portable.emulation import emulate
from edgeship.targets.tidl.portable.plan import FRAMES, read_plan
from edgeship.targets.tidl.portable.standalone import import_bundle
from edgeship.targets.tidl.portable.tasks import read_frames
from edgeship.targets.tidl.portable.tools import LOG, TidlTools
from edgeship.targets.toolchain.identity import file_sha256

if TYPE_CHECKING:
    from edgeship.results.bundle import Manifest

REAL_FRAMES = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", default=os.environ.get("TIDL_TOOLS_PATH"), help="TI's tidl_tools folder")
    parser.add_argument("--time-limit", type=float, default=7200, help="seconds, for each run of TI's tools")
    parser.add_argument("--max-error", type=float, default=0.5, help="of TI's emulator against the CPU")
    parser.add_argument("--standalone", action="store_true", help="use tidl_model_import.out, for TIDL-RT")
    arguments = parser.parse_args()
    if not arguments.tools:
        parser.error("give --tools, or set TIDL_TOOLS_PATH")
    bundle = Path(__file__).resolve().parents[1]
    log = bundle / "handover" / LOG
    try:
        manifest = _intact_manifest(bundle)
        folder = str(Path(arguments.tools).absolute())
        tools = TidlTools(folder, sys.executable, (), read_plan(bundle)["soc"], arguments.time_limit)
        if arguments.standalone:
            print(*import_bundle(tools, bundle, log), f"Imported into {bundle / 'tidlrt'}, and not run.", sep="\n")
        elif manifest["status"] == "prepared":
            print(*finish(tools, bundle, manifest, arguments.max_error), f"Compiled {bundle}.", sep="\n")
        else:
            print(f"{bundle} is compiled already.")
    except (UserError, OSError) as error:
        sys.exit(f"Failed: {error}" + (f"\nTI's log is {log}" if log.exists() else ""))


def finish(tools: TidlTools, bundle: Path, manifest: Manifest, max_error: float) -> list[str]:
    """The manifest changes last, so a bundle that fails on the way stays `prepared`."""
    compiled = compile_bundle(tools, bundle, bundle / "handover" / LOG)
    runtime = {**manifest["runtime"], "subgraphs": compiled.subgraphs}
    manifest = manifest | {"status": "compiled", "remaining": None, "runtime": runtime}
    try:
        outputs, error = _reference_outputs(tools, bundle, manifest)
        if not error <= max_error:
            measure = "the share of boxes" if read_plan(bundle)["tail"] else "RMS error over spread"
            raise UserError(
                f"TI's emulator is {error:.2f} from the same model on the CPU ({measure})",
                "Run edgeship with target.tools set, so that the accuracy gate judges it, or raise --max-error.",
            )
    except BaseException:
        shutil.rmtree(bundle / "artifacts")
        raise
    for position, values in enumerate(outputs):
        np.save(bundle / f"reference/output_{position}.npy", values)
    added = [*bundle.glob("artifacts/*"), *bundle.glob("reference/output_*.npy")]
    names = {*manifest["files"], *(path.relative_to(bundle).as_posix() for path in added if path.is_file())}
    files = {name: file_sha256(bundle / name) for name in sorted(names) if not name.startswith("handover/")}
    finished = manifest | {"files": files, "emulation_error": error}
    (bundle / "manifest.part").write_text(json.dumps(finished, indent=1) + "\n")
    (bundle / "manifest.part").replace(bundle / "manifest.json")
    closing = f"TI's emulator is {error:.3f} from the CPU. The accuracy gate judged edgeship's simulation."
    return [*compiled.findings, closing]


def _reference_outputs(tools: TidlTools, bundle: Path, manifest: Manifest) -> tuple[list[np.ndarray], float]:
    """Each output of TI's emulator over the reference frames, and the worst one's error against the CPU."""
    plan, names = read_plan(bundle), [tensor["name"] for tensor in manifest["inputs"]]
    stacks = [np.load(bundle / f"reference/input_{position}.npy") for position in range(len(names))]
    frames = [list(map(np.asarray, tensors)) for tensors in zip(*stacks)]
    if plan["tail"]:  # a detector finds nothing in made-up frames
        frames += islice(read_frames(bundle / FRAMES, plan["inputs"]), REAL_FRAMES)
    feeds, emulator = [dict(zip(names, frame)) for frame in frames], partial(emulate, tools, bundle, manifest)
    pairs = list(
        steps(emulator, feeds, manifest["state"]) if "state" in manifest else zip(feeds, list(emulator(feeds)))
    )
    emulated = _by_output([list(outputs.values()) for _, outputs in pairs])
    expected = _by_output(_on_cpu(bundle / plan["model"], [[feed[name] for name in names] for feed, _ in pairs]))
    if not plan["tail"]:
        return emulated, float(np.max(list(map(value_error, expected, emulated, plan["output_spans"]))))
    if (error := box_error(expected, emulated)) is None:
        cause = "The first calibration frames hold no confident box by which to check TI's detection layer"
        raise UserError(cause, "Calibrate on frames with objects in them, or run edgeship with target.tools set.")
    return [values[: len(stacks[0])] for values in emulated], error


def _on_cpu(model: Path, frames: list[list[np.ndarray]]) -> list[list[np.ndarray]]:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(str(model), settings, ["CPUExecutionProvider"])
    names = [tensor.name for tensor in session.get_inputs()]
    return [session.run(None, dict(zip(names, frame))) for frame in frames]


def _by_output(by_frame: list[list[np.ndarray]]) -> list[np.ndarray]:
    return [np.stack(values) for values in zip(*by_frame)]


def _intact_manifest(bundle: Path) -> Manifest:
    manifest: Manifest = json.loads((bundle / "manifest.json").read_bytes())
    for name, digest in manifest["files"].items():
        if not (bundle / name).is_file() or file_sha256(bundle / name) != digest:
            raise UserError(f"{name} is missing, or is not the file that was prepared", "Copy the bundle again.")
    return manifest


if __name__ == "__main__":
    main()
