import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from edgeship.errors import UserError
from edgeship.evaluate.settings import Thresholds
from edgeship.graph.ir.files import load
from edgeship.graph.ir.qdq import real_constant
from edgeship.quantize.quantizer import quantize
from edgeship.quantize.settings import QuantizeSettings
from edgeship.results.quantization import QUANTIZATION
from edgeship.targets.tidl import opset, proof, qdq
from edgeship.targets.tidl.handover import hand_over
from edgeship.targets.tidl.target import Tidl
from support import graphs, ti_tools
from support.ti_cases import CASES, SAME
from support.ti_stand_in.ti_steps import as_tidl_computes

PAIR = ("QuantizeLinear", "DequantizeLinear")


def prepared(folder, case, target, **settings):
    signature, body, constants = CASES[case]
    work = ti_tools.job(folder, graphs.write(folder, signature, body, **constants), target, **settings)
    target.build(work)
    return work, onnx.load(work.bundle / "model/model.onnx")


def outputs(work, path):
    return [values for frame in work.calibration for values in graphs.infer(path, frame)]


def ops(model):
    return " ".join(node.op_type for node in model.graph.node if node.op_type not in PAIR)


@pytest.mark.parametrize("release", ["09_02", "11_00"])
@pytest.mark.parametrize("case", CASES)
def test_the_lowered_model_is_valid_equal_and_has_every_shape(tmp_path, case, release):
    work, model = prepared(tmp_path, case, Tidl("am68a", release=release), method="none")
    onnx.checker.check_model(model, full_check=True)
    assert model.ir_version == 8 and [entry.version for entry in model.opset_import] in ([17], [18])
    recorded = {value.name: value.type.tensor_type for value in (*model.graph.value_info, *model.graph.output)}
    for name in (name for node in model.graph.node for name in node.output):
        assert recorded[name].HasField("shape") and all(axis.dim_value > 0 for axis in recorded[name].shape.dim)
    for expected, found in zip(
        outputs(work, tmp_path / "source.onnx"), outputs(work, work.bundle / "model/model.onnx")
    ):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_patterns_are_spelt_as_each_release_fuses_them(tmp_path_factory):
    def spelt(case, release):
        return ops(prepared(tmp_path_factory.mktemp(case), case, Tidl("am68a", release=release), method="none")[1])

    assert spelt("gelu", "11_00") == "Conv Div Erf Add Mul Mul"
    assert spelt("layer_norm", "09_02") == "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add"
    assert spelt("layer_norm", "10_01") == "LayerNormalization"


def test_a_node_that_needs_a_newer_opset_is_named(tmp_path):
    body = "c = Relu(x) y = AveragePool<kernel_shape=[2,2], dilations=[2,2], pads=[1,1,1,1]>(c)"
    source = graphs.write(tmp_path, SAME, body)
    with pytest.raises(UserError, match=r"'n_y' \(AveragePool\) needs opset 19"):
        opset.lower(load(source), "09_02")
    opset.lower(model := load(source), "11_00")
    assert (model.ir_version, model.opset_imports[""]) == (9, 19)


def test_noise_between_two_opsets_kernels_is_not_taken_for_a_fault(tmp_path):
    """The subtraction leaves little but the noise of the pool's sums."""
    body = """p = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)
        c = Conv<pads=[1,1,1,1], group=4>(x, w) y = Sub(p, c)"""
    model = graphs.imported(graphs.write(tmp_path, SAME, body, w=np.full((4, 1, 3, 3), 1 / 9))).model
    before, feed = model.clone(), graphs.noise(model)
    lowered = hand_over(model, "11_00", [], None, feed).model
    assert proof.worst_node_error(before, lowered, list(feed.values())) < 1e-6


def test_a_lowering_that_changed_the_outputs_would_be_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(opset, "OLD_SAMPLING_MODES", {"linear": "nearest"})
    with pytest.raises(RuntimeError, match="changed its outputs"):
        prepared(tmp_path, "grid_sample", Tidl("am68a"), method="none")


@pytest.mark.parametrize(("soc", "scheme", "scale_type"), [("am68a", None, 4), ("tda4vm", "power_of_two", 1)])
@pytest.mark.parametrize("case", ["clips", "batch_norm", "tokens", "split", "resize", "class_map"])
def test_a_qdq_model_keeps_its_integers_and_obeys_the_soc(tmp_path, case, soc, scheme, scale_type):
    work, model = prepared(tmp_path, case, Tidl(soc), scheme=scheme)
    path, options = work.bundle / "model/model.onnx", ti_tools.plan(work)["options"]
    assert options["advanced_options:prequantized_model"] == 1
    assert options["advanced_options:quantization_scale_type"] == scale_type
    assert list(qdq.breaches(load(path).graph, Tidl(soc).soc(), Tidl(soc).firmware)) == []
    (on_tidl := tmp_path / "on_tidl.onnx").write_bytes(as_tidl_computes(path))
    for expected, found in zip(outputs(work, work.quantized / "quantized.onnx"), outputs(work, on_tidl)):
        np.testing.assert_allclose(found, expected, rtol=1e-6)
    readers = {name: node.op_type for node in model.graph.node for name in node.input}
    for node in model.graph.node:
        allowed = {"Conv": ("QuantizeLinear",), "Gemm": ("QuantizeLinear",), "Clip": ("QuantizeLinear",)}
        assert node.op_type not in allowed or readers[node.output[0]] in allowed[node.op_type]


@pytest.mark.parametrize(
    ("target", "record", "why"),
    [
        (Tidl("tda4vm"), {}, "power-of-two"),
        (Tidl("am68a", release="09_02"), {}, "release 09_02"),
        (Tidl("am68a", handover="float"), {}, "target.handover"),
        (Tidl("am68a"), ti_tools.sixteen_bit(["n_c0", "n_c2"]), "16-bit"),
    ],
)
def test_a_float_model_carries_the_ranges_and_the_16_bit_layers(tmp_path, target, record, why):
    ranges = {"r1": [0, 2.5], "r2": [0, 7], "c2": [-9, 11]}
    work = ti_tools.job(tmp_path, ti_tools.chain(tmp_path), target, ranges=ranges, **record)
    assert why in target.build(work).findings[0]
    model, options = onnx.load(work.bundle / "model/model.onnx"), ti_tools.plan(work)["options"]
    assert " ".join(node.op_type for node in model.graph.node) == "Conv Clip Conv Clip Conv Clip"
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    clips = [node for node in model.graph.node if node.op_type == "Clip"]
    bounds = {node.output[0]: [constants[name] for name in node.input[1:]] for node in clips}
    if target.name == "tda4vm":  # only such bounds decide a scale there
        assert bounds["c2"] == [-9, 9] and bounds["r1"] == [0, np.float32(2.5 * 256 / 255)]
    else:
        assert bounds == ranges
    assert options["advanced_options:prequantized_model"] == options["advanced_options:activation_clipping"] == 0
    assert options.get("advanced_options:output_feature_16bit_names_list") == ("r1,c2" if record else None)


@pytest.mark.parametrize("soc", ["tda4vm", "am68a"])
def test_a_float_model_has_the_weights_that_were_measured(tmp_path, soc):
    work = ti_tools.job(tmp_path, ti_tools.chain(tmp_path), target := Tidl(soc, handover="float"), method="fast")
    target.build(work)
    measured, given = (
        [real_constant(value) for node in load(path).graph if node.op_type == "Conv" for value in node.inputs[1:]]
        for path in (work.quantized / "quantized.onnx", work.bundle / "model/model.onnx")
    )
    assert len(given) >= 3
    for expected, found in zip(measured, given, strict=True):
        np.testing.assert_array_equal(found, expected.astype(np.float32))


@pytest.mark.parametrize(
    ("release", "spelt"), [("11_00", "Conv Clip Sigmoid Mul Clip"), ("11_01", "Conv Clip Sigmoid Mul")]
)
def test_a_fused_silu_gets_no_clip(tmp_path, release, spelt):
    source = graphs.write(tmp_path, SAME, "c = Conv(x, w) s = Sigmoid(c) y = Mul(c, s)", w=(4, 4, 1, 1))
    work = ti_tools.job(tmp_path, source, target := Tidl("am68a", release=release, handover="float"))
    target.build(work)
    assert ops(onnx.load(work.bundle / "model/model.onnx")) == spelt


@pytest.mark.parametrize(
    ("option", "record", "remedy"),
    [
        ("high_resolution_optimization", ti_tools.sixteen_bit(["n_y"]), "quantize.mixed=false"),
        ("channel_wise_quantization", {}, "quantize.scheme=power_of_two"),
    ],
)
def test_an_option_that_does_not_go_with_the_model_is_refused(tmp_path, option, record, remedy):
    source = graphs.write(tmp_path, SAME, "y = Conv<pads=[1,1,1,1], group=4>(x, w)", w=(4, 1, 3, 3))
    work = ti_tools.job(tmp_path, source, target := Tidl("am68a", options={option: 1}), **record)
    with pytest.raises(UserError, match=remedy):
        target.build(work)


def test_yoloxs_focus_is_one_conv(tmp_path):
    phases = [(0, 0), (1, 0), (0, 1), (1, 1)]
    body = " ".join(f"p{n} = Slice(x, start{n}, ends, axes, steps)" for n in range(4))
    constants = {f"start{n}": np.array(phase) for n, phase in enumerate(phases)}
    constants |= {"ends": np.array([99, 99]), "axes": np.array([2, 3]), "steps": np.array([2, 2])}
    signature = "(float[1,3,6,8] x) => (float[1,12,3,4] y)"
    source = graphs.write(tmp_path, signature, f"{body} y = Concat<axis=1>(p0, p1, p2, p3)", **constants)
    work = ti_tools.job(tmp_path, source, target := Tidl("tda4vm"), method="none")
    target.build(work)
    assert ops(onnx.load(work.bundle / "model/model.onnx")) == "Conv"
    np.testing.assert_array_equal(outputs(work, work.bundle / "model/model.onnx"), outputs(work, source))


@pytest.mark.parametrize(("outputs", "weights"), [([], "r1,r2"), (["n_r1"], "r2")])
def test_layers_with_16_bits_only_in_their_weights_are_listed_too(tmp_path, outputs, weights):
    record = ti_tools.sixteen_bit(outputs, weights=["n_c0", "n_c1"])
    work = ti_tools.job(tmp_path, ti_tools.chain(tmp_path), target := Tidl("am68a"), **record)
    target.build(work)
    options = ti_tools.plan(work)["options"]
    assert options["advanced_options:prequantized_model"] == 0
    assert options["advanced_options:params_16bit_names_list"] == weights
    assert f'params16bitNamesList = "{weights}"' in (work.bundle / "handover/import.cfg").read_text()


@pytest.mark.parametrize("release", ["09_02", "10_00", "10_01", "11_00"])
@pytest.mark.parametrize("case", ["batch_norm", "tokens"])
def test_layers_that_the_quantiser_replaces_are_still_accepted(tmp_path, case, release):
    work, _ = prepared(tmp_path, case, target := Tidl("am68a", release=release), method="fast")
    layers = [node for node in load(work.bundle / "model/model.onnx").graph if node.op_type not in PAIR]
    assert layers and not any(map(target.profile().refusal, layers))


@pytest.mark.parametrize(("soc", "widened"), [("am62a", False), ("am67a", False), ("am68a", True)])
def test_a_conv_transpose_gets_16_bits_only_where_the_soc_has_them(tmp_path, soc, widened):
    signature = "(float[1,4,6,8] x) => (float[1,4,12,16] y)"
    source = graphs.write(tmp_path, signature, "y = ConvTranspose<strides=[2,2]>(x, w)", w=(4, 4, 2, 2))
    work = ti_tools.job(tmp_path, source, target := Tidl(soc))
    settings, beyond_8_bits = QuantizeSettings(method="minmax", mixed_budget=1), Thresholds(min_sqnr_db=55)
    done = quantize(load(work.imported / "float.onnx"), work.calibration, target.scheme(None), settings, beyond_8_bits)
    assert {layer["name"] for layer in done.record["sixteen_bit_layers"]} == ({"n_y"} if widened else set())


def test_a_symmetric_tensors_clip_gives_ti_the_step_that_was_measured(tmp_path):
    source = graphs.write(tmp_path, SAME, "c = Conv(x, w) y = Tanh(c)", w=(4, 4, 1, 1))
    work = ti_tools.job(tmp_path, source, target := Tidl("am68a", handover="float"))
    target.build(work)
    step = QUANTIZATION.read(work.quantized)["ranges"]["c"][0] / -128
    clip = next(node for node in load(work.bundle / "model/model.onnx").graph if node.op_type == "Clip")
    assert max(abs(real_constant(bound)) for bound in clip.inputs[1:]) / 127 == pytest.approx(step)


def test_qdq_is_refused_where_it_cannot_be_had(tmp_path):
    with pytest.raises(UserError, match="power-of-two"):
        prepared(tmp_path, "gelu", Tidl("tda4vm", handover="qdq"))


def test_a_denied_node_is_denied_with_all_that_stands_for_it(tmp_path):
    work, model = prepared(tmp_path, "gelu", Tidl("am68a", deny=["Gelu"]))
    denied = ti_tools.plan(work)["options"]["deny_list:layer_name"].split(",")
    assert " ".join(node.op_type for node in model.graph.node if node.name in denied) == "Div Erf Add Mul Mul"


@pytest.mark.parametrize("soc", ["am68a", "tda4vm"])
def test_outputs_joined_in_float_are_kept_on_arm_and_reported(tmp_path, soc):
    body = "a = Conv(x, w) s = Sigmoid(a) boxes = Conv(x, large) y = Concat<axis=1>(boxes, s)"
    large = np.full((4, 4, 1, 1), 300.0)
    source = graphs.write(tmp_path, "(float[1,4,6,8] x) => (float[1,8,6,8] y)", body, w=(4, 4, 1, 1), large=large)
    work = ti_tools.job(tmp_path, source, target := Tidl(soc))
    built = target.build(work)
    assert "n_y" in built.findings[1] and [entry["node"] for entry in built.offload["refused"]] == ["n_y"]
    assert (built.offload["nodes"], built.offload["offloaded"], built.offload["subgraphs"]) == (4, 3, 1)
    assert ti_tools.plan(work)["options"]["deny_list:layer_name"] == "n_y"


def test_a_reshape_between_nodes_on_arm_stays_there_too(tmp_path):
    body = "c = Conv(x, w) a = Tanh(c) r = Reshape(a, s) y = CumSum(r, axis)"
    source = graphs.write(tmp_path, "(float[1,4,6,8] x) => (float[4,48] y)", body, w=(4, 4, 1, 1), s=[4, 48], axis=1)
    work = ti_tools.job(tmp_path, source, target := Tidl("tda4vm", deny=["Tanh", "CumSum"]))
    expected = target.build(work).offload
    assert expected["subgraphs"] == 1 and set(ti_tools.plan(work)["on_arm"]) == {"n_a", "n_r", "n_y"}


def test_a_model_with_nothing_to_offload_is_refused(tmp_path):
    with pytest.raises(UserError, match="No node"):
        prepared(tmp_path, "gelu", Tidl("am68a", deny=["Conv", "Gelu"]))


@pytest.mark.parametrize(
    ("soc", "scale", "zero", "breach"),
    [("am68a", 0.03, 0, None), ("am68a", 0.03, 114, None), ("tda4vm", 0.03, 0, "power of two"),
     ("tda4vm", 0.125, 0, None)],
)  # fmt: skip
def test_a_model_quantised_elsewhere_is_held_to_the_socs_rules(tmp_path, soc, scale, zero, breach):
    body = """q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) w = DequantizeLinear(integers, s)
        c = Conv(d, w) p = QuantizeLinear(c, s, z) y = DequantizeLinear(p, s, z)"""
    source = graphs.write(tmp_path, SAME, body, s=scale, z=np.uint8(zero), integers=np.ones((4, 4, 1, 1), np.int8))
    work = ti_tools.job(tmp_path, source, target := Tidl(soc))
    if breach:
        with pytest.raises(UserError, match=breach):
            target.build(work)
    else:
        target.build(work)
        assert ti_tools.plan(work)["options"]["advanced_options:prequantized_model"] == 1


@pytest.mark.parametrize(("level", "flags"), [(0, 64), (1, 7), (2, 132)])
def test_the_importer_gets_the_calibration_flags_of_each_accuracy_level(tmp_path, level, flags):
    work, _ = prepared(tmp_path, "average", Tidl("tda4vm", options={"accuracy_level": level}))
    assert f"calibrationOption = {flags}\n" in (work.bundle / "handover/import.cfg").read_text()
