"""Running graphs on ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime

from edgeship import cores

Feed = dict[str, np.ndarray]


def session(
    model: ir.Model | Path | bytes,
    *,
    optimise: bool = False,
    threads: int = 0,
    pooled: bool = True,
    planned: bool = True,
    stock: bool = False,
) -> onnxruntime.InferenceSession:
    """By default the graph runs as written, so that a comparison sees our edits and not the runtime's.

    A user's quantised source, and a half-written model for an NPU, have weights that the fast int8 kernels of some CPUs
    saturate on, so exact ones are asked for. `stock` is for measuring a finished file as an application would load it.
    """
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads or cores.available()
    options.enable_cpu_mem_arena = pooled  # a pool pays only when the session runs more than once
    options.enable_mem_pattern = planned  # one block for all tensors, which comes on top of the first run's pool
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.x64quantprecision", "0" if stock else "1")
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = ir.to_proto(model).SerializeToString() if isinstance(model, ir.Model) else model
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run(runner: onnxruntime.InferenceSession, feed: Feed) -> Feed:
    """Runs a session on inputs given by name, and returns its outputs by name."""
    names = [output.name for output in runner.get_outputs()]
    return dict(zip(names, runner.run(names, feed)))
