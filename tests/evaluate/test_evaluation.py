import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import helper, numpy_helper
from PIL import Image

from edgeship.errors import UserError
from edgeship.evaluate.diagnosis.causes import MoreEffort
from edgeship.evaluate.evaluation import Subject, evaluate
from edgeship.evaluate.settings import EvaluateSettings
from edgeship.files import read_json, write_json
from edgeship.frames.frameset import FrameSet
from edgeship.graph import runtime
from edgeship.graph.analysis.ranges import gate_floor, useful_range
from edgeship.pipeline.stage import STORED_FAILURE, Job
from edgeship.stages.evaluate import STAGE
from edgeship.tasks.base import Figure, Score, Task
from edgeship.tasks.drawing import as_plane
from edgeship.tasks.settings import TaskSettings
from edgeship.tasks.settling import settle
from support.graphs import write

CHANNELS = 8
FRAMES = np.random.default_rng(0).uniform(-1, 1, (6, 1, CHANNELS, 16, 16)).astype(np.float32)
FRAMES += np.random.default_rng(1).uniform(-1, 1, (6, 1, CHANNELS, 1, 1)).astype(np.float32)
MIXING = np.linalg.qr(np.random.default_rng(2).normal(size=(3, CHANNELS, CHANNELS)))[0]


def save_chain(path, weights, reaches=None, pooled=False, batch=1):
    """Three 1x1 convolutions; `reaches` quantises the input and each output over that range."""
    nodes, constants, current = [], {}, "x"

    def quantise(tensor, reach, name):
        constants.update({f"{tensor}/scale": np.float32(reach / 127), f"{tensor}/zero": np.int8(0)})
        settings = [f"{tensor}/scale", f"{tensor}/zero"]
        nodes.append(helper.make_node("QuantizeLinear", [tensor, *settings], [f"{tensor}/q"]))
        nodes.append(helper.make_node("DequantizeLinear", [f"{tensor}/q", *settings], [name]))
        return name

    for index, weight in enumerate(weights):
        if reaches:
            current = quantise(current, reaches[index], f"{current}/dq")
        constants[f"w{index}"] = weight.astype(np.float32)[..., None, None]
        name = f"t{index}" if index < 2 or reaches else "map"
        nodes.append(helper.make_node("Conv", [current, f"w{index}"], [name], f"conv{index}"))
        current = name
    if reaches:
        current = quantise(current, reaches[-1], "map")
    shape = [batch, CHANNELS, 16, 16]
    if pooled:
        constants["axes"] = np.array([2, 3])
        nodes.append(helper.make_node("ReduceMean", [current, "axes"], [current := "logits"], keepdims=0))
    graph = helper.make_graph(
        nodes,
        "chain",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(current, onnx.TensorProto.FLOAT, shape[:2] if pooled else shape)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    path.parent.mkdir(exist_ok=True)
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path


def save_frames(folder, values=FRAMES, labels=None, **index):
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "0.npy", values)
    names = [f"picture {number}" for number in range(len(values))]
    write_json(folder / "index.json", {"inputs": ["x"], "names": names, "labels": labels} | index)
    return FrameSet(folder)


def running(path):
    return lambda frames: (runtime.run(runtime.session(path), feed) for feed in frames)


@pytest.fixture
def subject(tmp_path):
    def make(weights=MIXING, rounded=None, reaches=(2, 4, 4, 4), **form):
        exact = save_chain(tmp_path / "import" / "float.onnx", weights, **form)
        ours = save_chain(
            tmp_path / "quantize" / "quantized.onnx", weights if rounded is None else rounded, reaches, **form
        )
        batch = form.get("batch", 1)
        samples = list(running(exact)({"x": feed} for feed in FRAMES.reshape(-1, batch, *FRAMES.shape[2:])))
        task = settle(samples, batch=batch)
        effort = MoreEffort("Set quantize.mixed_budget=1.", ("quantize.mixed_budget=1",))
        return Subject(exact, ours, exact, running(ours), "board", 64, task, more_effort=effort)

    return make


@pytest.fixture
def measure(tmp_path):
    def run(subject, frames=None, **settings):
        evaluate(subject, frames or save_frames(tmp_path / "heldout"), EvaluateSettings(**settings), tmp_path)
        return read_json(tmp_path / "evaluation.json")

    return run


def test_a_sound_model_passes_with_errors_of_the_size_that_rounding_makes(subject, measure, tmp_path):
    record = measure(subject())
    assert record["passed"] and record["ran_on"] == "board" and record["advice"] == []
    assert [layer["name"] for layer in record["layers"]] == ["x", "conv0", "conv1", "conv2"]
    one_rounding = 10 * np.log10(FRAMES[:4].var() / ((4 / 127) ** 2 / 12))
    last = record["layers"][-1]
    assert last["alone_db"] == pytest.approx(one_rounding - 10 * np.log10(2), abs=0.5)
    assert last["accumulated_db"] == pytest.approx(one_rounding - 10 * np.log10(3.25), abs=0.5)
    wanted, got = np.array(record["outputs"][0]["parts"][0]["sample"]).T
    assert 0 < np.abs(wanted - got).max() < 0.1
    assert record["outputs"][0]["metrics"]["error_rms"] == pytest.approx(4 / 127 * (3.25 / 12) ** 0.5, rel=0.05)
    assert Image.open(tmp_path / record["worst"][0]["int8_map"]).size == (320, 320)


@pytest.mark.parametrize("errors", [(0.01, 0.1), (0.1, 0.01), (1, 3)], ids=["last", "first", "both fail"])
def test_the_headline_is_that_of_the_worst_output(tmp_path, measure, errors):
    shape = f"float[1,{CHANNELS},16,16]"
    model = write(tmp_path, f"({shape} x) => ({shape} a, {shape} b)", "a = Neg(x) b = Identity(x)")
    rng = np.random.default_rng(0)

    def shipped(frames):
        for outputs in running(model)(frames):
            yield {
                name: value + np.float32(error * rng.normal(size=value.shape))
                for (name, value), error in zip(outputs.items(), errors)
            }

    task = settle(list(running(model)({"x": feed} for feed in FRAMES)), settings=TaskSettings("regression"))
    record = measure(Subject(model, model, None, shipped, "board", 64, task))
    assert record["headline"]["output"] == "ab"[np.argmax(errors)]
    assert record["headline"]["value"] == pytest.approx(record["metrics"]["sqnr_db"], abs=0.01)


def test_a_tensor_that_is_flat_on_each_frame_is_not_blamed(subject, measure, tmp_path):
    flat = np.broadcast_to(FRAMES[:, :, :1, :1, :1] / 2, FRAMES.shape)
    assert measure(subject(), save_frames(tmp_path / "flat", flat))["layers"][0]["alone_db"] > 30


def test_one_bad_layer_is_named_and_those_after_it_are_not(subject, measure):
    record = measure(subject(rounded=[MIXING[0], np.rint(MIXING[1]), MIXING[2]]))
    bad, after = record["layers"][2:]
    assert not record["passed"] and bad["alone_db"] < 10 and after["accumulated_db"] < 10 < 30 < after["alone_db"]
    assert "'conv1'" in record["diagnosis"][0] and "weights" in record["diagnosis"][0]
    assert "quantize.mixed_budget" in record["advice"][0] and record["retry"] == ["quantize.mixed_budget=1"]
    assert f"Layer '{record['at_fault']}'" in record["diagnosis"][0]


@pytest.mark.parametrize(("frames", "calibrated_on", "advised"), [(6, 64, True), (6, 20, False), (1, 64, False)])
def test_training_again_is_advised_only_for_a_sure_loss(subject, measure, tmp_path, frames, calibrated_on, advised):
    model = subject(rounded=[MIXING[0], np.rint(MIXING[1]), MIXING[2]])
    model = replace(model, calibrated_on=calibrated_on, more_effort=MoreEffort("Train again.", costly=True))
    record = measure(model, save_frames(tmp_path / "few", FRAMES[:frames]))
    assert record["verdict"] == ("failed" if frames > 1 else "inconclusive")
    assert record["advice"] and ("Train again." in record["advice"]) == advised
    assert not any("calibrated ranges" in sentence for sentence in record["diagnosis"])


def test_a_range_too_narrow_is_blamed_on_calibration(subject, measure):
    record = measure(subject(reaches=(2, 0.3, 4, 4)))
    exact = np.einsum("oc,fnchw->fnohw", MIXING[0], FRAMES[:4])
    assert record["layers"][1]["clipped"] == pytest.approx((np.abs(exact) > 0.303).mean(), abs=0.01)
    assert not record["passed"] and "outside" in record["diagnosis"][0]
    assert any("too small" in sentence for sentence in record["advice"])


def test_unlike_channels_are_named_as_the_cause(subject, measure):
    gains = np.diag([500.0] + [1] * 7)
    record = measure(subject([gains, MIXING[1] @ np.linalg.inv(gains), MIXING[2]], reaches=(2, 1000, 4, 4)))
    assert not record["passed"] and "largest channel of its input 't0'" in record["diagnosis"][0]


def test_it_is_what_ships_that_is_judged(subject, measure, tmp_path):
    wrong = running(save_chain(tmp_path / "wrong.onnx", MIXING[::-1]))
    record = measure(replace(subject(), shipped=wrong))
    assert not record["passed"] and "arises in the target" in record["diagnosis"][0]


def test_a_float_target_has_no_layers_to_report(subject, measure):
    record = measure(subject(reaches=None))
    assert record["passed"] and record["layers"] == [] and record["metrics"]["sqnr_db"] > 90


def test_labels_and_class_names_through_a_batch_with_filling(subject, measure, tmp_path):
    answers = (FRAMES[:5].mean((1, 3, 4)) @ (MIXING[2] @ MIXING[1] @ MIXING[0]).T).argmax(1).tolist()
    labels = [*answers[:4], (answers[4] + 1) % CHANNELS]
    frames = save_frames(tmp_path / "f", FRAMES.reshape(2, 3, -1, 16, 16), labels, batch=3, samples=list("abcde"))
    names = [f"kind {index}" for index in range(CHANNELS)]
    record = measure(replace(subject(pooled=True, batch=3), class_names=lambda count: names), frames)
    assert record["frames"] == 5 and record["metrics"]["accuracy"] == record["metrics"]["float_accuracy"] == 0.8
    for case in record["worst"]:
        assert case["name"] == "abcde"[case["index"]] and case["label"] == f"kind {labels[case['index']]}"
        assert case["float"][0]["label"] == f"kind {answers[case['index']]}"


def test_a_metric_of_ones_own(subject, measure, monkeypatch):
    own = SimpleNamespace(
        width=lambda expected, actual: actual["map"].shape[-1],
        several=lambda expected, actual: {"sqnr_db": 1, "skipped": None},
        faulty=lambda expected, actual: expected["nothing"],
    )
    monkeypatch.setitem(sys.modules, "own", own)
    model = subject()
    assert measure(model, metric="own:width", min_metric=16)["verdict"] == "inconclusive"  # few frames, all alike
    record = measure(model, metric="own:width", min_metric=17)
    assert record["verdict"] == "failed" and record["metrics"]["width"] == 16
    assert measure(model, metric="own:several")["metrics"]["own_sqnr_db"] == 1
    for metric, message in (("own:faulty", "failed on picture 0: KeyError"), ("own:absent", "cannot be loaded")):
        with pytest.raises(UserError, match=message):
            measure(model, metric=metric)


@pytest.mark.parametrize(("gate", "status"), [(True, "compiled"), (False, "prepared")])
def test_the_stage_blocks_unless_told_not_to(subject, tmp_path, gate, status):
    model = subject(reaches=(2, 0.3, 4, 4))
    save_frames(tmp_path / "frames" / "heldout")
    write_json(tmp_path / "frames" / "frames.json", {"calibration": [{}] * 8})
    (tmp_path / "compile" / "bundle").mkdir(parents=True)
    write_json(tmp_path / "compile" / "bundle" / "manifest.json", {"status": status})
    write_json(tmp_path / "quantize" / "quantize.json", {"method": "fast", "scheme": None, "mixed": None})
    write_json(tmp_path / "quantize" / "task.json", model.task)
    write_json(tmp_path / "frames" / "classes.json", {"names": [], "category_ids": []})
    target = SimpleNamespace(host_runtime=lambda: "simulator", run=lambda bundle, frames: model.shipped(frames))
    target.run_is_slow, target.schemes = lambda: False, list
    config = SimpleNamespace(
        quantize=SimpleNamespace(mixed=True), target=target, task=TaskSettings(), evaluate=EvaluateSettings(gate=gate)
    )
    STAGE.run(
        Job(config, {name: tmp_path / name for name in ("import", "quantize", "frames", "compile")}, {}, tmp_path)
    )
    record = read_json(tmp_path / "evaluation.json")
    assert (record["passed"], record["gate"]) == (False, gate)
    assert record["ran_on"] == ("simulator" if status == "compiled" else "quantized.onnx")
    assert (tmp_path / STORED_FAILURE.name).exists() == gate


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t = Transpose(x) y = Sigmoid(t)", (-8, 8)),
        ("g = HardSigmoid<alpha=0.25>(x) y = Mul(x, g)", (-2, np.inf)),
        ("a = Relu(x) b = Tanh(x) y = Add(a, b)", (-4, np.inf)),
        ("a = Relu(x) y = Add(a, x)", (-np.inf, np.inf)),
    ],
)
def test_what_no_reader_can_see_is_not_counted_as_clipped(body, expected):
    model = ir.from_onnx_text(f'<ir_version: 10, opset_import: ["": 21]> g (float[2] x) => (float[2] y) {{ {body} }}')
    assert useful_range(model.graph.inputs[0]) == expected


def test_an_equalised_gate_shuts_at_its_own_level_in_each_channel():
    body = "<float[2] c = {1, 4}> { s = Mul(x, c) g = Sigmoid(s) y = Mul(x, g) }"
    model = ir.from_onnx_text(f'<ir_version: 10, opset_import: ["": 21]> g (float[2] x) => (float[2] y) {body}')
    assert gate_floor(model.graph.inputs[0]).tolist() == [-8, -2]


@pytest.mark.parametrize(("shape", "side"), [((1, 400, 1), 20), ((1, 6, 390), 20), ((1, 4), 2), ((1,), 1)])
def test_a_detectors_anchors_are_shown_as_a_square(shape, side):
    assert as_plane(np.zeros(shape)).shape == (side, side)


def test_a_metric_sees_the_labels_if_it_asks(subject, measure, monkeypatch, tmp_path):
    own = SimpleNamespace(mean_class=lambda expected, actual, label: label.truth.classes[0])
    monkeypatch.setitem(sys.modules, "own", own)
    record = measure(subject(), save_frames(tmp_path / "f", labels=[0, 1, 2, 3, 4, 5]), metric="own:mean_class")
    assert record["metrics"]["mean_class"] == 2.5
    assert any("labels were not used" in sentence for sentence in record["diagnosis"])
    assert "labels were not used" in record["unused_labels"][0]


class Brightest(Task):
    labels = ("class",)

    def decode(self, outputs):
        return int(outputs["map"].mean((0, 2, 3)).argmax())

    def compare(self, expected, actual, label):
        return actual, label.truth.classes[0]

    def score(self, evidence):
        seen = evidence.jackknife(lambda tallies: len({label for _, label in tallies}))
        return Score([Figure("classes_seen", "the number of classes", seen, 2, "number")])


def test_a_task_of_ones_own_sees_labels_and_the_whole_set(subject, measure, monkeypatch, tmp_path):
    faulty = type("Faulty", (Brightest,), {"decode": lambda self, outputs: outputs["nothing"]})
    monkeypatch.setitem(sys.modules, "own", SimpleNamespace(Brightest=Brightest, Faulty=faulty, Other=dict))
    many = np.concatenate([FRAMES, -FRAMES, FRAMES[..., ::-1]])
    model, frames = subject(), save_frames(tmp_path / "f", many, labels=[0, 1, 2] * 6)
    record = measure(replace(model, own_task="own:Brightest"), frames)
    assert (record["verdict"], record["task"], record["metrics"]["classes_seen"]) == ("passed", "Brightest", 3)
    for name, message in ("Faulty", "failed in decode: KeyError"), ("Other", "no subclass"):
        with pytest.raises(UserError, match=message):
            measure(replace(model, own_task=f"own:{name}"), frames)


@pytest.mark.parametrize(("reach", "verdict"), [(4, "passed"), (0.3, "failed")])
def test_a_slow_run_stops_once_the_verdict_is_settled_and_at_the_same_frame(subject, measure, tmp_path, reach, verdict):
    frames = save_frames(
        tmp_path / "many", np.random.default_rng(0).uniform(-1, 1, (90, *FRAMES.shape[1:])).astype("f")
    )
    model = subject(reaches=(2, reach, 4, 4))
    first, second = (measure(replace(model, slow=True), frames) for _ in range(2))
    assert first == second and (first["verdict"], first["frames"]) == (verdict, 32)
    assert measure(model, frames)["frames"] == 90


def test_a_slow_run_goes_on_while_the_verdict_is_open(subject, measure, tmp_path):
    frames = save_frames(
        tmp_path / "many", np.random.default_rng(0).uniform(-1, 1, (70, *FRAMES.shape[1:])).astype("f")
    )
    at_the_limit = measure(subject(), frames)["metrics"]["sqnr_db"]
    record = measure(replace(subject(), slow=True), frames, min_sqnr_db=at_the_limit)
    assert (record["verdict"], record["frames"]) == ("inconclusive", 70)
