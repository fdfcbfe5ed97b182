"""Running a file on LiteRT in a process of its own. LiteRT trusts a file, so a damaged one can crash it or hang it."""

import pickle
import resource
import signal
import subprocess
import sys
import warnings
from collections.abc import Collection, Mapping

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

MOST_SECONDS = 60  # of CPU time, which a busy machine does not stretch

Arrays = Mapping[int, np.ndarray]  # by tensor


def interpret_apart(model: bytes, feed: Arrays, wanted: Collection[int], largest: int) -> Arrays:
    """As `interpret`. Whatever goes wrong is a RuntimeError."""
    request = pickle.dumps((model, feed, wanted, largest))
    done = subprocess.run([sys.executable, "-P", __file__], input=request, capture_output=True)
    if done.returncode == -signal.SIGXCPU:
        raise RuntimeError(f"one run takes over {MOST_SECONDS} s")
    if done.returncode < 0:
        raise RuntimeError(f"it crashes ({signal.strsignal(-done.returncode)})")
    if done.returncode:
        raise RuntimeError(done.stderr.decode(errors="replace").strip().rpartition("Error: ")[2])
    return pickle.loads(done.stdout)


def interpret(model: bytes, feed: Arrays, wanted: Collection[int], largest: int) -> Arrays:
    """What the `wanted` tensors hold after one run. None may have more than `largest` elements."""
    with warnings.catch_warnings(action="ignore"):  # that keeping every tensor is meant for debugging
        interpreter = Interpreter(
            model_content=model,
            num_threads=1,
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            experimental_preserve_all_tensors=True,
        )
    for index, array in feed.items():
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    for tensor in interpreter.get_tensor_details():
        if np.prod(tensor["shape"], dtype=float) > largest:
            raise RuntimeError(f"tensor '{tensor['name']}' would be {tensor['shape']}, which is above the size limit")
    for index, array in feed.items():
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return {index: np.asarray(interpreter.get_tensor(index)) for index in wanted}


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, resource.getrlimit(resource.RLIMIT_CPU)[1]))
    pickle.dump(interpret(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
