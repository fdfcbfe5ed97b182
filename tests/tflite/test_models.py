"""Whole models, through the importer and the quantiser."""

import json
from types import SimpleNamespace

import numpy as np
import onnx
import onnx.parser
import pytest
from onnxruntime.quantization import QuantType, quantize_static
from PIL import Image

from edgeship.evaluate.gate import judge
from edgeship.frontends.importer import import_file
from edgeship.graph import runtime
from edgeship.graph.ir.nodes import shape
from edgeship.quantize.quantizer import quantize
from edgeship.quantize.settings import QuantizeSettings
from edgeship.targets.tflite import runner
from edgeship.targets.tflite.backend import MODEL, convert
from edgeship.targets.tflite.target import TFLite
from edgeship.targets.tflite.validator import TYPES, read_model, written_operators
from support import zoo
from support.project import OWN, Project
from support.tflite_layers import operators


def through(path, frames, folder, name="litert", method="minmax", scheme=None, sizes=None):
    """The manifest's entry, and the outputs of the float model, the QDQ model and the file."""
    target = TFLite(name)
    model = import_file(path, target.profile(), sizes)
    assert not any(map(target.profile().refusal, model.graph))
    frames = frames(model)
    quantised = quantize(model, frames, target.scheme(scheme), QuantizeSettings(method)).model
    interface, _ = convert(quantised, target.runtime(), folder)
    infer = runner.load(folder, {"runtime": interface | {"name": "litert"}})
    exact, qdq = ([runtime.run(each, frame) for frame in frames] for each in map(runtime.session, (model, quantised)))
    return interface, exact, qdq, [infer(frame) for frame in frames]


def noise(model):
    random = np.random.default_rng(0)

    def draw(value):
        values = (
            random.normal(size=shape(value)) if value.dtype.numpy().kind == "f" else random.integers(0, 4, shape(value))
        )
        return values.astype(value.dtype.numpy())

    return [{value.name: draw(value) for value in model.graph.inputs} for _ in range(4)]


def saved(text, folder):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}'), folder / "model.onnx")
    return folder / "model.onnx"


def test_boxes_and_scores_keep_their_own_scales(tmp_path):
    text = """head (float[1,2,3,4] x) => (float[1,12,4] y, float[1,2,2] z)
        <float k = {500}, int64[3] flat = {1,4,12}, int64[2] a = {5,1}, int64[2] b = {1,3}, int64[2] axes = {1,2},
         int64[2] steps = {-2,1}> {
        boxes = Mul(x, k)
        scores = Sigmoid(x)
        both = Concat<axis=1>(boxes, scores)
        rows = Reshape(both, flat)
        y = Transpose<perm=[0,2,1]>(rows)
        z = Slice(y, a, b, axes, steps) }"""
    interface, _, qdq, got = through(saved(text, tmp_path), noise, tmp_path)
    assert [port["dtype"] for port in interface["outputs"].values()] == ["float32"] * 2
    for expected, found in zip(qdq, got):
        np.testing.assert_allclose(found["y"][..., 2:], expected["y"][..., 2:], atol=1.01 / 256)
        np.testing.assert_allclose(found["y"][..., :2], expected["y"][..., :2], atol=15)
        np.testing.assert_array_equal(found["z"], found["y"][:, 5:1:-2, 1:3])


@pytest.mark.parametrize(
    "text",
    [
        """pixels (uint8[1,4,4,3] x) => (float[1,3,2,2] y) {
        f = Cast<to=1>(x)
        t = Transpose<perm=[0,3,1,2]>(f)
        y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(t) }""",
        """tokens (int64[1,5] x) => (float[1,5,2] y) <float[4,2] table = {1,2,-3,4,5,-6,7,8}> {
        rows = Gather(table, x)
        y = Neg(rows) }""",
        """labels (float[1,3,4,5] x) => (int32[1,4,5] y) {
        p = MaxPool<kernel_shape=[1,2], pads=[0,0,0,1]>(x)
        best = ArgMax<axis=1, keepdims=0>(p)
        y = Cast<to=6>(best) }""",
        """moved (float[1,3,4,5] x, float[2] unused) => (float[1,5,4,3] y, float[1,3,4,5] z) {
        y = Transpose<perm=[0,3,2,1]>(x)
        z = Identity(x) }""",
        """scalar (float[3,4] x) => (float y) {
        y = ReduceMean<keepdims=0>(x) }""",
    ],
    ids=lambda text: text.split()[0],
)
def test_the_runner_speaks_the_source_model_s_types(text, tmp_path):
    _, _, qdq, got = through(saved(text, tmp_path), noise, tmp_path)
    for expected, found in zip(qdq, got):
        for name, values in expected.items():
            np.testing.assert_allclose(found[name], values, atol=0.07, strict=True)


@pytest.mark.parametrize("scheme", ["per_channel", "per_tensor", "power_of_two"])
def test_a_channels_last_model_needs_no_transpose(scheme, tmp_path):
    interface, _, qdq, got = through(zoo.model("pnet"), noise, tmp_path, scheme=scheme, sizes=zoo.SHAPES["pnet"])
    assert [port["layout"] for port in interface["inputs"].values()] == ["source"]
    assert not {"TRANSPOSE", "DEQUANTIZE"} & set(operators((tmp_path / MODEL).read_bytes()))
    assert judge(qdq, got).sqnr_db > 20


def test_a_saturating_hard_sigmoid_rounds_nothing(tmp_path):
    text = """gate (float[1,8,16,16] x) => (float[1,8,16,16] y) <float k = {4}> {
        a = Add(x, x)
        b = Mul(a, x)
        c = Sub(b, k)
        y = HardSigmoid<alpha=0.16666667>(c) }"""
    path, target = saved(text, tmp_path), TFLite("litert")
    model = import_file(path, target.profile())
    ranges = quantize(model, noise(model), target.scheme(None), QuantizeSettings("fast")).record["ranges"]
    inputs = np.linspace(*ranges["c"], 256)
    steps = (inputs / 6 + 0.5) * 255 / np.ptp(ranges["y"])
    np.testing.assert_allclose(steps, np.rint(steps), atol=0.01)


@pytest.mark.slow
def test_a_run_deploys_on_litert_and_only_compiles_for_an_absent_armnn(tmp_path):
    project = Project(tmp_path / "project")
    assert "XNNPACK" not in project.run("target=litert", "quantize=minmax")
    assert project.summary()["status"] == "deployed"
    [port] = json.loads((project / "out/bundle/manifest.json").read_text())["runtime"]["inputs"].values()
    assert (port["layout"], port["dtype"], port["shape"], port["zero_point"]) == ("NHWC", "int8", [1, 16, 16, 3], -128)
    project.run("target=armnn", "quantize=minmax")
    assert project.summary()["status"] == ("deployed" if TFLite("armnn").runs_here() else "compiled")
    assert project.summary()["stages"]["frames"]["cached"]  # not `quantize`: only LiteRT has 16-bit layers
    assert project.summary()["evaluation"]["ran_on"] == "litert"
    assert "only int8" in project.run("target=litert", "quantize=none", ok=False)


def photos(model):
    [value] = model.graph.inputs
    height, width = shape(value)[2:]
    files = sorted(zoo.photos().glob("*.jpg"))[:6]
    pixels = np.float32([Image.open(file).convert("RGB").resize((width, height)) for file in files])
    is_classifier = len(shape(model.graph.outputs[0])) == 2
    pixels = (pixels - 115) / 58 if is_classifier else pixels[..., ::-1]
    return [{value.name: np.ascontiguousarray(picture.transpose(2, 0, 1)[None])} for picture in pixels]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", *zoo.CLASSIFIERS, "yunet", "yolox"])
def test_a_real_model_is_as_close_to_float_as_its_qdq_model(name, tmp_path):
    _, exact, qdq, got = through(zoo.model(name), photos, tmp_path, method="fast")
    assert judge(exact, got).sqnr_db > judge(exact, qdq).sqnr_db - 2
    written = list(written_operators(read_model((tmp_path / MODEL).read_bytes())))
    in_float = {operator.name for operator in written if TYPES[operator.output.type] == "float32"}
    assert "TRANSPOSE" not in [operator.name for operator in written]
    assert in_float <= {"DEQUANTIZE", "CONCATENATION", "RESHAPE"}  # only the joining of an output


def test_check_works_without_litert_and_run_names_the_extra(tmp_path):
    project = Project(tmp_path / "project")
    without = """import sys
from importlib import metadata
from edgeship.cli.main import main
sys.modules["ai_edge_litert"] = None
installed = metadata.version
metadata.version = lambda name: installed("absent" if name == "ai-edge-litert" else name)
sys.exit(main())"""
    project.sh("python", "-c", without, "check", *OWN, "target=litert")
    assert project.summary()["status"] == "checked"
    assert "pip install 'ai-edge-litert" in project.sh("python", "-c", without, "run", *OWN, "target=litert", ok=False)


def test_a_model_quantised_elsewhere_keeps_its_scales(tmp_path):
    project = Project(tmp_path / "project")
    frames = iter([{"x": frame} for frame in np.random.default_rng(0).random((4, 1, 3, 16, 16), np.float32) * 2])
    reader = SimpleNamespace(get_next=lambda: next(frames, None))
    quantize_static(project / "model.onnx", project / "model.onnx", reader, activation_type=QuantType.QUInt8)
    project.run("target=litert", "device=none")
    [port] = json.loads((project / "out/bundle/manifest.json").read_text())["runtime"]["inputs"].values()
    assert port["scale"] == pytest.approx(2 / 255, rel=0.01)
