"""Each command and entry point, on a small model (PNet) and on the demo (ResNet-18).

Whole processes are timed, start-up included, after the demo's download. A cold run has an empty store. Anything that
can be repeated is the median of three. Prefect's times are `edgeship run` against a server on loopback, whose own CPU
time is not counted. The device is this machine.
"""

import json
import tempfile
from operator import attrgetter
from pathlib import Path

from edgeship.demo import resnet
from measure import Cost, arguments, table, timed
from prefect_server import prefect_server

PHOTOS = Path(__file__).parents[1] / "data" / "demo" / "groceries"
PNET = Path(__file__).resolve().parents[1] / "tests/fixtures/pnet.onnx"
MODELS = {
    "PNet": [f"model.path={PNET}", "model.shape=[1,96,96,3]", f"frames.path={PHOTOS}", "preprocess=inception"],
    "ResNet-18 (the demo)": [],
}
POINTS = "flow.retries=range(0,10)"  # which change no result


def median(*command: object, folder: Path, **env: str) -> Cost:
    return sorted((timed(*command, folder=folder, **env) for _ in range(3)), key=attrgetter("seconds"))[1]


def project(root: Path, overrides: list[str]) -> Path:
    folder = Path(tempfile.mkdtemp(dir=root))
    (folder / "params.yaml").write_text(json.dumps({"overrides": overrides}))
    return folder


def summary(folder: Path) -> dict:
    return json.loads((folder / "out/summary.json").read_text())


def cached(folder: Path) -> dict[str, Cost]:
    costs = {"`edgeship run`, cached and deployed": median("edgeship", "run", folder=folder)}
    for command in ("status", "releases", "sync", "diff out", "gc", "--help"):
        costs[f"`edgeship {command}`"] = median("edgeship", *command.split(), folder=folder)
    costs["`edgeship predict`, one picture"] = median("edgeship", "predict", min(PHOTOS.iterdir()), folder=folder)
    costs["`edgeship check`, cached"] = median("edgeship", "check", folder=folder)
    costs["`edgeship run -m`, 10 cached points"] = timed("edgeship", "run", "-m", POINTS, "out=a", folder=folder)
    for call, title in ("run()", "run"), ("check()", "check"), (f"sweep(['{POINTS}', 'out=b'])", "sweep"):
        program = f"import edgeship; assert edgeship.{call}.status != 'failed'"
        costs[f"`edgeship.{title}`, the same from Python"] = timed("python", "-c", program, folder=folder)
    return costs


def releasing(folder: Path) -> dict[str, Cost]:
    """Two releases go to a second device, which then returns to the first."""
    elsewhere = ("device=local", "device.root=production")
    for frames in (1, 8):
        timed("edgeship", "run", f"target.reference_frames={frames}", folder=folder)
        release = summary(folder)["devices"][0]["release"]
        promoted = timed("edgeship", "promote", release, "--from", "local", *elsewhere, folder=folder)
    rolled_back = median("edgeship", "rollback", *elsewhere, folder=folder)
    return {"`edgeship promote`": promoted, "`edgeship rollback`": rolled_back}


def under_dvc(folder: Path) -> dict[str, Cost]:
    timed("edgeship", "init", folder=folder)
    cold = timed("dvc", "repro", folder=folder)
    return {"`dvc repro`, cold": cold, "`dvc repro`, nothing to do": median("dvc", "repro", folder=folder)}


def main() -> None:
    arguments(__doc__).parse_args()
    resnet.download()
    columns: list[dict[str, Cost]] = []
    cold_runs: list[dict[str, float]] = []
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        timed("edgeship", "run", folder=project(root, MODELS["PNet"]))  # so that no run pays for compiling bytecode
        for overrides in MODELS.values():
            cold = timed("edgeship", "run", folder=(folder := project(root, overrides)))
            stages = {f"{stage}, s": done["seconds"] for stage, done in summary(folder)["stages"].items()}
            cold_runs.append(stages | {"peak memory, MB": cold.peak_mb})
            costs = {"`edgeship run`, cold": cold} | cached(folder) | releasing(folder)
            columns.append(costs | under_dvc(project(root, overrides)))
        with prefect_server(root / "prefect") as env:
            for costs, overrides in zip(columns, MODELS.values()):
                folder = project(root, overrides)
                costs["as a Prefect flow run, cold"] = timed("edgeship", "run", folder=folder, **env)
                costs["as a Prefect flow run, cached"] = median("edgeship", "run", folder=folder, **env)
    header = ["", *(f"{model}, {unit}" for unit in ("s", "CPU s") for model in MODELS)]
    rows: list[list[object]] = [
        [row, *(costs[row].seconds for costs in columns), *(costs[row].cpu_seconds for costs in columns)]
        for row in columns[0]
    ]
    table("Commands", header, rows)
    table("A cold run", ["", *MODELS], [[row, *(figures[row] for figures in cold_runs)] for row in cold_runs[0]])


if __name__ == "__main__":
    main()
