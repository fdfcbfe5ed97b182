"""Patterns of audio, video, text and tracking models reach an accelerator, at a bounded cost in layers."""

import itertools

import numpy as np
import pytest

from edgeship.frontends.importer import import_model
from edgeship.frontends.onnx.shapes import make_static
from edgeship.graph.runtime import run, session
from edgeship.targets.tflite.litert.runtime import LITERT
from edgeship.targets.tidl.constraints import profile
from support.graphs import imported, infer, write

AM68A = profile("am68a", "11_00")
RNG = np.random.default_rng(0)
BLOCK = np.argwhere(np.ones((1, 2, 3))).reshape(1, 2, 3, 3) + np.array([0, 1, 2])
PICTURE = "float[1,4,6,8] x"
CASES = {
    "wide mirror": ("float[1,1,900] x", 'y=Pad<mode="reflect">(x,p)', {"p": [0, 0, 128, 0, 0, 77]}),
    "wide edge": (PICTURE, 'y=Pad<mode="edge">(x,p)', {"p": [0, 0, 9, 0, 0, 0, 0, 7]}),
    "spectrum": ("float[1,1,2000] x", "y=Conv<strides=[128]>(x,w,b)", {"w": (6, 1, 256), "b": (6,)}),
    "frames": ("float[2,3,1,999] x", "y=Conv<strides=[1,50]>(x,w)", {"w": (4, 3, 1, 48)}),
    "low pass": ("float[1,1,999] x", "y=Conv<strides=[2],pads=[127,127]>(x,w,b)", {"w": (1, 1, 256), "b": (1,)}),
    "dilated column": ("float[1,2,700,1] x", "y=Conv<strides=[3,1],dilations=[2,1]>(x,w)", {"w": (3, 2, 99, 1)}),
    "depthwise volume": (
        "float[1,4,5,6,6] x",
        "y=Conv<group=4,pads=[1,1,1,1,1,1],strides=[2,1,1]>(x,w,b)",
        {"w": (4, 1, 3, 3, 3), "b": (4,)},
    ),
    "correlation": (f"{PICTURE}, float[4,1,3,4] k", "y=Conv<group=4>(x,k)", {}),
    "computed kernel": (f"{PICTURE}, float[6,2,2,3] k", "y=Conv<group=2,pads=[1,0,0,1]>(x,k,b)", {"b": (6,)}),
    "scatter a block": (f"{PICTURE}, float[1,2,3,8] u", "y=ScatterND(x,i,u)", {"i": BLOCK}),
    "scatter rows": (f"{PICTURE}, float[2,6,8] u", "y=ScatterND(x,i,u)", {"i": [[0, -1], [0, 1]]}),
    "gather": (PICTURE, "y=GatherND(x,i)", {"i": [[0, 3, -1], [0, 1, 2], [0, 3, 0]]}),
    "constant choice": (PICTURE, "y=Where(c,x,k)", {"c": RNG.random((6, 8)) > 0.5, "k": -3.0}),
    "causal mask": (PICTURE, "m=Where(c,x,k) y=Softmax(m)", {"c": np.tri(6, 8, dtype=bool), "k": -np.inf}),
    "safe division": (f"{PICTURE}, float[6,8] b", "r=Relu(b) e=Equal(r,z) q=Div(x,r) y=Where(e,z,q)", {"z": 0.0}),
}


@pytest.mark.parametrize("target", [AM68A, LITERT.profile], ids=["am68a", "litert"])
@pytest.mark.parametrize("case", CASES)
def test_it_is_taken_whole(tmp_path, case, target):
    inputs, body, constants = CASES[case]
    record = imported(write(tmp_path, f"({inputs}) => (float y)", body, **constants), target).record
    assert record["offload"]["refused"] == []
    assert len(record["graph"]) <= 32


@pytest.mark.parametrize("upright", [False, True])
@pytest.mark.parametrize(
    ("weights", "strides"), [((8, 8, 3, 39), [1, 1]), ((32, 8, 5, 5), [1, 3]), ((32, 1, 7, 7), [1, 3])]
)
def test_a_spectrograms_convolution_grows_by_at_most_half(tmp_path, weights, strides, upright):
    sizes, kernel = [40, 264], list(weights[2:])
    if upright:
        sizes, kernel, strides = sizes[::-1], kernel[::-1], strides[::-1]
    body = f"y=Conv<strides={strides},pads={[side // 2 for side in kernel] * 2}>(x,w,b)"
    signature = f"(float{[1, weights[1], *sizes]} x) => (float y)"
    record = imported(write(tmp_path, signature, body, w=(*weights[:2], *kernel), b=weights[:1]), AM68A).record
    assert record["offload"]["refused"] == [] and len(record["graph"]) <= 12
    assert record["macs"] <= 1.5 * record["macs_before"]


@pytest.mark.parametrize(
    ("mode", "padding", "corners"), list(itertools.product(("linear", "nearest"), ("zeros", "border"), (0, 1)))
)
def test_a_constant_grid_becomes_gathers(tmp_path, mode, padding, corners):
    body = f'y=GridSample<mode="{mode}",padding_mode="{padding}",align_corners={corners}>(x,grid)'
    path = write(tmp_path, f"({PICTURE}) => (float y)", body, grid=(1, 5, 7, 2))
    assert imported(path, LITERT.profile).record["offload"]["refused"] == []


@pytest.mark.parametrize(
    "mask",
    [
        "f=Cast<to=1>(u) i=Sub(one,f) b=Mul(i,low) m=Add(x,b)",
        "c=Equal(u,zero) m=Where(c,low,x)",
        "c=Cast<to=9>(u) n=Not(c) m=Where(n,infinite,x)",
        "c=Greater(u,zero) d=LessOrEqual(u,five) e=And(c,d) m=Where(e,x,low)",
        "f=Cast<to=1>(u) i=Sub(one,f) c=Cast<to=9>(i) b=Where(c,low,i) m=Add(x,b)",
    ],
)
def test_an_integer_mask_becomes_arithmetic(tmp_path, mask):
    constants = {"axes": [1], "one": 1.0, "zero": 0, "five": 5, "low": -1e4, "infinite": -np.inf}
    body = f"u=Unsqueeze(ids,axes) {mask} y=Softmax(m)"
    path = write(tmp_path, "(float[1,3,6] x, int64[1,6] ids) => (float y)", body, **constants)
    result = import_model(make_static(path), LITERT.profile)
    assert (result.record["offload"]["refused"], result.record["undone"]) == ([], [])
    feed = {"x": RNG.standard_normal((1, 3, 6), np.float32), "ids": np.array([[1, 0, 5, 6, 2, 0]])}
    np.testing.assert_allclose(run(session(result.model), feed)["y"], infer(path, feed)[0], atol=1e-6)


def test_a_where_that_hides_a_logarithm_of_zero_stays(tmp_path):
    body = "r=Abs(x) l=Log(r) y=Where(c,l,z)"
    path = write(tmp_path, "(float[6] x) => (float y)", body, c=np.arange(6) > 2, z=0.0)
    assert "Where" in imported(path, AM68A).record["layers_after"]
