"""The generated code, compiled with -Wall -Wextra -Werror and run on the simulator, against ONNX Runtime."""

import functools
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from edgeship.frontends.importer import import_file
from edgeship.targets.openvx.dialects import DIALECTS
from edgeship.targets.openvx.project import write_project
from edgeship.targets.openvx.target import OpenVx
from support import openvx, zoo
from support.openvx_cases import CASES, Net, X, one, random_window
from support.openvx_run import bundled, errors, fill_weights, imported, random_frames, simulated

pytestmark = pytest.mark.slow

TOLERANCE = 1e-4
WINDOWS = {f"window_{seed}": random_window for seed in range(40)}
IMPOSSIBLE = {("khronos", "div_by_tensor")}  # the standard can neither divide nor take a logarithm


def side_by_side(cases):
    net = Net()
    for name, case in cases.items():
        net.add(name, case)
    return net


@pytest.fixture(scope="module")
def case_errors(tmp_path_factory):
    @functools.cache
    def of(vendor):
        net = side_by_side({name: case for name, case in (CASES | WINDOWS).items() if (vendor, name) not in IMPOSSIBLE})
        found = simulated(net.model(), openvx.target(vendor), tmp_path_factory.mktemp(vendor))
        return {name: [found[output] for output in outputs] for name, outputs in net.outputs.items()}

    return of


@pytest.mark.parametrize(
    ("vendor", "name"),
    [(vendor, name) for vendor in DIALECTS for name in CASES | WINDOWS if (vendor, name) not in IMPOSSIBLE],
)
def test_layer(vendor, name, case_errors):
    assert np.max(case_errors(vendor)[name]) < TOLERANCE


@pytest.mark.parametrize(("vendor", "name"), sorted(IMPOSSIBLE))
def test_what_a_dialect_cannot_express_is_refused(vendor, name, tmp_path):
    target = OpenVx(vendor=vendor)
    model = imported(side_by_side({name: CASES[name]}).model(), target, tmp_path)
    assert any(map(target.profile().refusal, model.graph))


def test_amds_exp_of_any_width(tmp_path):
    net = side_by_side({"in_fours": one("Exp", (1, 4, 3, 5)), "odd": one("Exp", (1, 3, 5, 7))})
    assert max(map(np.max, simulated(net.model(), openvx.target("amd"), tmp_path).values())) < TOLERANCE


@pytest.mark.parametrize("vendor", ["khronos", "amd"])
def test_float16(vendor, tmp_path):
    names = ("conv", "conv_depthwise", "conv_relu6", "classifier", "concat_branches", "batch_norm", "reshape_inside")
    net = side_by_side({name: CASES[name] for name in (*names, "input_as_output")})
    target = openvx.target(vendor, precision="float16")
    model = imported(net.model(), target, tmp_path)
    bundle, (frame,) = bundled(model, target, tmp_path), random_frames(model)
    assert 1e-5 < np.max(list(errors(tmp_path / "source.onnx", target, bundle, [frame]).values())) < 5e-3

    # The generated conversions round as NumPy does, subnormal numbers included.
    frame[net.inputs[-1].name] *= np.logspace(-9, 4, 192, dtype=np.float32).reshape(X)
    (answer,) = target.run(bundle, [frame])
    found, expected = answer[net.outputs["input_as_output"][0]], frame[net.inputs[-1].name].astype(np.float16)
    flushed = (np.abs(expected) < 2**-14) & (vendor == "khronos")  # it copies by adding zero, which flushes them
    assert np.array_equal(found[~flushed], expected[~flushed])


@pytest.mark.parametrize("vendor", ["khronos", "amd"])
def test_an_old_export_with_a_symbolic_batch_and_awkward_names(vendor, tmp_path):
    source = Net().add("old", lambda n: n.op("Softmax", one("Clip", ("N", 4, 6, 8), min=0.0, max=1.5)(n))).model(10)
    names = ["0", '*/ "); #error ??/\n#error é\\', "a,b;%s\\"]
    source.graph.ClearField("value_info")
    source.graph.input[0].name, source.graph.output[0].name = names[0], names[2]
    for node, before, after in zip(source.graph.node, names, names[1:]):
        node.input[0], node.output[0], node.name = before, after, after
    assert simulated(source, openvx.target(vendor), tmp_path)[names[2]] < TOLERANCE


@pytest.mark.parametrize("vendor", ["khronos", "amd"])
@pytest.mark.parametrize("name", ["resnet18", "mobilenetv2"])
def test_pretrained_classifier(name, vendor, tmp_path):
    target = openvx.target(vendor)
    model = import_file(zoo.model(name), target.profile())
    photo = Image.open(min(zoo.photos().glob("*.jpg"))).convert("RGB").resize((224, 224))
    frame = {model.graph.inputs[0].name: (np.float32(photo).transpose(2, 0, 1)[None] - 115) / 58}
    (error,) = errors(zoo.model(name), target, bundled(model, target, tmp_path), [frame]).values()
    assert error < TOLERANCE


def test_resnet50_takes_under_half_of_amds_lines_and_no_more_nodes_but_the_safe_relus(tmp_path):
    source = Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"
    fill_weights(source, tmp_path / "source.onnx")
    model = import_file(tmp_path / "source.onnx", OpenVx(vendor="amd").profile())
    assert write_project(model, DIALECTS["amd"], "float32", tmp_path) <= 90 + 13  # its 3x3 layers at stride 1
    assert sum(path.read_text().count("\n") for path in tmp_path.glob("ann*")) <= 3463 / 2
