"""From ONNX to a full-integer TFLite file: edgeship beside onnx2tf.

Both get the same model and the 64 calibration frames of classifiers.py, in a fresh process with nothing cached.
edgeship's time is all of `edgeship run target=litert device=none`, which also evaluates 8 frames. onnx2tf runs with
each of its back ends, and is stopped once its full-integer file is written, as it would go on to make 16-bit ones.
Flips are counted on the other 936 pictures with LiteRT's default kernels. Latency is the least of 30 runs on one
thread. onnx2tf needs Python 3.12, which uv must be able to find or fetch.
"""

import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import classifiers
from edgeship.graph.runtime import session
from measure import Cost, arguments, peer, table, timed

UNTIL_WRITTEN = """
import os, sys, threading, time
import onnx2tf
wanted = sys.argv.pop(1)
def watch():
    while not os.path.exists(wanted):
        time.sleep(0.05)
    time.sleep(0.1)
    os._exit(0)
threading.Thread(target=watch, daemon=True).start()
onnx2tf.main()
"""


def ours(model: Path, folder: Path, preset: str) -> tuple[Cost, Path]:
    frames = [f"frames.path={folder / 'calibration.npy'}", f"evaluate.frames={folder / 'heldout.npy'}"]
    settings = ["target=litert", "device=none", "evaluate.gate=false", f"quantize={preset}", "out=out"]
    (folder / preset).mkdir()
    cost = timed("edgeship", "run", f"model.path={model}", *frames, *settings, folder=folder / preset)
    return cost, folder / preset / "out/bundle/model.tflite"


def onnx2tf(model: Path, folder: Path, backend: str) -> tuple[Cost, Path]:
    programs = peer("onnx2tf", "onnx2tf[tensorflow]==2.6.9", python="3.12")
    copy, result = folder / f"{backend}.onnx", folder / backend / f"{backend}_full_integer_quant.tflite"
    copy.write_bytes(model.read_bytes())  # it simplifies its input in place
    frames = ["-cind", session(model).get_inputs()[0].name, folder / "nhwc.npy", 0, 1]
    command = [result, "-i", copy, "-o", result.parent, "-tb", backend, "-oiqt", *frames, "-v", "error"]
    path = f"{programs}:/usr/bin:/bin"
    return timed(programs / "python", "-c", UNTIL_WRITTEN, *command, folder=folder, check=False, PATH=path), result


def on_litert(file: Path, frames: np.ndarray) -> tuple[np.ndarray, float]:
    """The answers, and the milliseconds for one frame."""
    interpreter = Interpreter(str(file), num_threads=1)
    interpreter.allocate_tensors()
    [source], [result] = interpreter.get_input_details(), interpreter.get_output_details()
    scale, zero_point = source["quantization"]

    def classify(frame: np.ndarray) -> np.ndarray:
        steps = np.clip(np.rint(frame.transpose(0, 2, 3, 1) / scale) + zero_point, -128, 127)
        interpreter.set_tensor(source["index"], steps.astype(np.int8))
        interpreter.invoke()
        return interpreter.get_tensor(result["index"])

    answers, times = classifiers.answers(classify, frames), []
    for _ in range(30):
        start = time.perf_counter()
        interpreter.invoke()
        times.append(time.perf_counter() - start)
    return answers, 1000 * min(times)


def compare(model: Path, pictures: Path, folder: Path, tools: list[str]) -> list[list[object]]:
    calibration = classifiers.tensors(pictures, classifiers.CALIBRATION)
    np.save(folder / "calibration.npy", calibration)
    np.save(folder / "nhwc.npy", np.ascontiguousarray(calibration.transpose(0, 2, 3, 1)))
    np.save(folder / "heldout.npy", classifiers.tensors(pictures, classifiers.EVALUATION[:8]))
    # Every conversion comes before the pictures are loaded, because a child's peak memory starts at its parent's.
    made = {tool: (ours if tool in ("default", "fast") else onnx2tf)(model, folder, tool) for tool in tools}
    frames = classifiers.tensors(pictures, classifiers.EVALUATION)
    expected, rows = classifiers.answers(classifiers.onnx_classifier(model), frames), []
    for tool, (cost, file) in made.items():
        row: list[object] = [model.stem, f"edgeship {tool}" if tool in ("default", "fast") else f"onnx2tf {tool}"]
        try:
            got, milliseconds = on_litert(file, frames)
        except (ValueError, RuntimeError):
            rows.append([*row, "no file that loads", *[""] * 5])
            continue
        before: object = ""
        if (qdq := file.parents[1] / "quantized.onnx").exists():
            before = classifiers.flips(expected, classifiers.answers(classifiers.onnx_classifier(qdq), frames))
        costs = [cost.seconds, cost.cpu_seconds, round(cost.peak_mb)]
        rows.append([*row, *costs, classifiers.flips(expected, got), before, milliseconds])
    return rows


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--names", nargs="+", default=["mobilenetv2"], help="classifiers; each takes over a minute")
    tools = ["default", "fast", "tf_converter", "flatbuffer_direct"]
    parser.add_argument("--tools", nargs="+", choices=tools, default=tools)
    options, rows = parser.parse_args(), []
    for name in options.names:
        # A process for each model gives the pictures' memory back.
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as pool:
            model = (options.models / f"{name}.onnx").resolve()
            rows += pool.submit(compare, model, options.pictures, Path(folder), options.tools).result()
    header = ["Model", "Tool", "Seconds", "CPU seconds", "Peak MB", "Flips %", "QDQ model's flips %", "LiteRT ms"]
    table("ONNX to full-integer TFLite", header, rows)


if __name__ == "__main__":
    main()
