"""Running graphs on ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime

from edgeship import cores

Feed = dict[str, np.ndarray]


def session(
    model: ir.Model | Path | bytes, *, optimise: bool = False, threads: int = 0, pooled: bool = True
) -> onnxruntime.InferenceSession:
    """By default the graph runs as written, so that a comparison sees our edits and not the runtime's."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads or cores.available()
    options.enable_cpu_mem_arena = pooled  # a pool pays only when the session runs more than once
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Without this, int8 products saturate at 16 bits on x86 processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = ir.to_proto(model).SerializeToString() if isinstance(model, ir.Model) else model
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run(runner: onnxruntime.InferenceSession, feed: Feed) -> Feed:
    names = [output.name for output in runner.get_outputs()]
    return dict(zip(names, runner.run(names, feed)))
