"""Runs this bundle on LiteRT or tflite_runtime, with a delegate if it names one, or on Arm NN's CpuAcc.

Needs Python 3.8 or later, NumPy and that runtime.
"""

from __future__ import annotations

import ctypes
import os
from importlib import import_module, util
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Dict  # noqa: UP035

import numpy as np

if TYPE_CHECKING:
    from edgeship.targets.tflite.writer.ports import FileInterface, FileTensor

Infer = Callable[[Dict[str, np.ndarray]], Dict[str, np.ndarray]]  # noqa: UP006

VARIABLES = ("ARMNN",)  # prefixes of the environment variables that change the runtime
OLDEST_ARMNN = 33  # the library version of release 23.08; 20.08 computes several int8 layers wrongly
INSTALL_ARMNN = "apt install python3-pyarmnn libarmnn-cpuacc-backend33"


def problems(manifest: dict[str, Any]) -> list[str]:
    """Why this machine cannot run the bundle. Asked before any of the bundle is copied."""
    if manifest["runtime"]["name"] == "armnn":
        return _armnn_problems()
    try:
        return _tflite_problems(manifest["runtime"])
    except ImportError as error:
        return [f"Neither LiteRT nor tflite_runtime can be loaded ({error}); run `pip install ai-edge-litert` there"]


def _tflite(delegated: bool) -> Any:
    """The interpreter's module. A delegate comes with the board's own runtime, which is as a rule tflite_runtime."""
    installed = [name for name in ("ai_edge_litert", "tflite_runtime") if util.find_spec(name)] or ["ai_edge_litert"]
    return import_module(f"{installed[-1 if delegated else 0]}.interpreter")


def _release(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2]]


def _tflite_problems(runtime: dict[str, Any]) -> list[str]:
    delegate, oldest = runtime.get("delegate"), runtime.get("oldest_tflite", "0")
    tflite = _tflite(bool(delegate))
    if tflite.__name__.startswith("tflite_runtime"):  # every release of LiteRT is newer
        version = getattr(import_module("tflite_runtime"), "__version__", "0")
        if _release(version) < _release(oldest):
            return [f"tflite_runtime {version} is too old for this model, which needs {oldest} or later; upgrade it"]
    if delegate:
        try:
            ctypes.CDLL(delegate["library"])  # first, as the runtime prints a traceback if there is no such library
            tflite.load_delegate(delegate["library"], delegate["options"])
        except (OSError, ValueError, AttributeError) as error:  # no library, a refusal, or a library of another kind
            reason = " ".join(str(error).split())
            return [f"The delegate {delegate['library']} cannot be loaded ({reason}); check target.delegate"]
    return []


def _armnn_problems() -> list[str]:
    try:
        import pyarmnn
    except ImportError:
        return [f"PyArmNN is not installed; on Debian 13 run `{INSTALL_ARMNN}` there, or use target=litert"]
    if int(pyarmnn.GetMajorVersion()) < OLDEST_ARMNN:
        return [f"Arm NN {pyarmnn.GetVersion()} is older than release 23.08; upgrade it, or use target=litert"]
    if "CpuAcc" not in str(_armnn_runtime().GetDeviceSpec()):
        return [f"Arm NN has no CpuAcc backend; on an arm64 Debian 13 run `{INSTALL_ARMNN}`"]
    return []


def load(bundle: Path, manifest: dict[str, Any]) -> Infer:
    """A function from the source model's inputs to its outputs, both by name.

    With a delegate, the function's attribute `delegated` counts the operators that it took, and all of them.
    """
    runtime = manifest["runtime"]
    model = Path(bundle) / runtime["model"]
    share = os.environ.get("OMP_NUM_THREADS", "")  # of the cores, when this is one job of several
    threads = int(share) if share.isdecimal() and int(share) else os.cpu_count()
    if runtime["name"] == "armnn":
        return around(on_armnn(model), runtime)
    infer = on_litert(model, threads=threads, delegate=runtime.get("delegate"))
    wrapped = around(infer, runtime)
    vars(wrapped).update(vars(infer))
    return wrapped


def load_decoder(bundle: Path, manifest: dict[str, Any]) -> Callable[[list[Any]], list[Any]] | None:
    """For predict.py: the task's decoder, from its inputs to its outputs. None if this runtime cannot run it."""
    if manifest["runtime"]["name"] == "armnn" or "native" not in manifest["decoder"]:
        return None
    tflite = _tflite(bool(manifest["runtime"].get("delegate")))
    kernels = tflite.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES  # a delegate needs sizes that never change
    file = str(Path(bundle) / manifest["decoder"]["native"])
    interpreter = tflite.Interpreter(file, num_threads=1, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    inputs = interpreter.get_input_details()

    def read(detail: dict[str, Any]) -> Any:
        if 0 in detail["shape"]:  # old releases refuse to hand over an empty tensor
            return np.empty(detail["shape"], detail["dtype"])
        return interpreter.get_tensor(detail["index"])

    def decode(arrays: list[Any]) -> list[Any]:
        for detail, values in zip(inputs, arrays):
            interpreter.set_tensor(detail["index"], values)
        interpreter.invoke()
        return list(map(read, interpreter.get_output_details()))

    return decode


def around(infer: Infer, runtime: FileInterface) -> Infer:
    """Wraps a function of the file's own tensors as one of the source model's inputs and outputs."""
    outputs = runtime["outputs"].items()

    def convert(inputs: dict[str, Any]) -> dict[str, Any]:
        results = infer({port["tensor"]: _encode(inputs[name], port) for name, port in runtime["inputs"].items()})
        return {name: _decode(results, port).astype(port["as"], copy=False) for name, port in outputs}

    return convert


def _encode(values: Any, port: FileTensor) -> Any:
    if port["scale"] is not None:
        limits = np.iinfo(port["dtype"])
        values = np.asarray(values / np.float32(port["scale"]))
        np.rint(values, out=values)  # in place, as fresh memory would cost more than the arithmetic
        values += port["zero_point"]
        values.clip(limits.min, limits.max, out=values)
    values = values.astype(port["dtype"]).transpose(port["axes"])
    if values.ndim and values.shape[-1] <= 4 and not values.flags.c_contiguous:
        # NumPy copies along the last axis, so a picture is four times as quick a channel at a time.
        values = np.stack(list(np.moveaxis(values, -1, 0)), -1)
    return np.ascontiguousarray(values)


def _decode(results: dict[str, Any], port: dict[str, Any]) -> Any:
    if "parts" not in port:
        return _real(results[port["tensor"]].reshape(port["shape"]).transpose(np.argsort(port["axes"])), port)
    whole = np.empty(port["shape"], np.float32)
    for part in port["parts"]:
        values = _strided(results[part["tensor"]], part["sizes"], part["read"], part["read_strides"])
        _strided(whole, part["sizes"], part["write"], part["write_strides"])[...] = _real(values, part)
    return whole


def _strided(values: Any, sizes: list[int], offset: int, strides: list[int]) -> Any:
    width = values.itemsize
    return np.ndarray(sizes, values.dtype, values, offset * width, [stride * width for stride in strides])


def _real(values: Any, port: dict[str, Any]) -> Any:
    if port["scale"] is None:
        return values
    real = values.astype(np.float32, order="C")
    real -= port["zero_point"]
    real *= np.float32(port["scale"])
    return real


def on_litert(
    model: Path, kernels: str = "AUTO", threads: int | None = None, delegate: dict[str, Any] | None = None
) -> Infer:
    tflite = _tflite(bool(delegate))
    interpreter = tflite.Interpreter(
        str(model),
        num_threads=threads,
        experimental_op_resolver_type=tflite.OpResolverType[kernels],
        experimental_delegates=[tflite.load_delegate(delegate["library"], delegate["options"])] if delegate else None,
    )
    # Counted now, as the runtime's own delegate for the CPU takes its share when the tensors are allocated.
    delegated = _delegated(interpreter) if delegate else None
    if delegate and delegated and not delegated["taken"]:
        raise RuntimeError(f"The delegate {delegate['library']} took none of the model's {delegated['of']} operators")
    interpreter.allocate_tensors()
    inputs = {detail["name"]: detail["index"] for detail in interpreter.get_input_details()}
    outputs = {detail["name"]: detail["index"] for detail in interpreter.get_output_details()}

    def infer(tensors: dict[str, Any]) -> dict[str, Any]:
        for name, index in inputs.items():
            interpreter.set_tensor(index, tensors[name])
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in outputs.items()}

    vars(infer)["delegated"] = delegated
    return infer


def _delegated(interpreter: Any) -> dict[str, int]:
    """The runtime lists a delegate's nodes beside the file's operators. It took those that lie within one."""
    nodes = interpreter._get_ops_details()
    own = [node for node in nodes if node["op_name"] != "DELEGATE"]
    producers = {tensor: node for node in own for tensor in node["outputs"]}
    taken = set()
    for part in (node for node in nodes if node["op_name"] == "DELEGATE"):
        given, waiting = set(part["inputs"]), list(part["outputs"])
        while waiting:
            tensor = waiting.pop()
            if tensor not in given and tensor in producers and producers[tensor]["index"] not in taken:
                taken.add(producers[tensor]["index"])
                waiting.extend(producers[tensor]["inputs"])
    return {"taken": len(taken), "of": len(own)}


def _armnn_runtime() -> Any:
    """One for the process, however often this file is loaded: destroying any makes Arm NN forget its backends."""
    import pyarmnn

    if not hasattr(pyarmnn, "edgeship_runtime"):
        pyarmnn.edgeship_runtime = pyarmnn.IRuntime(pyarmnn.CreationOptions())
    return pyarmnn.edgeship_runtime


def on_armnn(model: Path) -> Infer:
    import pyarmnn

    parser, runtime = pyarmnn.ITfLiteParser(), _armnn_runtime()
    network = parser.CreateNetworkFromBinaryFile(str(model))
    # With CpuAcc alone, a layer that it lacks is an error, and not a quiet fall to the reference backend.
    backends = [pyarmnn.BackendId("CpuAcc")]
    optimised, _ = pyarmnn.Optimize(network, backends, runtime.GetDeviceSpec(), pyarmnn.OptimizerOptions())
    identity, _ = runtime.LoadNetwork(optimised)
    inputs = {name: parser.GetNetworkInputBindingInfo(0, name) for name in parser.GetSubgraphInputTensorNames(0)}
    outputs = {name: parser.GetNetworkOutputBindingInfo(0, name) for name in parser.GetSubgraphOutputTensorNames(0)}

    def infer(tensors: dict[str, Any]) -> dict[str, Any]:
        given = pyarmnn.make_input_tensors(list(inputs.values()), [tensors[name] for name in inputs])
        results = pyarmnn.make_output_tensors(list(outputs.values()))
        runtime.EnqueueWorkload(identity, given, results)
        return {name: np.array(values) for name, values in zip(outputs, pyarmnn.workload_tensors_to_ndarray(results))}

    return infer
