"""Where a target's own layer finishes a model's outputs, as when it turns a detector's maps into rows of boxes.

The bundle then has other outputs than the source model. So the target writes what they are judged by into a folder
beside the bundle: io.json and task.json, and float.onnx, quantized.onnx and equalised.onnx with such outputs.
"""

from pathlib import Path

FINISHED = "finished"  # in the compile stage's folder


def as_shipped(compiled: Path, earlier: Path) -> Path:
    """The folder to read those files from: that one if the target wrote it, and otherwise the earlier stage's."""
    return compiled / FINISHED if (compiled / FINISHED).is_dir() else earlier
