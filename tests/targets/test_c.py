"""A bundle's sources for C and C++, built against the real runtimes, give the answers of its Python."""

import json
import re
import runpy
import shutil
import subprocess

import numpy as np
import onnx_ir as ir
import pytest
from PIL import Image

from edgeship.targets import raw
from support import detectors as d
from support.c_programs import built
from support.project import OWN, Project, small_model
from support.system import ROOT, shell
from support.tflite_runtimes import built_delegate

pytestmark = pytest.mark.slow

NAMES = ['"};\\ int x; /* %s ??/', "Größe 猫1", "*/ {{ 7 }} \\"]
SIZES = [(d.WIDTH, d.HEIGHT), (211, 97), (50, 83)]
APPLICATION = """
cmake_minimum_required(VERSION 3.18)
project(application CXX)
add_subdirectory(out/bundle/c edgeship)
foreach(program answers manual)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} edgeship)
endforeach()
"""


def classifier(g):
    return [g.op("Flatten", g.op("GlobalMaxPool", g.head(16, [0, 0, 0], [-3, 1, 2])))]


def segmenter(g):
    return [g.op("Conv", g.image, np.float32(np.eye(3)).reshape(3, 3, 1, 1), strides=[2, 2])]


def stream(g):
    g.graph.inputs.append(state := ir.val("state", ir.DataType.FLOAT, ir.Shape([1, 3, 4, 6])))
    carried = g.op(
        "Add", g.op("Mul", state, 0.5), g.op("AveragePool", g.image, kernel_shape=[16] * 2, strides=[16] * 2)
    )
    carried.name = "carried"
    return [g.op("Flatten", g.op("GlobalAveragePool", carried)), carried]


# The tests' C library of TFLite is too old for 16 bits, which a decoding and a state have by default.
MODELS = {
    "detector": (d.yolov8, "task=detection", "preprocess=yolo", "quantize.round_decoding=true"),
    "classifier": (classifier, "task=classification", "preprocess=imagenet", "model.fold_preprocess=true"),
    "segmenter": (segmenter, "task=segmentation", "preprocess=imagenet", "preprocess.channels=bgr"),
    "stream": (stream, "task=regression", "preprocess=unit", "model.state={state: carried}"),
}
BUILDS = [*(("onnxruntime", name) for name in MODELS), *(("litert", name) for name in MODELS if name != "stream")]


def blocks(seed, size):
    coarse = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def compiled(folder, model, *settings):
    project = Project(folder, filled=False)
    (project / "frames").mkdir()
    for seed in range(24):
        blocks(seed, SIZES[0]).save(project / f"frames/{seed:02}.png")
    (project / "names.json").write_text(json.dumps(NAMES))
    family, *own = MODELS[model]
    path = d.write(folder, family)
    settings = [*own, "evaluate.class_names=names.json", "quantize=minmax", "flow.until=compile", *settings]
    project.sh("edgeship", "run", f"model.path={path}", "frames.path=frames", *settings)
    return project / "out/bundle"


@pytest.fixture(scope="module", params=BUILDS, ids="-".join)
def application(request, tmp_path_factory):
    """A bundle, and the folder of a C++ project's programs that were built with it."""
    (target, model), folder = request.param, tmp_path_factory.mktemp("application")
    bundle = compiled(folder, model, f"target={target}")
    (folder / "CMakeLists.txt").write_text(APPLICATION)
    shutil.copy(ROOT / "tests/support/answers.cpp", folder)
    (folder / "manual.cpp").write_text(
        re.search("```cpp\n(.*?)```", (ROOT / "docs/applications.md").read_text(), re.S)[1]
    )
    return bundle, built(bundle, folder / "build", folder)


def assert_same(ours, exact):
    """The C libraries are other releases than Python's, and round a few values to the next step."""
    found = exact.get("boxes", exact.get("labels", []))
    assert all(bytes(each["name"]).decode() == NAMES[each["class"]] for each in ours["found"])
    got, expected = (
        np.reshape([[1000 * each["class"], 100 * each["score"], *each.get("box", [0] * 4)] for each in side], (-1, 6))
        for side in (ours["found"], found)
    )
    assert len(got) == pytest.approx(len(expected), rel=0.1)
    if found:
        assert (abs(got[:, None] - expected).max(axis=2).min(axis=0) < 0.01).mean() >= 0.8
    mask = np.ravel(exact.get("mask", []))
    assert len(ours["mask"]) == len(mask) and (ours["mask"] != mask).sum() <= len(mask) / 500
    for got, expected in zip(ours["outputs"], exact.get("outputs", {}).values(), strict=True):
        np.testing.assert_allclose(got, expected.ravel(), atol=0.01)


def test_it_gives_the_answers_of_predict_py(application):
    bundle, programs = application
    predict, words, expected = runpy.run_path(str(bundle / "predict.py"))["load"](bundle), [], []
    for seed, size in enumerate(SIZES * 2):
        if seed == 4:
            words += ["reset", 0, 0]
            predict.reset()
        picture = blocks(seed, size)
        np.pad(np.reshape(picture, (size[1], -1)), [(0, 0), (0, 5)]).tofile(programs / f"{seed}.rgb")
        words += [f"{seed}.rgb", *size]
        expected.append(predict(picture))
    lines = re.findall("^{.*", shell(programs, "./answers", bundle, *words).stdout, re.M)
    assert any(len(part) for answers in expected for part in answers.values())
    for line, exact in zip(lines, expected, strict=True):
        assert_same(json.loads(line), exact)
    shell(programs, "./manual", bundle)


def test_the_example_prints_answers_and_refuses_what_it_cannot_use(application):
    bundle, programs = application
    picture, example = blocks(1, SIZES[1]), programs / "edgeship/example"
    picture.save(programs / "whole.ppm")
    answers = runpy.run_path(str(bundle / "predict.py"))["load"](bundle)(picture)
    printed = shell(programs, example, bundle, "whole.ppm").stdout
    for found in answers.get("boxes", answers.get("labels", [])):
        assert re.search(f"class {found['class']} score .* {re.escape(found['name'])}\n", printed)
    assert "mask" not in answers or f"class {answers['mask'][48, 105]} at the centre" in printed
    assert "outputs" not in answers or "carried: 72 values" in printed
    (programs / "cut.ppm").write_bytes((programs / "whole.ppm").read_bytes()[:-1])
    assert "whole binary PPM" in shell(programs, example, bundle, "cut.ppm", ok=False).stdout
    assert "No such file" in shell(programs, example, "nowhere", "whole.ppm", ok=False).stdout


def test_run_tensors_gives_the_outputs_of_runner_py(application):
    bundle, programs = application
    manifest = json.loads((bundle / "manifest.json").read_text())
    inputs = {port["name"]: np.load(bundle / f"reference/input_{n}.npy") for n, port in enumerate(manifest["inputs"])}
    frames = [{name: values[n] for name, values in inputs.items()} for n in range(3)]

    def run(data):
        command = [programs / "edgeship/run_tensors", *raw.arguments(manifest)]
        return subprocess.run(command, input=data, cwd=bundle, capture_output=True)

    infer = runpy.run_path(str(bundle / "runner.py"))["load"](bundle, manifest)
    for frame, outputs in zip(frames, raw.through(manifest, lambda data: run(data).stdout, frames), strict=True):
        for name, values in infer(frame).items():
            np.testing.assert_allclose(outputs[name], values, atol=0.02 * np.ptp(values), strict=True)
    with pytest.raises(ValueError, match="outputs of 3 frames"):
        raw.through(manifest, lambda data: run(data[:-1]).stdout, frames)
    assert (run(b"1").returncode, run(b"").returncode) == (1, 0)


def test_a_program_takes_a_retrained_model_but_no_other(tmp_path):
    project = Project(tmp_path)
    settings = ["target=litert", "flow.until=compile"]
    project.run(*settings, "quantize=minmax")
    example = built(project / "out/bundle", tmp_path / "build") / "example"
    Image.open(project / "frames/0.bmp").save(project / "0.ppm")
    small_model(project / "model.onnx", seed=1)
    project.run(*settings, "quantize=minmax", "out=rescaled")
    project.run(*settings, "quantize=minmax", "preprocess.channels=bgr", "out=other")
    assert len({(project / out / "bundle/c/model.h").read_text() for out in ("out", "rescaled")}) == 2
    project.sh(example, "rescaled/bundle", "0.ppm")
    assert "build again" in project.sh(example, "other/bundle", "0.ppm", ok=False)


def test_a_delegate_must_load_and_take_something(tmp_path):
    project, library = Project(tmp_path), built_delegate(tmp_path)
    delegate = [f"target.delegate={library}", "+target.delegate_options.take=3"]  # CONV_2D
    project.sh("edgeship", "run", *OWN, "target=litert", *delegate, "quantize=minmax", "flow.until=compile")
    programs = built(project / "out/bundle", tmp_path / "build")
    Image.open(project / "frames/0.bmp").save(project / "0.ppm")
    project.sh(programs / "example", "out/bundle", "0.ppm")
    refusals = {
        "no operator that the delegate took": [library, "take", "999"],
        "it needs the option take": [library],
        "take has no value": [library, "take"],
        "cannot be loaded": [tmp_path / "missing.so"],
    }
    for message, words in refusals.items():
        assert message in project.sh(programs / "run_tensors", "out/bundle/model.tflite", *words, ok=False)
