"""Each command and entry point, on a small model (PNet) and on the demo (ResNet-18).

Whole processes are timed, start-up included, after the demo's download. A cold run has an empty store. Anything that
can be repeated is the median of three. Prefect's times are against a server on loopback. A flow run is `edgeship run`.
A deployment is `prefect deployment run --watch` with `edgeship serve`, which both poll every second. The CPU times
leave out the server and `edgeship serve`. The device is this machine.
"""

import json
import tempfile
from collections.abc import Callable, Iterator
from operator import attrgetter
from pathlib import Path

from edgeship.demo import resnet
from measure import Cost, arguments, table, timed
from prefect_server import prefect_server, serving

PHOTOS = Path(__file__).parents[1] / "data" / "demo" / "groceries"
PNET = Path(__file__).resolve().parents[1] / "tests/fixtures/pnet.onnx"
MODELS = {
    "PNet": [f"model.path={PNET}", "model.shape=[1,96,96,3]", f"frames.path={PHOTOS}", "preprocess=inception"],
    "ResNet-18 (the demo)": [],
}
POINTS = "flow.retries=range(0,10)"  # which change no result
ELSEWHERE = ("device=local", "device.root=production")
EMPTY_FLOW = """
import prefect

@prefect.flow
def empty(): ...

if __name__ == "__main__":
    empty.serve("empty")
"""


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


def two_releases(folder: Path) -> Iterator[str]:
    """They go to a second device, which then returns to the first."""
    for frames in (1, 8):
        timed("edgeship", "run", f"target.reference_frames={frames}", folder=folder)
        yield summary(folder)["devices"][0]["release"]


def releasing(folder: Path) -> dict[str, Cost]:
    for release in two_releases(folder):
        promoted = timed("edgeship", "promote", release, "--from", "local", *ELSEWHERE, folder=folder)
    rolled_back = median("edgeship", "rollback", *ELSEWHERE, folder=folder)
    return {"`edgeship promote`": promoted, "`edgeship rollback`": rolled_back}


def as_deployments(folder: Path, env: dict[str, str]) -> dict[str, Cost]:
    def started(name: str, clock: Callable[..., Cost] = median, **parameters: object) -> Cost:
        command = ["prefect", "deployment", "run", name, "--params", json.dumps(parameters)]
        return clock(*command, "--watch", "--watch-interval", 1, folder=folder, **env)

    (folder / "empty.py").write_text(EMPTY_FLOW)
    with serving(["python", "empty.py"], "empty/empty", folder, env):
        costs = {"of a flow that does nothing": started("empty/empty")}
    with serving(["edgeship", "serve"], "edgeship/sync", folder, env):
        costs["`default`, cached"] = started("edgeship/default")
        costs["`sweep`, 10 cached points"] = started("edgeship/sweep", overrides=[POINTS, "out=a"])
        for release in two_releases(folder):
            costs["`promote`"] = started(
                "edgeship/promote", timed, release=release, source="local", overrides=ELSEWHERE
            )
        costs["`rollback`"] = started("edgeship/rollback", overrides=ELSEWHERE)
        costs["`sync`"] = started("edgeship/sync")
    return {f"the Prefect deployment {title}": cost for title, cost in costs.items()}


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
        for costs, overrides in zip(columns, MODELS.values()):
            folder = project(root, overrides)
            # A server each, or the other project's deployments would pass for this one's being ready.
            with prefect_server(root / f"{folder.name}-prefect") as env:
                costs["as a Prefect flow run, cold"] = timed("edgeship", "run", folder=folder, **env)
                costs["as a Prefect flow run, cached"] = median("edgeship", "run", folder=folder, **env)
                costs.update(as_deployments(folder, env))
    header = ["", *(f"{model}, {unit}" for unit in ("s", "CPU s") for model in MODELS)]
    rows: list[list[object]] = [
        [row, *(costs[row].seconds for costs in columns), *(costs[row].cpu_seconds for costs in columns)]
        for row in columns[0]
    ]
    table("Commands", header, rows)
    table("A cold run", ["", *MODELS], [[row, *(figures[row] for figures in cold_runs)] for row in cold_runs[0]])


if __name__ == "__main__":
    main()
