"""TI's runtimes are forks of ONNX Runtime 1.15 and 1.23, so the stock ones must run every hand-over unchanged."""

import json
import shutil
import sys

import numpy as np
import pytest
from filelock import FileLock

from edgeship.graph.verify.equivalence import difference
from edgeship.targets.tidl.portable import order
from edgeship.targets.tidl.target import Tidl
from support import detectors, graphs, ti_tools, zoo
from support.system import CACHE, shell, unavailable
from support.ti_cases import CASES
from support.ti_heads import FAMILIES, head_job, ssd_with_tis_priors

pytestmark = pytest.mark.slow

REQUIREMENTS = {
    "1.15": ["onnxruntime==1.15.0", "onnx==1.14.0", "numpy==1.24.4"],
    "1.23": ["onnxruntime==1.23.0", "numpy==2.2.6"],
}
SAME_ORDER = f"""
import pathlib, runpy, sys, numpy
node_order = runpy.run_path({order.__file__!r})["node_order"]
for folder in map(pathlib.Path, sys.argv[1:]):
    model = (folder / "bundle/model/model.onnx").read_bytes()
    inputs = [numpy.load(path)[0] for path in sorted(folder.glob("calibration/[0-9].npy"))]
    off, on = (node_order(model, inputs, optimised=optimised) for optimised in (False, True))
    assert off and off == on, (folder, set(off) ^ set(on))
"""
RUN = """
import pathlib, sys, numpy, onnx, onnxruntime
assert onnxruntime.__version__ == "1.15.0"
for folder in map(pathlib.Path, sys.argv[1:]):
    print(folder)
    model = str(folder / "bundle/model/model.onnx")
    onnx.checker.check_model(model, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])
    feed = {item.name: numpy.load(folder / f"calibration/{n}.npy")[0] for n, item in enumerate(session.get_inputs())}
    numpy.savez(folder / "old.npz", *session.run(None, feed))
"""
ROUTES = {"am68a": Tidl("am68a"), "tda4vm": Tidl("tda4vm"), "09_02": Tidl("tda4vm", release="09_02")}
SMALL = {"ppocr4_det": [1, 3, 96, 96], "centerface": [1, 3, 96, 96]}


@pytest.fixture(scope="module")
def old_python():
    return python_with("1.15")


def python_with(runtime):
    folder = CACHE / f"onnxruntime-{runtime}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / f"onnxruntime-{runtime}.lock"):
        if not (folder / "ready").exists():
            found = sys.executable if sys.version_info < (3, 12) else shutil.which("python3.11")
            base = found or unavailable(f"ONNX Runtime {runtime} needs python3.11")
            shell(CACHE, base, "-m", "venv", "--clear", "--without-pip", folder)
            pip = [sys.executable, "-m", "pip", "--python", folder]
            shell(CACHE, *pip, "install", "--no-compile", *REQUIREMENTS[runtime])
            (folder / "ready").touch()
    return folder / "bin" / "python"


def assert_the_old_runtime_agrees(old_python, folder, sources, routes=ROUTES):
    jobs = {}
    for name, (source, shape) in sources.items():
        for route in routes:
            target, place = ROUTES[route], folder / name / route
            work = jobs[place] = ti_tools.job(place, source, target, shape=shape)
            target.build(work)
    shell(folder, old_python, "-c", RUN, *jobs)
    current = [place for place in jobs if place.name != "09_02"]
    for runtime in REQUIREMENTS:
        shell(folder, python_with(runtime), "-c", SAME_ORDER, *current)
    for place, work in jobs.items():
        expected = graphs.infer(work.bundle / "model/model.onnx", work.calibration[0])
        for new, old in zip(expected, np.load(place / "old.npz").values(), strict=True):
            if place.name != "am68a":
                assert difference(new, old, least_scale=1) < 1e-4, place
            else:  # kernels that differ in the last bit tip some roundings
                assert np.abs(new - old).mean() <= 0.05 * np.abs(new).max(), place


def test_every_construct(old_python, tmp_path):
    sources = {}
    for name, (signature, body, constants) in CASES.items():
        (tmp_path / name).mkdir()
        sources[name] = graphs.write(tmp_path / name, signature, body, **constants), None
    assert_the_old_runtime_agrees(old_python, tmp_path, sources)


@pytest.mark.parametrize("name", zoo.NAMES)
def test_real_models(old_python, tmp_path, name):
    sources = {name: (zoo.model(name), (zoo.SHAPES | SMALL).get(name))}
    assert_the_old_runtime_agrees(old_python, tmp_path, sources, ["am68a", "tda4vm"])


def test_a_bundle_is_finished_where_edgeship_is_not_installed(old_python, tmp_path):
    work = ti_tools.job(tmp_path, ti_tools.chain(tmp_path), target := Tidl("am68a"))
    ti_tools.sealed(target, work)
    tools = ti_tools.stand_in(tmp_path, interpreter=old_python)
    shell(tmp_path, tools["python"], "bundle/handover/compile.py", "--tools", tools["tools"])
    assert json.loads((work.bundle / "manifest.json").read_text())["status"] == "compiled"


def test_a_detection_layers_tail_is_left_alone_and_gives_the_same_boxes(old_python, tmp_path):
    families = detectors.yolov5, detectors.yolox, detectors.yolov8, ssd_with_tis_priors
    places = [tmp_path / family.__name__ for family in families]
    for family, place in zip(families, places):
        target = Tidl("am68a", head=True)
        target.build(head_job(place, family, target, **FAMILIES[family]))
    shell(tmp_path, old_python, "-c", RUN, *places)
    for runtime in REQUIREMENTS:
        shell(tmp_path, python_with(runtime), "-c", SAME_ORDER, *places)
    for place in places:
        expected = graphs.infer(place / "bundle/model/model.onnx", detectors.picture())
        for new, old in zip(expected, np.load(place / "old.npz").values(), strict=True):
            np.testing.assert_allclose(old, new, atol=1e-3)
