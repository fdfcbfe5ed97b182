"""What a deployment costs, against copying the bundle with scp and running it once by hand.

The boards are real OpenSSH servers on loopback, so they share this machine's cores. The bundle is the demo's int8
ResNet-18 for ONNX Runtime. Each figure is the median of five rounds onto empty boards. The deployment is timed as a
whole process, like its peer: `scp -r`, then one `ssh` call that loads the model and checks the reference frames.
Connections are counted in the servers' logs. A run also times the float model, after the switch and only the first time
that a board meets it; that has a row of its own.

Real boards compute by themselves, which boards on one machine cannot. So the fleet is timed twice: with the real model,
beside the least time in which this machine's cores can do all ten boards' work; and with a small model that waits
100 ms for each frame, as a host waits for an accelerator.

The large fleet takes a small model once. Its offline boards refuse the connection at once, and the first is among them;
one that stays silent would cost its wave 20 s more. They are then switched on, and `sync` brings them up to date.
"""

import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path

from edgeship.devices import copying, rollout
from edgeship.devices.settings import DeviceSettings
from measure import BIN, arguments, table, timed
from support import releases, sshd

ROUNDS = 5
BOARDS = 10
LARGE_FLEET, OFFLINE = 50, 5
DEPLOY = """
import json, pathlib, sys
from edgeship.devices.rollout import DeviceSettings, deploy
from edgeship.devices.speed_up import FloatModel
settings = DeviceSettings(**json.loads(sys.argv[2]))
floats = {"": FloatModel(pathlib.Path(file), "", None) for file in sys.argv[3:]}
results = deploy(pathlib.Path(sys.argv[1]), settings, project=pathlib.Path(), activate=True, floats=floats)
assert not floats or results[0]["speed_up"]["times"], results
assert all(result["ok"] for result in results), results
"""
BY_HAND = """
import json, pathlib, runpy, sys, numpy
bundle = pathlib.Path(sys.argv[1])
manifest = json.loads((bundle / "manifest.json").read_text())
infer = runpy.run_path(str(bundle / "runner.py"))["load"](bundle, manifest)
for frame, expected in zip(*(numpy.load(bundle / "reference" / name) for name in ("input_0.npy", "output_0.npy"))):
    assert numpy.allclose(*infer({manifest["inputs"][0]["name"]: frame}).values(), expected)
"""


def deploy(bundle: Path, settings: DeviceSettings, *floats: Path) -> float:
    return timed(sys.executable, "-c", DEPLOY, bundle, json.dumps(asdict(settings)), *floats).seconds


def by_hand(bundle: Path, settings: DeviceSettings, root: Path, script: Path) -> float:
    host, config = settings.hosts[0], ("-F", settings.ssh_config)
    copy = timed("scp", *config, "-r", bundle, f"{host}:{root}")
    return copy.seconds + timed("ssh", *config, host, sys.executable, script, root).seconds


def busy_seconds() -> float:
    """CPU time of the whole machine: the boards are not our children."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


def empty(roots: list[Path]) -> None:
    for root in roots:
        shutil.rmtree(root, ignore_errors=True)


def one_board(bundle: Path, settings: DeviceSettings, root: Path, folder: Path) -> None:
    (folder / "by_hand.py").write_text(BY_HAND)
    ways = {
        "scp, then one run over ssh": lambda: by_hand(bundle, settings, root, folder / "by_hand.py"),
        "edgeship": lambda: deploy(bundle, settings),
        "edgeship, and then timing float": lambda: deploy(bundle, settings, bundle.with_name("float.onnx")),
        "edgeship, already deployed and timed": lambda: deploy(bundle, settings, bundle.with_name("float.onnx")),
    }
    log = root.parents[1] / "sshd.log"
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    connections = {}
    for _ in range(ROUNDS):
        for name, way in ways.items():
            empty([] if "already" in name else [root])
            before = log.read_text().count("Accepted")
            seconds[name].append(way())
            connections[name] = log.read_text().count("Accepted") - before
    medians = {name: statistics.median(values) for name, values in seconds.items()}
    peer = next(iter(medians.values()))
    rows: list[list[object]] = [[name, medians[name], medians[name] / peer, connections[name]] for name in ways]
    table("Deploying to one board", ["", "seconds", "against scp and a run", "connections"], rows)


def many_boards(name: str, bundle: Path, settings: DeviceSettings, roots: list[Path]) -> list[object]:
    one, ten, work = [], [], []
    for _ in range(ROUNDS):
        empty(roots)
        one.append(deploy(bundle, replace(settings, hosts=settings.hosts[:1])))
        empty(roots)
        before = busy_seconds()
        ten.append(deploy(bundle, settings))
        work.append(busy_seconds() - before)
    single, fleet, cpu = map(statistics.median, (one, ten, work))
    return [name, single, fleet, fleet / single, cpu / len(os.sched_getaffinity(0))]


def large_fleet(folder: Path, boards: int = LARGE_FLEET, offline: int = OFFLINE) -> None:
    with sshd.fleet(folder / "large", boards) as (settings, roots):
        unplugged = f"Host {' '.join(settings.hosts[:: boards // offline])}\nPort {sshd.free_port()}\n"
        (folder / "unplugged").write_text(unplugged + Path(settings.ssh_config).read_text())
        bundle, partly = releases.bundle(folder, 3), replace(settings, ssh_config=str(folder / "unplugged"))
        steps = {
            f"deploying, with {offline} offline": lambda: rollout.deploy(bundle, partly, project=folder, activate=True),
            "sync, once they answer": lambda: copying.sync(settings, folder),
            "sync, with nothing to do": lambda: copying.sync(settings, folder),
        }
        rows: list[list[object]] = []
        for name, step in steps.items():
            start = time.perf_counter()
            step()
            rows.append([name, time.perf_counter() - start, sum((root / "current").exists() for root in roots)])
    table(f"A fleet of {boards} boards", ["", "seconds", "boards that have the release"], rows)


def main() -> None:
    arguments(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as name, sshd.fleet(Path(name) / "boards", BOARDS) as (settings, roots):
        folder = Path(name)
        timed(BIN / "edgeship", "run", "flow.until=compile", "out=out", folder=folder)
        bundle = folder / "out" / "bundle"
        one_board(bundle, replace(settings, hosts=settings.hosts[:1]), roots[0], folder)
        waiting = replace(settings, env={"FAULT": "time.sleep(0.1)"})
        rows = [
            many_boards("ResNet-18 on the shared cores", bundle, settings, roots),
            many_boards("a model that waits for its accelerator", releases.bundle(folder, 2), waiting, roots),
        ]
        header = ["", "one board, s", f"{BOARDS} boards, s", "ratio", "their CPU time over the cores, s"]
        table("Deploying to a fleet", header, rows)
        large_fleet(folder)


if __name__ == "__main__":
    main()
