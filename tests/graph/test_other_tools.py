"""Models as ONNX Runtime's optimiser and quantiser save them, against its own results for those files."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from edgeship.frontends.importer import import_model
from edgeship.frontends.onnx.shapes import make_static
from edgeship.graph.runtime import run, session
from edgeship.targets.tflite.litert.runtime import LITERT
from support.graphs import infer, write

RNG = np.random.default_rng(0)
TOKENS = "float[2,5,8] x"
NORM = {"g": (8,), "b": (8,)}
QKV = {"w": 0.3 * RNG.standard_normal((8, 24)), "b": (24,)}
MS = "com.microsoft"
FUSED = {
    "conv": (
        "float[1,2,6,6] x, float[1,3,6,6] z",
        f'y={MS}.FusedConv<activation="Clip",activation_params=[0.0,2.0],auto_pad="SAME_UPPER">(x,w,b,z)',
        {"w": (3, 2, 3, 3), "b": (3,)},
    ),
    "gemm": ("float[2,8] x", f'y={MS}.FusedGemm<activation="LeakyRelu",activation_alpha=0.2>(x,w)', {"w": (8, 3)}),
    "matmul": (TOKENS, f"y={MS}.FusedMatMul<transB=1,alpha=0.5>(x,x)", {}),
    "gelus": (TOKENS, f"a={MS}.Gelu(x) c={MS}.BiasGelu(a,b) d={MS}.FastGelu(c,g) y={MS}.QuickGelu(d)", NORM),
    "early norms": (TOKENS, "a=LayerNormalization(x,g,b) y=SimplifiedLayerNormalization(a,g)", NORM),
    "skip norms": (
        TOKENS,
        f'a,"","",s={MS}.SkipLayerNormalization(x,x,g,b,b) y={MS}.SkipSimplifiedLayerNormalization(a,s,g)',
        NORM,
    ),
    "causal attention": (TOKENS, f"y={MS}.Attention<num_heads=2,unidirectional=1>(x,w,b)", QKV),
    "masked attention": (f"{TOKENS}, int32[2,5] mask", f"y={MS}.Attention<num_heads=2>(x,w,b,mask)", QKV),
    "cross attention": (f"{TOKENS}, float[2,3,8] k", f"y={MS}.MultiHeadAttention<num_heads=2>(x,k,k,b)", {"b": (24,)}),
    "embedding": (
        "int32[2,5] ids, int32[2,5] mask",
        f"e,n={MS}.EmbedLayerNormalization(ids,mask,t,t,two,g,g,mask) y={MS}.Attention<num_heads=2>(e,w,b,n)",
        QKV | {"t": (9, 8), "two": (2, 8), "g": (8,)},
    ),
}
CNN = """c=Conv<pads=[1,1,1,1]>(x,w,b) r=Relu(c) p=MaxPool<kernel_shape=[2,2],strides=[2,2]>(r) s=Sigmoid(p) m=Mul(s,p)
    a=Add(m,p) j=Concat<axis=1>(a,p) l=LeakyRelu(j) g=GlobalAveragePool(l) f=Reshape(g,flat) d=Gemm<transB=1>(f,v,u)
    h=MatMul(d,k) y=Softmax(h)"""
CNN_WEIGHTS = {
    "w": (4, 3, 3, 3),
    "b": (4,),
    "flat": [1, 8],
    "v": (6, 8),
    "u": (6,),
    "k": 0.01 * RNG.normal(size=(6, 6)),
}


def feed_for(model):
    feed = {}
    for value in model.graph.inputs:
        sizes, dtype = value.shape.numpy(), value.dtype.numpy()
        is_real = np.arange(sizes[-1]) < 4
        feed[value.name] = (RNG.normal(size=sizes) if dtype.kind == "f" else np.ones(sizes) * is_real).astype(dtype)
    return feed


def assert_imports(path, tolerance, reference=None):
    result = import_model(make_static(path), LITERT.profile)
    assert result.record["undone"] == []
    feed = feed_for(result.model)
    expected = infer(reference or path, feed)[0]
    np.testing.assert_allclose(run(session(result.model), feed)["y"], expected, atol=tolerance * np.abs(expected).max())
    return result.record


@pytest.mark.parametrize("case", FUSED)
def test_a_fused_operator_is_taken_apart(tmp_path, case):
    inputs, body, constants = FUSED[case]
    path = write(tmp_path, f"({inputs}) => (float y)", body, 11, **constants)
    model = onnx.load(path)
    model.opset_import.add(domain=MS, version=1)
    onnx.save(model, path)
    assert assert_imports(path, 1e-4)["offload"]["refused"] == []


class Frames(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"x": RNG.standard_normal((1, 3, 8, 8), np.float32)} for _ in range(16))

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize(("opset", "per_channel"), [(11, False), (11, True), (17, True)])
def test_the_qoperator_form_becomes_qdq(tmp_path, opset, per_channel):
    source = write(tmp_path, "(float[1,3,8,8] x) => (float[1,6] y)", CNN, opset, **CNN_WEIGHTS)
    path, form = tmp_path / "int8.onnx", quantization.QuantFormat.QOperator
    # Seven bits, as the runtime's own int8 kernels overflow on some CPUs.
    options = {"per_channel": per_channel, "reduce_range": True, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(source, path, Frames(), form, **options)
    assert {"QLinearConv", "QGemm", "QLinearConcat"} <= {node.op_type for node in onnx.load(path).graph.node}
    assert assert_imports(path, 0.03)["offload"]["refused"] == []


@pytest.mark.parametrize(
    ("inputs", "body", "constants"),
    [
        ("float[1,3,8,8] x", CNN, CNN_WEIGHTS),
        ("int64[1,5] x", "e=Gather(t,x) m=MatMul(e,w) y=Add(m,b)", {"t": (9, 8), "w": (8, 4), "b": (4,)}),
        ("int64[1,5] x", "e=Gather(t,x) h=Tanh(e) y=MatMul(h,w)", {"t": (9, 8), "w": (8, 4)}),
        ("float[3,1,8] x", "y=LSTM<hidden_size=2>(x,w,r)", {"w": (1, 8, 8), "r": (1, 8, 2)}),
    ],
)
def test_dynamic_quantisation_goes_back_to_float(tmp_path, inputs, body, constants):
    source = write(tmp_path, f"({inputs}) => (float y)", body, 13, **constants)
    quantization.quantize_dynamic(source, tmp_path / "int8.onnx", weight_type=quantization.QuantType.QUInt8)
    # The runtime also rounds the activations of that file, which moves its LSTM by up to a tenth.
    record = assert_imports(tmp_path / "int8.onnx", 0.02, reference=source)
    assert record["offload"]["refused"] == []
    assert record["layers_after"] == import_model(make_static(source), LITERT.profile).record["layers_after"]
