"""Inputs that are pinned, and sizes that follow from the others."""

import re
import shlex

import pytest
import yaml

from edgeship.errors import UserError
from edgeship.frontends.onnx.shapes import make_static
from edgeship.graph.ir.files import describe_io
from support.graphs import write

BRANCH = """c=Equal(rate,wide) y=If(c)<then_branch=t()=>(float a){a=Relu(x)}, else_branch=e()=>(float b){b=Tanh(x)}>"""
STEP = 'u=Unsqueeze(x,first) y=RNN<hidden_size=4>(u,w,r,"","",state)'


def offered(error, key):
    """The value of the override that a remedy ends with."""
    [setting] = shlex.split(re.search(rf"'?{key}=.*", error.value.remedy)[0])
    return yaml.safe_load(setting.partition("=")[2].replace(":", ": "))


def input_sizes(static):
    return {port["name"]: port["shape"] for port in describe_io(static.model)["inputs"]}


def test_a_branch_on_an_input_offers_to_pin_it(tmp_path):
    path = write(tmp_path, "(float[1,40] x, int64 rate) => (float y)", BRANCH, wide=16000)
    with pytest.raises(UserError, match="branch") as error:
        make_static(path)
    assert offered(error, "model.constants") == {"rate": 16000}
    for rate, layer in (16000, "Relu"), (8000, "Tanh"):
        static = make_static(path, constants={"rate": rate})
        assert (static.model.graph[0].op_type, input_sizes(static)) == (layer, {"x": [1, 40]})


@pytest.mark.parametrize(
    "constants", [{"rat": 1}, {"rate": 0.5}, {"rate": "fast"}, {"rate": [1, 2]}, {"rate": None}, {"rate": 1, "x": 0}]
)
def test_a_wrong_constant_is_refused(tmp_path, constants):
    path = write(tmp_path, "(float[1,40] x, int64 rate) => (float y)", BRANCH, wide=16000)
    with pytest.raises(UserError, match=r"model\.constants"):
        make_static(path, constants=constants)


@pytest.mark.parametrize("axis", ["batch", "?"])
def test_a_states_batch_follows_the_inputs(tmp_path, axis):
    signature = f"(float[{axis},?] x, float[1,{axis},4] state) => (float y)"
    path = write(tmp_path, signature, STEP, first=[0], w=(1, 4, 224), r=(1, 4, 4))
    with pytest.raises(UserError, match="left open") as error:
        make_static(path)
    assert input_sizes(make_static(path, offered(error, "model.shape")))["state"] == [1, 1, 4]
    assert input_sizes(make_static(path, [3, 224]))["state"] == [1, 3, 4]


def test_an_axis_that_fits_only_by_broadcasting_is_asked_for(tmp_path):
    path = write(tmp_path, "(float[1,?] x, float[1,?] mask) => (float y)", "y=Mul(x,mask)")
    with pytest.raises(UserError, match="'mask' is left open"):
        make_static(path, {"x": [1, 9]})


def test_a_state_that_fits_at_any_size_is_offered_as_one_stream(tmp_path):
    path = write(tmp_path, "(float[1,4] x, float[2,?,4] state) => (float y)", "y=Add(x,state)")
    with pytest.raises(UserError, match="'state' is left open") as error:
        make_static(path)
    assert offered(error, "model.shape")["state"] == [2, 1, 4]
