"""Setting up the stand-in for TI's tools, and building TIDL bundles without the pipeline."""

import json
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgeship.files import write_json
from edgeship.frames.frameset import FrameSet
from edgeship.frontends.importer import ImportOptions, import_model
from edgeship.frontends.onnx.shapes import make_static
from edgeship.graph import runtime
from edgeship.graph.ir.files import describe_io, save
from edgeship.quantize.quantizer import quantize
from edgeship.quantize.settings import QuantizeSettings
from edgeship.results.finished import as_shipped
from edgeship.targets.base import Build
from edgeship.targets.bundle import seal
from edgeship.targets.tidl.portable.tools import NEEDED
from edgeship.tasks.detection.cut_task import settle_cut
from edgeship.tasks.detection.cutting import at_maps
from support import graphs

STAND_IN = Path(__file__).with_name("ti_stand_in")


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def stand_in(folder, soc="AM68A", interpreter=sys.executable, **act):
    """The values of target.tools and target.python."""
    tools = folder / soc / "tidl_tools"
    tools.mkdir(parents=True, exist_ok=True)
    for name in NEEDED:
        (tools / name).write_text("stand-in")
    variables = [f"PYTHONPATH={STAND_IN}", f"TI_STAND_IN={json.dumps(act)}", "ORT_DISABLE_TELEMETRY=1"]
    command = shlex.join(["env", *variables, "OPENBLAS_NUM_THREADS=1", str(interpreter)])
    return {"tools": str(tools), "python": script(folder / "python", f'ulimit -c 0; exec {command} "$@"')}


def sixteen_bit(outputs=(), weights=()):
    """The part of quantize.json that says which layers have 16-bit outputs, and which only 16-bit weights."""
    return {"sixteen_bit_layers": [{"name": name, "output": name in outputs} for name in (*outputs, *weights)]}


def chain(folder, layers=3):
    """Convolutions n_c0, n_c1, ... with a Relu between each two."""
    body = " ".join(f"c{n} = Conv<pads=[1,1,1,1]>(r{n}, w{n}) r{n + 1} = Relu(c{n})" for n in range(layers - 1))
    body += f" c{layers - 1} = Conv<pads=[1,1,1,1]>(r{layers - 1}, w{layers - 1})"
    weights = {f"w{n}": (3, 3, 3, 3) for n in range(layers)}
    return graphs.write(folder, f"(float[1,3,8,12] r0) => (float[1,3,8,12] c{layers - 1})", body, **weights)


def job(
    folder, source, target, scheme=None, shape=None, frames=None, recipe=None, method="minmax", task=None, **record
):
    """What the earlier stages would leave. `record` overrides parts of quantize.json."""
    imported, quantized, calibration, bundle, notes = parts = [
        folder / name for name in ("import", "quantize", "calibration", "bundle", "notes")
    ]
    for part in parts:
        part.mkdir(parents=True)
    whole = make_static(source, shape)
    static = replace(whole, model=at_maps(whole.model)) if target.decodes_boxes() else whole
    result = import_model(static, target.profile(), ImportOptions(deny=target.deny))
    save(result.model, imported / "float.onnx")
    write_json(imported / "import.json", result.record)
    write_json(imported / "io.json", io := describe_io(result.model))

    names = [tensor["name"] for tensor in io["inputs"]]
    rng = np.random.default_rng(0)
    frames = frames or [rng.standard_normal((3, *item["shape"])).astype(item["dtype"]) for item in io["inputs"]]
    for position, stack in enumerate(frames):
        np.save(calibration / f"{position}.npy", stack)
    write_json(calibration / "index.json", {"inputs": names, "names": ["frame"] * len(frames[0]), "labels": None})

    if target.decodes_boxes():
        samples = [runtime.run(runtime.session(result.model), frame) for frame in FrameSet(calibration)]
        write_json(quantized / "task.json", settle_cut(whole.model, samples, task, 1))
    done = quantize(result.model, FrameSet(calibration), target.scheme(scheme), QuantizeSettings(method=method))
    save(done.model, quantized / "quantized.onnx")
    if done.equalised:
        save(done.equalised, quantized / "equalised.onnx")
    write_json(quantized / "quantize.json", done.record | record)
    chosen = target.scheme(scheme) if done.record["scheme"] else None
    preprocess = {"format": 1, "inputs": dict.fromkeys(names, recipe)}
    return Build(imported, quantized, chosen, FrameSet(calibration), preprocess, bundle, notes)


def sealed(target, work):
    built = target.build(work)
    interface = json.loads((as_shipped(work.bundle.parent, work.imported) / "io.json").read_text())
    seal(work.bundle, target, built, interface, list(work.calibration)[:2])
    return built


def plan(work):
    return json.loads((work.bundle / "handover" / "plan.json").read_text())
