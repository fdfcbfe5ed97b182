import numpy as np
import onnx
import pytest

from edgeship.errors import UserError
from edgeship.frontends.onnx.shapes import make_static
from edgeship.frontends.settings import ModelSettings
from edgeship.graph.ir.files import describe_io, load, save
from edgeship.graph.ir.nodes import shape
from support.graphs import imported, ops, write

IO = "(float[1,3,8,8] x) => (float y)"


def output_shapes(*arguments):
    return [item["shape"] for item in describe_io(make_static(*arguments).model)["outputs"]]


OLD = {
    "Softmax over several axes": (9, "y=Softmax<axis=1>(x)"),
    "Softmax by default": (11, "p=GlobalMaxPool(x) y=LogSoftmax(p)"),
    "Clip": (7, "y=Clip<max=1.5>(x)"),
    "Pad": (9, "y=Pad<pads=[0,0,1,2,0,0,3,0],value=2.0>(x)"),
    "Slice": (9, "y=Slice<starts=[1,-3],ends=[1000,-1],axes=[3,2]>(x)"),
    "Split": (11, "a,b=Split<axis=2>(x) y=Sub(a,b)"),
    "Squeeze": (11, "s=Squeeze<axes=[0]>(x) y=Unsqueeze<axes=[-1]>(s)"),
    "reduction": (17, "y=ReduceMax<axes=[1]>(x)"),
    "TopK": (9, "y,i=TopK<k=2>(x)"),
    "Dropout": (7, "d,mask=Dropout<ratio=0.3>(x) y=Relu(d)"),
    "Upsample": (7, 'y=Upsample<scales=[1.0,1.0,2.0,3.0],mode="linear">(x)'),
    "Upsample with an input": (9, "y=Upsample(x,scales)"),
    "Resize": (10, 'y=Resize<mode="linear">(x,scales)'),
    "TensorFlow's Resize": (
        11,
        'y=Resize<coordinate_transformation_mode="tf_half_pixel_for_nn",nearest_mode="floor">(x,none,scales)',
    ),
    "BatchNormalization": (7, "y=BatchNormalization<spatial=1>(x,v,v,v,v)"),
    "GroupNormalization": (21, "y=GroupNormalization<num_groups=1>(x,v,v)"),
    "newer Conv": (24, "a=Conv(x,w) k=Cast<to=1,saturate=1>(a) y=Tanh(k)"),
    "Attention": (23, "y=Attention(x,x,x)"),
    "RMSNormalization": (23, "y=RMSNormalization(x,row)"),
    "Swish": (24, "y=Swish(x)"),
}


@pytest.mark.parametrize("case", OLD)
def test_any_opset_comes_in(tmp_path, case):
    opset, body = OLD[case]
    constants = {"scales": [1, 1, 2, 2.5], "none": np.zeros(0), "v": [0.5, 1, 2], "w": (2, 3, 3, 3), "row": (8,)}
    assert imported(write(tmp_path, IO, body, opset, **constants)).model.opset_imports == {"": 21}


def test_an_open_batch_becomes_one(tmp_path):
    for batch in ("N", "?", "-1"):
        path = write(tmp_path, f"(float[{batch},3] x) => (float y)", "y=Relu(x)")
        assert output_shapes(path) == [[1, 3]]
        assert imported(path).record["passes"] == [{"name": "fix input 'x' at [1, 3]", "count": 1}]


def test_an_open_axis_follows_its_namesake(tmp_path):
    path = write(tmp_path, "(float[N,W] a, float[N,2] b, float[M,2] c) => (float y, float z)", "y=Neg(b) z=Neg(c)")
    assert output_shapes(path, {"a": [4, 9]}) == [[4, 2], [1, 2]]


def test_the_ends_keep_their_names_layouts_and_order(tmp_path):
    body = "t=Transpose<perm=[0,3,1,2]>(b) c=Conv(t,w) y=Transpose<perm=[0,2,3,1]>(c) z=Identity(y) k=Dropout(a)"
    signature = "(float[N,5,6,3] b, float[2] unused, float[N,2] a) => (float z, float k, float y)"
    io = describe_io(imported(write(tmp_path, signature, body, w=(2, 3, 3, 3))).model)
    assert [[(item["name"], item["shape"]) for item in io[end]] for end in io] == [
        [("b", [1, 5, 6, 3]), ("unused", [2]), ("a", [1, 2])],
        [("z", [1, 3, 4, 2]), ("k", [1, 2]), ("y", [1, 3, 4, 2])],
    ]


def test_a_declared_size_can_be_overridden(tmp_path):
    path = write(tmp_path, "(float[10,3,8,8] x) => (float[10,2,6,6] y)", "y=Conv(x,w)", w=(2, 3, 3, 3))
    assert output_shapes(path, [1, 3, 20, 30]) == [[1, 2, 18, 28]]


def test_an_override_may_not_turn_into_a_batch(tmp_path):
    path = write(tmp_path, "(float[1,3,8,8] x) => (float[1,192] y)", "y=Reshape(x,s)", s=[-1, 192])
    with pytest.raises(UserError, match="built for an input of"):
        make_static(path, [1, 3, 16, 16])


@pytest.mark.parametrize(
    ("declared", "body", "given", "message"),
    [
        ("N,H,W,3", "t=Transpose<perm=[0,3,1,2]>(x) y=Conv(t,w)", [1, 3, 12, 16], r"takes NHWC.*\[1,12,16,3\]"),
        ("N,3,H,W", "y=Conv(x,w)", [1, 12, 16, 3], r"takes NCHW.*\[1,3,12,16\]"),
        ("N,C,H,W", "y=Conv(x,w)", [1, 12, 16, 3], r"takes NCHW.*\[1,3,12,16\]"),
        ("N,3,H,W", "y=Conv(x,w)", None, r"left open: \[\?,3,\?,\?\].*model.shape=\[1,3,224,224\]"),
        ("N,3,H,W", "y=Conv(x,w)", [3, 12, 12], "3 axes"),
        ("N,3,H,W", "y=Conv(x,w)", [1, 3, 2, 9], "Conv 'n_y'.*axis of 0"),
        ("N,3,H,W", "y=Conv(x,w)", [1, 5, 9, 9], "Check model.shape"),
        ("N,3,H,W", "y=Conv(x,w)", {"z": [1]}, "'z', which is no input"),
        ("N,3,H,W", "y=Conv(x,w)", [1, 3, 10**6, 10**6], "above the limit"),
    ],
)
def test_a_wrong_shape_is_explained(tmp_path, declared, body, given, message):
    with pytest.raises(UserError, match=message):
        make_static(write(tmp_path, f"(float[{declared}] x) => (float y)", body, w=(2, 3, 3, 3)), given)


EMPTY = "e=Slice(x,three,nine,one) "
BOUNDS = {"one": [1], "three": [3], "nine": [9], "nothing": np.zeros((1, 0, 8, 8))}


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (EMPTY + "r=Relu(x) c=Concat<axis=1>(r,e) y=Tanh(c)", "Relu Tanh"),
        (EMPTY + "s=Sigmoid(e) r=Relu(x) y=Concat<axis=1>(s,r,e,x,s)", "Relu Concat"),
        (EMPTY + "c=Concat<axis=1>(e,e) r=Relu(x) y=Concat<axis=1>(r,c,x)", "Relu Concat"),
        ("r=Relu(x) y=Concat<axis=1>(nothing,r,x)", "Relu Concat"),
    ],
)
def test_empty_parts_drop_out_of_a_concat(tmp_path, body, left):
    result = imported(write(tmp_path, IO, body, **BOUNDS))
    assert ops(result) == left
    assert all(0 not in shape(value) for node in result.model.graph for value in node.inputs)


@pytest.mark.parametrize("rest", ["y=Relu(e)", "y=ReduceSum(e)", "y=Add(e,x)", "y=Conv(e,w)", "y=Concat<axis=1>(e,e)"])
def test_an_empty_slice_that_is_needed_is_named(tmp_path, rest):
    with pytest.raises(UserError, match=r"Slice 'n_e'.*axis of 0"):
        make_static(write(tmp_path, IO, EMPTY + rest, w=(2, 3, 3, 3), **BOUNDS))


def test_every_input_whose_size_is_open_is_named(tmp_path):
    with pytest.raises(UserError, match=r"'a' is left open: \[1,\?,\?\]; so is that of 'b': \[\?,\?\]"):
        make_static(write(tmp_path, "(float[1,H,W] a, float[N,K] b) => (float y)", "y=Add(a,b)"))


@pytest.mark.parametrize("given", [[1, 0, 3], [1, -1], "1,3", [1.5], {"x": 3}])
def test_a_shape_is_positive_whole_numbers(given):
    with pytest.raises(UserError, match="above 0"):
        ModelSettings(shape=given)


def test_several_inputs_are_given_by_name(tmp_path):
    path = write(tmp_path, "(float[1,H] a, float[1,H] b) => (float y)", "y=Add(a,b)")
    assert output_shapes(path, {"a": [1, 5], "b": [1, 5]}) == [[1, 5]]
    with pytest.raises(UserError, match=r"model.shape=\{a:\[1,5\],b:\[1,5\]\}"):
        make_static(path, [1, 5])


def test_a_cut_drops_what_cannot_be_imported(tmp_path):
    body = "r=Relu(x) s=Sigmoid(r) g=Greater(s,limit) y=NonZero(g)"
    path = write(tmp_path, "(float[1,9] x, float[1] limit) => (int64 y)", body)
    with pytest.raises(UserError, match=r"""NonZero 'n_y'.*depends on the data.*model.outputs=\["s"\]"""):
        make_static(path)
    io = describe_io(make_static(path, None, ["s", "r"]).model)
    assert [[item["name"] for item in io[end]] for end in io] == [["x"], ["s", "r"]]
    with pytest.raises(UserError, match="Did you mean s"):
        make_static(path, None, ["n_s"])


def test_a_branch_on_a_shape_is_taken(tmp_path):
    body = """r=Relu(x) n=Shape<end=1>(r) c=Equal(n,one)
        y=If<then_branch=a () => (float p) {k=Constant<value_ints=[0]>() p=Squeeze(r,k)},
            else_branch=b () => (float q) {q=Tanh(r)}>(c)"""
    path = write(tmp_path, "(float[N,3] x) => (float y)", body, one=[1])
    assert ops(imported(path)) == "Relu Squeeze"
    assert ops(imported(path, shape=[2, 3])) == "Relu Tanh"


def test_folding_does_not_inflate_the_model(tmp_path):
    path = write(tmp_path, "(float[1,1] x) => (float y)", "t=Tile(c,n) y=Add(x,t)", c=[[2.0]], n=[2100, 2100])
    save(make_static(path).model, tmp_path / "static.onnx")
    assert (tmp_path / "static.onnx").stat().st_size < 2000


def test_a_window_never_starts_beyond_the_input(tmp_path):
    body = "y=MaxPool<kernel_shape=[1,1],strides=[2,2],ceil_mode=1>(x)"
    assert output_shapes(write(tmp_path, "(float[1,1,12,12] x) => (float y)", body, 13)) == [[1, 1, 6, 6]]


def test_a_graph_that_needs_positive_inputs_is_still_checked(tmp_path):
    shaped = make_static(write(tmp_path, IO, "l=Log(x) y=Mul(l,x)"))
    assert shaped.record["max_error"] == 0


def test_half_precision_is_widened(tmp_path):
    path = write(
        tmp_path,
        "(float16[1,4] x) => (float16 y)",
        "f=Cast<to=1>(x) h=Cast<to=10>(f) y=Mul(h,c)",
        c=np.float16([1, 2, 3, 4]),
    )
    shaped = make_static(path)
    assert {value.dtype.name for node in shaped.model.graph for value in (*node.inputs, *node.outputs)} == {"FLOAT"}
    assert shaped.record["steps"]["turn float16 inputs and outputs into float32"] == 2


def test_a_saved_model_is_plain_onnx_with_every_shape(tmp_path):
    model = make_static(write(tmp_path, IO, "a=Conv(x,w) y=Mul(a,s)", w=(300, 3, 3, 3), s=2.0)).model
    first, second = tmp_path / "first.onnx", tmp_path / "second.onnx"
    save(model, first)
    onnx.checker.check_model(first, full_check=True)
    save(load(first), second)
    assert first.read_bytes() == second.read_bytes()
    assert [shape(node.outputs[0]) for node in load(first).graph] == [(1, 300, 6, 6)] * 2
