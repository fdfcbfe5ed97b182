"""A product that is all cached, by each entry point: one model on five targets, and ten models.

The models are single convolutions, since a cached build costs the same whatever it holds, but for hashing its files.
The two targets that run on this machine are deployed to it.
"""

import shutil
import tempfile
from operator import attrgetter
from pathlib import Path

import numpy as np
import onnx
import yaml
from onnx import TensorProto, helper, numpy_helper

from measure import Cost, arguments, table, timed
from prefect_server import prefect_server

TARGETS = ("onnxruntime", "litert", "tda4vm", "am62a", "am68a")
SHAPE = [1, 4, 16, 16]


def product(folder: Path, count: int) -> None:
    random, models = np.random.default_rng(0), {}
    (folder / "conf/product").mkdir(parents=True)
    np.save(folder / "frames.npy", random.normal(size=(128, *SHAPE[1:])).astype(np.float32))
    for index in range(count):
        weights = numpy_helper.from_array(random.normal(size=(4, 4, 3, 3)).astype(np.float32), "w")
        ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, SHAPE)] for name in "xy"]
        graph = helper.make_graph([helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)], "one", *ends, [weights])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        onnx.save(model, folder / f"{index}.onnx")
        models[f"model{index}"] = {"model": {"path": f"{index}.onnx"}, "frames": {"path": "frames.npy"}}
    boards = {target: {"target": target} for target in TARGETS}
    (folder / "conf/product/all.yaml").write_text(yaml.safe_dump({"models": models, "boards": boards}))
    (folder / "params.yaml").write_text("overrides: [product=all, quantize=minmax]\n")


def median(*command: str, folder: Path) -> Cost:
    return sorted((timed(*command, folder=folder, PREFECT_API_URL="") for _ in range(3)), key=attrgetter("seconds"))[1]


def main() -> None:
    arguments(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as root:
        few, many = folders = [Path(root, name) for name in ("few", "many")]
        for folder, count in (few, 1), (many, 10):
            product(folder, count)
            if folder == many:  # its first model is the same
                shutil.copytree(few / "data/store", many / "data/store")
            timed("edgeship", "init", folder=folder)
            timed("dvc", "repro", folder=folder)
        commands = ("edgeship run", "dvc repro")
        costs = {f"`{command}`": [median(*command.split(), folder=each) for each in folders] for command in commands}
        with prefect_server(Path(root, "prefect")) as prefect:  # last, as it goes on recording after a run has ended
            costs["`edgeship run` as a Prefect flow run"] = [
                timed("edgeship", "run", folder=folder, **prefect) for folder in folders
            ]
    rows: list[list[object]] = [
        [name, five.seconds, fifty.seconds, fifty.seconds / five.seconds, five.cpu_seconds, fifty.cpu_seconds]
        for name, (five, fifty) in costs.items()
    ]
    table("A cached product", ["", "5 builds, s", "50 builds, s", "ratio", "5 builds, CPU s", "50 builds, CPU s"], rows)


if __name__ == "__main__":
    main()
