"""The part of npus.py that runs beside rknn-toolkit2: from float.onnx and two sets of frames to outputs.npy."""

from pathlib import Path

import numpy as np

from edgeship.targets.rockchip import runner, tasks


def rockchips_recipe(soc):
    """The toolkit's defaults. It cannot simulate a file that it has saved, so it quantises and runs in one go."""
    frames = np.load("calibration.npy")
    for index, frame in enumerate(frames):
        np.save(f"frame_{index}.npy", frame[None])
    Path("dataset.txt").write_text("".join(f"frame_{index}.npy\n" for index in range(len(frames))))
    toolkit = tasks.build_with("float.onnx", False, "dataset.txt", target_platform=soc)
    tasks.succeed("init_runtime", toolkit.init_runtime())
    np.save("outputs.npy", [runner.infer(toolkit, [frame[None]])[0] for frame in np.load("scored.npy")])
