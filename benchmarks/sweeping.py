"""A sweep of six int8 points beside Microsoft Olive, and a sweep of 200 cached points.

Both sides quantise MobileNetV2 in one process, in three ways on 64 frames and on 32, and neither evaluates: Olive runs
OnnxStaticQuantization with min/max ranges, and edgeship runs `quantize=fast flow.until=quantize`. Each is then repeated
on its own cache. The last rows add what Olive's run leaves out: compiling, the gate, the device and the reports.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

from classifiers import CALIBRATION, EVALUATION, tensors
from measure import arguments, peer, table, timed

OLIVE_DATA = """
import numpy as np
from olive.data.registry import Registry

@Registry.register_dataset()
def frames(count):
    return [({"input": frame}, 0) for frame in np.load("calibration.npy")[:count]]
"""
OLIVE_SWEEP = """
import json, sys
from olive.workflows import run
for config in json.load(open("olive.json")):
    assert run(config).has_output_model()
"""
# With its own switch alone, Olive 0.13 still sends a heartbeat, and waits 10 s for it where there is no network.
NO_TELEMETRY = {"OLIVE_DISABLE_TELEMETRY": "1", "CI": "true"}
WAYS = [
    {"per_channel": True},
    {"per_channel": False, "activation_symmetric": True},
    {"per_channel": False, "activation_symmetric": False},
]


def olive_point(model: Path, count: int, number: int) -> dict[str, object]:
    data = {
        "name": "frames",
        "user_script": "olive_data.py",
        "load_dataset_config": {"type": "frames", "count": count},
        "dataloader_config": {"batch_size": 1},
    }
    return {
        "input_model": {"type": "ONNXModel", "model_path": str(model)},
        "data_configs": [data],
        "passes": {"int8": {"type": "OnnxStaticQuantization", "data_config": "frames", **WAYS[number]}},
        "output_dir": f"olive/{count}-{number}",
        "cache_dir": "olive-cache",
    }


def main() -> None:
    options = arguments(__doc__).parse_args()
    model = options.models.resolve() / "mobilenetv2.onnx"
    python = peer("olive", "olive-ai==0.13.*", "onnxruntime", "requests", "opentelemetry-sdk==1.39.1") / "python"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "calibration.npy", tensors(options.pictures, CALIBRATION))
        np.save(folder / "heldout.npy", tensors(options.pictures, EVALUATION[:16]))
        (folder / "olive_data.py").write_text(OLIVE_DATA)
        points = [olive_point(model, count, number) for count in (64, 32) for number in range(len(WAYS))]
        (folder / "olive.json").write_text(json.dumps(points))
        ours = ["edgeship", "run", "-m", f"model.path={model}", "frames.path=calibration.npy", "quantize=fast"]
        ours += ["evaluate.frames=heldout.npy", "evaluate.gate=false", "quantize.mixed=false"]
        grid = ["quantize.scheme=per_channel,per_tensor,power_of_two", "frames.count=64,32"]
        rows: list[list[object]] = []
        cold, repeated = (timed(python, "-c", OLIVE_SWEEP, folder=folder, **NO_TELEMETRY).seconds for _ in range(2))

        def compare(title: str, theirs: float, *extra: str) -> None:
            mine = timed(*ours, *grid, "flow.until=quantize", *extra, folder=folder).seconds
            rows.append([title, mine, theirs, theirs / mine])

        compare("six points, cold, two joblib jobs", cold, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
        timed("edgeship", "gc", "--all", folder=folder)
        compare("six points, cold", cold)
        compare("six points, repeated", repeated)
        rows.append(["the remaining stages of the six, cold", timed(*ours, *grid, folder=folder).seconds, "", ""])
        # Settings that change no result make 200 points out of four results, each verified and reported in full.
        many = ["quantize.scheme=per_channel,per_tensor", "frames.count=64,32", "flow.retries=range(0,50)"]
        rows.append(["200 cached points, all stages", timed(*ours, *many, folder=folder).seconds, "", ""])
    table("Sweeps", ["", "edgeship, s", "Olive, s", "ratio"], rows)


if __name__ == "__main__":
    main()
