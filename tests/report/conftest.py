"""A browser, and a real result of each kind, made when a test first asks for it."""

import socket
from functools import cache

import numpy as np
import onnx
import pytest
import yaml
from PIL import Image
from playwright.sync_api import sync_playwright

from support import detectors, ti_tools
from support.browsing import ODD_NAME, RESULTS
from support.project import Project
from support.system import need

OFF_THE_NETWORK = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium"), args=OFF_THE_NETWORK)


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("pages") / "project")
    model = onnx.load(project / "model.onnx")
    model.graph.node[2].name = ODD_NAME
    onnx.save(model, project / "odd.onnx")
    lopsided(model)
    onnx.save(model, project / "lopsided.onnx")
    scenes(project / "scenes")
    detectors.write(project / "scenes", detectors.yolov5)
    each = {"frames": {"path": "frames"}, "preprocess": "unit", "quantize": "fast"}
    models = {
        name: each | {"model": {"path": path}} for name, path in {"find": "model.onnx", "read": "lost.onnx"}.items()
    }
    (project / "conf/product").mkdir(parents=True)
    declared = {"models": models, "boards": {"gate": {"target": "onnxruntime"}}}
    (project / "conf/product/camera.yaml").write_text(yaml.safe_dump(declared))
    return project


@pytest.fixture(scope="session")
def report(project):
    """The page of one of RESULTS."""
    ti = ti_tools.stand_in(project / "ti_tools")
    with socket.socket() as dead_board:  # it is bound and never listens
        dead_board.bind(("127.0.0.1", 0))
        values = {"port": dead_board.getsockname()[1]} | ti

        @cache
        def made(kind):
            ok, words = RESULTS[kind]
            project.sh("edgeship", "run", *words.format(**values).split(), f"out={kind}", ok=ok)
            return project / kind / "report.html"

        yield made


def lopsided(model):
    """The same function, with one channel so large between the layers that plain rounding loses the others."""
    gain = np.float32([300, *[1] * 7])
    for tensor, factor in zip(model.graph.initializer, (gain[:, None, None, None], gain, 1 / gain[:, None, None])):
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor) * factor, tensor.name))


def scenes(folder):
    """Pictures with one red dot, which the small detectors take for an object, and its box."""
    rng = np.random.default_rng(0)
    for name in "images", "labels":
        (folder / name).mkdir(parents=True)
    for number in range(60):
        pixels = rng.integers(0, 256, (detectors.HEIGHT, detectors.WIDTH, 3), np.uint8)
        pixels[..., 0] = 0
        x, y = 16 * rng.integers(1, 5), 16
        pixels[y, x, 0] = 255
        Image.fromarray(pixels).save(folder / f"images/{number}.png")
        box = np.divide([x + 8, y + 16, 32, 48], [detectors.WIDTH, detectors.HEIGHT] * 2)
        (folder / f"labels/{number}.txt").write_text(" ".join(map(str, [detectors.CLASS, *box])))
